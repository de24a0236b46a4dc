"""The cases of arithmetic on two or more broadcast inputs."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.bounds.choices import maximum, minimum
from onnx_conform.bounds.rules import EXACT, INF, NAN, SUMMED, Rule
from onnx_conform.operators import inputs
from onnx_conform.operators.combinations import label
from onnx_conform.operators.covering import broadcast_shapes_at, covering
from onnx_conform.operators.declare import ADDS, Draft, Linear, Operator, Target
from onnx_conform.operators.elementwise import draws
from onnx_conform.operators.elementwise.arithmetic import IEEE, added, divide, is_divisible, modulo, raise_to
from onnx_conform.operators.elementwise.binary import BinaryCases, Data, each_in_turn, ordinary, pairs
from onnx_conform.operators.inputs import integers, signed, small, uniform, values
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array


def divide_cases(t: Target) -> Iterator[Draft]:
    if t.version >= 14 or t.dtype.is_float:
        yield from BinaryCases(defined=is_divisible, left=_dividends)(t)
    else:
        yield Draft("positive", integers(0, 100, 67), integers(1, 9, 67))


def _dividends(dtype: DType) -> Data:
    return ordinary(dtype) if dtype.is_float else partial(signed, 12, 120)


def _has_remainder(a: Array, b: Array, dtype: DType) -> Any:
    if not dtype.is_float:
        return is_divisible(a, b, dtype)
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
        # Kernels, one for each type, treat the first two inputs apart from later ones.
        for name, shapes in each_in_turn(3) if t.version >= 13 else ():
            if t.is_lead or name in ("input_2_of_3_a_column", "input_2_of_3_widest"):
                yield Draft(name, *(data(*shape) for shape in shapes))
        for s in covering(t):
            stretched = (s.first_broadcast, s.second_broadcast, s.later_broadcast)[: s.inputs]
            yield Draft(s.name, *(data(*shape) for shape in broadcast_shapes_at(s.rank, *stretched)))

    return cases


def _minuends(dtype: DType) -> Data:
    return partial(signed, 12, 99) if dtype.kind == "uint" else ordinary(dtype)


_SUBTRACTS = Linear(on_magnitudes=lambda node, a, b: a + b)
DECLARATIONS = [
    Operator("Add", lambda node, a, b: a + b, IEEE, BinaryCases(operator.add), linear=ADDS, drawing=draws.two_operands),
    Operator(
        "Sub",
        lambda node, a, b: a - b,
        IEEE,
        BinaryCases(operator.sub, left=_minuends),
        linear=_SUBTRACTS,
        drawing=draws.two_operands,
    ),
    Operator(
        "Mul",
        lambda node, a, b: a * b,
        IEEE,
        BinaryCases(operator.mul),
        linear=Linear(factors=(0, 1)),
        drawing=draws.two_operands,
    ),
    Operator(
        "Div",
        divide,
        replace(IEEE, text="3 ULP"),
        divide_cases,
        linear=Linear((0,), factors=(0, 1)),
        drawing=draws.two_operands,
    ),
    Operator(
        "Mod",
        modulo,
        Rule("exact, or 1 ULP for fmod = 0").settling(NAN, INF),
        modulo_cases,
        changes=(13,),
        also=(13,),
        drawing=draws.two_operands,
    ),
    Operator("Pow", raise_to, Rule("that of exp(y * log x)"), power_cases, changes=(12,), drawing=draws.power),
    Operator("Sum", added, SUMMED, variadic_cases(True), changes=(8,), linear=ADDS, drawing=draws.any_operands),
    Operator(
        "Mean",
        lambda node, *terms: added(node, *terms) / len(terms),
        SUMMED,
        variadic_cases(True),
        changes=(8,),
        linear=ADDS,
        drawing=draws.any_operands,
    ),
    Operator(
        "Max",
        lambda node, *xs: reduce(maximum, xs),
        EXACT.settling(INF),
        variadic_cases(False),
        changes=(8,),
        drawing=draws.any_operands,
    ),
    Operator(
        "Min",
        lambda node, *xs: reduce(minimum, xs),
        EXACT.settling(INF),
        variadic_cases(False),
        changes=(8,),
        drawing=draws.any_operands,
    ),
]
