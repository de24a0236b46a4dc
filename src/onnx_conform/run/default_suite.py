"""Which suite and cases a run is about when the user names none."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from onnx_conform.suite.reader import DEFAULT_SUITE, Suite
from onnx_conform.suite.records import MANIFEST, CaseEntry
from onnx_conform.suite.selection import Selection
from onnx_conform.support.text import plural, warn


def open_for_run(
    path: Path | None, selection: Selection, jobs: int, sources: Sequence[str] = ()
) -> tuple[Suite, list[CaseEntry]]:
    """The suite and its selected cases. Without a path, a selection or sources, these are the official ones."""
    suite = Suite(path or DEFAULT_SUITE)
    if sources:
        if missing := _lacking(suite, sources):
            suite.close()
            _generate(suite.path, missing, jobs)
            suite = Suite(suite.path)
        return suite, selection.of([entry for entry in suite.manifest.cases if entry.source in sources], suite.path)
    if path is None and _lacks_official(selection):
        _generate(suite.path, ["official"], jobs)
    entries = selection.of(suite.manifest.cases, suite.path)
    if path is None and selection.only_excludes:
        official = [entry for entry in entries if entry.source == "official"]
        if others := len(entries) - len(official):
            _say(f"Leaving out {plural(others, 'case')} of other sources; name {suite.path} to run them too")
        return suite, selection.of(official, suite.path)
    return suite, entries


def _lacks_official(selection: Selection) -> bool:
    suite = Suite(DEFAULT_SUITE)
    if not (suite.path / MANIFEST).exists():
        return True
    official = suite.manifest.sources.get("official")
    if official is None:
        return selection.only_excludes or not any(map(selection.takes, suite.manifest.cases))
    if not official.complete and selection.only_excludes:
        warn(f"{suite.path} holds only a selection of the official cases; `onnx-conform generate` adds the rest")
    return False


def _lacking(suite: Suite, sources: Sequence[str]) -> list[str]:
    """A source that is there stays as it is: only `generate` knows the overrides that it was made with."""
    held = suite.manifest.sources if suite.exists else {}
    for name in sources:
        if name in held and not held[name].complete:
            warn(f"{suite.path} holds only a selection of the {name} cases; `generate --source {name}` adds the rest")
    return [name for name in dict.fromkeys(sources) if name not in held]


def _generate(path: Path, sources: list[str], jobs: int) -> None:
    from onnx_conform.generate import pipeline, recipes

    _say(f"Generating the {' and '.join(sources)} cases in {path}")
    outcome = pipeline.generate(path, recipes.recipe(path, sources, [], Selection()), jobs)
    for warning in [*outcome.warnings, *(f"{case.id}: {case.reason}" for case in outcome.built.left_out)]:
        warn(warning)


def say_what_else_there_is(backend: str | None) -> None:
    """Point to the extended cases after a first run, which takes only the official ones."""
    is_bootstrapped = not shutil.which("onnx-conform") and Path("bootstrap.py").is_file()
    program = ["python3", "bootstrap.py"] if is_bootstrapped else ["onnx-conform"]
    command = [*program, "run", "extended.zip", "--source", "extended", *(["--backend", backend] if backend else [])]
    _say(
        "\nThese were onnx's own cases. Most bugs show only in ours: every operator in every type, and the graphs\n"
        "that exporters write. The first time, they take a few minutes and 400 MB:\n"
        f"  {shlex.join(command)}"
    )


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
