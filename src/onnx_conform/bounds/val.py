"""A tensor inside the oracle: its true value, and how far from it a sound backend may be.

Arithmetic on these carries the bound along, so a formula written once gives both. An element that is *unknown* may be
anything, NaN included, and makes whatever is computed from it unknown.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from onnx_conform.bounds import arithmetic, formats, precise, values_only
from onnx_conform.bounds.arrays import every, filled, finite, some, spread_to, where_some
from onnx_conform.support.caching import cached_property
from onnx_conform.support.unchanging import unchanging
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, Tensor

DIVISION_ULPS = 3
# The ends of an unknown integer. No arithmetic on 64-bit ones brings them back inside a type's range.
BOUNDLESS, _STILL_BOUNDLESS = 2**400, 2**200
_LEAST_FLOAT64 = 5e-324
_CONVERTED_AT_ONCE = 1 << 16  # elements


class Undecided(Exception):
    """A value that must be certain, such as a shape or a condition, has more than one permitted answer."""


@unchanging
class Val:
    dtype: DType
    data: Array  # Python ints for integers; float64 or mpmath for floats
    error: Array | None = None  # None where no arithmetic was done. Integers and booleans have `ends` instead
    # The lowest and highest answer. A float that has an `error` too is inside both, and may ignore these.
    ends: tuple[Array, Array] | None = None
    may_be_nan: Array | None = None  # where NaN is permitted besides
    either_zero: Array | None = None  # where a zero may have either sign; by default, wherever there is an `error`
    is_sample: bool = False  # random draws: `ends` bound each row once it is sorted
    source: Tensor | None = None  # the very bits, for a value that came from outside

    @classmethod
    def of(cls, dtype: DType, numbers: Any) -> "Val":
        """Exact values: the numbers, rounded to the type."""
        if dtype.is_float:
            return cls(dtype, formats.round_to(dtype, np.asarray(numbers, np.float64)))
        if dtype.is_integer:
            return cls(dtype, _python_integers(numbers))
        return cls(dtype, np.asarray(numbers, dtype.storage))

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> "Val":
        if tensor.data.size > _CONVERTED_AT_ONCE:
            return _Stored.of_tensor(tensor)
        return cls(tensor.dtype, _data_of(tensor), source=tensor)

    def to_tensor(self) -> Tensor:
        if self.source:
            return self.source
        if self.dtype.is_float and not self.is_verbatim:
            return formats.nearest(self.dtype, self.floats)
        return formats.encode(self.dtype, self.floats if self.dtype.is_float else self.data)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def size(self) -> int:
        return self.data.size

    @property
    def is_stored(self) -> bool:
        """Whether it is still only its `source`, which takes a fraction of the memory."""
        return False

    @property
    def is_verbatim(self) -> bool:
        """Whether it has no bound at all, not even one of zero width, like an input or a moved input."""
        return self.error is None and self.ends is None

    @cached_property
    def floats(self) -> Array:
        numbers = self.source.numbers() if self.source and self.dtype.is_integer else self.data  # not Python's ints
        return numbers.astype(np.float64, copy=False)

    @cached_property
    def operand(self) -> Array:
        """The data in a form whose arithmetic is more precise than the type's."""
        return precise.lift(self.data) if self.dtype is dtypes.F64 else self.data

    @cached_property
    def _magnitude(self) -> Array:
        return np.abs(self.floats)

    @cached_property
    def is_in_range(self) -> bool:
        """Whether a float is finite and cannot have overflowed. Most are, and then need less care."""
        if self.ends is not None or not self.dtype.is_float:
            return False
        reach = self._magnitude if self.error is None else self._magnitude + self.error
        return every(reach <= formats.largest(self.dtype))

    @cached_property
    def has_subnormals(self) -> bool:
        is_tiny = self._magnitude < formats.smallest_normal(self.dtype)
        return some(is_tiny) and some(is_tiny & (self.floats != 0))

    @cached_property
    def _radius(self) -> Array:
        """The error of a float, which may have been flushed to zero."""
        if self.error is None:
            return np.zeros(self.shape)
        magnitude = self._magnitude
        may_be_flushed = magnitude - self.error < formats.smallest_normal(self.dtype)
        if formats.is_flushable(self.dtype) and some(may_be_flushed):
            return np.where(may_be_flushed, np.maximum(self.error, magnitude), self.error)
        return spread_to(self.error, may_be_flushed.shape)

    @cached_property
    def spread(self) -> Array:
        """How far off the next step may meet it. Infinite where it may have overflowed, or is unknown."""
        if values_only.is_in_force() and self.ends is None:
            return filled(self.shape, 0.0)
        if self.error is None:
            return self._reach_of(*self.ends) if self.ends else np.zeros(self.shape)
        if not self.dtype.is_float:
            return self.error
        if self.is_in_range:
            return self._radius
        magnitude = self._magnitude
        may_overflow = np.isfinite(magnitude) & (magnitude + self.error > formats.largest(self.dtype))
        return np.where(may_overflow, np.inf, self._radius)

    def _reach_of(self, low: Array, high: Array) -> Array:
        """The distance from the true value to the further of these ends."""
        low, high, centre = (_flat_numbers(end) for end in (low, high, self.data))
        if self.dtype.is_integer and self.dtype.bits <= 16:  # as exact, and far faster
            low, high, centre = (end.astype(np.float64) for end in (low, high, centre))
        reach = np.where(low < high, np.maximum(high - centre, centre - low), 0).astype(float).reshape(self.shape)
        reach = np.where(np.isnan(reach), np.inf, reach)  # from an infinite value to an infinite end
        return np.where(reach < _STILL_BOUNDLESS, reach, np.inf) if self.dtype.is_integer else reach

    @property
    def finite_size(self) -> Array:
        """The largest magnitude that a float may have, where NaN and infinities count as 0."""
        magnitude = self._magnitude
        return (magnitude if self.is_in_range else np.where(np.isfinite(magnitude), magnitude, 0)) + self.spread

    @cached_property
    def low(self) -> Array:
        return self._end(is_high=False)

    @cached_property
    def high(self) -> Array:
        return self._end(is_high=True)

    def _end(self, is_high: bool) -> Array:
        if self.error is None or not self.dtype.is_float:
            if self.ends:
                return self.ends[is_high]
            return self.floats if self.dtype.is_float else self.data
        if self.is_in_range:
            return np.asarray(self.floats + self._radius if is_high else self.floats - self._radius)
        side, inner = (1, np.minimum) if is_high else (-1, np.maximum)
        end = np.where(np.isinf(self.error), side * np.inf, self.floats + side * self._radius)
        end = np.where(side * end > formats.largest(self.dtype), side * np.inf, end)
        return np.asarray(inner(end, self.ends[is_high])) if self.ends else end

    @cached_property
    def unknown(self) -> Array:
        if self.is_verbatim or (self.dtype.is_float and self.is_in_range):
            return np.zeros(self.shape, bool)
        if self.dtype.is_float:
            return np.asarray((self.low == -np.inf) & (self.high == np.inf))
        return np.asarray(self.spread > 0 if self.dtype is dtypes.BOOL else np.isinf(self.spread))

    @cached_property
    def is_exact(self) -> bool:
        return self.may_be_nan is None and (self.is_verbatim or not some(self.spread))

    @property
    def zero_sign_is_open(self) -> Array:
        return filled(self.shape, self.error is not None) if self.either_zero is None else self.either_zero

    @property
    def signed_zeros(self) -> Array:
        """The elements that are zeros with a settled sign."""
        return np.asarray((self.floats == 0) & ~self.zero_sign_is_open)

    def certain(self) -> "Val":
        if not self.is_exact:
            raise Undecided
        return self

    def nominal(self) -> "Val":
        """Just the true value, as the type holds it."""
        return self if self.is_exact else Val.from_tensor(self.to_tensor())

    def rounded(self) -> "Val":
        """The value as it is stored between two nodes. The bound still covers keeping more digits, or range."""
        if not self.dtype.is_float or self.is_verbatim:
            return self
        nearest, ends = formats.round_to(self.dtype, self.floats), self.ends
        if values_only.is_in_force():
            return replace(self, data=nearest)
        error = self.spread + np.abs(np.asarray(self.data - nearest, np.float64))
        if self.is_in_range:
            return Val(self.dtype, nearest, np.asarray(error), None, self.may_be_nan, self.zero_sign_is_open)
        error = np.where(np.isfinite(self.floats), error, self.spread)
        if self.error is None and ends and formats.is_flushable(self.dtype):
            ends = reaching_zero(self.dtype, *ends)
        elif self.error is not None and (ends or some(np.isinf(error))):  # an overflow leaves one end standing
            low = np.minimum(formats.to_grid(self.dtype, self.low, np.floor), nearest)
            high = np.maximum(formats.to_grid(self.dtype, self.high, np.ceil), nearest)
            ends = np.where(np.isinf(self.low), self.low, low), np.where(np.isinf(self.high), self.high, high)
        return Val(self.dtype, nearest, error, ends, self.may_be_nan, self.zero_sign_is_open)

    def to(self, dtype: DType) -> "Val":
        """The same number, worked on in another float type from here on."""
        dtype = arithmetic.working(dtype) if self.dtype.is_float else dtype
        if dtype is self.dtype:
            return self
        result = computed(dtype, self.floats, self.spread, exact_if_possible=True)
        return _bounded_on_one_side(result, self.low, self.high) if self.dtype.is_float and self.ends else result

    def integers(self) -> list[int]:
        return [int(item) for item in self.certain().data.flat]

    def integer_array(self) -> Array:
        """The values as int64, in their shape. Like `integers` and `item`, it raises `Undecided` if one is in doubt."""
        return self.certain().data.astype(np.int64)

    def item(self) -> Any:
        return self.certain().data.item()

    def moved(self, move: Callable[[Array], Any]) -> "Val":
        """The result of a numpy function that only rearranges elements."""
        return combined(move, self)

    def __getitem__(self, index: Any) -> "Val":
        return self.moved(lambda array: array[index])

    def reshape(self, *shape: int) -> "Val":
        return self.moved(lambda array: array.reshape(shape))

    @property
    def first_floats(self) -> Array:
        """A few, which rule most tensors out of a test before all are read."""
        return self.moved(lambda array: array.flat[:8]).floats if self.is_stored else self.floats.flat[:8]

    def transpose(self, *order: int) -> "Val":
        return self.moved(lambda array: array.transpose(order or None))

    def like(self, other: "Val | float") -> "Val":
        """A constant in this type. A backend may round it to the type, or keep more digits."""
        if isinstance(other, Val):
            return other
        if not self.dtype.is_float:
            return Val.of(self.dtype, other)
        is_shared = type(other) in (int, float) and other and not values_only.is_in_force()  # 0 is equal to -0
        return (_shared_constant if is_shared else _constant)(self.dtype, other)

    def __neg__(self) -> "Val":
        ends = self.ends and (self._as_array(-self.ends[1]), self._as_array(-self.ends[0]))
        return Val(self.dtype, self._as_array(-(self.data if self.error is None else self.operand)), self.error, ends)

    def __abs__(self) -> "Val":
        data = self._as_array(np.abs(self.data))
        if self.dtype.is_float or not self.ends:
            return Val(self.dtype, data, self.error)
        return among(self.dtype, data, np.where(self.may_be_zero, 0, data), abs(self.low), abs(self.high))

    def __add__(self, other: "Val | float") -> "Val":
        other = self.like(other)
        data = self.operand + other.operand
        if not self.dtype.is_float:
            corners = (self.low + other.low, self.high + other.high) if self.ends or other.ends else ()
            return among(self.dtype, data, *corners)
        result = computed(self.dtype, np.asarray(data), self.spread + other.spread, exact_if_possible=True)
        if self.ends or other.ends:
            return _bounded_on_one_side(result, self.low + other.low, self.high + other.high)
        return result

    def __sub__(self, other: "Val | float") -> "Val":
        other = self.like(other)
        if self.ends or other.ends or not self.dtype.is_float:
            return self + -other
        data = np.asarray(self.operand - other.operand)
        return computed(self.dtype, data, self.spread + other.spread, exact_if_possible=True)

    def __rsub__(self, other: float) -> "Val":
        return -self + other

    def __mul__(self, other: "Val | float") -> "Val":
        other = self.like(other)
        data = self.operand * other.operand
        if not self.dtype.is_float:
            return among(self.dtype, data, *_corners(np.multiply, self, other))
        carried = product_error(np.multiply, self, other)
        is_plain = values_only.is_in_force() or (self.is_exact and other.is_exact)
        if not (is_plain or (self.is_in_range and other.is_in_range)):
            is_open = (np.isinf(self.floats) & other.may_be_zero) | (np.isinf(other.floats) & self.may_be_zero)
            carried = np.where(is_open, np.inf, carried)
        return computed(self.dtype, np.asarray(data), carried, exact_if_possible=True)

    __radd__, __rmul__ = __add__, __mul__

    @property
    def may_be_zero(self) -> Array:
        """The elements that may be zero, and may be something else."""
        return np.asarray((self.low <= 0) & (self.high >= 0) & (self.spread > 0))

    def __truediv__(self, other: "Val | float") -> "Val":
        """An integer divisor must not be zero, nor be able to."""
        other = self.like(other)
        if not self.dtype.is_float:
            return among(
                self.dtype, _truncated_quotient(self.data, other.data), *_corners(_truncated_quotient, self, other)
            )
        data = precise.evaluate(lambda m, a, b: a / b, self.operand, other.operand)
        if values_only.is_in_force():
            return unbounded(self.dtype, data)
        size = np.abs(self.floats / other.floats)
        least_divisor = other._magnitude - other.spread
        carried = (self.spread + size * other.spread) / least_divisor
        # Times a flushed reciprocal it is zero, as a subnormal quotient may be anyway.
        may_vanish = ~formats.has_normal_reciprocal(self.dtype, other._magnitude + other.spread)
        if some(may_vanish):
            carried = carried + np.where(may_vanish & (size >= formats.smallest_normal(self.dtype)), size, 0)
        is_open = np.isinf(self.spread + other.spread)
        if not (other.is_in_range and every(least_divisor > 0)):
            by_zero = (other.floats == 0) & (self.may_be_zero | (other.zero_sign_is_open & np.isinf(self.floats / 0)))
            is_open, carried = is_open | other.may_be_zero | by_zero, np.where(other.floats == 0, 0, carried)
        carried = where_some(is_open, np.inf, carried)
        return computed(self.dtype, data, carried, DIVISION_ULPS)

    def __rtruediv__(self, other: float) -> "Val":
        return self.like(other) / self

    def _as_array(self, data: Any) -> Array:
        """numpy unwraps a 0-D result."""
        return np.asarray(data, object if self.dtype.is_integer else None)


class _Stored(Val):
    """A large tensor, which is converted only once something computes on it. Much of a table is never read."""

    _errors: Array | None = None  # in float32, if it is the result of a node

    @classmethod
    def of_tensor(cls, tensor: Tensor, errors: Array | None = None) -> Val:
        stored = object.__new__(cls)
        vars(stored).update(dtype=tensor.dtype, source=tensor, _errors=errors)
        return stored

    @cached_property
    def data(self) -> Array:
        return _data_of(self.to_tensor())

    @cached_property
    def error(self) -> Array | None:
        return None if self._errors is None else self._errors.astype(np.float64)

    @property
    def is_stored(self) -> bool:
        return "data" not in vars(self)

    @property
    def is_verbatim(self) -> bool:
        return self._errors is None if self.is_stored else super().is_verbatim

    @property
    def shape(self) -> tuple[int, ...]:
        return self.to_tensor().shape if self.is_stored else self.data.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def rounded(self) -> Val:
        return self if self.is_stored else super().rounded()

    def moved(self, move: Callable[[Array], Any]) -> Val:
        if not self.is_stored:
            return super().moved(move)
        bits = self.to_tensor().data
        tensor = Tensor(self.dtype, np.asarray(move(bits), bits.dtype))
        return (
            Val.from_tensor(tensor) if self._errors is None else self.of_tensor(tensor, np.asarray(move(self._errors)))
        )


def compactly_joined(parts: Iterable[Val], axis: int) -> Val:
    """Concatenate parts that have no `ends`. The result is as between two nodes, in a few bytes an element."""
    tensors, errors = list[Tensor](), list[Array]()
    for part in parts:
        tensors.append(part.to_tensor())
        if not values_only.is_in_force():
            error = part.rounded().spread.astype(np.float32)
            errors.append(np.where(error > 0, np.nextafter(error, np.float32(np.inf)), error))
    whole = Tensor(tensors[0].dtype, np.concatenate([each.data for each in tensors], axis))
    return _Stored.of_tensor(whole, np.concatenate(errors, axis) if errors else None)


def _data_of(tensor: Tensor) -> Array:
    numbers = tensor.numbers()
    return numbers.astype(object) if tensor.dtype.is_integer else numbers


@dataclass(frozen=True, eq=False)
class ValMap:
    keys: Tensor
    values: Val


Item: TypeAlias = "Val | ValMap | list[Item] | None"
_to_int = np.frompyfunc(int, 1, 1)
_truncated_quotient = np.frompyfunc(lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1), 2, 1)


def _constant(dtype: DType, number: Any) -> Val:
    return computed(dtype, np.asarray(number, np.float64), np.zeros(()), exact_if_possible=True)


@lru_cache(maxsize=1024)
def _shared_constant(dtype: DType, number: float) -> Val:
    constant = _constant(dtype, number)
    constant.spread  # noqa: B018  # now, since a walk without bounds would leave it at 0 for all others
    return constant


def among(dtype: DType, data: Any, *others: Any) -> Val:
    """Exact values of the type: `data`, but anything from the least to the greatest of them all is permitted."""
    storage = object if dtype.is_integer else bool if dtype is dtypes.BOOL else None
    data = np.asarray(data, storage)
    if not others:
        return Val(dtype, data)
    candidates = np.stack(np.broadcast_arrays(data, *(np.asarray(other, storage) for other in others)))
    low, high = (np.asarray(pick(candidates, axis=0), storage) for pick in (np.min, np.max))
    return Val(dtype, data, ends=(low, high) if some(low < high) else None)


def _flat_numbers(array: Array) -> Array:
    """Flat, because numpy unwraps a 0-D result, and then cannot take an integer of over 64 bits."""
    return (array.astype(int) if array.dtype == bool else array).ravel()


def _corners(combine: Callable[[Array, Array], Any], a: Val, b: Val) -> list[Any]:
    return [combine(x, y) for x in (a.low, a.high) for y in (b.low, b.high)] if a.ends or b.ends else []


def reaching_zero(dtype: DType, low: Array, high: Array) -> tuple[Array, Array]:
    """An end that is subnormal moves on to zero, to which it may be flushed."""
    tiny = formats.smallest_normal(dtype)
    return np.where((low > 0) & (low < tiny), 0.0, low), np.where((high < 0) & (high > -tiny), 0.0, high)


def _bounded_on_one_side(result: Val, low: Array, high: Array) -> Val:
    """Keep what is known of a sum or a cast of something that may have overflowed, as an attention mask does."""
    dtype, top = result.dtype, formats.largest(result.dtype)
    is_known = np.isinf(result.spread) & ((high < 0) | (low > 0)) & (low <= high)
    low, high = np.minimum(low, top), np.maximum(high, -top)
    low, high = reaching_zero(dtype, low - formats.step(dtype, low), high + formats.step(dtype, high))
    return replace(result, ends=(np.where(is_known, low, -np.inf), np.where(is_known, high, np.inf)))


def unbounded(dtype: DType, data: Any) -> Val:
    """A computed float where `values_only` is in force."""
    data = np.asarray(data)
    return Val(dtype, data if data.dtype == object else data.astype(np.float64, copy=False), filled(data.shape, 0.0))


def computed(dtype: DType, data: Array, carried: Any, ulps: Any = 1, exact_if_possible: bool = False) -> Val:
    """The result of one step that errs by `ulps`, on top of the error `carried` in from its operands."""
    if values_only.is_in_force() and data.dtype != object:
        return unbounded(dtype, data)
    floats = data.astype(np.float64, copy=False)
    is_finite = np.isfinite(floats)
    is_all_finite = every(is_finite)
    if some(is_nan := np.isnan(carried)):
        carried = np.where(is_nan, np.where(is_finite, np.inf, 0), carried)
    if data.dtype == object and not is_all_finite:  # past float64's own range, from where an error may bring it back
        carried = np.where(np.isinf(floats) & (data != floats) & (carried > 0), np.inf, carried)
    may_be_exact = exact_if_possible and some(carries_none := carried == 0)
    is_exact: Any = may_be_exact and carries_none & (formats.round_to(dtype, floats) == data)
    if (may_be_exact and every(is_exact)) or (type(ulps) is int and ulps == 0):
        own = np.zeros(floats.shape)
    else:
        own = formats.step(dtype, np.abs(floats) + carried)
        own = own if type(ulps) is int and ulps == 1 else ulps * own
        own = where_some(is_exact, 0, own) if may_be_exact else own
    if is_all_finite:
        result = Val(dtype, data, np.asarray(carried + own))
        object.__setattr__(result, "floats", floats)  # which take long to get from mpmath's numbers
        return result
    return Val(dtype, np.where(is_finite, data, floats), np.where(is_finite | np.isinf(carried), carried + own, 0))


def widened(x: Val, slack: Any) -> Val:
    """The same floats, each of which may be further off by `slack`."""
    if values_only.is_in_force() or not some(slack):
        return x
    slack = np.where(np.isfinite(x.floats), slack, 0)
    ends = x.ends and (np.asarray(x.ends[0] - slack), np.asarray(x.ends[1] + slack))
    return replace(x, error=np.asarray((x.spread if x.error is None else x.error) + slack), ends=ends)


def _python_integers(numbers: Any) -> Array:
    kind = numbers.dtype.kind if isinstance(numbers, np.ndarray) else None
    if kind in ("i", "u"):
        return np.asarray(numbers.astype(object))
    if kind == "f" and numbers.dtype == np.float64 and every(np.abs(numbers) < 2.0**63):
        return np.asarray(numbers.astype(np.int64).astype(object))
    return np.asarray(_to_int(np.asarray(numbers, object)), object)


def product_error(multiply: Callable[[Array, Array], Any], a: Val, b: Val) -> Array:
    """What the operands' errors become in a product, or in any other bilinear function."""
    if values_only.is_in_force() or (a.is_exact and b.is_exact):
        return np.zeros(())
    # No size is 0, so that an infinite spread stays infinite in the product.
    size_a, size_b = (np.maximum(finite(x._magnitude, 1), _LEAST_FLOAT64) for x in (a, b))
    error = np.asarray(multiply(a.spread, size_b) + multiply(size_a + a.spread, b.spread))
    return where_some(np.isnan(error), np.inf, error)


def combined(combine: Callable[..., Any], *values: Val) -> Val:
    """The result of a numpy function that picks its elements from those of several tensors."""
    dtype, storage = values[0].dtype, values[0].data.dtype
    has_error = has_ends = has_nan = has_either_zero = False
    for x in values:
        storage = storage if x.data.dtype is storage else np.result_type(storage, x.data.dtype)
        has_error |= x.error is not None
        has_ends |= x.ends is not None
        has_nan |= x.may_be_nan is not None
        has_either_zero |= x.either_zero is not None

    def picked(kind: Any, parts: list[Array]) -> Array:
        return np.asarray(combine(*[part.astype(kind, copy=False) for part in parts]), kind)

    error = ends = may_be_nan = either_zero = None
    if has_error or (dtype.is_float and has_ends):
        error = picked(float, [x.spread if x.error is None else x.error for x in values])
    if has_ends:
        kind = float if dtype.is_float else storage
        ends = picked(kind, [x.low for x in values]), picked(kind, [x.high for x in values])
    if has_nan:
        may_be_nan = picked(bool, [np.zeros(x.shape) if x.may_be_nan is None else x.may_be_nan for x in values])
        may_be_nan = may_be_nan if some(may_be_nan) else None
    if error is not None or has_either_zero:
        either_zero = picked(bool, [x.zero_sign_is_open for x in values])
    return Val(dtype, picked(storage, [x.data for x in values]), error, ends, may_be_nan, either_zero)


def where(condition: Any, yes: Val, no: Val | float) -> Val:
    return combined(lambda a, b: np.where(condition, a, b), yes, filler(yes, no))


def filler(like: Val, value: Val | Any = None) -> Val:
    """An exact 0-D value of the same type; zero, false or the empty string by default. float8e8m0 has no zero."""
    if isinstance(value, Val):
        return value
    return Val.of(like.dtype, {dtypes.STRING: "", dtypes.E8M0: np.nan}.get(like.dtype, 0) if value is None else value)


def concatenate(values: Sequence[Val], axis: int = 0) -> Val:
    return combined(lambda *arrays: np.concatenate(arrays, axis), *values)


def stack(values: Sequence[Val], axis: int = 0) -> Val:
    return combined(lambda *arrays: np.stack(arrays, axis), *values)


Axes = int | Sequence[int] | None


def normalised_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    """The axes, counted from the front."""
    listed = range(rank) if axes is None else [axes] if isinstance(axes, int) else axes
    if any(not -rank <= axis < rank for axis in listed):
        raise ValueError(f"axes {list(listed)} are outside a tensor of rank {rank}")
    return tuple(axis % rank for axis in listed)
