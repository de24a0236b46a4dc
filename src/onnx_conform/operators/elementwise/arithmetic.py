"""Arithmetic on two or more broadcast inputs."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from onnx_conform.bounds import formats, sums
from onnx_conform.bounds.functions import maximum, minimum, power
from onnx_conform.bounds.rules import EXACT, INF, NAN, ROUNDED, SUMMED, Rule
from onnx_conform.bounds.val import Val, combined, computed
from onnx_conform.operators import inputs
from onnx_conform.operators.combinations import label
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.elementwise.binary import BinaryCases, Data, ordinary, pairs
from onnx_conform.operators.inputs import integers, signed, small, uniform, values
from onnx_conform.operators.node import Node, either_integer
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array

_IEEE = ROUNDED.settling(NAN, INF, by_policy=True)


def divide(node: Node, a: Val, b: Val) -> Val:
    if a.dtype.is_float:
        return a / b
    node.undefined("division by zero", b.data == 0)
    divisor = Val.of(b.dtype, np.where(b.data == 0, 1, b.data))
    node.silent(
        "how to round a negative quotient",
        node.version < 14 and np.any((a.data * b.data < 0) & (a.data % divisor.data != 0)),
    )
    return a / divisor


def _divisible(a: Array, b: Array, dtype: DType) -> Any:
    if dtype.is_float:  # multiplying by the reciprocal is sound only while that is a normal number
        return np.abs(b) <= 1 / formats.smallest_normal(dtype)
    return (b != 0) & ~((a == formats.integer_range(dtype)[0]) & (b == -1))


def divide_cases(t: Target) -> Iterator[Draft]:
    if t.version >= 14 or t.dtype.is_float:
        yield from BinaryCases(defined=_divisible, left=_dividends)(t)
    else:
        yield Draft("positive", integers(0, 100, 67), integers(1, 9, 67))


def _dividends(dtype: DType) -> Data:
    return ordinary(dtype) if dtype.is_float else partial(signed, 12, 120)


def modulo(node: Node, a: Val, b: Val) -> Val:
    node.exact(a), node.exact(b)
    if a.dtype.is_integer:
        node.undefined("division by zero", b.data == 0)
        node.disputed("fmod = 1 is said to be for floats only", node.version == 13 and node.fmod)
        divisor = Val.of(b.dtype, np.where(b.data == 0, 1, b.data))
        return a - a / divisor * divisor if node.fmod else Val.of(a.dtype, a.data % divisor.data)
    node.disputed("floats need fmod = 1", node.version < 28 and not node.fmod)
    node.silent("what special values give", node.version < 13 and ~np.isfinite(a.floats + b.floats + 1 / b.floats))
    if node.fmod:
        result = np.asarray(np.fmod(a.floats, b.floats))
        literal = a.floats - formats.round_to(
            a.dtype, np.trunc(formats.round_to(a.dtype, a.floats / b.floats)) * b.floats
        )
        is_rounded = np.isfinite(a.floats + b.floats + result) & (literal != result)
        node.silent("whether A - trunc(A / B) * B may be rounded step by step", node.version >= 28 and is_rounded.any())
        node.silent("whether a subnormal result is kept", formats.is_subnormal(a.dtype, result))
        return Val(a.dtype, result)
    result = np.asarray(np.mod(a.floats, b.floats))
    return replace(computed(a.dtype, result, 0, exact_if_possible=True), signed_zeros=(a.floats == 0) & (result == 0))


def _has_remainder(a: Array, b: Array, dtype: DType) -> Any:
    if not dtype.is_float:
        return _divisible(a, b, dtype)
    remainder = np.fmod(a.astype(float), b.astype(float))
    return (b != 0) & ~formats.is_subnormal(dtype, remainder)


def modulo_cases(t: Target) -> Iterator[Draft]:
    dtype = t.dtype
    shapes = BinaryCases(defined=_has_remainder, left=partial(_quarters, 40), right=partial(_quarters, 3))
    truncated = replace(shapes, attributes={"fmod": 1}, prefix="fmod_")
    if dtype.is_float:
        yield from truncated.shapes(t)
        for case in truncated.values(t) if t.version >= 13 else ():
            case.special = True
            yield case
        if t.version >= 28:
            yield from shapes.shapes(t)
            specials = [0.0, -0.0, 3, -2, np.inf, -np.inf, np.nan]
            yield Draft("special_values", *pairs(specials, specials))
        return
    yield from shapes(t)
    if t.version != 13:
        yield truncated.case("same_shape", shapes.left(dtype)(3, 67), shapes.right(dtype)(3, 67), core=True)
        yield from truncated.values(t)
    if dtype.kind == "int":
        yield Draft("lowest_by_minus_one", values([formats.integer_range(dtype)[0], 5]), values([-1, -1]))


def _quarters(limit: int, dtype: DType) -> Data:
    """Multiples of 1/4 in floats, whose remainders are exact however they are computed."""
    if not dtype.is_float:
        return partial(signed, 2, 3 * limit)
    return lambda *shape: small(*shape, limit=4 * limit).changed(lambda numbers: numbers / 4)


def raise_to(node: Node, base: Val, exponent: Val) -> Val:
    if base.dtype.is_float:
        node.silent("what a power of zero gives", (base.floats == 0) & (exponent.floats <= 0))
        result = power(base, exponent)
        if exponent.dtype.is_float and exponent.dtype.bits > base.dtype.bits:
            node.silent("in which type to compute", formats.round_to(base.dtype, exponent.floats) != exponent.floats)
        return result
    whole = (exponent.floats >= 0) & (exponent.floats % 1 == 0) & (exponent.floats < 4096)
    node.silent("how to round a power below 1", exponent.floats < 0)
    if whole.all():
        return Val.of(base.dtype, base.data ** Val.of(dtypes.I64, exponent.data).data)
    return either_integer(base.dtype, power(base.to(dtypes.F32), exponent))


def power_cases(t: Target) -> Iterator[Draft]:
    dtype = t.dtype
    base = partial(uniform, 0.25, 4) if dtype.is_float else partial(small, limit=7)
    exponent = partial(uniform, -2, 2) if dtype.is_float else partial(integers, 0, 5)
    yield from BinaryCases(left=lambda _: base, right=lambda _: exponent).shapes(t)
    either_sign = ordinary(dtype) if dtype.is_float else base
    for other in t.types("T1") if t.version >= 12 else [dtype]:
        lowest = -3 if dtype.is_float and other.kind != "uint" else 0
        yield Draft(f"whole_exponent_{other.name}", either_sign(67), integers(lowest, 4, 67).of(other))
    for constant in (0, 1, 2, 3, *((0.5, -0.5, -1, -2, 1.5) if dtype.is_float else ())):  # optimisers rewrite these
        yield Draft(
            f"constant_{label(constant)}", (base if constant % 1 else either_sign)(67), values(constant).constant()
        )
    if dtype.is_float:
        yield Draft("zero_base", values([0, -0.0, 0, 2]), values([2, 3, 0.5, 2]))
        yield Draft("magnitudes", values(inputs.float_landmarks(dtype)[-8:-1]), values([[0.25], [-0.5], [0.9]]))
        specials = [0.0, -1.5, 1, 0.5, np.inf, -np.inf, np.nan]
        yield Draft("special_values", *pairs(specials, specials), special=True)
        if t.version >= 12:
            odd = values([2**24 + 1, 2**31 + 1, 2**53 + 1, 2**53 + 2]).of(dtypes.I64)
            yield Draft(
                "sign_from_wide_exponent",
                values([-1] * 4),
                odd,
                silent="the exponent may be cast to a float",
                strict=True,
            )
    else:
        top = 39 if dtype.bits == 64 else 19
        yield Draft("wide", values([3, -3, 7, 2, 46337, 3]), values([top, top, top // 2, dtype.bits - 2, 2, top - 1]))
        yield Draft("fractional_exponent", values([100, 9, 50]), values([1.5, 2.5, 0.5]).of(dtypes.F32))
        yield Draft("negative_exponent", values([1, -1, 2, -3]), values([-1, -3, -1, -2]), special=True)


def added(node: Node, *terms: Val) -> Val:
    stacked = combined(lambda *arrays: np.stack(np.broadcast_arrays(*arrays)), *terms)
    return sums.total(stacked, 0)


def variadic_cases(is_sum: bool) -> Callable[[Target], Iterator[Draft]]:
    def cases(t: Target) -> Iterator[Draft]:
        data = small if is_sum and t.dtype.bits == 16 else ordinary(t.dtype)
        yield Draft("three", data(3, 67), data(3, 67), data(3, 67))
        yield Draft("one", data(3, 5))
        yield Draft("twelve", *[data(19)] * 12)
        if t.version < 8:
            return
        yield Draft("three_broadcast", data(3), data(2, 1), data(4, 1, 1), core=True)
        yield Draft("last_is_widest", data(), data(1), data(2, 19).constant())
        if is_sum:
            yield from BinaryCases(defined=lambda a, b, dtype: np.abs(a) + np.abs(b) < formats.largest(dtype) / 2)(t)
        else:
            yield from BinaryCases()(t)

    return cases


def _minuends(dtype: DType) -> Data:
    return partial(signed, 12, 99) if dtype.kind == "uint" else ordinary(dtype)


DECLARATIONS = [
    Operator("Add", lambda node, a, b: a + b, _IEEE, BinaryCases(operator.add)),
    Operator("Sub", lambda node, a, b: a - b, _IEEE, BinaryCases(operator.sub, left=_minuends)),
    Operator("Mul", lambda node, a, b: a * b, _IEEE, BinaryCases(operator.mul)),
    Operator("Div", divide, replace(_IEEE, text="3 ULP"), divide_cases),
    Operator(
        "Mod", modulo, Rule("exact, or 1 ULP for fmod = 0").settling(NAN, INF), modulo_cases, changes=(13,), also=(13,)
    ),
    Operator("Pow", raise_to, Rule("that of exp(y * log x)"), power_cases, changes=(12,)),
    Operator("Sum", added, SUMMED, variadic_cases(True), changes=(8,)),
    Operator("Mean", lambda node, *terms: added(node, *terms) / len(terms), SUMMED, variadic_cases(True), changes=(8,)),
    Operator("Max", lambda node, *xs: reduce(maximum, xs), EXACT.settling(INF), variadic_cases(False), changes=(8,)),
    Operator("Min", lambda node, *xs: reduce(minimum, xs), EXACT.settling(INF), variadic_cases(False), changes=(8,)),
]
