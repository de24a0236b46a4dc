"""Turn a value and its bound into the expected value and interval that a case stores."""

import math
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from onnx_conform.bounds import formats, rules
from onnx_conform.bounds.arrays import finite, some, where_some
from onnx_conform.bounds.val import Item, Val, ValMap
from onnx_conform.oracle.evaluate import to_value
from onnx_conform.oracle.in_slabs import is_large
from onnx_conform.support import limits
from onnx_conform.values import dtypes
from onnx_conform.values.checks import Check
from onnx_conform.values.expected import NAN_ACCEPTED, UNCHECKED, ZERO_ACCEPTED, ZERO_SIGN_CHECKED, Expected, Interval
from onnx_conform.values.tensors import Array, Tensor

_CAREFUL_ULPS = 64


def expected_of(item: Item, rule: rules.Rule) -> Expected | None:
    """What a case stores, or None if the format cannot say it: only numbers and booleans have intervals."""
    value, exact = to_value(item), Check(rule="bits" if rule is rules.BITS else "value")
    if isinstance(item, list | ValMap):
        check = _sequence_check(item if isinstance(item, list) else [item], exact)
        return None if check is None else Expected(value, check)
    if item is None or not item.size or (item.is_stored and item.is_verbatim and rule is rules.BITS):
        return Expected(value, exact)
    if item.is_sample:
        return Expected(value, Check(rule="sorted", text=rules.DISTRIBUTED.text), interval_of(item))
    if not has_interval(item):
        return Expected(value, exact) if item.is_exact else None
    if item.is_verbatim and item.may_be_nan is None:
        if not item.dtype.is_float or not some(zeros := item.floats == 0):
            return Expected(value, exact)
        if np.array_equal(item.signed_zeros, zeros) or not some(item.signed_zeros):
            return Expected(value, Check(rule="bits" if some(item.signed_zeros) else "value"))
    return Expected(value, Check(rule="interval", text=rule.text), interval_of(item))


def carefully_expected_of(item: Item, rule: rules.Rule) -> Expected | None:
    """What a careful backend gives, not what any sound one does."""
    if not isinstance(item, Val) or item.error is None or not item.size:
        expected = expected_of(replace(item, ends=None) if isinstance(item, Val) else item, rule)
        return expected and with_check(expected, careful=True)
    check = Check(rule="interval", text=f"{_CAREFUL_ULPS} ULP, as a careful backend manages", careful=True)
    return Expected(to_value(item), check, interval_of(carefully(item)))


def tolerated_ends(expected: Tensor, check: Check) -> tuple[Tensor, Tensor]:
    """The least and the greatest floats of the type that a tolerance accepts."""
    dtype, value, top = expected.dtype, expected.numbers(), formats.largest(expected.dtype)

    def held(end: Array, inwards: np.ufunc) -> Tensor:
        on_grid = formats.to_grid(dtype, np.clip(end, -top, top), inwards)
        return formats.encode(dtype, np.where(np.isfinite(value), on_grid, value))

    with np.errstate(all="ignore"):
        reach = (check.atol or 0.0) + (check.rtol or 0.0) * np.abs(value)
        return held(value - reach, np.ceil), held(value + reach, np.floor)


def with_check(expected: Expected, **changes: Any) -> Expected:
    return replace(expected, check=msgspec.structs.replace(expected.check, **changes))


def carefully(x: Val, where: Array | bool = True) -> Val:
    """The value with a bound that takes in only the true value and its close neighbours."""
    if not x.dtype.is_float:
        return Val(x.dtype, x.data, ends=(np.where(where, x.data, x.low), np.where(where, x.data, x.high)))
    if x.error is None:
        return x
    error = np.where(np.isfinite(x.floats), _CAREFUL_ULPS * formats.step(x.dtype, x.floats), 0)
    return replace(x, error=np.where(where, error, x.error), ends=None)


def has_interval(x: Val) -> bool:
    return x.dtype.kind not in ("string", "complex")


def vals_in(item: Item) -> list[Val]:
    if isinstance(item, list):
        return [val for inner in item for val in vals_in(inner)]
    return [] if item is None else [item.values if isinstance(item, ValMap) else item]


def reach_of(x: Val) -> float:
    """How far from its true value any element may be."""
    interval, true = interval_of(x), x.to_tensor().numbers().astype(np.float64)
    gaps = [np.abs(end.numbers().astype(np.float64) - true) for end in (interval.low, interval.high)]
    return float(finite(gaps).max(initial=0))


def _sequence_check(items: list[Item], exact: Check) -> Check | None:
    """A sequence has one tolerance for all its items, and a map for all its values."""
    tensors = [item.rounded() for item in vals_in(items)]
    if any(not x.is_exact and (not x.dtype.is_float or x.may_be_nan is not None) for x in tensors):
        return None
    if not (inexact := [x for x in tensors if x.error is not None and x.dtype.is_float]):
        is_unsigned = any(x.dtype.is_float and some((x.floats == 0) & x.zero_sign_is_open) for x in tensors)
        return Check(rule="value") if is_unsigned else exact
    worst = max(float(np.max(x.spread, initial=0)) for x in inexact)
    tolerance = Check(rule="tolerance", rtol=2 * formats.unit_roundoff(inexact[0].dtype), atol=worst)
    return tolerance if np.isfinite(worst) else None


def _interval_in_parts(x: Val) -> Interval:
    flat, step = x.reshape(-1), math.ceil(limits.UNSLABBED_ELEMENTS / 8)
    parts = [interval_of(flat[start : start + step]) for start in range(0, x.size, step)]
    low, high, flags = (
        np.concatenate(each).reshape(x.shape) for each in zip(*((p.low.data, p.high.data, p.flags) for p in parts))
    )
    return Interval(Tensor(x.dtype, low), Tensor(x.dtype, high), flags)


def interval_of(x: Val) -> Interval:
    if x.is_stored and is_large(x):
        return _interval_in_parts(x)
    dtype = x.dtype
    low, high = _ends(x, x.error) if dtype.is_float and x.error is not None else (x.low, x.high)
    masks = {} if x.is_sample else {UNCHECKED: x.unknown}
    if dtype.is_integer:
        low, high = (np.asarray(np.clip(end, *formats.integer_range(dtype)), object) for end in (low, high))
    elif dtype.is_float:
        masks[NAN_ACCEPTED] = np.isnan(x.floats) if x.may_be_nan is None else np.isnan(x.floats) | x.may_be_nan
        if formats.is_flushable(dtype):
            tiny = formats.smallest_normal(dtype)
            masks[ZERO_ACCEPTED] = (low < tiny) & (high > -tiny)
        if not x.is_sample:
            masks[ZERO_SIGN_CHECKED] = x.signed_zeros
    flags = np.zeros(x.shape, np.uint8)
    for flag, mask in masks.items():
        if some(mask):
            flags |= np.uint8(flag) * mask
    return Interval(formats.encode(dtype, np.asarray(low)), formats.encode(dtype, np.asarray(high)), flags)


def _ends(x: Val, error: Array) -> tuple[Array, Array]:
    """The values of the type within `error`, and always the nearest one and both its neighbours."""
    dtype, top = x.dtype, formats.largest(x.dtype)
    offset = finite(np.asarray(x.data - x.floats).astype(np.float64)) if dtype is dtypes.F64 else 0
    nearest = formats.to_grid(dtype, x.floats)
    gap = formats.step(dtype, nearest)
    low = np.minimum(formats.to_grid(dtype, x.floats + (offset - error), np.ceil), nearest - gap)
    high = np.maximum(formats.to_grid(dtype, x.floats + (offset + error), np.floor), nearest + gap)
    if not x.is_in_range:
        low, high = (np.where(np.isfinite(x.floats), end, x.floats) for end in (low, high))
        low, high = np.where(np.isinf(error), -np.inf, low), np.where(np.isinf(error), np.inf, high)
    if x.ends:
        low = np.maximum(low, formats.to_grid(dtype, x.ends[0], np.floor))
        high = np.minimum(high, formats.to_grid(dtype, x.ends[1], np.ceil))
    beyond = np.inf if dtype.format and dtype.format.specials == "ieee" else top
    low, high = (where_some(np.abs(end) > top, np.copysign(beyond, end), end) for end in (low, high))
    return (np.maximum(low, formats.smallest_normal(dtype)) if dtype is dtypes.E8M0 else low), high
