"""SimplifiedLayerNormalization, and the two norms that first add a skip connection."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from onnx_conform.bounds import sums
from onnx_conform.bounds.functions import sqrt
from onnx_conform.bounds.rules import CARRIED, INVALID, NAN
from onnx_conform.bounds.val import Val, normalised_axes
from onnx_conform.operators import probes
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.declare import Draft, LargeCases, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Factor, Part, forbid, ranks, unpaired
from onnx_conform.operators.input_roles import width_of
from onnx_conform.operators.inputs import Input, signed, small, trimmed, uniform, values
from onnx_conform.operators.large import shapes_label
from onnx_conform.operators.node import Node
from onnx_conform.operators.norms.cases import (
    cancelling,
    cancelling_inputs,
    flat_rows,
    gains,
    hard_inputs,
    large_gains,
    large_over_the_last_axes,
    large_shifts,
    offsets,
    outliers,
    samples,
)
from onnx_conform.operators.norms.normalisations import layer_drawing
from onnx_conform.operators.pairwise import axis_at, covering
from onnx_conform.operators.sample import Sample
from onnx_conform.operators.shared_axes import BROADCAST_AXES
from onnx_conform.values.dtypes import BF16, F16, F32
from onnx_conform.values.tensors import Shape

IN_THE_INPUTS_TYPE = 0  # as a stash_type: where an operator has none, a kernel may take the moments in 16 bits


def _inverse_root(node: Node, x: Val, axes: range) -> Val:
    return (1 / sqrt(sums.mean(x * x, axes, keep=True) + node.epsilon)).to(F32)


def simplified(node: Node, x: Val, scale: Val) -> tuple[Val, ...]:
    node.by_convention("it is the standard RMSNormalization")
    node.not_known(f"the stash_type {node.stash_type}", node.stash_type != F32.code)
    axes = range(normalised_axes(node.axis, x.ndim)[0], x.ndim)
    if np.broadcast_shapes(x.shape, scale.shape) != x.shape:
        raise ValueError(f"its scale of the shape {list(scale.shape)} does not fit X")
    if scale.shape != x.shape[axes.start :]:
        node.may_be_refused("the text does not say that the scale may broadcast")
    y = node.standard("RMSNormalization", x, scale, axis=node.axis, epsilon=node.epsilon)
    if node.outputs == 1:
        return (y,)
    if any(size != 1 for size in x.shape[axes.start + 1 :]):
        node.disputed_output(1, "onnxruntime's kernel and its shape inference give inv_std_var different shapes")
    return y, _inverse_root(node, x.to(F32), axes)


def simplified_cases(t: Target) -> Iterator[Draft]:
    yield Draft("default", samples(2, 3, 4), gains(4))
    yield Draft("as_deployed", signed(0.25, 4, 1, 3, 8), gains(8).constant(), axis=-1, epsilon=1e-5, stash_type=1)
    yield Draft("epsilon", samples(3, 4), gains(4), epsilon=2, outputs=2)
    yield Draft("two_axes", samples(2, 3, 3), gains(3, 3), axis=1)
    yield Draft("by_head", samples(1, 2, 3, 8), gains(8).constant(), epsilon=1e-6)
    for name, shape in {"vector": (5,), "tails": (2, 35), "one_element": (3, 1)}.items():
        yield Draft(name, samples(*shape), gains(shape[-1]))
    for name, x in hard_inputs(t, 3, 5):
        yield Draft(name, x, gains(5))
    yield Draft("scale_broadcast", samples(2, 3, 4), gains(4), axis=1)
    other = F16 if t.dtype is F32 else F32
    yield Draft(f"scale_{other.name}", samples(3, 4), gains(4).of(other))
    yield Draft("reshaped", samples(2, 4), gains(4)).then(samples(3, 7), gains(7))
    for s in covering(t, _has_a_disputed_shape):
        shape, axis = (*[2] * (s.rank - 1), 3), axis_at(s.axis, s.axis_negative, s.rank)
        options: dict[str, Any] = {"axis": axis, "epsilon": 2 if s.epsilon else None, "outputs": 1 + s.inv_std_var}
        yield Draft(s.name, samples(*shape), gains(*shape[axis:]), special=s.inv_std_var, **options)


def _has_a_disputed_shape(inv_std_var: bool, axis: str, rank: int) -> bool:
    return inv_std_var and axis != "last" and rank > 1


def _skip_sum(node: Node, x: Val, skip: Val, bias: Val | None, *parameters: Val | None) -> Val:
    if x.ndim not in (2, 3) or skip.shape not in (x.shape, (1, *x.shape[1:]), x.shape[-2:]) or skip.ndim > x.ndim:
        raise ValueError(f"its input has the shape {list(x.shape)} and its skip {list(skip.shape)}, which do not fit")
    if x.ndim == 2 and skip.shape != x.shape:
        raise ValueError("the skip of a 2-D input must have its shape")
    if any(each.shape != x.shape[-1:] for each in (bias, *parameters) if each):
        raise ValueError(f"its gamma, beta and bias must have the shape [{x.shape[-1]}]")
    for position in (1, 2):
        node.disputed_output(position, "the text gives no shape for its statistics, and many releases return none")
    total = node.standard("Add", x, skip)
    return total if bias is None else node.standard("Add", total, bias)


def layer_normalised(node: Node, x: Val, gamma: Val, beta: Val | None) -> tuple[Val, ...]:
    """Normalise over the last axis. It also gives the mean and the inverse deviation."""
    rows, options = x.reshape(int(np.prod(x.shape[:-1])), x.shape[-1]), {"stash_type": IN_THE_INPUTS_TYPE}
    y, *moments = node.standard("LayerNormalization", rows, gamma, beta, epsilon=node.epsilon, outputs=3, **options)
    return y.reshape(*x.shape), *(each.to(F32).reshape(*x.shape[:-1], 1) for each in moments)


def skip_layer(
    node: Node, x: Val, skip: Val, gamma: Val, beta: Val | None = None, bias: Val | None = None
) -> tuple[Val, ...]:
    total = _skip_sum(node, x, skip, bias, gamma, beta)
    node.by_convention("it is LayerNormalization of input + skip + bias")
    if x.ndim == 2:
        node.may_be_refused("the text has only a 3-D input")
    return *layer_normalised(node, total, gamma, beta), total


def skip_simplified(node: Node, x: Val, skip: Val, gamma: Val, bias: Val | None = None) -> tuple[Val, ...]:
    total = _skip_sum(node, x, skip, bias, gamma)
    node.by_convention("it is RMSNormalization of input + skip + bias")
    if skip.shape != x.shape:
        node.may_be_refused("the text does not say that the skip may broadcast")
    y = node.standard("RMSNormalization", total, gamma, epsilon=node.epsilon, stash_type=IN_THE_INPUTS_TYPE)
    inverse = _inverse_root(node, total, range(x.ndim - 1, x.ndim))
    return y, Val.of(F32, np.zeros(inverse.shape)), inverse, total


_WITH_THE_SUM = (True, False, False, True)


def _skip_inputs(
    t: Target, x: Input, skip: Input, size: int, beta: bool = True, bias: bool = False, is_constant: bool = True
) -> list[Input | None]:
    shifts = [offsets(size) if beta else None] * t.has("beta") + [small(size) if bias else None]
    return trimmed([x, skip, *(each and each.constant(is_constant) for each in (gains(size), *shifts))])


def skip_cases(t: Target) -> Iterator[Draft]:
    def pair(*shape: int, times: float = 1) -> tuple[Input, Input, int]:
        """The skip is the smaller, so that no sum is 0."""
        return samples(*shape, times=4 * times), samples(*shape, times=times), shape[-1]

    yield Draft("default", *_skip_inputs(t, *pair(2, 3, 4)))
    yield Draft("sum", *_skip_inputs(t, *pair(2, 2, 4), bias=True), outputs=_WITH_THE_SUM, epsilon=1e-5)
    yield Draft("fed", *_skip_inputs(t, *pair(2, 2, 4), bias=True, is_constant=False), outputs=_WITH_THE_SUM)
    yield Draft("epsilon", *_skip_inputs(t, *pair(1, 3, 4, times=0.25), beta=False), epsilon=2)
    yield Draft("single_token", *_skip_inputs(t, *pair(1, 1, 8)), outputs=_WITH_THE_SUM)
    yield Draft("tokens", *_skip_inputs(t, *pair(5, 4)), outputs=_WITH_THE_SUM)
    yield Draft("statistics", *_skip_inputs(t, *pair(2, 2, 4)), outputs=3, special=True)
    for name, shape in {"skip_for_one_batch": (1, 3, 4), "skip_without_batch": (3, 4)}.items():
        yield Draft(name, *_skip_inputs(t, samples(2, 3, 4, times=4), samples(*shape), 4), outputs=_WITH_THE_SUM)
    for size in (2, 3, 5, 7) + (1, 16, 35) * (t.dtype is not BF16):  # kernels load 1, 2, 4 or 8 at a time
        yield Draft(f"hidden_{size}", *_skip_inputs(t, *pair(1, 3, size), bias=size > 3), epsilon=0.5)
    yield Draft("rounding", *_skip_inputs(t, signed(2, 4, 1, 3, 4), signed(0.25, 1, 1, 3, 4), 4))
    yield Draft("reshaped", *_skip_inputs(t, *pair(1, 3, 4))).then(*_skip_inputs(t, *pair(2, 1, 4)))
    again = _skip_inputs(t, *pair(1, 2, 4), bias=True, is_constant=False)
    yield Draft("fed_twice", *again).then(*again)
    if t.dtype is not F16:  # which holds neither the squares nor the default epsilon
        yield Draft("variance_near_epsilon", *_skip_inputs(t, *pair(1, 3, 4, times=2.0**-23), beta=False))
        yield Draft("small_variance", *_skip_inputs(t, *pair(1, 3, 4, times=2.0**-12), beta=False))
        yield Draft("squares_beyond_f16", *_skip_inputs(t, *pair(1, 3, 4, times=512)))
    if t.is_lead:
        yield Draft("large_mean", *_skip_inputs(t, samples(1, 3, 8, plus=20), samples(1, 3, 8), 8))
        yield Draft("cancelling", *_skip_inputs(t, samples(1, 3, 8, plus=4096), values(np.full((1, 3, 8), -4096)), 8))
        yield Draft("zeros", *_skip_inputs(t, *pair(1, 2, 4, times=0)))
    for name, x, size in cancelling_inputs(t, 2, 8):
        given = _skip_inputs(t, x, flat_rows(2, 8, size, level=8), size)
        yield (cancelling if t.has("beta") else Draft)(name, *given, epsilon=1e-5)
    for s in covering(t, _asks_for_statistics):
        shape = (2, 3, 4)[-s.rank :]
        skip = {"whole": shape, "one_batch": (1, 3, 4), "no_batch": (3, 4)}[s.skip]
        given = _skip_inputs(t, samples(*shape, times=4), samples(*skip), 4, getattr(s, "beta", False), s.bias)
        outputs, is_open = (True, s.mean, s.inv_std_var, s.input_skip_bias_sum), s.mean or s.inv_std_var
        yield Draft(s.name, *given, epsilon=8 if s.epsilon else None, outputs=outputs, special=is_open)


def _asks_for_statistics(mean: bool, inv_std_var: bool) -> bool:
    return mean or inv_std_var


def large_skip(t: Target) -> Iterator[Draft]:
    shapes: list[Shape] = [(1, 16, size) for size in (65, 255, 521, 1025, 4097)]
    shapes += [(1, 19, 384), (2, 8, 576), (1, 1, 4096), (3, 343, 37), (1, 2, 8192)]
    for number, shape in enumerate(shapes):
        size, total = shape[-1], outliers(t.dtype, shape, (2,), is_stashed=False)
        beta = [large_shifts(size).constant() if number % 3 else None] * t.has("beta")
        bias = outliers(t.dtype, (size,), (0,), is_stashed=False).constant() if number % 2 == 0 else None
        # In 16 bits the sums must stay sparse, so the skip is nothing but the same pattern on another draw.
        skip = total if t.dtype.bits == 16 else small(*shape, limit=1)
        gamma, outputs = large_gains(size).constant(number % 4 > 0), _WITH_THE_SUM if number % 2 else (True,)
        yield Draft(shapes_label(shape), total, skip, gamma, *trimmed([*beta, bias]), epsilon=2.0**-13, outputs=outputs)
    if t.is_lead:
        given = _skip_inputs(t, uniform(-1, 3, 1, 37, 768), uniform(-1, 1, 1, 37, 768), 768, bias=True)
        yield Draft("rounding", *given, epsilon=1e-5, outputs=_WITH_THE_SUM)


@for_ranks(2, 3)
def skip_drawing(d: Draw) -> Draft:
    size = d.shape[-1]
    shifts = [d.weights(size) if d.chance(0.5) else None for _ in range(1 + d.target.has("beta"))]
    given = trimmed([d.x, d.operand(*d.shape), d.weights(size), *shifts])
    return Draft("", *given, epsilon=d.pick(1e-3, 0.25, 1e-5), outputs=_WITH_THE_SUM if d.chance(0.5) else 1)


def _skip_form(sample: Sample) -> str:
    if sample.shape(1) == sample.shape(0):
        return "whole"
    return "one_batch" if sample.rank(1) == sample.rank(0) else "no_batch"


def _skip_probe(p: probes.Probing) -> Iterator[probes.Numbers]:
    """The input takes off what the bias and a constant skip add."""
    skip, bias = p.sample.tensor("skip"), p.sample.tensor("bias")
    assert skip
    for total in probes.balanced(p, -1):
        share = total / 4 if skip.shape == total.shape else np.zeros(skip.shape)
        share = share if 1 in p.fed else skip.numbers()
        yield {0: total - share - (bias.numbers() if bias else 0), 1: share}


_SKIP_FACTORS: list[Part] = [
    ranks(2, 3),
    Factor("skip", ("whole", "one_batch", "no_batch"), _skip_form),
    forbid("a 2-D input has no batch", lambda rank, skip: rank == 2 and skip != "whole"),
]
_SKIP_AXES = "batch sequence _ | tokens _, batch sequence _ | tokens _"
_SKIP_NORMS: dict[str, Callable[..., tuple[Val, ...]]] = {
    "SkipLayerNormalization": skip_layer,
    "SkipSimplifiedLayerNormalization": skip_simplified,
}

DECLARATIONS = [
    contrib(
        "SimplifiedLayerNormalization",
        simplified,
        CARRIED.usually(NAN, INVALID),
        simplified_cases,
        drawing=layer_drawing,
        factors=[ranks(1), unpaired("only float32 has a kernel", "stash_type")],
        shared_axes=BROADCAST_AXES,
        probe=probes.of_norms(),
        large=LargeCases(large_over_the_last_axes, (F32, F16)),
        implied_sizes=width_of(1),
    ),
    *(
        contrib(
            name,
            oracle,
            CARRIED.usually(NAN, INVALID),
            skip_cases,
            drawing=skip_drawing,
            factors=_SKIP_FACTORS,
            shared_axes=_SKIP_AXES,
            probe=_skip_probe,
            large=LargeCases(large_skip, (F32, F16)),
            implied_sizes=width_of(2),
        )
        for name, oracle in _SKIP_NORMS.items()
    ),
]
