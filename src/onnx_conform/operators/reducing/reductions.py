"""What the ten Reduce operators compute."""

from collections.abc import Callable
from typing import Any

import numpy as np

from onnx_conform.bounds import formats, sums
from onnx_conform.bounds.axes import normalised_axes
from onnx_conform.bounds.choices import either_integer, either_method, extreme
from onnx_conform.bounds.functions import log, sqrt
from onnx_conform.bounds.softmax import log_sum_exp
from onnx_conform.bounds.val import Val, among
from onnx_conform.operators.node import Node
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array

Reduce = Callable[[Node, Val, tuple[int, ...], bool], Val]
_FIRST_WITH_BODIES = 18
_SAFE_EXPONENT = 700  # exp overflows float64 from about 709.8


def reducing(reduce: Reduce) -> Callable[..., Val]:
    def oracle(node: Node, x: Val, axes: Val | None = None) -> Val:
        listed = node.axes if axes is None else axes.integers()
        node.negative_axes(listed)
        over = normalised_axes(listed or (() if node.noop_with_empty_axes else None), x.ndim)
        is_unstated = node.version in (11, 12) and (node.op, node.version) not in {("ReduceMax", 11), ("ReduceMin", 11)}
        node.silent("what an empty set gives", is_unstated and sums.count(x, over) == 0)
        return reduce(node, x, over, bool(node.keepdims))

    return oracle


def _as_floats(x: Val) -> Val:
    """Integers have no root, logarithm or exponential. The narrowest type that a function body takes is float32."""
    return x if x.dtype.is_float else x.to(dtypes.F32)


def _in_type(node: Node, dtype: DType, result: Val) -> Val:
    if dtype.is_float:
        return result
    node.undefined_at("a result that no integer holds", ~np.isfinite(result.floats) & ~result.unknown)
    return either_integer(dtype, result)


def _note_overflow(node: Node, total: Val) -> None:
    low, high = formats.integer_range(total.dtype)
    node.silent_at("whether the sum may overflow", (total.low < low) | (total.high > high))


def mean(node: Node, x: Val, axes: tuple[int, ...], keep: bool) -> Val:
    count, total = sums.count(x, axes), sums.total(x, axes, keep)
    node.undefined("the mean of an empty set", count == 0 and total.size)
    if x.dtype.is_float:
        return total / count
    _note_overflow(node, total)
    node.silent_at("how to round the mean of integers", (total.data % max(count, 1) != 0) | (total.spread > 0))
    return total / max(count, 1)


def product(node: Node, x: Val, axes: tuple[int, ...], keep: bool) -> Val:
    return multiplied(node, lambda array: np.prod(array, axes, keepdims=keep), x, sums.count(x, axes))


def multiplied(node: Node, multiply_up: Callable[[Array], Any], x: Val, terms: Any) -> Val:
    if x.dtype.is_integer:  # a zero makes the result fit, but not what comes before it
        largest = multiply_up(np.asarray(np.maximum(np.abs(x.data), 1), object))
        node.silent_at("what an integer overflow gives", largest > formats.integer_range(x.dtype)[1] + 1)
    return sums.multiplied(multiply_up, x, terms)


def norm(node: Node, x: Val, axes: tuple[int, ...], keep: bool) -> Val:
    if x.dtype.is_integer:
        _note_overflow(node, sums.total(x * x, axes, keep))
    terms = _as_floats(x)
    total = sums.total(terms * terms, axes, keep)
    if x.dtype is not dtypes.F64 or node.version < _FIRST_WITH_BODIES:
        return _in_type(node, x.dtype, sqrt(total))
    # The function body casts the sum to float32 for the root, so the result has that type's error and range.
    root, narrow = sqrt(total), sqrt(total.to(dtypes.F32))
    is_outside = np.isinf(narrow.floats + narrow.spread) | formats.is_subnormal(dtypes.F32, total.floats)
    reason = "the function body takes the root in float32, whose range the sum leaves"
    node.beyond_policy_at(reason, is_outside & np.isfinite(total.floats + total.spread))
    return either_method(root, narrow)


def log_sum(node: Node, x: Val, axes: tuple[int, ...], keep: bool) -> Val:
    if x.dtype.is_integer:
        _note_overflow(node, sums.total(x, axes, keep))
    total = sums.total(_as_floats(x), axes, keep)
    node.silent_at("what the logarithm of such a sum is", (total.floats <= 0) & (sums.count(x, axes) > 0))
    return _in_type(node, x.dtype, log(total))


def reduce_log_sum_exp(node: Node, x: Val, axes: tuple[int, ...], keep: bool) -> Val:
    is_huge = (np.abs(x.floats) + x.spread > _SAFE_EXPONENT) & ~x.unknown
    node.silent_at("whether exp may overflow float64", is_huge.any(axes, keepdims=keep))
    result = log_sum_exp(_as_floats(x), axes, keep)
    if node.version < _FIRST_WITH_BODIES:  # from then on the exponentials are float64
        is_outside = ~formats.is_safe_exponent(result.dtype, result.floats) & np.isfinite(result.floats + result.spread)
        node.silent_at("that the largest term is subtracted before exp, which leaves the type's range", is_outside)
    y = _in_type(node, x.dtype, result)
    if x.dtype.is_float or not x.size:
        return y
    # In the tensor's own type each exponential is truncated, which can leave only the largest, and that a little short.
    peak = extreme(x, axes, keep).low
    return among(x.dtype, y.data, y.low, y.high, np.where(peak > 0, peak - 1, peak))
