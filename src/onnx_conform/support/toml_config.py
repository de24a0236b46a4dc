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
            tables = _types_at(record, unknown[2], msgspec.inspect.StructType)
            hint = suggest(unknown[1], (field.encode_name for each in tables for field in each.fields))
            message = f"unknown key `{unknown[1]}`{hint}{unknown[2]}"
        elif choice := re.match(r"Invalid enum value (.*?)( - at .*)?$", message, re.DOTALL):
            choices = _types_at(record, choice[2] or "", msgspec.inspect.LiteralType)
            message = f"{choice[1]} is not one of the allowed values{choice[2] or ''}"
            message += f": {', '.join(map(str, choices[0].values))}" if choices else ""
        raise ConformError(f"{where}: {message.replace(' - at `$.', ' at `')}") from None


def _types_at(record: type, place: str, kind: type[T]) -> list[T]:
    """The types of one kind that are allowed at the place that an error of msgspec's names."""

    def walk(info: msgspec.inspect.Type, path: list[str]) -> Iterator[msgspec.inspect.Type]:
        match info:
            case msgspec.inspect.StructType(fields=fields) if path:
                for field in fields:
                    if field.encode_name == path[0]:
                        yield from walk(field.type, path[1:])
            case msgspec.inspect.UnionType(types=types):
                for each in types:
                    yield from walk(each, path)
            case msgspec.inspect.ListType(item_type=item):
                yield from walk(item, path)
            case msgspec.inspect.DictType(key_type=key, value_type=value):
                yield from (*walk(key, path), *walk(value, path))
            case _:
                yield info

    found = walk(msgspec.inspect.type_info(record), re.findall(r"\.(\w+)", place))
    return [each for each in found if isinstance(each, kind)]
