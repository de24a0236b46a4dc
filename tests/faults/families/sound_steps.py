"""The working types and the sums from which sound variants are built."""

from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from onnx import helper

from faults.call import Call
from faults.declare import Kernel
from onnx_conform.values.tensors import Array

Conversion: TypeAlias = Callable[[Array], Array]
Binary: TypeAlias = Callable[[Array, Array], Array]
# Unlike numpy's, these know bfloat16 and the types below 16 bits. They come without annotations.
float_info: Callable[[Any], Any] = ml_dtypes.finfo
integer_info: Callable[[Any], Any] = ml_dtypes.iinfo


def numpy_type(code: int) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(code)


def is_float(x: Array) -> bool:
    return "float" in x.dtype.name


def unchanged(x: Array) -> Array:
    return x


def at_least_float32(x: Array) -> Array:
    """Integers stay as they are."""
    return x.astype(np.float32) if is_float(x) and x.itemsize < 4 else x


def in_float64(x: Array) -> Array:
    return x.astype(np.float64) if is_float(x) else x


def as_floats(x: Array, working: Conversion) -> Array:
    """For an operator that works on integers as floats. float32 holds those of up to 16 bits."""
    return working(x) if is_float(x) else x.astype(np.result_type(x, np.float32))


def saturated(numbers: Array, dtype: np.dtype[Any]) -> Array:
    """To the nearest value of an integer type, ties to even."""
    limits = integer_info(dtype)
    return np.asarray(np.clip(np.rint(numbers.astype(np.float64)), limits.min, limits.max)).astype(dtype)


def constant(number: Any, like: Array) -> Array:
    """A bare Python float would promote bfloat16 to float32."""
    return np.asarray(number).astype(like.dtype)


def padded_inputs(c: Call, count: int, working: Conversion = unchanged) -> list[Any]:
    """The first `count` inputs in the working type, with None for those left out."""
    return [None if c.input(at) is None else working(c.input(at)) for at in range(count)]


def rounded_once(kernel: Kernel) -> Kernel:
    """Converts the one output back to the first input's type."""
    return lambda c: np.asarray(kernel(c)).astype(c.x.dtype)


def running_total(terms: Array, axis: int = -1) -> Array:
    """Rounds after every term, which `np.sum` does not do."""
    if not terms.shape[axis]:
        return np.asarray(terms.sum(axis), terms.dtype)
    return np.asarray(np.add.accumulate(terms, axis, terms.dtype).take(-1, axis))


def running_matmul(a: Array, b: Array) -> Array:
    """Rounds every product and every partial sum to the operands' type."""
    return running_total(a[..., :, None, :] * b.swapaxes(-1, -2)[..., None, :, :])


def times_reciprocal(x: Array, divisor: Array) -> Array:
    return x * np.reciprocal(divisor)


def sigmoid(x: Array) -> Array:
    one = constant(1, x)
    return one / (one + np.exp(-x))


def sigmoid_by_tanh(x: Array) -> Array:
    half = constant(0.5, x)
    return half * np.tanh(half * x) + half


def by_channel(vector: Array, rank: int) -> Array:
    """Lines a vector up with axis 1 of a tensor of that rank."""
    return vector.reshape(vector.size, *[1] * (rank - 2))
