"""The table of what a backend supports, as Markdown that can be published alone. The page shows the same words."""

import re
from collections.abc import Iterable, Iterator

from onnx_conform.report.content import BackendSection, Report
from onnx_conform.report.setups import settings
from onnx_conform.report.support import LEVELS, TYPE_COLUMNS, OperatorSupport, Support, Tally
from onnx_conform.report.text import code_span
from onnx_conform.support import ids, outputs
from onnx_conform.support.text import one_line, plural

KIND = outputs.FileKind("our support table", rb"# ONNX support in [^\n]*\n\n(\*\*The run|Tested with onnx-conform)")
FIRST_COLUMNS = ("Operator", "Support", "Cases", "Pass", "Declined", "Failing", "Other", "Opsets")
COLUMNS = (*FIRST_COLUMNS, *TYPE_COLUMNS)
LEGEND = {
    "Support": " ".join(f"{label}: {meaning}." for label, meaning in LEVELS.values()),
    "Declined": "The backend says that it does not support the model. This is no wrong answer.",
    "Failing": (
        "wrong: a result that the spec or the error bound rules out. crash: the process died. timeout: it hung. "
        "error: it raised an error on a valid model. imprecise: a result that is only just outside its bound. "
        "not the usual answer: in a strict run, another answer than numpy and PyTorch give where the spec is open. "
        "Where the spec gives no error bound, the bound is onnx-conform's."
    ),
    "Other": (
        "differs: another answer where the spec gives none, which is no failure. skipped: not run to the end. "
        "out of scope: not run, as it needs something that the config's [supports] leaves out."
    ),
    "Opsets": (
        "Only the opsets at which a case was judged, and only for the default domain. The first are those at which a "
        "case passes. A case that the backend does not take at its own opset may be run at an earlier one, where it "
        "means the same. It then counts at both."
    ),
    "Types": (
        "A case's type is that of its first data input: f is float, bf bfloat, i signed, u unsigned and c complex, "
        "followed by the number of bits. Types are judged at the opsets that the backend takes. lowered: declined at "
        "its own opset, but passing at an earlier one. "
        "A type counts as declined if over three quarters of its cases are."
    ),
}
_SKIPS = 20
_SETTINGS = 60


def counts(tally: Tally) -> list[str]:
    """The cells from Cases to Other."""
    return [str(tally.total()), str(tally["pass"]), str(tally["unsupported"] or ""), tally.failures, tally.others]


def scope(support: Support) -> str:
    """What the table counts, and what it does not."""
    run, nodes = support.run, support.tally.total()
    sources = ", ".join(sorted({ids.source_of(case_id) for case_id in run.results if "/" in case_id}))
    lowered = sum(bool(r.op and r.status == "pass" and r.lowered and r.lowered.opset) for r in run.results.values())
    sentences = [
        f"The table counts {plural(nodes, 'case')} of one node, in {plural(len(support.operators), 'operator')}: "
        f"{support.score.in_words(has_scope=bool(run.start.supports))}.",
        f"Of the passes, {lowered} are at an earlier opset, where the case means the same." if lowered else "",
        sources and f"The cases come from these sources: {one_line(sources)}.",
        "An operator that is not listed had no case of one node in this run.",
    ]
    if graphs := [result for result in run.results.values() if not result.op]:
        failing = sum(result.is_failing for result in graphs)
        sentences.append(
            f"The run also had {plural(len(graphs), 'graph')}, {failing} of them failing. "
            "They are left out, since a graph does not say which of its nodes is at fault."
        )
    if run.start.transform:
        sentences.append("Each model went through the transform first, so a failure here may be the transform's.")
    return " ".join(filter(None, sentences))


def skips(support: Support) -> list[str]:
    reasons = support.skips
    return reasons[:_SKIPS] + ([f"and {len(reasons) - _SKIPS} more reasons"] if reasons[_SKIPS:] else [])


def render(report: Report) -> str:
    return "\n".join(map(markdown, report.sections))


def markdown(section: BackendSection) -> str:
    return "\n\n".join(_blocks(section)) + "\n"


def _blocks(section: BackendSection) -> Iterator[str]:
    start, support = section.run.start, section.support
    yield f"# ONNX support in {_plain(one_line(section.run.title))}"
    if section.shortfall:
        yield f"**The run is incomplete: {section.shortfall}.**"
    day = one_line(start.started, 40).partition("T")[0]
    yield _plain(f"Tested with onnx-conform {one_line(start.tool, 40)}".strip() + (f" on {day}." if day else "."))
    yield _plain(scope(support))
    yield "## Set-up"
    yield "\n".join(
        f"- {_plain(one_line(setting.name, 80))}: {code_span(one_line(setting.now, 400))}"
        for setting in settings(start, None)[:_SETTINGS]
    )
    if missing := support.missing:
        yield "## What is missing"
        yield "\n".join(
            f"- **{title} ({len(names)}):** {_plain(', '.join(name.label for name in names))}"
            for title, names in missing.items()
        )
    if reasons := skips(support):
        yield "## Skipped cases"
        yield "\n".join(f"- {_plain(reason)}" for reason in reasons)
    yield "## Operators"
    yield _table(support)
    yield "## How to read the table"
    yield "\n".join(f"- **{term}.** {meaning}" for term, meaning in LEGEND.items())


def _table(support: Support) -> str:
    total = ["All", "", *counts(support.tally), "", *("" for _ in TYPE_COLUMNS)]
    rows = [COLUMNS, ["---"] * len(COLUMNS), *map(_cells, support.operators), total]
    return "\n".join(map(_row, rows))


def _cells(operator: OperatorSupport) -> list[str]:
    types = (", ".join(each.in_words for each in column) for column in operator.type_columns)
    return [operator.name, LEVELS[operator.level][0], *counts(operator.tally), operator.opsets, *types]


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_plain, cells))} |"


def _plain(text: str) -> str:
    """With no markup or mention in it."""
    return re.sub(r"[\\`*_<>[\]|&~@#$]", r"\\\g<0>", text)
