"""MaxPool, AveragePool, LpPool and their global forms."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from onnx_conform.bounds import formats, functions, sums
from onnx_conform.bounds.choices import extreme, rivals, unknown_where
from onnx_conform.bounds.rules import AS_IN_IEEE, CARRIED, EXACT, INF
from onnx_conform.bounds.val import Val, among, combined, computed, filler
from onnx_conform.operators import inputs, probes
from onnx_conform.operators.declare import ADDS, Draft, LargeCases, Operator, Target, Trait
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Part, classes, flag, flags, ranks
from onnx_conform.operators.inputs import Input, distinct, integers, signed, small, values
from onnx_conform.operators.large import (
    FLOATS_AND_BYTES,
    PAST_16_BITS,
    any_byte,
    averaged,
    by_type,
    can_count,
    dense,
    peaks,
    shapes_label,
    summable,
)
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering, pairwise, shape_at
from onnx_conform.operators.shape_rules import Required, Shapes
from onnx_conform.operators.shared_axes import IMAGE_AXES
from onnx_conform.operators.windows.sliding_windows import (
    IMAGES,
    KERNEL_FACTORS,
    KERNELS,
    PADDINGS,
    SAME,
    SLIDING_FACTORS,
    Axis,
    Windows,
    drawn_geometry,
    geometry,
    geometry_of,
    kernel_of,
    sliding,
    telling_image,
    trial_node,
)
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array, ceil_div

_MOST_TAPS_IN_16_BITS = 32  # a larger window is taken to be summed in float32


def pooling_windows(node: Node, image: Sequence[int]) -> Windows:
    windows = Windows([_pooled_axis(node, axis) for axis in sliding(node, image, node.kernel_shape).axes])
    for at, axis in enumerate(windows.axes):
        positions, upright = axis.positions(), (-1, *[1] * (len(image) - 1 - at))
        if node.get("count_include_pad"):
            overhangs = (positions >= axis.length + axis.after).any(0)
            node.silent_at("whether a window counts beyond the padding", overhangs.reshape(upright))
        elif node.op != "LpPool":
            is_padding = ((positions < 0) | (positions >= axis.length)).all(0)
            node.silent_at("what a window of only padding gives", is_padding.reshape(upright))
    return windows


def _pooled_axis(node: Node, axis: Axis) -> Axis:
    rounded_up = ceil_div(axis.travel, axis.stride) + 1
    if node.auto_pad in (*SAME, "VALID"):
        if (node.op, node.version) == ("AveragePool", 11) and not node.ceil_mode:
            span = axis.length if node.auto_pad in SAME else axis.travel + 1
            node.disputed("the text rounds the size down, and shape inference up", span % axis.stride)
        if node.auto_pad in SAME:
            node.disputed("the formula for SAME gives negative padding", axis.same_padding < 0)
        elif node.ceil_mode:
            node.disputed("ceil_mode changes VALID in shape inference, not in the text", rounded_up != axis.windows)
        return axis
    count = rounded_up if node.ceil_mode else axis.windows
    if (count - 1) * axis.stride < axis.before + axis.length:
        return axis.with_windows(count)
    is_settled = node.version >= 22 and node.op != "LpPool" and node.ceil_mode and axis.after < axis.extent
    node.disputed("text and shape inference do not both drop a window that starts in the end padding", not is_settled)
    return axis.with_windows(count - bool(node.ceil_mode))


def max_pool(node: Node, x: Val) -> Val | tuple[Val, Val]:
    windows = pooling_windows(node, x.shape[2:])
    lowest = -np.inf if x.dtype.is_float else formats.integer_range(x.dtype)[0]
    taps = combined(windows.gather, x, filler(x, lowest))
    y = extreme(taps, 2, keep=False)
    if node.outputs == 1:
        return y
    is_inside = windows.sources >= 0
    is_largest = (taps.data == y.data[:, :, None]) & is_inside
    may_win = is_largest if x.is_exact else rivals(taps, 2) & is_inside
    is_unsure = (may_win.sum(2) > 1) & (may_win & (taps.spread > 0)).any(2)
    node.silent_at("which of equal elements to pick", (is_largest.sum(2) > 1) & ~is_unsure, output=1)
    node.silent_at("which NaN to pick", x.dtype.is_float and np.isnan(y.floats), output=1)
    planes, plane = math.prod(x.shape[:2]), math.prod(windows.image)
    numbering = np.arange(plane).reshape(windows.image, order="F" if node.storage_order else "C")
    node.silent_at("whether column-major order covers batch and channel", node.storage_order and planes > 1, output=1)
    numbers = windows.gather(np.add.outer(np.arange(planes).reshape(x.shape[:2]) * plane, numbering))
    chosen = np.take_along_axis(numbers, is_largest.argmax(2, keepdims=True), 2)
    ends = (pick(np.where(may_win & is_unsure[:, :, None], numbers, chosen), 2) for pick in (np.min, np.max))
    return y, unknown_where(y.unknown, among(dtypes.I64, chosen[:, :, 0], *ends))


def _window_sums(windows: Windows, x: Val) -> Val:
    return sums.summed(lambda array: windows.gather(array).sum(2), x, windows.taps)


def _is_exact_mean(x: Val, taps: int, count: Any) -> bool:
    """Whether every partial sum and the quotient are exact in any order, so that a tie in the result is a true one."""
    if not x.is_exact or not x.size or np.any(np.frexp(count)[0] != 0.5):
        return False
    _, exponent = np.frexp(taps * np.abs(x.floats).max())
    grain = 2.0 ** (int(exponent) - x.dtype.precision)
    return bool(formats.smallest_normal(x.dtype) * taps <= grain and not np.any(x.floats % grain))


def _mean(node: Node, x: Val, add_up: Callable[[Array], Array], taps: int, count: Any) -> Val:
    """A backend may scale each tap first, as a convolution does. Then no partial sum is exact, even of integers."""
    y = sums.summed(add_up, x, taps) / x.like(count)
    if node.reads_dequantised and _is_exact_mean(x, taps, count) and np.isfinite(y.spread).all():
        return computed(x.dtype, y.data, 0, exact_if_possible=True)
    if x.dtype.bits > 16:  # the sum's own bound covers it
        return y
    roundings = (2 + (taps if taps <= _MOST_TAPS_IN_16_BITS else 0)) * (np.frexp(count)[0] != 0.5)
    scaled_first = roundings * formats.unit_roundoff(x.dtype) * add_up(np.abs(x.floats)) / count
    return computed(x.dtype, y.data, np.fmax(y.spread, scaled_first), ulps=0)


def average_pool(node: Node, x: Val) -> Val:
    windows = pooling_windows(node, x.shape[2:])
    count: Any = windows.taps if node.count_include_pad else (windows.sources >= 0).sum(0)
    return _mean(node, x, lambda array: windows.gather(array).sum(2), windows.taps, count)


def _norm(node: Node, x: Val, add_up: Callable[[Val], Val]) -> Val:
    node.silent("what a norm with p below 1 is", node.p < 1)
    if node.p == 1:
        return add_up(abs(x))
    powers = x * x if node.p == 2 else functions.power(abs(x), x.like(node.p))
    return functions.power(add_up(powers), x.like(1 / node.p if node.p else np.inf), never_negative=True)


def lp_pool(node: Node, x: Val) -> Val:
    return _norm(node, x, partial(_window_sums, pooling_windows(node, x.shape[2:])))


def global_pool(node: Node, x: Val) -> Val:
    axes = range(2, x.ndim)
    node.silent("what an empty image gives", 0 in x.shape[2:])
    if x.shape[1] == 0:
        node.may_be_refused("it does not say that an image may have no channels")
    if node.op == "GlobalLpPool":
        return _norm(node, x, lambda powers: sums.total(powers, axes, keep=True))
    if node.op == "GlobalMaxPool":
        return extreme(x, axes, keep=True)
    count = sums.count(x, axes)
    return _mean(node, x, lambda array: array.sum(tuple(axes), keepdims=True), count, count)


def _data(t: Target, *shape: int) -> Input:
    if "Max" in t.op:
        return distinct(*shape)
    return small(*shape, limit=3 if t.dtype.bits == 16 else 9)


def _attributes(s: Any) -> dict[str, Any]:
    return geometry(s.rank, s.padding, s.strided, s.dilated) | {
        "kernel_shape": KERNELS[s.rank],
        "ceil_mode": s.ceil or None,
        "count_include_pad": s.count_pad or None,
        "storage_order": 1 if s.indices == "column_major" else None,
        "p": s.p,
    }


@cache
def _settings(t: Target) -> list[Any]:
    def is_settled(s: Any) -> bool:
        node = trial_node(t.op, t.version, _attributes(s))
        pooling_windows(node, IMAGES[s.rank])
        return not node.gaps

    def if_has(attribute: str, *choices: Any) -> tuple[Any, ...]:
        return (None, *choices) if t.has(attribute) else (None,)

    return list(
        pairwise(
            is_settled,
            rank=(1, 2, 3),
            padding=PADDINGS if t.is_lead else ("uneven", "SAME_LOWER"),
            strided=(False, True),
            dilated=if_has("dilations", True),
            ceil=if_has("ceil_mode", True),
            count_pad=if_has("count_include_pad", True),
            indices=if_has("storage_order", "indices", "column_major"),
            p=if_has("p", 1, 3),
        )
    )


def _paired_case(t: Target, s: Any) -> Draft:
    own = {name: getattr(s, name) for name in ("ceil_mode", "count_include_pad", "storage_order", "p") if t.has(name)}
    attributes: dict[str, Any] = geometry_of(s) | own | {"kernel_shape": kernel_of(s)}
    image = telling_image(t.op, t.version, attributes, s.rank - 2, pooling_windows)
    pooling_windows(node := trial_node(t.op, t.version, attributes), image)
    planes = (1, 1) if own.get("storage_order") else (1, 2) if s.rank == 5 else (2, 2)
    outputs = 1 + (t.op == "MaxPool" and s.Indices)
    return Draft(s.name, _data(t, *planes, *image), outputs=outputs, special=bool(node.gaps), **attributes)


def pool_cases(t: Target) -> Iterator[Draft]:
    data = partial(_data, t)
    square: dict[str, Any] = {"kernel_shape": (3, 3), "pads": (1, 1, 1, 1)}
    yield Draft("ordinary", data(2, 3, 5, 6), kernel_shape=(2, 3), strides=(2, 1), pads=(1, 0, 0, 2))
    for s in _settings(t):
        planes = (1, 1) if s.indices == "column_major" else (2, 2) if t.is_lead else (1, 2)
        yield Draft(s.name, data(*planes, *IMAGES[s.rank]), outputs=2 if s.indices else 1, **_attributes(s))
    yield Draft("channels_19", data(1, 19, 3, 4), **square)
    yield Draft("empty_batch", data(0, 2, 4, 4), **square)
    yield from _maximum_cases(t) if t.op == "MaxPool" else _sum_cases(t)
    if not t.is_lead:
        return
    yield Draft("channels_8", data(2, 8, 6, 6), kernel_shape=(2, 2), strides=(2, 2))
    yield Draft("channels_16", data(1, 16, 7, 9), strides=(2, 2), **square)
    yield Draft("long_rows", data(1, 2, 3, 67), **square)
    yield Draft("long_rows_strided", data(1, 2, 3, 67), strides=(1, 2), **square)
    yield Draft("whole_image", data(2, 3, 4, 5), kernel_shape=(4, 5))
    yield Draft("whole_image_padded", data(2, 3, 3, 3), **square)
    yield Draft("kernel_beyond_image", data(1, 2, 2, 1), **square)
    yield Draft("kernel_1_strided", data(1, 2, 5, 6), kernel_shape=(1, 1), strides=(2, 3))
    for name, padding in (("reshaped", square), ("reshaped_same", {"kernel_shape": (3, 3), "auto_pad": "SAME_UPPER"})):
        strides = (2, 2) if t.version > 11 else None
        yield Draft(name, data(1, 2, 4, 5), strides=strides, **padding).then(data(2, 3, 7, 4)).then(data(1, 1, 3, 3))
    yield from _corner_cases(t)
    yield from (_paired_case(t, s) for s in covering(t))


@for_ranks(3, 5)
def pool_drawing(d: Draw) -> Draft:
    kernel, attributes = drawn_geometry(d)
    attributes |= {name: d.maybe(name, 0, 1) for name in ("ceil_mode", "count_include_pad")}
    has_indices = d.target.has("storage_order") and d.chance(0.15)
    return Draft("", d.x, kernel_shape=kernel, p=d.maybe("p", 1, 2, 3), outputs=1 + has_indices, **attributes)


_POOL_FACTORS: list[Part] = [SLIDING_FACTORS, KERNEL_FACTORS, flags("ceil_mode")]
_P_FACTOR = classes("p", (2, 1, 3), lambda p: min(p, 3))


# The input's shape, and the kernel, stride and padding of each spatial axis.
LARGE_POOLS = {
    "resnet_stem": ((1, 64, 56, 56), 3, 2, 1),
    "halving": ((1, 128, 28, 28), 2, 2, 0),
    "inception": ((1, 67, 17, 19), 3, 1, 1),
    "many_channels": ((2, 1025, 5, 7), 3, 2, 1),
    "large_image": ((1, 3, 131, 257), 3, 2, 1),
    "wide_window": ((1, 19, 33, 35), 13, 4, 0),
    "past_65535": ((1, 2, PAST_16_BITS), 3, 2, 1),
    "volume": ((1, 17, 9, 19, 21), 2, 2, 0),
}


def large_pool(t: Target) -> Iterator[Draft]:
    for name, (shape, kernel, stride, pad) in LARGE_POOLS.items():
        rank = len(shape) - 2
        window: dict[str, Any] = {"kernel_shape": [kernel] * rank, "strides": [stride] * rank, "pads": [pad] * 2 * rank}
        if t.op == "MaxPool":
            yield Draft(name, any_byte(t.dtype, *shape), **window)
            if t.is_lead and stride > 1:
                yield Draft(f"{name}_indices", integers(-(2**23), 2**23, *shape), outputs=2, special=True, **window)
        elif kernel <= 3:
            yield Draft(name, dense(t.dtype, *shape), **window)
        else:
            yield Draft(
                name, summable(t.dtype, shape, range(2, len(shape)), by_type(t.dtype, 2**20, 200, 24)), **window
            )


def _corner_cases(t: Target) -> Iterator[Draft]:
    def corner(name: str, length: int, kernel: int, stride: int, **attributes: Any) -> Draft:
        x = _data(t, 1, 2, length)
        return Draft(name, x, kernel_shape=[kernel], strides=[stride], special=True, **attributes)

    yield corner("same_with_negative_padding", 8, 2, 4, auto_pad="SAME_UPPER")
    yield corner("same_with_remainder", 7, 3, 2, auto_pad="SAME_UPPER")
    if t.has("ceil_mode"):
        yield corner("ceil_valid", 5, 2, 2, auto_pad="VALID", ceil_mode=1)
        yield corner("ceil_overhang", 6, 3, 2, ceil_mode=1, core=True)
        yield corner("ceil_window_starts_in_padding", 3, 2, 2, pads=(1, 1), ceil_mode=1)
        yield corner("ceil_window_starts_past_the_end", 6, 1, 3, ceil_mode=1)
        if t.has("count_include_pad"):
            yield corner("ceil_overhang_count_pad", 4, 3, 2, pads=(1, 1), ceil_mode=1, count_include_pad=1)


def _maximum_cases(t: Target) -> Iterator[Draft]:
    is_global = t.op == "GlobalMaxPool"
    row: dict[str, Any] = {} if is_global else {"kernel_shape": [3], "pads": [1, 1]}

    def rows(name: str, numbers: Any, **more: Any) -> Draft:
        return Draft(name, values([numbers]), **(row | more))

    yield rows("limits", inputs.close_rivals(t.dtype), core=True)
    if t.dtype.kind != "uint":
        padding: dict[str, Any] = {} if is_global else {"kernel_shape": (2, 2), "pads": (1, 1, 1, 1)}
        yield Draft("all_negative", integers(-99, -1, 1, 3, 4, 5), **padding)
    if t.dtype.is_float:
        yield rows("infinities", [[1, np.inf, -np.inf], [-np.inf] * 3, [-np.inf, -np.inf, -2]])
        yield rows("nan", np.where(np.eye(3, dtype=bool), np.nan, np.arange(3.0)), special=True)
    if t.is_lead and t.is_newest:
        yield from _nan_images({} if is_global else {"kernel_shape": (3, 3)})
    if t.has("storage_order"):
        lowest = formats.extremes(t.dtype)[0]
        yield rows("index_of_lowest_value", [[lowest], [lowest]], outputs=2)
        if t.is_lead:
            yield rows("index_of_ties", [[1, 1, 1, 2, 2]], outputs=2, special=True)
            x = distinct(2, 2, 3, 4)
            yield Draft("column_major_channels", x, kernel_shape=(2, 2), storage_order=1, outputs=2, special=True)


def _nan_images(window: dict[str, Any]) -> Iterator[Draft]:
    """Each channel has NaN at another place, and the last has nothing else. Blocked layouts take 16 channels."""
    for name, channels in {"nan_image": 26, "nan_in_32_channels": 32}.items():
        planes = np.resize(inputs.one_in_each_row(np.nan, 25), (channels, 25))
        planes[-1] = np.nan
        yield Draft(name, values(planes.reshape(1, channels, 5, 5)), special=True, **window)


def _sum_cases(t: Target) -> Iterator[Draft]:
    row: dict[str, Any] = {} if t.op.startswith("Global") else {"kernel_shape": [3]}
    yield Draft("rounding", signed(0.25, 4, 2, 9, 5 if row else 3), core=True, **row)
    if t.has("p"):
        yield Draft("rounding_p_3", signed(0.25, 4, 2, 5, 3), p=3, **row)
    if t.has("p") and t.dtype.bits == 16:  # in a longer sum the root hides a lost term
        pair: dict[str, Any] = {"kernel_shape": [2]} if row else {}
        yield Draft("two_terms_p_3", values([[[1, -1], [0.75, 0.75], [-1.5, 1.5]]]), p=3, **pair)
    if t.is_lead:
        yield Draft("special_values", values([[[1, np.inf, 2, 3, 4, 5], [np.nan, 1, 2, 3, 4, 5]]]), special=True, **row)


def global_cases(t: Target) -> Iterator[Draft]:
    data = partial(_data, t)
    yield Draft("ordinary", data(2, 3, 2, 3))
    shapes = {"rank_1": (2, 3, 5), "rank_3": (2, 2, 2, 3, 2), "channels_19": (1, 19, 3, 3), "empty_batch": (0, 2, 3, 3)}
    shapes["tail"] = (1, 3, 1, 19 if t.has("p") and t.dtype.bits == 16 else 67)
    if t.is_lead:
        shapes |= {"channels_8": (2, 8, 7, 7), "channels_16": (1, 16, 4, 5), "one_element": (2, 3, 1, 1)}
        shapes |= {"no_channels": (1, 0, 2, 2), "no_channels_rank_1": (1, 0, 2)}
        yield Draft("reshaped", data(1, 2, 3, 4)).then(data(2, 5, 7, 3)).then(data(1, 1, 1, 2))
    for name, shape in shapes.items():
        yield Draft(name, data(*shape))
    for s in covering(t) if t.has("p") else ():
        yield Draft(s.name, data(*shape_at(s.rank)), p=s.p)
    for p in (1, 3, 4) if t.has("p") else ():
        yield Draft(f"p_{p}", data(2, 3, 2, 3), p=p)
    yield from _maximum_cases(t) if t.op == "GlobalMaxPool" else _sum_cases(t)


@for_ranks(3, 5)
def global_pool_drawing(d: Draw) -> Draft:
    return Draft("", d.x, p=d.maybe("p", 1, 2, 3))


def _global_rule(node: Node, shapes: Shapes) -> Required:
    yield 0, (*shapes[0], 1, 1, 1)[: max(len(shapes[0]), 3)]


LARGE_IMAGES = [(1, 2048, 7, 7), (2, 67, 33, 35), (1, 32, 56, 56), (1, 24, 67, 131), (1, 3, 257, 257), (1, 1025, 3, 3)]


def large_global_pool(t: Target) -> Iterator[Draft]:
    for shape in LARGE_IMAGES:
        if t.op == "GlobalLpPool":
            yield Draft(shapes_label(shape), summable(t.dtype, shape, (2, 3), by_type(t.dtype, 32, 16, 4)))
        elif t.op == "GlobalMaxPool" or can_count(t.dtype, shape, (2, 3)):
            yield Draft(shapes_label(shape), (peaks if t.op == "GlobalMaxPool" else averaged)(t.dtype, shape, (2, 3)))


_pool = partial(Operator, drawing=pool_drawing, shared_axes=IMAGE_AXES)

_global_pool = partial(
    Operator,
    drawing=global_pool_drawing,
    shape_rule=_global_rule,
    shared_axes=IMAGE_AXES,
    large=LargeCases(large_global_pool),
)

_LARGEST, _SUMMING = EXACT.settling(INF).usually(*AS_IN_IEEE), CARRIED.usually(*AS_IN_IEEE)

DECLARATIONS = [
    _pool(
        "MaxPool",
        max_pool,
        _LARGEST,
        pool_cases,
        changes=(22,),
        factors=[_POOL_FACTORS, flag("storage_order").only_acts_if(lambda Indices: Indices)],
        large=LargeCases(large_pool, FLOATS_AND_BYTES),
    ),
    _pool(
        "AveragePool",
        average_pool,
        _SUMMING,
        pool_cases,
        changes=(22,),
        linear=ADDS,
        factors=[_POOL_FACTORS, flags("count_include_pad")],
        traits=Trait.KEEPS_THE_GRID,
        large=LargeCases(large_pool),
    ),
    _pool("LpPool", lp_pool, _SUMMING, pool_cases, factors=[_POOL_FACTORS, _P_FACTOR], large=LargeCases(large_pool)),
    _global_pool("GlobalMaxPool", global_pool, _LARGEST, global_cases, factors=[ranks(3)]),
    _global_pool(
        "GlobalAveragePool",
        global_pool,
        _SUMMING,
        global_cases,
        linear=ADDS,
        factors=[ranks(3)],
        traits=Trait.KEEPS_THE_GRID,
        probe=probes.of_global_pools,
    ),
    _global_pool("GlobalLpPool", global_pool, _SUMMING, global_cases, factors=[ranks(3), _P_FACTOR]),
]
