"""Sound ways to normalise."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_steps import (
    Binary,
    Conversion,
    at_least_float32,
    by_channel,
    constant,
    numpy_type,
    padded_inputs,
    rounded_once,
    running_total,
    times_reciprocal,
    unchanged,
)
from onnx_conform.values.tensors import Array

# The mean and the variance of each row.
Moments = Callable[[Array], tuple[Array, Array]]


def row_mean(rows: Array) -> Array:
    return running_total(rows) / constant(rows.shape[-1], rows)


def two_pass(rows: Array) -> tuple[Array, Array]:
    mean = row_mean(rows)
    return mean, row_mean(np.square(rows - mean[..., None]))


def welford(rows: Array) -> tuple[Array, Array]:
    """Merges neighbouring runs in a tree, by Chan's update, as a GPU does."""
    width = 1 << max(rows.shape[-1] - 1, 0).bit_length()
    mean, squares = np.zeros((2, *rows.shape[:-1], width), rows.dtype)
    mean[..., : rows.shape[-1]] = rows
    count = constant(np.arange(width) < rows.shape[-1], rows)
    while len(count) > 1:
        merged = count[::2] + count[1::2]
        share, gap = count[1::2] / np.maximum(merged, 1), mean[..., 1::2] - mean[..., ::2]
        squares = squares[..., ::2] + squares[..., 1::2] + gap * share * gap * count[::2]
        mean, count = mean[..., ::2] + gap * share, merged
    return mean[..., 0], squares[..., 0] / count


def moments_over(x: Array, axes: Iterable[int], moments: Moments) -> tuple[Array, Array]:
    """The reduced axes are kept."""
    axes = sorted({axis % x.ndim for axis in axes})
    shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(shape), math.prod(x.shape[a] for a in axes))
    mean, variance = moments(rows)
    return mean.reshape(shape), variance.reshape(shape)


def inverse_deviation(c: Call, variance: Array) -> Array:
    return np.reciprocal(np.sqrt(variance + constant(c["epsilon"], variance)))


def stashed(c: Call) -> Array:
    """The first input, in the type that the spec gives for the first stage."""
    return c.x.astype(numpy_type(c["stash_type"])) if c["stash_type"] else c.x


def trailing_axes(c: Call) -> range:
    return range(c["axis"] % c.x.ndim, c.x.ndim)


def layer_norm(c: Call, x: Array, moments: Moments, second_stage: Conversion) -> tuple[Array, ...]:
    _, scale, bias = padded_inputs(c, 3, second_stage)
    mean, variance = moments_over(x, trailing_axes(c), moments)
    inverse = inverse_deviation(c, variance)
    y = ((x - mean) * inverse).astype(scale.dtype) * scale
    statistics = (each.astype(numpy_type(c["stash_type"])) for each in (mean, inverse))
    return (y if bias is None else y + bias).astype(c.x.dtype), *statistics


def group_statistics(c: Call, x: Array, moments: Moments) -> tuple[Array, Array]:
    """The mean and the inverse deviation, for each instance and channel. InstanceNormalization has a group for each."""
    batch, channels = x.shape[:2]
    groups = c["num_groups"] or channels
    mean, variance = moments(x.reshape(batch, groups, math.prod(x.shape[1:]) // groups))
    shape = (batch, channels, *[1] * (x.ndim - 2))
    mean, variance = (np.repeat(each, channels // groups, 1).reshape(shape) for each in (mean, variance))
    return mean, inverse_deviation(c, variance)


def group_norm_in_stages(c: Call) -> Array:
    x = stashed(c)
    mean, inverse = group_statistics(c, x, two_pass)
    return ((x - mean) * inverse).astype(c.x.dtype) * by_channel(c.y, x.ndim) + by_channel(c.inputs[2], x.ndim)


def group_norm_folded(c: Call) -> Array:
    """One multiplication and one addition for each element."""
    x, scale, bias = padded_inputs(c, 3, at_least_float32)
    mean, inverse = group_statistics(c, x, welford)
    factor = inverse * by_channel(scale, x.ndim)
    return x * factor + (by_channel(bias, x.ndim) - mean * factor)


def batch_norm(c: Call, working: Conversion, moments: Moments) -> tuple[Array, ...]:
    x = working(c.x)
    # With spatial=0 the parameters have the shape of one instance.
    scale, bias, mean, variance = (
        each.reshape(each.shape + (1,) * (x.ndim - 1 - each.ndim)) for each in padded_inputs(c, 5, working)[1:]
    )
    running = []
    if c["training_mode"]:
        current = moments_over(at_least_float32(x), [axis for axis in range(x.ndim) if axis != 1], moments)
        for old, new in zip((mean, variance), current):
            blend = old.ravel() * constant(c["momentum"], old) + new.ravel() * constant(1 - c["momentum"], new)
            running.append(blend.astype(c.inputs[3].dtype))
        mean, variance = current
    y = (x - constant(mean, x)) * constant(inverse_deviation(c, variance), x) * constant(scale, x) + constant(bias, x)
    return y.astype(c.x.dtype), *running


def has_described_outputs(c: Call) -> bool:
    """Before version 14 the text does not say what the outputs of training hold."""
    return c.version >= 14 or c.output_count == 1


def mean_square(c: Call, x: Array) -> Array:
    return moments_over(x * x, trailing_axes(c), two_pass)[0]


def rms_norm_in_stages(c: Call) -> Array:
    x = stashed(c)
    return (x / np.sqrt(mean_square(c, x) + constant(c["epsilon"], x))).astype(c.y.dtype) * c.y


def rms_norm_fused(c: Call) -> Array:
    x = c.x.astype(np.result_type(at_least_float32(stashed(c)), at_least_float32(c.x)))
    return (x * (inverse_deviation(c, mean_square(c, x)) * at_least_float32(c.y))).astype(c.y.dtype)


def mean_variance_norm(c: Call, moments: Moments) -> Array:
    x = at_least_float32(c.x)
    mean, variance = moments_over(x, c["axes"] or range(x.ndim), moments)
    epsilon = 1e-9 if c["epsilon"] is None else c["epsilon"]  # the constant of the older function bodies
    return ((x - mean) * np.reciprocal(np.sqrt(variance) + epsilon)).astype(c.x.dtype)


def lp_norm(c: Call, working: Conversion, divide: Binary) -> Array:
    x = working(c.x)
    norm = running_total(np.abs(x), c["axis"]) if c["p"] == 1 else np.sqrt(running_total(x * x, c["axis"]))
    norm = np.expand_dims(norm, c["axis"])
    return np.where(norm == 0, norm, divide(x, norm)).astype(c.x.dtype)


def neighbouring_squares(c: Call, x: Array) -> Array:
    """[batch, channel, neighbour, ...], with zeros beyond the outermost channels."""
    before, after = (c["size"] - 1) // 2, c["size"] // 2
    squares = np.pad(x * x, [(0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)])
    return squares[:, np.arange(x.shape[1])[:, None] + np.arange(c["size"])]


def native_lrn(c: Call) -> Array:
    x = c.x
    base = constant(c["bias"], x) + constant(c["alpha"] / c["size"], x) * running_total(neighbouring_squares(c, x), 2)
    return x / base ** constant(c["beta"], x)


def lrn_by_logarithm(c: Call) -> Array:
    x = at_least_float32(c.x)
    base = c["bias"] + (neighbouring_squares(c, x) * (c["alpha"] / c["size"])).sum(2)
    return x * np.exp2(-c["beta"] * np.log2(base))


GROUPED = "GroupNormalization InstanceNormalization"
sound("layer-norm-in-stages", "LayerNormalization", lambda c: layer_norm(c, stashed(c), two_pass, unchanged))
sound(
    "layer-norm-welford-fused",
    "LayerNormalization",
    lambda c: layer_norm(c, at_least_float32(c.x), welford, at_least_float32),
)
sound("group-norm-in-stages", GROUPED, group_norm_in_stages)
sound("group-norm-welford-folded", GROUPED, rounded_once(group_norm_folded))
sound("batch-norm-native", "BatchNormalization", lambda c: batch_norm(c, unchanged, two_pass), has_described_outputs)
sound(
    "batch-norm-welford-in-float32",
    "BatchNormalization",
    lambda c: batch_norm(c, at_least_float32, welford),
    has_described_outputs,
)
sound("rms-norm-in-stages", "RMSNormalization", rms_norm_in_stages)
sound("rms-norm-fused", "RMSNormalization", rms_norm_fused)
sound("mean-variance-norm-two-pass", "MeanVarianceNormalization", lambda c: mean_variance_norm(c, two_pass))
sound("mean-variance-norm-welford", "MeanVarianceNormalization", lambda c: mean_variance_norm(c, welford))
sound("lp-norm-native", "LpNormalization", lambda c: lp_norm(c, unchanged, np.divide))
sound("lp-norm-by-reciprocal-in-float32", "LpNormalization", lambda c: lp_norm(c, at_least_float32, times_reciprocal))
sound("lrn-native", "LRN", native_lrn)
sound("lrn-by-logarithm-in-float32", "LRN", rounded_once(lrn_by_logarithm))
