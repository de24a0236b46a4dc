"""Cases of Resize that have every pair of its factors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_conform.operators.covering import covering
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.images.resizing import CROP
from onnx_conform.operators.inputs import distinct, ints, small, values
from onnx_conform.values import dtypes

# Lengths before and after, from the last axis. Each scale is a binary fraction, and so is each step of align_corners.
LENGTHS = {"up": [(6, 9), (2, 5), (4, 5)], "down": [(4, 3), (8, 5), (6, 3)], "mixed": [(3, 9), (8, 3), (2, 3)]}
_WITH_ONE_SCALE = {"up": [(6, 9), *[(2, 3)] * 4], "down": [(12, 9), *[(4, 3)] * 4]}
# Regions, from the last axis. The last one reaches outside the input. Those for scales have length 1, as the text
# and shape inference agree on no other.
_REGIONS = {"sizes": [(-0.25, 0.75), (0.25, 0.75), (0.5, 1)], "scales": [(-0.25, 0.75), (0, 1), (0.25, 1.25)]}


def _is_rarely_run(rank: int, mode: str, axes: str, keep_aspect_ratio_policy: str) -> bool:
    """Backends interpolate over the last two or three axes, and cubically only over an image."""
    scales_every_axis = keep_aspect_ratio_policy != "stretch" and axes == "absent"
    has_rare_rank = rank not in {"linear": (2, 3, 4, 5), "cubic": (2, 4)}.get(mode, (rank,))
    return has_rare_rank or (mode != "nearest" and rank > 2 and scales_every_axis)


def _has_needless_filter(mode: str, antialias: int, exclude_outside: int) -> bool:
    """Some backends refuse these."""
    return bool(antialias or exclude_outside) if mode == "nearest" else mode == "linear" and exclude_outside > antialias


def _draft(s: Any) -> Draft:
    keeps_aspect = s.keep_aspect_ratio_policy != "stretch"
    count = 1 if s.axes == "one" else s.rank if keeps_aspect and s.axes == "absent" else min(s.rank, 2 + (s.rank == 5))
    changed = range(s.rank - 1, s.rank - 1 - count, -1)
    shape, sizes, regions = np.full(s.rank, 2), np.full(s.rank, 2), np.array([[0.0] * s.rank, [1.0] * s.rank])
    for axis, lengths in zip(changed, (_WITH_ONE_SCALE if keeps_aspect else LENGTHS)[s.direction]):
        shape[axis], sizes[axis] = lengths
    for axis, ends in zip(changed, _REGIONS[s.by]):
        regions[:, axis] = ends
    scales = sizes / shape
    # Each of these transforms is half_pixel, but for such a length.
    if s.transform == "half_pixel_symmetric":
        scales[-1] = (sizes[-1] + 0.4) / shape[-1]
    if s.transform == "pytorch_half_pixel" and s.direction != "up" and count > 1 and not keeps_aspect:
        sizes[-2], scales[-2] = 1, 1 / shape[-2]
    if keeps_aspect:
        sizes[:-1] += 2 if s.keep_aspect_ratio_policy == "not_larger" else -2
    listed = list(range(s.rank)) if s.axes == "absent" else sorted(changed, reverse=s.axes_unsorted)
    axes = [axis - s.rank * (s.axes_negative and axis == s.rank - 1) for axis in listed]
    roi = values(regions[:, listed].ravel()).of(dtypes.F32).constant() if s.roi else None
    target = [values(scales[listed]).of(dtypes.F32).constant()] if s.by == "scales" else [None, ints(sizes[listed])]
    return Draft(
        s.name,
        distinct(*shape) if s.mode == "nearest" else small(*shape, limit=8),
        roi,
        *target,
        mode=s.mode,
        coordinate_transformation_mode=s.transform,
        axes=None if s.axes == "absent" else axes,
        nearest_mode=s.nearest_mode,
        keep_aspect_ratio_policy=s.keep_aspect_ratio_policy,
        antialias=s.antialias,
        exclude_outside=s.exclude_outside,
        cubic_coeff_a=-0.5 if s.cubic_coeff_a else None,
        extrapolation_value=11 if s.extrapolation_value else None,
        special=s.mode == "nearest" or s.transform == CROP,  # an element may lie on a tie, or before the first
    )


def paired_cases(t: Target) -> Iterator[Draft]:
    return map(_draft, covering(t, _is_rarely_run, _has_needless_filter))
