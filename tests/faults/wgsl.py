"""Functions as a shader computes them: by WGSL's formulas, with each primitive nearly as far off as WGSL allows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from faults.call import Call
from onnx_conform.values.tensors import Array


@dataclass(frozen=True)
class Shader:
    dtype: Any
    side: int  # 1 errs upwards, and -1 downwards

    def _off(self, true: Array, ulps: Any = 0, in_f32: float = 0, in_f16: float = 0) -> Array:
        """Half a step is left for the rounding at the end."""
        step = np.abs(np.spacing(true.astype(self.dtype))).astype(float)
        error = np.maximum(ulps * step + (in_f32 if self.dtype == np.float32 else in_f16) - step / 2, 0)
        return np.asarray(np.where(np.isfinite(error), true + self.side * error, true)).astype(self.dtype)

    def exp(self, x: Array) -> Array:
        x = x.astype(float)
        return self._off(np.exp(x), (3 if self.dtype == np.float32 else 1) + 2 * np.abs(x))

    def log(self, x: Array, log: Callable[[Array], Array] = np.log) -> Array:
        true = log(x.astype(float))
        return np.where((x >= 0.5) & (x <= 2), self._off(true, 0, 2.0**-21, 2.0**-7), self._off(true, 3))

    def div(self, a: Any, b: Array) -> Array:
        return self._off(np.asarray(a, float) / b.astype(float), 2.5)

    def sqrt(self, x: Array) -> Array:
        return np.where(x == 0, x, self.div(1, Shader(self.dtype, -self.side)._off(x.astype(float) ** -0.5, 2)))

    def wave(self, function: Callable[[Array], Array], x: Array) -> Array:
        return np.where(np.abs(x) <= np.pi, self._off(function(x.astype(float)), 0, 2.0**-11, 2.0**-7), 0)

    def atan2(self, y: Array, x: Any) -> Array:
        return self._off(np.arctan2(y.astype(float), np.asarray(x, float)), 4096 if self.dtype == np.float32 else 5)

    def sinh(self, x: Array) -> Array:
        return (self.exp(x) - Shader(self.dtype, -self.side).exp(-x)) * self.dtype(0.5)

    def cosh(self, x: Array) -> Array:
        return (self.exp(x) + Shader(self.dtype, -self.side).exp(-x)) * self.dtype(0.5)

    def tanh(self, x: Array) -> Array:
        return self.div(self.sinh(x), self.cosh(x))

    def pow(self, x: Array, y: Array) -> Array:
        exponent = (y * self.log(x, np.log2)).astype(float)
        return self._off(np.exp2(exponent), (3 if self.dtype == np.float32 else 1) + 2 * np.abs(exponent))


def _gelu(s: Shader, c: Call) -> Array:
    x = c.x
    return x / 2 * (1 + s.tanh(0.7978845608 * (x + 0.044715 * x * x * x))) if c["approximate"] == "tanh" else c.right()


_FORMULAS: dict[str, Callable[[Shader, Call], Any]] = {
    "Exp": lambda s, c: s.exp(c.x),
    "Expm1": lambda s, c: s.exp(c.x) - 1,
    "Log": lambda s, c: s.log(c.x),
    "Log1p": lambda s, c: s.log(1 + c.x),
    "Sqrt": lambda s, c: s.sqrt(c.x),
    "Div": lambda s, c: s.div(c.x, c.y),
    "Reciprocal": lambda s, c: s.div(1, c.x),
    "Mod": lambda s, c: c.x - c.y * (np.trunc if c["fmod"] else np.floor)(s.div(c.x, c.y)),
    "Sin": lambda s, c: s.wave(np.sin, c.x),
    "Cos": lambda s, c: s.wave(np.cos, c.x),
    "Tan": lambda s, c: s.div(s.wave(np.sin, c.x), Shader(s.dtype, -s.side).wave(np.cos, c.x)),
    "Atan": lambda s, c: s.atan2(c.x, 1),
    "Asin": lambda s, c: s.atan2(c.x, s.sqrt(1 - c.x * c.x)),
    "Acos": lambda s, c: s.atan2(s.sqrt(1 - c.x * c.x), c.x),
    "Sinh": lambda s, c: s.sinh(c.x),
    "Cosh": lambda s, c: s.cosh(c.x),
    "Tanh": lambda s, c: s.tanh(c.x),
    "Asinh": lambda s, c: s.log(c.x + s.sqrt(c.x * c.x + 1)),
    "Acosh": lambda s, c: s.log(c.x + s.sqrt(c.x * c.x - 1)),
    "Atanh": lambda s, c: s.log(s.div(1 + c.x, 1 - c.x)) / 2,
    "Pow": lambda s, c: np.where(c.x > 0, s.pow(c.x, c.y), c.right()),
    "Sigmoid": lambda s, c: s.div(1, 1 + s.exp(-c.x)),
    "Softplus": lambda s, c: s.log(1 + s.exp(c.x)),
    "Softsign": lambda s, c: c.x * s.div(1, 1 + np.abs(c.x)),
    "Mish": lambda s, c: c.x * s.tanh(s.log(1 + s.exp(c.x))),
    "Gelu": _gelu,
}


def has(c: Call) -> bool:
    return c.op in _FORMULAS and c.x.dtype in (np.float32, np.float16) and all(x.dtype == c.x.dtype for x in c.inputs)


def result(c: Call, side: int) -> Array:
    return np.asarray(_FORMULAS[c.op](Shader(c.x.dtype.type, side), c), c.x.dtype)
