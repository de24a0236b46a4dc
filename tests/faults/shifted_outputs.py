"""An output whose every element is a little too large, or a little too small."""

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, Map, Tensor, Value

_PERCENT = 5
DIRECTIONS = {"too high": 1, "too low": -1}


def shifted(value: Value, direction: int) -> Value:
    """Numbers change by 5% of their magnitude: an integer by at least 1, and a float of 8 bits or fewer by one step.

    Booleans all become true or false, and strings gain or lose a character.
    An element stays where its type has no such value, since an overflow would be too easy to notice.
    """
    if isinstance(value, list):
        return [shifted(item, direction) for item in value]
    if isinstance(value, Map):
        return Map(value.keys, _shifted_tensor(value.values, direction))
    return value and _shifted_tensor(value, direction)


def _shifted_tensor(value: Tensor, direction: int) -> Tensor:
    dtype, numbers = value.dtype, value.numbers()
    if dtype is dtypes.BOOL:
        return Tensor(dtype, np.full(value.shape, direction > 0))
    if dtype is dtypes.STRING:
        texts = [f"{text}x" if direction > 0 else text[:-1] for text in numbers.flat]
        return Tensor(dtype, np.array(texts, object).reshape(value.shape))
    if dtype.is_integer:
        whole = numbers.ravel().astype(object)
        change = np.maximum(np.abs(whole) * _PERCENT // 100, 1) * np.where(whole < 0, -direction, direction)
        moved = np.clip(whole + change, *formats.integer_range(dtype))
        return formats.encode(dtype, moved.reshape(value.shape))
    with np.errstate(all="ignore"):
        moved = np.asarray(numbers * (1 + direction * _PERCENT / 100))
        if dtype.is_float:
            moved = formats.round_to(dtype, moved) if dtype.bits > 8 else _a_step_further(dtype, numbers, direction)
        changed = formats.encode(dtype, np.asarray(moved))
        return Tensor(dtype, np.where(np.isfinite(changed.numbers()) & (numbers != 0), changed.data, value.data))


def _a_step_further(dtype: DType, numbers: Array, direction: int) -> Array:
    table = formats.all_values(dtype)
    sizes = np.unique(np.abs(table[np.isfinite(table)]))
    at = np.clip(np.searchsorted(sizes, np.abs(numbers)) + direction, 0, len(sizes) - 1)
    return np.where(np.isfinite(numbers), np.copysign(sizes[at], numbers), numbers)


def all_alike(draws: Tensor) -> Tensor:
    """Random values that are all the same."""
    return Tensor(draws.dtype, np.full_like(draws.data, draws.data.flat[-1]))
