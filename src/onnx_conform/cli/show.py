"""Print one case: model, inputs, expected values and overrides."""

import argparse

from onnx_conform import cli
from onnx_conform.cli import arguments as shared
from onnx_conform.support.text import clean


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_case(parser)
    parser.add_argument("--all", action="store_true", help="print every element of large tensors")


def main(arguments: argparse.Namespace) -> int:
    from onnx_conform.suite.describe import describe_case

    suite, entry = shared.case(arguments)
    text = describe_case(suite.case(entry), arguments.all)
    print(clean(text, len(text)))
    return cli.OK
