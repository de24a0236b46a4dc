"""Run a suite on a backend."""

import argparse
import shlex
import sys
import time
from contextlib import closing
from functools import cache, partial
from itertools import islice
from pathlib import Path

from onnx_conform import cli
from onnx_conform.cli import arguments as shared
from onnx_conform.cli import run_updates
from onnx_conform.expectations.config_files import Request, is_foreign, load_config
from onnx_conform.expectations.operator_names import require_known_operators
from onnx_conform.results.records import End, Start
from onnx_conform.run import console, provenance
from onnx_conform.run.config_warnings import warnings_about
from onnx_conform.run.console import Tally
from onnx_conform.run.default_suite import open_for_run, say_what_else_there_is
from onnx_conform.run.half_precision import advice_on_rounding
from onnx_conform.run.recording import Recording, require_recordable
from onnx_conform.run.session import Session
from onnx_conform.suite.records import CaseEntry
from onnx_conform.suite.selection import share
from onnx_conform.support.errors import ConformError
from onnx_conform.support.ids import DECLARED_SOURCES, name_of
from onnx_conform.support.system import signals
from onnx_conform.support.text import plural, warn
from onnx_conform.workers.protocol import Ready

_REFUSALS_WORTH_ADVICE = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_suite(parser)
    add(
        "--source",
        choices=("official", *DECLARED_SOURCES),
        action="append",
        default=[],
        help="run only these cases, and generate them first if the suite has none; repeatable",
    )
    shared.add_jobs(parser)
    add("--results", type=Path, metavar="FILE", help="write each case's outcome here, as JSON Lines")
    add("--resume", action="store_true", help="keep what --results already holds, and run the rest")
    add("--shard", type=shared.shard, default=(1, 1), metavar="I/N", help="run only this share of the cases")
    add("--retries", type=shared.count, default=0, metavar="N", help="rerun unexpected failures, to find flaky ones")
    add("--min-cases", type=shared.count, default=0, metavar="N", help="exit 2 if fewer reach the backend")
    add("--update-expectations", action="store_true", help="make the last --config file expect what happens")
    add("--run-skipped", action="store_true", help="run skipped cases too, and list the skips no longer needed")
    add("-v", "--verbose", action="store_true", help="print a line for every case")
    shared.add_repeat(parser)
    shared.add_narrow(parser)
    shared.add_backend(parser)
    shared.add_selection(parser)


def main(arguments: argparse.Namespace) -> int:
    request = shared.request(arguments)
    if arguments.update_expectations:
        run_updates.require_updatable(arguments.config)
    if arguments.results:
        require_recordable(arguments.results, arguments.config)
    elif arguments.resume:
        raise ConformError("--resume needs --results FILE: the file to go on with")
    selection = shared.selection(arguments).of_originals(arguments.narrow)
    opened = cache(lambda: open_for_run(arguments.suite, selection, arguments.jobs, arguments.source))

    def case_ids() -> list[str]:
        return [entry.id for entry in opened()[1]]

    backend, config = (run_updates.config_to_update if arguments.update_expectations else load_config)(
        request, case_ids
    )
    suite, entries = opened()
    require_known_operators(config, suite.operators)
    entries = _to_narrow(entries, suite.path) if arguments.narrow else entries
    if len(entries) < arguments.min_cases:
        raise ConformError(
            f"{suite.path}: {plural(len(entries), 'case')} selected, fewer than --min-cases {arguments.min_cases}"
        )
    jobs = max(1, min(arguments.jobs, len(share(entries, arguments.shard))))
    session = Session(
        suite,
        backend,
        config,
        jobs,
        arguments.timeout,
        arguments.retries,
        arguments.run_skipped,
        arguments.narrow,
        arguments.repeat,
        arguments.update_expectations,
    )
    # Of all shards, so that each comes to the same answer.
    _require_enough(session, len(list(islice(filter(session.will_run, entries), arguments.min_cases))), arguments)
    code = _run(session, entries, arguments)
    is_plain = selection.is_everything and not (arguments.suite or arguments.source or arguments.config)
    if is_plain and code != cli.INTERRUPTED and "extended" not in suite.manifest.sources:
        sys.stdout.flush()
        say_what_else_there_is(arguments.backend)
    return code


def _to_narrow(entries: list[CaseEntry], suite: Path) -> list[CaseEntry]:
    by_name: dict[str, CaseEntry] = {}
    for entry in entries:
        if entry.has_f32 and not entry.source.startswith("narrow-"):
            other = by_name.setdefault(name_of(entry.id), entry)
            if other is not entry:
                raise ConformError(f"{suite}: {other.id} and {entry.id} would get one id; select one source with -k")
    if not by_name:
        raise ConformError(f"{suite}: no float32 case selected")
    return list(by_name.values())


def _require_enough(session: Session, reaching: int, arguments: argparse.Namespace) -> None:
    if reaching < arguments.min_cases:
        raise ConformError(
            f"{session.suite.path}: {plural(reaching, 'case')} can reach the backend, fewer than "
            f"--min-cases {arguments.min_cases}; the others are skipped"
        )


def _run(session: Session, selected: list[CaseEntry], arguments: argparse.Namespace) -> int:
    started, tally, kept, interrupted = time.perf_counter(), Tally(), [], False
    entries = share(selected, arguments.shard)
    stop: ConformError | None = None
    with session.pool() as pool:
        backend = pool.start()
        start = session.start_line(backend, selected, arguments.shard)
        start.decided_by = provenance.decided_by(session, backend) if arguments.results else {}
        with closing(Recording(arguments.results)) as recording:
            recording.begin(start, partial(provenance.what_changed, session, start) if arguments.resume else None)
            for result in recording.earlier.values():
                tally.add(result)
                kept.append(result)
            session.recall(pool, recording.earlier.values())
            try:
                with console.progress(len(entries), tally, arguments.verbose) as show:
                    for result in session.results(
                        pool, (e for e in entries if session.id_of(e) not in recording.earlier)
                    ):
                        if arguments.results:
                            session.add_evidence(result)
                        with signals.uninterrupted():
                            tally.add(result)
                            recording.write(result)
                        show(result)
                        if arguments.update_expectations:
                            kept.append(result.without_evidence())
            except KeyboardInterrupt:
                interrupted = True
            except ConformError as error:
                interrupted, stop = True, error
            seconds, unexpected = round(time.perf_counter() - started, 3), tally.unexpected.total()
            recording.write(End(counts=tally.counts, unexpected=unexpected, seconds=seconds, interrupted=interrupted))
    hint = " The same command with --resume goes on from here." if arguments.results else ""
    so_far = f"after {tally.counts.total()} of {plural(len(entries), 'case')}.{hint}"
    if stop:
        raise ConformError(f"{stop}\nStopped {so_far}") if tally.counts.total() else stop
    print(console.summary(start, tally, seconds), flush=True)
    if interrupted:
        print(f"Interrupted {so_far}")
        return cli.INTERRUPTED
    if not (tally.tested or unexpected or _leaves_it_to_other_shards(session, selected, entries)):
        in_half = f" in {session.narrow}" if session.narrow else ""
        raise ConformError(f"{session.suite.path}: no selected case could be run{in_half}; -v gives the reasons")
    if arguments.shard[1] == 1:  # some are found to be skipped only as they run
        _require_enough(session, tally.reached, arguments)
    _advise(session, start, tally)
    if arguments.update_expectations:
        run_updates.update(session, shared.request(arguments), start, kept)
        return cli.OK
    return _conclude(session, backend, start, unexpected, shared.request(arguments))


def _leaves_it_to_other_shards(session: Session, selected: list[CaseEntry], own: list[CaseEntry]) -> bool:
    return not any(map(session.will_run, own)) and any(map(session.will_run, selected))


def _advise(session: Session, start: Start, tally: Tally) -> None:
    if tally.counts.total() and not tally.counts["pass"]:
        warn("no case passed" if tally.reached else "no case of this shard ran: every one was skipped")
    if start.transform and tally.reached and not (tally.changed or tally.faults["transform"]):
        warn(f"{start.transform} changed no model, so this run says little about it")
    if rounding := advice_on_rounding(tally.tried_in_half, start.arithmetic):
        print(f"\n{rounding}\n")
    if len(tally.refused) >= _REFUSALS_WORTH_ADVICE and not (start.transform or session.narrow):
        from onnx_conform.run.suggestions import suggestions  # it loads onnx

        if advice := suggestions(session, tally.answered, tally.refused):
            print(f"\n{advice}")


def _conclude(session: Session, backend: Ready, start: Start, unexpected: int, request: Request) -> int:
    for warning in warnings_about(session, backend, start.processor, has_failed=bool(unexpected)):
        warn(warning)
    config, paths = session.config, request.paths
    files = list(filter(None, dict.fromkeys([config.path, config.provenance.transform])))
    against = f" ({', '.join(map(str, files))})" if files else ""
    if not unexpected:
        print(f"Every outcome is as expected{against}.")
        return cli.OK
    print(f"{plural(unexpected, 'unexpected outcome')}{against}.")
    if paths and is_foreign(paths[-1]):
        print(f"To accept them, and leave {paths[-1].name} as it is: add --config more.toml --update-expectations")
    elif paths and not (request.given.feed or request.given.transform):
        print("To accept them: add --update-expectations")
    elif files and (config.settings.transform or config.feed != "inputs"):
        earlier = "".join(f"--config {shlex.quote(str(path))} " for path in paths or files)
        print(f"To accept them: {earlier}--config FILE --update-expectations")
    else:
        print("To accept them: --config FILE --update-expectations")
    return cli.UNEXPECTED
