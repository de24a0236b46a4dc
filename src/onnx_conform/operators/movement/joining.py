"""Operators that join, divide or repeat tensors."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from onnx_conform.bounds.rules import BITS
from onnx_conform.bounds.val import Val, concatenate
from onnx_conform.operators.declare import Draft, LargeCases, Operator, Target
from onnx_conform.operators.drawing import Draw, any_rank, for_ranks
from onnx_conform.operators.factors import ALONG_AN_AXIS, Part, forbid, result_ranks, whether
from onnx_conform.operators.input_roles import Attributes, Implied, Sizes
from onnx_conform.operators.inputs import Input, anything, ints
from onnx_conform.operators.large import FLOATS_AND_BYTES, PAST_16_BITS
from onnx_conform.operators.movement.shared import (
    SIZES,
    WITH_BYTES,
    WITH_STRINGS,
    along,
    axis_of,
    index,
    listed,
    placed,
    with_size,
)
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import label, paired, shape_at
from onnx_conform.operators.shared_axes import counted_axes
from onnx_conform.values.tensors import ceil_div

_RANKS_AND_AXES = ((1, 0), (2, 0), (3, 1), (4, 3), (6, 2), (1, -1), (3, -3), (5, -2))


def placements(t: Target) -> list[tuple[int, int]]:
    return [(rank, axis) for rank, axis in _RANKS_AND_AXES if axis >= 0 or t.version >= 11]


def sized(rank: int, axis: int, size: int) -> Input:
    return anything(*with_size(SIZES[:rank], axis, size))


def concat(node: Node, *parts: Val) -> Val:
    node.negative_axes(node.axis)
    return concatenate(parts, node.axis)


def concat_cases(t: Target) -> Iterator[Draft]:
    yield Draft("ordinary", anything(3, 2), anything(3, 35), anything(3, 1), axis=1)
    for rank, axis in placements(t):
        yield Draft(f"rank_{rank}_axis_{label(axis)}", sized(rank, axis, 2), sized(rank, axis, 3), axis=axis)
    yield Draft("one_input", anything(2, 3), axis=1)
    yield Draft("many_inputs", *(anything(2, 1 + at % 3) for at in range(17)), axis=1)
    yield Draft("constant_between", anything(2, 1), anything(2, 3).constant(), anything(2, 2), axis=1)
    yield Draft("some_empty", *(anything(2, size) for size in (0, 3, 0, 2, 0)), axis=1)
    yield Draft("all_empty", anything(2, 0), anything(2, 0), axis=1)
    yield Draft("empty_other_axis", anything(0, 2), anything(0, 3), axis=1)
    case = Draft("reshaped", anything(2, 3), anything(2, 1), axis=1)
    yield case.then(anything(5, 2), anything(5, 17)).then(anything(1, 0), anything(1, 2))


@for_ranks(1)
def concat_drawing(d: Draw) -> Draft:
    axis = d.axis()
    sizes = [d.pick(d.shape[axis], d.shape[axis], 1, d.size(), d.size()) for _ in range(d.pick(0, 1, 1, 1, 1, 2, 3))]
    parts = [d.x, *(d.operand(*with_size(d.shape, axis, size * d.chance(0.97))) for size in sizes)]
    d.rng.shuffle(parts)
    return Draft("", *parts, axis=axis)


def concat_pairs(s: Any) -> Draft:
    shape, axis = placed(s)
    return Draft(s.name, *(anything(*with_size(shape, axis, size)) for size in (2, 1, 3)[: s.inputs]), axis=axis)


def large_concat(t: Target) -> Iterator[Draft]:
    yield Draft("cache", anything(1, 2, 1025, 64), anything(1, 2, 1, 64), axis=2)
    yield Draft("channels", *(anything(2, channels, 13, 15) for channels in (64, 35, 131)), axis=1)
    yield Draft("columns", anything(4097, 7), anything(4097, 1), anything(4097, 9), axis=1)
    yield Draft("past_65535", anything(PAST_16_BITS), anything(4097), axis=0)
    yield Draft("many_inputs", *(anything(17, 1 + at % 5) for at in range(131)), axis=1)


def split(node: Node, x: Val, given: Val | None = None) -> tuple[Val, ...]:
    node.negative_axes(node.axis)
    axis, count, sizes = axis_of(node, x), node.outputs, listed(given, node.split)
    if (parts := node.num_outputs or len(sizes or ())) and parts != count:  # onnx's check can miss it
        raise ValueError(f"there are {parts} parts, but {count} outputs")
    if sizes and sum(sizes) != x.shape[axis]:
        raise ValueError(f"the parts' lengths add up to {sum(sizes)}, not to {x.shape[axis]}")
    if not sizes:
        length = x.shape[axis]
        sizes = [ceil_div(length, count)] * count
        node.undefined("an uneven split", node.version < 18 and length % count)
        node.silent_on_shape("how to split when nothing is left for the last part", 0 < length <= sum(sizes[1:]))
    return tuple(along(x, axis, slice(end - size, end)) for size, end in zip(sizes, accumulate(sizes)))


def split_cases(t: Target) -> Iterator[Draft]:
    def by_sizes(name: str, x: Input, sizes: list[int], axis: int | None, fed: bool = False) -> Draft:
        if t.version < 13:
            return Draft(name, x, split=sizes, axis=axis, outputs=len(sizes))
        return Draft(name, x, index(sizes, fed), axis=axis, outputs=len(sizes))

    def equally(name: str, x: Input, count: int, axis: int | None, special: bool = False) -> Draft:
        return Draft(name, x, axis=axis, outputs=count, special=special, num_outputs=count if t.version >= 18 else None)

    yield by_sizes("ordinary", anything(3, 39), [3, 35, 1], 1)
    yield equally("default", anything(6, 2), 3, None)
    for at, (rank, axis) in enumerate(placements(t)):
        name, x = f"rank_{rank}_axis_{label(axis)}", sized(rank, axis, 4)
        yield by_sizes(name, x, [1, 3], axis, fed=at % 2 == 1) if at % 3 else equally(name, x, 2, axis)
    yield equally("one_output", anything(2, 3), 1, 1)
    yield equally("many_outputs", anything(2, 12), 12, 1)
    yield by_sizes("some_empty", anything(2, 5), [0, 2, 0, 3, 0], 1)
    yield equally("empty_axis", anything(2, 0), 2, 1)
    yield by_sizes("empty_other_axis", anything(0, 3), [1, 2], 1)
    if t.version >= 18:
        yield equally("uneven_7_in_3", anything(2, 7), 3, 1)
        yield equally("uneven_11_in_4", anything(11, 2), 4, 0)
        # Parts as even as possible would be 3, 3, 2, 2; with the remainder in the last, 2, 2, 2, 4.
        yield Draft("uneven_10_in_4", anything(2, 10, 3), axis=-2, outputs=4, num_outputs=4)
        yield equally("uneven_4_in_3", anything(4), 3, 0, special=True)
    yield equally("reshaped", anything(2, 4), 2, 1).then(anything(3, 18))
    if t.version >= 13:
        yield by_sizes("other_sizes", anything(2, 5), [1, 4], 1, fed=True).then(anything(2, 5), ints([3, 2]))


@for_ranks(1)
def split_drawing(d: Draw) -> Draft:
    axis = d.axis()
    size = d.shape[axis]
    count = d.between(1 + (size > 1), max(1, min(size, 3)))
    if d.chance(0.3):
        return Draft("", d.x, axis=axis, outputs=count, num_outputs=count if d.target.has("num_outputs") else None)
    cuts = sorted(d.rng.sample(range(size + 1) if d.chance(0.1) else range(1, size), count - 1))
    sizes = [end - start for start, end in pairwise([0, *cuts, size])]
    if d.target.version < 13:
        return Draft("", d.x, axis=axis, outputs=count, split=sizes)
    return Draft("", d.x, d.ints(sizes), axis=axis, outputs=count)


def split_pairs(s: Any) -> Draft:
    shape, axis = placed(s)
    x = anything(*with_size(shape, axis, 7))
    if s.num_outputs:
        return Draft(s.name, x, axis=axis, num_outputs=s.outputs, outputs=s.outputs)
    return Draft(s.name, x, ints([[7], [2, 5], [2, 1, 4]][s.outputs - 1]), axis=axis, outputs=s.outputs)


_SPLIT_FACTORS: list[Part] = [
    ALONG_AN_AXIS,
    forbid("just one of the two is given", lambda split, num_outputs: split == num_outputs),
]


def large_split(t: Target) -> Iterator[Draft]:
    yield Draft("qkv", anything(1, 67, 1152), outputs=3, axis=2, num_outputs=3)
    yield Draft("channels", anything(2, 230, 13, 15), ints([64, 35, 131]), outputs=3, axis=1)
    yield Draft("past_65535", anything(PAST_16_BITS + 4097), ints([PAST_16_BITS, 4097]), outputs=2)
    yield Draft("many_outputs", anything(17, 131 * 3), outputs=131, axis=1, num_outputs=131)


def expand(node: Node, x: Val, shape: Val) -> Val:
    return x.moved(lambda array: np.broadcast_to(array, np.broadcast_shapes(x.shape, tuple(shape.integers()))))


def repeated(rows: list[tuple[tuple[int, ...], list[int]]]) -> Iterator[Draft]:
    for at, (shape, operand) in enumerate(rows):
        yield Draft(f"shape_{label(shape)}_by_{label(operand)}", anything(*shape), index(operand, fed=at % 2 == 1))


def expand_cases(t: Target) -> Iterator[Draft]:
    yield Draft("ordinary", anything(3, 1, 3), ints([2, 3, 5, 3]))
    yield from repeated([((), []), ((), [2, 3]), ((3,), []), ((2, 3), [2, 3]), ((2, 3), [1, 1, 1]), ((3, 1), [1, 67])])
    yield from repeated([((2, 3, 1), [4]), ((1, 19), [7, 1]), ((2, 1, 2, 1, 3, 1), [1, 3, 1, 2, 1, 2])])
    yield from repeated([((2, 1), [1, 0]), ((0, 1), [1, 3]), ((3,), [0, 3]), ((1, 0), [0]), ((0, 2), [0, 2])])
    yield Draft("reshaped", anything(2, 1), index([1, 3], True)).then(anything(1, 5), ints([4, 1]))


@any_rank
def expand_drawing(d: Draw) -> Draft:
    sizes = [d.size() if size == 1 else d.pick(size, size, 1) for size in d.shape]
    sizes = d.pick(sizes, sizes[1:], [d.pick(1, 2, 3), *sizes], [2, *sizes])
    return Draft("", d.x, d.ints(sizes))


def expand_pairs(s: Any) -> Draft:
    full = shape_at(s.rank)
    own = full[s.adds_axes :]
    if s.shape_broadcast:  # each side lacks what the other has
        return Draft(s.name, anything(*(1, *own[1:]) if len(own) > 1 else own), ints([*full[:-1], 1]))
    return Draft(s.name, anything(*(*own[:-1], 1)[: len(own)]), ints(full))


_EXPAND_FACTORS: list[Part] = [
    result_ranks(),
    whether("adds_axes", lambda sample: sample.rank() != sample.result_rank),
    whether("shape_broadcast", lambda sample: sample.result and tuple(sample.numbers("shape")) != sample.result.shape),
    forbid(
        "a scalar result has no axis",
        lambda rank, adds_axes, shape_broadcast: rank == 0 and (adds_axes or shape_broadcast),
    ),
    forbid(
        "a scalar becomes a vector of just the length asked for",
        lambda rank, adds_axes, shape_broadcast: rank == 1 and adds_axes and shape_broadcast,
    ),
]


def large_repeat(t: Target) -> Iterator[Draft]:
    shapes = {
        "rows": ((1, 1025), (67, 1)),
        "columns": ((1025, 1), (1, 67)),
        "key_heads": ((2, 1, 131, 64), (1, 4, 1, 1)),
        "past_65535": ((1,), (PAST_16_BITS,)),
    }
    yield from (Draft(name, anything(*shape), ints(times)) for name, (shape, times) in shapes.items())
    if t.op == "Tile":
        yield Draft("blocks", anything(33, 35), ints([7, 9]))


def tile(node: Node, x: Val, repeats: Val) -> Val:
    return x[np.ix_(*(np.arange(size * count) % size for size, count in zip(x.shape, repeats.integers(), strict=True)))]


def tile_cases(t: Target) -> Iterator[Draft]:
    yield Draft("ordinary", anything(3, 5), ints([2, 3]))
    yield from repeated([((), []), ((3,), [23]), ((2, 3), [1, 1]), ((2, 19), [3, 1]), ((3, 1), [1, 35])])
    yield from repeated([((2, 3, 2), [1, 2, 1]), ((1, 2, 3), [2, 3, 1]), ((2, 1, 2, 1, 2, 2), [1, 3, 2, 1, 1, 2])])
    yield from repeated([((2, 3), [2, 0]), ((0, 3), [2, 2])])
    yield Draft("reshaped", anything(2, 3), index([1, 2], True)).then(anything(3, 5), ints([4, 1]))


@for_ranks(1)
def tile_drawing(d: Draw) -> Draft:
    repeats = [1] * d.rank
    for axis in d.axes()[:2]:
        repeats[axis] = d.pick(1, 2, 2, 3) * d.chance(0.98)
    return Draft("", d.x, d.ints(repeats))


def tile_pairs(s: Any) -> Draft:
    return Draft(s.name, anything(*shape_at(s.rank)), ints((2, 1, 3, 1, 2)[: s.rank]))


def _sizes_of_the_last(attributes: Attributes, sizes: Sizes) -> Implied:
    """The new keys come after a cache, whose sizes are the likelier to be open."""
    last = sizes[max(sizes)] if sizes else ()
    others = [axis for axis in range(len(last)) if attributes.get("axis", 1) not in (axis, axis - len(last))]
    return ((at, axis, last[axis]) for at, shape in sizes.items() if len(shape) == len(last) for axis in others)


DECLARATIONS = [
    Operator(
        "Concat",
        concat,
        BITS,
        paired(concat_cases, concat_pairs),
        changes=(11,),
        thorough=WITH_STRINGS,
        drawing=concat_drawing,
        factors=ALONG_AN_AXIS,
        large=LargeCases(large_concat, FLOATS_AND_BYTES),
        implied_sizes=_sizes_of_the_last,
    ),
    Operator(
        "Split",
        split,
        BITS,
        paired(split_cases, split_pairs),
        thorough=WITH_BYTES,
        drawing=split_drawing,
        factors=_SPLIT_FACTORS,
        shared_axes=counted_axes,
        large=LargeCases(large_split, FLOATS_AND_BYTES),
    ),
    Operator(
        "Expand",
        expand,
        BITS,
        paired(expand_cases, expand_pairs),
        thorough=WITH_STRINGS,
        drawing=expand_drawing,
        factors=_EXPAND_FACTORS,
        shared_axes="*, [*]",
        large=LargeCases(large_repeat, FLOATS_AND_BYTES),
    ),
    Operator(
        "Tile",
        tile,
        BITS,
        paired(tile_cases, tile_pairs),
        thorough=WITH_STRINGS,
        drawing=tile_drawing,
        shared_axes="*input, [*repeats]",
        large=LargeCases(large_repeat, FLOATS_AND_BYTES),
    ),
]
