"""Interpolation weights and their bound, for Resize, GridSample and RoiAlign."""

from dataclasses import replace
from typing import Any

import numpy as np

from onnx_conform.bounds import formats, sums
from onnx_conform.bounds.choices import either_integer, unknown_where
from onnx_conform.bounds.rules import Rule
from onnx_conform.bounds.val import Val, computed
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array

INTERPOLATED = Rule("a weighted sum along each axis, at a coordinate up to 8 roundings off unless it is exact")
COORDINATE_ROUNDINGS = 8
_STEEPEST = 4  # the weights' slopes add up to at most this
_WEIGHT_ROUNDINGS = 16  # the cubic's terms reach 6 before they cancel


def is_short(numbers: Any) -> Array:
    """Binary fractions so short that a few float32 operations on them are exact."""
    numbers = np.asarray(numbers, np.float64)
    return np.asarray((numbers * 2**10 % 1 == 0) & (np.abs(numbers) < 2**12))


def fits(dtype: DType, *numbers: Array) -> Array:
    return np.asarray(np.all([formats.round_to(dtype, item) == item for item in numbers], axis=0))


def filter_taps(at: Array, cubic_a: float | None, stretch: float = 1) -> tuple[Array, Array]:
    """The indices around each coordinate and their weights, on a new last axis. Linear without `cubic_a`."""
    reach = int(np.ceil(stretch * (1 if cubic_a is None else 2)))
    indices = np.floor(at).astype(np.int64)[..., None] + np.arange(1 - reach, reach + 1)
    d = np.abs(indices - at[..., None]) / stretch
    if cubic_a is None:
        return indices, np.maximum(1 - d, 0)
    inner, outer = ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1, cubic_a * (d - 1) * (d - 2) * (d - 2)
    return indices, np.where(d < 1, inner, np.where(d < 2, outer, 0))


def peak_of(x: Val) -> float:
    """The largest magnitude that it may hold, leaving out what is infinite or unknown."""
    size = np.abs(x.floats) + x.spread
    return float(np.max(size, initial=0, where=np.isfinite(size)))


def _weighted(taps: Array, weights: Array) -> Array:
    return (taps * weights).sum(-1)


def blend(taps: Val, weights: Array, slack: Array, peak: float, weights_in: DType) -> Val:
    """The weighted sum over the last axis, where the coordinate may be off by `slack`.

    Every tap counts as the largest, because a + t * (b - a) rounds at the size of both.
    """
    count, dtype = weights.shape[-1], taps.dtype
    total = sums.contracted(_weighted, taps, Val(dtype, weights), count, mixing=sums.at_largest(_weighted), tf32_cuts=0)
    unit = formats.unit_roundoff(dtypes.F32 if weights_in.bits == 16 else weights_in)
    loose = _STEEPEST * slack + count * _WEIGHT_ROUNDINGS * unit * ~is_short(weights).all(-1)
    if dtype.bits == 16:
        loose = loose + count * formats.unit_roundoff(dtype) * ~fits(dtype, weights).all(-1)
    return computed(dtype, total.data, total.error + loose * peak, ulps=0)


def as_integers(dtype: DType, y: Val, leeway: float = 0) -> Val:
    result = either_integer(dtype, Val(y.dtype, y.data, y.spread + leeway))
    if result.ends is None:
        return result
    least, most = formats.integer_range(dtype)
    low, high = (np.asarray(np.clip(end, least, most), object) for end in result.ends)
    may_overshoot = (y.low <= least - 1) | (y.high >= most + 1)
    return unknown_where(result.unknown | may_overshoot, replace(result, ends=(low, high)))


CROP = "tf_crop_and_resize"
