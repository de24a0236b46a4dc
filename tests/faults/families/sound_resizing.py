"""Sound ways to resize."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_interpolation import (
    Taps,
    clamped,
    cubic_taps,
    cubic_weights,
    is_real,
    linear_taps,
    stored_like,
    zero_outside,
)
from faults.families.sound_steps import (
    Conversion,
    as_floats,
    at_least_float32,
    constant,
    running_total,
    unchanged,
)
from onnx_conform.values.tensors import Array

NEAREST: dict[str, Conversion] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class Stretch:
    axis: int
    length: int
    resized: int
    scale: float
    start: float
    end: float


@dataclass(frozen=True)
class Method:
    working: Conversion
    by_reciprocal: bool  # multiplies by a step worked out once, instead of dividing each coordinate
    blend: Callable[[Array, Array], Array]
    innermost_first: bool


def given(c: Call, position: int) -> list[float] | None:
    x = c.input(position)
    return None if x is None or not x.size else x.tolist()


def stretches(c: Call) -> Iterator[Stretch]:
    axes = [axis % c.x.ndim for axis in c["axes"] or range(c.x.ndim)]
    lengths = [c.x.shape[axis] for axis in axes]
    scales = c["scales"] or given(c, 2 if c.version >= 11 else 1)
    roi = given(c, 1) if c["coordinate_transformation_mode"] == "tf_crop_and_resize" else None
    starts, ends = (roi[: len(axes)], roi[len(axes) :]) if roi else ([0.0] * len(axes), [1.0] * len(axes))
    if scales:
        sizes = [math.floor(n * (end - start) * scale) for n, start, end, scale in zip(lengths, starts, ends, scales)]
    else:
        sizes = c.inputs[3].tolist()
        scales = [size / length if length else 1 for size, length in zip(sizes, lengths)]
        if c["keep_aspect_ratio_policy"] in ("not_larger", "not_smaller"):
            common = min(scales) if c["keep_aspect_ratio_policy"] == "not_larger" else max(scales)
            scales, sizes = [common] * len(axes), [math.floor(common * length + 0.5) for length in lengths]
    return map(Stretch, axes, lengths, sizes, scales, starts, ends)


def coordinates(c: Call, s: Stretch, by_reciprocal: bool) -> Array:
    """In float32, unless the data is wider."""
    number: Any = np.float64 if c.x.itemsize == 8 and c["mode"] != "nearest" else np.float32
    out, last = np.arange(s.resized, dtype=number), number(s.length - 1)

    def over(numerator: Array, divisor: float) -> Array:
        return numerator * number(1 / divisor) if by_reciprocal else numerator / number(divisor)

    match c["coordinate_transformation_mode"] or "asymmetric":
        case "asymmetric":
            return over(out, s.scale)
        case "tf_half_pixel_for_nn":
            return over(out + 0.5, s.scale)
        case "align_corners":
            return over(out * last, max(s.resized - 1, 1))
        case "tf_crop_and_resize" if s.resized > 1:
            return number(s.start) * last + over(out * (number(s.end) - number(s.start)) * last, s.resized - 1)
        case "tf_crop_and_resize":
            return out + (number(s.start) + number(s.end)) / 2 * last
        case "pytorch_half_pixel" if s.resized == 1:
            return out
        case "half_pixel_symmetric":
            adjustment = s.resized / (number(s.scale) * s.length)
            return s.length / 2 * (1 - adjustment) + over(out + 0.5, s.scale) - 0.5
    return over(out + 0.5, s.scale) - 0.5


def normalised(taps: Taps) -> Taps:
    return Taps(taps.indices, taps.weights / taps.weights.sum(-1, keepdims=True))


def antialiasing_taps(c: Call, at: Array, scale: float) -> Taps:
    reach = math.ceil((2 if c["mode"] == "cubic" else 1) / scale)
    indices = np.floor(at)[:, None] + np.arange(1 - reach, reach + 1, dtype=at.dtype)
    distance = np.abs(indices - at[:, None]) * scale
    weights = cubic_weights(distance, c["cubic_coeff_a"]) if c["mode"] == "cubic" else np.maximum(1 - distance, 0)
    return normalised(Taps(indices.astype(np.int64), weights))


def filter_taps(c: Call, s: Stretch, at: Array) -> Taps:
    if c["antialias"] and s.scale < 1:
        taps = antialiasing_taps(c, at, s.scale)
    else:
        taps = cubic_taps(at, c["cubic_coeff_a"]) if c["mode"] == "cubic" else linear_taps(at)
    return normalised(zero_outside(taps, s.length)) if c["exclude_outside"] else clamped(taps, s.length)


def weighted_sum(pixels: Array, weights: Array) -> Array:
    return running_total(pixels * weights)


def steps_from_first(pixels: Array, weights: Array) -> Array:
    """For two taps this is a + t (b - a)."""
    return pixels[..., 0] + running_total((pixels[..., 1:] - pixels[..., :1]) * weights[..., 1:])


def resize(c: Call, method: Method) -> Array:
    is_nearest = c["mode"] == "nearest"
    y, is_outside = c.x if is_nearest else as_floats(c.x, method.working), np.zeros((), bool)
    for s in sorted(stretches(c), key=lambda s: s.axis, reverse=method.innermost_first):
        at = coordinates(c, s, method.by_reciprocal)
        if np.array_equal(at, np.arange(s.length)):
            continue
        if is_nearest:
            y = y.take(NEAREST[c["nearest_mode"] or "floor"](at).astype(np.int64), s.axis, mode="clip")
        else:
            taps = filter_taps(c, s, at)
            blended = method.blend(np.moveaxis(y, s.axis, -1)[..., taps.indices], constant(taps.weights, y))
            y = np.moveaxis(blended, -1, s.axis)
        is_outside = is_outside | ((at < 0) | (at > s.length - 1)).reshape(-1, *[1] * (y.ndim - 1 - s.axis))
    if c["coordinate_transformation_mode"] == "tf_crop_and_resize":
        y = np.where(is_outside, constant(c["extrapolation_value"], y), y)
    return y if is_nearest else stored_like(c.x, y)


NATIVE = Method(unchanged, by_reciprocal=False, blend=weighted_sum, innermost_first=False)
STEPPED = Method(at_least_float32, by_reciprocal=True, blend=steps_from_first, innermost_first=True)
sound("resize-native-weighted-sums", "Resize Upsample", partial(resize, method=NATIVE), is_real)
sound("resize-by-reciprocal-in-float32", "Resize Upsample", partial(resize, method=STEPPED), is_real)
