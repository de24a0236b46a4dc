"""MaxRoiPool."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from onnx_conform.bounds.choices import extreme
from onnx_conform.bounds.rules import EXACT
from onnx_conform.bounds.val import Val, stack
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.factors import classes, ranks
from onnx_conform.operators.inputs import Input, distinct, integers, small, values
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering, label
from onnx_conform.values.tensors import Array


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


def _bins(shape: list[int]) -> str:
    return "one" if set(shape) == {1} else "square" if len(set(shape)) == 1 else "oblong"


DECLARATIONS = [
    Operator(
        "MaxRoiPool",
        max_roi_pool,
        EXACT,
        pool_cases,
        also=(1,),
        factors=[ranks(4, 4), classes("pooled_shape", ("one", "square", "oblong"), _bins)],
        shared_axes="_ channels? *space!, regions _",
    )
]
