"""The cases of QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.factors import kind_of
from onnx_conform.operators.inputs import Input, Random, choice, integers, signed, uniform, values, with_neighbours
from onnx_conform.operators.large import BYTES, PAST_16_BITS, any_byte, scaled
from onnx_conform.operators.pairwise import axis_at, covering, pairwise, shape_at
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import BF16, E8M0, F16, F32, I8, I16, I32, U8, DType
from onnx_conform.values.tensors import Array

# The data's shape, axis and block size. Equal dimensions let a wrong axis give a wrong answer, not an error.
_LAYOUTS: dict[str, tuple[tuple[int, ...], int | None, int | None]] = {
    "default_axis": ((3, 3, 3), None, None),
    "axis_0": ((3, 5), 0, None),
    "last_axis": ((2, 3, 19), -1, None),
    "axis_m2": ((2, 3, 3, 3), -2, None),
    "blocks": ((3, 8), None, 4),
    "short_last_block": ((2, 7), -1, 3),
    "blocks_on_axis_0": ((5, 3), 0, 2),
    "blocks_in_middle": ((2, 5, 3), 1, 4),
    "one_long_block": ((3, 3), 1, 8),
}
_OF_EACH_KIND = {kind_of(dtype): dtype for dtype in map(dtypes.by_name, ("i8", "i4", "f8e4m3fn", "f4e2m1"))}


def _layout(name: str) -> tuple[tuple[int, ...], list[int], dict[str, Any]]:
    """The data's shape, the scale's, and the attributes."""
    shape, axis, block = _LAYOUTS[name]
    at = 1 if axis is None else axis
    scales = list(shape) if block else [shape[at]]
    if block:
        scales[at] = math.ceil(shape[at] / block)
    return shape, scales, {"axis": axis, "block_size": block}


def _paired_layout(s: Any) -> tuple[list[int], dict[str, Any]]:
    """The scale's shape and the attributes, for one of the settings that cover pairs."""
    shape, axis = list(shape_at(s.rank)), axis_at(s.axis, s.axis_negative, s.rank)
    if axis is None:
        return [], {"axis": -1 if s.axis_negative else None}
    if s.scale_by == "axis":
        return [shape[axis]], {"axis": axis}
    shape[axis] = math.ceil(shape[axis] / 2)
    return shape, {"axis": axis, "block_size": 2}


def _is_disputed(rank: int, scale_by: str) -> bool:
    return rank == 1 and scale_by != "tensor"


def _is_rare(to: str) -> bool:
    return to == "packed_float"


def _layouts(t: Target) -> list[str]:
    return [name for name, (_, _, block) in _LAYOUTS.items() if t.has("block_size" if block else "axis")]


def _finite_values(dtype: DType) -> Array:
    table = formats.all_values(dtype).astype(np.float64)
    return np.unique(table[np.isfinite(table)])


def in_turn(options: Any, *shape: int) -> Input:
    """The options in random order and then again, so that neighbours differ."""
    return Input(lambda random, dtype: np.resize(random.permutation(options), shape))


def zero_points(dtype: DType, *shape: int) -> Input:
    if dtype.is_float or dtype is I32:
        return values(np.zeros(shape)).of(dtype)
    low, high = formats.integer_range(dtype)
    return in_turn([n for n in (-5, -2, -1, 1, 2, 3, 7, 12) if low <= n <= high], *shape).of(dtype)


def odd_zero_point(dtype: DType) -> int:
    return 0 if dtype.is_float or dtype is I32 else {8: 127, 4: 7}.get(dtype.bits, 1) if dtype.kind == "uint" else -1


def hard_quotients(to: DType, source: DType) -> Array:
    """Ties, the numbers beside them, and those that saturate."""
    low, high = formats.extremes(to)
    if to.is_float:
        table = _finite_values(to)
        ties = (table[1:] + table[:-1]) / 2
        ties = ties[np.abs(ties) > 2.0**-12]
        ties, beyond = ties[:: 1 if len(ties) < 70 else 5], [low, high, low * 1.125, high * 1.125]
    else:
        ties = np.arange(-4, 5) + 0.5
        beyond = [end + offset - odd_zero_point(to) for end in (low, high) for offset in (-1, -0.5, 0, 0.5, 1, 300)]
    numbers = np.concatenate([with_neighbours(source, ties), beyond, [0]])
    return np.clip(numbers, *formats.extremes(source))


@cache
def _quantize_settings(layouts: tuple[str, ...], targets: tuple[str, ...]) -> list[Any]:
    return list(pairwise(layout=layouts, to=targets, constant=(False, True)))


@dataclass(frozen=True)
class _Quantising:
    """The operands of QuantizeLinear's cases for one type and version."""

    t: Target

    @property
    def targets(self) -> tuple[DType, ...]:
        return self.t.types("T3" if self.t.version >= 23 else "T2")

    @property
    def scale_type(self) -> DType:
        t = self.t
        return F32 if t.version < 19 or (t.version >= 23 and t.dtype is I32) else t.dtype

    @property
    def unit(self) -> float:
        """Integer data is scaled up so that it has fractions to round; an int32 scale must divide it."""
        return 8 if self.t.dtype is I32 else 0.5

    def scale(self, number: float | None = None) -> Input:
        return values(self.unit if number is None else number).of(self.scale_type)

    def scales(self, *shape: int) -> Input:
        return in_turn([self.unit / 2, self.unit, self.unit * 2], *shape).of(self.scale_type)

    def data(self, *shape: int) -> Input:
        """Clear of ties, so that a fault in rounding them hides no other."""
        step = self.unit if self.scale_type is I32 else self.unit / 8
        return integers(-30, 30, *shape).changed(lambda array: (2 * array + 1) * step)


def quantize_cases(t: Target) -> Iterator[Draft]:
    q, source = _Quantising(t), t.dtype if t.dtype.is_float else F32
    yield Draft("default", q.data(3, 5), q.scale(), values(11).of(U8))
    if q.scale_type is I32:
        yield Draft("remainders", values([1, 2, 3, 6, 7, 10]), q.scale(), special=True)
        return
    for to in q.targets if t.is_lead or t.version < 28 else q.targets[:2]:
        x = values(hard_quotients(to, source) * q.unit)
        zero = values(odd_zero_point(to)).of(to)
        yield Draft(f"ties_to_{to.name}", x, q.scale(), zero, core=to.name in ("i8", "f4e2m1"))
    if t.version >= 28 and not t.is_lead:  # version 28 only adds the 6-bit types
        return
    yield Draft("no_zero_point", q.data(2, 19), q.scale())
    yield Draft("rounding", uniform(-90, 90, 67), q.scale(0.7), values(3).of(I8))
    huge = [sign * size for size in (300, 40000, 2**31 - 128, 3e9, 1e30) for sign in (1, -1)]
    huge = [number for number in huge if abs(number) <= formats.extremes(t.dtype)[1]]
    yield Draft("far_out_of_range", values(np.resize(huge, 35)), q.scale(1), values(3).of(I8))
    # Apart from NaN, which a backend may refuse.
    for to in q.targets if t.is_lead else (I8,) * t.dtype.is_float:
        if to.bits == 6 or (t.version < 28 and (to.is_integer or to.bits < 8)):
            zero = values(odd_zero_point(to)).of(to)
            yield Draft(f"infinite_to_{to.name}", values(np.resize([np.inf, -np.inf, 1], 35)), q.scale(), zero)
    if t.has("precision"):
        yield from _precision_cases(t, q)
    main_targets = ("u8", "i8", "i4", "f8e4m3fn") if t.is_lead and t.version in (21, 25) else ("i8",)
    layouts = _layouts(t) if t.is_lead else _layouts(t)[::5]
    for s in _quantize_settings(tuple(layouts), main_targets):
        shape, scale_shape, options = _layout(s.layout)
        parameters = q.scales(*scale_shape), zero_points(dtypes.by_name(s.to), *scale_shape)
        if t.is_lead or not s.constant:
            yield Draft(s.name, q.data(*shape), *(given.constant(s.constant) for given in parameters), **options)
    if t.is_lead:
        yield from _lead_cases(t, q)
        yield from (_paired_quantize_case(q, s) for s in covering(t, _is_disputed, _is_rare, version=25))


def _precision_cases(t: Target, q: _Quantising) -> Iterator[Draft]:
    if t.dtype in (F16, BF16):
        yield Draft("precision_f32", signed(64, 99, 19), q.scale(0.007), values(0).of(I16), precision=F32.code)
        yield Draft("scale_f32_to_i16", signed(64, 99, 19), q.scale(0.007).of(F32), values(0).of(I16))
    else:
        yield Draft("precision_f16", uniform(-90, 90, 19), q.scale(0.7), values(0).of(I8), precision=F16.code)
    for other in t.types("T2"):
        if other is not q.scale_type:
            x = values(np.arange(-19, 19, 2) * (4 if other is I32 else 1))
            yield Draft(f"scale_{other.name}", x, values(4).of(other), values(1).of(I8), core=other is E8M0)


def _lead_cases(t: Target, q: _Quantising) -> Iterator[Draft]:
    yield Draft("scalar", values(2.625), q.scale(), values(3).of(U8))
    yield Draft("empty", q.data(0, 3), q.scale(), values(3).of(U8))
    yield Draft("constant", q.data(67), q.scale().constant(), values(-3).of(I8).constant())
    yield Draft("negative_scale", q.data(19), q.scale(-0.5), values(3).of(I8))
    yield Draft(
        "scale_of_shape_1", q.data(2, 3), q.scales(1), zero_points(U8, 1), silent="a per-tensor scale is a scalar"
    )
    yield Draft("reshaped", q.data(2, 3), q.scale(), values(9).of(U8)).then(
        q.data(5, 7), q.scale(2), values(100).of(U8)
    )
    specials = values([np.inf, -np.inf, np.nan, 1])
    yield Draft("not_finite", specials, q.scale(), values(3).of(I8), special=True)
    if t.has("axis"):
        yield Draft("axis_unused", q.data(2, 3), q.scale(), values(3).of(I8), axis=0)
        yield Draft("per_axis_no_zero_point", q.data(2, 3, 2), q.scales(3))
        yield Draft("per_axis_vector", q.data(3), q.scales(3), zero_points(I8, 3), axis=0, special=t.version >= 21)
    for to in q.targets:
        zero = values(0).of(to)
        if to.is_float and to.bits == 8:
            top = formats.largest(to)
            x = values([1.3, top, top * 1.01, -top * 1.01, top * 1.2, -top * 1.2, 1e30])
            yield Draft(f"unsaturated_{to.name}", x, q.scale(1), zero, saturate=0)
            yield Draft(f"not_finite_to_{to.name}", specials, q.scale(), zero, special=True)
        if to.name in ("f8e4m3fn", "f4e2m1"):
            yield Draft(f"zero_point_{to.name}", values([-1, -0.5, 0, 0.25, 0.5, 1]), q.scale(), values(1).of(to))
        if t.has("output_dtype") and to.name in ("i8", "u16", "u4", "i2", "f8e5m2", "f4e2m1"):
            yield Draft(f"output_dtype_{to.name}", q.data(3, 5), q.scale(), output_dtype=to.code)
    if t.has("output_dtype"):
        yield Draft("output_dtype_and_zero_point", q.data(7), q.scale(), values(-3).of(I8), output_dtype=I8.code)
        yield Draft("blocks_no_zero_point", q.data(2, 6), q.scales(2, 3), block_size=2, output_dtype=I8.code)
        yield Draft("saturate_0_to_i8", values([-200, 1, 200]), q.scale(), values(0).of(I8), saturate=0)


def _paired_quantize_case(q: _Quantising, s: Any) -> Draft:
    to, (scale_shape, options) = _OF_EACH_KIND[s.to], _paired_layout(s)
    x = q.data(*shape_at(s.rank))
    if to.is_float and to.bits == 8:  # some overflow, so that `saturate` shows
        x = x.changed(lambda array: np.where(np.arange(array.size).reshape(array.shape) % 3, array, 4096))
    elif to.bits < 8:
        x = x.changed(lambda array: array / 2)
    to = to if s.output_dtype or s.y_zero_point else U8
    options |= {"output_dtype": to.code if s.output_dtype else None, "saturate": None if s.saturate else 0}
    options |= {"precision": F16.code if s.precision else None, "special": _is_disputed(s.rank, s.scale_by)}
    zeros = [zero_points(to, *scale_shape)] if s.y_zero_point else []
    return Draft(s.name, x, q.scales(*scale_shape), *zeros, **options)


def codes(*shape: int) -> Input:
    """Random values of a quantised type, small enough for any output type to hold."""

    def draw(random: Random, dtype: DType) -> Any:
        table = _finite_values(dtype if dtype.bits <= 8 else I8 if dtype.kind == "int" else U8)
        return choice(table[(np.abs(table) < 200) & (table % 2.0**-6 == 0)], *shape).draw(random, dtype)

    return Input(draw)


def dequantize_cases(t: Target) -> Iterator[Draft]:
    def scales(*shape: int, dtype: DType = F32) -> Input:
        return in_turn([0.25, 0.5, 2, 4] if dtype is E8M0 else [0.3, 0.75, 1.1, 2, 5], *shape).of(dtype)

    def zero(*shape: int) -> Input:
        return zero_points(t.dtype, *shape)

    low, high = formats.extremes(t.dtype)
    every = _finite_values(t.dtype) if t.dtype.bits <= 8 else np.linspace(low, high, 67).round()
    yield Draft("whole_range", values(every), scales(), values(odd_zero_point(t.dtype)))
    yield Draft("no_zero_point", codes(3, 5), scales())
    if t.version >= 28 and not t.is_lead and t.dtype.bits != 6:  # version 28 only adds the 6-bit types
        return
    if t.dtype.is_integer and t.dtype is not I32:
        ends = values([low, low + 1, high - 1, high])
        yield Draft("zero_point_highest", ends, scales(), values(high), core=t.version < 21)
        yield Draft("zero_point_lowest", ends, scales(), values(low))
    else:
        yield Draft("nonzero_zero_point", codes(7), scales(), values(2), special=t.dtype is I32)
    if t.dtype.is_float and t.dtype.bits == 8:
        table = formats.all_values(t.dtype)
        yield Draft("not_finite", values([1, *table[~np.isfinite(table)]]), scales(), special=True)
    for other in t.types("T2")[1:] if t.version >= 19 else ():
        if t.is_lead or other is (E8M0 if t.dtype.is_float else F16):
            output = F32.code if other is E8M0 else None
            parameters = scales(3, dtype=other), zero(3)
            yield Draft(f"scale_{other.name}", codes(2, 3, 3), *parameters, output_dtype=output, core=t.version == 24)
    is_common = t.is_lead or t.dtype.name in ("u8", "i4")
    for position, name in enumerate(_layouts(t) if is_common else _layouts(t)[::5]):
        shape, scale_shape, options = _layout(name)
        operands = codes(*shape), scales(*scale_shape).constant(position % 2 == 1), zero(*scale_shape)
        yield Draft(name, *operands[:2], operands[2].constant(position % 2 == 1), **options)
    if not is_common:
        return
    yield Draft("scalar", values(5), scales(), values(2))
    yield Draft("empty", codes(0, 3), scales(), zero())
    yield Draft("constant_parameters", codes(67), scales().constant(), zero().constant())
    yield Draft("constant_weights", codes(3, 5).constant(), scales(), zero().constant())
    yield Draft("negative_scale", codes(7), values(-0.3).of(F32), zero())
    yield Draft("scale_of_shape_1", codes(2, 3), scales(1), zero(1), silent="a per-tensor scale is a scalar")
    yield Draft("reshaped", codes(2, 3), scales(), zero()).then(codes(5, 7), scales(), zero())
    if t.has("axis"):
        yield Draft("per_axis_no_zero_point", codes(3, 2), scales(3), axis=0)
        yield Draft("per_axis_vector", codes(3), scales(3), zero(3), axis=0)
    if t.has("block_size"):
        yield Draft("blocks_no_zero_point", codes(2, 6), scales(2, 3), block_size=2)
    for source, to in ((F32, F16), (F16, F32), (F32, BF16), (BF16, F16)) if t.has("output_dtype") and t.is_lead else ():
        parameters = scales(dtype=source), zero()
        yield Draft(f"scale_{source.name}_to_{to.name}", codes(19), *parameters, output_dtype=to.code, core=True)
    for s in covering(t, version=25):
        scale_shape, options = _paired_layout(s)
        options["output_dtype"] = None if s.output_dtype == "absent" else dtypes.by_name(s.output_dtype).code
        zeros = [zero(*scale_shape)] if s.x_zero_point else []
        yield Draft(s.name, codes(*shape_at(s.rank)), scales(*scale_shape), *zeros, **options)


def dynamic_quantize_cases(t: Target) -> Iterator[Draft]:
    halves = np.arange(-3, 8) + 0.5
    inputs = {
        "default": uniform(-3, 5, 3, 5),
        "positive": uniform(1, 5, 19),
        "negative": uniform(-5, -1, 19),
        "zeros": values(np.zeros((2, 3))),
        "all_equal": values([2.5] * 5),
        "scalar": values(-1.75),
        "ties_odd_zero_point": values([-5, 250, *halves]),
        "ties_even_zero_point": values(np.array([-6, 249, *halves]) / 4),
        "zero_point_tie_down": values([-2.5, 252.5, 0, 1]),
        "zero_point_tie_up": values([-3.5, 251.5, 0, 1]),
        "extremes_in_tail": uniform(-1, 1, 131).changed(lambda array: np.append(array, [-7, 9])),
        "rank_3": uniform(-20, 100, 3, 2, 5),
        "rank_4": uniform(-100, 20, 2, 3, 2, 5),
        "rank_5": uniform(-7, 7, *shape_at(5)),
        "tiny": uniform(-3, 5, 19).changed(lambda array: array * 1e-20),
        "huge": uniform(-3e30, 5e30, 19),
    }
    for name, x in inputs.items():
        yield Draft(name, x, outputs=3)
    yield Draft("empty", uniform(0, 1, 0, 3), outputs=3, special=True)
    yield Draft("reshaped", uniform(-9, 9, 2, 3), outputs=3).then(uniform(-1, 2, 5, 7))


def _granularities(t: Target) -> Iterator[tuple[str, tuple[int, ...], tuple[int, ...], dict[str, Any]]]:
    """A name, the shapes of the data and of its scales, and attributes."""
    yield "per_tensor", (3, 131, 257), (), {}
    yield "per_tensor_past_65535", (2, PAST_16_BITS), (), {}
    yield "per_channel", (2, 131, 17, 19), (131,), {"axis": 1}
    yield "per_row", (1025, 67), (1025,), {"axis": 0}
    yield "per_column", (17, 4097), (4097,), {"axis": 1}
    if t.has("block_size"):
        yield "blocks_of_rows", (544, 131), (17, 131), {"axis": 0, "block_size": 32}
        yield "blocks_of_columns", (37, 2053), (37, 17), {"axis": 1, "block_size": 128}


def large_quantize(t: Target) -> Iterator[Draft]:
    """No ties, on which a backend that has them wrong would fail at any size."""
    for name, shape, scales, attributes in _granularities(t):
        for to in BYTES:
            x, scale = scaled(integers(-50, 50, *shape), 0.5), choice([0.125, 0.25, 0.5], *scales)
            yield Draft(f"{name}_to_{to.name}", x, scale.constant(), any_byte(to, *scales).constant(), **attributes)


def large_dequantize(t: Target) -> Iterator[Draft]:
    for name, shape, scales, attributes in _granularities(t):
        scale, zero = uniform(0.01, 1, *scales).of(F32).constant(), any_byte(t.dtype, *scales).constant()
        yield Draft(name, any_byte(t.dtype, *shape), scale, zero, **attributes)


def large_dynamic_quantize(t: Target) -> Iterator[Draft]:
    """The range is set by two elements, which a thread's share may miss."""
    for length in (4097, PAST_16_BITS):
        for name, low, high in (("ends", 0, -1), ("middle", length // 2, length // 2 - 1), ("late", -1, -3)):

            def with_extremes(x: Array, low: int = low, high: int = high) -> Array:
                x[low], x[high] = -100, 155
                return x

            yield Draft(f"{length}_{name}", integers(-50, 50, length).changed(with_extremes), outputs=3)
