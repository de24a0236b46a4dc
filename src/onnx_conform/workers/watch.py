"""Hold each failure back until the backend is seen to work after it, so that no case is blamed for a lost device."""

import re
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from onnx_conform.results.records import Result
from onnx_conform.support.errors import LostDevice
from onnx_conform.support.text import one_line, plural
from onnx_conform.workers.controls import Control, trivial_task
from onnx_conform.workers.pool import Attempt, Pool
from onnx_conform.workers.protocol import Task
from onnx_conform.workers.retrying import Reruns

_STREAK = 10  # failures for each control, which so adds a tenth at most
_LEAST_WAIT_SECONDS = 5.0  # after which slower failures get one sooner
_LONGEST_SILENCE_SECONDS = 120.0  # for a backend that has never answered
_UNANSWERED = ("error", "crash", "timeout")
_HARMED = "a case that had passed failed soon after this one, but not in a new worker: the worker may have been harmed"


@dataclass
class _Held:
    result: Result
    passes_needed: int  # so that one of them is later than this failure


class Watch:
    """The watch over one run of a pool. It adds the controls to that run, and is handed their results."""

    def __init__(self, pool: Pool, case_ids: Collection[str], is_unexpected: Callable[[Result], bool]) -> None:
        self._pool, self._controls, self._is_unexpected = pool, pool.controls, is_unexpected
        self._open = set(case_ids)
        self._held: deque[_Held] = deque()
        self._seen_working = time.monotonic()
        self._check: Reruns[list[Result]] | None = None
        self.awaited: str | None = None  # the id of the control that is running

    def add(self, task: Task, result: Result) -> Iterator[Result]:
        """Takes a case's final result, and gives those that now stand."""
        self._open.discard(result.id)
        self._controls.note(task, result, self._pool.timeouts)
        if result.status == "pass":
            for held in self._held:
                held.passes_needed -= 1
            yield from self._release([held for held in self._held if not held.passes_needed])
            yield result
        elif not result.was_tested or result.status == "skipped":
            yield result
        else:  # even wrong values: a lost device may leave zeros in a buffer
            self._controls.failures += 1
            self._held.append(_Held(result, self._pool.most_older_results + 1))
        yield from self._go_on()

    def hear(self, result: Result) -> Iterator[Result]:
        """Takes the result of the control that was awaited."""
        assert self._check
        try:
            self._ask(self._check.send(result))
        except StopIteration as end:
            self._check = self.awaited = None
            yield from end.value
            yield from self._go_on()

    def _go_on(self) -> Iterator[Result]:
        if self._check or not self._held:
            return
        # Results are told apart by their ids.
        known = [each for each in self._controls.usable(self._pool.timeouts) if each.task.entry.id not in self._open]
        is_long = self._waited > max([_LEAST_WAIT_SECONDS, *(_STREAK * control.seconds for control in known)])
        if known:
            if is_long or len(self._held) >= _STREAK or not self._open:
                self._begin(self._repeat(known))
        elif self._controls.trivial:
            yield from self._without_a_control(self._controls.trivial)
        elif self._controls.failures >= _STREAK or (is_long and self._open):
            self._begin(self._try_trivial())
        elif not self._open:
            yield from self._release(list(self._held))

    def _repeat(self, known: list[Control]) -> Reruns[list[Result]]:
        earlier = list(self._held)
        if known[0].is_met_by((yield Attempt(known[0].task))):
            return self._release(earlier)
        for control in known:  # the worker may be all that is harmed, or the control may be flaky
            if control.is_met_by(again := (yield Attempt(control.task, after=()))):
                for held in earlier:
                    held.result.notes += (_HARMED,)
                return self._release(earlier)
        before = "passed" if control.status == "pass" else f"was {control.status}"
        raise self._lost(f"the device or its link is lost: {again.id} {before} earlier, and now gives", again)

    def _try_trivial(self) -> Reruns[list[Result]]:
        earlier, task = list(self._held), trivial_task()
        self._controls.trivial = result = yield Attempt(task, after=())
        self._controls.note(task, result, self._pool.timeouts)
        return self._release(earlier) if result.status == "pass" else []

    def _without_a_control(self, trivial: Result) -> list[Result]:
        """The backend may only lack Relu, so all cases get their turn, and any answer shows that it works."""
        latest = [held.result for held in self._held][-_STREAK:] if self._is_overdue else [self._held[-1].result]
        if (
            trivial.status in _UNANSWERED
            and not self._controls.first
            and all(_symptom(each) == _symptom(trivial) for each in latest)
        ):
            if self._is_overdue and len(latest) == _STREAK and any(map(self._is_unexpected, latest)):
                cause = "the backend or its device does not work: no case has passed, and a single Relu too gives"
                raise self._lost(cause, trivial)
            if self._open:
                return []
        return self._release(list(self._held))

    @property
    def _waited(self) -> float:
        return time.monotonic() - self._seen_working

    @property
    def _is_overdue(self) -> bool:
        return not self._open or (self._waited > _LONGEST_SILENCE_SECONDS and len(self._held) >= _STREAK)

    def _begin(self, check: Reruns[list[Result]]) -> None:
        self._check = check
        self._ask(next(check))

    def _ask(self, attempt: Attempt) -> None:
        self.awaited = attempt.task.entry.id
        self._pool.put_first(attempt)

    def _release(self, vouched: list[_Held]) -> list[Result]:
        """They are the oldest. Passes may have released some of them meanwhile."""
        self._seen_working, released = time.monotonic(), []
        for held in vouched:
            if self._held and self._held[0] is held:
                released.append(self._held.popleft().result)
        return released

    def _lost(self, cause: str, control: Result) -> LostDevice:
        lines = [f"{cause} {control.status}{control.at_stage}: {one_line(control.message, 400)}"]
        if self._held:
            failures, first = plural(len(self._held), "failure"), one_line(self._held[0].result.id)
            lines.append(f"No case is blamed for the last {failures}, from {first} on.")
        return LostDevice("\n".join(lines))


def watched(pool: Pool, task: Task) -> Result:
    """Run one case under a watch, without the reruns that find who is to blame."""
    watch, standing = Watch(pool, [task.entry.id], lambda _: False), list[Result]()
    for result in pool.run([task]):
        standing += watch.hear(result) if watch.awaited else watch.add(task, result)
    return standing[0]


def _symptom(result: Result) -> tuple[str, str]:
    """Unlike a signature, it keeps operators' names: a backend that names them has read the model."""
    return result.status, re.sub(r"\S*\d\S*", "", result.message) if result.status == "error" else ""
