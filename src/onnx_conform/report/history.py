"""The counts of earlier runs, for the trend."""

from pathlib import Path

import msgspec

from onnx_conform.report.runs import Run
from onnx_conform.support import limits
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import read_text, write_atomically

FORMAT = 1


class Night(msgspec.Struct, omit_defaults=True):
    started: str  # ISO 8601, UTC
    backend: str
    version: str
    counts: dict[str, int]  # by status
    unexpected: int
    variant: str = ""  # the feed and the transform, and whether it was repeated
    unusual: int = 0  # of those that differ, the ones that fail a strict run


class _History(msgspec.Struct):
    format: int
    runs: list[Night]


def read(path: Path | None) -> list[Night]:
    if path is None or not path.exists():
        return []
    try:
        history = msgspec.json.decode(read_text(path, limits.MANIFEST_BYTES), type=_History)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConformError(f"{path}: not a history file: {error}") from None
    if history.format > FORMAT:
        raise ConformError(f"{path}: format version {history.format} is newer than this release reads ({FORMAT})")
    return history.runs


def with_runs(nights: list[Night], runs: list[Run]) -> list[Night]:
    """Oldest first. Reporting on a run twice adds it once."""
    new = [_night(run) for run in runs if run.is_complete]
    unique = {(night.started, night.backend, night.version, night.variant): night for night in (*nights, *new)}
    return [unique[key] for key in sorted(unique)]


def _night(run: Run) -> Night:
    start, unusual = run.start, sum(result.unusual for result in run.results.values())
    return Night(start.started, start.backend, start.version, dict(run.counts), run.unexpected, start.variant, unusual)


def write(path: Path, nights: list[Night]) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(_History(FORMAT, nights))) + b"\n")
