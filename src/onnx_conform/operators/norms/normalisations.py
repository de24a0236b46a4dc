"""The normalisation operators."""

import math

import numpy as np

from onnx_conform.bounds import formats, sums
from onnx_conform.bounds.arrays import every
from onnx_conform.bounds.choices import either_method
from onnx_conform.bounds.functions import power, sqrt
from onnx_conform.bounds.rules import CARRIED, INVALID, NAN
from onnx_conform.bounds.val import DIVISION_ULPS, Axes, Val, computed, normalised_axes, where
from onnx_conform.operators import probes
from onnx_conform.operators.declare import Draft, LargeCases, Linear, Operator
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Factor, Part, axis_list, classes, flags, one_of, ranks, together, type_among
from onnx_conform.operators.input_roles import width_of
from onnx_conform.operators.node import Node
from onnx_conform.operators.norms.cases import (
    batch_cases,
    group_cases,
    instance_cases,
    large_batch,
    large_group,
    large_instance,
    large_local_response,
    large_lp,
    large_over_the_last_axes,
    layer_cases,
    local_response_cases,
    lp_cases,
    mean_variance_cases,
)
from onnx_conform.operators.sample import Sample
from onnx_conform.operators.shared_axes import BROADCAST_AXES, IMAGE_AXES
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType

_CARRIED = CARRIED.usually(NAN, INVALID)


def _widened(x: Val, error: object) -> Val:
    return computed(x.dtype, x.data, x.spread + error, ulps=0)


def _moments(node: Node, x: Val, axes: Axes, one_pass: bool) -> tuple[Val, Val]:
    """Mean and variance. With `one_pass` the bound also covers E[x^2] - E[x]^2, which several function bodies use."""
    mean = _mean(node, x, axes)
    deviation = x - mean
    variance = _mean(node, deviation * deviation, axes)
    if one_pass and not node.takes_usual("the mean is taken off before squaring", every(np.isfinite(x.floats))):
        other = _mean(node, x * x, axes) - mean * mean
        variance = either_method(variance, other)
    return mean, variance


def _mean(node: Node, x: Val, axes: Axes) -> Val:
    node.undefined("the mean of nothing", sums.count(x, axes) == 0)
    return sums.mean(x, axes, keep=True)


def _inverse(node: Node, deviation: Val, least: float) -> Val:
    """Invert a standard deviation. A mean of squares is never negative, so the usual one is at least `least`."""
    inverse = 1 / deviation
    if not node.wants_usual or least**2 < formats.smallest_normal(deviation.dtype):
        return inverse
    highest, lowest = 1 / np.maximum(deviation.low, least), 1 / deviation.high
    reach = np.maximum(highest - inverse.floats, inverse.floats - lowest)
    # Its own steps, and those by which the root may be below `least`.
    return computed(inverse.dtype, inverse.data, np.where(deviation.unknown, np.inf, reach), 3 * DIVISION_ULPS)


def _standardised(node: Node, centred: Val, deviation: Val, least: float) -> Val:
    return centred * _inverse(node, deviation, least) if node.wants_usual else centred / deviation


def _least_root(node: Node) -> float:
    return math.sqrt(max(node.epsilon, 0))


def _by_channel(parameter: Val, rank: int) -> Val:
    return parameter.reshape(*parameter.shape, *[1] * (rank - 1 - parameter.ndim))


def _stash_type(node: Node, x: Val) -> DType:
    return dtypes.by_code(node.stash_type) if node.stash_type else x.dtype


def _trailing_axes(node: Node, x: Val) -> range:
    return range(normalised_axes(node.axis, x.ndim)[0], x.ndim)


def batch_normalization(node: Node, x: Val, scale: Val, bias: Val, mean: Val, variance: Val) -> tuple[Val, ...]:
    def applied(centre: Val, spread: Val) -> Val:
        factor, shift, deviation = scale.to(x.dtype), bias.to(x.dtype), sqrt(spread + node.epsilon).to(x.dtype)
        factor, shift, deviation, centre = (_by_channel(p, x.ndim) for p in (factor, shift, deviation, centre))
        y = (x - centre.to(x.dtype)) / deviation * factor + shift
        # Most backends fold the parameters into x * a + b, whose two terms are rounded before they cancel.
        terms = (np.abs(x.floats) + np.abs(centre.floats)) * np.abs(factor.floats / deviation.floats)
        unit = max(formats.unit_roundoff(each.dtype) for each in (x, scale, spread))
        return _widened(y, 2 * unit * (2 * terms + np.abs(shift.floats)))

    if not (node.training_mode if node.version >= 14 else node.outputs > 1):
        return (applied(mean, variance),)
    node.silent("how training computes its outputs", node.version < 14)
    axes = [0] if node.spatial == 0 else [0, *range(2, x.ndim)]
    stashed = x.to(dtypes.F32) if x.dtype is dtypes.F16 and node.version >= 15 else x
    current = [moment.reshape(*mean.shape) for moment in _moments(node, stashed, axes, one_pass=False)]
    kept, taken = mean.like(node.momentum), (1 - Val.of(dtypes.F32, node.momentum)).to(mean.dtype)
    taken = _widened(taken, kept.spread)
    running = [old * kept + new.to(old.dtype) * taken for old, new in zip((mean, variance), current)]
    current = [moment.to(x.dtype) for moment in current]
    return applied(*current), *running, *current


def batch_magnitudes(node: Node, x: Val, scale: Val, bias: Val, mean: Val, variance: Val) -> Val:
    return batch_normalization(node, x, scale, bias, -mean, variance)[0]


def instance_normalization(node: Node, x: Val, scale: Val, bias: Val) -> Val:
    mean, variance = _moments(node, x, range(2, x.ndim), one_pass=True)
    y = _standardised(node, x - mean, sqrt(variance + node.epsilon), _least_root(node))
    return y * _by_channel(scale, x.ndim) + _by_channel(bias, x.ndim)


def layer_normalization(node: Node, x: Val, scale: Val, bias: Val | None = None) -> tuple[Val, Val, Val]:
    axes, stashed = _trailing_axes(node, x), x.to(_stash_type(node, x))
    for parameter in filter(None, (scale, bias)):
        is_flat = parameter.size == sums.count(x, axes) and all(n == 1 for n in parameter.shape[: -len(axes)])
        if parameter.size != 1 and not is_flat:
            body_raises = sums.count(x, axes) not in (1, parameter.size)
            (node.may_be_refused if body_raises else node.disputed)("its function body cannot broadcast Scale and B")
    if 0 in x.shape[1:]:
        (node.may_be_refused if x.shape[0] else node.disputed)("its function body misreads a dimension of 0 in Reshape")
    mean, variance = _moments(node, stashed, axes, one_pass=True)
    inverse = _inverse(node, sqrt(variance + node.epsilon), _least_root(node))
    y = ((stashed - mean) * inverse).to(x.dtype) * scale
    return y if bias is None else y + bias, mean, inverse


def group_normalization(node: Node, x: Val, scale: Val, bias: Val) -> Val:
    node.disputed("its function body cannot reshape an empty tensor", not x.size)
    batch, groups = x.shape[0], node.num_groups
    grouped = x.to(_stash_type(node, x)).reshape(batch, groups, int(np.prod(x.shape[1:])) // groups)
    mean, variance = _moments(node, grouped, 2, one_pass=True)
    y = _standardised(node, grouped - mean, sqrt(variance + node.epsilon), _least_root(node))
    y = y.to(x.dtype).reshape(*x.shape)
    if node.version < 21:  # one scale and bias for each group
        scale, bias = (p.moved(lambda array: array.repeat(x.shape[1] // groups)) for p in (scale, bias))
    return y * _by_channel(scale, x.ndim) + _by_channel(bias, x.ndim)


def rms_normalization(node: Node, x: Val, scale: Val) -> Val:
    stashed = x.to(_stash_type(node, x))
    root = sqrt(_mean(node, stashed * stashed, _trailing_axes(node, x)) + node.epsilon)
    return (stashed / root).to(scale.dtype) * scale


def lp_normalization(node: Node, x: Val) -> Val:
    node.undefined("an order other than 1 and 2", node.p not in (1, 2))
    norm = sums.total(abs(x), node.axis, keep=True) if node.p == 1 else sqrt(sums.total(x * x, node.axis, keep=True))
    is_zero = np.all((x.floats == 0) & (x.spread == 0), node.axis, keepdims=True)
    return x / where(~is_zero, norm, 1)


def mean_variance_normalization(node: Node, x: Val) -> Val:
    is_revised = node.version >= 29
    node.silent("what an empty list of axes means", not node.axes and not is_revised)
    node.negative_axes(node.axes)
    stashed = x.to(dtypes.F32) if is_revised and x.dtype.bits == 16 else x
    mean, variance = _moments(node, stashed, node.axes or None, one_pass=not is_revised)
    epsilon = node.epsilon if is_revised else float(np.float32(1e-9))
    divisor = sqrt(variance) + epsilon
    if node.version < 13:  # the function body adds epsilon, and the text does not
        divisor = _widened(divisor, epsilon)
    elif not is_revised:  # the text's 1e-9 is a float32 in the function body
        divisor = _widened(divisor, abs(epsilon - 1e-9))
    return _standardised(node, stashed - mean, divisor, max(epsilon, 0) * (node.version >= 13)).to(x.dtype)


def local_response_normalization(node: Node, x: Val) -> Val:
    if not x.shape[1]:
        return x
    channels = np.arange(x.shape[1])
    offsets = channels - channels[:, None]
    windows = (offsets >= -((node.size - 1) // 2)) & (offsets <= node.size // 2)
    squares = x * x

    def window_sums(array: np.ndarray) -> np.ndarray:
        return np.stack([array[:, window].sum(axis=1) for window in windows], axis=1)

    total = sums.summed(window_sums, squares, min(node.size, len(channels)))
    # A sliding sum adds and subtracts every channel on its way, in float32 or better.
    unit = formats.accumulator_roundoff(x.dtype)
    total = _widened(total, 2 * len(channels) * unit * (squares.floats + squares.spread).sum(axis=1, keepdims=True))
    # Both are attributes, so their quotient may be a float32 whatever the data's type.
    factor = computed(dtypes.F32, np.asarray(node.alpha / node.size), 0, exact_if_possible=True).to(x.dtype)
    return x / power(total * factor + node.bias, x.like(node.beta))


_FOLDS = Linear(through=(0,), factors=(0, 1, 4), on_magnitudes=batch_magnitudes)


def _epsilon(d: Draw) -> float | None:
    return d.maybe("epsilon", 1e-3, 0.25, 1e-6)


@for_ranks(2, 5)
def batch_drawing(d: Draw) -> Draft:
    scale, bias, mean = (d.weights(d.shape[1]) for _ in range(3))
    return Draft("", d.x, scale, bias, mean, d.positive(d.shape[1]), epsilon=_epsilon(d))


_BATCH_NORMALIZATION_FACTORS: list[Part] = [
    ranks(1),
    flags("training_mode"),
    together("training has three outputs, and inference one", "training_mode", "running_mean"),
    together("training has three outputs, and inference one", "training_mode", "running_var"),
]

_BY_CHANNEL_AXES = "batch channels? *space?" + ", channels?" * 4


@for_ranks(3, 5)
def by_channel_drawing(d: Draw) -> Draft:
    channels = d.shape[1]
    d.require(channels)
    groups = d.pick(*(count for count in range(1, channels + 1) if channels % count == 0))
    scale, bias = d.weights(channels), d.weights(channels)
    return Draft("", d.x, scale, bias, epsilon=_epsilon(d), num_groups=groups if d.target.has("num_groups") else None)


_STASH_FACTOR = type_among("stash_type", "f32", "f64", "f16", "bf16")


def _groups(sample: Sample) -> str:
    groups = sample.value("num_groups")
    return "one" if groups == 1 else "each_channel" if (groups,) == sample.shape()[1:2] else "several"


_BY_CHANNEL_SHAPES = ("_ C *D", "C", "C")


def _group_shapes(node: Node, count: int) -> tuple[str, ...]:
    """Before version 21, the scale and the bias are by group."""
    return _BY_CHANNEL_SHAPES if node.version >= 21 else ()


@for_ranks(1)
def layer_drawing(d: Draw) -> Draft:
    axis = d.maybe("axis", d.axis())
    shape = d.shape[-1 if axis is None else axis :]
    bias = d.weights(*shape) if d.target.has("B") and d.chance(0.6) else None
    outputs = 3 if d.target.has("B") and d.chance(0.1) else 1
    return Draft("", d.x, d.weights(*shape), bias, axis=axis, epsilon=_epsilon(d), outputs=outputs)


@for_ranks(1)
def lp_drawing(d: Draw) -> Draft:
    return Draft("", d.x, axis=d.maybe("axis", d.axis()), p=d.maybe("p", 1, 2))


_LRN_FACTORS: list[Part] = [
    ranks(3),
    classes("size", ("one", "odd", "even"), lambda size: "one" if size == 1 else "odd" if size % 2 else "even"),
]


DECLARATIONS = [
    Operator(
        "BatchNormalization",
        batch_normalization,
        _CARRIED,
        batch_cases,
        linear=_FOLDS,
        drawing=batch_drawing,
        factors=_BATCH_NORMALIZATION_FACTORS,
        input_shapes=("_ C *D", *["C | C *D"] * 4),
        shared_axes=_BY_CHANNEL_AXES,
        large=LargeCases(large_batch),
    ),
    Operator(
        "InstanceNormalization",
        instance_normalization,
        _CARRIED,
        instance_cases,
        drawing=by_channel_drawing,
        factors=[ranks(3)],
        input_shapes=_BY_CHANNEL_SHAPES,
        shared_axes=_BY_CHANNEL_AXES,
        probe=probes.of_norms(first_axis=2),
        large=LargeCases(large_instance),
    ),
    Operator(
        "LayerNormalization",
        layer_normalization,
        _CARRIED,
        layer_cases,
        drawing=layer_drawing,
        factors=[ranks(1), type_among("stash_type", "f32", "bf16")],  # its Mean and InvStdDev can have no other type
        shared_axes=BROADCAST_AXES,
        probe=probes.of_norms(),
        large=LargeCases(large_over_the_last_axes),
        implied_sizes=width_of(1),
    ),
    Operator(
        "GroupNormalization",
        group_normalization,
        _CARRIED,
        group_cases,
        drawing=by_channel_drawing,
        factors=[ranks(3), _STASH_FACTOR, Factor("num_groups", ("one", "several", "each_channel"), _groups)],
        input_shapes=_group_shapes,
        shared_axes=_BY_CHANNEL_AXES,
        probe=probes.of_norms(first_axis=2),
        large=LargeCases(large_group, first_opset=21),
    ),
    Operator(
        "RMSNormalization",
        rms_normalization,
        _CARRIED,
        layer_cases,
        drawing=layer_drawing,
        factors=[ranks(1), _STASH_FACTOR],
        shared_axes=BROADCAST_AXES,
        probe=probes.of_norms(),
        large=LargeCases(large_over_the_last_axes),
        implied_sizes=width_of(1),
    ),
    Operator(
        "LpNormalization",
        lp_normalization,
        _CARRIED,
        lp_cases,
        drawing=lp_drawing,
        factors=[ranks(1), one_of("p", 2, 1)],
        probe=probes.of_sums,
        large=LargeCases(large_lp),
    ),
    Operator(
        "MeanVarianceNormalization",
        mean_variance_normalization,
        _CARRIED,
        mean_variance_cases,
        factors=axis_list(without=("empty",)),
    ),
    Operator(
        "LRN",
        local_response_normalization,
        CARRIED,
        local_response_cases,
        factors=_LRN_FACTORS,
        shared_axes=IMAGE_AXES,
        large=LargeCases(large_local_response),
    ),
]
