"""Functions of one element at a time, each with our bound on its error."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_conform.bounds import formats, precise
from onnx_conform.bounds.precise import FLOAT64, Formula
from onnx_conform.bounds.val import Val, computed, filler, where
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array


@dataclass(frozen=True)
class Ulps:
    count: int
    half: int  # the count for 16-bit types, which are mostly computed in float32 and rounded
    floor: float = 0  # a result smaller than this is given the steps of this
    grows: bool = False  # the floor grows with the input, as in x * f(x)
    nudge: int = 0  # the argument counts as this many steps off, as after a range reduction

    def __str__(self) -> str:
        floor = f"max({self.floor:g}, |x|)" if self.grows else f"{self.floor:g}"
        return (
            f"{self.count} ULP ({self.half} in 16 bits)"
            + (f" of at least {floor}" if self.floor else "")
            + (f", at an argument up to {self.nudge} ULP off" if self.nudge else "")
        )

    def of(self, dtype: DType) -> int:
        return self.count if dtype.bits > 16 else self.half


EXP = Ulps(3, 1, nudge=2)
LOG = Ulps(5, 5, floor=1)
ROOT = Ulps(3, 3)
BOUNDED = Ulps(32, 4, floor=1)
GATED = Ulps(32, 4, floor=1, grows=True)
PERIODIC = Ulps(32, 4, floor=1, nudge=1)


def apply(formula: Formula, x: Val, ulps: Ulps, scale: float = 1) -> Val:
    """`scale` multiplies the floor, for a function that an attribute has stretched."""
    data = precise.evaluate(formula, x.operand)
    magnitude = np.where(np.isfinite(x.floats), np.abs(x.floats), 0)
    reach = x.spread + ulps.nudge * 2 * formats.unit_roundoff(x.dtype) * magnitude
    floor = scale * (np.maximum(magnitude, ulps.floor) if ulps.grows else ulps.floor)
    own = ulps.of(x.dtype) * formats.step(x.dtype, np.maximum(np.abs(data.astype(np.float64)), floor))
    return computed(x.dtype, data, _response(formula, x.floats, reach) + own, ulps=0)


def _response(formula: Formula, x: Array, reach: Array) -> Array:
    """How far the result moves when the argument moves by `reach`."""
    if not reach.any():
        return reach
    # A float64-sized move is lost in float64, so take a longer one and scale back.
    probe = np.maximum(reach, np.abs(x) * 2.0**-40)
    centre = formula(FLOAT64, x)
    moves = [np.abs(formula(FLOAT64, x + side * probe) - centre) for side in (-1, 1)]
    response = np.where(np.isnan(moves[0] + moves[1]), np.inf, np.maximum(*moves) * (reach / probe))
    return np.where(np.isinf(reach), np.inf, np.where((reach == 0) | ~np.isfinite(centre), 0, response))


def exp(x: Val) -> Val:
    return apply(lambda m, x: m.exp(x), x, EXP)


def log(x: Val) -> Val:
    return apply(lambda m, x: m.log(x), x, LOG)


def sqrt(x: Val) -> Val:
    """Of a sum of squares or the like, which rounding cannot take below zero."""
    return apply(lambda m, x: m.sqrt(m.maximum(x, 0)), x, ROOT)


def tanh(x: Val) -> Val:
    return apply(lambda m, x: m.tanh(x), x, BOUNDED)


def logistic(m: Any, x: Any) -> Any:
    return m.exp(m.minimum(x, 0)) / (1 + m.exp(-abs(x)))


def sigmoid(x: Val) -> Val:
    return apply(logistic, x, BOUNDED)


def power(base: Val, exponent: Val) -> Val:
    """Bounded as exp(y * log x), which is how many backends compute it."""
    y = exponent.data if exponent.dtype.is_float else exponent.floats
    data = precise.evaluate(lambda m, x, y: m.power(x, y), base.operand, np.asarray(y, base.operand.dtype))
    size, result = np.abs(base.floats), np.abs(data.astype(np.float64))
    logarithm = np.where(size == 0, 0, np.abs(np.log(size)))
    steps = 7 if base.dtype.bits > 16 else 2
    relative = steps * 2 * formats.unit_roundoff(base.dtype) * np.maximum(logarithm, 1)
    relative = np.abs(exponent.floats) * (relative + np.where(base.spread == 0, 0, base.spread / size))
    if exponent.dtype.is_float:
        relative = relative + exponent.spread * logarithm
    carried = np.where(np.isfinite(result), result * np.expm1(relative), 0)
    return computed(base.dtype, data, np.where((size <= base.spread) & (base.spread > 0), np.inf, carried), 4)


def maximum(a: Val, b: Val | float) -> Val:
    b = filler(a, b)
    return _chosen(a.data >= b.data, a, b)


def minimum(a: Val, b: Val | float) -> Val:
    b = filler(a, b)
    return _chosen(a.data <= b.data, a, b)


def _chosen(takes_first: Array, a: Val, b: Val) -> Val:
    if not a.dtype.is_float:
        return where(takes_first, a, b)
    result = where(takes_first | np.isnan(a.floats), a, b)
    if result.error is None:
        return result
    either = np.where(are_close(a, b), np.maximum(a.spread, b.spread), 0)
    return Val(a.dtype, result.data, np.maximum(result.error, either))


def are_close(a: Val, b: Val) -> Array:
    """Where rounding could put the two in either order."""
    if not a.dtype.is_float:
        return np.zeros((), bool)
    spread = a.spread + b.spread
    return np.asarray((spread > 0) & ~(np.abs(a.floats - b.floats) > spread))
