"""Print the ids of a suite's cases."""

import argparse

from onnx_conform import cli
from onnx_conform.cli import arguments as shared
from onnx_conform.suite.reader import DEFAULT_SUITE, Suite
from onnx_conform.support.text import clean


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_suite(parser)
    parser.add_argument("-l", "--long", action="store_true", help="add each case's type and operators")
    shared.add_selection(parser)


def main(arguments: argparse.Namespace) -> int:
    suite = Suite(arguments.suite or DEFAULT_SUITE)
    for entry in shared.selection(arguments).of(suite.manifest.cases, suite.path):
        print(clean(f"{entry.id}\t{entry.dtype}\t{','.join(entry.ops)}" if arguments.long else entry.id))
    return cli.OK
