"""What a run prints: progress, unexpected outcomes and the summary."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from onnx_conform.results.records import FAULTS_IN_WORDS, STATUSES, VALUES_NOT_CHECKED, Lowering, Result, Start
from onnx_conform.results.score import Score
from onnx_conform.support.status_line import StatusLine
from onnx_conform.support.text import one_line, plural

_LISTED = 100
_LISTED_REWRITES = 10
_MEANINGS = {
    "imprecise": "inside either our error bound or onnx's tolerance, but not both; or an integer kernel's rounding",
    "differs": "another answer where the spec gives none; fails only a strict run",
    "unsupported": "the backend declined",
}
_WRONG_BY_BASIS = {
    "specified": "ruled out by the spec",
    "policy": "outside our error bound",
    "upstream": "unlike the case's given values",
}
DECLINED = "declined by the transform"  # counted among the faults


@dataclass
class Tally:
    """What a run counts and keeps of its results, for its summary."""

    counts: Counter[str] = field(default_factory=Counter)
    unexpected: Counter[str] = field(default_factory=Counter)
    wrong_by_basis: Counter[str | None] = field(default_factory=Counter)
    score: Score = field(default_factory=Score)
    unusual: int = 0
    past_opset: int = 0
    reached: int = 0  # the backend
    tested: int = 0  # those of them that were not past its opset
    isolated: int = 0
    lowered: int = 0
    sound_lowered: int = 0  # of those that were declined
    changed: int = 0  # by the transform
    faults: Counter[str | None] = field(default_factory=Counter)
    on_valid_rewrites: list[str] = field(default_factory=list)
    passing_unoptimised: int = 0
    needless_skips: list[str] = field(default_factory=list)
    flaky: list[str] = field(default_factory=list)
    tried_in_half: list[Result] = field(default_factory=list)
    answered: dict[str, Lowering | None] = field(default_factory=dict)  # with values, right or wrong
    refused: list[Result] = field(default_factory=list)  # unexpectedly, or raised

    def add(self, result: Result) -> None:
        self.counts[result.status] += 1
        self.unexpected[result.status] += result.unexpected
        self.wrong_by_basis[result.basis] += result.status == "wrong"
        self.score.add(result)
        self.unusual += result.unusual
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
        if result.in_half:
            self.tried_in_half.append(result.without_evidence())
        if result.despite and result.is_sound:
            self.needless_skips.append(f"{result.id} ({result.despite})")
        self.sound_lowered += result.is_sound_lowered
        if result.status == "pass" or result.kind or result.is_sound_lowered:
            self.answered[result.id] = result.lowered
        if result.unexpected and result.status in ("error", "unsupported") and not result.kind:
            self.refused.append(result.without_evidence())
        if result.is_flaky:
            self.flaky.append(
                f"{result.id} ({result.attempts_in_words if result.runs else ', '.join(result.attempts)})"
            )


def outcome_line(result: Result) -> str:
    expected = f" (expected {result.expected_outcome})" if result.expected and result.unexpected else ""
    kind = f" [{result.kind}]" if expected and result.expected_kinds and result.kind else ""
    message = f": {one_line(result.message, 400)}" if result.message else ""
    blame = f" [{result.blame}]" if result.blame else ""
    return f"{result.status}{kind}{result.at_stage}{expected}  {one_line(result.id)}{message}{blame}"


@contextmanager
def progress(total: int, tally: Tally, verbose: bool) -> Iterator[Callable[[Result], None]]:
    """Gives the function to call with each result, once it is in the tally."""
    with (_bar if sys.stdout.isatty() else _plain_lines)(total, tally) as (say, advance):

        def show(result: Result) -> None:
            seen = tally.unexpected.total()
            if result.unexpected and (verbose or seen <= _LISTED):
                say(f"UNEXPECTED {outcome_line(result)}")
            elif result.unexpected and seen == _LISTED + 1:
                say("... and more: -v prints them all, and --results keeps them")
            elif verbose:
                say(outcome_line(result))
            advance()

        yield show


_Display = tuple[Callable[[str], None], Callable[[], None]]


@contextmanager
def _plain_lines(total: int, tally: Tally) -> Iterator[_Display]:
    line = StatusLine()

    def advance() -> None:
        if line.is_due:
            line.show(f"{tally.counts.total()}/{total} done, {tally.unexpected.total()} unexpected")

    yield line.say, advance


@contextmanager
def _bar(total: int, tally: Tally) -> Iterator[_Display]:
    from rich import progress as rich

    columns = (rich.BarColumn(), rich.MofNCompleteColumn(), rich.TimeRemainingColumn(), "{task.description}")
    with rich.Progress(*columns, transient=True, refresh_per_second=5) as bar:
        task = bar.add_task("", total=total)

        def advance() -> None:
            description = f"{tally.counts['pass']} pass, {tally.unexpected.total()} unexpected"
            bar.update(task, completed=tally.counts.total(), description=description)

        yield lambda line: bar.console.out(line, highlight=False), advance


def summary(start: Start, tally: Tally, seconds: float) -> str:
    lines = [f"{start.title}: {plural(tally.counts.total(), 'case')} in {seconds:.1f} s"]
    for status in STATUSES:
        if tally.counts[status] or status == "pass":
            remarks = [f"{tally.unexpected[status]} unexpected" if tally.unexpected[status] else ""]
            remarks.append("declined" if status == "unsupported" and start.transform else _MEANINGS.get(status, ""))
            if status == "differs" and start.strict:
                remarks[-1] = _under_strict(tally)
            if status == "wrong":
                by_basis = ((tally.wrong_by_basis[basis], words) for basis, words in _WRONG_BY_BASIS.items())
                remarks.append(", ".join(f"{count} {words}" for count, words in by_basis if count))
            if status == "pass" and tally.lowered:
                remarks.append(f"{tally.lowered} at a lower opset, where they mean the same")
            if status == "unsupported" and tally.sound_lowered:
                remarks.append(f"{tally.sound_lowered} run without failing at an earlier opset")
            if status == "unsupported" and tally.past_opset:
                remarks.append(f"{tally.past_opset} are past its opset, and need no entry")
            if status == "skipped" and tally.score.out_of_scope:
                remarks.append(f"{tally.score.out_of_scope} out of scope")
            lines.append(f"  {status:<12}{tally.counts[status]:>6}  {'; '.join(filter(None, remarks))}".rstrip())
    if start.supports or tally.score.thanks_to:
        lines.append(f"  {tally.score.in_words(has_scope=bool(start.supports))}")
    if tally.passing_unoptimised:
        lines.append(f"  of the failures, {tally.passing_unoptimised} would pass with {start.backend}'s optimiser off")
    if tally.isolated:
        lines.append(f"  {plural(tally.isolated, 'case')} ran alone in a new worker, as the config asks")
    lines += [f"  flaky: {one_line(case)}" for case in tally.flaky[:_LISTED]]
    lines += [f"  skip no longer needed: {one_line(case)}" for case in sorted(tally.needless_skips)]
    lines += _about_the_transform(start.transform, tally) if start.transform else []
    lines += [f"Note: {VALUES_NOT_CHECKED}."] if start.lossy else []
    return "\n".join(lines)


def _under_strict(tally: Tally) -> str:
    parts = {
        "from the usual answer, which counts as a failure": tally.unusual,
        "only by rounding, or where there is no usual answer": tally.counts["differs"] - tally.unusual,
    }
    return "; ".join(f"{count} {words}" for words, count in parts.items() if count)


def _about_the_transform(name: str, tally: Tally) -> list[str]:
    lines = [f"{name} changed {tally.changed} of {plural(tally.reached, 'model')}"]
    for fault, words in ((DECLINED, DECLINED), *FAULTS_IN_WORDS.items()):
        lines += [f"  {tally.faults[fault]:>6}  {words}"] if tally.faults[fault] else []
        if fault == "backend-on-rewrite":  # these never fail the run, so no other line names them
            listed = sorted(tally.on_valid_rewrites)
            lines += [f"{'':12}{one_line(case)}" for case in listed[:_LISTED_REWRITES]]
            lines += [f"{'':12}... and more: -v prints them all"] if len(listed) > _LISTED_REWRITES else []
    return lines
