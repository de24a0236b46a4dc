"""A backend, a config and a suite, ready to give judged results. The command line and pytest share it."""

import math
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from onnx_conform import __version__, backends
from onnx_conform.expectations.config import Config
from onnx_conform.results.hiding import Secrets
from onnx_conform.results.records import FORMAT, Invocation, Result, Start
from onnx_conform.run.evidence import add_evidence
from onnx_conform.suite.reader import CaseFiles, Suite
from onnx_conform.suite.records import MODEL, CaseEntry, digest
from onnx_conform.suite.selection import share
from onnx_conform.support.caching import cached_property
from onnx_conform.support.errors import ConformError
from onnx_conform.support.ids import narrowed_id
from onnx_conform.support.processor import processor
from onnx_conform.support.text import clean, printable
from onnx_conform.workers.attribution import attributed
from onnx_conform.workers.fitting import is_in_scope
from onnx_conform.workers.pool import Pool
from onnx_conform.workers.protocol import Ready, Setup, Task
from onnx_conform.workers.retrying import RetryPolicy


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
    repeat: int = 1
    is_recording: bool = False  # its outcomes, in the config

    def __post_init__(self) -> None:
        if self.config.is_lossy and not self.config.settings.transform:
            raise ConformError(
                f"{self.config.provenance.keys.get('lossy', '--set')}: `lossy = true` is about a transform, and this "
                "run has none; give --transform, or declare the backend's `arithmetic`"
            )

    def pool(self) -> Pool:
        naming = self.config.provenance.keys.get("backend")
        beside_the_config = [str(naming.parent)] if naming and self.backend not in backends.BUILT_IN else []
        setup = Setup(
            suite=str(self.suite.path.absolute()),
            backend=self.backend,
            options=self.config.settings.options,
            config=str(self.config.path or ""),
            option_files={option: str(path) for option, path in self.config.provenance.options.items()},
            narrow=self.narrow,
            feed=self.config.feed,
            transform=self.config.settings.transform,
            is_lossy=self.config.is_lossy,
            supports=self.config.settings.supports,
            arithmetic=tuple(self.config.settings.arithmetic or ()),
            strict=self.config.is_strict,
            declines=tuple(self.config.settings.declines),
            repeat=self.repeat,
            import_path=[os.path.abspath(folder) for folder in (*sys.path, *beside_the_config)],
        )
        return Pool(setup, self.jobs, self.config.timeouts(self.timeout))

    def id_of(self, entry: CaseEntry) -> str:
        """The id that the case's result has."""
        return narrowed_id(entry.id, self.narrow) if self.narrow else entry.id

    @cached_property
    def entries_by_id(self) -> dict[str, CaseEntry]:
        return {self.id_of(entry): entry for entry in self.suite.manifest.cases}

    def will_run(self, entry: CaseEntry) -> bool:
        """Whether the case will reach the backend, as far as that is known beforehand."""
        skip = self.config.skips.get(self.id_of(entry))
        if not self.run_skipped and ((skip and skip.stage == "compile") or self.suite.record(entry)[0].skip):
            return False
        settings = self.config.settings
        is_as_stored = not (self.narrow or settings.transform or self.config.feed == "symbolic")
        if settings.supports.given and is_as_stored:
            return is_in_scope(settings.supports, self.suite.case(entry).files[MODEL])
        return True

    def processor(self, backend: Ready) -> str:
        """The processor on which the cases run."""
        if self.backend == "command" and backend.settings["cpuinfo"]:
            from onnx_conform.backends.board import board_processor

            try:
                return board_processor(backend.settings)
            except ConformError as error:
                message = Secrets(self.config.settings.options).out_of_text(str(error))
                raise ConformError(f"{self.config.path or '--set'}: options.cpuinfo: {message}") from None
        return processor()

    def start_line(self, backend: Ready, selected: list[CaseEntry], shard: tuple[int, int]) -> Start:
        sources = self.suite.manifest.sources.values() if selected else ()
        start = Start(
            format=FORMAT,
            backend=self.backend,
            version=backend.version,
            options=self.config.settings.options,
            tool=__version__,
            started=datetime.now(UTC).isoformat(timespec="milliseconds"),
            suite=digest("".join(self.id_of(entry) + entry.hash for entry in selected).encode())[:16],
            cases=len(share(selected, shard)),
            shard=shard,
            config=clean(self.config.provenance.name),
            versions={name: used[name] for source in sources for used in source.versions for name in used},
            feed=self.config.feed,
            transform=clean(self.config.settings.transform or ""),
            transform_version=backend.transform.version if backend.transform else "",
            lossy=self.config.is_lossy,
            supports=self.config.settings.supports.given,
            arithmetic=backend.arithmetic,
            strict=self.config.is_strict,
            processor=self.processor(backend),
            repeat=self.repeat,
            narrow=self.narrow or "",
            invocation=Invocation(
                suite=printable(str(self.suite.path)),
                configs=tuple(printable(str(path)) for path in self.config.provenance.paths),
                assignments=tuple(map(printable, self.config.provenance.assignments)),
                timeout=self.timeout,
            ),
        )
        return Secrets(start.options).out_of_start(start)

    def add_evidence(self, result: Result) -> None:
        """Add to a result what a results file needs of its case."""
        add_evidence(result, lambda: self.suite.case(self.entries_by_id[result.id]))

    def result_of(self, pool: Pool, entry: CaseEntry, files: dict[str, bytes], runs_once: bool) -> Result:
        """Run and judge a case that the suite need not hold."""
        planned = self.config.plan(entry)
        if isinstance(planned, Task):
            task = replace(planned, files=files, runs_once=runs_once)
            (planned,) = attributed(pool, [task], is_watched=not runs_once)
        if not runs_once:
            add_evidence(planned, lambda: CaseFiles.of(files))
        return self.config.judge(planned)

    def recall(self, pool: Pool, earlier: Iterable[Result]) -> None:
        """The cases that passed before a run was resumed can show that the device is still lost."""
        for result in earlier:
            if result.status == "pass" and isinstance(task := self._planned(self.entries_by_id[result.id]), Task):
                pool.controls.note(task, result, pool.timeouts)

    def _planned(self, entry: CaseEntry) -> Task | Result:
        planned = self.config.plan(replace(entry, id=self.id_of(entry)), self.run_skipped)
        if isinstance(planned, Task):
            planned.original = entry if self.narrow else None
            planned.is_known_to_crash = self.config.expects_a_crash(planned.entry.id)
        return planned

    def results(self, pool: Pool, entries: Iterable[CaseEntry]) -> Iterator[Result]:
        tasks: dict[str, Task] = {}
        for planned in map(self._planned, entries):
            if isinstance(planned, Task):
                tasks[planned.entry.id] = planned
            else:
                yield self.config.judge(planned)
        yield from map(self.config.judge, attributed(pool, tasks.values(), self._retry_policy))

    @cached_property
    def _retry_policy(self) -> RetryPolicy:
        if self.retries or self.is_recording:
            return RetryPolicy(self.config.surprises, self.retries, lone_runs=20, searches=math.inf)
        return RetryPolicy(self.config.surprises)
