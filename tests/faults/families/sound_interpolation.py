"""The interpolation filters that the sound variants of Resize and the samplers share."""

from typing import NamedTuple

import numpy as np

from faults.call import Call
from faults.families.sound_steps import constant, is_float, saturated
from onnx_conform.values.tensors import Array


class Taps(NamedTuple):
    """Along one axis. Both have the taps of one coordinate on their last axis."""

    indices: Array
    weights: Array


def single_tap(indices: Array) -> Taps:
    return Taps(indices.astype(np.int64)[..., None], np.ones_like(indices)[..., None])


def linear_taps(at: Array) -> Taps:
    low = np.floor(at)
    fraction = at - low
    return Taps(low.astype(np.int64)[..., None] + np.arange(2), np.stack([constant(1, at) - fraction, fraction], -1))


def cubic_weights(distance: Array, a: float) -> Array:
    """Keys's equation (4), by Horner's rule."""

    def polynomial(*coefficients: float) -> Array:
        value = np.zeros_like(distance)
        for coefficient in coefficients:
            value = value * distance + constant(coefficient, distance)
        return value

    outer = np.where(distance < 2, polynomial(a, -5 * a, 8 * a, -4 * a), constant(0, distance))
    return np.where(distance <= 1, polynomial(a + 2, -(a + 3), 0, 1), outer)


def cubic_taps(at: Array, a: float) -> Taps:
    low, offsets = np.floor(at)[..., None], np.arange(-1, 3)
    return Taps(low.astype(np.int64) + offsets, cubic_weights(np.abs(at[..., None] - low - constant(offsets, at)), a))


def clamped(taps: Taps, length: int) -> Taps:
    return Taps(np.clip(taps.indices, 0, length - 1), taps.weights)


def zero_outside(taps: Taps, length: int) -> Taps:
    is_inside = (taps.indices >= 0) & (taps.indices < length)
    return clamped(Taps(taps.indices, taps.weights * constant(is_inside, taps.weights)), length)


def is_real(c: Call) -> bool:
    return is_float(c.x) or c.x.dtype.kind in "iu"


def stored_like(x: Array, y: Array) -> Array:
    return y.astype(x.dtype) if is_float(x) else saturated(y, x.dtype)
