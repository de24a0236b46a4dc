"""What the HTML page holds of one result besides its status. data.js reads it, in the same order."""

from itertools import islice
from typing import Any

from onnx_conform.results.records import Excerpt, Outline, Result, ValueOutline
from onnx_conform.support.text import clean, one_line

_EXCERPTS, _ELEMENTS, _LINES, _NODES, _BODIES, _VALUES, _WORD = 16, 32, 12, 40, 6, 64, 120
_CONSTANT = 500  # characters, with its elements
# Numbers take room even where their strings are shared.
_CHARACTERS_OF_AN_EXCERPT, _CHARACTERS_OF_A_NODE = 30, 40


class StringTable:
    """Numbers each distinct string. The empty one is 0."""

    def __init__(self) -> None:
        self.numbers = {"": 0}
        self.characters = 0

    def line(self, text: str, limit: int = 300) -> int:
        return self._number(bounded_line(text, limit))

    def text(self, text: str, limit: int) -> int:
        return self._number(text if _is_fit(text, limit) else clean(text, limit))

    def lines(self, texts: tuple[str, ...], count: int, limit: int) -> int:
        return self._number("\n".join(bounded_line(text, limit) for text in texts[:count]))

    def _number(self, text: str) -> int:
        number = self.numbers.get(text)
        if number is None:
            number = self.numbers[text] = len(self.numbers)
            self.characters += len(text)
        return number


def bounded_line(text: str, limit: int) -> str:
    return text if _is_fit(text, limit) else one_line(text, limit)


def _is_fit(text: str, limit: int) -> bool:
    """Nearly all are, and this is much quicker than cleaning."""
    return len(text) <= limit and text.isprintable()


def explanation(result: Result, strings: StringTable, limit: int) -> tuple[int, ...] | int:
    """0 if there is none."""
    texts = (result.message, result.rule or "", result.reason, result.despite)
    if not (any(texts) or result.stage or result.expected or result.attempts or result.worst or result.fault):
        return 0
    numbers = [strings.text(text, limit) if text else 0 for text in texts]
    attempts = result.attempts_in_words[:300]
    lines = (result.blame, result.stage, result.expected_outcome, attempts, _telling_error(result))
    numbers += [strings.line(line) if line else 0 for line in lines]
    while numbers and not numbers[-1]:
        numbers.pop()
    return tuple(numbers)


def _telling_error(result: Result) -> str:
    """It is that of the finite elements, and so says nothing of a failure that lies in another."""
    if result.worst and (result.status == "pass" or (result.kind == "value" and result.worst > 1)):
        return f"{result.worst:.3g}"
    return ""


def has_evidence(result: Result) -> bool:
    return bool(result.excerpts or result.log or result.commands or result.notes or result.model)


def evidence(result: Result, strings: StringTable) -> tuple[Any, ...]:
    excerpts = result.excerpts
    if len(excerpts) > _EXCERPTS:  # the outputs come last
        excerpts = excerpts[: _EXCERPTS // 2] + excerpts[-_EXCERPTS // 2 :]
    strings.characters += _CHARACTERS_OF_AN_EXCERPT * len(excerpts)
    return (
        [_excerpt(excerpt, strings) for excerpt in excerpts],
        strings.lines(result.notes, _LINES, 500),
        strings.lines(result.commands, _LINES, 2000),
        strings.text(result.log, 8000),
        _model(result.model, strings) if result.model else 0,
        result.worst_at[:_VALUES],
    )


def _excerpt(excerpt: Excerpt, strings: StringTable) -> tuple[Any, ...]:
    return (
        strings.line(excerpt.role),
        strings.line(excerpt.name, _WORD),
        strings.line(excerpt.type, _WORD),
        excerpt.start,
        excerpt.size,
        strings.lines(excerpt.elements, _ELEMENTS, 80),
        excerpt.marked[:_ELEMENTS],
    )


def _model(model: Outline, strings: StringTable, bodies: int = _BODIES) -> tuple[Any, ...]:
    def words(texts: tuple[str, ...], limit: int = _WORD) -> list[int]:
        return [strings.line(text, limit) for text in texts[:_VALUES]]

    def values(outlines: tuple[ValueOutline, ...]) -> list[list[int]]:
        return [[strings.line(value.name, _WORD), strings.line(value.type, _CONSTANT)] for value in outlines[:_VALUES]]

    def pairs(table: dict[str, Any], between: str) -> list[int]:
        return words(tuple(f"{key}{between}{value}" for key, value in islice(table.items(), _VALUES)), _CONSTANT)

    nodes = [
        (
            *words((node.op,)),
            words(node.inputs),
            words(node.outputs),
            pairs(node.attributes, " = "),
            words(node.captures),
        )
        for node in model.nodes[:_NODES]
    ]
    strings.characters += _CHARACTERS_OF_A_NODE * (len(nodes) + 1)
    left_out = model.nodes_left_out + len(model.nodes[_NODES:])
    return (
        pairs(model.opsets, " "),
        values(model.inputs),
        values(model.constants),
        values(model.outputs),
        nodes,
        left_out,
        [
            (strings.line(title, _WORD), _model(body, strings, 0))
            for title, body in islice(model.bodies.items(), bodies)
        ],
    )
