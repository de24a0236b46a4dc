"""Run a failure again alone and, if it does not repeat, find the earlier cases that it needs."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from onnx_conform.results.records import Result
from onnx_conform.workers.pool import Attempt, Pool
from onnx_conform.workers.protocol import Task

T = TypeVar("T")
Reruns = Generator[Attempt, Result, T]  # it is sent the result of each attempt that it asks for
_MOST_REPLAYS = 24  # for one failure
_MOST_NAMED = 4


@dataclass
class RetryPolicy:
    """Which failures of one run are looked into. Each look costs a new worker, so they are counted."""

    is_unexpected: Callable[[Result], bool] = lambda _: False
    retries: int = 0
    lone_runs: int = 2  # left for failures other than crashes. Only one that fails again uses one up
    searches: float = 20  # left, for the earlier cases that a failure needs


def repeated(task: Task, first: Result, pool: Pool, policy: RetryPolicy) -> Reruns[Result]:
    """The first outcome stands: a failure that does not repeat alone is still a failure."""
    if task.runs_once or first.fails_now_and_then:
        return first
    is_unexpected, is_refusal = policy.is_unexpected(first), first.status == "unsupported"
    earlier = pool.earlier_than(first.id) if is_unexpected and not is_refusal else []
    times = policy.retries * is_unexpected + (first.status == "crash" and not task.is_known_to_crash)
    is_counted = bool(earlier and not times and policy.lone_runs > 0 and first.status != "timeout")
    for _ in range(times + is_counted):
        again = yield Attempt(task, after=None if is_refusal else ())  # refusals come in thousands
        first.attempts = (*(first.attempts or (first.status,)), again.status)
        if again.status != first.status:
            if earlier and policy.searches > 0:
                policy.searches -= 1
                _note_needs(first, again, (yield from needed_earlier(task, first, earlier)))
            return first
    policy.lone_runs -= is_counted
    return first


def _note_needs(first: Result, alone: Result, needed: Sequence[Task]) -> None:
    if len(needed) > _MOST_NAMED:
        first.notes += (f"it fails again after {len(needed)} earlier cases, from {needed[0].entry.id} on",)
    elif needed:
        first.after = tuple(task.entry.id for task in needed)
        first.alone = alone.without_evidence()


def needed_earlier(task: Task, first: Result, earlier: Sequence[Task]) -> Reruns[Sequence[Task]]:
    """As few of `earlier` as bring the failure back. None, if it does not come back even after them all."""
    replays = 0

    def brings_it_back(some: Sequence[Task]) -> Reruns[bool]:
        nonlocal replays
        replays += 1
        return (yield Attempt(task, after=some)).status == first.status

    # Damage mostly shows soon, so the latest are tried first.
    length = 1
    while not (yield from brings_it_back(needed := earlier[-length:])):
        if length >= len(earlier):
            return ()
        length *= 4
    size = len(needed) // 2
    while size and replays < _MOST_REPLAYS:
        for start in reversed(range(0, len(needed), size)):
            fewer = [*needed[:start], *needed[start + size :]]
            if fewer and replays < _MOST_REPLAYS and (yield from brings_it_back(fewer)):
                needed = fewer
        size = min(size, len(needed)) // 2
    return needed
