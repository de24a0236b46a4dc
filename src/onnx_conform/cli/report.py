"""Say what a run found, and what changed since a baseline."""

import argparse
import gc
from pathlib import Path

from onnx_conform import cli
from onnx_conform.support import outputs
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import write_atomically
from onnx_conform.support.text import warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", type=Path, metavar="RESULTS", help="files or folders of them: shards, or other backends")
    add("--baseline", type=Path, action="append", default=[], metavar="RESULTS", help="an earlier run; repeatable")
    add("--html", type=Path, metavar="FILE", help="one self-contained page")
    add("--junit", type=Path, metavar="FILE")
    add("--markdown", type=Path, metavar="FILE", help="short enough for a CI job summary")
    add("--support", type=Path, metavar="FILE", help="a table of the operators that it supports, in Markdown")
    add("--scoreboard", type=Path, metavar="DIR", help="the files of the ONNX Backend Scoreboard")
    add("--history", type=Path, metavar="FILE", help="add this run's counts here, and show the trend")


def main(arguments: argparse.Namespace) -> int:
    gc.disable()  # it would walk the results again and again, and find no cycle
    try:
        return _report(arguments)
    finally:
        gc.enable()


def _report(arguments: argparse.Namespace) -> int:
    from onnx_conform.report import history, html, junit, scoreboard, support_table, text
    from onnx_conform.report.content import Report
    from onnx_conform.report.runs import read_runs

    views = [
        (arguments.html, html.KIND, html.render),
        (arguments.junit, junit.KIND, junit.render),
        (arguments.markdown, text.MARKDOWN, text.markdown),
        (arguments.support, support_table.KIND, support_table.render),
    ]
    views = [view for view in views if view[0]]
    for path, kind, _ in views:
        kind.require_replaceable(path)
    runs, baselines = read_runs(arguments.results), read_runs(arguments.baseline)
    earlier = history.read(arguments.history)
    report = Report.of(runs, baselines, history.with_runs(earlier, baselines + runs))
    scores = scoreboard.files(arguments.scoreboard, runs) if arguments.scoreboard else {}
    outputs.require_distinct([*(path for path, _, _ in views), *scores, arguments.history])
    for path, content in scores.items():
        write_atomically(path, content)
    for path, _, render in views:
        write_atomically(path, render(report).encode())
    if arguments.history:
        history.write(arguments.history, history.with_runs(earlier, runs))
    print(text.terminal(report))
    for run in runs:
        if run.is_complete and not (run.unexpected or any(result.was_tested for result in run.results.values())):
            raise ConformError(f"{run.path}: no case reached the backend, so nothing was tested")
        if run.results and not run.counts["pass"]:
            warn(f"{run.path}: no case passed")
    return cli.UNEXPECTED if any(run.unexpected or not run.is_complete for run in runs) else cli.OK
