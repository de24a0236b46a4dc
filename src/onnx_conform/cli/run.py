"""Run a suite on a backend."""

import argparse
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import msgspec

from onnx_conform import __version__, backends, cli, results
from onnx_conform.cli import arguments as shared
from onnx_conform.errors import ConformError
from onnx_conform.processes import uninterrupted
from onnx_conform.results import End, Result, ResultsWriter, Start
from onnx_conform.run import console
from onnx_conform.run.config import Config, Settings
from onnx_conform.run.config_files import is_foreign, load_config
from onnx_conform.run.default_suite import open_for_run
from onnx_conform.run.session import Session
from onnx_conform.suite import records
from onnx_conform.suite.records import CaseEntry
from onnx_conform.text import plural, warn

_LISTED_PATTERNS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_suite(parser)
    names = ", ".join(backends.BUILT_IN)
    add("--backend", metavar="NAME", help=f"{names}, or MODULE[:ATTR] (default: {backends.DEFAULT})")
    add("--config", type=Path, action="append", default=[], metavar="FILE", help="in place of ours; repeatable")
    shared.add_jobs(parser)
    add("--timeout", type=shared.seconds, metavar="SECONDS", help="for each stage of a case (default: 60)")
    add("--results", type=Path, metavar="FILE", help="write each case's outcome here, as JSON Lines")
    add("--min-cases", type=shared.count, default=1, metavar="N", help="exit 2 if fewer are selected")
    add("--update-expectations", action="store_true", help="make the last --config file expect what happens")
    add("--run-skipped", action="store_true", help="run skipped cases too, and list the skips no longer needed")
    add("-v", "--verbose", action="store_true", help="print a line for every case")
    shared.add_selection(parser)


def main(arguments: argparse.Namespace) -> int:
    paths = _config_paths(arguments)
    if arguments.results:
        results.check_replaceable(arguments.results)
    opened = cache(lambda: open_for_run(arguments.suite, shared.selection(arguments), arguments.jobs))
    backend, config = load_config(paths, arguments.backend, lambda: [entry.id for entry in opened()[1]])
    if arguments.config and not paths:
        config = Config(Settings(), arguments.config[-1])
    suite, entries = opened()
    if len(entries) < arguments.min_cases:
        raise ConformError(
            f"{suite.path}: {plural(len(entries), 'case')} selected, fewer than --min-cases {arguments.min_cases}"
        )
    jobs = min(arguments.jobs, len(entries))
    session = Session(suite, backend, config, jobs, arguments.timeout, run_skipped=arguments.run_skipped)
    return _Run(session, entries, arguments).finish()


def _config_paths(arguments: argparse.Namespace) -> list[Path]:
    """Those to read: the one that --update-expectations writes need not exist yet."""
    paths: list[Path] = arguments.config
    if not arguments.update_expectations:
        return paths
    if not paths:
        raise ConformError("--update-expectations needs --config FILE: the file to write or rewrite")
    if is_foreign(paths[-1]):
        raise ConformError(f"{paths[-1]}: only our TOML can be updated; make one with `onnx-conform convert-config`")
    return paths if paths[-1].exists() else paths[:-1]


class _Run:
    def __init__(self, session: Session, entries: list[CaseEntry], arguments: argparse.Namespace) -> None:
        self.session, self.entries, self.arguments = session, entries, arguments
        self.tally = console.Tally()
        self.kept: list[Result] = []
        self.version = ""
        self.started = time.perf_counter()

    def finish(self) -> int:
        interrupted = False
        with ExitStack() as stack:
            pool = stack.enter_context(self.session.pool())
            self.version = pool.start()
            writer = self.arguments.results and stack.enter_context(closing(ResultsWriter(self.arguments.results)))
            if writer:
                writer.write(self._start_line())
            try:
                with console.progress(len(self.entries), self.tally, self.arguments.verbose) as show:
                    for result in self.session.results(pool, self.entries):
                        self._record(result, writer)
                        show(result)
            except KeyboardInterrupt:
                interrupted = True
            if writer:
                writer.write(self._end_line(interrupted))
        print(console.summary(f"{self.session.backend} {self.version}", self.tally, self._seconds), flush=True)
        if interrupted:
            print(f"Interrupted after {self.tally.counts.total()} of {plural(len(self.entries), 'case')}.")
            return cli.INTERRUPTED
        return self._update() if self.arguments.update_expectations else self._conclude()

    @property
    def _seconds(self) -> float:
        return round(time.perf_counter() - self.started, 3)

    def _record(self, result: Result, writer: ResultsWriter | None) -> None:
        with uninterrupted():
            self.tally.add(result)
            if writer:
                writer.write(result)
        if self.arguments.update_expectations:
            self.kept.append(msgspec.structs.replace(result, excerpts=(), log=""))

    def _start_line(self) -> Start:
        sources = self.session.suite.manifest.sources
        return Start(
            format=results.FORMAT,
            backend=self.session.backend,
            version=self.version,
            options=self.session.config.settings.options,
            tool=__version__,
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            suite=records.digest("".join(entry.hash for entry in self.entries).encode())[:16],
            cases=len(self.entries),
            versions={k: v for source in sources.values() for used in source.versions for k, v in used.items()},
        )

    def _end_line(self, interrupted: bool) -> End:
        counts, unexpected = dict(self.tally.counts), self.tally.unexpected.total()
        return End(counts=counts, unexpected=unexpected, seconds=self._seconds, interrupted=interrupted)

    def _update(self) -> int:
        from onnx_conform.run.update import update_expectations

        path = self.arguments.config[-1]
        suite_ids = [entry.id for entry in self.session.suite.manifest.cases]
        changed = update_expectations(path, self.version, self.kept, suite_ids, self.session.config)
        print(f"{path}: changed what is expected of {plural(changed, 'case')}.")
        return cli.OK

    def _conclude(self) -> int:
        config = self.session.config
        self._warn_of_unmatched()
        if warning := self.session.version_warning(self.version):
            warn(warning)
        against = f" ({config.path})" if config.path else ""
        if unexpected := self.tally.unexpected.total():
            print(f"{plural(unexpected, 'unexpected outcome')}{against}.")
            print("To accept them: --config FILE --update-expectations")
            return cli.UNEXPECTED
        print(f"Every outcome is as expected{against}.")
        return cli.OK

    def _warn_of_unmatched(self) -> None:
        config, manifest = self.session.config, self.session.suite.manifest
        if config.is_shipped:
            return
        complete = {name for name, source in manifest.sources.items() if source.complete}
        unmatched = config.unmatched([entry.id for entry in manifest.cases], records.SOURCES - complete)
        for pattern in unmatched[:_LISTED_PATTERNS]:
            warn(f"{config.path}: {pattern!r} matches no case")
        if len(unmatched) > _LISTED_PATTERNS:
            warn(f"{config.path}: {len(unmatched) - _LISTED_PATTERNS} more patterns match no case")
