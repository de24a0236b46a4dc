"""The report for a terminal, and in Markdown. Both stay short however many results there are."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from onnx_conform.report.changes import Changes
from onnx_conform.report.content import BackendSection, Report
from onnx_conform.report.problems import Problem, amount_of, problems
from onnx_conform.report.setups import option_settings
from onnx_conform.results.records import STATUSES, Result
from onnx_conform.support import outputs
from onnx_conform.support.processor import contrast
from onnx_conform.support.text import clean, one_line, plural

MARKDOWN = outputs.FileKind("our Markdown summary", rb"## `+ [^\n]* `+\n\n\*\*")
_PROBLEMS, _CASES = 25, 10
_MARKDOWN_BYTES = 60_000  # fits a pull request's comment as well as a job summary


@dataclass
class _Item:
    title: str
    details: list[str]


@dataclass
class _List:
    heading: str
    items: list[_Item]
    more: int


def _lists(section: BackendSection) -> Iterator[_List]:
    changes = section.changes

    def grouped(heading: str, found: list[Problem], limit: int = _PROBLEMS) -> _List:
        items = [_problem(problem, changes) for problem in found[:limit]]
        return _List(f"{heading}: {amount_of(found)}", items, len(found) - len(items))

    def listed(heading: str, results: list[Result], show_before: bool = True) -> _List:
        items = [
            _Item(f"{one_line(r.id)}: {_transition(r, changes if show_before else None)}", [])
            for r in sorted(results, key=lambda r: r.status == "pass")[:_CASES]
        ]
        return _List(f"{heading}: {len(results)}", items, len(results) - len(items))

    if changes:
        yield grouped("Regressions", section.regressions)
        yield grouped("Cases that changed, and now fail", problems(changes.changed_and_failing))
        yield listed("Fixed", changes.fixes)
    yield grouped("Other unexpected failures" if section.regressions else "Unexpected failures", section.unexpected)
    yield grouped("Other unexpected refusals" if section.regressions else "Unexpected refusals", section.refusals)
    yield listed("Unexpected passes", section.unexpected_passes)
    yield listed("Flaky", section.flaky)
    if changes:
        yield listed("Other changes of status", changes.other)
        yield listed("Cases that changed, and are not compared", changes.changed)
        yield listed("Cases added", changes.added)
        yield listed("Cases removed", changes.removed, show_before=False)
    yield grouped("Known failures", section.known, _CASES)


def _transition(result: Result, changes: Changes | None) -> str:
    if result.is_flaky:
        return result.attempts_in_words
    return changes.transition(result) if changes else result.status


def _problem(problem: Problem, changes: Changes | None) -> _Item:
    case, statuses = problem.smallest, problem.statuses
    outcome = f"{_transition(case, changes)}{case.at_stage}" if len(statuses) == 1 else " or ".join(statuses)
    details = [f"known: {one_line(problem.reason, 300)}"] if problem.reason else []
    details += [f"smallest: {one_line(case.id)}", one_line(clean(case.message, 280), 320), case.blame]
    return _Item(f"{problem.subject}: {outcome}, {plural(len(problem.results), 'case')}", list(filter(None, details)))


def _counts(section: BackendSection) -> str:
    return ", ".join(f"{section.run.counts[status]} {status}" for status in STATUSES if section.run.counts[status])


def _since(section: BackendSection) -> str:
    if section.changes is None:
        return ""
    baseline = section.changes.baseline
    processor = contrast(baseline.start.processor, section.run.start.processor)
    remark = f", on another processor: this one {processor}" if processor else ""
    options = [
        f"{setting.name} was {setting.before} and is {setting.now}"
        for setting in option_settings(section.run.start, baseline.start)
        if setting.has_changed
    ]
    return one_line("; ".join([f"{baseline.title} {baseline.start.started}{remark}", *options]), 600)


def terminal(report: Report) -> str:
    lines = []
    for section in report.sections:
        lines += [f"{section.run.title}: {section.headline}", f"  {_counts(section)}"]
        lines += [f"  compared with {_since(section)}"] if section.changes else []
        for part in filter(lambda part: part.items, _lists(section)):
            lines += ["", part.heading]
            for item in part.items:
                lines += [f"  {item.title}", *(f"      {detail}" for detail in item.details)]
            lines += [f"  ... and {part.more} more"] if part.more else []
        lines.append("")
    return "\n".join(lines).rstrip()


def markdown(report: Report) -> str:
    share = _MARKDOWN_BYTES // len(report.sections)
    return "\n".join(_cut(list(_markdown_blocks(section)), share) for section in report.sections)


def _markdown_blocks(section: BackendSection) -> Iterator[str]:
    yield f"## {code_span(section.run.title)}\n\n**{section.headline}**\n\n{_counts(section)}\n"
    if section.changes:
        yield f"\nCompared with {code_span(_since(section))}\n"
    for part in filter(lambda part: part.items, _lists(section)):
        yield f"\n### {part.heading}\n\n"
        for item in part.items:
            yield f"- {code_span(item.title)}\n" + "".join(f"  - {code_span(detail)}\n" for detail in item.details)
        if part.more:
            yield f"- ... and {part.more} more\n"


def code_span(text: str) -> str:
    """A code span, inside which no markup, link or mention is live."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    # Not every renderer leaves HTML in a span alone.
    return f"{fence} {re.sub('<(?=[A-Za-z/!?])', '< ', text)} {fence}"


def _cut(blocks: list[str], budget: int) -> str:
    for position, block in enumerate(blocks):
        budget -= len(block.encode())
        if budget < 0 and position:
            return "".join(blocks[:position]) + "\nThe rest is in the HTML report.\n"
    return "".join(blocks)
