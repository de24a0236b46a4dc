"""What differs between a run and its baseline."""

from dataclasses import dataclass, field

from onnx_conform.report.runs import Run
from onnx_conform.results.records import Result
from onnx_conform.values.checks import KINDS

_MORE_ELEMENTS = 2  # times as many
_NEAR_MISS = 100  # times the bound. One that grows by this factor too is another fault


@dataclass
class Changes:
    baseline: Run
    compared: int = 0  # the cases that are the same in both runs, and that neither skipped
    regressions: list[Result] = field(default_factory=list)
    fixes: list[Result] = field(default_factory=list)
    other: list[Result] = field(default_factory=list)  # another status, neither better nor worse
    changed: list[Result] = field(default_factory=list)  # the case itself is not what it was
    added: list[Result] = field(default_factory=list)
    removed: list[Result] = field(default_factory=list)  # the baseline's results

    def before(self, result: Result) -> str:
        earlier = self.baseline.results.get(result.id)
        return earlier.status if earlier else ""

    def transition(self, result: Result) -> str:
        earlier = self.baseline.results.get(result.id)
        if earlier and earlier.status != result.status:
            return f"{earlier.status} -> {result.status}"
        if earlier and earlier.unusual != result.unusual:
            return f"differs, {'now' if result.unusual else 'no longer'} from the usual answer"
        if earlier and _differ_in_kind(earlier, result):
            return f"{earlier.status} [{earlier.kind}] -> {result.status} [{result.kind}]"
        if earlier and (growth := _growth(earlier, result)):
            return f"{result.status}, {growth}"
        return result.status

    @property
    def changed_and_failing(self) -> list[Result]:
        """They would be regressions if the cases were the same."""
        return [result for result in self.changed if _is_worse(result, self.baseline.results[result.id])]


def changes(run: Run, baseline: Run) -> Changes:
    found = Changes(baseline)
    for result in run.results.values():
        earlier = baseline.results.get(result.id)
        found.compared += _are_comparable(earlier, result)
        if earlier is None:
            found.added += [result] if baseline.is_complete else []
        elif earlier.hash != result.hash:
            found.changed.append(result)
        elif _are_alike(earlier, result, are_both_strict=run.start.strict and baseline.start.strict):
            continue
        elif _is_worse(result, earlier):
            found.regressions.append(result)
        elif result.is_sound and earlier.is_failure:
            found.fixes.append(result)
        else:
            found.other.append(result)
    if run.is_complete:
        found.removed = [earlier for case_id, earlier in baseline.results.items() if case_id not in run.results]
    return found


def _are_comparable(earlier: Result | None, result: Result) -> bool:
    return earlier is not None and earlier.hash == result.hash and "skipped" not in (earlier.status, result.status)


def _are_alike(earlier: Result, result: Result, are_both_strict: bool) -> bool:
    if earlier.status == result.status and earlier.unusual != result.unusual:
        return not are_both_strict  # only a strict run tells them apart
    return earlier.status == result.status and not (_differ_in_kind(earlier, result) or _growth(earlier, result))


def _differ_in_kind(earlier: Result, result: Result) -> bool:
    return result.is_failure and bool(earlier.kind and result.kind) and earlier.kind != result.kind


def _growth(earlier: Result, result: Result) -> str:
    """Of a failure that keeps its status. Results from uninitialised memory move a little every night."""
    if not result.is_failure:
        return ""
    if earlier.wrong_elements and result.wrong_elements >= _MORE_ELEMENTS * earlier.wrong_elements:
        return f"in {earlier.wrong_elements} -> {result.wrong_elements} elements"
    if earlier.worst and result.worst and 1 < earlier.worst < _NEAR_MISS < result.worst / earlier.worst:
        return f"by {earlier.worst:.3g} -> {result.worst:.3g} times its bound"
    return ""


def _is_worse(result: Result, earlier: Result) -> bool:
    if not result.is_failure:
        return False
    if earlier.is_sound:
        return True
    if result.status == earlier.status:
        is_graver = (
            result.kind in KINDS and earlier.kind in KINDS and KINDS.index(result.kind) < KINDS.index(earlier.kind)
        )
        return is_graver or bool(_growth(earlier, result))
    return earlier.status in ("differs", "unsupported") or (earlier.status == "imprecise" and not result.unusual)


def baseline_of(run: Run, runs: list[Run], baselines: list[Run]) -> Run | None:
    """That of the same backend, feed and transform, with the same options if there is one. Any two lone runs match."""
    same = [b for b in baselines if (b.start.backend, b.start.variant) == (run.start.backend, run.start.variant)]
    if not same and len(runs) == len(baselines) == 1:
        return baselines[0]

    def likeness(earlier: Run) -> tuple[bool, ...]:
        return (
            (earlier.start.options, earlier.start.hidden) == (run.start.options, run.start.hidden),
            earlier.start.config == run.start.config,
            earlier.title == run.title,
        )

    return max(same, key=likeness, default=None)
