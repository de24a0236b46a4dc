"""Mathematical functions and roundings of one input."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.bounds.functions import BOUNDED, EXP, LOG, PERIODIC, ROOT, Ulps, apply
from onnx_conform.bounds.precise import Formula
from onnx_conform.bounds.rules import EXACT, INF, NAN, SUBNORMAL, Rule
from onnx_conform.bounds.val import Val
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.elementwise.unary import UnaryCases, function, literally_finite
from onnx_conform.operators.inputs import small
from onnx_conform.operators.node import Node, either_integer
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array

_HYPERBOLIC = Ulps(32, 4, floor=1, nudge=2)
_ROUNDING = EXACT.settling(NAN, INF)
_CLASSIFYING = EXACT.settling(NAN, INF, SUBNORMAL)
_UNIT: dict[str, Any] = {"typical": (-0.98, 0.98), "outside": "the spec gives no result outside the domain"}
_POSITIVE: dict[str, Any] = {"typical": (0.01, 30), "outside": _UNIT["outside"]}
_REDUCIBLE: dict[str, Any] = {
    "typical": (-3.1, 3.1),
    "domain": lambda x, dtype: abs(x) <= (100 if dtype.bits > 16 else 8),
    "outside": "backends need not reduce so large an angle exactly",
}
_BELOW_OVERFLOW: dict[str, Any] = {
    "domain": lambda x, dtype: literally_finite(abs(x), dtype),
    "outside": "exp(x), from which it is usually computed, overflows",
}


def stepwise(rounding: Callable[[Array], Array], specials_from: int | None = None) -> Callable[[Node, Val], Val]:
    """From version `specials_from` on, a zero or NaN comes back unchanged. Ceil(-0.5) may still be either zero."""

    def oracle(node: Node, x: Val) -> Val:
        if not x.dtype.is_float:
            return Val.of(x.dtype, rounding(x.data))
        if not x.is_exact:
            node.near_threshold(rounding(x.floats - x.spread) != rounding(x.floats + x.spread))
        result = np.asarray(rounding(x.floats))
        if specials_from is None or node.version < specials_from:
            node.silent("what NaN gives", np.isnan(result))
            return Val(x.dtype, result)
        return Val(x.dtype, result, signed_zeros=x.floats == 0)

    return oracle


def near_zero(name: str, formula: Formula, ulps: Ulps, cases: UnaryCases) -> Operator:
    """Expm1 and Log1p promise relative accuracy near zero, and settle every special value."""

    def oracle(node: Node, x: Val) -> Val:
        return replace(apply(formula, x, ulps), signed_zeros=x.floats == 0)

    return Operator(name, oracle, Rule(str(ulps)).settling(NAN, INF), cases)


def erf(node: Node, x: Val) -> Val:
    if x.dtype.is_integer:
        return either_integer(x.dtype, erf(node, x.to(dtypes.F32)))
    return apply(lambda m, x: m.erf(x), x, BOUNDED)


def erf_cases(t: Target) -> Iterable[Draft]:
    if t.dtype.is_integer:
        return [
            Draft("ordinary", small(67, limit=9), silent="a later version drops integers, whose rounding is unstated")
        ]
    return UnaryCases((-3, 3), has_tails=True)(t)


def is_infinite(node: Node, x: Val) -> Val:
    node.near_threshold(np.isinf(x.spread))
    below, above = x.floats == -np.inf, x.floats == np.inf
    return Val.of(dtypes.BOOL, below & bool(node.detect_negative) | above & bool(node.detect_positive))


def bitwise_not(node: Node, x: Val) -> Val:
    return Val(x.dtype, formats.wrap(x.dtype, ~x.data))


DECLARATIONS = [
    function("Exp", lambda m, x: m.exp(x), EXP),
    near_zero("Expm1", lambda m, x: m.expm1(x), Ulps(8, 2, nudge=2), UnaryCases()),
    function("Log", lambda m, x: m.log(x), LOG, domain=lambda x, _: x > 0, **_POSITIVE),
    near_zero("Log1p", lambda m, x: m.log1p(x), Ulps(8, 2), UnaryCases((-0.9, 9), lambda x, _: x > -1)),
    function("Sqrt", lambda m, x: m.sqrt(x), ROOT, (NAN,), typical=(0.01, 30), domain=lambda x, _: x >= 0),
    function("Sin", lambda m, x: m.sin(x), PERIODIC, **_REDUCIBLE),
    function("Cos", lambda m, x: m.cos(x), PERIODIC, **_REDUCIBLE),
    function(
        "Tan",
        lambda m, x: m.tan(x),
        PERIODIC,
        typical=(-1.4, 1.4),
        domain=lambda x, dtype: _REDUCIBLE["domain"](x, dtype) & (abs(np.cos(x)) > 0.1),
        outside="the angle is large, or near a pole",
    ),
    function("Asin", lambda m, x: m.asin(x), BOUNDED, domain=lambda x, _: abs(x) <= 1, **_UNIT),
    function("Acos", lambda m, x: m.acos(x), BOUNDED, domain=lambda x, _: abs(x) <= 1, **_UNIT),
    function("Atan", lambda m, x: m.atan(x), BOUNDED),
    function("Sinh", lambda m, x: m.sinh(x), _HYPERBOLIC, **_BELOW_OVERFLOW),
    function("Cosh", lambda m, x: m.cosh(x), _HYPERBOLIC, **_BELOW_OVERFLOW),
    function("Tanh", lambda m, x: m.tanh(x), BOUNDED),
    function("Asinh", lambda m, x: m.asinh(x), BOUNDED),
    function(
        "Acosh",
        lambda m, x: m.acosh(x),
        PERIODIC,
        domain=lambda x, _: x >= 1,
        typical=(1.1, 30),
        outside=_UNIT["outside"],
    ),
    function("Atanh", lambda m, x: m.atanh(x), BOUNDED, domain=lambda x, _: abs(x) < 1, **_UNIT),
    Operator("Erf", erf, Rule(str(BOUNDED)), erf_cases),
    Operator(
        "Reciprocal",
        lambda node, x: 1 / x,
        Rule("3 ULP").settling(NAN, INF, by_policy=True),
        UnaryCases(domain=lambda x, _: x != 0),
    ),
    Operator("Abs", lambda node, x: abs(x), EXACT.settling(INF), UnaryCases()),
    Operator("Neg", lambda node, x: -x, EXACT.settling(INF), UnaryCases()),
    Operator("Sign", stepwise(np.sign), EXACT.settling(INF), UnaryCases()),
    Operator("Floor", stepwise(np.floor, 13), _ROUNDING, UnaryCases()),
    Operator("Ceil", stepwise(np.ceil, 13), _ROUNDING, UnaryCases()),
    Operator("Round", stepwise(np.rint, 11), _ROUNDING, UnaryCases()),
    Operator("IsNaN", lambda node, x: Val.of(dtypes.BOOL, np.isnan(x.floats)), _CLASSIFYING, UnaryCases()),
    Operator("IsInf", is_infinite, _CLASSIFYING, UnaryCases(settings=[{"detect_negative": 0}, {"detect_positive": 0}])),
    Operator("Not", lambda node, x: Val.of(x.dtype, ~x.data), EXACT, UnaryCases()),
    Operator("BitwiseNot", bitwise_not, EXACT, UnaryCases()),
]
