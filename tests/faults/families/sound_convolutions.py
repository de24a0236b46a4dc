"""Sound ways to convolve: im2col, Winograd, FFT, and the transposed and causal forms."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from faults.call import Call
from faults.common import FLOAT
from faults.declare import sound
from faults.families.sound_steps import (
    Binary,
    Conversion,
    at_least_float32,
    by_channel,
    padded_inputs,
    rounded_once,
    running_matmul,
    running_total,
    sigmoid,
    sigmoid_by_tanh,
    unchanged,
)
from onnx_conform.operators.windows.convolutions import transposed_windows
from onnx_conform.operators.windows.sliding_windows import Windows, sliding, trial_node
from onnx_conform.values.tensors import Array

WINOGRAD_POINTS = (0, 1, -1, 2, -2)


def windows_of(c: Call, image: Sequence[int], kernel: Sequence[int]) -> Windows:
    return sliding(trial_node(c.op, c.version, c.attributes), image, kernel)


def filtered(columns: Array, w: Array, group: int, multiply: Binary = np.matmul) -> Array:
    """From [batch, channel, tap, *shape] to [batch, feature, *shape]."""
    batch, shape, depth = len(columns), columns.shape[3:], math.prod(w.shape[1:])
    y = multiply(w.reshape(group, len(w) // group, depth), columns.reshape(batch, group, depth, math.prod(shape)))
    return y.reshape(batch, len(w), *shape)


def biased(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + by_channel(bias, y.ndim)


def conv_by_im2col(c: Call) -> Array:
    """The product is stored before a second kernel adds the bias."""
    x, w = padded_inputs(c, 2, at_least_float32)
    y = filtered(windows_of(c, x.shape[2:], w.shape[2:]).gather(x), w, c["group"])
    return biased(y.astype(c.x.dtype), c.input(2))


def mixed_channels(x: Array, w: Array, group: int) -> Array:
    """In a transformed domain only the sum over channels is left. `w` broadcasts along the other axes of `x`."""
    images = x.reshape(len(x), group, 1, w.shape[1], *x.shape[2:])
    products = images * w.reshape(group, len(w) // group, *w.shape[1:])
    return running_total(products, 3).reshape(len(x), len(w), *x.shape[2:])


def conv_by_fft(c: Call) -> Array:
    x, w, bias = padded_inputs(c, 3, at_least_float32)
    axes, spatial = windows_of(c, x.shape[2:], w.shape[2:]).axes, tuple(range(2, x.ndim))
    x = np.pad(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)])
    dilated = np.zeros((*w.shape[:2], *(axis.extent for axis in axes)), w.dtype)
    dilated[:, :, *(slice(None, None, axis.dilation) for axis in axes)] = w
    image, filters = (np.fft.rfftn(each, x.shape[2:], spatial) for each in (x, dilated))
    y = np.fft.irfftn(mixed_channels(image, filters.conj(), c["group"]), x.shape[2:], spatial)
    return biased(y[:, :, *(slice(0, axis.windows * axis.stride, axis.stride) for axis in axes)], bias)


@cache
def winograd_matrices(tile: int, kernel: int) -> tuple[Array, Array, Array]:
    """Toom-Cook's transforms of the input, the filter and the output. The last point is infinity."""
    points = np.array(WINOGRAD_POINTS[: tile - 1], float)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # This leaves whole numbers in the input's transform, and the fractions in the filter's.
    scales = np.append((points[:, None] - points + np.eye(tile - 1)).prod(1), 1)[:, None]
    of_input = np.rint(np.linalg.inv(evaluation(tile)).T * scales)
    return of_input, evaluation(kernel) / scales, evaluation(tile - kernel + 1).T


def transformed(matrix: Array, x: Array, axis: int) -> Array:
    return np.moveaxis(running_total(np.moveaxis(x, axis, -1)[..., None, :] * matrix.astype(x.dtype)), -1, axis)


def winograd_tile(c: Call) -> int:
    """For a kernel of 3, F(2, 3) in 16 bits and F(4, 3) in more."""
    return 4 if c.x.itemsize == 2 else 6


def conv_by_winograd(c: Call) -> Array:
    """Each spatial axis becomes two: the tile, and the place within it."""
    x, w, tile = c.x, c.y, winograd_tile(c)
    axes = windows_of(c, x.shape[2:], w.shape[2:]).axes
    for at, axis in reversed(list(enumerate(axes, 2))):
        of_input, of_filter, _ = winograd_matrices(tile, axis.kernel)
        starts = np.arange(0, axis.windows, tile - axis.kernel + 1)
        widths = [(axis.before, axis.after + tile) if other == at else (0, 0) for other in range(x.ndim)]
        x = transformed(of_input, np.pad(x, widths).take(starts[:, None] + np.arange(tile), at), at + 1)
        w = np.expand_dims(transformed(of_filter, w, at), at)
    y = mixed_channels(x, w, c["group"])
    for at, axis in enumerate(axes, 2):
        y = transformed(winograd_matrices(tile, axis.kernel)[2], y, at + 1)
        y = y.reshape(*y.shape[:at], -1, *y.shape[at + 2 :]).take(range(axis.windows), at)
    return biased(y, c.input(2))


def suits_winograd(c: Call) -> bool:
    is_dense = all(step == 1 for step in [*(c["strides"] or []), *(c["dilations"] or [])])
    return is_dense and c.x.size > 0 and 1 < max(c.y.shape[2:]) < winograd_tile(c)


def conv_transpose(c: Call, working: Conversion, multiply: Binary) -> Array:
    """A matrix product gives the columns, and col2im adds them up."""
    x, w, bias = padded_inputs(c, 3, working)
    windows = transposed_windows(trial_node(c.op, c.version, c.attributes), x.shape[2:], w.shape[2:])
    group, channels = c["group"], len(w) // c["group"]
    filters = w.reshape(group, channels, w.shape[1] * windows.taps).swapaxes(1, 2)
    columns = multiply(filters, x.reshape(len(x), group, channels, math.prod(x.shape[2:])))
    y = windows.scatter(columns.reshape(len(x), group * w.shape[1], windows.taps, *x.shape[2:]))
    return biased(y, bias).astype(c.x.dtype)


def col2im(c: Call, working: Conversion) -> Array:
    windows = windows_of(c, c.y.tolist(), c.inputs[2].tolist())
    columns = working(c.x).reshape(len(c.x), c.x.shape[1] // windows.taps, windows.taps, *windows.shape)
    return windows.scatter(columns).astype(c.x.dtype)


def causal_conv(c: Call, working: Conversion, gate: Conversion) -> tuple[Array, Array]:
    """The accumulator starts at the bias."""
    x, w, bias, past = padded_inputs(c, 4, working)
    dilation, length, kernel = c["dilation"] or 1, x.shape[2], w.shape[2]
    if past is None:
        past = np.zeros((*x.shape[:2], (kernel - 1) * dilation), x.dtype)
    samples = np.concatenate([past, x], 2)
    z = biased(np.zeros_like(x), bias)
    for tap in range(kernel):
        z = z + w[:, :, tap] * samples[:, :, tap * dilation : tap * dilation + length]
    y = z if c["activation"] == "none" else z * gate(z)
    return y.astype(c.x.dtype), samples[:, :, length:].astype(c.x.dtype)


sound("conv-im2col-in-float32", "Conv", conv_by_im2col)
sound("conv-fft-in-float32", "Conv", rounded_once(conv_by_fft), lambda c: c.x.size and max(c.y.shape[2:]) > 1)
sound("conv-native-winograd", "Conv", conv_by_winograd, suits_winograd)
sound("conv-transpose-native-col2im", "ConvTranspose", lambda c: conv_transpose(c, unchanged, running_matmul))
sound("conv-transpose-in-float32", "ConvTranspose", lambda c: conv_transpose(c, at_least_float32, np.matmul))
sound("col2im-native", "Col2Im", lambda c: col2im(c, unchanged), lambda c: c.x.dtype.kind not in "OU")
sound("col2im-in-float32", "Col2Im", lambda c: col2im(c, at_least_float32), lambda c: FLOAT(c) and c.x.itemsize == 2)
sound("causal-conv-native", "CausalConvWithState", lambda c: causal_conv(c, unchanged, sigmoid))
sound("causal-conv-in-float32", "CausalConvWithState", lambda c: causal_conv(c, at_least_float32, sigmoid_by_tanh))
