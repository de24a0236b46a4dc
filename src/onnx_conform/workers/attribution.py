"""Say whose fault a failure is, by running the case again without each suspect.

Each question is a task of its own, so that the answer survives a crash or a hang.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from onnx_conform.results.records import Fault, Result
from onnx_conform.results.signature import Level, fail_alike
from onnx_conform.support.text import one_line
from onnx_conform.values.checks import HALVES
from onnx_conform.workers.pool import Attempt, Pool
from onnx_conform.workers.protocol import Task
from onnx_conform.workers.retrying import Reruns, RetryPolicy, T, repeated
from onnx_conform.workers.watch import Watch


def attributed(
    pool: Pool, tasks: Iterable[Task], policy: RetryPolicy | None = None, is_watched: bool = True
) -> Iterator[Result]:
    """If `is_watched`, it raises `LostDevice` in place of the failures that are no case's fault."""
    by_id, attribution = {task.entry.id: task for task in tasks}, _Attribution(pool, policy or RetryPolicy())
    pending: dict[str, Reruns[Result]] = {}
    watch = Watch(pool, by_id, attribution.policy.is_unexpected)
    for result in pool.run(by_id.values()):
        if result.id == watch.awaited:
            yield from watch.hear(result)
            continue
        try:
            if result.id in pending:
                pool.put_first(pending[result.id].send(result))
            else:
                pending[result.id] = attribution.about(by_id[result.id], result)
                pool.put_first(next(pending[result.id]))
        except StopIteration as concluded:
            del pending[result.id]
            yield from watch.add(by_id[result.id], concluded.value) if is_watched else [concluded.value]


def completed(pool: Pool, reruns: Reruns[T]) -> T:
    """Do the reruns of one failure, while the pool has nothing else to do."""
    try:
        for result in pool.run([next(reruns)]):
            pool.put_first(reruns.send(result))
    except StopIteration as end:
        return end.value
    raise AssertionError("every attempt has a result")


@dataclass
class _Attribution:
    pool: Pool
    policy: RetryPolicy

    def about(self, task: Task, result: Result) -> Reruns[Result]:
        if result.status == "differs" and result.stage == "transform":
            return (yield from self._beyond_the_interface(task, result))
        if self._needs_the_oracle(result):
            result = yield from _unless_convicted(task, result)
            yield from self._try_in_half(task, result)
            return result
        if not result.is_failure:
            return result
        result = yield from repeated(task, result, self.pool, self.policy)
        if result.stage == "transform":
            return (yield from self._beyond_the_interface(task, replace(result, fault="transform")))
        if result.is_flaky and not result.fails_now_and_then:  # another run would show nothing
            return result
        if self.pool.backend.transform:
            result = yield from self._with_fault(task, result)
            yield from self._try_in_half(task, result)
            task = replace(task, is_untransformed=result.fault == "backend")
        if (
            self.pool.backend.optimises
            and not (task.runs_once or result.fails_now_and_then)
            and not (task.is_known_to_crash and result.status == "crash")
            and result.status != "unsupported"
            and result.fault != "transform"
        ):
            again = yield from self._run(replace(task, is_unoptimised=True))
            result.unoptimised = "pass" if result.unusual and again.is_sound else again.status
        return result

    def _run(self, task: Task) -> Reruns[Result]:
        """Rerun a failure to find whose fault it is. A crash that an earlier case caused says nothing of that."""
        result = yield Attempt(task)
        if result.status == "crash" and not (task.runs_once or task.is_known_to_crash):
            return (yield Attempt(task, after=()))
        return result

    def _try_in_half(self, task: Task, result: Result) -> Reruns[None]:
        """Rerun with the bounds of half precision, so that the run can suggest them if the transform only rounds."""
        is_open = not task.runs_once and set(HALVES).isdisjoint(self.pool.backend.arithmetic)
        if is_open and result.kind and not result.unusual and result.fault in ("transform", "undecided"):
            for half in HALVES:
                again = yield Attempt(replace(task, arithmetic=(half,), is_for_oracle=result.by_oracle))
                result.in_half = result.in_half | {half: again.status}
                if not again.is_failure:
                    break

    def _with_fault(self, task: Task, result: Result) -> Reruns[Result]:
        """Where the case fails without the transform too, that failure is the result, unless the oracle convicts."""
        without = yield from self._run(replace(task, is_untransformed=True))
        if not without.is_failure:
            fault, evidence = yield from _oracles_finding(task, result)
            if fault == "undecided" and self._is_vouched_for(result):
                fault = "backend-on-rewrite"
            return evidence if evidence and result.status == "unsupported" else replace(result, fault=fault)
        # A backend that declines the original may still show what the transform folded it to.
        if (convicted := (yield from _unless_convicted(task, result))) is not result:
            return replace(result, fault="transform") if without.status == "unsupported" and result.kind else convicted
        if not fail_alike(result, without, Level.DETAILS):
            without.notes += (f"once transformed, {result.status}: {one_line(result.message, 400)}",)
        return replace(without, fault="backend", changed=result.changed)

    def _needs_the_oracle(self, result: Result) -> bool:
        """It has no values, without failing: it is out of scope, or a case that the backend may refuse."""
        transform = self.pool.backend.transform
        is_refused = result.status == "differs" and not (result.kind or result.unusual)
        # onnxruntime saves function bodies inlined. Where one is undefined a run refuses it, but the oracle guesses.
        return result.status == "skipped" or (is_refused and not (transform and transform.call.is_for_onnxruntime))

    def _is_vouched_for(self, result: Result) -> bool:
        """onnxruntime has loaded the model that it saved. So whoever cannot load it lacks an operator, or is wrong."""
        transform = self.pool.backend.transform
        is_refused = result.status == "unsupported" or (result.status == "error" and result.stage != "run")
        return bool(transform and transform.call.is_for_onnxruntime and is_refused)

    def _beyond_the_interface(self, task: Task, result: Result) -> Reruns[Result]:
        """Wrong values are graver than another interface, and must not hide behind it."""
        if not result.has_other_interface:
            return result
        restored = yield Attempt(task := replace(task, restores_interface=True))
        if restored.is_failure and restored.stage != "transform":
            restored = yield from self._with_fault(task, restored)
        elif self._needs_the_oracle(restored):
            restored = yield from _unless_convicted(task, restored)
        if restored.kind and restored.status == "wrong" and restored.fault in ("transform", "undecided"):
            return replace(restored, has_other_interface=True, notes=(*restored.notes, f"also, {result.message}"))
        return result


def _unless_convicted(task: Task, result: Result) -> Reruns[Result]:
    """Ask the oracle about the transform where the backend's result says nothing of it."""
    if result.changed:
        return (yield from _oracles_finding(task, result))[1] or result
    return result


def _oracles_finding(task: Task, result: Result) -> Reruns[tuple[Fault, Result | None]]:
    """Whose fault the oracle finds it to be; and the oracle's own result, if that blames the transform."""
    task = replace(task, is_for_oracle=True, is_isolated=False, skip_run=None)
    changed = yield Attempt(task)
    if changed.is_sound and (changed.kind or changed.status == "pass"):
        # The transform has run again. If it now left the model alone, the oracle has not seen the rewrite that failed.
        return "undecided" if result.changed and not changed.changed else "backend-on-rewrite", None
    if changed.status not in ("wrong", "imprecise", "error") and not changed.unusual:
        return "undecided", None
    # The oracle cannot count against a rewrite unless it gets the original right.
    original = yield Attempt(replace(task, is_untransformed=True))
    if not original.is_sound:
        return "undecided", None
    return "transform", replace(changed, fault="transform", by_oracle=changed.stage != "transform")
