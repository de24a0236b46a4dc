"""Read a results file, which is JSON Lines."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from onnx_conform.results.hiding import Secrets
from onnx_conform.results.records import FORMAT, End, Result, Start
from onnx_conform.support import ids, limits
from onnx_conform.support.errors import ConformError
from onnx_conform.support.text import warn


class _Probe(msgspec.Struct):
    id: Any = None
    run: Any = None
    format: int = FORMAT


def read_lines(path: Path) -> Iterator[Result | Start | End]:
    decode, secrets = msgspec.json.Decoder(Result).decode, Secrets({})
    try:
        with path.open("rb") as file:
            for number, raw in enumerate(iter(lambda: file.readline(limits.RESULT_LINE_BYTES), b""), 1):
                try:
                    line = decode(raw) if raw.startswith(b'{"id"') else _other_line(raw, path)
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                    if len(raw) >= limits.RESULT_LINE_BYTES:
                        raise ConformError(
                            f"{path}: line {number} is past the limit of {limits.RESULT_LINE_BYTES} bytes"
                        ) from None
                    if raw.endswith(b"\n") or number == 1:
                        raise ConformError(f"{path}: line {number} is not a result: {error}") from None
                    warn(f"{path}: line {number}, the last, is torn; read up to it")
                    return
                if isinstance(line, Start):  # release 0.1.0 recorded secrets
                    line = (secrets := Secrets(line.options)).out_of_start(line)
                elif isinstance(line, Result):
                    line = secrets.out_of_result(line)
                    line.family = line.family or ids.family_in_first_release(line.id)
                if line is not None:
                    yield line
    except OSError as error:
        raise ConformError(f"{path}: {error.strerror}") from None


def _other_line(raw: bytes, path: Path) -> Result | Start | End | None:
    raw = raw.removeprefix(b"\xef\xbb\xbf")
    if not raw.strip():
        return None
    probe = msgspec.json.decode(raw, type=_Probe)
    if probe.id is not None:
        return msgspec.json.decode(raw, type=Result)
    if probe.format > FORMAT:
        raise ConformError(
            f"{path}: format version {probe.format} is newer than this release reads ({FORMAT}); upgrade onnx-conform"
        )
    if probe.run == "start":
        return msgspec.json.decode(raw, type=Start)
    return msgspec.json.decode(raw, type=End) if probe.run == "end" else None
