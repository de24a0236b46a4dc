"""`--set KEY=VALUE`: one config key from the command line."""

import re
import tomllib
from collections.abc import Sequence
from datetime import date, time
from typing import Any

from onnx_conform.expectations.config import Settings
from onnx_conform.support import toml_config
from onnx_conform.support.errors import ConformError, suggest
from onnx_conform.support.text import one_line

_KEYS = Settings.__struct_fields__
_ONLY_IN_FILES = ("extends", "expect")
_LISTS_OF_WORDS = ("arithmetic", "supports.types", "supports.operators", "supports.except_operators")
# As typed, though it may look like a number: a version 2.10 is not 2.1.
_TEXTS = re.compile(r"(?:options\.|transform_)?version|processor|options\.(?:device|cache|env\..*)")
_PASSED_ON = re.compile(r"options\.(?:provider_options|session_config|properties)\.")  # these take no fractions


def settings_given(assignments: Sequence[str]) -> Settings:
    table: dict[str, Any] = {}
    for assignment in assignments:
        own = _table(assignment)
        toml_config.convert(own, Settings, f"--set {one_line(assignment)}")
        table = overlaid(table, own)
    return toml_config.convert(table, Settings, "--set")


def overlaid(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Merge table by table, so that to set one key keeps its neighbours."""
    both = (key for key in above if isinstance(above[key], dict) and isinstance(below.get(key), dict))
    return below | above | {key: overlaid(below[key], above[key]) for key in both}


def _table(assignment: str) -> dict[str, Any]:
    key, equals, text = (part.strip() for part in assignment.partition("="))
    try:
        path = _path(tomllib.loads(f"{key} = 0")) if equals and key.isprintable() else []
    except ValueError:
        path = []
    if not path:
        raise ConformError(f"--set {one_line(assignment)}: is not KEY=VALUE, such as options.threads=2")
    if path[0] in _ONLY_IN_FILES:
        raise ConformError(f"--set {key}: that can only stand in a --config file")
    if path[0] not in _KEYS and not suggest(path[0], _KEYS, cutoff=0.8):
        path.insert(0, "options")
    value = _value(".".join(path), text)
    for name in reversed(path):
        value = {name: value}
    return value


def _path(table: Any) -> list[str]:
    return [name for key in table for name in (key, *_path(table[key]))] if isinstance(table, dict) else []


def _value(key: str, text: str) -> Any:
    """TOML, or what a shell leaves of that once it has eaten the quotes."""
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except (ValueError, RecursionError):
        value = text
    is_number = isinstance(value, int | float | date | time)
    if (is_number and _TEXTS.fullmatch(key)) or (isinstance(value, float) and _PASSED_ON.match(key)):
        return text
    if key in _LISTS_OF_WORDS and isinstance(value, str):
        return value.strip("[]").replace(",", " ").split()
    return [value] if key == "declines" and isinstance(value, str) else value
