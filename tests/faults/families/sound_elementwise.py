"""Sound ways to do elementwise arithmetic and casts, in plain numpy."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from faults.call import Call
from faults.common import FLOAT, both, to, typed
from faults.declare import Kernel, sound
from faults.families.sound_steps import float_info
from onnx_conform.bounds import formats
from onnx_conform.values.tensors import Array


def erf(x: Array) -> Array:
    return np.vectorize(math.erf, otypes=[float])(x.astype(float)).astype(x.dtype)


def gelu(x: Array, k: Callable[[Any], Any], c: Call) -> Array:
    if c["approximate"] == "tanh":
        return k(0.5) * x * (k(1) + np.tanh(k(math.sqrt(2 / math.pi)) * (x + k(0.044715) * x * x * x)))
    return k(0.5) * x * (k(1) + erf(x / k(math.sqrt(2))))


ARITHMETIC: dict[str, Any] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
}
LIBRARY: dict[str, Any] = {
    op: getattr(np, op.lower().replace("a", "arc", op[0] == "A"))
    for op in (
        "Exp",
        "Expm1",
        "Log",
        "Log1p",
        "Sin",
        "Cos",
        "Tan",
        "Asin",
        "Acos",
        "Atan",
        "Sinh",
        "Cosh",
        "Tanh",
        "Asinh",
        "Acosh",
        "Atanh",
    )
} | {"Erf": erf, "Pow": np.power}
FUNCTIONS = ARITHMETIC | LIBRARY
# `k` makes a constant of the working type.
FORMULAS: dict[str, Callable[[Array, Callable[[Any], Any], Call], Any]] = {
    "Sigmoid": lambda x, k, c: k(1) / (k(1) + np.exp(-x)),
    "Softplus": lambda x, k, c: np.log(np.exp(x) + k(1)),
    "Softsign": lambda x, k, c: x / (k(1) + np.abs(x)),
    "Mish": lambda x, k, c: x * np.tanh(np.log(k(1) + np.exp(x))),
    "LeakyRelu": lambda x, k, c: np.where(x < 0, k(c["alpha"]) * x, x),
    "Elu": lambda x, k, c: np.where(x < 0, k(c["alpha"]) * (np.exp(x) - k(1)), x),
    "Selu": lambda x, k, c: k(c["gamma"]) * np.where(x > 0, x, k(c["alpha"]) * np.exp(x) - k(c["alpha"])),
    "Celu": lambda x, k, c: np.maximum(k(0), x) + np.minimum(k(0), k(c["alpha"]) * (np.exp(x / k(c["alpha"])) - k(1))),
    "HardSigmoid": lambda x, k, c: np.clip(k(c["alpha"]) * x + k(c["beta"]), k(0), k(1)),
    "HardSwish": lambda x, k, c: x * np.clip(k(1 / 6) * x + k(0.5), k(0), k(1)),
    "Swish": lambda x, k, c: x / (k(1) + np.exp(-k(c["alpha"]) * x)),
    "Gelu": gelu,
}


def is_plain(c: Call) -> bool:
    """One float type, and no broadcasting of the kind that ended with opset 6."""
    return FLOAT(c) and not c["broadcast"] and all(x.dtype == c.x.dtype for x in c.inputs)


def in_type(c: Call, working: Any) -> Array:
    inputs = [x.astype(working) for x in c.inputs]
    if c.op in FORMULAS:
        return np.asarray(FORMULAS[c.op](inputs[0], np.dtype(working).type, c))
    return np.asarray(FUNCTIONS[c.op](*inputs))


def native(c: Call) -> Array:
    return in_type(c, c.x.dtype).astype(c.x.dtype)


def rounded_towards(direction: float) -> Kernel:
    """The other neighbour of an inexact result: less than one ULP from the truth."""

    def kernel(c: Call) -> Array:
        true = in_type(c, np.float64)
        nearest = true.astype(c.x.dtype)
        moves = np.isfinite(nearest) & (np.sign(true - nearest.astype(float)) == np.sign(direction))
        return np.where(moves, np.nextafter(nearest, np.asarray(direction, c.x.dtype)), nearest)

    return kernel


def flushed_to_zero(x: Array) -> Array:
    return np.where(np.abs(x) < float_info(x.dtype).smallest_normal, np.copysign(np.zeros_like(x), x), x)


def by_reciprocal(c: Call) -> Array:
    """Falls back to division where the reciprocal leaves the normal range."""
    inverse = np.reciprocal(c.y)
    return np.where(
        np.isfinite(inverse) & (np.abs(inverse) >= formats.smallest_normal(c.dtype)), c.x * inverse, c.x / c.y
    )


def variadic(order: int) -> Kernel:
    return lambda c: reduce(np.add, c.inputs[::order]) * c.x.dtype.type(1 / len(c.inputs) if c.op == "Mean" else 1)


def truncated_to_bfloat16(c: Call) -> Array:
    top = np.asarray(c.x.view(np.uint32) >> 16).astype(np.uint16).view(ml_dtypes.bfloat16)
    nearest = c.x.astype(ml_dtypes.bfloat16)
    return np.where(np.isfinite(nearest), top, nearest)


NARROW = both(typed("f16 bf16 f32"), is_plain)
for family, table in (("arithmetic", ARITHMETIC), ("library", LIBRARY), ("activation-formula", FORMULAS)):
    ops = " ".join(table)
    sound(f"{family}-native", ops, native, is_plain)
    sound(
        f"{family}-in-float32",
        ops,
        lambda c: in_type(c, np.float32).astype(c.x.dtype),
        both(typed("f16 bf16"), is_plain),
    )
    sound(f"{family}-rounded-up", ops, rounded_towards(np.inf), NARROW)
    sound(f"{family}-rounded-down", ops, rounded_towards(-np.inf), NARROW)
    sound(f"{family}-flushes-to-zero", ops, lambda c: flushed_to_zero(native(c)), is_plain)
sound("division-by-reciprocal", "Div", by_reciprocal, is_plain)
sound("variadic-forward", "Sum Mean", variadic(1), is_plain)
sound("variadic-backward", "Sum Mean", variadic(-1), is_plain)
sound("extremes-skip-nan", "Max Min", lambda c: reduce(np.fmax if c.op == "Max" else np.fmin, c.inputs), is_plain)
sound("cast-bfloat16-truncates", "Cast CastLike", truncated_to_bfloat16, both(typed("f32"), to("bf16")))
sound(
    "cast-float16-through-float32",
    "Cast CastLike",
    lambda c: c.x.astype(np.float32).astype(np.float16),
    both(typed("f64"), to("f16")),
)
sound(
    "cast-int32-rounds-to-nearest",
    "Cast CastLike",
    lambda c: np.rint(c.x).astype(np.int32),
    both(typed("f32"), to("i32")),
)
