"""Inputs on which one lost or doubled term shows, however long the sum and however short the type.

A 16-bit accumulator is sound, so only so many terms of a sum can be other than zero. Those are dealt out to the rows:
first the positions where a tile or a thread's share may end, and then all others in turn.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.operators.inputs import Input, Random, small
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array

_LEFT_FOR_A_BIAS = 8


def seams(length: int) -> Array:
    """The likeliest first."""
    powers = [2**bits for bits in range(length.bit_length(), 3, -1)]
    shares = [length // parts * part for parts in (2, 4, 3) for part in range(1, parts)]
    found = [length - 1, *(start + step for start in (length // 2, *powers, *shares) for step in (0, -1)), 0]
    return np.array([at for at in dict.fromkeys(found) if 0 <= at < length])


def dealt(random: Random, rows: int, length: int, count: int) -> Array:
    """For each row, `count` positions. A few may be equal."""
    edges, row = seams(length), np.arange(rows)[:, None]
    at_edges = min(len(edges), (count + 1) // 2)
    others = random.permutation(length)[(row * (count - at_edges) + np.arange(count - at_edges)) % length]
    return np.hstack([edges[(row * at_edges + np.arange(at_edges)) % len(edges)], others])


def chosen(random: Random, shape: Sequence[int], axes: Sequence[int], count: int) -> Array:
    """A mask that has at most `count` of the terms of each sum over `axes`."""
    length = math.prod(shape[axis] for axis in axes)
    if count >= length:
        return np.ones(shape, bool)
    mask = np.zeros((math.prod(shape) // length, length), bool)
    np.put_along_axis(mask, dealt(random, len(mask), length, count), True, 1)
    summed = [axis % len(shape) for axis in axes]
    order = [*(axis for axis in range(len(shape)) if axis not in summed), *summed]
    return mask.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def spiky(spikes: Input, rest: Input | float, axes: Sequence[int], count: int) -> Input:
    def draw(random: Random, dtype: DType) -> Any:
        high = spikes.draw(random, dtype)
        low = rest.draw(random, dtype) if isinstance(rest, Input) else rest
        return np.where(chosen(random, high.shape, axes, count), high, low)

    return Input(draw)


def dense(dtype: DType, *shape: int) -> Input:
    """Whole numbers other than 0."""
    return small(*shape, limit=1 if dtype.bits == 16 else 3)


def most_terms(dtype: DType) -> int:
    """Of `dense` ones, or their products, whose sum is exact in any order."""
    return 2**dtype.precision - _LEFT_FOR_A_BIAS


def summable(dtype: DType, shape: Sequence[int], axes: Sequence[int], count: int | None = None) -> Input:
    """`dense`, but for the zeros that keep each sum over `axes` exact."""
    return spiky(dense(dtype, *shape), 0, axes, count or most_terms(dtype))


def can_count(dtype: DType, shape: Sequence[int], axes: Sequence[int]) -> bool:
    """Whether the type holds the number that a mean divides by."""
    return math.prod(shape[axis] for axis in axes) <= formats.largest(dtype)


def by_type(dtype: DType, f32: int, f16: int, bf16: int) -> int:
    return {"f16": f16, "bf16": bf16}.get(dtype.name, f32)


def scaled(x: Input, factor: float) -> Input:
    return x.changed(lambda numbers: numbers * factor)


def positive(x: Input) -> Input:
    return x.changed(np.abs)


def held(x: Input, is_constant: bool) -> tuple[str, Input]:
    """Of weights, which a backend packs ahead of time only if they are constant."""
    return "constant" if is_constant else "fed", x.constant(is_constant)


def ways_to_hold(number: int, has_both: bool) -> tuple[bool, ...]:
    """Whether the weights are constant. To save room, shapes may take turns."""
    return (True, False) if has_both else (number % 3 > 0,)
