"""Draw nodes and graphs at random, and keep a small case for each new cause of failure."""

import argparse
import secrets
import shlex
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from onnx_conform import cli
from onnx_conform.cli import arguments as shared
from onnx_conform.expectations.config_files import load_config
from onnx_conform.expectations.operator_names import require_known_operators
from onnx_conform.results.records import End, Start
from onnx_conform.run.console import outcome_line
from onnx_conform.run.half_precision import advice_on_rounding
from onnx_conform.run.recording import Recording, require_recordable
from onnx_conform.run.session import Session
from onnx_conform.suite.reader import Suite
from onnx_conform.suite.records import digest
from onnx_conform.support.errors import ConformError
from onnx_conform.support.parallel import use_one_blas_thread
from onnx_conform.support.system import signals
from onnx_conform.support.text import plural, warn
from onnx_conform.workers.protocol import Ready

if TYPE_CHECKING:
    from onnx_conform.fuzz.campaign import Campaign
    from onnx_conform.fuzz.collector import Collector

_DEFAULT_SECONDS = 60.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, extent = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    extent("--seconds", type=shared.seconds, metavar="S", help=f"draw for so long (default: {_DEFAULT_SECONDS:g})")
    extent("--count", type=shared.positive, metavar="N", help="draw so many graphs, over all shards")
    extent(
        "--merge", type=Path, nargs="+", metavar="DIR", help="draw nothing, and add these folders' findings to --out"
    )
    add("--seed", type=shared.count, metavar="N", help="default: a new one, which is printed")
    add(
        "--op",
        dest="ops",
        action="append",
        default=[],
        metavar="NAME",
        help="only graphs with it: NAME, DOMAIN.NAME or DOMAIN.*; repeatable",
    )
    add("--shard", type=shared.shard, default=(1, 1), metavar="I/N", help="draw only this share")
    add("--out", type=Path, default=Path("fuzz_findings"), metavar="DIR", help="a suite (default: fuzz_findings)")
    add("--results", type=Path, metavar="FILE", help="write each graph's and finding's outcome here, as JSON Lines")
    shared.add_jobs(parser)
    shared.add_backend(parser)


def main(arguments: argparse.Namespace) -> int:
    use_one_blas_thread()
    if arguments.merge:
        return _merge(arguments.merge, arguments.out)
    if arguments.results:
        require_recordable(arguments.results, arguments.config)
    with closing(Recording(arguments.results)) as recording:
        return _fuzz(_campaign(arguments), recording)


def _merge(folders: list[Path], out: Path) -> int:
    from onnx_conform.fuzz.store import Store

    store, suites = Store(out, ""), list(map(Suite, folders))
    for suite in suites:
        suite.manifest  # noqa: B018  # all must open before any is taken
    kept = store.findings.add(finding for suite in suites for finding in store.findings.of(suite))
    added, untriaged = [each.entry.id for each in kept if each.is_new], sum(map(store.take_untriaged, folders))
    print(*added, f"{out}: added {plural(len(added), 'finding')}.", sep="\n")
    _mention_untriaged(untriaged)
    return cli.OK


def _mention_untriaged(count: int) -> None:
    if count:
        print(f"{plural(count, 'failure')} not sorted yet; the next fuzz with this --out begins there.")


def _campaign(arguments: argparse.Namespace) -> "Campaign":
    from onnx_conform.fuzz.campaign import Campaign, Extent
    from onnx_conform.fuzz.protocol import Setup
    from onnx_conform.fuzz.search_space import SearchSpace
    from onnx_conform.fuzz.store import Store
    from onnx_conform.operators.plugins.loading import plugins

    backend, config = load_config(shared.request(arguments), list)
    config.drop_strict("fuzz")
    require_known_operators(config, list)
    space = SearchSpace(config.settings.supports, asked=tuple(arguments.ops))
    space.require_something()
    for fault in plugins().faults if space.may_name_plugins else ():
        warn(str(fault))
    store = Store(arguments.out, digest(repr((backend, config.feed, config.settings.transform)).encode())[:8])
    session = Session(Suite(arguments.out), backend, config, timeout=arguments.timeout)
    seed = secrets.randbelow(10**6) if arguments.seed is None else arguments.seed
    extent = Extent(
        seed, arguments.shard, arguments.count, None if arguments.count else arguments.seconds or _DEFAULT_SECONDS
    )
    return Campaign(
        Setup(session, space, store, store.findings.held(), bool(arguments.results)), extent, arguments.jobs
    )


def _start_line(campaign: "Campaign", backend: Ready) -> Start:
    extent, setup = campaign.extent, campaign.setup
    drawn = digest(repr((extent.seed, sorted(setup.space.wanted))).encode())[:16]
    return msgspec.structs.replace(setup.session.start_line(backend, [], extent.shard), suite=drawn)


def _fuzz(campaign: "Campaign", recording: Recording) -> int:
    from onnx_conform.fuzz.collector import Collector
    from onnx_conform.fuzz.protocol import Batch, Triaged
    from onnx_conform.fuzz.summary import Ticker, summary

    collector, started, start, interrupted = Collector(campaign, recording), time.monotonic(), None, False
    ticker = Ticker(collector, started)
    try:
        with closing(campaign.events()) as events:
            for event in events:
                with signals.uninterrupted():
                    if isinstance(event, Ready):
                        recording.begin(start := _start_line(campaign, event), None)
                        ticker.say(f"Fuzzing {start.title} from --seed {campaign.extent.seed}")
                    elif isinstance(event, Batch):
                        collector.add_batch(event)
                    elif isinstance(event, Triaged) and (finding := collector.add_failure(event)):
                        ticker.say(f"NEW {outcome_line(finding)}")
                if start:
                    ticker.tick()
    except KeyboardInterrupt:
        if start is None:
            raise
        interrupted = True
    assert start is not None
    seconds = round(time.monotonic() - started, 3)
    recording.write(
        End(counts=collector.statuses, unexpected=len(collector.findings), seconds=seconds, interrupted=interrupted)
    )
    ticker.say(summary(start.title, collector, seconds))
    if rounding := advice_on_rounding(collector.findings, start.arithmetic):
        ticker.say(rounding)
    code = _conclude(collector, interrupted)
    return cli.INTERRUPTED if interrupted else code


def _conclude(collector: "Collector", interrupted: bool) -> int:
    store = collector.campaign.setup.store
    store.tidy()
    for fault, case_id in collector.ours.items():
        warn(f"a fault of onnx-conform, not of the backend, on {case_id}; please report it:\n{fault}")
    _mention_untriaged(len(store.untriaged()))
    if collector.findings:
        print(f"{plural(len(collector.findings), 'new finding')} in {store.root}, each with a repro.py beside it.")
        print(f"To run them again, with the same backend: onnx-conform run {shlex.quote(str(store.root))}")
        return cli.UNEXPECTED
    if collector.coverage.graphs and not (collector.coverage.answered or collector.failures or interrupted):
        raise ConformError("the backend answered no graph, so nothing was tested; --results keeps its messages")
    print("No new finding.")
    return cli.OK
