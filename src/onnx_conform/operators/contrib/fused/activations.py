"""The activations that FusedConv and FusedGemm can name. Neither text lists them, so these are the CPU kernels'."""

from collections.abc import Mapping

from onnx_conform.bounds.val import Val
from onnx_conform.operators.node import Node

# Each with its parameters, and the values that cases give them. None is a default, and no two are alike.
Activations = Mapping[str, Mapping[str, float]]
_SHARED: Activations = {
    "Relu": {},
    "Sigmoid": {},
    "Tanh": {},
    "LeakyRelu": {"alpha": 0.25},
    "HardSigmoid": {"alpha": 0.375, "beta": 0.625},
}
OF_CONV: Activations = {**_SHARED, "Clip": {"min": -0.75, "max": 1.25}, "HardSwish": {}}
OF_GEMM: Activations = {
    **_SHARED,
    "Elu": {"alpha": 1.5},
    "Celu": {"alpha": 2.5},
    "Selu": {"alpha": 2.0, "gamma": 0.75},
    "Softplus": {},
    "Softsign": {},
    "ThresholdedRelu": {"alpha": 0.75},
    "ScaledTanh": {"alpha": 1.5, "beta": 0.5},
    "ParametricSoftplus": {"alpha": 1.5, "beta": 0.5},
}
# These two left the standard. Each is alpha * f(beta * x).
_STRETCHED = {"ScaledTanh": "Tanh", "ParametricSoftplus": "Softplus"}
_CLIP_WITH_ATTRIBUTES = 6


def parameters_of(node: Node, known: Activations) -> list[str]:
    node.not_known(f"the activation {node.activation!r}", node.activation not in (None, *known))
    return list(known.get(node.activation, ()))


def activated(node: Node, x: Val, parameters: Mapping[str, float]) -> Val:
    if (name := node.activation) is None:
        return x
    node.by_convention("the activation is the standard operator of that name, and comes last")
    y: Val
    if name in _STRETCHED:
        inner = node.standard("Mul", x, x.like(parameters["beta"]))
        y = node.standard("Mul", node.standard(_STRETCHED[name], inner), x.like(parameters["alpha"]))
    else:
        y = node.standard(name, x, version=_CLIP_WITH_ATTRIBUTES if name == "Clip" else None, **parameters)
    return y
