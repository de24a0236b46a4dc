"""MoE, and QMoE with integer weights."""

import math
from typing import Any

import numpy as np

from faults.contrib.activations import fast_gelu
from faults.contrib.steps import Steps, step
from faults.contrib.weights import unpacked
from faults.families.sound_steps import constant, sigmoid
from onnx_conform.values.tensors import Array


class MoE(Steps):
    """Every expert meets every token, in tensors of [expert, token, width]. The three layers count from 0."""

    ops = "MoE"

    @step
    def matrices(self) -> list[Any]:
        return [self.given(at) for at in (2, 4, 6)]

    @step
    def biases(self) -> list[Any]:
        return [self.given(at) for at in (3, 5, 7)]

    def projected(self, x: Array, layer: int) -> Array:
        y, bias = self.matmul(x, self.matrices[layer].swapaxes(1, 2)), self.biases[layer]
        return y if bias is None else y + bias[:, None]

    @step
    def x(self) -> Array:
        return self.given(0).reshape(1, math.prod(self.c.x.shape[:-1]), self.c.x.shape[-1])

    @step
    def chosen(self) -> Array:
        """[token, k], the best first."""
        return np.argsort(-self.c.y.astype(float), 1, kind="stable")[:, : self.c["k"]]

    @step
    def probabilities(self) -> Array:
        powers = np.exp(self.given(1) - self.given(1).max(1, keepdims=True))
        return powers / self.total(powers)

    @step
    def shares(self) -> Array:
        shares = np.take_along_axis(self.probabilities, self.chosen, 1)
        return shares / self.total(shares) if self.c["normalize_routing_weights"] else shares

    @step
    def first(self) -> Array:
        return self.projected(self.x, 0)

    @step
    def gate_and_linear(self) -> list[Array]:
        if self.matrices[2] is not None:
            return [self.first, self.projected(self.x, 2)]
        is_halved = self.c["swiglu_fusion"] == 2
        return np.split(self.first, 2, 2) if is_halved else [self.first[..., ::2], self.first[..., 1::2]]

    @step
    def limit(self) -> Array:
        return constant(np.inf if self.c["swiglu_limit"] is None else self.c["swiglu_limit"], self.x)

    @step
    def gate(self) -> Array:
        return np.minimum(self.gate_and_linear[0], self.limit)

    @step
    def linear(self) -> Array:
        limited = np.minimum(np.maximum(self.gate_and_linear[1], -self.limit), self.limit)
        return limited + constant(self.c["activation_beta"], limited)

    @step
    def hidden(self) -> Array:
        x, kind = self.first, self.c["activation_type"]
        if kind == "swiglu":
            return self.gate * sigmoid(constant(self.c["activation_alpha"], x) * self.gate) * self.linear
        formulas: dict[str, Any] = {
            "relu": lambda: np.maximum(x, constant(0, x)),
            "gelu": lambda: fast_gelu(x),
            "silu": lambda: x * sigmoid(x),
            "identity": lambda: x,
        }
        return formulas[kind]() if self.matrices[2] is None else formulas[kind]() * self.gate_and_linear[1]

    @step
    def answers(self) -> Array:
        """[token, k, width]."""
        return self.projected(self.hidden, 1)[self.chosen, np.arange(len(self.chosen))[:, None]]

    @step
    def y(self) -> Array:
        return self.matmul(self.shares[:, None], self.answers).reshape(self.c.x.shape)


class QMoE(MoE):
    ops = "QMoE"

    @step
    def widths(self) -> list[int]:
        return [self.c[f"fc{layer}_expert_weight_bits"] or self.c["expert_weight_bits"] for layer in (1, 2, 3)]

    @step
    def scales(self) -> list[Any]:
        """[expert, row, block]."""
        given = [self.given(at) for at in (3, 6, 9)]
        return [x if x is None or x.ndim == 3 else x[..., None] for x in given]

    def zero_points_of(self, layer: int) -> Any:
        given, scales, bits = self.c.input(11 + layer), self.scales[layer], self.widths[layer]
        if given is None:
            return None if scales is None else np.full_like(scales, 2 ** (bits - 1))
        codes = unpacked(given, bits).astype(scales.dtype)
        return codes[..., : scales.shape[2]] if given.ndim == 3 else codes[:, : scales.shape[1], None]

    @step
    def zero_points(self) -> list[Any]:
        return [self.zero_points_of(layer) for layer in range(3)]

    def dequantised(self, layer: int) -> Array | None:
        if (packed := self.c.input(2 + 3 * layer)) is None:
            return None
        codes, scales = unpacked(packed, self.widths[layer]), self.scales[layer]
        blocks = codes.reshape(*scales.shape, codes.shape[2] // scales.shape[2]).astype(scales.dtype)
        weights = (blocks - self.zero_points[layer][..., None]) * scales[..., None]
        return weights.reshape(codes.shape).astype(self.x.dtype)

    @step
    def matrices(self) -> list[Any]:
        return [self.dequantised(layer) for layer in range(3)]

    @step
    def biases(self) -> list[Any]:
        return [self.given(at) for at in (4, 7, 10)]

    @step
    def probabilities(self) -> Array:
        return super().probabilities if self.c.input(14) is None else self.given(14)
