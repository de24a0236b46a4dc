"""Say whose fault a failure is, by running the case again without each suspect.

Each question is a task of its own, so that the answer survives a crash or a hang.
"""

from collections.abc import Generator, Iterable, Iterator

from msgspec.structs import replace

from onnx_conform.results.records import FAILURES, Fault, Result
from onnx_conform.support.text import one_line
from onnx_conform.workers.pool import Pool
from onnx_conform.workers.protocol import Ready, Task


def attributed(pool: Pool, tasks: Iterable[Task], each_afresh: bool = False) -> Iterator[Result]:
    by_id = {task.entry.id: task for task in tasks}
    inquiries: dict[str, Generator[Task, Result, Result]] = {}
    for result in pool.run(by_id.values(), each_afresh):
        try:
            if result.id in inquiries:
                pool.put_first(inquiries[result.id].send(result))
            else:
                inquiries[result.id] = _inquiry(by_id[result.id], result, pool.backend)
                pool.put_first(next(inquiries[result.id]))
        except StopIteration as concluded:
            del inquiries[result.id]
            yield concluded.value


def _inquiry(task: Task, result: Result, backend: Ready) -> Generator[Task, Result, Result]:
    if result.status not in FAILURES:
        return result
    if result.stage == "transform":
        return replace(result, fault="transform")
    if backend.transform:
        result = yield from _with_fault(task, result)
        task = replace(task, is_untransformed=result.fault == "backend")
    if (
        backend.optimises
        and not (task.is_hasty or result.fails_now_and_then)  # a pass would then show nothing
        and not (task.is_known_to_crash and result.status == "crash")
        and result.status != "unsupported"
        and result.fault != "transform"
    ):
        again = yield replace(task, is_unoptimised=True)
        result.unoptimised = again.status
    return result


def _with_fault(task: Task, result: Result) -> Generator[Task, Result, Result]:
    """Where the case fails without the transform too, that failure is the result."""
    without = yield replace(task, is_untransformed=True)
    if without.status not in FAILURES:
        return replace(result, fault=(yield from _oracles_finding(task)))
    # A backend that declines the original may still show what the transform folded it to.
    if without.status == "unsupported" and result.kind and (yield from _oracles_finding(task)) == "transform":
        return replace(result, fault="transform")
    if (result.status, result.cause) != (without.status, without.cause):
        without.notes += (f"once transformed, {result.status}: {one_line(result.message, 400)}",)
    return replace(without, fault="backend", changed=result.changed)


def _oracles_finding(task: Task) -> Generator[Task, Result, Fault]:
    task = replace(task, is_for_oracle=True, skip_run=None)
    changed = yield task
    if changed.status in ("pass", "differs") and (changed.kind or changed.status == "pass"):
        return "backend-on-rewrite"
    if changed.status not in ("wrong", "imprecise", "error"):
        return "undecided"
    # The oracle is no witness against a rewrite unless it gets the original right.
    original = yield replace(task, is_untransformed=True)
    return "transform" if original.status in ("pass", "differs") else "undecided"
