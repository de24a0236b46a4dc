"""A backend, a config and a suite, ready to give judged results. The command line and pytest share it."""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain

from msgspec.structs import replace

from onnx_conform import __version__
from onnx_conform.expectations.config import Config
from onnx_conform.results.records import FAILURES, FORMAT, Result, Start
from onnx_conform.suite.reader import Suite
from onnx_conform.suite.records import SOURCES, CaseEntry, digest
from onnx_conform.suite.selection import share
from onnx_conform.support.ids import narrowed_id
from onnx_conform.support.text import clean
from onnx_conform.workers.inquiry import attributed
from onnx_conform.workers.pool import Pool
from onnx_conform.workers.protocol import Ready, Setup, Task

_LISTED_PATTERNS = 10


@dataclass(frozen=True)
class Session:
    suite: Suite
    backend: str
    config: Config
    jobs: int = 1
    timeout: float | None = None
    retries: int = 0
    run_skipped: bool = False
    narrow: str | None = None

    def pool(self) -> Pool:
        setup = Setup(
            suite=str(self.suite.path.absolute()),
            backend=self.backend,
            options=self.config.settings.options,
            config=str(self.config.path or ""),
            option_files=dict.fromkeys(self.config.settings.options, str(self.config.path)),
            narrow=self.narrow,
            feed=self.config.feed,
            transform=self.config.settings.transform,
            import_path=[os.path.abspath(folder) for folder in sys.path],
        )
        return Pool(setup, self.jobs, self.config.timeouts(self.timeout))

    def id_of(self, entry: CaseEntry) -> str:
        """The id that the case's result has."""
        return narrowed_id(entry.id, self.narrow) if self.narrow else entry.id

    @cached_property
    def entries_by_id(self) -> dict[str, CaseEntry]:
        return {self.id_of(entry): entry for entry in self.suite.manifest.cases}

    def will_run(self, entry: CaseEntry) -> bool:
        """Whether neither the config nor an override keeps the case from the backend."""
        skip = self.config.skips.get(self.id_of(entry))
        return self.run_skipped or not ((skip and skip.stage == "compile") or self.suite.record(entry)[0].skip)

    def start_line(self, backend: Ready, selected: list[CaseEntry], shard: tuple[int, int]) -> Start:
        sources = self.suite.manifest.sources.values()
        return Start(
            format=FORMAT,
            backend=self.backend,
            version=backend.version,
            options=self.config.settings.options,
            tool=__version__,
            started=datetime.now(UTC).isoformat(timespec="milliseconds"),
            suite=digest("".join(self.id_of(entry) + entry.hash for entry in selected).encode())[:16],
            cases=len(share(selected, shard)),
            shard=shard,
            config=clean(self.config.name),
            versions={name: used[name] for source in sources for used in source.versions for name in used},
            feed=self.config.feed,
            transform=clean(self.config.settings.transform or ""),
            transform_version=backend.transform.version if backend.transform else "",
        )

    def results(self, pool: Pool, entries: Iterable[CaseEntry]) -> Iterator[Result]:
        tasks: dict[str, Task] = {}
        for entry in entries:
            planned = self.config.plan(replace(entry, id=self.id_of(entry)), self.run_skipped)
            if isinstance(planned, Task):
                planned.original = entry if self.narrow else None
                tasks[planned.entry.id] = planned
            else:
                yield self.config.judge(planned)
        doubted: dict[str, Result] = {}
        for result in map(self.config.judge, attributed(pool, tasks.values())):
            if self.retries and result.unexpected and result.status in FAILURES:
                doubted[result.id] = result
            else:
                yield result
        # The first outcome stands: a result that is wrong now and then is still wrong.
        for _ in range(self.retries if doubted else 0):
            # An earlier case may have tainted a worker. Refusals come in thousands, so they share new ones.
            unsettled = [first for first in doubted.values() if not first.is_flaky]
            failures = [tasks[first.id] for first in unsettled if first.status != "unsupported"]
            refusals = [tasks[first.id] for first in unsettled if first.status == "unsupported"]
            for again in chain(attributed(pool, failures, each_afresh=True), attributed(pool, refusals)):
                first = doubted[again.id]
                first.attempts = (*(first.attempts or (first.status,)), again.status)
        yield from doubted.values()

    def warnings(self, backend: Ready) -> Iterator[str]:
        config, manifest = self.config, self.suite.manifest
        if not config.is_shipped:
            complete = {name for name, source in manifest.sources.items() if source.complete}
            unmatched = config.unmatched(
                [*map(self.id_of, manifest.cases)], SOURCES - (set() if self.narrow else complete)
            )
            yield from (f"{config.path}: {pattern!r} matches no case" for pattern in unmatched[:_LISTED_PATTERNS])
            if len(unmatched) > _LISTED_PATTERNS:
                yield f"{config.path}: {len(unmatched) - _LISTED_PATTERNS} more patterns match no case"
        settings = config.settings
        versions = [(config.path, self.backend, settings.version, backend.version)]
        if transform := backend.transform:
            versions += [
                (config.transform_path, str(settings.transform), settings.transform_version, transform.version)
            ]
        for path, name, recorded, version in versions:
            if recorded not in (None, version):
                yield (
                    f"{path} was recorded with {name} {recorded}, but this is {version}: "
                    "outcomes may differ from those that it expects"
                )
