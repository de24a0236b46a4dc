"""What Div, Mod, Pow and Sum compute."""

from dataclasses import replace
from typing import Any

import numpy as np

from onnx_conform.bounds import arithmetic, formats, sums
from onnx_conform.bounds.choices import either_integer
from onnx_conform.bounds.functions import divided, power
from onnx_conform.bounds.rules import INF, NAN, ROUNDED
from onnx_conform.bounds.val import Val, among, combined, computed, where, widened
from onnx_conform.operators.node import Node
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array

IEEE = replace(ROUNDED.settling(NAN, INF, by_policy=True), passes_nan=True)


def note_zero_divisors(node: Node, a: Val, b: Val) -> None:
    is_infinite = (b.floats == 0) & (b.spread == 0) & (np.abs(a.floats) > 0)
    node.beyond_policy_at(
        "a computed zero may have either sign, and so may a quotient by it", is_infinite & b.zero_sign_is_open
    )


def _integer_divisor(node: Node, b: Val) -> Val:
    """With 1 in place of whatever may be zero."""
    node.undefined("division by zero", (b.data == 0) & (b.spread == 0))
    node.silent_at("what a divisor that may be zero gives", b.may_be_zero)
    return where((b.data != 0) & ~b.may_be_zero, b, 1)


def divide(node: Node, a: Val, b: Val) -> Val:
    if a.dtype.is_float:
        note_zero_divisors(node, a, b)
        is_huge = (
            np.isfinite(b.floats)
            & np.isfinite(b.spread)
            & ~is_divisible(a.floats, np.abs(b.floats) + b.spread, b.dtype)
        )
        node.beyond_policy_at("a backend may multiply by the divisor's reciprocal, which is subnormal", is_huge)
        return divided(a, b)
    divisor = _integer_divisor(node, b)
    if node.version < 14:
        may_be_negative = ((a.low < 0) & (b.high > 0)) | ((a.high > 0) & (b.low < 0))
        may_have_remainder = (a.data % divisor.data != 0) | (a.spread + b.spread > 0)
        node.silent_at("how to round a negative quotient", may_be_negative & may_have_remainder)
    return a / divisor


def is_divisible(a: Array, b: Array, dtype: DType) -> Any:
    if dtype.is_float:  # multiplying by the reciprocal is sound only while that is a normal number
        return formats.has_normal_reciprocal(dtype, b)
    return (b != 0) & ~((a == formats.integer_range(dtype)[0]) & (b == -1))


def modulo(node: Node, a: Val, b: Val) -> Val:
    if a.dtype.is_integer:
        node.disputed("fmod = 1 is said to be for floats only", node.version == 13 and node.fmod)
        node.near_threshold_at(a.spread + b.spread > 0)
        a, b = a.nominal(), _integer_divisor(node, b).nominal()
        return a - a / b * b if node.fmod else Val.of(a.dtype, a.data % b.data)
    node.disputed("floats need fmod = 1", node.version < 28 and not node.fmod)
    node.silent_at("what special values give", ~np.isfinite(a.floats + b.floats + 1 / b.floats) & (node.version < 13))
    if node.fmod:
        y = Val(a.dtype, np.asarray(np.fmod(a.floats, b.floats)))
        product = np.trunc(formats.round_to(a.dtype, a.floats / b.floats)) * b.floats
        is_rounded = np.isfinite(a.floats + b.floats + y.floats) & (
            a.floats - formats.round_to(a.dtype, product) != y.floats
        )
        is_inexact = a.spread + b.spread > 0
        node.silent_at(
            "whether A - trunc(A / B) * B may be rounded step by step", (is_rounded | is_inexact) & (node.version >= 28)
        )
        may_be_tiny = is_inexact & (np.abs(y.floats) - a.spread < formats.smallest_normal(a.dtype))
        node.silent_at("whether a subnormal result is kept", formats.is_subnormal(a.dtype, y.floats) | may_be_tiny)
    else:
        y = computed(a.dtype, np.asarray(np.mod(a.floats, b.floats)), 0, exact_if_possible=True)
        node.signed_zeros = (a.floats == 0) & (a.spread == 0) & (y.floats == 0)
    if arithmetic.is_fast(a.dtype):  # WGSL's remainder is a - b * trunc(a / b), each step rounded
        a = widened(a, 2 * formats.step(a.dtype, a.floats))
    return y if a.is_exact and b.is_exact else _with_moving_operands(node, y, a, b)


def _with_moving_operands(node: Node, remainder: Val, a: Val, b: Val) -> Val:
    """It follows its operands for as long as the quotient's whole part stays the same."""
    quotient, is_inexact = a / b, a.spread + b.spread > 0
    node.silent_at("what a divisor that may be zero gives", is_inexact & (b.low <= 0) & (b.high >= 0))
    whole = np.trunc if node.fmod else np.floor
    node.near_threshold_at(
        is_inexact & ~((whole(quotient.low) == whole(quotient.high)) & np.isfinite(quotient.spread + b.floats))
    )
    taken = np.abs(whole(quotient.floats)) * (b.spread + formats.step(b.dtype, b.floats))
    return computed(
        a.dtype, remainder.data, remainder.spread + np.where(is_inexact, a.spread + taken, 0), ulps=is_inexact
    )


def raise_to(node: Node, base: Val, exponent: Val) -> Val:
    if not base.dtype.is_float:
        return _integer_power(node, base, exponent)
    node.silent_at("what a power of zero gives", (base.floats == 0) & (exponent.floats <= 0))
    if exponent.dtype.is_integer or exponent.dtype.bits > base.dtype.bits:
        is_lost = formats.round_to(base.dtype, exponent.floats).astype(object) != exponent.data
        node.silent_at("in which type to compute", is_lost | (exponent.dtype.is_float & (exponent.spread > 0)))
    return power(base, exponent)


def _integer_power(node: Node, base: Val, exponent: Val) -> Val:
    node.silent_at("how to round a power below 1", exponent.low < 0)
    reach = np.abs(base.floats) + base.spread
    overflows = exponent.floats * np.log2(np.maximum(reach, 1)) > base.dtype.bits + 1
    node.silent_at("what an integer overflow gives", overflows)
    is_whole = (exponent.floats >= 0) & (exponent.floats % 1 == 0) & (exponent.spread == 0)
    degree = Val.of(dtypes.I64, np.where(is_whole, exponent.data, 0)).data
    # Where it overflows it is worked out modulo the type's size, or it would take for ever.
    modulus = np.where(overflows, np.array(2**base.dtype.bits, object), np.array(None))
    extremes = (base.low, base.high, np.where(base.may_be_zero, 0, base.data)) if base.ends else ()
    exact = among(base.dtype, *(np.frompyfunc(pow, 3, 1)(x, degree, modulus) for x in (base.data, *extremes)))
    if is_whole.all():
        return exact
    return where(is_whole, exact, either_integer(base.dtype, power(base.to(dtypes.F32), exponent)))


def added(node: Node, *terms: Val) -> Val:
    stacked = combined(lambda *arrays: np.stack(np.broadcast_arrays(*arrays)), *terms)
    return sums.total(stacked, 0)
