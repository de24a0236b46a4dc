"""Sizes and inputs for large cases, where kernels begin to tile, pack and use threads. See docs/large.md.

On these inputs one lost or doubled term shows, however long the sum and however short the type.
A 16-bit accumulator is sound, so only so many terms of a sum can be other than zero. Those are dealt out to the rows:
first the positions where a tile or a thread's share may end, and then all others in turn.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.operators.inputs import Input, Random, integers, small, uniform
from onnx_conform.values.dtypes import BF16, F16, F32, I8, U8, DType
from onnx_conform.values.tensors import Array, Shape

BYTES = (U8, I8)
FLOATS_AND_BYTES = (F32, F16, BF16, *BYTES)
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
    return mask_at(dealt(random, math.prod(shape) // length, length, count), shape, axes)


def mask_at(places: Array, shape: Sequence[int], axes: Sequence[int]) -> Array:
    """A mask of this shape. `places` has a row for each sum over `axes`, with the positions of its terms to set."""
    mask = np.zeros((len(places), math.prod(shape[axis] for axis in axes)), bool)
    np.put_along_axis(mask, places, True, 1)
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
    """How many `dense` terms, or products of them, have a sum that is exact in any order."""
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
    """Weights, with a word for the id. A backend packs them ahead of time only if they are constant."""
    return "constant" if is_constant else "fed", x.constant(is_constant)


def ways_to_hold(number: int, has_both: bool) -> tuple[bool, ...]:
    """Whether the weights are constant. To save room, shapes may take turns."""
    return (True, False) if has_both else (number % 3 > 0,)


# One below and one above every second power of two, and a prime just past each of the others.
AWKWARD = (17, 37, 63, 65, 131, 255, 257, 521, 1023, 1025, 2053, 4095, 4097)
FEW = (65, 255, 521, 1025, 4097)
PAST_16_BITS = 65_539  # a prime


def shapes_label(*shapes: Sequence[int]) -> str:
    return "_".join("x".join(map(str, shape)) or "scalar" for shape in shapes)


def each_axis_in_turn(usual: Sequence[int], sizes: Sequence[int] = AWKWARD) -> Iterator[tuple[int, ...]]:
    """One axis takes each size, and then one past 65,535, beside which the others are short."""
    short = [min(size, 3) for size in usual]
    for axis in range(len(usual)):
        yield from ((*usual[:axis], size, *usual[axis + 1 :]) for size in sizes)
        yield (*short[:axis], PAST_16_BITS, *short[axis + 1 :])


def up_to(limit: int, sizes: Sequence[int] = AWKWARD) -> list[int]:
    return [size for size in sizes if size <= limit]


def along_one_axis(sizes: Shape = FEW) -> Iterator[tuple[str, Shape, int]]:
    """A name, a shape and the axis."""
    layouts: list[tuple[Shape, int]] = [((16, size), -1) for size in sizes]
    layouts += [((67, 67), 0), ((1025, 67), 0)]
    layouts += [((2, PAST_16_BITS), -1), ((PAST_16_BITS, 2), 0), ((3, 521, 19), 1)]
    layouts += [((64, 768), -1), ((4097, 9), -1), ((17, 2053), 0)]
    return ((f"{shapes_label(shape)}_axis_{axis % len(shape)}", shape, axis) for shape, axis in layouts)


def averaged(dtype: DType, shape: Shape, axes: Shape) -> Input:
    """A mean has fewer terms than a sum, since a backend may round each term's share, and rounds the quotient."""
    length = math.prod(shape[axis] for axis in axes)
    return summable(dtype, shape, axes, by_type(dtype, max(32, 2**21 // length), min(512, 2**21 // length), 32))


def logits(dtype: DType, shape: Shape, axes: Shape) -> Input:
    """A few that share the total. In 16 bits the others must add nothing, or their sum's bound would hide those."""
    count = by_type(dtype, 32, 12, 4)
    if dtype.bits > 16:
        return spiky(uniform(1, 2, *shape), uniform(-9, -5, *shape), axes, count)
    return spiky(scaled(integers(0, 1, *shape), 0.25), integers(-40, -30, *shape), axes, count)


def peaks(dtype: DType, shape: Shape, axes: Shape, count: int = 1, is_largest: bool = True) -> Input:
    """The winners lie where a tile may end."""
    x = spiky(integers(70, 70 if count > 1 else 120, *shape), integers(1, 60, *shape), axes, count)
    return x.changed(lambda numbers: (numbers if is_largest else 121 - numbers) - 100 * (dtype.kind != "uint"))


def any_byte(dtype: DType, *shape: int) -> Input:
    return integers(*((0, 255) if dtype is U8 else (-128, 127)), *shape).of(dtype)
