"""Sums and products of many terms, with bounds that hold for any order and for FMA."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_conform.bounds import arithmetic, formats, long_sums, tf32, values_only
from onnx_conform.bounds.arrays import some, spread_to, where_some
from onnx_conform.bounds.val import BOUNDLESS, Axes, Val, among, computed, normalised_axes, product_error, unbounded
from onnx_conform.support.unchanging import unchanging
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array

Bilinear = Callable[[Array, Array], Any]
_FEW_PRODUCTS = 1 << 16
_CUTS_OF_TWO_FACTORS = 2
_GRAINS, _LARGEST_WITH_A_GRAIN = (1, 1 / 2, 1 / 4, 1 / 16), 2**12
_LEEWAY_IN_16_BITS = 2.0**-13  # in grains. It covers the float32 bound that an earlier exact sum was given


def count(x: Val, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in normalised_axes(axes, x.ndim))


def total(x: Val, axes: Axes = None, keep: bool = False, *, is_result: bool = False) -> Val:
    over = normalised_axes(axes, x.ndim)
    return summed(lambda array: array.sum(over, keepdims=keep), x, count(x, over), is_result)


def mean(x: Val, axes: Axes = None, keep: bool = False) -> Val:
    return total(x, axes, keep) / count(x, axes)


def summed(add_up: Callable[[Array], Any], x: Val, terms: Any, is_result: bool = False) -> Val:
    """`add_up` gives sums of at most `terms` elements each. Of a node's very result, no backend scales them first."""
    if not x.dtype.is_float:
        return among(x.dtype, add_up(x.data), *map(add_up, x.ends or ()))
    if _needs_no_bound(x):
        return unbounded(x.dtype, add_up(x.floats))
    grain = grain_of(x)
    data = add_up(x.floats if grain else x.operand)
    size = x.finite_size
    long = _long_terms(add_up, [x], [size], is_result) if long_sums.applies_to(terms) else None
    return _accumulated(x.dtype, data, add_up(x.spread), add_up(size), terms, grain, long)


def contracted(
    multiply: Bilinear,
    a: Val,
    b: Val,
    terms: int,
    bias: Val | None = None,
    mixing: Bilinear | None = None,
    tf32_cuts: int = _CUTS_OF_TWO_FACTORS,
    transforms: int = 0,
    are_unscaled: bool = True,
) -> Val:
    """`multiply` gives sums of `terms` products each.

    `mixing` gives the terms' total magnitude from the operands'. It is for methods such as Winograd and FFT, which mix
    neighbouring elements, and whose transforms err as `transforms` more terms would.
    `tf32_cuts` is how often a term loses digits where products are in TF32: by default once for each factor.
    Without `are_unscaled`, a backend may scale the factors first, so that whole numbers are whole no longer.
    """
    if not a.dtype.is_float:
        carried: Any = 0
        if a.ends or b.ends:
            carried = multiply(_reach(a), np.abs(b.data)) + multiply(np.abs(a.data) + _reach(a), _reach(b))
        result = _around(a.dtype, _integer_product(multiply, a.data, b.data, terms), carried)
        return result if bias is None else result + bias
    if _needs_no_bound(a):
        product = multiply(a.floats, b.floats)
        return unbounded(a.dtype, product if bias is None else product + bias.floats)
    grain = grain_of(a) * grain_of(b) if bias is None else min(grain_of(a) * grain_of(b), grain_of(bias))
    data = multiply(a.floats, b.floats) if grain else multiply(a.operand, b.operand)
    sizes = a.finite_size, b.finite_size
    size = (mixing or multiply)(*sizes)
    long = None
    if long_sums.applies_to(terms):
        long = _long_terms(multiply, [a, b], sizes, are_unscaled, mixing if transforms else None)
    carried = product_error(multiply, a, b)
    if arithmetic.multiplies_in_tf32(a.dtype):
        loses_no_digit = tf32.fits(a) and tf32.fits(b) and (grain or tf32_cuts <= _CUTS_OF_TWO_FACTORS)
        carried = carried if loses_no_digit else carried + tf32.error(size, tf32_cuts)
    if bias is not None:
        data = data + (bias.floats if grain else bias.operand)
        size, carried = size + bias.finite_size, carried + bias.spread
        long = long and replace(long, norm=long.norm + bias.finite_size)
    return _accumulated(a.dtype, data, carried, size, terms + (bias is not None), grain, long, transforms)


def _needs_no_bound(x: Val) -> bool:
    """In float64, how the values are worked out depends on what the bound finds."""
    return values_only.is_in_force() and x.dtype is not dtypes.F64


def _long_terms(
    combine: Callable[..., Any],
    operands: Sequence[Val],
    sizes: Sequence[Array],
    are_unscaled: bool,
    mixing: Bilinear | None = None,
) -> long_sums.Terms:
    found = replace(long_sums.terms_of(combine, *sizes), are_unscaled=are_unscaled)
    if operands[0].dtype.bits > 16:
        return found
    values = [x.floats for x in operands]
    if mixing:  # then a zero counts unless all that it is mixed with are zeros, and every weight does
        combine, values[1] = mixing, np.ones(values[1].shape)
    significant, rest = long_sums.significant_terms(combine, values, sizes)
    return replace(found, significant=significant + 1, rest=rest)  # with a bias


def at_largest(multiply: Bilinear) -> Bilinear:
    """A `mixing` in which every element of the first operand counts as its largest."""
    return lambda a, b: multiply(np.full(a.shape, a.max(initial=0, where=np.isfinite(a))), b)


def _integer_product(multiply: Bilinear, a: Array, b: Array, terms: int) -> Any:
    """A matrix kernel is a hundred times faster than Python's integers, and as exact below 2^53."""
    if a.size * b.size > _FEW_PRODUCTS:
        left, right = a.astype(np.float64), b.astype(np.float64)
        if np.abs(left).max() * np.abs(right).max() * terms < 2**53:
            return np.asarray(multiply(left, right)).astype(np.int64).astype(object)
    return multiply(a, b)


def matmul(a: Val, b: Val, bias: Val | None = None) -> Val:
    return contracted(np.matmul, a, b, a.shape[-1], bias)


def sparse_matmul(a: Val, b: Val, bias: Val | None = None) -> Val:
    """A product of floats that counts only the terms whose first factor is not zero. To add a zero loses nothing."""
    return contracted(np.matmul, a, b, nonzero_terms(a), bias)


def nonzero_terms(a: Val) -> Any:
    return np.count_nonzero(a.finite_size, axis=-1, keepdims=True)


def _reach(x: Val) -> Array:
    """The spread of integers, as integers."""
    return np.asarray(np.maximum(x.high - x.data, x.data - x.low, dtype=object), object)


def _around(dtype: DType, data: Any, reach: Any) -> Val:
    return among(dtype, data, *((data - reach, data + reach) if some(reach) else ()))


def grain_of(x: Val) -> float:
    """A power of two of which every element is a small multiple, or 0. Sums of those are exact in float64."""
    is_ruled_out_early = some(x.first_floats % _GRAINS[-1])
    if is_ruled_out_early or not np.abs(x.floats).max(initial=0) <= _LARGEST_WITH_A_GRAIN:
        return 0
    widest, leeway = x.spread.max(initial=0), _LEEWAY_IN_16_BITS if x.dtype.bits == 16 else 0
    for grain in _GRAINS:
        if widest <= grain * leeway and not some(x.floats % grain):
            has_digits_beyond_float64 = x.data.dtype == object and not np.all(x.data == x.floats)
            return 0 if has_digits_beyond_float64 else grain
    return 0


@unchanging
class _Rounding:
    """What one step of each sum may lose."""

    is_exact: Array  # every partial sum is, in any order
    unit: Any  # as a share of the partial sum
    flushed: Array  # at least


def _rounding(dtype: DType, size: Any, grain: float) -> _Rounding:
    """Where every partial sum is exact, a 16-bit type needs no more than a float32 accumulator does."""
    is_exact = size <= grain * 2**dtype.precision
    unit: Any = formats.unit_roundoff(dtype)
    if (finer := formats.accumulator_roundoff(dtype)) < unit:
        unit = np.where(is_exact, finer, unit)
    return _Rounding(is_exact, unit, np.where(is_exact, 0, formats.smallest_normal(dtype)))


def _worst_error(rounding: _Rounding, size: Any, terms: Any) -> Any:
    """2(n + 1) roundings of the sum of the terms' magnitudes."""
    return 2 * (terms + 1) * np.maximum(rounding.unit * size, rounding.flushed)


def _probable_error(
    rounding: _Rounding, size: Any, terms: Any, result: Any, long: long_sums.Terms, transforms: int
) -> Any:
    """`result` is the largest magnitude that the sum may have. See `long_sums`."""
    if transforms:  # equal whole numbers differ once they are transformed
        long = replace(long, repeats=np.where(rounding.is_exact, 0, long.repeats))
    roundings = long_sums.error_in_roundings(terms, size, result, long) + 2 * transforms * size
    if long.are_unscaled and not transforms:
        roundings = np.where(rounding.is_exact, 0, roundings)
    error = rounding.unit * roundings + 2 * terms * rounding.flushed
    if long.significant is None:
        return error
    # In 16 bits only the significant terms round; in float32, a running mean rounds at each.
    few_roundings = long_sums.error_in_roundings(long.significant, size, result, long) + 2 * transforms * size
    in_type = rounding.unit * few_roundings
    in_type += 2 * (long.significant * rounding.flushed + long.rest)
    return np.fmin(error, in_type + formats.unit_roundoff(dtypes.F32) * roundings)


def _accumulated(
    dtype: DType,
    data: Any,
    carried: Any,
    size: Any,
    terms: Any,
    grain: float,
    long: long_sums.Terms | None,
    transforms: int = 0,
) -> Val:
    """The sum has the worst-case bound; or, given `long`, with the probable one where that is narrower."""
    data, rounding = np.asarray(data), _rounding(dtype, size, grain)
    error = _worst_error(rounding, size, terms + transforms)
    if long:
        result = np.fmin(np.abs(data.astype(np.float64)) + carried, size)
        error = np.fmin(error, _probable_error(rounding, size, terms, result, long, transforms))
    error = spread_to(where_some(size > formats.largest(dtype), np.inf, carried + error), data.shape)
    return computed(dtype, data if data.dtype == object else data.astype(np.float64), error, ulps=0)


def multiplied(multiply_up: Callable[[Array], Any], x: Val, terms: Any) -> Val:
    """`multiply_up` gives products of at most `terms` elements each."""
    if not x.dtype.is_float:
        carried = multiply_up(np.asarray(abs(x).data + _reach(x), object)) - multiply_up(abs(x).data) if x.ends else 0
        return _around(x.dtype, multiply_up(x.data), np.minimum(np.asarray(carried, object), BOUNDLESS, dtype=object))

    def in_any_factor(mask: Array) -> Any:
        return multiply_up(1.0 + mask) > 1

    data = np.asarray(multiply_up(x.operand), x.operand.dtype)
    size = np.where(np.isfinite(x.floats) & (x.floats != 0), np.abs(x.floats), 1)
    rounds = in_any_factor(np.frexp(size)[0] != 0.5)  # powers of two multiply exactly
    growth = np.where(rounds, np.expm1(terms * np.log1p(2 * formats.unit_roundoff(x.dtype))), 0)
    result = np.abs(data.astype(np.float64))
    error = result * growth
    if not x.is_exact:
        largest = multiply_up(np.abs(x.floats) + x.spread)
        is_inexact = in_any_factor(x.spread > 0)
        error = np.where(is_inexact, largest * np.exp(terms * 2 * formats.unit_roundoff(x.dtype)) - result, error)
    error = np.where(np.isfinite(result), error, 0)
    most = multiply_up(np.maximum(size + x.spread, 1))  # of any partial product
    least = multiply_up(np.clip(size * (x.floats != 0) - x.spread, 0, 1) + ((x.floats == 0) & (x.spread == 0)))
    tiny = formats.smallest_normal(x.dtype)
    error = error + np.where(least < tiny, terms * tiny * most, 0)  # flushed, and then multiplied by the rest
    return computed(x.dtype, data, np.where(most > formats.largest(x.dtype), np.inf, error), exact_if_possible=True)
