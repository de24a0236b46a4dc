"""JUnit XML. Only an unexpected outcome fails; an expected failure is skipped, as pytest's xfail is."""

from collections import Counter
from xml.sax.saxutils import escape, quoteattr

from onnx_conform.report.content import Report
from onnx_conform.report.runs import Run
from onnx_conform.results.records import Result
from onnx_conform.support.text import clean, one_line


def render(report: Report) -> str:
    suites = "".join(_suite(section.run) for section in report.sections)
    return f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="onnx-conform">\n{suites}</testsuites>\n'


def _tag(result: Result) -> str | None:
    if result.unexpected:
        return "error" if result.status in ("error", "crash", "timeout") else "failure"
    return None if result.status == "pass" else "skipped"


def _suite(run: Run) -> str:
    tags = Counter(map(_tag, run.results.values()))
    backend = escape(one_line(run.start.backend), {'"': "&quot;"})
    cases = [_case(backend, result) for result in run.results.values()]
    if not run.is_complete:
        tags["error"] += 1
        cases.append(
            f'<testcase classname="{backend}" name="run"><error message="the run was cut short"/></testcase>\n'
        )
    counts = f'tests="{len(cases)}" failures="{tags["failure"]}" errors="{tags["error"]}" skipped="{tags["skipped"]}"'
    return f'<testsuite name={quoteattr(run.title)} {counts} time="{run.seconds:.3f}">\n{"".join(cases)}</testsuite>\n'


def _case(backend: str, result: Result) -> str:
    opening = f'<testcase classname="{backend}" name={quoteattr(one_line(result.id, 400))} time="{result.seconds:.4f}"'
    if (tag := _tag(result)) is None:
        return f"{opening}/>\n"
    message = quoteattr(one_line(f"{result.status}: {result.message or result.expectation}", 300))
    body = escape(clean(result.explanation, 6000)) if result.unexpected else ""
    return f'{opening}><{tag} type="{result.status}" message={message}>{body}</{tag}></testcase>\n'
