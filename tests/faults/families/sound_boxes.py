"""Sound ways to suppress overlapping boxes, and to pool over one."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_steps import at_least_float32
from onnx_conform.values.tensors import Array

# From the areas of the intersection and the union, and the threshold.
Exceeds = Callable[[Array, Array, Array], Array]


def by_quotient(shared: Array, union: Array, threshold: Array) -> Array:
    return shared / union > threshold


def by_product(shared: Array, union: Array, threshold: Array) -> Array:
    return shared > threshold * union


def overlaps(c: Call, boxes: Array, exceeds: Exceeds) -> Array:
    """For each pair of boxes, whether one suppresses the other."""
    first, second = boxes[:, :2], boxes[:, 2:]
    if c["center_point_box"]:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    areas = (high - low).prod(1)
    shared = np.maximum(np.minimum(high[:, None], high) - np.maximum(low[:, None], low), 0).prod(2)
    threshold = np.zeros((), np.float32) if c.input(3) is None else c.inputs[3].reshape(())
    return exceeds(shared, areas[:, None] + areas - shared, threshold)


def non_max_suppression(c: Call, exceeds: Exceeds) -> Array:
    most = 0 if c.input(2) is None else c.inputs[2].item()
    least_score = -np.inf if c.input(4) is None else c.inputs[4].item()
    selected = []
    for batch, boxes in enumerate(c.x):
        suppresses = overlaps(c, boxes, exceeds)
        for label, scores in enumerate(c.y[batch]):
            kept: list[int] = []
            for box in np.argsort(-scores, kind="stable"):
                if len(kept) < most and scores[box] >= least_score and not suppresses[box, kept].any():
                    kept.append(box)
            selected += [(batch, label, box) for box in kept]
    return np.array(selected, np.int64).reshape(-1, 3)


def bin_spans(first: int, last: int, bins: int) -> list[slice]:
    """As in Caffe, the edges are multiples of a float32 bin size, rounded outwards."""
    edges = np.arange(bins + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / np.float32(bins))
    starts, stops = (np.maximum(first + ends.astype(int), 0) for ends in (np.floor(edges[:-1]), np.ceil(edges[1:])))
    return list(map(slice, starts, stops))


def max_roi_pool(c: Call) -> Array:
    height, width = c["pooled_shape"]
    y = np.zeros((len(c.y), c.x.shape[1], height, width), c.x.dtype)
    for region, roi in zip(y, at_least_float32(c.y)):
        left, top, right, bottom = np.rint(roi[1:] * c["spatial_scale"]).astype(int).tolist()
        bins = product(enumerate(bin_spans(top, bottom, height)), enumerate(bin_spans(left, right, width)))
        for (row, rows), (column, columns) in bins:
            if (pixels := c.x[int(roi[0]), :, rows, columns]).size:
                region[:, row, column] = pixels.max((1, 2))
    return y


sound("suppression-by-quotient", "NonMaxSuppression", partial(non_max_suppression, exceeds=by_quotient))
sound("suppression-without-division", "NonMaxSuppression", partial(non_max_suppression, exceeds=by_product))
sound("max-roi-pool-float32-bins", "MaxRoiPool", max_roi_pool)
