"""RoiAlign."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_conform.bounds import formats, sums
from onnx_conform.bounds.choices import extreme, spreading
from onnx_conform.bounds.val import Val, stack
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.factors import Part, classes, one_of, ranks
from onnx_conform.operators.images import interpolation
from onnx_conform.operators.inputs import distinct, integers, ints, signed, small, uniform, values
from onnx_conform.operators.node import Node, within_limit
from onnx_conform.operators.pairwise import covering, pairwise
from onnx_conform.values.tensors import Array


def _samples(node: Node, ends: Val, bins: int, length: int) -> tuple[Array, Array, Array]:
    """Indices and weights by bin, sample and tap, and how far off each sample may be."""
    is_shifted, scaled = node.coordinate_transformation_mode == "half_pixel", ends.floats * node.spatial_scale
    start, extent = scaled[0] - 0.5 * is_shifted, scaled[1] - scaled[0]
    least = extent - ends.spread.sum() * node.spatial_scale
    node.silent("whether a region is widened to one pixel", least <= 0 if is_shifted else least < 1)
    extent = extent if is_shifted else max(extent, 1)
    count = node.sampling_ratio or max(int(np.ceil(extent / bins)), 1)
    at = start + (np.arange(within_limit(bins * count)).reshape(bins, count) + 0.5) * extent / (bins * count)
    steps = np.array([*scaled, start, extent / bins, extent / bins / count, *at.flat, *(at - start).flat])
    is_exact = ends.is_exact and interpolation.is_short(steps).all() and interpolation.fits(ends.dtype, steps).all()
    rounding = interpolation.COORDINATE_ROUNDINGS * formats.unit_roundoff(ends.dtype) * (np.abs(scaled).max() + 1)
    slack = 0 if is_exact else rounding + 2 * ends.spread.max() * node.spatial_scale
    node.near_threshold(not node.sampling_ratio and abs(extent - bins * np.rint(extent / bins)) < slack)
    moved = ends.spread.max() * node.spatial_scale
    node.silent("what lies beyond the outermost pixels", (at - moved < 0) | (at + moved > length - 1))
    indices, weights = interpolation.filter_taps(at, None)
    return np.clip(indices, 0, length - 1), weights * ((at >= -1) & (at <= length))[..., None], np.full(at.shape, slack)


def _aligned_region(node: Node, image: Val, roi: Val) -> Val:
    rows, row_weights, row_slack = _samples(node, roi[1::2], node.output_height, image.shape[1])
    columns, column_weights, column_slack = _samples(node, roi[::2], node.output_width, image.shape[2])
    # Channel, the row's bin and sample, the column's bin and sample, the row's tap, the column's tap.
    taps = image[:, rows[:, :, None, None, :, None], columns[:, :, None, :]]
    row_weights, column_weights = row_weights[:, :, None, None], column_weights[:, :, None]
    peak = interpolation.peak_of(image)
    across = interpolation.blend(taps, column_weights, column_slack[..., None], peak, image.dtype)
    samples = interpolation.blend(across, row_weights, row_slack[..., None, None], peak, image.dtype)
    if node.mode == "avg":
        return sums.mean(samples, (2, 4))
    result = extreme(samples, (2, 4), keep=False)
    of_taps = (taps.floats * row_weights[..., None] * column_weights).max((2, 4, 5, 6))
    node.disputed("the text takes the largest sample, the example the largest weighted pixel", of_taps != result.floats)
    return result


def roi_align(node: Node, x: Val, rois: Val, batch_indices: Val) -> Val:
    x = spreading(x, (2, 3))
    regions = [_aligned_region(node, x[batch], rois[at]) for at, batch in enumerate(batch_indices.integers())]
    if not regions:
        return Val.of(x.dtype, np.zeros((0, x.shape[1], node.output_height, node.output_width)))
    return stack(regions)


def _paired_align_case(s: Any) -> Draft:
    """For a maximum, each sample is on a pixel: there the text and the example agree."""
    height, width, scale = 1 + s.output_height, 1 + 2 * s.output_width, 0.5 if s.spatial_scale else 1
    shift = 0.5 * (s.coordinate_transformation_mode == "half_pixel") + 0.25 * (s.mode == "avg")
    starts = np.array([[1, 0], [0, 2]]) + shift + 0.5 * (s.sampling_ratio == 0)
    ends = starts + 2 * max(s.sampling_ratio, 1) * np.array([width, height])
    return Draft(
        s.name,
        integers(1, 99, 2, 2, 12, 15),
        values(np.hstack([starts, ends]) / scale),
        ints([1, 0]).fed(),
        mode=s.mode,
        coordinate_transformation_mode=s.coordinate_transformation_mode,
        sampling_ratio=s.sampling_ratio,
        output_height=height,
        output_width=width,
        spatial_scale=scale,
    )


def align_cases(t: Target) -> Iterator[Draft]:
    batches, boxes = ints([1, 0]).fed(), np.array([[1, 0.5, 5, 4.5], [2.5, 1, 4.5, 5]])
    shift = 0.5 * (t.version >= 16)
    yield Draft("default", integers(1, 8, 2, 2, 6, 7), values([[1, 2, 3, 3], [3, 1, 4, 3]]), batches)
    settings = pairwise(
        transform=("half_pixel", "output_half_pixel") if t.version >= 16 else (None,),
        ratio=(0, 1, 2, 3) if t.dtype.bits > 16 else (0, 1, 2),
        output=((1, 2), (2, 4), (3, 5)) if t.dtype.bits > 16 else ((2, 2), (2, 4)),
        scale=(None, 0.25, 2),
        constant_rois=(False, True),
    )
    for s in list(settings)[:: 1 if t.is_lead else 2]:
        yield Draft(
            s.name,
            small(2, 2 if t.is_lead else 1, 6, 7, limit=8),
            values(boxes / (s.scale or 1)).constant(s.constant_rois),
            batches.constant(s.constant_rois),
            coordinate_transformation_mode=s.transform,
            sampling_ratio=s.ratio,
            output_height=s.output[0],
            output_width=s.output[1],
            spatial_scale=s.scale,
        )
    grid: dict[str, Any] = {"output_height": 2, "output_width": 2}
    on_pixels = values(np.array([[0.5, 0.5, 4.5, 4.5], [1.5, 0.5, 5.5, 2.5]]) + shift)
    yield Draft("max_on_pixels", integers(1, 99, 2, 2, 6, 7), on_pixels, batches, mode="max", **grid)
    if t.dtype.bits > 16:
        anywhere = uniform(1, 2, 2, 4).changed(lambda corners: corners + np.array([0, 0, 3, 3]))
        yield Draft("rounding", signed(0.25, 4, 2, 1, 7, 7), anywhere, batches, **grid)
    if not t.is_lead:
        return
    yield from map(_paired_align_case, covering(t))
    x = distinct(2, 2, 6, 7)
    yield Draft("max_between_pixels", x, values(boxes), batches, mode="max", special=True, **grid)
    yield Draft("max_of_negatives", integers(-99, -1, 2, 2, 6, 7), on_pixels, batches, mode="max", special=True, **grid)
    yield Draft("beyond_the_image", x, values([[-3, -2, 4, 3], [3, 2, 10, 9]]), batches, special=True, **grid)
    tiny = values([[2, 2, 2.5, 2.25], [3.25, 1, 3.5, 1.5]])
    yield Draft("within_a_pixel", x, tiny, batches, special=t.version < 16, **grid)
    yield Draft("tail", small(2, 19, 6, 7), values(boxes), batches, **grid)
    yield Draft("no_regions", x, small(0, 4), ints([]).fed(), **grid)
    yield Draft("reshaped", x, values(boxes), batches, **grid).then(small(3, 1, 8, 6), values(boxes[1:]), ints([2]))


_ROI_ALIGN_FACTORS: list[Part] = [
    ranks(4, 4),
    one_of("mode", "avg", "max"),
    one_of("coordinate_transformation_mode", "half_pixel", "output_half_pixel"),
    classes("sampling_ratio", (0, 1, 2), lambda ratio: min(ratio, 2)),
]


DECLARATIONS = [
    Operator(
        "RoiAlign",
        roi_align,
        interpolation.INTERPOLATED,
        align_cases,
        also=(16,),
        factors=_ROI_ALIGN_FACTORS,
        shared_axes="_ channels? *space!, regions _, regions",
    )
]
