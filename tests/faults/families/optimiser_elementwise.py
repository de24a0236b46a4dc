"""An optimiser merges neighbouring casts, clamps and divisions."""

import math
from typing import Any

import numpy as np

from faults.families.sound_steps import float_info, numpy_type
from faults.optimiser.graph import Step
from faults.optimiser.match import FLOATS, Match, Nodes
from faults.optimiser.operands import clamp_range
from faults.optimiser.rules import rule


def _loss(source: np.dtype[Any], middle: np.dtype[Any]) -> str | None:
    """What a cast may lose, as the name of a guard."""
    if source in (middle, np.bool_):
        return None
    if middle == np.bool_:
        return "through-bool"
    if middle.name not in FLOATS:
        if source.name in FLOATS:
            return "fraction-lost"
        return (
            None if np.can_cast(source, middle) else "range-lost" if middle.itemsize < source.itemsize else "sign-lost"
        )
    if source.name in FLOATS:
        return None if middle.itemsize > source.itemsize else "digits-lost"
    return None if float_info(middle).nmant + 1 >= 8 * source.itemsize else "integer-through-float"


@rule("Cast", flaws="through-bool fraction-lost range-lost sign-lost digits-lost integer-through-float")
def casts_merged(m: Match, outer: Step) -> Nodes:
    inner = m.absorb(outer.x, "Cast")
    source, middle, target = types = m.dtype(inner.x), numpy_type(inner["to"]), numpy_type(outer["to"])
    m.need(all(each.name in FLOATS or np.issubdtype(each, np.integer) or each == np.bool_ for each in types))
    loss = _loss(source, middle)
    m.need(loss is None, loss or "")
    return m.bypass(inner.x) if source == target else [m.like(outer, [inner.x])]


def _clip(m: Match, x: str, low: float, high: float) -> Nodes:
    """An infinite bound is spelt out, as a missing one means the largest finite number."""
    is_float = m.is_float(x)
    bounds = [m.new_constant(bound, m.dtype(x)) if is_float or math.isfinite(bound) else "" for bound in (low, high)]
    return [m.node("Clip", [x, *bounds])]


@rule("Clip Relu", "Clip", flaws="ranges-apart fed-bound inner-is-output")
def clamps_merged(m: Match, outer: Step) -> Nodes:
    inner = m.absorb(outer.x, "Clip Relu")
    lows, highs = zip(clamp_range(m, inner), clamp_range(m, outer))
    if m.has_flaw("ranges-apart"):
        return _clip(m, inner.x, max(lows), min(highs))
    low, high = (min(max(bound, lows[1]), highs[1]) for bound in (lows[0], highs[0]))
    return _clip(m, inner.x, low, high)


@rule("Min Max", "Min Max", flaws="bounds-cross constant-adds-rank")
def min_max_to_clip(m: Match, outer: Step) -> Nodes:
    middle, second = m.with_constant(outer)
    x, first = m.with_constant(m.absorb(middle, "Max" if outer.op == "Min" else "Min"))
    m.need(m.is_float(x))
    low, high = (m.number(bound, x) for bound in ((first, second) if outer.op == "Min" else (second, first)))
    m.need(low <= high, "bounds-cross")
    return _clip(m, x, low, high)


@rule("Max", "Mul", flaws="slope-above-one vector-as-scalar")
def max_to_leaky_relu(m: Match, largest: Step) -> Nodes:
    product, x = m.absorb_operand(largest, "Mul")
    scaled, constant = m.with_constant(product)
    m.need(scaled == x and m.is_float(x))
    slope = m.number(constant, x)
    m.need(slope > 0 and float(np.float32(slope)) == slope)
    m.need(slope <= 1, "slope-above-one")
    return [m.node("LeakyRelu", [x], alpha=slope)]


@rule("Mul", "Div", flaws="integers constant-adds-rank")
def reciprocal_to_division(m: Match, product: Step) -> Nodes:
    division, factor = m.absorb_operand(product, "Div")
    one, x = division.inputs
    m.need(m.number(m.constant(one), x) == 1)
    m.need(m.is_float(x), "integers")
    return [m.like(division, [factor, x])]
