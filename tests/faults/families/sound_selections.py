"""Other routes to comparisons and extremes. They part from the oracle on NaN and on the sign of zero."""

from collections.abc import Callable
from typing import Any

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_steps import constant, in_float64, integer_info, is_float, rounded_once
from onnx_conform.operators.windows.pools import pooling_windows
from onnx_conform.operators.windows.sliding_windows import trial_node
from onnx_conform.values.tensors import Array


def is_number(c: Call) -> bool:
    return c.x.dtype.kind not in "OUb" and c.x.size > 0


def end_of(x: Array, highest: bool) -> Array:
    if is_float(x):
        return constant(np.inf if highest else -np.inf, x)
    return constant(integer_info(x.dtype).max if highest else integer_info(x.dtype).min, x)


def by_branch(c: Call) -> Array:
    """NaN fails every test, so it takes the other branch."""
    zero = constant(0, c.x)
    if c.op == "Sign":
        return constant(c.x > zero, c.x) - constant(c.x < zero, c.x)
    return np.where(in_float64(c.x) > (c["alpha"] or 0), c.x, zero)


def clip_ignoring_nan(c: Call) -> Array:
    low, high = (c["min"], c["max"]) if c.version < 11 else (c.input(1), c.input(2))
    y = c.x if low is None else np.fmax(constant(low, c.x), c.x)
    return y if high is None else np.fmin(constant(high, c.x), y)


_FROM_LESS_AND_EQUAL: dict[str, Callable[[Array, Array], Any]] = {
    "Equal": lambda a, b: ~(a != b),
    "Less": lambda a, b: (a <= b) & (a != b),
    "Greater": lambda a, b: (b <= a) & (a != b),
    "LessOrEqual": lambda a, b: (a < b) | (a == b),
    "GreaterOrEqual": lambda a, b: (b < a) | (a == b),
}


def classified(c: Call) -> Array:
    x = in_float64(c.x)
    if c.op == "IsNaN":
        return x != x
    return (x == np.inf) & bool(c["detect_positive"]) | (x == -np.inf) & bool(c["detect_negative"])


def by_de_morgan(c: Call) -> Array:
    if c.op.endswith("Not"):
        return c.x ^ ~np.zeros_like(c.x)
    both, either = ~(~c.x | ~c.y), ~(~c.x & ~c.y)
    return both if c.op.endswith("And") else either if c.op.endswith("Or") else either & ~both


def extreme_ignoring_nan(c: Call) -> Array:
    pick: Any = np.fmin if c.op == "ReduceMin" else np.fmax
    start = end_of(c.x, highest=pick is np.fmin)
    if c.op == "MaxPool":
        windows = pooling_windows(trial_node(c.op, c.version, c.attributes), c.x.shape[2:])
        return pick.reduce(windows.gather(c.x, start)[:, :, ::-1], 2, initial=start)
    if c.op == "GlobalMaxPool":
        return pick.reduce(c.x, tuple(range(2, c.x.ndim)), keepdims=True, initial=start)
    axes = c["axes"] if c.input(1) is None else c.y.tolist()
    if not axes and c["noop_with_empty_axes"]:
        return c.x
    return pick.reduce(c.x, tuple(axes) if axes else None, keepdims=bool(c["keepdims"]), initial=start)


def ranked(x: Array, axis: int, largest: bool) -> Array:
    """Indices from the best to the worst; of equal elements the first, and NaN last."""
    x = in_float64(x)
    return np.argsort((-x if is_float(x) else ~x) if largest else x, axis, kind="stable")


def position_by_sorting(c: Call) -> Array:
    axis, x = c["axis"], np.flip(c.x, c["axis"]) if c["select_last_index"] else c.x
    best = ranked(x, axis, largest=c.op != "ArgMin").take([0], axis)
    if c.op == "Hardmax":
        return constant(np.indices(x.shape)[axis] == best, x)
    best = x.shape[axis] - 1 - best if c["select_last_index"] else best
    return best if c["keepdims"] else best.squeeze(axis)


def top_by_sorting(c: Call) -> tuple[Array, Array]:
    count = c["k"] if c.version < 10 else c.y.item()
    best = ranked(c.x, c["axis"], largest=c["largest"] != 0).take(range(count), c["axis"])
    return np.take_along_axis(c.x, best, c["axis"]), best


sound("by-branch", "Relu ThresholdedRelu Sign", by_branch, is_number)
sound("clip-ignoring-nan", "Clip", clip_ignoring_nan, is_number)
sound(
    "compared-in-two-steps",
    " ".join(_FROM_LESS_AND_EQUAL),
    lambda c: _FROM_LESS_AND_EQUAL[c.op](in_float64(c.x), in_float64(c.y)),
    is_number,
)
sound("classified-by-comparing", "IsNaN IsInf", classified)
sound("by-de-morgan", "And Or Xor Not BitwiseAnd BitwiseOr BitwiseXor BitwiseNot", by_de_morgan)
sound(
    "extreme-ignoring-nan",
    "ReduceMax ReduceMin MaxPool GlobalMaxPool",
    rounded_once(extreme_ignoring_nan),
    lambda c: is_number(c) and c.output_count == 1,
)
sound(
    "position-by-sorting",
    "ArgMax ArgMin Hardmax",
    position_by_sorting,
    lambda c: is_number(c) and (c.op != "Hardmax" or c.version >= 13),
)
sound("top-by-sorting", "TopK", top_by_sorting, is_number)
