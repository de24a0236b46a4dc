"""RoiAlign, MaxRoiPool and NonMaxSuppression."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from onnx_conform.bounds import formats, sums
from onnx_conform.bounds.choices import extreme, spreading
from onnx_conform.bounds.rules import EXACT
from onnx_conform.bounds.val import Val, stack
from onnx_conform.operators.combinations import label, pairwise
from onnx_conform.operators.covering import covering
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.images import interpolation
from onnx_conform.operators.inputs import Input, Random, distinct, integers, ints, signed, small, uniform, values
from onnx_conform.operators.node import Node, within_limit
from onnx_conform.values import dtypes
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


def _pooled(image: Val, corners: Array, shape: list[int], end_included: bool) -> Val:
    def spans(start: int, end: int, bins: int) -> list[slice]:
        extent = max(end - start + end_included, 1)
        ends = [(start + at * extent // bins, start - (-(at + 1) * extent // bins)) for at in range(bins)]
        return [slice(max(low, 0), max(high, 0)) for low, high in ends]

    left, top, right, bottom = map(int, np.floor(corners + 0.5))
    cells = [image[:, y, x] for y, x in product(spans(top, bottom, shape[0]), spans(left, right, shape[1]))]
    nothing = Val.of(image.dtype, np.zeros(image.shape[0]))
    return stack([extreme(c, (1, 2), keep=False) if c.size else nothing for c in cells], 1).reshape(-1, *shape)


def max_roi_pool(node: Node, x: Val, rois: Val) -> Val:
    """Fast R-CNN's bins. The text gives none, so a result binds only if the far corner's pixel does not matter."""
    regions = []
    for batch, *box in np.nan_to_num(node.exact(rois).floats, posinf=0, neginf=0):
        corners = np.array(box) * node.spatial_scale
        extents = corners[2:] - corners[:2] + 1
        node.silent("how a corner is rounded", corners % 1 != 0)
        node.silent("what lies beyond the image", (corners < 0) | (corners >= x.shape[:1:-1] * 2) | (extents.min() < 1))
        node.silent("how a region is cut into uneven bins", extents[::-1] % node.pooled_shape != 0)
        closed, half_open = (_pooled(x[int(batch)], corners, node.pooled_shape, included) for included in (True, False))
        # Inexact pixels can be told apart only by where they are, not by their ends.
        differs = (closed.low != half_open.low) | (closed.high != half_open.high) | (closed.spread > 0)
        node.silent("whether a region includes its far corner", differs)
        regions.append(closed)
    return stack(regions) if regions else Val.of(x.dtype, np.zeros((0, x.shape[1], *node.pooled_shape)))


def _peaks(batch: int, channels: int, offset: int = 0) -> Input:
    """Images of 9 by 12 in which each block of 3 by 3 is largest at its centre."""
    centres = np.outer(np.arange(9) % 3 == 1, np.arange(12) % 3 == 1)
    return integers(1, 60, batch, channels, 9, 12).changed(lambda x: x + 60 * centres + offset)


def pool_cases(t: Target) -> Iterator[Draft]:
    rois = np.array([[1, 0, 0, 8, 5], [0, 3, 3, 11, 8]])
    yield Draft("default", _peaks(2, 2), values(rois), pooled_shape=[2, 3])
    for shape, scale in (([1, 1], 0.5), ([2, 1], 0.25), ([1, 3], 2)):
        scaled = values(rois / [1, *[scale] * 4]).constant(scale == 2)
        yield Draft(
            f"shape_{label(shape)}_scale_{label(scale)}", _peaks(2, 2), scaled, pooled_shape=shape, spatial_scale=scale
        )
    yield Draft("negative", _peaks(2, 2, -200), values(rois), pooled_shape=[2, 3])
    if not t.is_lead:
        return
    for s in covering(t):
        shape, scale = {"one": [1, 1], "square": [2, 2], "oblong": [1, 2]}[s.pooled_shape], 1 / (1 + s.spatial_scale)
        scaled = values(np.array([[1, 0, 3, 11, 8], [0, 3, 0, 8, 5]]) / [1, *[scale] * 4])
        yield Draft(s.name, _peaks(2, 2), scaled, pooled_shape=shape, spatial_scale=scale)
    yield Draft("tail", _peaks(2, 19), values(rois), pooled_shape=[2, 3])
    yield Draft("no_regions", _peaks(1, 2), small(0, 5), pooled_shape=[2, 3])
    yield Draft("reshaped", _peaks(2, 2), values(rois), pooled_shape=[2, 3]).then(_peaks(1, 3), values(rois[1:]))
    for name, box in (
        ("far_corner", [0, 0, 5, 3]),
        ("uneven_bins", [1, 1, 7, 5]),
        ("fractional_corners", [0.5, 1.25, 6.5, 4.75]),
        ("beyond_the_image", [6, 4, 20, 16]),
    ):
        yield Draft(name, distinct(1, 2, 9, 12), values([[0, *box]]), pooled_shape=[2, 3], special=True)


def _overlaps(node: Node, boxes: Array) -> tuple[Array, Array]:
    """Intersection over union of each pair, and how far off float32 may have it."""
    first, second = boxes[:, :2], boxes[:, 2:]
    if node.center_point_box:
        node.disputed("a negative width has no stated meaning", second < 0)
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    sides = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
    shared, areas = np.maximum(sides, 0).prod(-1), (high - low).prod(-1)
    union = areas[:, None] + areas - shared
    overlap, size = shared / union, np.abs(boxes).max(initial=0)
    is_exact = np.all(boxes * 4 % 1 == 0) and size <= 256
    rounding = 64 * formats.unit_roundoff(dtypes.F32) * (overlap if is_exact else size * size / union)
    is_apart = (sides < -size * 2.0**-20).any(-1)
    return overlap, np.where(is_apart | (is_exact & interpolation.is_short(overlap)), 0, rounding)


def non_max_suppression(node: Node, boxes: Val, scores: Val, *limits: Val | None) -> Val:
    """Its doubts are disputes, as each leaves the output's shape open too."""
    given = [None if limit is None else limit.item() for limit in (*limits, None, None, None)]
    most, threshold, least_score = given[0] or 0, given[1] or 0, -np.inf if given[2] is None else given[2]
    selected = []
    for batch, classes in enumerate(scores.certain().floats):
        overlap, slack = _overlaps(node, boxes.certain().floats[batch])
        for category, row in enumerate(classes):
            node.disputed("a score equal to the threshold is neither removed nor said to stay", row == least_score)
            waiting = np.array([at for at in np.argsort(-row, kind="stable") if row[at] >= least_score], np.int64)
            for _ in range(min(most, len(waiting))):
                if not waiting.size:
                    break
                best, waiting = waiting[0], waiting[1:]
                selected.append([batch, category, best])
                node.disputed("either of equal scores may come first", row[waiting] == row[best])
                node.disputed("two boxes without area overlap by 0 / 0", np.isnan(overlap[best, waiting]))
                is_close = np.abs(overlap[best, waiting] - threshold) < slack[best, waiting]
                node.disputed("rounding decides whether a box is suppressed", is_close)
                waiting = waiting[~(overlap[best, waiting].astype(np.float32) > threshold)]
    return Val.of(dtypes.I64, np.reshape(selected, (-1, 3)))


def _boxes(batch: int, count: int, layout: str = "corners", span: int = 6) -> Input:
    def draw(random: Random, dtype: Any) -> Array:
        low, sides = random.randint(-span, span, (batch, count, 2)) / 2, random.randint(2, 7, (batch, count, 2))
        if layout == "centres":
            return np.concatenate([low, sides], -1)
        flips = random.randint(0, 1 + (layout == "flipped"), low.shape)
        return np.concatenate([low + sides * flips, low + sides * (1 - flips)], -1)

    return Input(draw)


def suppression_cases(t: Target) -> Iterator[Draft]:
    def limits(most: int, *thresholds: float | None, fed: bool = False) -> list[Input | None]:
        given = [ints(most), *(None if number is None else values(number) for number in thresholds)]
        return [x and x.constant(not fed) for x in given]

    yield Draft("ordinary", _boxes(2, 9), distinct(2, 3, 9), *limits(4, 0.25, -9.5))
    for s in pairwise(
        layout=("corners", "flipped", "centres"),
        most=(1, 3, 2**63 - 1),
        iou=(None, 0.125, 0.5, 1),
        score=(None, -7.5, 2.5),
        fed=(False, True),
    ):
        given = limits(s.most, s.iou, s.score, fed=s.fed)
        yield Draft(
            s.name, _boxes(2, 12, s.layout), distinct(2, 2, 12), *given, center_point_box=int(s.layout == "centres")
        )
    for s in covering(t):
        most, *thresholds = limits(5, 0.25 if s.iou_threshold else None, 2.5 if s.score_threshold else None)
        boxes = _boxes(2, 12, "centres" if s.center_point_box else "corners")
        given = [most if s.max_output_boxes_per_class else None, *thresholds]
        yield Draft(s.name, boxes, distinct(2, 2, 12), *given, center_point_box=s.center_point_box)
    falling = values([[[0.75, 0.5, 0.25]]])
    apart = values([[[0, 0, 1, 1], [0, 2, 1, 3], [0, 4, 1, 5]]])
    for name, rows, threshold in (
        ("iou_equal_to_threshold", [[0, 0, 2, 2], [0, 0, 2, 1], [0, 0, 2, 1.5]], 0.5),
        ("touching", [[0, 0, 1, 1], [0, 1, 1, 2], [1, 1, 2, 2]], 0),
        ("apart_on_both_axes", [[0, 0, 1, 1], [2, 2, 3, 3], [-2, -2, -1, -1]], 0.125),
        ("suppressed_box_suppresses_none", [[0, 0, 1, 4], [0, 2, 1, 6], [0, 4, 1, 8]], 0.25),
        ("identical_at_threshold_1", [[0, 0, 1, 1]] * 3, 1),
        ("one_without_area", [[0, 0, 2, 2], [1, 1, 1, 1], [0, 0, 2, 1.5]], 0.5),
    ):
        yield Draft(name, values([rows]), falling, *limits(3, threshold), core=name.startswith("iou"))
    yield Draft("score_equal_to_threshold", apart, falling, *limits(3, 0.5, 0.5), special=True)
    yield Draft("all_below_threshold", apart, falling, *limits(3, 0.5, 1))
    yield Draft("no_limit_given", apart, falling)
    yield Draft("limit_0", apart, falling, *limits(0, 0.5))
    yield Draft("only_limit_given", _boxes(1, 9), distinct(1, 2, 9), *limits(9))
    yield Draft("equal_scores", apart, values([[[0.5, 0.5, 0.5]]]), *limits(2, 0.5), special=True)
    yield Draft("none_with_area", values(np.ones((1, 3, 4))), falling, *limits(3, 0.5), special=True)
    yield Draft("no_boxes", _boxes(1, 0), distinct(1, 2, 0), *limits(3, 0.5))
    yield Draft("many", _boxes(1, 131, span=20), distinct(1, 2, 131), *limits(200, 0.25))
    yield Draft("normalised", uniform(0, 1, 1, 19, 4), uniform(0, 1, 1, 2, 19), *limits(19, 0.3, 0.1))
    yield Draft("reshaped", _boxes(1, 5), distinct(1, 2, 5), *limits(3, 0.25, fed=True)).then(
        _boxes(2, 11), distinct(2, 1, 11), *limits(7, 0.125)
    )


DECLARATIONS = [
    Operator("RoiAlign", roi_align, interpolation.INTERPOLATED, align_cases, also=(16,)),
    Operator("MaxRoiPool", max_roi_pool, EXACT, pool_cases, also=(1,)),
    Operator("NonMaxSuppression", non_max_suppression, EXACT, suppression_cases),
]
