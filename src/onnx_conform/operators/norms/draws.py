"""How the fuzzer draws the normalisations."""

from onnx_conform.operators.declare import Draft
from onnx_conform.operators.drawing import Draw, for_ranks


def _epsilon(d: Draw) -> float | None:
    return d.maybe("epsilon", 1e-3, 0.25, 1e-6)


@for_ranks(2, 5)
def batch(d: Draw) -> Draft:
    scale, bias, mean = (d.weights(d.shape[1]) for _ in range(3))
    return Draft("", d.x, scale, bias, mean, d.positive(d.shape[1]), epsilon=_epsilon(d))


@for_ranks(3, 5)
def by_channel(d: Draw) -> Draft:
    channels = d.shape[1]
    d.require(channels)
    groups = d.pick(*(count for count in range(1, channels + 1) if channels % count == 0))
    scale, bias = d.weights(channels), d.weights(channels)
    return Draft("", d.x, scale, bias, epsilon=_epsilon(d), num_groups=groups if d.target.has("num_groups") else None)


@for_ranks(1)
def layer(d: Draw) -> Draft:
    axis = d.maybe("axis", d.axis())
    shape = d.shape[-1 if axis is None else axis :]
    bias = d.weights(*shape) if d.target.has("B") and d.chance(0.6) else None
    outputs = 3 if d.target.has("B") and d.chance(0.1) else 1
    return Draft("", d.x, d.weights(*shape), bias, axis=axis, epsilon=_epsilon(d), outputs=outputs)


@for_ranks(1)
def lp(d: Draw) -> Draft:
    return Draft("", d.x, axis=d.maybe("axis", d.axis()), p=d.maybe("p", 1, 2))
