"""Keep workers busy. Whatever happens to one costs the case that it was running, and no more."""

import selectors
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any

from onnx_conform.backends.progress import Progress
from onnx_conform.results.records import Result, Stage
from onnx_conform.support.errors import ConformError
from onnx_conform.support.processes import describe_exit, uninterrupted
from onnx_conform.workers.protocol import Done, Fatal, Ready, Setup, Task
from onnx_conform.workers.worker_process import WorkerProcess

_TICK_SECONDS = 0.05
_LEAST_START_SECONDS = 60.0


class Pool:
    def __init__(self, setup: Setup, size: int, timeouts: Mapping[Stage, float]) -> None:
        self._setup, self._size, self._timeouts = setup, size, timeouts
        self._selector = selectors.DefaultSelector()
        self._workers: list[WorkerProcess] = []
        self._confirming: dict[WorkerProcess, Task] = {}  # fresh workers, each kept for a case that crashed
        self._first_crashes: dict[str, Result] = {}
        self._version: str | None = None
        self.settings: dict[str, Any] = {}  # the adapter's, once it has started

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        with uninterrupted():
            while self._workers:
                self._workers.pop().kill()
            self._selector.close()

    def start(self) -> str:
        """Wait until the backend has loaded, and give its version."""
        while len(self._workers) < self._size:
            self._spawn()
        while self._version is None:
            self._step()
        return self._version

    def run(self, tasks: Iterable[Task]) -> Iterator[Result]:
        waiting = deque(tasks)
        finished: list[Result] = []
        while True:
            while waiting and len(self._workers) < self._size:
                self._spawn()
            for worker in self._workers:
                if worker.is_ready and worker.task is None and (waiting or worker in self._confirming):
                    worker.begin(self._confirming.pop(worker) if worker in self._confirming else waiting.popleft())
            yield from finished
            if not (waiting or self._confirming or any(worker.task for worker in self._workers)):
                return
            finished = self._step()

    def _spawn(self) -> WorkerProcess:
        with uninterrupted():
            try:
                self._workers.append(WorkerProcess(self._setup, self._selector))
            except OSError as error:
                raise ConformError(f"cannot start a worker: {error.strerror}") from None
        return self._workers[-1]

    def _step(self) -> list[Result]:
        speaking = {key.data for key, _ in self._selector.select(_TICK_SECONDS)}
        finished = []
        for worker in list(self._workers):
            if worker in speaking:
                finished += self._listen(worker)
            if worker.has_hung_up or worker.process.poll() is not None:
                finished += self._listen(worker) + self._died(worker)
            elif self._is_late(worker):
                finished += self._listen(worker)  # we may have been the slow one
                finished += self._timed_out(worker) if self._is_late(worker) else []
        return [self._with_first_crash(result) for result in finished]

    def _listen(self, worker: WorkerProcess) -> list[Result]:
        finished = []
        for message in worker.read():
            match message:
                case Progress(stage, command, lowered, group):
                    if stage:
                        worker.stage, worker.stage_began = stage, time.monotonic()
                    if command:
                        worker.commands.append(command)
                    worker.lowered = lowered or worker.lowered
                    if group is not None:
                        worker.program_group = group
                case Done(result):
                    if result.status not in ("pass", "skipped"):
                        result.log = result.log or worker.log
                    worker.task = None
                    finished.append(result)
                case Ready(version, settings):
                    worker.is_ready, self._version, self.settings = True, version, settings
                case Fatal(text):
                    raise ConformError(text)
        return finished

    def _is_late(self, worker: WorkerProcess) -> bool:
        waited = time.monotonic() - worker.stage_began
        if not worker.is_ready:
            return waited > max(_LEAST_START_SECONDS, *self._timeouts.values())
        return worker.task is not None and waited > self._timeouts[worker.stage]

    def _died(self, worker: WorkerProcess) -> list[Result]:
        deadline = time.monotonic() + 1  # its pipes close a moment before it has an exit code
        while worker.process.poll() is None and time.monotonic() < deadline:
            worker.read()
            time.sleep(0.002)
        worker.read()
        self._retire(worker)
        cause = f"the worker {describe_exit(worker.process.returncode)}"
        task = self._task_lost(worker, cause)
        if task is None:
            return []
        result = self._failure(worker, task, "crash", cause)
        if task.entry.id in self._first_crashes:
            return [result]
        # Damage done by an earlier case can surface in a later one.
        self._first_crashes[task.entry.id] = result
        self._confirming[self._spawn()] = task
        return []

    def _timed_out(self, worker: WorkerProcess) -> list[Result]:
        self._retire(worker)
        task = self._task_lost(worker, "it did not finish loading")
        message = f"no answer after {self._timeouts[worker.stage]:g} s"
        return [self._failure(worker, task, "timeout", message)] if task else []

    def _retire(self, worker: WorkerProcess) -> None:
        with uninterrupted():
            self._workers.remove(worker)
            worker.kill()

    def _task_lost(self, worker: WorkerProcess, cause: str) -> Task | None:
        if not worker.is_ready:
            raise ConformError(f"cannot start backend {self._setup.backend}: {cause}\n{worker.log}".strip())
        return worker.task or self._confirming.pop(worker, None)

    @staticmethod
    def _failure(worker: WorkerProcess, task: Task, status: str, message: str) -> Result:
        seconds = round(time.monotonic() - worker.stage_began, 4)
        details = {"stage": worker.stage, "log": worker.log, "commands": tuple(worker.commands)}
        return task.result(status, message=message, seconds=seconds, lowered=worker.lowered, **details)

    def _with_first_crash(self, result: Result) -> Result:
        if first := self._first_crashes.pop(result.id, None):
            result.attempts = ("crash", result.status)
            if result.status != "crash":
                result.notes += (f"at first {first.message}, but not when the case ran in a fresh worker",)
        return result
