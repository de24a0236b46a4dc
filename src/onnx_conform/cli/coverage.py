"""Print operator by type, for a suite or a results file; or how many pairs of attributes have a case."""

import argparse
from pathlib import Path

from onnx_conform import cli
from onnx_conform.cli import arguments as shared
from onnx_conform.suite.reader import DEFAULT_SUITE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", type=Path, default=DEFAULT_SUITE, metavar="SUITE|RESULTS")
    parser.add_argument("--missing", action="store_true", help="list the pairs that have no case instead")
    parser.add_argument(
        "--pairs",
        action="store_true",
        help="count pairs of attribute values, optional inputs and ranks in a suite, not of operator and type",
    )
    shared.add_selection(parser)


def main(arguments: argparse.Namespace) -> int:
    from onnx_conform.coverage.by_type import Coverage
    from onnx_conform.coverage.pairs import PairCoverage

    coverage = (PairCoverage if arguments.pairs else Coverage).of(arguments.path, shared.selection(arguments))
    print("\n".join([*(coverage.missing() if arguments.missing else coverage.table()), *coverage.totals()]))
    return cli.OK
