"""Where each part of a valid TOML text stands, so that one part can be changed and the rest kept to the letter.

tomlkit is not used for this: it drops the comments of what it removes, and some of its additions do not parse.
"""

import re
import tomllib
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

_TOKEN = re.compile(
    r"(?P<comment>#[^\r\n]*)"
    r'|"""(?:[^"\\]|\\.|"(?!""))*+"{3,5}'
    r"|'''(?:[^']|'(?!''))*+'{3,5}"
    r'|"(?:[^"\\]|\\.)*+"'
    r"|'[^']*'"
    r"""|[\[\]{},=\n]|[^ \t\r\n\[\]{},=#"']+""",
    re.DOTALL,
)
Key = tuple[str, ...]


@dataclass
class Span:
    """A value or a header. `items` are an array's, and `pairs` an inline table's."""

    start: int
    end: int
    items: list["Span"] = field(default_factory=list)
    pairs: dict[Key, "Span"] = field(default_factory=dict)
    comma: int | None = None  # after an array's item


@dataclass
class Table:
    key: Key  # empty for the top of the file
    statements: list[Span] = field(default_factory=list)  # the header, then each `key = value`
    pairs: dict[Key, Span] = field(default_factory=dict)


class Document:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        found = list(_TOKEN.finditer(text + "\n"))
        self._tokens = [token for token in found if not token["comment"]]
        self.comments = [Span(*token.span()) for token in found if token["comment"]]
        self.tables = [Table(())]
        while self._at < len(self._tokens):
            self._statement()

    @property
    def _next(self) -> re.Match[str]:
        return self._tokens[self._at]

    def _statement(self) -> None:
        start = self._next.start()
        if self._next[0] == "\n":
            self._at += 1
        elif self._next[0] == "[":
            header = self._until("\n")
            self.tables.append(Table(_key(self._text[start : header.end].strip("[]")), [header]))
        else:
            key, value = self._pair()
            self.tables[-1].pairs[key] = value
            self.tables[-1].statements.append(Span(start, value.end))

    def _until(self, *ends: str) -> Span:
        start = self._next.start()
        while self._next[0] not in ends:
            self._at += 1
        return Span(start, self._tokens[self._at - 1].end())

    def _pair(self) -> tuple[Key, Span]:
        key = self._until("=")
        self._at += 1
        return _key(self._text[key.start : key.end]), self._value()

    def _value(self) -> Span:
        if (closing := {"[": "]", "{": "}"}.get(self._next[0])) is None:
            return self._until("\n", ",", "]", "}")
        span = Span(self._next.start(), 0)
        self._at += 1
        while (token := self._next)[0] != closing:
            if token[0] in ("\n", ","):
                self._at += 1
                if token[0] == "," and span.items:
                    span.items[-1].comma = token.start()
            elif closing == "]":
                span.items.append(self._value())
            else:
                span.pairs.update([self._pair()])
        self._at += 1
        span.end = token.end()
        return span


@lru_cache(maxsize=256)
def _key(source: str) -> Key:
    parts: list[str] = []
    nested: Any = tomllib.loads(f"{source} = 0")
    while nested:
        ((part, nested),) = nested.items()
        parts.append(part)
    return tuple(parts)
