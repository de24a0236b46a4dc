"""Print operator by type, for a suite or a results file."""

import argparse
from pathlib import Path

from onnx_conform import cli
from onnx_conform.cli import arguments as shared
from onnx_conform.suite.reader import DEFAULT_SUITE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", type=Path, default=DEFAULT_SUITE, metavar="SUITE|RESULTS")
    parser.add_argument("--missing", action="store_true", help="list the pairs that have no case instead")
    shared.add_selection(parser)


def main(arguments: argparse.Namespace) -> int:
    from onnx_conform.generate.coverage import Coverage

    coverage = Coverage.of(arguments.path, shared.selection(arguments))
    print("\n".join(coverage.missing() if arguments.missing else coverage.table()))
    print("\n".join(coverage.totals()))
    return cli.OK
