"""The tolerance of a case in the classic layout. onnx's runner reads data.json, and onnx_test_runner config.txt."""

import json
import sys
from pathlib import Path
from typing import Any

import msgspec

from onnx_conform.support import limits, toml_config
from onnx_conform.support.errors import ConformError, suggest
from onnx_conform.support.files import read_text
from onnx_conform.support.text import one_line, warn
from onnx_conform.support.toml_config import Section, Tolerance

_DATA_JSON, _CONFIG_TXT = "data.json", "config.txt"
_ONNXS_OTHER_KEYS = {"model_name", "url"}


class Given(Section, kw_only=True):
    rtol: Tolerance | None = None
    atol: Tolerance | None = None


class _ConfigTxt(Section, kw_only=True):
    relative_per_sample_tolerance: Tolerance | None = None
    per_sample_tolerance: Tolerance | None = None
    post_processing: bool = False


def read(folder: Path) -> Given:
    onnxs, theirs = _data_json(folder / _DATA_JSON), _config_txt(folder / _CONFIG_TXT)

    def agreed(name: str, one: float | None, other: float | None) -> float | None:
        if one is not None and other is not None and one != other:
            raise ConformError(f"{folder}: {_DATA_JSON} has {name} {one:g}, but {_CONFIG_TXT} has {other:g}; keep one")
        return other if one is None else one

    rtol = agreed("rtol", onnxs.rtol, theirs.relative_per_sample_tolerance)
    return Given(rtol=rtol, atol=agreed("atol", onnxs.atol, theirs.per_sample_tolerance))


def files(rtol: float, atol: float) -> dict[str, bytes]:
    rtol, atol = (value and max(value, sys.float_info.min) for value in (rtol, atol))  # C++'s stod refuses subnormals
    return {
        _DATA_JSON: json.dumps({"rtol": rtol, "atol": atol}).encode() + b"\n",
        _CONFIG_TXT: f"per_sample_tolerance: {atol!r}\nrelative_per_sample_tolerance: {rtol!r}\n".encode(),
    }


def _text(path: Path, if_absent: str) -> str:
    return read_text(path, limits.CONFIG_BYTES) if path.exists() else if_absent


def _data_json(path: Path) -> Given:
    """It may hold other tools' keys too, so only one that looks meant for a tolerance is refused."""
    try:
        table = msgspec.json.decode(_text(path, "{}"), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConformError(f"{path}: {error}") from None
    meant = {key: value for key, value in table.items() if _looks_like_a_tolerance(key)}
    for key in sorted(table.keys() - meant.keys() - _ONNXS_OTHER_KEYS):
        warn(f"{path}: {one_line(key, 60)!r} is ignored{suggest(key, ('rtol', 'atol'))}")
    return toml_config.convert(meant, Given, str(path))


def _looks_like_a_tolerance(key: str) -> bool:
    """Whether the key is like `rel_tol`, `RTOL` or `atlo`. `tool` is not."""
    return "tol" in key.lower() or sorted(key.lower()) in (sorted("rtol"), sorted("atol"))


def _config_txt(path: Path) -> _ConfigTxt:
    """Lines of `key: value`."""
    table: dict[str, Any] = {}
    for number, line in enumerate(_text(path, "").splitlines(), 1):
        key, _, value = (part.strip() for part in line.partition("#")[0].partition(":"))
        try:
            if key or value:
                table[key] = value == "true" if value in ("true", "false") else float(value)
        except ValueError:
            raise ConformError(
                f"{path}: line {number} is not `key: number`, such as `per_sample_tolerance: 1e-3`"
            ) from None
    config = toml_config.convert(table, _ConfigTxt, str(path))
    if config.post_processing:
        raise ConformError(f"{path}: post_processing changes outputs before they are compared, which a case cannot do")
    return config
