"""What a run counts and keeps of its results, for its summary."""

from collections import Counter
from dataclasses import dataclass, field

from onnx_conform.results.records import Result
from onnx_conform.results.score import Score

DECLINED = "declined by the transform"  # counted among the faults


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    unexpected: Counter[str] = field(default_factory=Counter)
    wrong_by_basis: Counter[str | None] = field(default_factory=Counter)
    score: Score = field(default_factory=Score)
    past_opset: int = 0
    reached: int = 0  # the backend
    tested: int = 0  # those of them that were not past its opset
    isolated: int = 0
    lowered: int = 0
    changed: int = 0  # by the transform
    faults: Counter[str | None] = field(default_factory=Counter)
    on_valid_rewrites: list[str] = field(default_factory=list)
    passing_unoptimised: int = 0
    needless_skips: list[str] = field(default_factory=list)
    flaky: list[str] = field(default_factory=list)
    answered: list[str] = field(default_factory=list)  # with values, right or wrong
    refused: list[Result] = field(default_factory=list)  # unexpectedly, or raised

    def add(self, result: Result) -> None:
        self.counts[result.status] += 1
        self.unexpected[result.status] += result.unexpected
        self.wrong_by_basis[result.basis] += result.status == "wrong"
        self.score.add(result)
        self.past_opset += result.past_opset
        self.reached += result.reached_backend
        self.tested += result.was_tested
        self.isolated += result.isolated
        self.lowered += result.status == "pass" and bool(result.lowered and result.lowered.opset)
        self.changed += result.changed
        self.faults[DECLINED if result.fault == "transform" and result.status == "unsupported" else result.fault] += 1
        self.passing_unoptimised += result.passes_unoptimised
        if result.fault == "backend-on-rewrite" and result.status != "unsupported":
            self.on_valid_rewrites.append(f"{result.id} ({result.status})")
        if result.despite and result.status in ("pass", "differs"):
            self.needless_skips.append(f"{result.id} ({result.despite})")
        if result.status == "pass" or result.kind:
            self.answered.append(result.id)
        elif result.unexpected and result.status in ("error", "unsupported"):
            self.refused.append(Result(id=result.id, status=result.status, ops=result.ops, message=result.message))
        if result.is_flaky:
            self.flaky.append(
                f"{result.id} ({result.attempts_in_words if result.runs else ', '.join(result.attempts)})"
            )
