"""Sound ways to sample an image between its pixels: GridSample, AffineGrid, RoiAlign and DeformConv."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_convolutions import biased, filtered, windows_of
from faults.families.sound_interpolation import (
    Taps,
    clamped,
    cubic_taps,
    is_real,
    linear_taps,
    single_tap,
    stored_like,
    zero_outside,
)
from faults.families.sound_steps import (
    Conversion,
    as_floats,
    at_least_float32,
    constant,
    in_float64,
    padded_inputs,
    running_matmul,
    running_total,
    unchanged,
)
from onnx_conform.values.tensors import Array

GRID_SAMPLE_CUBIC = -0.75


def sampled(x: Array, taps_by_axis: Sequence[Taps]) -> Array:
    """From [batch, channel, *image] and taps of [batch, point, tap] to [batch, channel, point].

    The axes' weights are multiplied first, so there is one sum over all the corners.
    """
    batch, points, _ = taps_by_axis[0].indices.shape
    places, weights = np.zeros((batch, points, 1), np.int64), np.ones((batch, points, 1), x.dtype)
    for length, taps in zip(x.shape[2:], taps_by_axis, strict=True):
        shape = batch, points, places.shape[2] * taps.indices.shape[2]
        places = (places[..., None] * length + taps.indices[:, :, None]).reshape(shape)
        weights = (weights[..., None] * constant(taps.weights, x)[:, :, None]).reshape(shape)
    planes = x.reshape(*x.shape[:2], 1, math.prod(x.shape[2:]))
    return running_total(np.take_along_axis(planes, places[:, None], 3) * weights[:, None])


def shifted_then_scaled(grid: Array, length: int, align_corners: bool) -> Array:
    one, two = constant(1, grid), constant(2, grid)
    if align_corners:
        return (grid + one) / two * constant(length - 1, grid)
    return ((grid + one) * constant(length, grid) - one) / two


def scaled_then_shifted(grid: Array, length: int, align_corners: bool) -> Array:
    return grid * constant((length - align_corners) / 2, grid) + constant((length - 1) / 2, grid)


def brought_inside(c: Call, at: Array, length: int) -> Array:
    if c["padding_mode"] == "reflection" and length > 1:
        low, span = (constant(each, at) for each in ((0, length - 1) if c["align_corners"] else (-0.5, length)))
        travelled = np.fmod(np.abs(at - low), span + span)
        at = low + np.minimum(travelled, span + span - travelled)
    return np.minimum(np.maximum(at, constant(0, at)), constant(length - 1, at))


def grid_taps(c: Call, at: Array, length: int) -> Taps:
    """As in PyTorch, padding moves the taps of a cubic, but the coordinate of the other modes."""
    pads_with_zeros = c["padding_mode"] == "zeros"
    if c["mode"] in ("cubic", "bicubic"):
        taps = cubic_taps(at, GRID_SAMPLE_CUBIC)
        if not pads_with_zeros:
            taps = Taps(brought_inside(c, taps.indices.astype(float), length).astype(np.int64), taps.weights)
    else:
        at = at if pads_with_zeros else brought_inside(c, at, length)
        taps = single_tap(np.rint(at)) if c["mode"] == "nearest" else linear_taps(at)
    return zero_outside(taps, length)


def grid_sample(c: Call, working: Conversion, to_pixels: Callable[[Array, int, bool], Array]) -> Array:
    """As the text says, integers are sampled as floats and cast at the end."""
    x, grid = as_floats(c.x, working), working(c.y)
    points = grid.reshape(len(grid), math.prod(grid.shape[1:-1]), grid.shape[-1])
    taps = [
        grid_taps(c, to_pixels(points[..., -1 - axis], length, c["align_corners"]), length)
        for axis, length in enumerate(x.shape[2:])
    ]
    return stored_like(c.x, sampled(x, taps)).reshape(*x.shape[:2], *grid.shape[1:-1])


def positions_by_step(length: int, align_corners: bool, like: Array) -> Array:
    step = constant(2 / max(length - align_corners, 1), like)
    first = constant(-1, like) if align_corners else constant(-1, like) + step / constant(2, like)
    return first + constant(np.arange(length), like) * step


def positions_by_shrinking(length: int, align_corners: bool, like: Array) -> Array:
    corners = np.linspace(constant(-1, like), constant(1, like), length, dtype=like.dtype)
    return corners if align_corners else corners * (length - 1) / length


def affine_grid(c: Call, working: Conversion, positions: Callable[[int, bool, Array], Array]) -> Array:
    theta, image = working(c.x), c.y.tolist()[2:]
    along_axes = np.meshgrid(*(positions(length, c["align_corners"], theta) for length in image), indexing="ij")
    points = np.stack([*along_axes[::-1], np.ones(image, theta.dtype)], -1).reshape(-1, len(image) + 1)
    return running_matmul(points, theta.swapaxes(1, 2)).reshape(len(theta), *image, len(image)).astype(c.x.dtype)


def bin_samples(c: Call, ends: Array, bins: int) -> Array:
    """The coordinates along one axis, as [bin, sample]."""
    is_shifted = c["coordinate_transformation_mode"] == "half_pixel"
    start, end = ends * constant(c["spatial_scale"], ends) - constant(0.5 * is_shifted, ends)
    extent = end - start if is_shifted else max(end - start, constant(1, ends))
    width = extent / constant(bins, ends)
    count = c["sampling_ratio"] or max(math.ceil(width), 1)
    within = constant(np.arange(count) + 0.5, ends) * width / constant(count, ends)
    return start + constant(np.arange(bins), ends)[:, None] * width + within


def pooled_region(c: Call, image: Array, roi: Array) -> Array:
    rows, columns = bin_samples(c, roi[1::2], c["output_height"]), bin_samples(c, roi[::2], c["output_width"])
    points = np.broadcast_arrays(rows[:, None, :, None], columns[:, None, :])
    taps = [clamped(linear_taps(at.reshape(1, -1)), length) for at, length in zip(points, image.shape[1:])]
    samples = sampled(image[None], taps).reshape(len(image), len(rows), len(columns), rows.shape[1] * columns.shape[1])
    return samples.max(-1) if c["mode"] == "max" else running_total(samples) * constant(1 / samples.shape[-1], image)


def roi_align(c: Call, working: Conversion) -> Array:
    x, rois, batches = padded_inputs(c, 3, working)
    regions = [pooled_region(c, x[batch], roi) for batch, roi in zip(batches, rois)]
    return np.array(regions, c.x.dtype).reshape(len(rois), x.shape[1], c["output_height"], c["output_width"])


def deform_conv(c: Call, working: Conversion) -> Array:
    """Deformable im2col, with each group of offsets as an image of its own."""
    x, w, offsets, bias, mask = padded_inputs(c, 5, working)
    windows, images = windows_of(c, x.shape[2:], w.shape[2:]), len(x) * c["offset_group"]
    points = windows.taps * math.prod(windows.shape)
    offsets = offsets.reshape(images, windows.taps, x.ndim - 2, *windows.shape)
    taps = [
        zero_outside(linear_taps((constant(regular, x) + offsets[:, :, axis]).reshape(images, points)), length)
        for axis, (regular, length) in enumerate(zip(windows.coordinates, x.shape[2:]))
    ]
    columns = sampled(x.reshape(images, x.shape[1] // c["offset_group"], *x.shape[2:]), taps)
    if mask is not None:
        columns = columns * mask.reshape(images, 1, points)
    columns = columns.reshape(*x.shape[:2], windows.taps, *windows.shape)
    return biased(filtered(columns, w, c["group"], running_matmul), bias).astype(c.x.dtype)


for name, working, to_pixels, positions in (
    ("native", unchanged, shifted_then_scaled, positions_by_step),
    ("in-float32", at_least_float32, scaled_then_shifted, positions_by_shrinking),
):
    sound(f"grid-sample-{name}", "GridSample", partial(grid_sample, working=working, to_pixels=to_pixels), is_real)
    sound(f"affine-grid-{name}", "AffineGrid", partial(affine_grid, working=working, positions=positions))
sound("roi-align-native", "RoiAlign", partial(roi_align, working=unchanged))
sound("roi-align-in-float64", "RoiAlign", partial(roi_align, working=in_float64))
sound("deform-conv-native", "DeformConv", partial(deform_conv, working=unchanged))
sound("deform-conv-in-float64", "DeformConv", partial(deform_conv, working=in_float64))
