"""What MaxPool, AveragePool, LpPool and their global forms compute."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from onnx_conform.bounds import formats, functions, sums
from onnx_conform.bounds.choices import extreme, rivals, unknown_where
from onnx_conform.bounds.val import Val, among, combined, computed, filler
from onnx_conform.operators.node import Node
from onnx_conform.operators.windows.sliding_windows import (
    SAME,
    Axis,
    Windows,
    sliding,
)
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array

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
    rounded_up = -(-axis.travel // axis.stride) + 1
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
