"""SimplifiedLayerNormalization, the two Skip norms and EmbedLayerNormalization."""

import math
from typing import Any

import numpy as np

from faults.contrib.steps import Steps, plus, step
from faults.families.sound_steps import constant, numpy_type
from onnx_conform.values.tensors import Array


class Norm(Steps):
    """Normalises the last axis of `rows`."""

    is_centred = True
    rows: Any
    gamma: Any
    beta: Any = None

    def average(self, x: Array) -> Array:
        return self.total(x) / constant(x.shape[-1], x)

    @step
    def mean(self) -> Array:
        return self.average(self.rows) if self.is_centred else np.zeros_like(self.rows[..., :1])

    @step
    def variance(self) -> Array:
        return self.average(np.square(self.rows - self.mean))

    @step
    def inverse(self) -> Array:
        return np.reciprocal(np.sqrt(self.variance + constant(self.c["epsilon"], self.variance)))

    @step
    def normalised(self) -> Array:
        return (self.rows - self.mean) * self.inverse

    @step
    def y(self) -> Array:
        return plus(self.normalised * self.gamma, self.beta)


class SimplifiedLayerNormalization(Norm):
    ops = "SimplifiedLayerNormalization"
    is_centred = False

    @step
    def axis(self) -> int:
        return self.c["axis"] % self.c.x.ndim

    @step
    def rows(self) -> Array:
        x = self.given(0)
        stashed = x if x.itemsize > 2 else x.astype(numpy_type(self.c["stash_type"]))
        return stashed.reshape(*x.shape[: self.axis], math.prod(x.shape[self.axis :]))

    @step
    def gamma(self) -> Array:
        return self.given(1)

    @step
    def y(self) -> Array:
        return self.normalised.reshape(self.c.x.shape).astype(self.gamma.dtype) * self.gamma

    @step
    def outputs(self) -> Any:
        inverse = self.inverse.reshape(*self.c.x.shape[: self.axis], *[1] * (self.c.x.ndim - self.axis))
        return self.y.astype(self.c.y.dtype), inverse.astype(numpy_type(self.c["stash_type"]))


class SkipLayerNormalization(Norm):
    ops = "SkipLayerNormalization"

    def __init__(self, c: Any) -> None:
        super().__init__(c)
        self.beta = self.given(3) if self.is_centred else None

    @step
    def skip(self) -> Array:
        return self.given(1)

    @step
    def gamma(self) -> Array:
        return self.given(2)

    @step
    def bias(self) -> Any:
        return self.given(4 if self.is_centred else 3)

    @step
    def rows(self) -> Array:
        return plus(self.given(0) + self.skip, self.bias)

    @step
    def residual(self) -> Array:
        return self.rows

    @step
    def outputs(self) -> Any:
        statistics = (x.astype(np.float32) for x in (self.mean, self.inverse))
        return self.stored(self.y), *statistics, self.stored(self.residual)


class SkipSimplifiedLayerNormalization(SkipLayerNormalization):
    ops = "SkipSimplifiedLayerNormalization"
    is_centred = False


class EmbedLayerNormalization(Norm):
    ops = "EmbedLayerNormalization"

    def __init__(self, c: Any) -> None:
        super().__init__(c)
        self.gamma, self.beta = self.given(5), self.given(6)

    @step
    def positions(self) -> Array:
        return np.arange(self.c.x.shape[1]) if self.c.input(8) is None else self.c.inputs[8]

    @step
    def terms(self) -> list[Array]:
        segments = [] if self.c.input(1) is None else [self.given(4)[self.c.y]]
        return [self.given(2)[self.c.x], self.given(3)[self.positions], *segments]

    @step
    def rows(self) -> Array:
        return sum(self.terms[1:], self.terms[0])

    @step
    def mask_index(self) -> Array:
        mask = self.c.input(7)
        return np.zeros(len(self.c.x)) if mask is None else (mask == 1).sum(1)

    @step
    def outputs(self) -> Any:
        dtype = self.c.inputs[2].dtype
        return self.y.astype(dtype), self.mask_index.astype(np.int32), self.rows.astype(dtype)
