"""Sums, products and extremes of many terms, with bounds that hold for any order and for FMA."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_conform.bounds import arithmetic, formats, long_sums
from onnx_conform.bounds.choices import rivals, unknown_where
from onnx_conform.bounds.functions import exp, log
from onnx_conform.bounds.val import BOUNDLESS, Val, among, computed, product_error, widened
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array

Axes = int | Sequence[int] | None
Bilinear = Callable[[Array, Array], Any]
_FEW_PRODUCTS = 1 << 16


def normalised(axes: Axes, rank: int) -> tuple[int, ...]:
    listed = range(rank) if axes is None else [axes] if isinstance(axes, int) else axes
    if any(not -rank <= axis < rank for axis in listed):
        raise ValueError(f"axes {list(listed)} are outside a tensor of rank {rank}")
    return tuple(axis % rank for axis in listed)


def count(x: Val, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in normalised(axes, x.ndim))


def total(x: Val, axes: Axes = None, keep: bool = False, *, is_result: bool = False) -> Val:
    over = normalised(axes, x.ndim)
    return summed(lambda array: np.sum(array, over, keepdims=keep), x, count(x, over), is_result)


def mean(x: Val, axes: Axes = None, keep: bool = False) -> Val:
    return total(x, axes, keep) / count(x, axes)


def summed(add_up: Callable[[Array], Any], x: Val, terms: Any, is_result: bool = False) -> Val:
    """`add_up` gives sums of at most `terms` elements each. Of a node's very result, no backend scales them first."""
    if not x.dtype.is_float:
        return among(x.dtype, add_up(x.data), *map(add_up, x.ends or ()))
    grain = grain_of(x)
    data = add_up(x.floats if grain else x.operand)
    size = _finite_size(x)
    long = _long(add_up, [x], [size], is_result) if long_sums.applies_to(terms) else None
    return _accumulated(x.dtype, data, add_up(x.spread), add_up(size), terms, grain, long)


def contracted(
    multiply: Bilinear,
    a: Val,
    b: Val,
    terms: int,
    bias: Val | None = None,
    mixing: Bilinear | None = None,
    tf32_cuts: int = 2,
    transforms: int = 0,
) -> Val:
    """`multiply` gives sums of `terms` products each.

    `mixing` gives the terms' total magnitude from the operands'. It is for methods such as Winograd and FFT, which mix
    neighbouring elements, and whose transforms err as `transforms` more terms would.
    `tf32_cuts` is how often a term loses digits where products are in TF32: by default once for each factor.
    """
    if not a.dtype.is_float:
        carried: Any = 0
        if a.ends or b.ends:
            carried = multiply(_reach(a), np.abs(b.data)) + multiply(np.abs(a.data) + _reach(a), _reach(b))
        result = _around(a.dtype, _integer_product(multiply, a.data, b.data, terms), carried)
        return result if bias is None else result + bias
    grain = grain_of(a) * grain_of(b) if bias is None else min(grain_of(a) * grain_of(b), grain_of(bias))
    data = multiply(a.floats, b.floats) if grain else multiply(a.operand, b.operand)
    sizes = _finite_size(a), _finite_size(b)
    size = (mixing or multiply)(*sizes)
    long = _long(multiply, [a, b], sizes, True, transforms) if long_sums.applies_to(terms) else None
    carried = product_error(multiply, a, b)
    if arithmetic.multiplies_in_tf32(a.dtype) and not (_fits_tf32(a) and _fits_tf32(b) and (grain or tf32_cuts <= 2)):
        carried = carried + tf32_error(size, tf32_cuts)
    if bias is not None:
        data, size, carried = (
            data + (bias.floats if grain else bias.operand),
            size + _finite_size(bias),
            carried + bias.spread,
        )
        long = long and replace(long, norm=long.norm + _finite_size(bias))
    return _accumulated(a.dtype, data, carried, size, terms + (bias is not None), grain, long, transforms)


def _long(
    combine: Callable[..., Any],
    operands: Sequence[Val],
    sizes: Sequence[Array],
    are_unscaled: bool,
    transforms: int = 0,
) -> long_sums.Terms:
    found = replace(long_sums.terms_of(combine, *sizes), are_unscaled=are_unscaled)
    if operands[0].dtype.bits > 16 or transforms:  # those mix zeros with their neighbours
        return found
    significant, rest = long_sums.significant_terms(combine, [x.floats for x in operands], sizes)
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


def as_factor(x: Val) -> Val:
    """Of a product that a backend may leave to a matrix kernel, although the formula has no sum."""
    is_cut = arithmetic.multiplies_in_tf32(x.dtype) and not _fits_tf32(x)
    return widened(x, tf32_error(_finite_size(x), 1)) if is_cut else x


def _fits_tf32(x: Val) -> bool:
    return x.is_exact and not np.any(np.ldexp(np.frexp(x.floats)[0], arithmetic.TF32_PRECISION) % 1)


def tf32_error(size: Array, cuts: int) -> Array:
    """A tensor core may truncate, so each cut loses up to a whole step."""
    return np.asarray(size * ((1 + 2.0 ** (1 - arithmetic.TF32_PRECISION)) ** cuts - 1)) if cuts else np.zeros(())


def matmul(a: Val, b: Val, bias: Val | None = None) -> Val:
    return contracted(np.matmul, a, b, a.shape[-1], bias)


def _reach(x: Val) -> Array:
    """The spread of integers, as integers."""
    return np.asarray(np.maximum(x.high - x.data, x.data - x.low, dtype=object), object)


def _around(dtype: DType, data: Any, reach: Any) -> Val:
    return among(dtype, data, *((data - reach, data + reach) if np.any(reach) else ()))


def _finite_size(x: Val) -> Array:
    return (np.abs(x.floats) if x.is_in_range else np.where(np.isfinite(x.floats), np.abs(x.floats), 0)) + x.spread


def grain_of(x: Val) -> float:
    """A power of two of which every element is a small multiple, or 0. Sums of those are exact in float64."""
    if not (x.floats.flat[:8] % (1 / 16)).any() and np.abs(x.floats).max(initial=0) <= 2**12:
        widest = x.spread.max(initial=0)
        for grain in (1, 1 / 2, 1 / 4, 1 / 16):
            if widest <= grain * 2.0**-13 * (x.dtype.bits == 16) and not (x.floats % grain).any():
                return grain if x.data.dtype != object or np.all(x.data == x.floats) else 0
    return 0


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
    """2(n + 1) roundings of the sum of the terms' magnitudes; with `long`, the probable bound."""
    unit: Any = formats.unit_roundoff(dtype)
    # Where every partial sum is exact, a 16-bit type needs no more than a float32 accumulator does.
    is_exact = size <= grain * 2**dtype.precision
    unit = np.where(is_exact, min(unit, formats.unit_roundoff(dtypes.F32)), unit)
    flushed = np.where(is_exact | (size == 0), 0, formats.smallest_normal(dtype))
    data = np.asarray(data)
    error = 2 * (terms + transforms + 1) * np.maximum(unit * size, flushed)
    if long:
        result = np.fmin(np.abs(data.astype(np.float64)) + carried, size)
        if transforms:  # equal whole numbers differ once they are transformed
            long = replace(long, repeats=np.where(is_exact, 0, long.repeats))
        roundings = long_sums.error_in_roundings(terms, size, result, long) + 2 * transforms * size
        if long.are_unscaled and not transforms:
            roundings = np.where(is_exact, 0, roundings)
        error = np.fmin(error, unit * roundings + 2 * terms * flushed)
        if long.significant is not None:  # in 16 bits only those round; in float32, a running mean rounds at each
            in_type = unit * long_sums.error_in_roundings(long.significant, size, result, long)
            in_type += 2 * (long.significant * flushed + long.rest)
            error = np.fmin(error, in_type + formats.unit_roundoff(dtypes.F32) * roundings)
    error = np.where(size > formats.largest(dtype), np.inf, carried + error)
    error = np.broadcast_to(error, data.shape)
    return computed(dtype, data if data.dtype == object else data.astype(np.float64), error, ulps=0)


def multiplied(multiply_up: Callable[[Array], Any], x: Val, terms: Any) -> Val:
    """`multiply_up` gives products of at most `terms` elements each."""
    if not x.dtype.is_float:
        carried = multiply_up(np.asarray(abs(x).data + _reach(x), object)) - multiply_up(abs(x).data) if x.ends else 0
        return _around(x.dtype, multiply_up(x.data), np.minimum(np.asarray(carried, object), BOUNDLESS, dtype=object))
    data = np.asarray(multiply_up(x.operand), x.operand.dtype)
    size = np.where(np.isfinite(x.floats) & (x.floats != 0), np.abs(x.floats), 1)
    rounds = multiply_up(1.0 + (np.frexp(size)[0] != 0.5)) > 1  # powers of two multiply exactly
    growth = np.where(rounds, np.expm1(terms * np.log1p(2 * formats.unit_roundoff(x.dtype))), 0)
    result = np.abs(data.astype(np.float64))
    error = result * growth
    if not x.is_exact:
        largest = multiply_up(np.abs(x.floats) + x.spread)
        is_inexact = multiply_up(1.0 + (x.spread > 0)) > 1
        error = np.where(is_inexact, largest * np.exp(terms * 2 * formats.unit_roundoff(x.dtype)) - result, error)
    error = np.where(np.isfinite(result), error, 0)
    most = multiply_up(np.maximum(size + x.spread, 1))  # of any partial product
    least = multiply_up(np.clip(size * (x.floats != 0) - x.spread, 0, 1) + ((x.floats == 0) & (x.spread == 0)))
    tiny = formats.smallest_normal(x.dtype)
    error = error + np.where(least < tiny, terms * tiny * most, 0)  # flushed, and then multiplied by the rest
    return computed(x.dtype, data, np.where(most > formats.largest(x.dtype), np.inf, error), exact_if_possible=True)


def extreme(x: Val, axes: Axes, keep: bool, largest: bool = True) -> Val:
    """The maximum or minimum; of nothing, the value that any other beats."""
    over, pick = normalised(axes, x.ndim), np.max if largest else np.min
    low, high = (-np.inf, np.inf) if x.dtype.is_float else formats.integer_range(x.dtype)
    numbers = x.floats if x.dtype.is_float and not np.isfinite(x.floats).all() else x.data
    data = np.asarray(pick(numbers, over, keepdims=keep, initial=low if largest else high), numbers.dtype)
    if x.is_exact or not x.size:
        return Val(x.dtype, data, either_zero=np.ones(data.shape, bool) if x.dtype.is_float else None)
    ends = np.asarray(pick(x.low, over, keepdims=keep)), np.asarray(pick(x.high, over, keepdims=keep))
    if not x.dtype.is_float:
        return among(x.dtype, data, *ends)
    error = np.asarray(np.max(np.where(rivals(x, over, largest), x.spread, 0), over, keepdims=keep))
    return unknown_where(x.unknown.any(over, keepdims=keep), Val(x.dtype, data, error, x.ends and ends))


def _shifted(x: Val, axes: Axes) -> tuple[Val, Val]:
    """Minus the maximum, which is taken as exact: any shift gives the same softmax."""
    peak = extreme(x, axes, keep=True)
    shift = Val(x.dtype, np.where(np.isfinite(peak.floats), peak.data, 0.0))
    return x - shift, shift


def softmax(x: Val, axes: Axes) -> Val:
    """In 16 bits the divisor gets 2(n - 1) roundings, one step for each of its n - 1 additions.

    The usual 2(n + 1) leaves room for products and a bias, which it lacks, and would let bfloat16 be 5% off.
    """
    exponentials, over = exp(_shifted(x, axes)[0]), normalised(axes, x.ndim)
    terms = max(count(x, over) - 2 * (x.dtype.bits == 16), 0)
    return exponentials / summed(lambda array: np.sum(array, over, keepdims=True), exponentials, terms)


def log_softmax(x: Val, axes: Axes) -> Val:
    shifted, _ = _shifted(x, axes)
    return shifted - log(total(exp(shifted), axes, keep=True))


def log_sum_exp(x: Val, axes: Axes, keep: bool = False) -> Val:
    shifted, shift = _shifted(x, axes)
    result = log(total(exp(shifted), axes, keep=True)) + shift
    result = computed(x.dtype, result.data, result.error, ulps=4)  # unshifted, Log's steps are the result's
    return result if keep else result.moved(lambda array: array.squeeze(normalised(axes, x.ndim)))
