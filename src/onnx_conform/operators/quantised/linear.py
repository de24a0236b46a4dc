"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

import math
from dataclasses import replace

import numpy as np

from onnx_conform.bounds import arithmetic, formats
from onnx_conform.bounds.arrays import every, finite, some
from onnx_conform.bounds.choices import unknown_where
from onnx_conform.bounds.functions import divided, is_power_of_two
from onnx_conform.bounds.rules import CARRIED, INF, NAN, Rule
from onnx_conform.bounds.val import Val, computed, normalised_axes, widened
from onnx_conform.operators import inputs
from onnx_conform.operators.declare import Draft, LargeCases, Operator, Trait
from onnx_conform.operators.drawing import Draw, any_rank
from onnx_conform.operators.elementwise.conversion import to_short_float
from onnx_conform.operators.factors import Factor, Part, flag, forbid, kind_of, type_among, whether
from onnx_conform.operators.large import BYTES
from onnx_conform.operators.node import Node
from onnx_conform.operators.quantised.linear_cases import (
    dequantize_cases,
    dynamic_quantize_cases,
    large_dequantize,
    large_dynamic_quantize,
    large_quantize,
    quantize_cases,
)
from onnx_conform.operators.sample import Sample
from onnx_conform.operators.shape_rules import Required, Shapes
from onnx_conform.operators.slabs import Slabs
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, ceil_div

QUANTIZED = Rule("the nearest value, ties to even; either neighbour where the division's rounding decides")
QUANTIZED = QUANTIZED.settling(NAN, INF)
_ROUNDINGS_MULTIPLIED_OUT = 4  # the range's two ends, the step between them, and the product


def _for_each_element(node: Node, parameter: Val, shape: tuple[int, ...]) -> Val:
    """A scale or zero point, in a shape that broadcasts to the data's."""
    if parameter.size == 1:
        return parameter.reshape()
    if node.op == "QuantizeLinear" and node.version >= 21:
        node.disputed("a vector is said to be quantised per tensor, whatever its scale", len(shape) == 1)
    (axis,) = normalised_axes(1 if node.axis is None else node.axis, len(shape))
    if node.get("block_size"):
        return parameter.moved(lambda array: array.take(np.arange(shape[axis]) // node.block_size, axis))
    return parameter.reshape(parameter.size, *[1] * (len(shape) - axis - 1))


def _steps_multiplied_out(grid: DType, scale: Val) -> Array:
    """Optimisers turn either direction into x * a + b, which rounds at the size of the whole range."""
    levels = 2**grid.bits if grid.is_integer and grid.bits <= 16 else 0
    return np.asarray(_ROUNDINGS_MULTIPLIED_OUT * formats.unit_roundoff(dtypes.F32) * levels * ~is_power_of_two(scale))


def quantized(node: Node, quotient: Val, zero: Val, nearest: Array | None = None) -> Val:
    """Round, add the zero point and saturate. `nearest` is the quotient to prefer, if not the true one."""
    to, true = zero.dtype, quotient.floats
    centre = true if nearest is None else nearest
    node.silent_at(f"what {to.name} makes of NaN", np.isnan(true) & to.is_integer)
    reach = np.where(np.isfinite(true), quotient.spread + node.kernel_steps * to.is_integer, 0)
    quotients = np.array([centre, np.minimum(centre, true - reach), np.maximum(centre, true + reach)])
    zeros = np.empty(quotients.shape)
    zeros[0], zeros[1], zeros[2] = (end.astype(np.float64) for end in (zero.data, zero.low, zero.high))
    is_open = quotient.unknown | zero.unknown
    if to.is_integer:
        results = (np.rint(finite(quotients)) + zeros).clip(*formats.integer_range(to))
    else:
        # The text rounds before it adds the zero point; the sum has to be rounded again, so either order passes.
        totals = (*(quotients + zeros), *(formats.to_grid(to, quotients) + zeros))
        results = np.stack([to_short_float(node, total, to).data for total in totals])
        is_open = is_open | (np.isnan(results).any(axis=0) != np.isnan(results).all(axis=0))
    ends = results.min(axis=0), results.max(axis=0)
    value, low, high = (Val.of(to, end).data for end in (results[0], *ends))
    has_choice = some(ends[0] < ends[1] if to.is_integer else low < high)
    return unknown_where(is_open, Val(to, value, ends=(low, high) if has_choice else None))


def quantize(node: Node, x: Val, scale: Val, zero: Val | None = None) -> Val:
    zero = zero or Val.of(dtypes.by_code(node.get("output_dtype") or dtypes.U8.code), 0)
    scale, zero = (_for_each_element(node, parameter, x.shape) for parameter in (scale, zero))
    node.silent_at("what a scale that is zero or not finite gives", (scale.floats == 0) | ~np.isfinite(scale.floats))
    if node.get("precision"):
        precision = dtypes.by_code(node.precision)
    else:  # no backend can divide in int32 or float8e8m0 and then round
        precision = next((each.dtype for each in (scale, x) if each.dtype in dtypes.FLOATS), dtypes.F32)
        node.silent_at(
            "how an int32 scale divides",
            ((x.floats % scale.floats != 0) | (x.spread + scale.spread > 0)) & scale.dtype.is_integer,
        )
    precision = arithmetic.working(precision)
    x, scale = x.to(precision), scale.to(precision)
    literal = formats.round_to(precision, x.rounded().floats / scale.rounded().floats)
    return quantized(node, widened(divided(x, scale), _steps_multiplied_out(zero.dtype, scale)), zero, literal)


@any_rank
def quantiser_drawing(d: Draw) -> Draft:
    is_forward = d.target.op == "QuantizeLinear"
    stored = d.pick(dtypes.U8, dtypes.I8, dtypes.U8, dtypes.I8, dtypes.I16, dtypes.U16) if is_forward else d.dtype
    d.require(stored.is_integer and (d.dtype.is_float or not is_forward))
    axis = d.axis() if d.rank and d.target.has("axis") and d.chance(0.25) else None
    shape = () if axis is None else (d.shape[axis],)
    scale = inputs.choice([0.03125, 0.0625, 0.25, 0.5, 0.023, 0.11], *shape).of(d.dtype if is_forward else dtypes.F32)
    middle = 2 ** (stored.bits - 1) * (stored.kind == "uint")
    zero = inputs.choice([middle, middle - 1, 0] if stored.bits < 32 else [0], *shape).of(stored)
    is_constant = d.chance(0.9)
    return Draft("", d.x, scale.constant(is_constant), zero.constant(is_constant) if d.chance(0.8) else None, axis=axis)


def _granularity(sample: Sample) -> str:
    return "blocks" if sample.value("block_size") else "axis" if math.prod(sample.shape(1)) > 1 else "tensor"


def _place(sample: Sample) -> str:
    if _granularity(sample) == "tensor":
        return "unused"
    rank = len(sample.shape())
    at = sample.value("axis") % max(rank, 1)
    return "first" if at == 0 else "last" if at == rank - 1 else "inner"


_LINEAR_FACTORS: list[Part] = [
    Factor("scale_by", ("tensor", "axis", "blocks"), _granularity, ("block_size",)),
    # The default axis of 1 stands beside a scale for the whole tensor, whatever the rank.
    Factor("axis", ("unused", "first", "inner", "last"), _place),
    whether("axis_negative", lambda sample: sample.value("axis") < 0).only_acts_if(
        lambda scale_by: scale_by != "tensor"
    ),
    forbid(
        "a scale for the whole tensor has no axis", lambda scale_by, axis: (scale_by == "tensor") != (axis == "unused")
    ),
    forbid(
        "the rank has no such axis", lambda rank, axis: rank < {"unused": 0, "first": 1, "last": 2, "inner": 3}[axis]
    ),
]

_QUANTIZE_LINEAR_FACTORS: list[Part] = [
    _LINEAR_FACTORS,
    Factor("to", ("integer", "packed_integer", "float8", "packed_float"), lambda sample: kind_of(sample.result_type)),
    flag("saturate").only_acts_if(lambda to: to == "float8"),
    forbid(
        "with neither, the result is uint8",
        lambda to, output_dtype, y_zero_point: to != "integer" and not output_dtype and not y_zero_point,
    ),
]


def _quantiser_rule(node: Node, shapes: Shapes) -> Required:
    x, scale = shapes[0], shapes[1]
    if node.get("block_size"):
        (axis,) = normalised_axes(node.axis, len(x))
        yield 1, (*x[:axis], ceil_div(x[axis], node.block_size), *x[axis + 1 :])
    if max(math.prod(scale), math.prod(shapes.get(2, ()))) > 1:
        yield 2, scale


def quantiser_axes(sample: Sample) -> str:
    """A scale has one element, one for each place on the axis, or one for each block."""
    rank = len(sample.shape(0))
    if sample.shape(1) in ((), (1,)):
        return "*"
    is_blocked = bool(sample.attributes.get("block_size"))
    stem = "blocks" if is_blocked else "scales"
    words = [stem if axis in sample.axes else f"axis_{axis}_beside_{stem}" for axis in range(rank)]
    scale = " ".join(words) if is_blocked else stem
    return f"{' '.join(words)}, {scale}, {scale}"


def beside_the_scales(sample: Sample) -> Slabs | None:
    """Cut the slabs along an axis that no block lies across."""
    shape, is_one_scale = sample.shape(), sample.shape(1) in ((), (1,))
    for axis in (axis for axis, size in enumerate(shape) if size > 1 and (is_one_scale or axis not in sample.axes)):
        cut = sample.inputs if sample.attributes.get("block_size") and not is_one_scale else [0]
        return Slabs(shape[axis], dict.fromkeys(cut, axis), axis)
    return None


def dequantize(node: Node, x: Val, scale: Val, zero: Val | None = None) -> Val:
    to = arithmetic.working(dtypes.by_code(node.output_dtype)) if node.get("output_dtype") else scale.dtype
    if zero is not None:
        node.silent(
            "what a zero point does to int32", x.dtype is dtypes.I32 and some(np.abs(zero.floats) + zero.spread)
        )
        zero = _for_each_element(node, zero, x.shape)
    return dequantized(x, _for_each_element(node, scale, x.shape).to(to), zero)


def dequantized(x: Val, factor: Val, zero: Val | None) -> Val:
    """The result has the factor's type. The factor and the zero point broadcast to the data."""
    shifted = x.to(factor.dtype) if zero is None else x.to(factor.dtype) - zero.to(factor.dtype)
    step = finite(np.abs(factor.floats), 0)
    return widened(shifted * factor, step * _steps_multiplied_out(x.dtype, factor))


def dynamic_quantize(node: Node, x: Val) -> tuple[Val, Val, Val]:
    if not x.size:
        node.silent("what an empty input gives")
        node.may_be_refused("an empty input has no minimum or maximum")
    if not every(np.isfinite(x.floats)):
        node.silent("what NaN or infinite inputs give")
    spread = x.spread.max(initial=0)
    low, high = (computed(x.dtype, np.asarray(pick(x.floats, initial=0)), spread, 0) for pick in (np.min, np.max))
    width = high - low
    node.near_threshold(width.may_be_zero)
    if width.floats == 0:
        scale = Val.of(x.dtype, 1)
    else:
        scale = width.rounded() / 255
        # In float32, 255 times the reciprocal of 255 is 1, so this is exact however a backend divides.
        if width.is_exact and is_power_of_two(Val(x.dtype, scale.data)):
            scale = Val(x.dtype, scale.data)
    stored = scale.rounded()
    zero = quantize(node, -low, stored)
    y = quantize(node, x, stored, zero)
    # A mask of elements can only be about y, since the other outputs are 0-D.
    node.gaps = [replace(gap, output=0) if gap.elements is not None and gap.elements.ndim else gap for gap in node.gaps]
    return y, scale, zero


DECLARATIONS = [
    Operator(
        "QuantizeLinear",
        quantize,
        QUANTIZED,
        quantize_cases,
        also=(25,),
        drawing=quantiser_drawing,
        factors=_QUANTIZE_LINEAR_FACTORS,
        shape_rule=_quantiser_rule,
        shared_axes=quantiser_axes,
        traits=Trait.QUANTISES,
        large=LargeCases(large_quantize, first_opset=21),
    ),
    Operator(
        "DequantizeLinear",
        dequantize,
        CARRIED,
        dequantize_cases,
        also=(25,),
        drawing=quantiser_drawing,
        factors=[_LINEAR_FACTORS, type_among("output_dtype", "absent", "f32", "f16", "bf16")],
        shape_rule=_quantiser_rule,
        shared_axes=quantiser_axes,
        traits=Trait.DEQUANTISES,
        slabs=beside_the_scales,
        large=LargeCases(large_dequantize, BYTES, first_opset=21),
    ),
    Operator(
        "DynamicQuantizeLinear",
        dynamic_quantize,
        QUANTIZED,
        dynamic_quantize_cases,
        drawing=any_rank(lambda d: Draft("", d.x, outputs=3)),
        large=LargeCases(large_dynamic_quantize),
    ),
]
