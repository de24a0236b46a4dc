"""Outputs whose order the spec leaves free: put a backend's in the order of the expected ones."""

from dataclasses import replace

import msgspec
import numpy as np

from onnx_conform.values.expected import Expected
from onnx_conform.values.tensors import Array, Tensor, Value


def ranks(key: Tensor, axis: int) -> Array:
    """Where each element comes, once they are sorted along the axis."""
    return np.argsort(np.argsort(key.numbers(), axis, kind="stable"), axis)


def in_expected_order(expected: list[Expected], actual: list[Value]) -> list[Value]:
    """An output of the wrong shape stays as it is, and fails for that."""
    return [_reordered(got, want, expected, actual) for want, got in zip(expected, actual, strict=True)]


def _reordered(got: Value, want: Expected, expected: list[Expected], actual: list[Value]) -> Value:
    free = want.check.any_order
    if free is None or free.by >= len(expected):
        return got
    wanted_key, key = expected[free.by].value, actual[free.by]
    if not (isinstance(got, Tensor) and isinstance(key, Tensor) and isinstance(wanted_key, Tensor)):
        return got
    if not got.shape == key.shape == wanted_key.shape:
        return got
    rising = np.argsort(key.numbers(), free.axis, kind="stable")
    order = np.take_along_axis(rising, ranks(wanted_key, free.axis), free.axis)
    return Tensor(got.dtype, np.take_along_axis(got.data, order, free.axis))


def in_fixed_order(expected: Expected) -> Expected:
    """For judging one output apart from the others, once all are in order."""
    return replace(expected, check=msgspec.structs.replace(expected.check, any_order=None))
