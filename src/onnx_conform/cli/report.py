"""Say what a run found, and what changed since a baseline."""

import argparse
import gc
from pathlib import Path

from onnx_conform import cli
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", type=Path, metavar="RESULTS", help="files or folders of them: shards, or other backends")
    add("--baseline", type=Path, action="append", default=[], metavar="RESULTS", help="an earlier run; repeatable")
    add("--html", type=Path, metavar="FILE", help="one self-contained page")
    add("--junit", type=Path, metavar="FILE")
    add("--markdown", type=Path, metavar="FILE", help="short enough for a CI job summary")
    add("--scoreboard", type=Path, metavar="DIR", help="report.json and trend.json for the ONNX Backend Scoreboard")
    add("--history", type=Path, metavar="FILE", help="add this run's counts here, and show the trend")


def main(arguments: argparse.Namespace) -> int:
    gc.disable()  # it would walk the results again and again, and find no cycle
    try:
        return _report(arguments)
    finally:
        gc.enable()


def _report(arguments: argparse.Namespace) -> int:
    from onnx_conform.report import history, html, junit, scoreboard, text
    from onnx_conform.report.content import Report
    from onnx_conform.report.runs import read_runs

    renderers = [(arguments.html, html.render), (arguments.junit, junit.render), (arguments.markdown, text.markdown)]
    for path, _ in renderers:
        if path and any(path.resolve() == given.resolve() for given in (*arguments.results, *arguments.baseline)):
            raise ConformError(f"{path}: refusing to overwrite the results with their report")
    runs, baselines = read_runs(arguments.results), read_runs(arguments.baseline)
    earlier = history.read(arguments.history)
    report = Report.of(runs, baselines, history.with_runs(earlier, baselines + runs))
    if arguments.scoreboard:
        scoreboard.write(arguments.scoreboard, runs)
    for path, render in renderers:
        if path:
            write_atomically(path, render(report).encode())
    if arguments.history:
        history.write(arguments.history, history.with_runs(earlier, runs))
    print(text.terminal(report))
    return cli.UNEXPECTED if any(run.unexpected for run in runs) else cli.OK
