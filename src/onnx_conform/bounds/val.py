"""A tensor inside the oracle: its true value, and how far from it a sound backend may be.

Arithmetic on these carries the bound along, so a formula written once gives both.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from onnx_conform.bounds import formats, precise
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, Tensor

DIVISION_ULPS = 3


@dataclass(frozen=True, eq=False)
class Val:
    dtype: DType
    data: Array  # Python ints for integers; float64 or mpmath for floats
    error: Array | None = None  # None where no arithmetic was done; infinite where nothing can be said
    ends: tuple[Array, Array] | None = None  # the lowest and highest answer, where the spec permits several
    signed_zeros: Array | None = None  # where the spec fixes the sign of a zero
    is_sample: bool = False  # random draws: `ends` bound each row once it is sorted
    source: Tensor | None = None  # the very bits, for a value that came from outside

    @classmethod
    def of(cls, dtype: DType, numbers: Any) -> "Val":
        """Exact values: the numbers, rounded to the type."""
        if dtype.is_float:
            return cls(dtype, formats.round_to(dtype, np.asarray(numbers, np.float64)))
        if dtype.is_integer:
            return cls(dtype, np.asarray(_to_int(np.asarray(numbers, object)), object))
        return cls(dtype, np.asarray(numbers, dtype.storage))

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> "Val":
        numbers = tensor.numbers()
        return cls(tensor.dtype, numbers.astype(object) if tensor.dtype.is_integer else numbers, source=tensor)

    def to_tensor(self) -> Tensor:
        return self.source or formats.encode(self.dtype, self.rounded().data)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def size(self) -> int:
        return self.data.size

    @cached_property
    def floats(self) -> Array:
        return self.data.astype(np.float64, copy=False)

    @cached_property
    def operand(self) -> Array:
        """The data in a form whose arithmetic is more precise than the type's."""
        return precise.lift(self.data) if self.dtype is dtypes.F64 else self.data

    @cached_property
    def spread(self) -> Array:
        """The bound as the next step meets it: this value may have overflowed, or been flushed to zero."""
        if self.error is None:
            return np.zeros(self.shape)
        magnitude, tiny = np.abs(self.floats), formats.smallest_normal(self.dtype)
        spread = np.where(magnitude - self.error < tiny, np.maximum(self.error, magnitude), self.error)
        may_overflow = np.isfinite(magnitude) & (magnitude + self.error > formats.largest(self.dtype))
        return np.where(may_overflow, np.inf, spread)

    @property
    def is_exact(self) -> bool:
        return self.error is None or not self.spread.any()

    def rounded(self) -> "Val":
        """As a backend stores it between two nodes. The bound still covers one that keeps more digits."""
        if not self.dtype.is_float or (self.error is None and self.ends is None):
            return self
        nearest = formats.round_to(self.dtype, self.floats)
        if self.ends:
            error = np.maximum(self.ends[1] - nearest, nearest - self.ends[0])
        else:
            error = self.spread + np.abs(np.asarray(self.data - nearest).astype(np.float64))
        return Val(self.dtype, nearest, np.where(np.isnan(error), 0, error))

    def to(self, dtype: DType) -> "Val":
        """The same number, worked on in another float type from here on."""
        if dtype is self.dtype:
            return self
        spread = self.spread if self.dtype.is_float else np.zeros(self.shape)
        return computed(dtype, self.floats, spread, exact_if_possible=True)

    def integers(self) -> list[int]:
        return [int(item) for item in self.data.flat]

    def item(self) -> Any:
        return self.data.item()

    def moved(self, move: Callable[[Array], Any]) -> "Val":
        """The result of a numpy function that only rearranges elements."""
        return combined(move, self)

    def __getitem__(self, index: Any) -> "Val":
        return self.moved(lambda array: array[index])

    def reshape(self, *shape: int) -> "Val":
        return self.moved(lambda array: array.reshape(shape))

    def transpose(self, *order: int) -> "Val":
        return self.moved(lambda array: array.transpose(order or None))

    def like(self, other: "Val | float") -> "Val":
        """A constant in this type. A backend may round it to the type, or keep more digits."""
        if isinstance(other, Val):
            return other
        if not self.dtype.is_float:
            return Val.of(self.dtype, other)
        return computed(self.dtype, np.asarray(other, np.float64), np.zeros(()), exact_if_possible=True)

    def __neg__(self) -> "Val":
        return Val(self.dtype, self._own(-(self.data if self.error is None else self.operand)), self.error)

    def __abs__(self) -> "Val":
        return Val(self.dtype, self._own(np.abs(self.data)), self.error)

    def __add__(self, other: "Val | float") -> "Val":
        other = self.like(other)
        return self._result(self.operand + other.operand, lambda: self.spread + other.spread)

    def __sub__(self, other: "Val | float") -> "Val":
        return self + -self.like(other)

    def __rsub__(self, other: float) -> "Val":
        return -self + other

    def __mul__(self, other: "Val | float") -> "Val":
        other = self.like(other)
        return self._result(self.operand * other.operand, lambda: product_error(np.multiply, self, other))

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: "Val | float") -> "Val":
        other = self.like(other)
        if not self.dtype.is_float:
            quotient = np.abs(self.data) // np.abs(other.data)
            return Val(
                self.dtype, self._own(np.where((self.data < 0) == (other.data < 0), 1, -1).astype(object) * quotient)
            )
        data = precise.evaluate(lambda m, a, b: a / b, self.operand, other.operand)
        least_divisor = np.maximum(np.abs(other.floats) - other.spread, 0)
        carried = (self.spread + np.abs(self.floats / other.floats) * other.spread) / least_divisor
        carried = np.where(np.isinf(self.spread + other.spread), np.inf, carried)
        return computed(self.dtype, data, carried, DIVISION_ULPS)

    def __rtruediv__(self, other: float) -> "Val":
        return self.like(other) / self

    def _own(self, data: Any) -> Array:
        """numpy unwraps a 0-D result."""
        return np.asarray(data, object if self.dtype.is_integer else None)

    def _result(self, data: Any, carried: Callable[[], Array]) -> "Val":
        if not self.dtype.is_float:
            return Val(self.dtype, self._own(data))
        return computed(self.dtype, np.asarray(data), carried(), exact_if_possible=True)


Item: TypeAlias = "Val | list[Item] | None"
_to_int = np.frompyfunc(int, 1, 1)


def computed(dtype: DType, data: Array, carried: Any, ulps: Any = 1, exact_if_possible: bool = False) -> Val:
    """The result of one step that errs by `ulps`, on top of the error `carried` in from its operands."""
    floats = data.astype(np.float64)
    carried = np.where(np.isnan(carried), 0, carried)  # infinity times an error of zero
    own = ulps * formats.step(dtype, np.abs(floats) + carried)
    if exact_if_possible:
        own = np.where((carried == 0) & (formats.round_to(dtype, floats) == data), 0, own)
    is_finite = np.isfinite(floats)
    error = np.where(is_finite | np.isinf(carried), carried + own, 0)
    return Val(dtype, data if is_finite.all() else np.where(is_finite, data, floats), error)


def product_error(multiply: Callable[[Array, Array], Any], a: Val, b: Val) -> Array:
    """What the operands' errors become in a product, or in any other bilinear function."""
    if a.is_exact and b.is_exact:
        return np.zeros(())
    size_a, size_b = (np.maximum(np.nan_to_num(np.abs(x.floats), posinf=1), 5e-324) for x in (a, b))
    return np.asarray(multiply(a.spread, size_b) + np.nan_to_num(multiply(size_a + a.spread, b.spread), posinf=np.inf))


def combined(combine: Callable[..., Any], *values: Val) -> Val:
    """The result of a numpy function that picks its elements from those of several tensors."""
    storage = np.result_type(*(value.data.dtype for value in values))
    data = np.asarray(combine(*(value.data.astype(storage, copy=False) for value in values)), storage)
    if all(value.error is None for value in values):
        return Val(values[0].dtype, data)
    errors = (np.zeros(value.shape) if value.error is None else value.error for value in values)
    return Val(values[0].dtype, data, np.asarray(combine(*errors)))


def where(condition: Any, yes: Val, no: Val | float) -> Val:
    return combined(lambda a, b: np.where(condition, a, b), yes, filler(yes, no))


def filler(like: Val, value: Val | Any = None) -> Val:
    """An exact 0-D value of the same type; zero, false or the empty string by default."""
    if isinstance(value, Val):
        return value
    return Val.of(like.dtype, ("" if like.dtype is dtypes.STRING else 0) if value is None else value)


def concatenate(values: Sequence[Val], axis: int = 0) -> Val:
    return combined(lambda *arrays: np.concatenate(arrays, axis), *values)


def stack(values: Sequence[Val], axis: int = 0) -> Val:
    return combined(lambda *arrays: np.stack(arrays, axis), *values)
