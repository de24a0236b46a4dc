"""The Gelu forms, and the float operators with an activation or a transposition fused in."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from faults.contrib.steps import Steps, plus, step
from faults.families.sound_convolutions import biased, filtered, windows_of
from faults.families.sound_elementwise import erf
from faults.families.sound_steps import constant, sigmoid
from onnx_conform.values.tensors import Array

DEFAULT_PARAMETERS = {"LeakyRelu": (0.01,), "HardSigmoid": (0.2, 0.5)}


def gelu(x: Array) -> Array:
    return constant(0.5, x) * x * (constant(1, x) + erf(x * constant(math.sqrt(0.5), x)))


def fast_gelu(x: Array) -> Array:
    inner = constant(0.797885, x) * x + constant(0.035677, x) * x * x * x
    return constant(0.5, x) * x * (constant(1, x) + np.tanh(inner))


def activated(name: str | None, x: Array, parameters: Sequence[float]) -> Array:
    a, b, c = (constant(number, x) for number in (*parameters, 0, 0, 0)[:3])
    zero, one = constant(0, x), constant(1, x)
    formulas: dict[str | None, Any] = {
        None: lambda: x,
        "Relu": lambda: np.maximum(x, zero),
        "Tanh": lambda: np.tanh(x),
        "Sigmoid": lambda: sigmoid(x),
        "LeakyRelu": lambda: np.where(x < 0, a * x, x),
        "Clip": lambda: np.minimum(np.maximum(x, a), b),
        "HardSigmoid": lambda: np.clip(a * x + b, zero, one),
        "HardSwish": lambda: x * np.clip(x / constant(6, x) + constant(0.5, x), zero, one),
        "Elu": lambda: np.where(x < 0, a * np.expm1(x), x),
        "Celu": lambda: np.where(x < 0, a * np.expm1(x / a), x),
        "Selu": lambda: c * np.where(x < 0, a * np.expm1(x), x),
        "Softplus": lambda: np.logaddexp(x, zero),
        "Softsign": lambda: x / (one + np.abs(x)),
        "ThresholdedRelu": lambda: np.where(x > a, x, zero),
        "ScaledTanh": lambda: a * np.tanh(b * x),
        "ParametricSoftplus": lambda: a * np.logaddexp(b * x, zero),
    }
    return formulas[name or None]()


class Gelus(Steps):
    ops = "Gelu BiasGelu FastGelu QuickGelu"

    @step
    def bias(self) -> Any:
        return self.given(1)

    @step
    def x(self) -> Array:
        return np.asarray(plus(self.given(0), self.bias))

    @step
    def y(self) -> Array:
        if self.c.op.endswith("QuickGelu"):
            return self.x * sigmoid(constant(self.c["alpha"], self.x) * self.x)
        return fast_gelu(self.x) if self.c.op.endswith("FastGelu") else gelu(self.x)


class Fused(Steps):
    linear: Any
    parameters: Any

    def activate(self, x: Array) -> Array:
        return activated(self.c["activation"], x, self.parameters)

    @step
    def y(self) -> Array:
        return self.activate(self.linear)


class FusedConv(Fused):
    ops = "FusedConv"

    @step
    def parameters(self) -> Sequence[float]:
        return self.c["activation_params"] or DEFAULT_PARAMETERS.get(self.c["activation"], ())

    @step
    def convolved(self) -> Array:
        x, w = self.given(0), self.given(1)
        columns = windows_of(replace(self.c, op="Conv"), x.shape[2:], w.shape[2:]).gather(x)
        return biased(filtered(columns, w, self.c["group"], self.matmul), self.given(2))

    @step
    def linear(self) -> Array:
        return plus(self.convolved, self.given(3))


class FusedGemm(Fused):
    ops = "FusedGemm"

    @step
    def parameters(self) -> Sequence[float]:
        given = [self.c[f"activation_{name}"] for name in ("alpha", "beta", "gamma")]
        defaults = (*DEFAULT_PARAMETERS.get(self.c["activation"], ()), 0, 0, 0)
        return [default if number is None else number for number, default in zip(given, defaults)]

    @step
    def product(self) -> Array:
        a, b = (self.given(at).T if self.c[f"trans{name}"] else self.given(at) for at, name in enumerate("AB"))
        return self.matmul(a, b) * constant(self.c["alpha"], a)

    @step
    def linear(self) -> Array:
        addend = self.given(2)
        return self.product if addend is None else self.product + constant(self.c["beta"], addend) * addend


class FusedMatMul(Steps):
    ops = "FusedMatMul"

    def operand(self, position: int) -> Array:
        x, name = self.given(position), "AB"[position]
        if x.ndim == 1:
            return np.expand_dims(x, position)
        x = np.moveaxis(x, 0, -2) if self.c[f"transBatch{name}"] else x
        return x.swapaxes(-1, -2) if self.c[f"trans{name}"] else x

    @step
    def product(self) -> Array:
        return self.matmul(self.operand(0), self.operand(1)) * constant(self.c["alpha"], self.given(0))

    @step
    def y(self) -> Array:
        return self.product.squeeze(tuple(at - 2 for at in (0, 1) if self.c.inputs[at].ndim == 1))
