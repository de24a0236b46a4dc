"""A backend, a config and a suite, ready to give judged results. The command line and pytest share it."""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from onnx_conform.results import FAILURES, Result
from onnx_conform.run.config import Config
from onnx_conform.run.pool import Pool
from onnx_conform.run.protocol import Setup, Task
from onnx_conform.suite.reader import Suite
from onnx_conform.suite.records import CaseEntry


@dataclass(frozen=True)
class Session:
    suite: Suite
    backend: str
    config: Config
    jobs: int = 1
    timeout: float | None = None
    retries: int = 0
    run_skipped: bool = False

    def pool(self) -> Pool:
        setup = Setup(
            suite=str(self.suite.path.absolute()),
            backend=self.backend,
            options=self.config.settings.options,
            config=str(self.config.path or ""),
            import_path=[os.path.abspath(folder) for folder in sys.path],
        )
        return Pool(setup, self.jobs, self.config.timeouts(self.timeout))

    def results(self, pool: Pool, entries: Iterable[CaseEntry]) -> Iterator[Result]:
        tasks: dict[str, Task] = {}
        for entry in entries:
            planned = self.config.plan(entry, self.run_skipped)
            if isinstance(planned, Task):
                tasks[entry.id] = planned
            else:
                yield self.config.judge(planned)
        doubted: dict[str, Result] = {}
        for result in map(self.config.judge, pool.run(tasks.values())):
            if self.retries and result.unexpected and result.status in FAILURES:
                doubted[result.id] = result
            else:
                yield result
        # The first outcome stands: a result that is wrong now and then is still wrong.
        for _ in range(self.retries):
            for again in pool.run(tasks[case_id] for case_id, first in doubted.items() if not first.is_flaky):
                first = doubted[again.id]
                first.attempts = (*(first.attempts or (first.status,)), again.status)
        yield from doubted.values()

    def version_warning(self, version: str) -> str | None:
        recorded = self.config.settings.version
        if recorded in (None, version):
            return None
        return (
            f"{self.config.path} was recorded with {self.backend} {recorded}, but this is {version}: "
            "outcomes may differ from those that it expects"
        )
