"""An optimiser folds padding, constants and batch norms into convolutions and pools."""

import math

import numpy as np

from faults.optimiser.graph import Step
from faults.optimiser.match import Match, Nodes
from faults.optimiser.rules import rule
from onnx_conform.values.tensors import Array

_CONVOLUTIONS = "Conv ConvTranspose"
_EITHER = "Conv|ConvTranspose"


def _filter_count(m: Match, conv: Step) -> int:
    shape = m.constant(conv.inputs[1]).shape
    m.need(all(shape))
    return shape[0] if conv.op == "Conv" else shape[1] * conv["group"]


def _by_filter(m: Match, conv: Step, constant: Array) -> Array:
    """An operand of the convolution's result, as a number for each filter."""
    rank, filters = m.rank(conv.inputs[1]), _filter_count(m, conv)
    m.need(constant.size in (1, filters))
    m.need(constant.ndim <= rank, "constant-adds-rank")
    m.need(((1,) * rank + constant.shape)[1 - rank] == constant.size, "along-another-axis")
    return np.broadcast_to(constant.astype(float).ravel(), filters)


def _bias(m: Match, conv: Step) -> Array:
    return m.constant(conv.input(2)).astype(float) if conv.input(2) else np.zeros(_filter_count(m, conv))


def _scaled_weights(m: Match, conv: Step, factors: Array) -> str:
    name = conv.inputs[1]
    w = m.constant(name).astype(float)
    if conv.op == "Conv":
        return m.folded(w * factors.reshape(-1, *[1] * (w.ndim - 1)), name, name)
    by_group = factors.reshape(conv["group"], 1, -1, 1)[: 1 if m.has_flaw("transposed-groups") else None]
    grouped = w.reshape(conv["group"], -1, w.shape[1], math.prod(w.shape[2:]))
    return m.folded((grouped * by_group).reshape(w.shape), name, name)


@rule("Mul", _EITHER, flaws="along-another-axis bias-not-scaled edits-shared-constant inner-read-in-subgraph")
def mul_into_conv(m: Match, product: Step) -> Nodes:
    x, constant = m.with_constant(product)
    conv = m.absorb(x, _CONVOLUTIONS)
    factors = _by_filter(m, conv, constant)
    bias = _bias(m, conv) * (1 if m.has_flaw("bias-not-scaled") else factors)
    return [m.like(conv, [conv.x, _scaled_weights(m, conv, factors), m.folded(bias, conv.inputs[1])])]


@rule("Add", _EITHER, flaws="along-another-axis constant-adds-rank edits-shared-constant inner-is-output")
def add_into_conv(m: Match, add: Step) -> Nodes:
    x, constant = m.with_constant(add)
    conv = m.absorb(x, _CONVOLUTIONS)
    bias = _bias(m, conv) + _by_filter(m, conv, constant)
    return [m.like(conv, [*conv.inputs[:2], m.folded(bias, conv.inputs[1], conv.input(2))])]


@rule(
    "BatchNormalization",
    _EITHER,
    flaws="default-epsilon training-mode transposed-groups edits-shared-constant inner-read-twice",
)
def batch_norm_into_conv(m: Match, norm: Step) -> Nodes:
    conv = m.absorb(norm.x, _CONVOLUTIONS)
    m.need(not norm["training_mode"] and len(norm.outputs) == 1, "training-mode")
    scale, shift, mean, variance = statistics = [m.constant(x).astype(float) for x in norm.inputs[1:]]
    m.need(all(each.shape == (_filter_count(m, conv),) for each in statistics))
    factors = scale / np.sqrt(
        variance + (float(np.float32(1e-5)) if m.has_flaw("default-epsilon") else norm["epsilon"])
    )
    bias = (_bias(m, conv) - mean) * factors + shift
    return [m.like(conv, [conv.x, _scaled_weights(m, conv, factors), m.folded(bias, conv.inputs[1])])]


@rule("Conv", "Add", flaws="conv-pads")
def add_before_conv(m: Match, conv: Step) -> Nodes:
    x, constant = m.with_constant(m.absorb(conv.x, "Add"))
    m.need(not any(conv["pads"] or ()) and conv["auto_pad"] in ("NOTSET", "VALID"), "conv-pads")
    w = m.constant(conv.inputs[1]).astype(float)
    bias = _bias(m, conv) + m.number(constant, x) * w.sum(tuple(range(1, w.ndim)))
    return [m.like(conv, [x, conv.inputs[1], m.folded(bias, conv.inputs[1])])]


def _padding(m: Match, step: Step) -> tuple[str, float, list[int]]:
    """What the Pad before a node pads, with which value, and the node's pads with its own added."""
    pad = m.absorb(step.x, "Pad")
    m.need(pad["mode"] == "constant", "pad-mode")
    m.need(step["auto_pad"] == "NOTSET", "auto-pad")
    rank = m.rank(pad.x)
    given = np.reshape(m.known(m.integers(pad, "pads", 1)), (2, -1))
    widths = np.zeros((2, rank), int)
    axes = m.axes(m.integers(pad, "axes", 3) or range(rank), rank)
    widths[:, sorted(axes) if m.has_flaw("axes-order") else axes] = given
    m.need(not widths[:, :2].any(), "pads-channels")
    m.need(np.all(widths >= 0), "negative-pads")
    value = m.constant(pad.input(2)).item() if pad.input(2) else pad["value"] or 0
    own = 0 if m.has_flaw("own-pads-lost") else step["pads"] or 0
    return pad.x, value, (np.maximum(widths[:, 2:], 0).ravel() + own).tolist()


@rule("Conv", "Pad", flaws="pad-value pad-mode auto-pad axes-order pads-channels negative-pads own-pads-lost")
def pad_into_conv(m: Match, conv: Step) -> Nodes:
    x, value, pads = _padding(m, conv)
    m.need(value == 0, "pad-value")
    return [m.like(conv, [x, *conv.inputs[1:]], pads=pads, auto_pad=None)]


@rule("MaxPool AveragePool", "Pad", flaws="zeros-under-max own-pads-counted new-pads-not-counted ceil-mode")
def pad_into_pool(m: Match, pool: Step) -> Nodes:
    x, value, pads = _padding(m, pool)
    m.need(len(pool.outputs) == 1 and set(pool["dilations"] or ()) <= {1})
    m.need(all(width < size for width, size in zip(pads, pool["kernel_shape"] * 2)))
    m.need(not pool["ceil_mode"], "ceil-mode")  # a window may start in a Pad's result, but not in the pool's own pads
    if pool.op == "MaxPool":
        m.need(value == -math.inf, "zeros-under-max" if value == 0 else "")
        return [m.like(pool, [x], pads=pads)]
    m.need(value == 0)
    m.need(pool["count_include_pad"] or not any(pool["pads"] or ()), "own-pads-counted")
    counts = pool["count_include_pad"] if m.has_flaw("new-pads-not-counted") else 1
    return [m.like(pool, [x], pads=pads, count_include_pad=counts)]
