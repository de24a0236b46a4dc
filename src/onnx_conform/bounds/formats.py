"""The ranges of the numeric types, and rounding to them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from onnx_conform.bounds.arrays import some, where_some
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, Tensor, float_table

_EXPONENT_BITS = np.array(0x7FF << 52, np.uint64)  # of a float64
_LARGEST_POWER_OF_TWO = 2.0**1023


@cache
def integer_range(dtype: DType) -> tuple[int, int]:
    if dtype is dtypes.BOOL:
        return 0, 1
    return (0, 2**dtype.bits - 1) if dtype.kind == "uint" else (-(2 ** (dtype.bits - 1)), 2 ** (dtype.bits - 1) - 1)


def wrap(dtype: DType, integers: Array) -> Array:
    low, _ = integer_range(dtype)
    return np.asarray((integers - low) % 2**dtype.bits + low, object)


@cache
def smallest_normal(dtype: DType) -> float:
    assert dtype.format is not None
    return 2.0 ** ((dtype is not dtypes.E8M0) - dtype.format.bias)


@cache
def largest(dtype: DType) -> float:
    assert dtype.format is not None
    if dtype.bits <= 8:
        table = float_table(dtype)
        return float(table[np.isfinite(table)].max())
    return (2 - 2.0 ** (1 - dtype.precision)) * 2.0**dtype.format.bias


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest finite value."""
    return (-largest(dtype), largest(dtype)) if dtype.is_float else integer_range(dtype)


@cache
def unit_roundoff(dtype: DType) -> float:
    return 2.0**-dtype.precision


@cache
def accumulator_roundoff(dtype: DType) -> float:
    """The unit roundoff of a kernel that works in float32, or in the type itself if that is finer."""
    return min(unit_roundoff(dtype), unit_roundoff(dtypes.F32))


@cache
def is_flushable(dtype: DType) -> bool:
    """Whether a backend may flush the float type's subnormals to zero. Shorter types are only stored."""
    return dtype.bits >= 16


def step(dtype: DType, numbers: Any) -> Array:
    """One ULP: the gap between neighbouring values of the type at each magnitude."""
    numbers, (least, ulp_of_1) = np.asarray(numbers, np.float64), _step_factors(dtype)
    power_of_two = np.asarray(numbers.view(np.uint64) & _EXPONENT_BITS).view(np.float64)  # faster than frexp and ldexp
    power_of_two = np.maximum(power_of_two, least)
    if some(is_special := np.isinf(power_of_two)):
        power_of_two = np.where(is_special, np.where(np.isnan(numbers), 0.5, _LARGEST_POWER_OF_TWO), power_of_two)
    return np.asarray(power_of_two * ulp_of_1)


@cache
def _step_factors(dtype: DType) -> tuple[Array, Array]:
    """The smallest normal number and the ULP of 1, as arrays, which numpy takes faster than Python's floats."""
    return np.array(smallest_normal(dtype)), np.array(2 * unit_roundoff(dtype))


def to_grid(dtype: DType, numbers: Array, rounding: Callable[[Array], Array] = np.rint) -> Array:
    """Round to the type's precision, by default to nearest even, as if its exponent had no upper limit."""
    if dtype is dtypes.F64:
        return numbers
    gap = step(dtype, numbers)
    return np.asarray(rounding(numbers / gap) * gap)


def round_to(dtype: DType, numbers: Array, rounding: Callable[[Array], Array] = np.rint) -> Array:
    if rounding is np.rint and dtype is dtypes.F32:  # the usual case, which the processor does in one step
        return _through_float32(numbers)
    rounded = to_grid(dtype, numbers, rounding)
    overflows = np.abs(rounded) > largest(dtype)
    return np.where(overflows, np.copysign(np.inf, rounded), rounded) if some(overflows) else np.array(rounded)


@np.errstate(all="ignore")
def _through_float32(numbers: Array) -> Array:
    return np.asarray(numbers, np.float64).astype(np.float32).astype(np.float64)


def is_subnormal(dtype: DType, numbers: Array) -> Array:
    return np.asarray((numbers != 0) & (np.abs(numbers) < smallest_normal(dtype)))


def has_normal_reciprocal(dtype: DType, numbers: Any) -> Array:
    """Beyond these, a backend that divides by multiplying with the reciprocal may flush that to zero."""
    return np.asarray(np.abs(numbers) <= 1 / smallest_normal(dtype))


def is_safe_exponent(dtype: DType, numbers: Any) -> Array:
    """Where a sum of exponentials with this logarithm neither overflows nor notices that small terms are flushed."""
    least, most = np.log(smallest_normal(dtype) / unit_roundoff(dtype)), np.log(largest(dtype)) - 1
    return np.asarray((least < numbers) & (numbers < most))


def all_values(dtype: DType) -> Array:
    """What each code of a type of at most 16 bits stands for."""
    return Tensor(dtype, np.arange(2**dtype.bits).astype(f"uint{max(dtype.bits, 8)}").view(dtype.storage)).numbers()


def encode(dtype: DType, numbers: Array) -> Tensor:
    """Numbers that the type holds exactly, as a tensor."""
    if dtype.is_float:  # processors differ in the sign of the NaN that they make
        numbers = where_some(np.isnan(numbers), np.nan, numbers)
    if dtype.is_native:
        return Tensor(dtype, numbers.astype(dtype.storage))
    if dtype.is_integer:
        return Tensor(dtype, np.asarray(numbers.astype(np.int64) % 2**dtype.bits, np.uint8))
    if dtype is dtypes.BF16:
        return Tensor(dtype, np.asarray(numbers.astype(np.float32).view(np.uint32) >> 16, np.uint16))
    codes = _codes(dtype)
    return Tensor(dtype, np.array([codes[number.hex()] for number in numbers.flat], np.uint8).reshape(numbers.shape))


@np.errstate(all="ignore")
def nearest(dtype: DType, numbers: Array) -> Tensor:
    """Floats, rounded to a float type."""
    return encode(dtype, numbers if dtype is dtypes.F32 else round_to(dtype, numbers))  # its conversion rounds


@cache
def _codes(dtype: DType) -> dict[str, int]:
    table = float_table(dtype).tolist()
    positive_half = len(table) if dtype is dtypes.E8M0 else len(table) // 2
    codes = {number.hex(): code for code, number in enumerate(table)}
    codes |= {number.hex(): code for code, number in enumerate(table[:positive_half])}
    return {(-0.0).hex(): 0} | codes
