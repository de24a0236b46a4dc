"""How the fuzzer draws the operators that move elements."""

import math
from itertools import pairwise

import numpy as np

from onnx_conform.operators import inputs
from onnx_conform.operators.declare import Draft
from onnx_conform.operators.drawing import MOST_RANK, Draw, any_rank, for_ranks
from onnx_conform.operators.inputs import Input
from onnx_conform.operators.movement.shared import INT64_MAX, INT64_MIN, with_size
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Shape

_MOST_REDUCED = 18  # updates of a scatter, which the oracle reduces one target at a time


def _with_axes(d: Draw, axes: list[int] | None) -> Draft:
    if d.target.version < 13:
        return Draft("", d.x, axes=axes)
    return Draft("", d.x, None if axes is None else d.ints(axes))


@any_rank
def transpose(d: Draw) -> Draft:
    return Draft("", d.x, perm=d.dice.sample(range(d.rank), d.rank) if d.rank and d.chance(0.9) else None)


@any_rank
def reshape(d: Draw) -> Draft:
    rest, sizes = math.prod(d.shape), []
    for _ in range(d.pick(0, 1, 1, 2, 2, 3, 3, 4)):
        sizes.append(d.pick(*(size for size in range(1, 19) if rest % size == 0)))
        rest //= sizes[-1]
    sizes += [rest] * (rest != 1 or d.chance(0.7))
    d.dice.shuffle(sizes)
    if not rest:
        return Draft("", d.x, d.ints(sizes), allowzero=1)
    allowzero = d.maybe("allowzero", 0, 1)
    if not allowzero:
        sizes = [0 if d.shape[at : at + 1] == (size,) and d.chance(0.4) else size for at, size in enumerate(sizes)]
    if sizes and d.chance(0.4):
        sizes[d.between(0, len(sizes) - 1)] = -1
    return Draft("", d.x, d.ints(sizes), allowzero=allowzero)


@any_rank
def flatten(d: Draw) -> Draft:
    return Draft("", d.x, axis=d.maybe("axis", d.rank, d.axis() if d.rank else 0, d.axis() if d.rank else 0))


@for_ranks(1)
def squeeze(d: Draw) -> Draft:
    if not d.given:
        d.shape = with_size(d.shape, d.axis(), 1)
    ones = [d.spelt(axis) for axis, size in enumerate(d.shape) if size == 1]
    return _with_axes(d, d.dice.sample(ones, d.between(1, len(ones))) if ones and d.chance(0.85) else None)


@for_ranks(0, MOST_RANK - 2)
def unsqueeze(d: Draw) -> Draft:
    rank = d.rank + d.pick(1, 1, 2)
    return _with_axes(d, [d.spelt(axis, rank) for axis in d.dice.sample(range(rank), rank - d.rank)])


@any_rank
def shape(d: Draw) -> Draft:
    places = range(-d.rank - 1, d.rank + 2)
    return Draft("", d.x, start=d.maybe("start", *places, 0, 0), end=d.maybe("end", *places, d.rank, -1))


@for_ranks(4, 4)
def blocks(d: Draw) -> Draft:
    size, (batch, channels, height, width) = d.pick(1, 2, 2, 2, 3), d.shape
    if not d.given and d.target.op == "DepthToSpace":
        d.shape = (batch, min(channels, 2) * size**2, height, width)
    elif not d.given:
        d.shape = (batch, channels, min(height, 2) * size, min(width, 3) * size)
    return Draft("", d.x, blocksize=size, mode=d.maybe("mode", "DCR", "CRD"))


@for_ranks(1)
def concat(d: Draw) -> Draft:
    axis = d.axis()
    sizes = [d.pick(d.shape[axis], d.shape[axis], 1, d.size(), d.size()) for _ in range(d.pick(0, 1, 1, 1, 1, 2, 3))]
    parts = [d.x, *(d.operand(*with_size(d.shape, axis, size * d.chance(0.97))) for size in sizes)]
    d.dice.shuffle(parts)
    return Draft("", *parts, axis=axis)


@for_ranks(1)
def split(d: Draw) -> Draft:
    axis = d.axis()
    size = d.shape[axis]
    count = d.between(1 + (size > 1), max(1, min(size, 3)))
    if d.chance(0.3):
        return Draft("", d.x, axis=axis, outputs=count, num_outputs=count if d.target.has("num_outputs") else None)
    cuts = sorted(d.dice.sample(range(size + 1) if d.chance(0.1) else range(1, size), count - 1))
    sizes = [end - start for start, end in pairwise([0, *cuts, size])]
    if d.target.version < 13:
        return Draft("", d.x, axis=axis, outputs=count, split=sizes)
    return Draft("", d.x, d.ints(sizes), axis=axis, outputs=count)


@any_rank
def expand(d: Draw) -> Draft:
    sizes = [d.size() if size == 1 else d.pick(size, size, 1) for size in d.shape]
    sizes = d.pick(sizes, sizes[1:], [d.pick(1, 2, 3), *sizes], [2, *sizes])
    return Draft("", d.x, d.ints(sizes))


@for_ranks(1)
def tile(d: Draw) -> Draft:
    repeats = [1] * d.rank
    for axis in d.axes()[:2]:
        repeats[axis] = d.pick(1, 2, 2, 3) * d.chance(0.98)
    return Draft("", d.x, d.ints(repeats))


@for_ranks(1)
def sliced(d: Draw) -> Draft:
    axes = d.axes() if d.chance(0.85) else None
    rows = [_range(d, d.shape[axis]) for axis in (range(d.rank) if axes is None else axes)]
    starts, ends, steps = map(list, zip(*rows))
    if d.target.version < 10:
        return Draft("", d.x, starts=starts, ends=ends, axes=axes)
    lists = starts, ends, axes, steps if set(steps) != {1} or d.chance(0.3) else None
    is_i32 = d.chance(0.15) and all(abs(end) < 2**31 for end in ends)
    return Draft("", d.x, *(None if numbers is None else d.ints(numbers, is_i32) for numbers in lists))


def _range(d: Draw, size: int) -> tuple[int, int, int]:
    step = d.pick(1, 1, 1, 1, 2, 3, -1, -1, -2) if d.target.version >= 10 else 1
    first = d.between(0, size // 2)
    last = max(first, size - 1 - d.between(0, size // 2))
    if step > 0:
        end = last + 1 - size if last + 1 < size else d.pick(size + 3, INT64_MAX)
        return d.pick(first, first, first - size), d.pick(last + 1, end), step
    return d.pick(last, last - size), d.pick(first - 1 - size, first - 1 if first else INT64_MIN), step


@for_ranks(1)
def pad(d: Draw) -> Draft:
    mode = d.maybe("mode", "constant", "constant", "edge", "reflect", "wrap" if d.target.version >= 19 else "edge")
    axes = d.axes() if d.target.has("axes") and d.chance(0.3) else None
    padded = d.axes()[:2]
    listed = [axis % d.rank for axis in axes] if axes else range(d.rank)
    pads = [d.pick(0, 1, 1, 1, 2, -1) * (axis in padded or axis - d.rank in padded) for axis in (*listed, *listed)]
    has_value = mode in (None, "constant") and d.chance(0.6)
    if d.target.version < 11:
        return Draft("", d.x, pads=pads, mode=mode, value=d.pick(0, 1.5) if has_value else None)
    return Draft("", d.x, d.ints(pads), d.operand() if has_value else None, (axes and d.ints(axes)) or None, mode=mode)


@for_ranks(1, 5)
def gather(d: Draw) -> Draft:
    axis = d.axis()
    indices = d.indices(d.shape[axis], *d.pick((), (1,), (d.size(),), (d.size(),), (2, 2)))
    return Draft("", d.x, indices, axis=axis or d.maybe("axis", 0))


@for_ranks(1)
def gather_elements(d: Draw) -> Draft:
    axis = d.axis()
    sizes = tuple(size if d.chance(0.8) else d.between(0, size) or size for size in d.shape)
    return Draft("", d.x, d.indices(d.shape[axis], *with_size(sizes, axis, d.size())), axis=axis)


def _positions(d: Draw, sizes: Shape, leading: Shape, may_repeat: bool) -> Input:
    """Index tuples into a tensor of `sizes`."""
    count, total = math.prod(leading), math.prod(sizes)
    d.require(total and (may_repeat or count <= total))
    flat = d.dice.choices(range(total), k=count) if may_repeat else d.dice.sample(range(total), count)
    tuples = np.stack(np.unravel_index(np.array(flat, int), sizes), -1) - np.array(sizes) * d.chance(0.3)
    return inputs.values(tuples.reshape(*leading, len(sizes))).of(dtypes.I64).constant(d.chance(0.6))


@for_ranks(1)
def gather_nd(d: Draw) -> Draft:
    batch = d.maybe("batch_dims", *range(d.rank))
    first = batch or 0
    leading = (*d.shape[:first], *d.pick((), (d.size(),), (2, 2)))
    return Draft("", d.x, _positions(d, d.shape[first : d.between(first + 1, d.rank)], leading, True), batch_dims=batch)


def _reduction(d: Draw) -> str | None:
    return d.maybe("reduction", "none", "add", "add", "mul", *(("max", "min") if d.target.version >= 18 else ()))


@for_ranks(1)
def scatter_nd(d: Draw) -> Draft:
    reduction, depth, leading = _reduction(d), d.between(1, d.rank), d.pick((), (1,), (2,), (3,), (2, 2))
    d.require(reduction in (None, "none") or math.prod(d.shape[depth:]) <= _MOST_REDUCED // 3)
    positions = _positions(d, d.shape[:depth], leading, reduction not in (None, "none"))
    return Draft("", d.x, positions, d.operand(*leading, *d.shape[depth:]), reduction=reduction)


@for_ranks(1)
def scatter_elements(d: Draw) -> Draft:
    reduction, axis = _reduction(d), d.axis()
    size = d.shape[axis]
    sizes = with_size(d.shape, axis, d.between(1, size))
    indices = d.indices(size, *sizes)
    d.require(reduction in (None, "none") or math.prod(sizes) <= _MOST_REDUCED)
    if reduction in (None, "none"):
        order = Input(lambda random, dtype: random.rand(*d.shape).argsort(axis).take(range(sizes[axis]), axis))
        indices = order.of(dtypes.I64).constant(indices.is_constant)
    return Draft("", d.x, indices, d.operand(*sizes), axis=axis, reduction=reduction)


@for_ranks(2)
def triangle(d: Draw) -> Draft:
    return Draft("", d.x, d.ints(d.between(-2, 2)) if d.chance(0.6) else None, upper=d.maybe("upper", 0, 0, 1))


@for_ranks(1)
def top_k(d: Draw) -> Draft:
    axis = d.maybe("axis", d.axis())
    k = d.between(1, d.shape[-1 if axis is None else axis])
    if d.target.version < 10:
        return Draft("", d.x, k=k, axis=axis, outputs=2)
    return Draft("", d.x, d.ints([k]), axis=axis, largest=d.maybe("largest", 0, 0, 1), outputs=2)
