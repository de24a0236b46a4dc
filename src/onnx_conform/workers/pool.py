"""Keep workers busy. Whatever happens to one costs the case that it was running, and no more."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from operator import attrgetter
from types import TracebackType
from typing import NamedTuple

from onnx_conform.backends.progress import Progress
from onnx_conform.results.hiding import Secrets
from onnx_conform.results.records import Result, Stage
from onnx_conform.support.errors import BadCase, ConformError
from onnx_conform.support.system import keeper_process, pipes, processes, signals
from onnx_conform.workers import keepers
from onnx_conform.workers.controls import Controls
from onnx_conform.workers.protocol import Done, Fatal, Loaded, Ready, Setup, Task
from onnx_conform.workers.worker_process import WorkerProcess

_TICK_SECONDS = 0.05
_NAP_SECONDS, _AHEAD_FOR_A_NAP = 0.003, 8
_SHARE_SENT_AHEAD = 1 / 4  # of a worker's part of what waits, so that all end together
_LEAST_START_SECONDS = 60.0
_OUR_SECONDS = 900.0  # to load or judge a case


class Attempt(NamedTuple):
    task: Task
    after: Sequence[Task] | None = None  # if given, a fresh worker runs these and then the task

    @property
    def can_be_sent_ahead(self) -> bool:
        return self.after is None and not (self.task.is_isolated or self.task.files)


class Pool:
    def __init__(self, setup: Setup, size: int, timeouts: Mapping[Stage, float]) -> None:
        self._setup, self.size, self.timeouts = setup, size, timeouts
        self.controls = Controls()
        self._selector = pipes.Selector()
        self._workers: list[WorkerProcess] = []
        self._spare_keepers = keepers.take_early()
        self._waiting: deque[Attempt] = deque()
        self._earlier: dict[str, tuple[list[Task], int]] = {}  # a worker's history, and how long it was
        self._killed_once: set[str] = set()
        self._secrets = Secrets(setup.options)
        self._backend: Ready | None = None
        self._inheritable: dict[str, None] = {}
        self._most_ahead = 0

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        with signals.uninterrupted():
            while self._workers:
                self._workers.pop().kill(spares_the_keeper=False)
            while self._spare_keepers:
                self._spare_keepers.pop().close()
            self._selector.close()

    def start(self) -> Ready:
        """Wait until the backend has loaded, and give what it says of itself."""
        while len(self._workers) < self.size:
            self._spawn()
        while self._backend is None:
            self._step()
        return self._backend

    @property
    def backend(self) -> Ready:
        return self._backend or self.start()

    @property
    def most_older_results(self) -> int:
        """How many may come after a result, and yet be of earlier work."""
        return (self.size - 1) * (1 + self._most_ahead)

    def put_first(self, attempt: Attempt) -> None:
        """Add to the run that is giving its results."""
        self._waiting.appendleft(attempt)

    def retire_used(self) -> None:
        for worker in [worker for worker in self._workers if worker.history and worker.task is None]:
            self._retire(worker)

    def retire_dead(self) -> None:
        """Call it after a pause: a worker that was killed meanwhile must not count against the next case."""
        for worker in [worker for worker in self._workers if worker.keeper.exit_code() is not None]:
            self._retire(worker)

    def earlier_than(self, case_id: str) -> list[Task]:
        """What its worker had run when this case first failed, in the latest `run`."""
        history, length = self._earlier.get(case_id, ([], 0))
        return history[:length]

    def run(self, attempts: Iterable[Task | Attempt]) -> Iterator[Result]:
        waiting = self._waiting = deque(each if isinstance(each, Attempt) else Attempt(each) for each in attempts)
        self._earlier.clear()
        finished: list[Result] = []
        while True:
            while waiting and len(self._workers) < self.size:
                self._spawn()
            for worker in sorted(self._workers, key=lambda worker: not worker.is_ready):
                if waiting and worker.task is None and not worker.queue:
                    self._assign(waiting.popleft(), worker)
            for worker in self._workers:
                if worker.is_ready and worker.task is None and worker.queue:
                    worker.begin(worker.queue.popleft())
                # With one worker, the order of cases and reruns must not depend on timing.
                if self.size > 1 and worker.task and not (worker.queue or worker.is_spent):
                    self._send_ahead(worker)
            yield from finished
            if not (waiting or any(worker.task or worker.queue or worker.ahead for worker in self._workers)):
                return
            finished = [] if finished and waiting else self._step()  # an idle worker may have a new task

    def _send_ahead(self, worker: WorkerProcess) -> None:
        most = int(len(self._waiting) / self.size * _SHARE_SENT_AHEAD) - len(worker.ahead)
        attempts = takewhile(attrgetter("can_be_sent_ahead"), islice(self._waiting, max(0, most)))
        for _ in range(worker.send_ahead(attempt.task for attempt in attempts)):
            self._waiting.popleft()
        self._most_ahead = max(self._most_ahead, len(worker.ahead))

    def _assign(self, attempt: Attempt, worker: WorkerProcess) -> None:
        if worker.history and (attempt.after is not None or attempt.task.is_isolated):
            self._retire(worker)
            worker = self._spawn()
        worker.queue.extend([*(attempt.after or ()), attempt.task])
        worker.is_spent = bool(attempt.after) or attempt.task.is_isolated

    def _spawn(self) -> WorkerProcess:
        with signals.uninterrupted():
            try:
                self._workers.append(
                    WorkerProcess(self._setup, self._selector, self._spare_keeper(), self._inheritable)
                )
            except OSError as error:
                raise ConformError(f"cannot start a worker: {error.strerror}") from None
        return self._workers[-1]

    def _spare_keeper(self) -> keeper_process.Keeper | None:
        while self._spare_keepers:
            if (keeper := self._spare_keepers.pop()).can_start_another:
                return keeper
            keeper.close()
        return None

    def _step(self) -> list[Result]:
        if all(len(worker.ahead) >= _AHEAD_FOR_A_NAP for worker in self._workers):
            time.sleep(_NAP_SECONDS)
        speaking = {key.data for key, _ in self._selector.select(_TICK_SECONDS)}
        finished = []
        for worker in list(self._workers):
            if worker in speaking:
                finished += self._listen(worker)
            if worker.has_hung_up or worker.keeper.exit_code() is not None:
                finished += self._listen(worker) + self._died(worker)
            elif self._is_late(worker):
                finished += self._listen(worker)  # we may have been the slow one
                finished += self._timed_out(worker) if self._is_late(worker) else []
            elif worker.is_spent and not (worker.task or worker.queue):
                self._retire(worker)
        return finished

    def _listen(self, worker: WorkerProcess) -> list[Result]:
        finished = []
        for message in worker.read():
            match message:
                case Progress():
                    worker.note(message)
                case Done(result, is_spent):
                    worker.is_spent |= is_spent
                    history, earlier = worker.history, len(worker.history) - 1
                    worker.finish(result)
                    if not worker.queue:  # or else it only came before the case in question
                        finished.append(self._noted(result, history, earlier))
                case Loaded(modules):
                    self._inheritable |= dict.fromkeys(modules)
                case Ready():
                    worker.is_ready, self._backend = True, message
                case Fatal(text, is_about_the_case) if is_about_the_case and worker.is_ready:
                    self._retire(worker)
                    raise BadCase(self._secrets.out_of_text(text))
                case Fatal(text):
                    # What a backend prints as it fails to start often holds the cause.
                    raise self._fatal(text if worker.is_ready else f"{text}\n{worker.log}")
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
        while worker.keeper.exit_code(0.002) is None and time.monotonic() < deadline:
            worker.read()
        worker.read()
        self._retire(worker)
        code = worker.keeper.exit_code() or 0
        cause = f"the worker {processes.describe_exit(code)}"
        task = self._task_lost(worker, cause)
        if task is None:
            return []
        if worker.is_our_turn and code == processes.KILLED_BY_THE_SYSTEM and not task.runs_once:
            if task.entry.id in self._killed_once:
                raise ConformError(f"{task.entry.id}: {cause} while we loaded or judged it; is memory short?")
            self._killed_once.add(task.entry.id)
            self.put_first(Attempt(task, after=()))
            return []
        return [self._failure(worker, task, "crash", cause)]

    def _timed_out(self, worker: WorkerProcess) -> list[Result]:
        self._retire(worker)
        task = self._task_lost(worker, "it did not finish loading")
        if task and worker.is_our_turn:
            raise ConformError(f"{task.entry.id}: we could not load or judge it in {self._seconds_allowed(worker):g} s")
        message = f"no answer after {self.timeouts[worker.stage]:g} s"
        return [self._failure(worker, task, "timeout", message)] if task else []

    def _retire(self, worker: WorkerProcess) -> None:
        with signals.uninterrupted():
            self._workers.remove(worker)
            self._waiting.extendleft(map(Attempt, reversed(worker.ahead)))
            worker.kill(spares_the_keeper=True)
            self._spare_keepers += [worker.keeper] if worker.keeper.can_start_another else []

    def _task_lost(self, worker: WorkerProcess, cause: str) -> Task | None:
        if not worker.is_ready:
            raise self._fatal(f"cannot start backend {self._setup.backend}: {cause}\n{worker.log}")
        return worker.queue[-1] if worker.queue else worker.task

    def _failure(self, worker: WorkerProcess, task: Task, status: str, message: str) -> Result:
        seconds = round(time.monotonic() - worker.stage_began, 4)
        details: dict[str, object] = {"stage": worker.stage, "log": worker.log, "commands": tuple(worker.commands)}
        details |= {"lowered": worker.lowered, "changed": worker.is_changed}
        result = task.result(status, message=message, seconds=seconds, **details)
        return self._noted(result, worker.history, len(worker.history) - 1)

    def _fatal(self, message: str) -> ConformError:
        return ConformError(self._secrets.out_of_text(message).strip())

    def _noted(self, result: Result, history: list[Task], earlier: int) -> Result:
        if result.is_failure:
            self._earlier.setdefault(result.id, (history, earlier))
        return self._secrets.out_of_result(result)
