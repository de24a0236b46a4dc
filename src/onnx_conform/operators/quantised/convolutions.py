"""What ConvInteger and QLinearConv compute."""

import math
from functools import partial
from typing import Any

import numpy as np

from onnx_conform.bounds import formats, long_sums
from onnx_conform.bounds.choices import unknown_where
from onnx_conform.bounds.functions import is_power_of_two
from onnx_conform.bounds.rules import Rule
from onnx_conform.bounds.val import Val, among, product_error
from onnx_conform.operators.node import Node
from onnx_conform.operators.windows.convolutions import WINOGRAD_TERMS, convolved
from onnx_conform.operators.windows.sliding_windows import sliding
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array

REQUANTISED = Rule("the nearest integer; either neighbour where float32 arithmetic could reach a tie")
_SCALING_STEPS = 6  # three scales, a reciprocal, a conversion and the zero point


def _centred(x: Val, zero_point: Val | None) -> Val:
    """A zero point is a scalar, or has one element for each filter."""
    centred = x if zero_point is None else x - zero_point.reshape(-1, *[1] * (x.ndim - 1))
    return Val(dtypes.F32, centred.floats, None if centred.is_exact else centred.spread)


def conv_integer(node: Node, x: Val, w: Val, x_zero: Val | None = None, w_zero: Val | None = None) -> Val:
    multiply = partial(convolved, node, sliding(node, x.shape[2:], w.shape[2:]))
    a, b = _centred(x, x_zero), _centred(w, w_zero)
    total, reach = multiply(a.floats, b.floats), np.rint(product_error(multiply, a, b))
    known = np.where(np.isinf(reach), 0, reach)
    value, *ends = (
        Val.of(dtypes.I32, end).data for end in (total, *((total - known, total + known) if known.any() else ()))
    )
    return unknown_where(np.isinf(reach), among(dtypes.I32, value, *ends))


def qlinear_conv(
    node: Node,
    x: Val,
    x_scale: Val,
    x_zero: Val,
    w: Val,
    w_scale: Val,
    w_zero: Val,
    y_scale: Val,
    y_zero: Val,
    bias: Val | None = None,
) -> Val:
    multiply, per_filter = partial(convolved, node, sliding(node, x.shape[2:], w.shape[2:])), (-1, *[1] * (x.ndim - 2))
    a, b, added = _centred(x, x_zero), _centred(w, w_zero), bias.reshape(*per_filter) if bias else Val.of(dtypes.I32, 0)
    carried = product_error(multiply, a, b) + added.spread
    size = multiply(np.abs(a.floats), np.abs(b.floats)) + np.abs(added.floats) + carried
    node.silent_at("what an accumulator beyond 32 bits gives", (size >= 2**31) & np.isfinite(size))
    scale = x_scale.floats * w_scale.floats.reshape(per_filter) / y_scale.floats
    node.silent_at("what a scale of zero gives", ~np.isfinite(scale))
    real = (multiply(a.floats, b.floats) + added.floats) * scale
    # A backend may dequantise first, and add in float32.
    terms: Any = math.prod(w.shape[1:])
    if long_sums.applies_to(terms) and all(is_power_of_two(each).all() for each in (x_scale, w_scale, y_scale)):
        terms = np.where(size <= 2**dtypes.F32.precision, min(terms, WINOGRAD_TERMS), terms)  # the sum is exact
    roundings = 2 * (terms + _SCALING_STEPS) * formats.unit_roundoff(dtypes.F32)
    are_exact = x_scale.is_exact and w_scale.is_exact and y_scale.is_exact
    drift = 0.0 if are_exact else (x_scale * w_scale.reshape(*per_filter) / y_scale).spread
    slack = roundings * (size * np.abs(scale) + np.abs(y_zero.floats)) + size * drift + carried * np.abs(scale)

    def quantised(numbers: Array, zero: Array) -> Array:
        stored = np.clip(
            np.rint(np.nan_to_num(numbers)) + zero.astype(np.float64), *formats.integer_range(y_zero.dtype)
        )
        return Val.of(y_zero.dtype, stored).data

    ends = quantised(real - slack, y_zero.low), quantised(real + slack, y_zero.high)
    return unknown_where(~np.isfinite(slack) | y_zero.unknown, among(y_zero.dtype, quantised(real, y_zero.data), *ends))
