"""What the operators that only move elements share."""

import math
from typing import Any

import numpy as np

from onnx_conform.bounds.val import Val, normalised_axes
from onnx_conform.operators import inputs
from onnx_conform.operators.drawing import Draw
from onnx_conform.operators.factors import Factor
from onnx_conform.operators.inputs import Input, integers, values
from onnx_conform.operators.large import seams
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import axes_at, axis_at, shape_at
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import I64
from onnx_conform.values.tensors import Array, Shape

INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)
# Where no element is touched one type stands for all. Otherwise a second width shows a stride in the wrong unit.
LEAD = (dtypes.F32,)
WITH_BYTES, WITH_WIDE = (dtypes.F32, dtypes.U8), (dtypes.F32, dtypes.I64)
WITH_STRINGS = (dtypes.F32, dtypes.U8, dtypes.STRING)
SIZES = (3, 4, 2, 2, 3, 2)  # its prefixes are the shapes of each rank


def index(numbers: Any, fed: bool = False, i32: bool = False) -> Input:
    return values(numbers).of(dtypes.I32 if i32 else dtypes.I64).constant(not fed)


def listed(given: Val | None, otherwise: Any = None) -> Any:
    """The integers of an optional input, or else those of the attribute that it replaced."""
    return otherwise if given is None else given.integers()


def axis_of(node: Node, x: Val) -> int:
    return normalised_axes(node.axis, x.ndim)[0]


def distinct_axes(node: Node, axes: list[int] | None, rank: int) -> tuple[int, ...]:
    node.negative_axes(axes)
    found = normalised_axes(axes, rank)
    node.undefined("a repeated axis", len(set(found)) < len(found))
    return found


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def along(x: Val, axis: int, places: Any) -> Val:
    return x[(*[slice(None)] * axis, places)]


def indices_into(size: int, *shape: int, i32: bool = False) -> Input:
    return integers(-size, size - 1, *shape).of(dtypes.I32 if i32 else dtypes.I64)


def tuples_into(sizes: tuple[int, ...], *shape: int, i32: bool = False) -> Input:
    return Input(
        lambda random, dtype: np.stack([random.randint(-size, size, shape, np.int64) for size in sizes], -1),
        dtypes.I32 if i32 else dtypes.I64,
    )


def drawn_positions(d: Draw, sizes: Shape, leading: Shape, may_repeat: bool) -> Input:
    """Index tuples into a tensor of `sizes`."""
    count, total = math.prod(leading), math.prod(sizes)
    d.require(total and (may_repeat or count <= total))
    flat = d.rng.choices(range(total), k=count) if may_repeat else d.rng.sample(range(total), count)
    tuples = np.stack(np.unravel_index(np.array(flat, int), sizes), -1) - np.array(sizes) * d.chance(0.3)
    return inputs.values(tuples.reshape(*leading, len(sizes))).of(dtypes.I64).constant(d.chance(0.6))


def placed(s: Any) -> tuple[Shape, int]:
    """The shape, and the axis of a setting that always has one."""
    axis = axis_at(s.axis, s.axis_negative, s.rank)
    assert axis is not None
    return shape_at(s.rank), axis


def listed_axes(s: Any) -> list[int] | None:
    return axes_at(s.axes, s.axes_negative, s.axes_unsorted, s.rank)


def sign_factor(name: str) -> Factor:
    def sign(number: int | None) -> str:
        return "zero" if not number else "negative" if number < 0 else "positive"

    return Factor(name, ("zero", "positive", "negative"), lambda sample: sign(sum(sample.numbers(name))))


def large_indices(length: int, *shape: int) -> Input:
    """Indices that begin with the positions where a tile or a short index type may end."""

    def with_seams(numbers: Array) -> Array:
        edges = seams(length)[: numbers.size]
        numbers.flat[: len(edges)] = edges
        return numbers

    return integers(0, length - 1, *shape).changed(with_seams).of(I64)
