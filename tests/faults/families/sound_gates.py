"""Sound ways to compute the gated and the piecewise linear activations."""

import math

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_elementwise import erf
from faults.families.sound_steps import (
    Conversion,
    at_least_float32,
    constant,
    in_float64,
    sigmoid,
    sigmoid_by_tanh,
    unchanged,
)
from onnx_conform.values.tensors import Array


def swiglu(c: Call, working: Conversion, gate: Conversion) -> Array:
    a = working(c.x)
    return (a * gate(constant(c["alpha"], a) * a) * working(c.y)).astype(c.x.dtype)


def geglu(c: Call, working: Conversion) -> Array:
    """The tanh form is a sigmoid of twice the argument."""
    a = working(c.x)
    if c["approximate"] == "tanh":
        share = sigmoid(2 * math.sqrt(2 / math.pi) * a * (1 + 0.044715 * a * a))
    else:
        share = 0.5 + 0.5 * erf(a * math.sqrt(0.5))
    return (a * working(c.y) * share).astype(c.x.dtype)


def prelu_without_branch(c: Call) -> Array:
    zero = constant(0, c.x)
    return np.maximum(c.x, zero) + c.y * np.minimum(c.x, zero)


def shrink(c: Call) -> Array:
    is_outside = (c.x > c["lambd"]) | (c.x < -c["lambd"])
    return np.where(is_outside, c.x - np.sign(c.x) * constant(c["bias"], c.x), constant(0, c.x))


sound("swiglu-native", "SwiGLU", lambda c: swiglu(c, unchanged, sigmoid))
sound("swiglu-by-tanh-in-float32", "SwiGLU", lambda c: swiglu(c, at_least_float32, sigmoid_by_tanh))
sound("geglu-in-float32", "GeGLU", lambda c: geglu(c, at_least_float32))
sound("geglu-in-float64", "GeGLU", lambda c: geglu(c, in_float64))
sound("prelu-without-branch", "PRelu", prelu_without_branch)
sound("shrink-native-by-sign", "Shrink", shrink)
