"""What differs between a run and its baseline."""

from dataclasses import dataclass, field

from onnx_conform.report.runs import Run
from onnx_conform.results.records import FAILURES, Result

_SOUND = ("pass", "differs")


@dataclass
class Changes:
    baseline: Run
    regressions: list[Result] = field(default_factory=list)
    fixes: list[Result] = field(default_factory=list)
    other: list[Result] = field(default_factory=list)  # another status, neither better nor worse
    changed: list[Result] = field(default_factory=list)  # the case itself is not what it was
    added: list[Result] = field(default_factory=list)
    removed: list[Result] = field(default_factory=list)  # the baseline's results

    def before(self, result: Result) -> str:
        earlier = self.baseline.results.get(result.id)
        return earlier.status if earlier else ""


def changes(run: Run, baseline: Run) -> Changes:
    found = Changes(baseline)
    for result in run.results.values():
        earlier = baseline.results.get(result.id)
        if earlier is None:
            found.added += [result] if baseline.is_complete else []
        elif earlier.hash != result.hash:
            found.changed.append(result)
        elif earlier.status == result.status:
            continue
        elif result.status in FAILURES and earlier.status in (*_SOUND, "unsupported"):
            found.regressions.append(result)
        elif result.status in _SOUND and earlier.status in FAILURES:
            found.fixes.append(result)
        else:
            found.other.append(result)
    if run.is_complete:
        found.removed = [earlier for case_id, earlier in baseline.results.items() if case_id not in run.results]
    return found


def baseline_of(run: Run, runs: list[Run], baselines: list[Run]) -> Run | None:
    """The same backend's, with the same options if there is one. Two lone runs are compared whatever they are."""
    same = [earlier for earlier in baselines if earlier.start.backend == run.start.backend]
    if not same and len(runs) == len(baselines) == 1:
        return baselines[0]
    return max(
        same, key=lambda earlier: (earlier.start.options == run.start.options, earlier.title == run.title), default=None
    )
