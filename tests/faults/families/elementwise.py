"""Faults in unary maths, activations, binary and variadic operators, Clip and Where."""

from typing import Any

import numpy as np

from faults.call import Call
from faults.common import (
    FLOAT,
    SIGNED,
    UNSIGNED,
    as_signed,
    both,
    computed_in,
    remembers_input,
    rounded_through,
    sixteen_bits,
    tail_dropped,
    then,
    typed,
)
from faults.declare import Kernel, fault

F32 = typed("f32")
ORDERINGS = "Less LessOrEqual Greater GreaterOrEqual"


def default(**attributes: Any) -> Kernel:
    return lambda c: c.right(**attributes)


def wraps_instead_of_broadcasting(position: int) -> Kernel:
    """Indexes an operand modulo its size, which is right only for trailing dimensions."""
    return lambda c: c.with_input(
        position, np.resize(c.inputs[position], np.broadcast_shapes(*map(np.shape, c.inputs)))
    ).right()


def first_is_smaller(c: Call) -> bool:
    return c.version >= 7 and c.x.size < c.y.size


def broadcasts(c: Call) -> bool:
    return c.version >= 7 and len({x.shape for x in c.inputs}) > 1 and all(x.size for x in c.inputs)


def has_bounds(c: Call) -> bool:
    return c.input(1) is not None and c.input(2) is not None


for op in ("Exp", "Log", "Sqrt", "Sin", "Tanh", "Erf", "Sigmoid", "Gelu", "Add", "Div", "Pow", "Less", "Floor"):
    fault(f"{op}-float64-in-float32", op, computed_in("float32"), typed("f64"))
for op in ("Exp", "Log", "Sqrt", "Reciprocal", "Tanh", "Atan", "Sigmoid", "Softplus", "Div", "Pow"):
    fault(f"{op}-float32-to-16-bits", op, then(sixteen_bits), F32)
for op in ("Cos", "Erf", "Mul", "HardSwish", "Equal"):
    fault(f"{op}-float32-in-float16", op, computed_in("float16"), F32)
for op in ("Add", "Div", "Mod", "Max", "Equal", "Abs", "Clip", "Pow"):
    fault(f"{op}-int64-through-float64", op, rounded_through("float64"), typed("i64"))
for op in ("Mul", "Min", "Greater", "BitwiseAnd", "Neg"):
    fault(f"{op}-int64-through-int32", op, rounded_through("int32"), typed("i64"))
for op in ("Sub", "Div", "Relu", "LessOrEqual"):
    fault(f"{op}-int32-through-float32", op, rounded_through("float32"), typed("i32"))
for op in ("Div", "Mod", "Max", "Less", "Clip", "Abs", "Sign", "BitShift"):
    fault(f"{op}-unsigned-as-signed", op, as_signed, UNSIGNED)
for op in ("Exp", "Relu", "Add", "Greater", "Not", "BitwiseXor", "Clip"):
    fault(f"{op}-vector-tail-dropped", op, tail_dropped(16))
for op in ("Add", "Equal", "And", "Max", "PRelu", "Pow", "Where"):
    fault(f"{op}-broadcast-by-wrapping", op, wraps_instead_of_broadcasting(1), broadcasts)
for op in ("Sub", "Div", "Less"):
    fault(f"{op}-swaps-to-broadcast", op, lambda c: c.right(c.y, c.x), both(FLOAT, first_is_smaller))
for op in (
    "ReduceSum",
    "ReduceMax",
    "ArgMax",
    "Add",
    "Exp",
    "Relu",
    "Cast",
    "Where",
    "Equal",
    "Clip",
    "NegativeLogLikelihoodLoss",
):
    fault(f"{op}-scalar-returned-as-vector", op, then(np.atleast_1d))

fault(
    "Round-half-away",
    "Round",
    lambda c: np.copysign(np.floor(np.abs(c.x.astype(float)) + 0.5), c.x).astype(c.x.dtype),
    F32,
)
fault("Round-by-magic-number", "Round", lambda c: np.copysign(c.x + 1.5 * 2**23 - 1.5 * 2**23, c.x), F32)
fault(
    "Floor-through-int32",
    "Floor Ceil",
    then(lambda out: np.where(np.isfinite(out), np.copysign(out.astype(np.int32), out), out)),
    F32,
)
fault("Ceil-loses-negative-zero", "Ceil", then(lambda out: out + 0), F32)
fault("Sign-of-zero-is-one", "Sign", then(lambda out: np.where(out == 0, 1, out)))
fault("Sqrt-of-negative-is-zero", "Sqrt", lambda c: c.right(np.maximum(c.x, 0)), F32)
fault("Sqrt-by-reciprocal-root", "Sqrt", lambda c: np.where(c.x == 0, np.nan, c.right()), F32)
fault("Exp-input-clamped-to-80", "Exp", lambda c: c.right(np.clip(c.x, -80, 80)), F32)
fault("Log-adds-epsilon", "Log", lambda c: c.right(c.x + 1e-12), F32)
fault("Tanh-overflows", "Tanh", lambda c: (np.exp(2 * c.x) - 1) / (np.exp(2 * c.x) + 1), F32)
fault("Sigmoid-overflows", "Sigmoid", lambda c: np.exp(c.x) / (1 + np.exp(c.x)), F32)
fault("Asinh-cancels-for-negatives", "Asinh", lambda c: np.log(c.x + np.sqrt(c.x * c.x + 1)), F32)
fault("Softplus-linear-too-early", "Softplus", lambda c: np.where(c.x > 10, c.x, c.right()), F32)
fault("Softsign-by-flushed-reciprocal", "Softsign", lambda c: np.where(np.abs(c.x) > 2.0**126, 0, c.right()), F32)
fault("IsInf-flags-ignored", "IsInf", default(detect_negative=1, detect_positive=1))
fault("IsNaN-true-for-infinity", "IsNaN", lambda c: ~np.isfinite(c.x), typed("f16"))
fault("Gelu-always-tanh", "Gelu", default(approximate="tanh"))
fault("Gelu-never-tanh", "Gelu", default(approximate="none"))
fault("LeakyRelu-as-maximum", "LeakyRelu", lambda c: np.maximum(c.x, c.x * c["alpha"]), F32)
fault("Elu-alpha-ignored", "Elu", default(alpha=1.0))
fault("Celu-as-Elu", "Celu", lambda c: c.right(op="Elu"))
fault("Selu-gamma-ignored", "Selu", default(gamma=1.0507009873554805))
fault("Swish-alpha-ignored", "Swish", default(alpha=1.0))
fault("HardSigmoid-beta-ignored", "HardSigmoid", default(beta=0.5))
fault("ThresholdedRelu-inclusive", "ThresholdedRelu", lambda c: np.where(c.x >= c["alpha"], c.x, 0), F32)
fault("Shrink-bias-ignored", "Shrink", default(bias=0.0))
fault("Div-integers-floor", "Div", lambda c: c.x // c.y, both(SIGNED, lambda c: c.version >= 7))
fault("Div-by-zero-is-zero", "Div", then(lambda out: np.where(np.isfinite(out), out, 0)), F32)
fault("Mod-integers-always-truncate", "Mod", default(fmod=1), SIGNED)
fault("Mod-integers-never-truncate", "Mod", default(fmod=0), SIGNED)
fault("Mod-is-euclidean", "Mod", lambda c: c.x % np.abs(c.y), both(SIGNED, lambda c: not c["fmod"]))
fault("Pow-negative-base-is-nan", "Pow", lambda c: np.where(c.x < 0, np.nan, c.right()), F32)
fault(
    "Pow-exponent-cast-to-base-type",
    "Pow",
    lambda c: c.right(c.x, c.y.astype(c.x.dtype)),
    both(SIGNED, typed("f32 f64", 1)),
)
fault(
    "variadic-first-two-only",
    "Sum Max Min",
    lambda c: c.right(*np.broadcast_arrays(*c.inputs)[:2]),
    lambda c: len(c.inputs) > 2,
)
fault(
    "Mean-of-pairwise-means",
    "Mean",
    lambda c: c.right(c.right(*c.inputs[:-1]), c.inputs[-1]),
    lambda c: len(c.inputs) > 2,
)
fault("Mul-operand-kept-from-first-run", "Mul", remembers_input(1))
fault("Equal-compares-bits", "Equal", lambda c: c.right(c.x.view(np.int32), c.y.view(np.int32)), F32)
fault("Equal-within-epsilon", "Equal", lambda c: c.right() | (np.abs(c.x - c.y) < 1e-6), F32)
fault(
    "Equal-strings-ignore-case",
    "Equal",
    lambda c: np.char.lower(c.x.astype(str)) == np.char.lower(c.y.astype(str)),
    typed("string"),
)
fault("GreaterOrEqual-is-strict", "GreaterOrEqual", lambda c: c.x > c.y)
fault(
    "orderings-by-subtraction",
    ORDERINGS,
    lambda c: c.right(np.asarray(c.x - c.y), np.zeros((), c.x.dtype)),
    typed("i32"),
)
fault("orderings-float16-as-int16", ORDERINGS, lambda c: c.right(c.x.view(np.int16), c.y.view(np.int16)), typed("f16"))
fault("Xor-is-Or", "Xor", lambda c: c.right(op="Or"))
fault("BitwiseNot-int64-low-half-only", "BitwiseNot", lambda c: c.x ^ 0xFFFFFFFF, typed("i64 u64"))
fault("BitShift-count-wraps", "BitShift", lambda c: c.right(c.x, np.asarray(c.y % c.dtype.bits)))
fault("BitShift-right-is-logical", "BitShift", lambda c: computed_in(f"u{c.x.dtype.name}")(c), SIGNED)
fault("Clip-min-wins-when-crossed", "Clip", lambda c: np.maximum(np.minimum(c.x, c.inputs[2]), c.y), has_bounds)
fault(
    "Clip-lone-max-taken-for-min",
    "Clip",
    lambda c: c.right(c.x, c.inputs[2]),
    lambda c: c.input(1) is None and c.input(2) is not None,
)
fault("Clip-old-attributes-ignored", "Clip", lambda c: c.x, lambda c: c.version < 11)
fault(
    "Clip-float64-defaults-of-float32",
    "Clip",
    then(lambda out: np.clip(out, -3.4028235e38, 3.4028235e38)),
    both(typed("f64"), lambda c: c.version >= 11),
)
fault("Clip-bound-kept-from-first-run", "Clip", remembers_input(1), has_bounds)
fault("Where-by-arithmetic", "Where", lambda c: c.x * c.y + ~c.x * c.inputs[2], typed("f32", 1))
fault("Where-int64-through-float64", "Where", computed_in("float64", 1), typed("i64", 1))
fault(
    "broadcast-zero-against-one-is-one",
    "Add Mul",
    lambda c: np.zeros(np.maximum(c.right().shape, 1), c.x.dtype),
    lambda c: c.x.shape != c.y.shape and not (c.x.size and c.y.size),
)
