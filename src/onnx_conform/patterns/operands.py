"""What a pattern reads: its inputs and constants, with shapes spelt in letters, such as "N C 2*H 3"."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from onnx_conform.operators import inputs
from onnx_conform.operators.inputs import Input
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType

Sizes = Mapping[str, int]  # by letter
DEFAULT_SIZE = 3  # of every letter, so that a wrong axis still fits
END = 2**63 - 1  # of a Slice


@dataclass(frozen=True)
class Operand:
    """An `Input` whose shape can still change. It comes from a recipe that takes the shape, or else from `numbers`."""

    dims: tuple[str, ...]
    recipe: Callable[..., Input] | None = None
    numbers: tuple[float | str, ...] = ()  # repeated to fill the shape
    dtype: DType | None = None  # None: the case's type
    is_constant: bool = True

    @property
    def letters(self) -> set[str]:
        spelt = (*self.dims, *(number for number in self.numbers if isinstance(number, str)))
        return {factor for size in spelt for factor in size.split("*") if factor.isalpha()}

    def of(self, dtype: DType | None) -> "Operand":
        return replace(self, dtype=dtype)

    def fed(self) -> "Operand":
        return replace(self, is_constant=False)

    def constant(self) -> "Operand":
        return replace(self, is_constant=True)

    def shaped(self, *dims: str) -> "Operand":
        return replace(self, dims=dims)

    def holding(self, *numbers: float | str) -> "Operand":
        return replace(self, numbers=numbers)

    def shape(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(size_of(dim, sizes) for dim in self.dims)

    def as_input(self, sizes: Sizes, symbolic: frozenset[str] = frozenset()) -> Input:
        """The input at these sizes. The model states no size that has a symbolic letter."""
        shape = self.shape(sizes)
        if self.recipe:
            given = self.recipe(*shape)
        else:
            numbers = [size_of(number, sizes) if isinstance(number, str) else number for number in self.numbers]
            given = inputs.values(np.resize(np.array(numbers, object), shape))
        dims = tuple(
            dim.replace("*", "_by_") if symbolic & set(dim.split("*")) else size for dim, size in zip(self.dims, shape)
        )
        return Input(given.draw, given.dtype or self.dtype, self.is_constant, dims=dims)


def size_of(spelt: str, sizes: Sizes) -> int:
    return math.prod(
        sizes.get(factor, DEFAULT_SIZE) if factor.isalpha() else int(factor) for factor in spelt.split("*")
    )


def drawn(dims: str, recipe: Callable[..., Input]) -> Operand:
    return Operand(tuple(dims.split()), recipe, is_constant=False)


def data(dims: str, low: float = 0.5, high: float = 2) -> Operand:
    """Magnitudes from `low` to `high`, with either sign and every digit in use. Integers are never 0."""

    def recipe(*shape: int) -> Input:
        floats, whole = inputs.signed(low, high, *shape), inputs.small(*shape, limit=9)
        return Input(lambda random, dtype: (floats if dtype.is_float else whole).draw(random, dtype))

    return drawn(dims, recipe)


def weights(dims: str, low: float = 0.5, high: float = 2) -> Operand:
    return data(dims, low, high).constant()


def between(low: float, high: float, dims: str) -> Operand:
    return drawn(dims, partial(inputs.uniform, low, high))


def whole(low: int, high: int, dims: str, dtype: DType | None = dtypes.I64) -> Operand:
    return drawn(dims, partial(inputs.integers, low, high)).of(dtype)


def flags(dims: str) -> Operand:
    return drawn(dims, inputs.distinct).of(dtypes.BOOL)


def number(value: float, dims: str = "") -> Operand:
    return Operand(tuple(dims.split()), numbers=(value,))


def numbers(dims: str, *values: float) -> Operand:
    return Operand(tuple(dims.split()), numbers=values)


def ints(*values: int | str) -> Operand:
    """A constant int64 vector, as shapes and axes are. A letter stands for its size."""
    return Operand((str(len(values)),), numbers=values, dtype=dtypes.I64)


def index(value: int | str) -> Operand:
    return ints(value).shaped()


def truth(value: bool) -> Operand:
    return number(value).of(dtypes.BOOL)
