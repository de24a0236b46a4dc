"""The steps between a stored case and its transform or backend. Only a run that takes one imports this, and onnx."""

import shlex
from dataclasses import replace

from onnx_conform.cases.feed import fed
from onnx_conform.cases.render import manifest_entry, render, whole_case
from onnx_conform.results.records import Feed
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.values import dtypes
from onnx_conform.workers import verdicts
from onnx_conform.workers.protocol import Task

_FOLDED = "the spec gives no answer for its constants, which may be folded before the run"


def in_half(case: CaseFiles, task: Task, half: str) -> CaseFiles:
    """The case exactly as `generate --narrow` would have stored it."""
    from onnx_conform.cases.narrow import narrowed, stored_case

    made = narrowed(stored_case(case), dtypes.by_name(half))
    files = render(made)
    task.entry = manifest_entry(replace(made, family=task.entry.family), files, "")
    return replace(
        files,
        copy_command=lambda: f": copy {shlex.quote(made.id)} here from a suite made with generate --narrow {half}",
    )


def as_fed(stored: CaseFiles, feed: Feed) -> list[CaseFiles]:
    case = whole_case(stored)
    parts = fed(case, feed)
    if parts[0] is case:
        return [stored]
    if feed != "symbolic" and verdicts.may_refuse(stored.record, "run"):
        parts = [replace(part, may_refuse=part.may_refuse or _FOLDED) for part in parts]
    return [render(part).as_changed() for part in parts]
