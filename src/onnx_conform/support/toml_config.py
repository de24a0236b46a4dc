"""Read the TOML files that users type into typed records, with errors that name the key."""

import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from onnx_conform.support import limits
from onnx_conform.support.errors import ConformError, suggest
from onnx_conform.support.files import read_text
from onnx_conform.support.patterns import Patterns

T = TypeVar("T")

Tolerance = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e6)]


class Section(msgspec.Struct, forbid_unknown_fields=True, kw_only=True, omit_defaults=True):
    """A table in which a misspelt key is an error."""


class Entry(Section, kw_only=True):
    """Something said about some cases, and why."""

    cases: str | list[str]
    reason: str

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("`reason` is empty")

    @property
    def patterns(self) -> list[str]:
        return [self.cases] if isinstance(self.cases, str) else self.cases


EntryT = TypeVar("EntryT", bound=Entry)


def index_entries(entries: Iterable[EntryT]) -> tuple[Patterns, list[EntryT]]:
    """All the entries' patterns, and the entry that owns each."""
    pairs = [(pattern, entry) for entry in entries for pattern in entry.patterns]
    return Patterns(pattern for pattern, _ in pairs), [entry for _, entry in pairs]


def load(path: Path, record: type[T]) -> T:
    return parse(read_text(path, limits.CONFIG_BYTES), record, path)


def parse(text: str, record: type[T], path: Path) -> T:
    try:
        table = tomllib.loads(text)
    except ValueError as error:
        raise ConformError(f"{path}: not valid TOML: {error}") from None
    except RecursionError:
        raise ConformError(f"{path}: not valid TOML: nested too deeply") from None
    return convert(table, record, str(path))


def convert(table: Any, record: type[T], where: str) -> T:
    try:
        return msgspec.convert(table, record)
    except msgspec.ValidationError as error:
        message = str(error)
        if unknown := re.match(r"Object contains unknown field `(.*?)`(.*)", message, re.DOTALL):
            hint = suggest(unknown[1], _keys(msgspec.inspect.type_info(record)))
            message = f"unknown key `{unknown[1]}`{hint}{unknown[2]}"
        elif choice := re.match(r"Invalid enum value (.*?)( - at .*)?$", message, re.DOTALL):
            allowed = _allowed(msgspec.inspect.type_info(record), re.findall(r"\.(\w+)", choice[2] or ""))
            message = f"{choice[1]} is not one of the allowed values{choice[2] or ''}"
            message += f": {allowed}" if allowed else ""
        raise ConformError(f"{where}: {message.replace(' - at `$.', ' at `')}") from None


def _allowed(info: msgspec.inspect.Type, path: list[str]) -> str:
    """The words that the key at this path takes."""
    match info:
        case msgspec.inspect.LiteralType(values=values):
            return ", ".join(map(str, values))
        case msgspec.inspect.StructType(fields=fields) if path:
            return next((_allowed(field.type, path[1:]) for field in fields if field.encode_name == path[0]), "")
        case msgspec.inspect.UnionType(types=types):
            return next(filter(None, (_allowed(each, path) for each in types)), "")
        case msgspec.inspect.ListType(item_type=inner) | msgspec.inspect.DictType(key_type=inner):
            return _allowed(inner, path)
    return ""


def _keys(info: msgspec.inspect.Type) -> Iterator[str]:
    if isinstance(info, msgspec.inspect.StructType):
        for field in info.fields:
            yield field.encode_name
            yield from _keys(field.type)
    elif isinstance(info, msgspec.inspect.ListType):
        yield from _keys(info.item_type)
    elif isinstance(info, msgspec.inspect.DictType):
        yield from _keys(info.value_type)
