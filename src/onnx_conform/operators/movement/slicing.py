"""Operators that cut a window from a tensor or put a border around it."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from onnx_conform.bounds.rules import BITS
from onnx_conform.bounds.val import Val, filler, where
from onnx_conform.operators.declare import Draft, LargeCases, Operator, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Part, axis_list, classes, one_of, presence, ranks
from onnx_conform.operators.inputs import Input, anything, ints, trimmed
from onnx_conform.operators.large import FLOATS_AND_BYTES, PAST_16_BITS
from onnx_conform.operators.movement.shared import (
    INT64_MAX,
    INT64_MIN,
    WITH_BYTES,
    along,
    distinct_axes,
    index,
    listed,
    listed_axes,
)
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import label, paired, pairwise, shape_at
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array, ceil_div

_BOTH = (False, True)


def sliced(node: Node, x: Val, *given: Val | None) -> Val:
    starts, ends, axes, steps = map(listed, (*given, None, None, None, None), (node.starts, node.ends, node.axes, None))
    if axes is None:
        node.silent_on_shape("what fewer starts than axes mean", node.version >= 10 and len(starts) < x.ndim)
        axes = list(range(len(starts)))
    for axis, start, end, step in zip(distinct_axes(node, axes, x.ndim), starts, ends, steps or [1] * len(starts)):
        size, backwards = x.shape[axis], step < 0
        start, end = (place + size if place < 0 else place for place in (start, end))
        # numpy, to which the text refers, takes nothing here; the clamping of version 13 takes the first element.
        node.silent_on_shape(
            "where a backward slice from before the start begins", node.version < 13 and backwards and start < 0
        )
        start, end = min(max(start, 0), size - backwards), min(max(end, -backwards), size - backwards)
        x = along(x, axis, np.array(range(start, end, step), np.int64))
    return x


@cache
def slice_settings() -> list[Any]:
    axes = ("all_axes", "some_axes", "negative_axes")
    return list(pairwise(rank=(1, 3, 6), axes=axes, step=(None, 2, -1, -2), fed=_BOTH, i32=_BOTH))


def slice_cases(t: Target) -> Iterator[Draft]:
    def case(name: str, x: Input, *lists: Any, fed: bool = False, i32: bool = False) -> Draft:
        if t.version == 1:
            return Draft(name, x, starts=lists[0], ends=lists[1], axes=(*lists, None)[2])
        return Draft(name, x, *(None if numbers is None else index(numbers, fed, i32) for numbers in lists))

    yield case("ordinary", anything(4, 39), [1, 2], [3, -2])
    for s in slice_settings() if t.version != 11 else ():
        if t.version >= 13 or (s.axes != "negative_axes" and (t.version == 10 or not s.step)):
            shape = (7, 3, 4, 3, 3, 3)[: s.rank]
            axes = range(s.rank) if s.axes == "all_axes" else range(s.rank)[::-2]
            starts = [-2 if (s.step or 1) < 0 else 1 - axis % 2 for axis in axes]
            ends = [-99 if (s.step or 1) < 0 else shape[axis] - axis % 2 for axis in axes]
            named = None if s.axes == "all_axes" else [axis - s.rank * (s.axes == "negative_axes") for axis in axes]
            steps = [[s.step] * len(axes)] if s.step else []
            yield case(s.name, anything(*shape), starts, ends, named, *steps, fed=s.fed, i32=s.i32)
    ranges = {
        "whole": (INT64_MIN, INT64_MAX, 1),
        "past_32_bits": (1, 2**32 + 2, 1),
        "clamped": (-9, 9, 1),
        "crossed": (4, 2, 1),
        "past_the_end": (7, 9, 1),
    }
    if t.version >= 11:
        ranges |= {
            "reversed": (INT64_MAX, INT64_MIN, -1),
            "backward_to_0": (7, 0, -3),
            "backward_to_m1": (5, -1, -1),
            "step_past_the_end": (1, 7, 9),
            "largest_step": (1, INT64_MAX, INT64_MAX),
            "lowest_step": (-2, INT64_MIN, INT64_MIN),
        }
    if t.version >= 13:
        ranges |= {"backward_from_before_the_start": (-9, INT64_MIN, -1), "backward_to_int_max": (5, INT64_MAX, -1)}
    for name, (start, end, step) in ranges.items() if t.is_lead else ():
        yield case(name, anything(2, 7), [start], [end], [1], [step], fed=True)
        if t.version >= 13:
            yield case(f"{name}_constant", anything(2, 7), [start], [end], [1], [step])
    yield case("empty", anything(0, 4), [0, 1], [5, 3])
    if t.version == 1:
        yield case("leading_axes", anything(4, 3, 2), [1], [3])
        return
    yield case("mixed_steps", anything(5, 67), [0, -1], [5, 0], None, [2, -1])
    yield case("i32_limits", anything(3, 4), [-(2**31), 2**31 - 1], [2**31 - 1, -(2**31)], None, [1, -1], i32=True)
    yield case("empty_backward", anything(2, 0), [0], [INT64_MIN], [1], [-1])
    first = case("reshaped", anything(4, 5), [1], [3], [0], [1], fed=True)
    yield first.then(anything(3, 19), ints([-1]), ints([2]), ints([1]), ints([-2]))


@for_ranks(1)
def slice_drawing(d: Draw) -> Draft:
    axes = d.axes() if d.chance(0.85) else None
    rows = [_drawn_range(d, d.shape[axis]) for axis in (range(d.rank) if axes is None else axes)]
    starts, ends, steps = map(list, zip(*rows))
    if d.target.version < 10:
        return Draft("", d.x, starts=starts, ends=ends, axes=axes)
    lists = starts, ends, axes, steps if set(steps) != {1} or d.chance(0.3) else None
    is_i32 = d.chance(0.15) and all(abs(end) < 2**31 for end in ends)
    return Draft("", d.x, *(None if numbers is None else d.ints(numbers, is_i32) for numbers in lists))


def _drawn_range(d: Draw, size: int) -> tuple[int, int, int]:
    step = d.pick(1, 1, 1, 1, 2, 3, -1, -1, -2) if d.target.version >= 10 else 1
    first = d.between(0, size // 2)
    last = max(first, size - 1 - d.between(0, size // 2))
    if step > 0:
        end = last + 1 - size if last + 1 < size else d.pick(size + 3, INT64_MAX)
        return d.pick(first, first, first - size), d.pick(last + 1, end), step
    return d.pick(last, last - size), d.pick(first - 1 - size, first - 1 if first else INT64_MIN), step


def slice_pairs(s: Any) -> Draft:
    axes = listed_axes(s)
    count = s.rank if axes is None else len(axes)
    # Each axis has its own numbers, so that a list in another order shows.
    starts, ends, steps = [1, 0, 1, 0, 1], [9, -1, 3, 2, 9], [2, 1, 1, 1, 2]
    if s.steps == "backward":
        starts, ends, steps = [-1, 1, 2, -1, 1], [INT64_MIN, -9, 0, 0, -9], [-2, -1, -1, -1, -1]
    lists = [starts[:count], ends[:count], axes, None if s.steps == "absent" else steps[:count]]
    shape = (3, 4, 3, 4, 5)[-s.rank :]
    return Draft(s.name, anything(*shape), *trimmed(None if each is None else ints(each) for each in lists))


def _steps(steps: list[int] | None) -> str:
    return "absent" if steps is None else "backward" if min(steps, default=1) < 0 else "forward"


def large_slice(t: Target) -> Iterator[Draft]:
    cuts = {
        "crop": ((1, 19, 67, 65), [1, 2], [66, 63], [2, 3], [1, 1]),
        "every_second": ((1, 3, 131, 257), [1, 0], [131, 257], [2, 3], [2, 2]),
        "half_of_a_head": ((4, 257, 128), [64], [128], [2], [1]),
        "reversed": ((17, 4097), [-1], [-5000], [1], [-1]),
        "past_65535": ((2, PAST_16_BITS + 4097), [1025], [PAST_16_BITS + 4000], [1], [1]),
    }
    yield from (Draft(name, anything(*shape), *map(ints, bounds)) for name, (shape, *bounds) in cuts.items())


def _border_sources(mode: str, size: int, before: int, after: int) -> Array:
    """For each place in the result, the place that it copies."""
    places = np.arange(-before, size + after)
    if mode == "constant" or size <= 0:
        return places
    if mode == "reflect":
        return size - 1 - np.abs(places % max(2 * size - 2, 1) - (size - 1))
    return places % size if mode == "wrap" else np.clip(places, 0, size - 1)


def bordered(node: Node, x: Val, axis: int, before: int, after: int, mode: str, fill: Val) -> Val:
    size, cut_before, cut_after = x.shape[axis], max(-before, 0), max(-after, 0)
    kept, widest = size - cut_before - cut_after, max(before, after, 0)
    sources = _border_sources(mode, size, before, after)
    node.silent_on_shape("what removing more elements than there are gives", kept < 0)
    if mode != "constant" and widest:
        node.undefined("a border copied from no elements", kept <= 0)
        node.silent("how to reflect further than the axis is long", mode == "reflect" and widest >= kept)
        cut_first = cut_before + _border_sources(mode, kept, max(before, 0), max(after, 0))
        node.silent("whether elements are removed before others are added", not np.array_equal(sources, cut_first))
        sources = cut_first if kept > 0 else sources
    inside = (sources >= 0) & (sources < size)
    if not size:
        return fill.moved(lambda array: np.broadcast_to(array, (*x.shape[:axis], len(sources), *x.shape[axis + 1 :])))
    copied = along(x, axis, np.where(inside, sources, 0))
    return copied if inside.all() else where(inside.reshape(-1, *[1] * (x.ndim - axis - 1)), copied, fill)


def pad(node: Node, x: Val, given: Val | None = None, value: Val | None = None, axes: Val | None = None) -> Val:
    node.takes_scalars(constant_value=value)
    pads, padded = listed(given, node.pads), distinct_axes(node, listed(axes), x.ndim)
    fill = filler(x, node.value) if value is None else value.reshape()
    if not x.ndim:
        node.may_be_refused("it does not say that a 0-D tensor may be padded, which numpy.pad refuses")
    if x.dtype is dtypes.E8M0 and value is None:
        node.undefined("a border of 0 in a type without one", node.mode == "constant" and max(pads, default=0) > 0)
    for axis, before, after in zip(padded, pads[: len(padded)], pads[len(padded) :], strict=True):
        x = bordered(node, x, axis, before, after, node.mode, fill)
    return x


@cache
def pad_settings(modes: tuple[str, ...], has_axes: bool, has_inputs: bool) -> list[Any]:
    axes = (None, "axes", "negative_i32_axes") if has_axes else (None,)
    return list(pairwise(mode=modes, rank=(1, 3, 5), axes=axes, fed=_BOTH[: 1 + has_inputs], value=_BOTH))


def pad_cases(t: Target) -> Iterator[Draft]:
    def case(name: str, x: Input, pads: list[int], value: bool = False, fed: bool = False, **more: Any) -> Draft:
        if t.version == 2:
            return Draft(name, x, pads=pads, value=-2.5 if value else None, **more)
        rest = [anything().constant(not fed) if value else None, more.pop("axes", None)]
        return Draft(name, x, index(pads, fed), *rest[: 2 if rest[1] else value], **more)

    modes = ("constant", "reflect", "edge", "wrap")[: 3 + (t.version >= 19)]
    yield case("ordinary", anything(3, 5), [1, 2, 0, 1], value=True, fed=True)
    if t.dtype is not dtypes.E8M0:
        yield case("default", anything(2, 35), [0, 3, 1, 17], core=t.version >= 19 and not t.is_lead)
    for s in pad_settings(modes, t.has("axes"), t.version > 2):
        axes = list(range(s.rank))[::-2] if s.axes else list(range(s.rank))
        pads = [(2, 0, 1, 0, 1)[axis] for axis in axes] + [(1, 1, 2, 0, 0)[axis] for axis in axes]
        is_negative = s.axes == "negative_i32_axes"
        fed = s.fed or is_negative  # onnx's shape inference cannot read constant int32 axes
        named = index([axis - s.rank * is_negative for axis in axes], fed, is_negative) if s.axes else None
        yield case(s.name, anything(*(3, 2, 4, 2, 2)[: s.rank]), pads, s.value, s.fed, mode=s.mode, axes=named)
    yield case("rank_6", anything(2, 1, 2, 1, 2, 3), [1, 0, 0, 1, 0, 1, 0, 1, 0, 0, 1, 0], value=True)
    if t.version > 2:
        yield Draft("only_the_value_fed", anything(1, 2, 3, 3), ints([0, 0, 1, 0, 0, 0, 0, 1]), anything())
    yield case("nothing_added", anything(2, 3), [0, 0, 0, 0])
    yield case("cropped_to_nothing", anything(2, 3), [0, -1, 0, -2])
    yield case("empty_filled", anything(2, 0), [1, 2, 0, 1], value=True)
    for mode in modes:
        yield case(f"{mode}_cropped", anything(4, 7), [-1, 2, -1, -2], mode=mode, special=mode == "wrap")
        if mode != "constant" and t.version not in (11, 13):
            yield case(
                f"{mode}_wider_than_the_axis", anything(2, 3), [0, 7, 0, 4], mode=mode, special=mode == "reflect"
            )
            yield case(f"{mode}_empty_other_axis", anything(0, 3), [0, 1, 0, 2], mode=mode)
            yield case(f"{mode}_other_axis_cropped_away", anything(1, 3), [-1, 1, 0, 2], mode=mode)
    if t.version > 2:
        yield case("scalar", anything(), [])
        first = case("reshaped", anything(2, 3), [0, 1, 1, 0], value=True, fed=True)
        yield first.then(anything(3, 19), ints([2, -1, 0, 3]), anything())


@for_ranks(1)
def pad_drawing(d: Draw) -> Draft:
    mode = d.maybe("mode", "constant", "constant", "edge", "reflect", "wrap" if d.target.version >= 19 else "edge")
    axes = d.axes() if d.target.has("axes") and d.chance(0.3) else None
    padded = d.axes()[:2]
    listed = [axis % d.rank for axis in axes] if axes else range(d.rank)
    pads = [d.pick(0, 1, 1, 1, 2, -1) * (axis in padded or axis - d.rank in padded) for axis in (*listed, *listed)]
    has_value = mode in (None, "constant") and d.chance(0.6)
    if d.target.version < 11:
        return Draft("", d.x, pads=pads, mode=mode, value=d.pick(0, 1.5) if has_value else None)
    return Draft("", d.x, d.ints(pads), d.operand() if has_value else None, (axes and d.ints(axes)) or None, mode=mode)


def pad_pairs(s: Any) -> Draft:
    axes = listed_axes(s)
    count = s.rank if axes is None else len(axes)
    pads = [*(2, 0, 1, 0, 0)[:count], *(1, 2, 0, 0, 1)[:count]]
    optional = [anything().constant() if s.constant_value else None, None if axes is None else ints(axes)]
    given = optional[: 2 if axes else s.constant_value]
    return Draft(s.name, anything(*(3, 4, 3, 4, 3)[: s.rank]), ints(pads), *given, mode=s.mode)


_PAD_FACTORS: list[Part] = [
    one_of("mode", "constant", "reflect", "edge", "wrap"),
    presence("constant_value").only_acts_if(lambda mode: mode == "constant"),
    axis_list(),
]


def large_pad(t: Target) -> Iterator[Draft]:
    for mode in ("constant", "reflect", "edge"):
        yield Draft(f"{mode}_image", anything(1, 3, 131, 129), ints([0, 0, 3, 2, 0, 0, 1, 4]), mode=mode)
    yield Draft("channels", anything(1, 131, 17, 19), ints([0, 0, 0, 0, 0, 13, 0, 0]))
    yield Draft("past_65535", anything(1, PAST_16_BITS), ints([0, 257, 0, 1025]), mode="reflect")


def center_crop_pad(node: Node, x: Val, shape: Val) -> Val:
    for axis, size in zip(distinct_axes(node, node.axes, x.ndim), shape.integers(), strict=True):
        growth = size - x.shape[axis]
        before = growth // 2 if growth > 0 else ceil_div(growth, 2)
        x = bordered(node, x, axis, before, growth - before, "constant", filler(x))
    return x


def center_cases(t: Target) -> Iterator[Draft]:
    yield Draft("ordinary", anything(6, 4), ints([3, 7]))
    for before, after in ((7, 3), (7, 4), (6, 1), (3, 7), (3, 6), (4, 5), (4, 4), (0, 3), (3, 0)):
        yield Draft(f"from_{before}_to_{after}", anything(before), index([after], fed=after % 2 == 0, i32=before == 3))
    for rank, axes in ((3, [1]), (3, [2, 0]), (4, [-1, -3]), (6, [-6, 4])):
        x, sizes = anything(*(4, 3, 5, 2, 2, 2)[:rank]), [2, 5][: len(axes)]
        yield Draft(f"rank_{rank}_axes_{label(axes)}", x, index(sizes, fed=rank == 3, i32=rank == 4), axes=axes)
    yield Draft("reshaped", anything(2, 7), index([5, 4], True)).then(anything(6, 3), ints([3, 19]))


def center_crop_pad_pairs(s: Any) -> Draft:
    axes = listed_axes(s)
    sizes = (6, 1, 3, 2, 4)[: s.rank if axes is None else len(axes)]
    return Draft(s.name, anything(*shape_at(s.rank)), ints(sizes), axes=axes)


DECLARATIONS = [
    Operator(
        "Slice",
        sliced,
        BITS,
        paired(slice_cases, slice_pairs),
        changes=(11, 13),
        thorough=WITH_BYTES,
        drawing=slice_drawing,
        factors=[ranks(1), axis_list(), classes("steps", ("absent", "forward", "backward"), _steps)],
        input_shapes=("", "K", "K", "K", "K"),
        large=LargeCases(large_slice, FLOATS_AND_BYTES),
    ),
    Operator(
        "Pad",
        pad,
        BITS,
        paired(pad_cases, pad_pairs),
        changes=(19,),
        thorough=WITH_BYTES,
        drawing=pad_drawing,
        factors=_PAD_FACTORS,
        large=LargeCases(large_pad, FLOATS_AND_BYTES),
    ),
    Operator(
        "CenterCropPad",
        center_crop_pad,
        BITS,
        paired(center_cases, center_crop_pad_pairs),
        thorough=WITH_BYTES,
        factors=[ranks(1), axis_list()],
        shared_axes="*input, [*shape]",
    ),
]
