"""Run every finding's case again, with our defaults and the backend's own. Exit 1 unless each fails as its row says."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from catalogue import ROOT, STATUSES_OF, Finding, findings

from onnx_conform.results.reading import read_lines
from onnx_conform.results.records import Result
from onnx_conform.support.processor import processor
from onnx_conform.support.text import one_line

_COMMAND = (sys.executable, "-m", "onnx_conform")
_TRIES_IF_IT_VARIES = 10


def holds(finding: Finding, result: Result) -> bool:
    is_to_blame = result.fault == ("transform" if "--transform" in finding.flags else None)
    return is_to_blame and result.status in STATUSES_OF[finding.cause.kind]


def can_show(finding: Finding, features: Sequence[str]) -> bool:
    return set(finding.cause.needs) <= set(features) and set(finding.cause.hidden_by).isdisjoint(features)


def lapsed(chosen: Iterable[Finding], suite: Path, work: Path) -> Iterator[tuple[Finding, tuple[str, ...], Result]]:
    by_flags: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for finding in chosen:
        for flags in dict.fromkeys((finding.flags, finding.flags_at_own_defaults)):
            by_flags[flags].append(finding)
    for flags, alike in by_flags.items():
        together = _results(alike, flags, suite, work)
        for finding in alike:
            result = together[finding.cause.case]
            # The row's command runs the case alone, where no other has left anything in memory.
            for _ in range(_TRIES_IF_IT_VARIES if finding.cause.varies else 1):
                if not holds(finding, result):
                    result = _results([finding], flags, suite, work)[finding.cause.case]
            if not holds(finding, result):
                yield finding, flags, result


def _results(alike: Sequence[Finding], flags: Sequence[str], suite: Path, work: Path) -> dict[str, Result]:
    path = work.resolve() / "results.jsonl"
    _conform("run", str(suite.resolve()), *_selection(alike), *flags, "--run-skipped", "--results", str(path))
    results = {line.id: line for line in read_lines(path) if isinstance(line, Result)}
    if missing := [finding for finding in alike if finding.cause.case not in results]:
        raise SystemExit(f"{missing[0].id}: {suite} lacks {missing[0].cause.case}")
    return results


def _generated(chosen: Sequence[Finding], suite: Path) -> Path:
    sources = sorted({finding.cause.case.partition("/")[0] for finding in chosen})
    _conform("generate", *(f"--source={source}" for source in sources), *_selection(chosen), "--out", str(suite))
    return suite


def _selection(chosen: Iterable[Finding]) -> list[str]:
    return [word for finding in chosen for word in ("-k", finding.cause.case)]


def _conform(*arguments: str) -> None:
    with tempfile.TemporaryDirectory() as cache:  # a compiler's fault may vary too
        environment = os.environ | {"XDG_CACHE_HOME": cache}
        done = subprocess.run([*_COMMAND, *arguments], capture_output=True, text=True, env=environment, cwd=ROOT)
    if done.returncode not in (0, 1):  # 1 is for an outcome that the config does not expect
        raise SystemExit(done.stderr.strip())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", default=["*"], metavar="GLOB", help="only such findings, as in 'iree-*'")
    parser.add_argument("--suite", type=Path, help="one that has the cases; otherwise they are generated")
    arguments = parser.parse_args()
    named = [each for each in findings().values() if any(fnmatchcase(each.id, glob) for glob in arguments.ids)]
    if not named:
        parser.error(f"no finding matches {' or '.join(arguments.ids)}")
    chosen = [finding for finding in named if can_show(finding, processor().split())]
    with tempfile.TemporaryDirectory() as work:
        suite = arguments.suite or _generated(named, Path(work, "suite"))
        gone = list(lapsed(chosen, suite, Path(work)))
    for finding, flags, result in gone:
        outcome = "; ".join(filter(None, [result.status, result.blame, one_line(result.message, 160)]))
        print(f"{finding.id} is listed as {finding.cause.kind}, but {result.id} now gives: {outcome}")
        print(f"  with {shlex.join(flags)}")
    print(f"{len(chosen) - len({finding.id for finding, _, _ in gone})} of {len(chosen)} findings hold.")
    if unrun := [finding.id for finding in named if finding not in chosen]:
        print(f"Not run, as they need another processor: {', '.join(unrun)}")
    return 1 if gone else 0


if __name__ == "__main__":
    sys.exit(main())
