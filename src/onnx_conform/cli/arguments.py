"""Arguments that several subcommands share."""

import argparse
from pathlib import Path

from msgspec.structs import replace

from onnx_conform import backends
from onnx_conform.backends import transforms
from onnx_conform.expectations.config_files import Request
from onnx_conform.expectations.settings_given import settings_given
from onnx_conform.results.records import FEEDS
from onnx_conform.suite.reader import DEFAULT_SUITE, Suite
from onnx_conform.suite.records import CaseEntry
from onnx_conform.suite.selection import Selection, find_case, type_name
from onnx_conform.support.errors import ConformError
from onnx_conform.support.system import this_process


def add_suite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", nargs="?", type=Path, metavar="SUITE", help="default: tests_generated")


def add_case(parser: argparse.ArgumentParser) -> None:
    add_suite(parser)
    parser.add_argument("case", metavar="CASE", help="an id, or its last part")
    parser.add_argument("--suite", dest="named_suite", type=Path, metavar="SUITE", help="the same as SUITE")


def case(arguments: argparse.Namespace) -> tuple[Suite, CaseEntry]:
    path, name = arguments.named_suite or arguments.suite, arguments.case
    if arguments.suite and not arguments.suite.exists() and Path(name).exists():  # CASE SUITE
        path, name = Path(name), str(arguments.suite)
    suite = Suite(path or DEFAULT_SUITE)
    return suite, find_case(suite.manifest.cases, name.removeprefix(f"{suite.path}/").rstrip("/"), suite.path)


def add_selection(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("selecting cases")
    group.add_argument(
        "-k",
        dest="globs",
        action="append",
        default=[],
        metavar="GLOB",
        help="on the id or its last part; repeatable",
    )
    group.add_argument(
        "--op",
        dest="ops",
        action="append",
        default=[],
        metavar="NAME",
        help="cases with this operator: NAME, DOMAIN.NAME or DOMAIN.*; repeatable",
    )
    group.add_argument(
        "--type",
        dest="types",
        type=case_type,
        action="append",
        default=[],
        metavar="NAME",
        help="cases whose first input or data has this type; repeatable",
    )
    group.add_argument("--like", type=Path, metavar="MODEL", help="cases with its operators, versions and types")
    group.add_argument("--exclude", action="append", default=[], metavar="GLOB", help="leave these out; repeatable")
    group.add_argument("--max-opset", type=positive, metavar="N", help="leave out models of a later opset")


def add_repeat(parser: argparse.ArgumentParser) -> None:
    about = "run each prepared model N times, to find races; any wrong run counts"
    parser.add_argument("--repeat", type=positive, default=1, metavar="N", help=about)


def add_narrow(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--narrow", choices=("f16", "bf16"), help="each float32 case in this type instead")


def add_backend(parser: argparse.ArgumentParser) -> None:
    add, names = parser.add_argument_group("the backend").add_argument, ", ".join(backends.BUILT_IN)
    add("--backend", metavar="NAME", help=f"{names}, or MODULE[:ATTR] (default: the config's, or {backends.DEFAULT})")
    add("--config", type=Path, action="append", default=[], metavar="FILE", help="in place of ours; repeatable")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a config key or an option; repeatable")
    add("--timeout", type=seconds, metavar="SECONDS", help="for each stage of a case (default: 60)")
    add(
        "--feed",
        choices=FEEDS,
        help="make shape operands or all inputs constants, or shapes symbolic (default: inputs)",
    )
    add("--transform", type=transform, metavar="NAME", help=f"pass each model through {transforms.NAMES}")


def request(arguments: argparse.Namespace) -> Request:
    flags = {key: value for key in ("backend", "feed", "transform") if (value := getattr(arguments, key))}
    return Request(arguments.config, replace(settings_given(arguments.set), **flags), arguments.set)


def selection(arguments: argparse.Namespace) -> Selection:
    globs, ops, excluded, types = map(tuple, (arguments.globs, arguments.ops, arguments.exclude, arguments.types))
    like = None
    if arguments.like:
        from onnx_conform.sources.model_reading import likeness_of  # which imports onnx

        like = likeness_of(arguments.like)
    return Selection(globs, ops, arguments.max_opset, excluded, types, like)


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-j",
        "--jobs",
        type=positive,
        default=this_process.cpu_count(),
        metavar="N",
        help="processes (default: one per core)",
    )


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def positive(text: str) -> int:
    if count(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def shard(text: str) -> tuple[int, int]:
    number, _, total = text.partition("/")
    if not (number.isdecimal() and total.isdecimal() and 1 <= int(number) <= int(total)):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N")
    return int(number), int(total)


def case_type(text: str) -> str:
    try:
        return type_name(text)
    except ConformError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def transform(text: str) -> str:
    try:
        transforms.require_well_named(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def seconds(text: str) -> float:
    if not 0 < float(text) <= 1e6:
        raise argparse.ArgumentTypeError("must be more than 0 and at most 1000000")
    return float(text)
