"""What decides a run's verdicts besides its suite, backend and options. Verdicts may be mixed only if it is alike."""

import copy
import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from onnx_conform.results.records import Result, Start
from onnx_conform.run.session import Session
from onnx_conform.suite.records import digest
from onnx_conform.support.toml_config import Entry
from onnx_conform.values.checks import ALSO_ACCEPTING
from onnx_conform.workers.protocol import Ready


def decided_by(session: Session, backend: Ready) -> dict[str, str]:
    """A hash of each. Rewording a reason or a comment changes none."""
    settings = session.config.settings
    parts: dict[str, object] = {
        "skips": (_without_reasons(settings.skip), session.run_skipped),
        "tolerances": _without_reasons(settings.tolerance),
        "expectations": _without_reasons([*session.config.backends_own, *settings.expect]),
        "declines": settings.declines,
        "timeouts": session.config.timeouts(session.timeout),
        "backend's files": list(map(_content, backend.files)),
    }
    if settings.isolate:
        parts["isolated cases"] = _without_reasons(settings.isolate)
    if backend.transform:
        parts["transform's files"] = list(map(_content, backend.transform.files))
    return {name: digest(msgspec.json.encode(part))[:16] for name, part in parts.items()}


def _without_reasons(entries: Sequence[Entry]) -> list[Entry]:
    return [msgspec.structs.replace(entry, reason="-") for entry in entries]


def _content(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return "unreadable"


def what_changed(session: Session, now: Start, earlier: Start, results: Iterable[Result]) -> str | None:
    if earlier.repeat != now.repeat:
        return "--repeat"
    if not earlier.decided_by:
        return next(filter(None, (_changed_for(session, result) for result in results)), None)
    changed = earlier.decided_otherwise_than(now)
    return f"the {' and '.join(changed)}" if changed else None


def _changed_for(session: Session, result: Result) -> str | None:
    """Release 0.1.0 recorded no hashes, but each of its results shows what the config did to it."""
    config = session.config
    if result.status == "skipped":
        entry = session.entries_by_id[result.id]
        return "the skips" if session.will_run(entry) and not (session.narrow or config.skips.get(result.id)) else None
    if result.despite and not session.run_skipped:
        return "the skips"
    listed = config.tolerances.get(result.id)
    accepting = {note.partition(":")[0] for note in result.notes if note.startswith(ALSO_ACCEPTING)}
    if result.size and accepting != ({listed.allowance.note.partition(":")[0]} if listed else set()):
        return "the tolerances"
    return None if config.judge(copy.copy(result)).unexpected == result.unexpected else "the expectations"
