"""QLinearAveragePool, QLinearGlobalAveragePool and QLinearReduceMean."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from onnx_conform.bounds.val import Val
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.contrib.quantised.grids import (
    Grid,
    as_set,
    drawn_grid,
    grid_cases,
    levels,
    on_grids,
    real,
    settings,
    share_of,
    stored,
)
from onnx_conform.operators.contrib.quantised.layouts import channels_last, drawn_layout, image_axes, in_layout
from onnx_conform.operators.declare import Draft, LargeCases, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Part, axis_list, flags, ranks
from onnx_conform.operators.inputs import Input
from onnx_conform.operators.large import BYTES, any_byte, shapes_label, spiky
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import axes_at, shape_at
from onnx_conform.operators.quantised.convolutions import REQUANTISED
from onnx_conform.operators.windows.pools import LARGE_IMAGES, LARGE_POOLS, pooling_windows
from onnx_conform.operators.windows.sliding_windows import (
    KERNEL_FACTORS,
    UNDILATED_FACTORS,
    drawn_geometry,
    geometry_of,
    kernel_of,
    telling_image,
    trial_node,
    window_attributes,
)
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Shape

_AVERAGE_POOL = 19  # like the text, it keeps a window that starts in the end padding
_REDUCE_MEAN = 13  # it has its axes as an attribute
_POOL_FLAGS = ("ceil_mode", "count_include_pad")
_GRIDS = Grid(0.037, 117), Grid(0.019, 123)


def _terms(node: Node, x: Val, scale: Val, zero: Val | None) -> Val:
    """A mean straight after DequantizeLinear may be rounded to its input's grid. These have a grid of their own."""
    y: Val = node.standard("Identity", real(node, x, scale, zero))
    return y


def pool(node: Node, x: Val, x_scale: Val, x_zero: Val | None, y_scale: Val, y_zero: Val | None = None) -> Val:
    def compute(image: Val) -> Val:
        numbers = _terms(node, image, x_scale, x_zero)
        if node.op == "QLinearGlobalAveragePool":
            y = node.standard("GlobalAveragePool", numbers)
        else:
            attributes = window_attributes(node, x.ndim) | {name: node.get(name) for name in _POOL_FLAGS}
            y = node.standard("AveragePool", numbers, version=_AVERAGE_POOL, **attributes)
        return stored(node, y, y_scale, y_zero, x.dtype)

    return in_layout(node, x, compute)


def reduce_mean(node: Node, x: Val, x_scale: Val, x_zero: Val | None, y_scale: Val, y_zero: Val | None = None) -> Val:
    if len({axis % max(x.ndim, 1) for axis in node.axes}) < len(node.axes):
        raise ValueError(f"its axes {node.axes} name an axis twice")
    node.silent_on_shape("whether an empty list of axes stands for all", not node.axes and x.ndim)
    y = node.standard("ReduceMean", _terms(node, x, x_scale, x_zero), version=_REDUCE_MEAN, **node.attributes)
    return stored(node, y, y_scale, y_zero, x.dtype)


def _on(dtype: DType, shape: Shape, grids: Sequence[Grid] = _GRIDS) -> list[Input | None]:
    return on_grids(dtype, grids, any_byte(dtype, *shape))


def _ties(dtype: DType, *shape: int) -> list[Input | None]:
    return _on(dtype, shape, (Grid(0.5, 128), Grid(0.5, 125)))


def _in_both_layouts(*drafts: Draft) -> Iterator[Draft]:
    for draft in drafts:
        yield from (draft, channels_last(draft))


def _paired_pool_case(t: Target, s: Any) -> Draft:
    attributes = geometry_of(s)
    attributes |= {name: getattr(s, name) for name in _POOL_FLAGS} | {"kernel_shape": kernel_of(s)}
    image = telling_image("AveragePool", _AVERAGE_POOL, attributes, s.rank - 2, pooling_windows)
    pooling_windows(node := trial_node("AveragePool", _AVERAGE_POOL, attributes), image)
    given = _on(t.dtype, (1 + (s.rank < 5), 2, *image), as_set(t, s, _GRIDS))
    draft = Draft(s.name, *given, special=bool(node.gaps), **attributes)
    return channels_last(draft, "") if s.channels_last else draft


def pool_cases(t: Target) -> Iterator[Draft]:
    on = partial(_on, t.dtype)
    square: dict[str, Any] = {"kernel_shape": (3, 3), "pads": (1, 1, 1, 1)}
    uneven: dict[str, Any] = {"kernel_shape": (2, 3), "strides": (2, 1), "pads": (1, 0, 0, 2)}
    yield from grid_cases(t, _GRIDS, partial(on, (2, 3, 5, 6)), **uneven)
    yield Draft("ties", *_ties(t.dtype, 1, 3, 20), kernel_shape=[2])
    yield from _in_both_layouts(
        Draft("channels_19", *on((1, 19, 3, 4)), **square),
        # The padding stands for 0, and so for the zero point.
        Draft("count_pad", *on((2, 3, 5, 6), (Grid(0.019, 200), Grid(0.019, 180))), count_include_pad=1, **uneven),
        Draft("whole_image", *on((2, 19, 3, 5)), kernel_shape=(3, 5)),
        Draft("whole_image_padded", *on((2, 3, 3, 3)), **square),
        Draft("whole_image_padded_at_the_end", *on((2, 3, 3, 3)), kernel_shape=(3, 3), pads=(0, 0, 1, 1)),
        Draft("kernel_1_strided", *on((1, 2, 5, 6)), kernel_shape=(1, 1), strides=(2, 3)),
        Draft("ceil_overhang", *on((1, 2, 6, 8)), kernel_shape=(3, 3), strides=(2, 2), ceil_mode=1),
        Draft("volume", *on((2, 3, 3, 4, 5)), kernel_shape=(2, 2, 3), pads=(1, 0, 1, 0, 1, 1), count_include_pad=1),
        Draft("reshaped", *on((1, 2, 4, 5)), **square).then(*on((2, 3, 7, 4))).then(*on((1, 1, 3, 3))),
    )
    yield from (_paired_pool_case(t, s) for s in settings(t))


def global_cases(t: Target) -> Iterator[Draft]:
    on = partial(_on, t.dtype)
    yield from grid_cases(t, _GRIDS, partial(on, (2, 19, 2, 3)))
    yield Draft("ties", *_ties(t.dtype, 2, 19, 2))
    # Kernels add 7 rows or 16 bytes at a time, in 16 bits at first.
    shapes = {"rank_3": (2, 3, 5), "rank_5": (2, 3, 2, 3, 2), "one_element": (2, 3, 1, 1), "one_channel": (3, 1, 2, 4)}
    shapes |= {"image_7x7": (2, 8, 7, 7), "channels_35": (1, 35, 3, 5), "tail": (1, 3, 1, 67)}
    yield from _in_both_layouts(
        *(Draft(name, *on(shape)) for name, shape in shapes.items()),
        Draft(
            "sum_beyond_16_bits",
            *on_grids(t.dtype, (Grid(0.01, 3), _GRIDS[1]), levels(t.dtype, 240, 255, 1, 9, 17, 19)),
        ),
        Draft("reshaped", *on((1, 2, 3, 4))).then(*on((2, 5, 7, 3))).then(*on((1, 1, 1, 2))),
    )


@for_ranks(3, 5)
def pool_drawing(d: Draw) -> Draft:
    upright, is_last = drawn_layout(d)
    is_global = not d.target.has("kernel_shape")
    given = on_grids(d.dtype, [drawn_grid(d, may_lack_zero=not is_global) for _ in range(2)], d.x)
    if is_global:
        return Draft("", *given, channels_last=is_last)
    kernel, attributes = drawn_geometry(upright)
    attributes |= {name: d.maybe(name, 0, 1) for name in _POOL_FLAGS}
    return Draft("", *given, kernel_shape=kernel, channels_last=is_last, **attributes)


def large_pool(t: Target) -> Iterator[Draft]:
    names = ("halving", "inception", "many_channels", "past_65535", "large_image", "volume")
    for number, name in enumerate(share_of(t, names)):
        shape, kernel, stride, pad = LARGE_POOLS[name]
        rank = len(shape) - 2
        window: dict[str, Any] = {"kernel_shape": [kernel] * rank, "strides": [stride] * rank, "pads": [pad] * 2 * rank}
        draft = Draft(name, *_on(t.dtype, shape), **window)
        yield channels_last(draft) if number % 2 == t.is_lead else draft


def _few_terms(dtype: DType, shape: Shape, axes: Shape) -> list[Input | None]:
    """All but a few bytes are the zero point, and each of the others is at least three steps of the result."""
    count, zero = math.prod(shape[axis] for axis in axes), levels(dtype, 100, 100, *shape)
    x = spiky(levels(dtype, 200, 255, *shape), zero, axes, 32)
    return on_grids(dtype, (Grid(0.037, 100), Grid(0.037 * min(count, 32) / count, 3)), x)


def large_global_pool(t: Target) -> Iterator[Draft]:
    for number, shape in enumerate(share_of(t, LARGE_IMAGES)):
        draft = Draft(shapes_label(shape), *_few_terms(t.dtype, shape, (2, 3)))
        yield channels_last(draft) if number % 2 == t.is_lead else draft


def reduce_cases(t: Target) -> Iterator[Draft]:
    on = partial(_on, t.dtype)
    yield from grid_cases(t, _GRIDS, partial(on, (2, 5, 7)), axes=[1], keepdims=1)
    yield Draft("ties", *_ties(t.dtype, 35, 2), axes=[1], keepdims=0)
    yield Draft("image", *on((2, 3, 7, 7)), axes=[2, 3], keepdims=0)
    yield Draft("reshaped", *on((2, 3)), axes=[-1], keepdims=1).then(*on((5, 17)))
    for s in settings(t):
        axes = axes_at(s.axes, s.axes_negative, s.axes_unsorted, s.rank)
        yield Draft(s.name, *on(shape_at(s.rank), as_set(t, s, _GRIDS)), axes=axes, keepdims=s.keepdims)


@for_ranks(1)
def reduce_drawing(d: Draw) -> Draft:
    axes = [axis - d.rank * d.chance(0.4) for axis in d.axes()]
    return Draft("", *on_grids(d.dtype, (drawn_grid(d), drawn_grid(d)), d.x), axes=axes, keepdims=d.pick(0, 1))


def large_reduce(t: Target) -> Iterator[Draft]:
    shape, axis = ((16, 4097), 1) if t.is_lead else ((1025, 67), 0)
    yield Draft(f"{shapes_label(shape)}_axis_{axis}", *_few_terms(t.dtype, shape, (axis,)), axes=[axis], keepdims=0)


_POOL_FACTORS: list[Part] = [UNDILATED_FACTORS, KERNEL_FACTORS, flags(*_POOL_FLAGS, "channels_last")]

DECLARATIONS = [
    contrib(
        "QLinearAveragePool",
        pool,
        REQUANTISED,
        pool_cases,
        drawing=pool_drawing,
        factors=_POOL_FACTORS,
        shared_axes=image_axes,
        large=LargeCases(large_pool, BYTES),
    ),
    contrib(
        "QLinearGlobalAveragePool",
        pool,
        REQUANTISED,
        global_cases,
        drawing=pool_drawing,
        factors=[ranks(3), flags("channels_last")],
        shared_axes=image_axes,
        large=LargeCases(large_global_pool, BYTES),
    ),
    contrib(
        "QLinearReduceMean",
        reduce_mean,
        REQUANTISED,
        reduce_cases,
        drawing=reduce_drawing,
        factors=[ranks(1), axis_list(without=()), flags("keepdims")],
        large=LargeCases(large_reduce, BYTES),
    ),
]
