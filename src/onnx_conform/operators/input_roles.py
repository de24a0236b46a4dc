"""What an operator's inputs stand for, so that `diagnose` can draw a model's inputs to suit their readers."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any, NamedTuple

Attributes = dict[str, Any]  # with the schema's defaults
Sizes = dict[int, tuple[int | None, ...]]  # by the input's position. An input of unknown rank has ()
Implied = Iterable[tuple[int, int, int | None]]  # an input's position, an axis, and the size that it needs, if known
ImpliedSizes = Callable[[Attributes, Sizes], Implied]


class Role(Enum):
    """Most are about one step of a decoder, in which new tokens follow the past ones."""

    PAST = auto()  # keys or values, to which the new ones are appended
    BUFFER = auto()  # the same, with room for the new ones
    CACHE = auto()  # either of those
    PAST_LENGTH = auto()
    NEW_LENGTH = auto()
    TOTAL_LENGTH = auto()
    LAST_POSITION = auto()
    POSITIONS = auto()  # of the new tokens
    MASK = auto()  # 1 for a token that counts
    BIAS = auto()  # a mask that is added to the scores, if it is a float
    LENGTHS = auto()  # of the sequences in another input


class Lookup(NamedTuple):
    """The positions of a table and of the indices into it."""

    table: int
    indices: int
    axis: str | None = None  # the attribute that names the table's axis, if that is not always the first


def size_at(sizes: Sizes, position: int, axis: int) -> int | None:
    shape = sizes.get(position, ())
    return shape[axis] if -len(shape) <= axis < len(shape) else None


def head_size(width: int | None, heads: int | None) -> int | None:
    return width // heads if width and heads else None


def width_of(weight: int) -> ImpliedSizes:
    """The implied size for an operator whose first input is as wide as a vector among its others."""

    def implied(attributes: Attributes, sizes: Sizes) -> Implied:
        if (width := size_at(sizes, weight, -1)) != 1:  # which may broadcast
            yield 0, -1, width

    return implied
