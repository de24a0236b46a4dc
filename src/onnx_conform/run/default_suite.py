"""Which suite and cases a run is about when the user names none."""

import sys
from pathlib import Path

from onnx_conform.suite.reader import DEFAULT_SUITE, Suite
from onnx_conform.suite.records import MANIFEST, CaseEntry
from onnx_conform.suite.selection import Selection
from onnx_conform.support.text import plural, warn


def open_for_run(path: Path | None, selection: Selection, jobs: int) -> tuple[Suite, list[CaseEntry]]:
    """The suite and its selected cases. Without a path or a selection these are the official ones."""
    if path is None and _lacks_official(selection):
        _generate_official(jobs)
    suite = Suite(path or DEFAULT_SUITE)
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


def _generate_official(jobs: int) -> None:
    from onnx_conform.generate import pipeline, recipes

    _say(f"Generating the official cases in {DEFAULT_SUITE}")
    for warning in pipeline.generate(
        DEFAULT_SUITE, recipes.recipe(DEFAULT_SUITE, ["official"], [], Selection()), jobs
    ).warnings:
        warn(warning)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
