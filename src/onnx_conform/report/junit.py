"""JUnit XML. Only an unexpected outcome fails; an expected failure is skipped, as an xfail is."""

import hashlib
from collections import Counter
from xml.sax.saxutils import escape, quoteattr

import msgspec

from onnx_conform.report.content import Report
from onnx_conform.report.runs import Run, told_apart
from onnx_conform.results.records import Result
from onnx_conform.support import outputs
from onnx_conform.support.text import clean, one_line

KIND = outputs.FileKind("our JUnit report", rb'<\?xml[^>]*>\s*<testsuites name="onnx-conform"')


def render(report: Report) -> str:
    runs = [section.run for section in report.sections]
    suites = "".join(map(_suite, runs, told_apart(list(map(_class_name, runs)), runs, "{}.{}")))
    return f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="onnx-conform">\n{suites}</testsuites>\n'


def _class_name(run: Run) -> str:
    """The same from night to night, and another for each config: GitLab keeps only the first test of a name."""
    start = run.start
    options = msgspec.json.encode(start.options, order="sorted")
    digest = hashlib.sha256(options).hexdigest()[:6] if start.config and start.options else ""
    config = "" if start.config == start.backend else start.config
    return ".".join(one_line(part) for part in (start.backend, start.variant, config, digest) if part)


def _tag(result: Result) -> str | None:
    if result.unexpected:
        return "error" if result.status in ("error", "crash", "timeout") else "failure"
    return None if result.status == "pass" and not result.is_flaky else "skipped"


def _suite(run: Run, class_name: str) -> str:
    tags = Counter(map(_tag, run.results.values()))
    backend = escape(class_name, {'"': "&quot;"})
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
    status = f"flaky: {result.attempts_in_words}" if result.is_flaky else result.status
    blame = f" [{result.blame}]" if result.blame else ""
    message = quoteattr(one_line(f"{status}{blame}: {result.message or result.expectation}", 300))
    body = escape(clean(result.explanation, 6000)) if result.unexpected or result.is_flaky else ""
    return f'{opening}><{tag} type="{result.status}" message={message}>{body}</{tag}></testcase>\n'
