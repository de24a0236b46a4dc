"""Keep workers busy. Whatever happens to one costs the case that it was running, and no more."""

import selectors
import signal
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType

from onnx_conform.backends.progress import Progress
from onnx_conform.results.records import Result, Stage
from onnx_conform.support.errors import ConformError
from onnx_conform.support.processes import describe_exit, uninterrupted
from onnx_conform.workers.protocol import Done, Fatal, Ready, Setup, Task
from onnx_conform.workers.worker_process import WorkerProcess

_TICK_SECONDS = 0.05
_LEAST_START_SECONDS = 60.0
_OUR_SECONDS = 900.0  # to load or judge a case


class Pool:
    def __init__(self, setup: Setup, size: int, timeouts: Mapping[Stage, float]) -> None:
        self._setup, self._size, self.timeouts = setup, size, timeouts
        self._selector = selectors.DefaultSelector()
        self._workers: list[WorkerProcess] = []
        self._waiting: deque[Task] = deque()
        self._confirming: dict[WorkerProcess, Task] = {}  # fresh workers, each kept for a case that crashed
        self._first_crashes: dict[str, Result] = {}
        self._backend: Ready | None = None

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        with uninterrupted():
            while self._workers:
                self._workers.pop().kill()
            self._selector.close()

    def start(self) -> Ready:
        """Wait until the backend has loaded, and give what it says of itself."""
        while len(self._workers) < self._size:
            self._spawn()
        while self._backend is None:
            self._step()
        return self._backend

    @property
    def backend(self) -> Ready:
        return self._backend or self.start()

    def put_first(self, task: Task) -> None:
        """Add a task to the run that is giving its results."""
        self._waiting.appendleft(task)

    def retire_used(self) -> None:
        for worker in [worker for worker in self._workers if worker.has_worked and worker.task is None]:
            self._retire(worker)

    def run(self, tasks: Iterable[Task], each_afresh: bool = False) -> Iterator[Result]:
        """each_afresh: no case meets what another has left behind, at the cost of a worker for each."""
        waiting = self._waiting = deque(tasks)
        finished: list[Result] = []
        while True:
            if each_afresh:
                self.retire_used()
            while waiting and len(self._workers) < self._size:
                self._spawn()
            for worker in self._workers:
                if worker.is_ready and worker.task is None and (waiting or worker in self._confirming):
                    worker.begin(self._confirming.pop(worker) if worker in self._confirming else waiting.popleft())
            yield from finished
            if not (waiting or self._confirming or any(worker.task for worker in self._workers)):
                return
            finished = [] if finished and waiting else self._step()  # an idle worker may have a new task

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
                case Progress():
                    worker.note(message)
                case Done(result):
                    if result.status not in ("pass", "skipped"):
                        result.log = result.log or worker.log
                    worker.task, result.changed = None, worker.is_changed
                    finished.append(result)
                case Ready():
                    worker.is_ready, self._backend = True, message
                case Fatal(text):
                    # What a backend prints as it fails to start often holds the cause.
                    raise ConformError(text if worker.is_ready else f"{text}\n{worker.log}".strip())
        return finished

    def _is_late(self, worker: WorkerProcess) -> bool:
        waited = time.monotonic() - worker.stage_began
        if not worker.is_ready:
            return waited > max(_LEAST_START_SECONDS, *self.timeouts.values())
        return worker.task is not None and waited > self._seconds_allowed(worker)

    def _seconds_allowed(self, worker: WorkerProcess) -> float:
        return max(_OUR_SECONDS if worker.is_our_turn else 0, self.timeouts[worker.stage])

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
        if task.is_hasty or task.is_known_to_crash:
            return [result]
        if task.entry.id in self._first_crashes:
            if worker.is_our_turn and worker.process.returncode == -signal.SIGKILL:
                raise ConformError(f"{task.entry.id}: {cause} while we loaded or judged it; is memory short?")
            return [result]
        # Damage done by an earlier case can surface in a later one.
        self._first_crashes[task.entry.id] = result
        self._confirming[self._spawn()] = task
        return []

    def _timed_out(self, worker: WorkerProcess) -> list[Result]:
        self._retire(worker)
        task = self._task_lost(worker, "it did not finish loading")
        if task and worker.is_our_turn:
            raise ConformError(f"{task.entry.id}: we could not load or judge it in {self._seconds_allowed(worker):g} s")
        message = f"no answer after {self.timeouts[worker.stage]:g} s"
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
        details: dict[str, object] = {"stage": worker.stage, "log": worker.log, "commands": tuple(worker.commands)}
        details |= {"lowered": worker.lowered, "changed": worker.is_changed}
        return task.result(status, message=message, seconds=seconds, **details)

    def _with_first_crash(self, result: Result) -> Result:
        if first := self._first_crashes.pop(result.id, None):
            result.attempts = ("crash", result.status)
            if result.status != "crash":
                result.notes += (f"at first {first.message}, but not when the case ran in a fresh worker",)
                result.log = result.log or first.log
        return result
