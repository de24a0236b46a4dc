"""Resize and Upsample. Coordinates are exact fractions; backends hold them in float32."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.bounds.choices import spreading, unknown_where
from onnx_conform.bounds.val import Val, normalised_axes, where
from onnx_conform.operators import inputs
from onnx_conform.operators.declare import Draft, LargeCases, Operator, Trait
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Factor, Part, axis_list, flag, forbid, one_of, ranks, whether
from onnx_conform.operators.images import interpolation
from onnx_conform.operators.images.interpolation import CROP, INTERPOLATED, is_short
from onnx_conform.operators.images.resizing_cases import large_resize, resize_cases, upsample_cases
from onnx_conform.operators.large import FLOATS_AND_BYTES
from onnx_conform.operators.node import Node
from onnx_conform.operators.sample import Sample
from onnx_conform.operators.shape_rules import Required, Shapes
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array, Shape

_HALF = Fraction(1, 2)
_LENGTH_ROUNDS = "rounding decides the output's length"


@dataclass(frozen=True)
class ResizedAxis:
    length: int
    resized: int
    scale: Fraction
    start: Fraction = Fraction(0)
    end: Fraction = Fraction(1)

    def line(self, transform: str) -> tuple[Fraction, Fraction]:
        """The first coordinate, and the step to the next."""
        step, last = 1 / self.scale, self.length - 1
        if transform == CROP and self.resized == 1:
            return (self.start + self.end) * last / 2, Fraction(0)
        if transform in (CROP, "align_corners"):
            return self.start * last, (self.end - self.start) * last / max(self.resized - 1, 1)
        if transform == "pytorch_half_pixel" and self.resized == 1:
            return Fraction(0), Fraction(0)
        offset = (self.length - self.resized * step) / 2 if transform == "half_pixel_symmetric" else 0
        firsts = {"asymmetric": Fraction(0), "tf_half_pixel_for_nn": step / 2}
        return firsts.get(transform, offset + step / 2 - _HALF), step

    def coordinates(self, transform: str) -> Array:
        first, step = self.line(transform)
        start, stride = first.numerator * step.denominator, step.numerator * first.denominator
        denominator = first.denominator * step.denominator  # Python rounds a quotient of integers once, too
        return np.array([(start + at * stride) / denominator for at in range(self.resized)])

    def is_exact(self, transform: str) -> Array:
        """The places at which every step of the formula is exact in float32."""
        first, step = self.line(transform)
        factors = [step, self.start, self.end] if transform in (CROP, "align_corners") else [self.scale]
        if transform == "half_pixel_symmetric":
            factors.append(self.resized / (self.scale * self.length))
        at = self.coordinates(transform)
        at_origin = (np.arange(self.resized) == 0) & (first == 0) & (transform in (CROP, "align_corners", "asymmetric"))
        return np.asarray(is_short(at) & is_short(factors).all() | at_origin)

    def usual_coordinates(self, transform: str) -> Iterator[Array]:
        """The coordinates as PyTorch has them in float32, and as numpy gives the text's formula in float64."""
        first, step = self.line(transform)
        shift = _HALF if "half_pixel" in transform else Fraction(0)
        places, back = np.arange(self.resized) + float(shift), float(shift * step - first)
        yield (places.astype(np.float32) * np.float32(float(step))).astype(np.float64) - back
        yield places * float(step) - back
        if step:
            yield places / float(1 / step) - back

    def slack(self) -> float:
        extent = self.length * max(1, abs(float(self.start)), abs(float(self.end)))
        return interpolation.COORDINATE_ROUNDINGS * formats.unit_roundoff(dtypes.F32) * extent


def _fractions(x: Val | None) -> list[Fraction]:
    return [] if x is None else [Fraction(number) for number in x.certain().floats.flat]


def _axes(node: Node, x: Val, roi: Val | None, scales: Val | None, sizes: Val | None) -> dict[int, ResizedAxis]:
    chosen = normalised_axes(node.axes, x.ndim)
    node.undefined("a repeated axis", len(set(chosen)) < len(chosen))
    lengths, count = [x.shape[axis] for axis in chosen], len(chosen)
    box = _fractions(roi if node.coordinate_transformation_mode == CROP else None)
    box = box or [Fraction(0)] * count + [Fraction(1)] * count
    if sizes is not None and sizes.size:
        resized = sizes.integers()
        factors = [Fraction(size, length) if length else Fraction(1) for size, length in zip(resized, lengths)]
        if pick := {"not_larger": min, "not_smaller": max}.get(node.keep_aspect_ratio_policy):
            factors = [pick(factors)] * count
            widths = [factors[0] * length for length in lengths]
            resized = [math.floor(width + _HALF) for width in widths]
            node.disputed(_LENGTH_ROUNDS, not is_short(factors[0]) and any(width % 1 == _HALF for width in widths))
    else:
        factors = _fractions(scales)
        spans = [end - start for start, end in zip(box, box[count:])]
        node.disputed("the text scales the output's shape by roi, and shape inference does not", set(spans) != {1})
        widths = [length * span * factor for length, span, factor in zip(lengths, spans, factors, strict=True)]
        resized = [max(math.floor(width), 0) for width in widths]
        node.disputed(_LENGTH_ROUNDS, [math.floor(np.float32(float(width))) != math.floor(width) for width in widths])
    return {axis: ResizedAxis(*row) for axis, *row in zip(chosen, lengths, resized, factors, box, box[count:])}


def _nearest(node: Node, axis: ResizedAxis, upright: Shape) -> Array:
    """`upright` lines a vector up with this axis of the output."""
    transform, mode = node.coordinate_transformation_mode, node.nearest_mode
    offset = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(mode, 0)
    rounded = np.ceil if mode in ("ceil", "round_prefer_floor") else np.floor
    at = axis.coordinates(transform) + offset
    indices = rounded(at).astype(np.int64)
    is_unsure = (np.abs(at - np.rint(at)) <= axis.slack()) & ~axis.is_exact(transform)
    if node.wants_usual and transform != CROP:
        agree = [rounded(each + offset) == indices for each in axis.usual_coordinates(transform)]
        is_usual = is_unsure & (at == indices) & np.all(agree, axis=0)
        if node.takes_usual("a coordinate that is exactly whole, or a half, counts as that", is_usual):
            is_unsure &= ~is_usual
    node.near_threshold_at(is_unsure.reshape(upright))
    is_before = (indices < 0) & (transform != CROP) & (axis.length > 1)
    node.silent_at("which element comes before the first", is_before.reshape(upright))
    return np.clip(indices, 0, axis.length - 1)


def _interpolated(node: Node, x: Val, along: int, axis: ResizedAxis) -> Val:
    transform = node.coordinate_transformation_mode
    at = axis.coordinates(transform)
    stretch = max(1, float(1 / axis.scale)) if node.antialias else 1
    indices, weights = interpolation.filter_taps(at, node.cubic_coeff_a if node.mode == "cubic" else None, stretch)
    if node.exclude_outside:
        weights = weights * ((indices >= 0) & (indices < axis.length))
    total = weights.sum(-1, keepdims=True)
    weights = weights / np.where(total == 0, 1, total)
    is_exact = axis.is_exact(transform) & is_short(axis.line(transform)[1])  # the scale's reciprocal may be used
    taps = x.moved(lambda array: np.moveaxis(array, along, -1)[..., np.clip(indices, 0, axis.length - 1)])
    y = interpolation.blend(taps, weights, axis.slack() * ~is_exact, interpolation.peak_of(x), dtypes.F32)
    return y.moved(lambda array: np.moveaxis(array, -1, along))


def _with_unknown_neighbours(node: Node, x: Val, along: int) -> Val:
    """A backend may interpolate along an axis of scale 1 too, and a weight of zero hides no NaN."""
    if x.is_exact:
        return x
    length, reach = x.shape[along], 2 if node.mode == "cubic" else 1
    taps = np.clip(np.arange(length)[:, None] + np.arange(-reach, reach + 1), 0, length - 1)
    return unknown_where(np.isinf(x.spread).take(taps, along).any(along + 1), x)


def _note_doubts(node: Node, x: Val, along: int, axis: ResizedAxis) -> None:
    transform = node.coordinate_transformation_mode
    if x.is_exact and np.all(x.data == x.data.take([0], along)):
        return
    node.silent("where align_corners puts a single element", transform == "align_corners" and axis.resized == 1)
    node.silent("whether an axis of scale 1 is shifted", axis.scale == 1 and transform == "tf_half_pixel_for_nn")
    from_lengths = replace(axis, scale=Fraction(axis.resized, axis.length))
    node.disputed(
        "the text takes the scale from the two lengths, and the examples take it as given",
        from_lengths != axis and transform != "half_pixel_symmetric",
    )


def _resized(node: Node, x: Val, axes: dict[int, ResizedAxis]) -> Val:
    shape = [axes[along].resized if along in axes else length for along, length in enumerate(x.shape)]
    if 0 in shape or not x.size:
        node.undefined("resizing nothing to something", 0 not in shape)
        return Val.of(x.dtype, np.zeros(shape))
    transform, is_number = node.coordinate_transformation_mode, x.dtype.is_float or x.dtype.is_integer
    blends = node.mode != "nearest" and is_number
    node.undefined(f"interpolating {x.dtype.name}", node.mode != "nearest" and not is_number)
    y, outside = x.to(dtypes.F32) if blends and x.dtype.is_integer else x, np.zeros(shape, bool)
    for along, axis in axes.items():
        at, upright = axis.coordinates(transform), (-1, *[1] * (x.ndim - 1 - along))
        if axis.scale == 1 and transform == "tf_half_pixel_for_nn" and not blends:
            at = _nearest(node, axis, upright)
        if axis.scale == 1 and np.array_equal(at, np.arange(axis.length)):
            y = _with_unknown_neighbours(node, y, along) if blends else y
            continue
        _note_doubts(node, x, along, axis)
        if transform == CROP:
            from_edge = np.minimum(at, axis.length - 1 - at)
            node.near_threshold_at(((np.abs(from_edge) <= axis.slack()) & ~axis.is_exact(CROP)).reshape(upright))
            outside |= (from_edge < 0).reshape(upright)
        y = spreading(y, [along]) if y.dtype.is_float else y  # even nearest may be a sum with weights of zero
        if blends:
            y = _interpolated(node, y, along, axis)
        else:
            y = y.moved(partial(np.take, indices=_nearest(node, axis, upright), axis=along))
    if outside.any():
        fill = node.extrapolation_value
        node.silent("how extrapolation_value is converted", not is_number or (x.dtype.is_integer and fill % 1 != 0))
        y = where(~outside, y, y.like(fill) if is_number else fill)
    # Integer kernels may round after each axis, and hold their weights in fixed point.
    return y if y.dtype is x.dtype else interpolation.as_integers(x.dtype, y, leeway=0.5)


def upsample(node: Node, x: Val, scales: Val | None = None) -> Val:
    """Upsample and Resize-10 do not say where they sample, but every convention repeats for a whole scale."""
    scales = Val.of(dtypes.F32, node.scales) if scales is None else scales
    is_repetition = np.all(scales.floats % 1 == 0) if node.mode == "nearest" else np.all(scales.floats == 1)
    node.silent("at which coordinates it samples", not is_repetition)
    usual = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    node = replace(node, attributes=dict.fromkeys(("axes", "antialias", "exclude_outside")) | usual | node.attributes)
    return _resized(node, x, _axes(node, x, None, scales, None))


def _resize_axes(sample: Sample) -> str:
    rank = len(sample.shape(0))
    sizes = sample.get("sizes")
    axes, wanted = sample.axes or range(rank), sizes or sample.get("scales")
    is_resized = {axis: number != (sample.shape(0)[axis] if sizes else 1) for axis, number in zip(axes, wanted)}
    words = [f"resized_{axis}?" if is_resized.get(axis) else f"kept_{axis}" for axis in range(rank)]
    return f"{' '.join(words)}, , , [{' '.join(words[axis] for axis in axes)}]"


def resize(node: Node, x: Val, roi: Val | None = None, scales: Val | None = None, sizes: Val | None = None) -> Val:
    if node.version < 11:
        return upsample(node, x, roi)
    return _resized(node, x, _axes(node, x, roi, scales, sizes))


_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


@for_ranks(2, 5)
def resize_drawing(d: Draw) -> Draft:
    d.require(d.target.version >= 11 and all(d.shape))
    resized = range(2 if d.rank > 2 else 0, d.rank) if d.chance(0.9) else [d.between(0, d.rank - 1)]
    axes = [d.spelt(axis) for axis in resized] if d.target.has("axes") and d.chance(0.25) else None
    listed = resized if axes else range(d.rank)
    mode = d.maybe("mode", "nearest", "linear", "linear", "linear", "cubic")
    attributes: dict[str, Any] = {
        "coordinate_transformation_mode": d.maybe(
            "mode", *_COORDINATES, *["half_pixel_symmetric"] * (d.target.version >= 19)
        ),
        "nearest_mode": d.maybe("mode", "floor", "ceil", "round_prefer_ceil") if mode in (None, "nearest") else None,
        "antialias": d.maybe("antialias", 0, 1) if mode in ("linear", "cubic") and d.chance(0.4) else None,
        "exclude_outside": d.maybe("exclude_outside", 0, 1) if mode == "cubic" else None,
        "cubic_coeff_a": d.maybe("cubic_coeff_a", -0.5) if mode == "cubic" else None,
    }
    absent = inputs.values([]).of(dtypes.F32).constant() if d.target.version < 13 else None
    if d.chance(0.5):
        scales = [d.pick(2, 2, 1, 1.5, 0.5, 0.75, 3) if axis in resized else 1 for axis in listed]
        return Draft("", d.x, absent, d.ints(scales).of(dtypes.F32), mode=mode, axes=axes, **attributes)
    sizes = [d.between(1, d.shape[axis] + 3) if axis in resized else d.shape[axis] for axis in listed]
    return Draft("", d.x, absent, absent, d.ints(sizes), mode=mode, axes=axes, **attributes)


_CROP = "tf_crop_and_resize"
_TRANSFORMS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", _CROP)


def _direction(sample: Sample) -> str | None:
    lengths = list(zip(sample.shape(), sample.result.shape if sample.result else ()))
    grows, shrinks = any(old < new for old, new in lengths), any(old > new for old, new in lengths)
    return "mixed" if grows and shrinks else "up" if grows else "down" if shrinks else None


_RESIZE_FACTORS: list[Part] = [
    ranks(1),
    one_of("mode", "nearest", "linear", "cubic"),
    Factor(
        "transform",
        _TRANSFORMS,
        lambda sample: sample.value("coordinate_transformation_mode"),
        ("coordinate_transformation_mode",),
    ),
    Factor("direction", ("up", "down", "mixed"), _direction),
    Factor(
        "by", ("scales", "sizes"), lambda sample: "sizes" if sample.numbers("sizes") else "scales", ("scales", "sizes")
    ),
    axis_list(),
    one_of("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil").only_acts_if(
        lambda mode: mode == "nearest"
    ),
    one_of("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller"),
    flag("antialias").only_acts_if(lambda mode, direction: mode != "nearest" and direction != "up"),
    flag("exclude_outside").only_acts_if(lambda mode: mode != "nearest"),
    whether("cubic_coeff_a", lambda sample: sample.value("cubic_coeff_a") != -0.75).only_acts_if(
        lambda mode: mode == "cubic"
    ),
    whether("roi", lambda sample: sample.numbers("roi")).only_acts_if(lambda transform: transform == _CROP),
    whether("extrapolation_value", lambda sample: sample.value("extrapolation_value")).only_acts_if(
        lambda transform: transform == _CROP
    ),
    forbid("cropping needs its region", lambda transform, roi: transform == _CROP and not roi),
    forbid(
        "it takes two axes to grow and shrink",
        lambda direction, rank, axes: direction == "mixed" and (rank == 1 or axes == "one"),
    ),
    forbid(
        "a kept aspect ratio needs sizes, and has one scale for all axes",
        lambda direction, by, keep_aspect_ratio_policy: (
            keep_aspect_ratio_policy != "stretch" and (by == "scales" or direction == "mixed")
        ),
    ),
]


def _resize_rule(node: Node, shapes: Shapes) -> Required:
    if node.coordinate_transformation_mode == "tf_crop_and_resize":
        yield 1, (2 * len(node.axes or shapes[0]),)


DECLARATIONS = [
    Operator(
        "Resize",
        resize,
        INTERPOLATED,
        resize_cases,
        changes=(13, 19),
        thorough=(*dtypes.FLOATS, dtypes.U8, dtypes.I8, dtypes.I32),
        drawing=resize_drawing,
        factors=_RESIZE_FACTORS,
        shape_rule=_resize_rule,
        shared_axes=_resize_axes,
        traits=Trait.KEEPS_THE_GRID,
        large=LargeCases(large_resize, FLOATS_AND_BYTES),
    ),
    Operator(
        "Upsample",
        upsample,
        INTERPOLATED,
        upsample_cases,
        thorough=(dtypes.F32, dtypes.U8),
        factors=[ranks(1), one_of("mode", "nearest", "linear")],
        shared_axes=_resize_axes,
    ),
]
