"""Changes to a config's text. Each keeps every comment, and whatever it does not change, as it was typed."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence

import tomlkit

from onnx_conform.support.toml_spans import Document, Span

Fields = Mapping[str, str | Sequence[str]]
_Edit = tuple[int, int, str]  # start, end, and what goes there
_EXPECT, _CASES, _INDENT = ("expect",), ("cases",), "    "
_COLUMNS = 120
_CUT = "\0"  # marks where something was removed, until the space around it is tidied. No valid TOML holds one
_EMPTIED_LINES = r"(?:[ \t]*\0[ \t\0]*(?:\r?\n|\Z))+"


def without_patterns(text: str, dropped: Mapping[int, set[int]]) -> str:
    """`dropped` gives positions in `cases` by the position of the entry. An entry that loses them all goes too."""
    document, cuts = Document(text), []
    entries = _entries(document)
    for position, patterns in dropped.items():
        whole, cases = entries[position]
        if len(patterns) >= len(cases.items):
            cuts += whole
        else:
            cuts += [span for at in patterns for span in _with_comma(cases.items[at])]
    starts, line_end = [comment.start for comment in document.comments], _line_end(text)

    def all_but_comments(cut: Span) -> str:
        inside = document.comments[bisect_left(starts, cut.start) : bisect_left(starts, cut.end)]
        return _CUT + "".join(f"{text[comment.start : comment.end]}{line_end}{_CUT}" for comment in inside)

    text = _edited(text, [(cut.start, cut.end, all_but_comments(cut)) for cut in cuts])
    text = re.sub(rf"(?m)^\r?\n{_EMPTIED_LINES}(?=\r?\n|\Z)|^{_EMPTIED_LINES}", "", text)
    return re.sub(r",[ \t]*\0[ \t\0]*(?=\])|\0[ \t]*", "", text)


def with_patterns(text: str, added: Mapping[int, list[str]]) -> str:
    """Add patterns to the entries at these positions, whose `cases` must be lists."""
    entries = _entries(Document(text))
    edits = (_appended(text, entries[at][1], list(map(_literal, patterns))) for at, patterns in added.items())
    return _edited(text, [edit for some in edits for edit in some])


def with_entries(text: str, entries: Sequence[Fields], name: str = "expect") -> str:
    if not entries:
        return text
    if inline := Document(text).tables[0].pairs.get((name,)):
        tables = [", ".join(f"{key} = {_literal(value)}" for key, value in entry.items()) for entry in entries]
        return _edited(text, _appended(text, inline, [f"{{ {table} }}" for table in tables]))
    lines = [line for entry in entries for line in ("", f"[[{name}]]", *_lines(entry))]
    return _inserted(text, len(text), lines)


def with_setting(text: str, key: str, value: str) -> str:
    top = Document(text).tables[0]
    if old := top.pairs.get((key,)):
        return _edited(text, [(old.start, old.end, _literal(value))])
    line = f"{key} = {_literal(value)}"
    if top.statements:
        return _inserted(text, text.find("\n", top.statements[-1].end) + 1 or len(text), [line])
    heading = re.match(r"(?:[ \t]*#.*\n)*+(?![ \t]*\[\[)", text)  # unless it is about the first entry
    at = heading.end() if heading else 0
    return _inserted(text, at, [line, ""] if text[at:].partition("\n")[0].strip() else [line])


def _entries(document: Document) -> list[tuple[list[Span], Span]]:
    """All that makes up each entry, and its `cases`."""
    if inline := document.tables[0].pairs.get(_EXPECT):
        return [(_with_comma(table), table.pairs[_CASES]) for table in inline.items]
    return [(table.statements, table.pairs[_CASES]) for table in document.tables if table.key == _EXPECT]


def _with_comma(item: Span) -> list[Span]:
    return [item] if item.comma is None else [item, Span(item.comma, item.comma + 1)]


def _appended(text: str, array: Span, items: list[str]) -> list[_Edit]:
    """An array that is on one line, and so holds no comment, is laid out anew."""
    line_end = _line_end(text)
    if "\n" not in text[array.start : array.end]:
        earlier = [text[item.start : item.end] for item in array.items]
        return [(array.start, array.end, line_end.join(["[", *_rows([*earlier, *items]), "]"]))]
    edits = [(last.end, last.end, ",") for last in array.items[-1:] if last.comma is None]
    lines, closing = "".join(row + line_end for row in _rows(items)), array.end - 1
    line_start = text.rfind("\n", 0, closing) + 1
    if text[line_start:closing].strip():  # the bracket shares its line with an item
        return [*edits, (closing, closing, line_end + lines)]
    return [*edits, (line_start, line_start, lines)]


def _lines(entry: Fields) -> Iterator[str]:
    for key, value in entry.items():
        line = f"{key} = {_literal(value)}"
        if (key,) == _CASES and len(value) > 1 and len(line) > _COLUMNS:
            yield from (f"{key} = [", *_rows(map(_literal, value)), "]")
        else:
            yield line


def _rows(items: Iterable[str]) -> list[str]:
    rows: list[str] = []
    for item in items:
        if rows and len(rows[-1]) + len(f" {item},") <= _COLUMNS:
            rows[-1] += f" {item},"
        else:
            rows.append(f"{_INDENT}{item},")
    return rows


def _literal(value: str | Sequence[str]) -> str:
    return tomlkit.string(value).as_string() if isinstance(value, str) else f"[{', '.join(map(_literal, value))}]"


def _inserted(text: str, at: int, lines: list[str]) -> str:
    """`at` is the start of a line, or the end of the text."""
    lines = ["", *lines] if at and text[at - 1] != "\n" else lines
    return text[:at] + _line_end(text).join([*lines, ""]) + text[at:]


def _line_end(text: str) -> str:
    return "\r\n" if text[: text.find("\n") + 1].endswith("\r\n") else "\n"


def _edited(text: str, edits: Iterable[_Edit]) -> str:
    pieces, done = [], 0
    for start, end, replacement in sorted(edits, key=lambda edit: edit[0]):
        pieces += [text[done:start], replacement]
        done = end
    return "".join([*pieces, text[done:]])
