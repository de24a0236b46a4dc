"""Judge a backend's outputs: count, kind, length, type and shape first, then every element."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from onnx_conform.support.text import plural
from onnx_conform.values import dtypes
from onnx_conform.values.checks import KINDS, Allowance, Doubt, Kind
from onnx_conform.values.expected import (
    BF16_RTOL,
    NAN_ACCEPTED,
    ONE_READING,
    UNCHECKED,
    UPSTREAM_ATOL,
    UPSTREAM_RTOL,
    ZERO_ACCEPTED,
    ZERO_SIGN_CHECKED,
    Expected,
    Interval,
)
from onnx_conform.values.tensors import Array, Tensor, Value, converted, describe_value, format_element


@dataclass(frozen=True)
class Mismatch:
    kind: Kind
    message: str
    name: str = ""
    expected: Value = None
    actual: Value = None
    rule: str | None = None
    bad: Array | None = None  # flat; None where it is the structure that is wrong
    worst_at: int = 0
    is_slight: bool = False  # inside upstream's default tolerance
    is_in_bound: bool = False  # outside a given tolerance, but inside our own bound
    is_advisory: bool = False  # in an element or output that does not bind
    doubt: Doubt | None = None  # why it does not, if the case does not say
    has_right_values: bool | None = None  # where only the type is amiss

    @property
    def worst_index(self) -> tuple[int, ...]:
        if self.bad is None or not isinstance(self.expected, Tensor):
            return ()
        return tuple(map(int, np.unravel_index(self.worst_at, self.expected.shape)))


@dataclass
class Comparison:
    mismatch: Mismatch | None = None
    worst: float | None = None  # the largest finite error, as a fraction of its bound

    def add(self, mismatch: Mismatch) -> None:
        """Keep the gravest: structure, then values, then slight errors, then what does not bind."""
        if self.mismatch is None or _gravity(mismatch) > _gravity(self.mismatch):
            self.mismatch = mismatch

    def merge(self, other: "Comparison") -> None:
        self.worst = max(filter(None, (self.worst, other.worst)), default=None)
        if other.mismatch:
            self.add(other.mismatch)


def _gravity(mismatch: Mismatch) -> tuple[bool, bool, int]:
    return not mismatch.is_advisory, not (mismatch.is_slight or mismatch.is_in_bound), -KINDS.index(mismatch.kind)


def compare(
    names: list[str], expected: list[Expected], actual: list[Value], allowance: Allowance | None = None
) -> Comparison:
    comparison = Comparison()
    if len(actual) != len(expected):
        comparison.add(Mismatch("count", f"expected {plural(len(expected), 'output')}, got {len(actual)}"))
        return comparison
    for name, want, got in zip(names, expected, actual):
        for pair in _pairs(name, want.value, got):
            if isinstance(pair, Mismatch):
                pair = _with_its_values(pair, want, allowance) if pair.kind == "dtype" else pair
                comparison.add(replace(pair, is_advisory=want.check.basis == "disputed"))
            else:
                _compare_elements(*pair, want, allowance, comparison)
    return comparison


def _pairs(name: str, want: Value, got: Value) -> Iterator[Mismatch | tuple[str, Tensor, Tensor]]:
    def mismatch(kind: Kind, message: str) -> Mismatch:
        return Mismatch(kind, f"{name}: {message}", name, want, got)

    if type(want) is not type(got):
        yield mismatch("kind", f"expected {describe_value(want)}, got {describe_value(got)}")
    elif isinstance(want, list) and isinstance(got, list):
        if len(want) != len(got):
            yield mismatch("length", f"expected {describe_value(want)}, got {describe_value(got)}")
        else:
            for position, items in enumerate(zip(want, got)):
                yield from _pairs(f"{name}[{position}]", *items)
    elif isinstance(want, Tensor) and isinstance(got, Tensor):
        if want.dtype is not got.dtype:
            yield mismatch("dtype", f"expected type {want.dtype.name}, got {got.dtype.name}")
        elif want.shape != got.shape:
            yield mismatch("shape", f"expected {_shape(want)}, got {_shape(got)}")
        else:
            yield name, want, got


def _with_its_values(mismatch: Mismatch, expected: Expected, allowance: Allowance | None) -> Mismatch:
    """Whether a tensor of the wrong type would have passed in the right one."""
    want, got = mismatch.expected, mismatch.actual
    assert isinstance(want, Tensor) and isinstance(got, Tensor)
    if want.shape != got.shape:
        return replace(mismatch, message=f"{mismatch.message}; also expected {_shape(want)}, got {_shape(got)}")
    found, cause = Comparison(), f"{want.dtype.name} cannot hold them"
    if (retyped := converted(got, want.dtype)) is not None:
        _compare_elements("", want, retyped, expected, allowance, found)
        if found.mismatch is None or found.mismatch.is_advisory:
            return replace(mismatch, message=f"{mismatch.message}; its values are right", has_right_values=True)
        cause = found.mismatch.message.partition(": ")[2]
    return replace(mismatch, message=f"{mismatch.message}; its values are wrong too: {cause}", has_right_values=False)


def _shape(tensor: Tensor) -> str:
    return f"shape {list(tensor.shape)}" if tensor.shape else "a 0-D tensor"


def _compare_elements(
    name: str, want: Tensor, got: Tensor, expected: Expected, allowance: Allowance | None, into: Comparison
) -> None:
    dtype = want.dtype
    if expected.check.rule == "sorted" and got.shape:
        order = np.argsort(got.numbers(), axis=-1, kind="stable")
        name, got = f"{name}, sorted", Tensor(dtype, np.take_along_axis(got.data, order, -1))
    if dtype is not dtypes.STRING and want.data.tobytes() == got.data.tobytes():
        return
    wanted, gotten = want.numbers().ravel(), got.numbers().ravel()
    flags = expected.interval.flags.ravel() if expected.interval else np.zeros((), np.uint8)
    binds, is_slight = flags & UNCHECKED == 0, False
    with np.errstate(all="ignore"):
        if dtype.kind in ("float", "complex"):
            good, error = _judge_floats(wanted, gotten, expected)
            if allowance:
                good |= within(wanted, gotten, allowance.rtol, allowance.atol)
            if expected.check.rule in ("tolerance", "interval") and not expected.check.basis:
                into.worst = max(into.worst or 0.0, float(error[np.isfinite(error) & binds].max(initial=0)))
        else:
            good, error = _judge_exact(wanted, gotten)
            if expected.interval:
                good |= inside(expected.interval, wanted, gotten)
        bad = ~good & binds
        is_advisory = expected.check.basis is not None or not bad.any()
        if not bad.any() and not (bad := ~good & (flags & ONE_READING != 0)).any():
            return
        if expected.check.rule == "interval" and dtype.is_float:
            rtol = BF16_RTOL if dtype is dtypes.BF16 else UPSTREAM_RTOL
            near = within(wanted, gotten, rtol, UPSTREAM_ATOL) & (wanted != gotten)
            is_slight = bool(near[bad].all())
        is_in_bound = expected.bound is not None and bool(inside(expected.bound, wanted, gotten)[bad].all())
        kind, of_that_kind = _gravest_kind(dtype, wanted, gotten, bad)
        at = int(np.argmax(np.where(of_that_kind, np.where(np.isnan(error), np.inf, error), -1)))
    index = [int(coordinate) for coordinate in np.unravel_index(at, want.shape)]
    place = f"{bad.sum()} of {bad.size} elements differ; worst at {index}: " if want.shape else ""
    message = (
        f"{name}: {place}expected {format_element(dtype, wanted[at])}, "
        f"got {format_element(dtype, gotten[at])} ({_bound(want, wanted, at, expected)})"
    )
    if is_in_bound:
        is_given = expected.check.rule == "tolerance"
        message += ", though inside our own error bound" if is_given else ", though inside its wider bound"
    rule = expected.check.description
    into.add(Mismatch(kind, message, name, want, got, rule, bad, at, is_slight, is_in_bound, is_advisory))


def _judge_exact(wanted: Array, gotten: Array) -> tuple[Array, Array]:
    if wanted.dtype.kind == "b":
        wanted, gotten = wanted.view(np.uint8) != 0, gotten.view(np.uint8) != 0
    good = np.asarray(wanted == gotten)
    if wanted.dtype.kind not in "iu":
        return good, np.ones(good.shape)
    return good, np.abs(wanted.astype(np.float64) - gotten.astype(np.float64))


def _judge_floats(wanted: Array, gotten: Array, expected: Expected) -> tuple[Array, Array]:
    """Which elements pass, and each error: as a fraction of its bound where there is one."""
    check, distance = expected.check, np.abs(gotten - wanted)
    if expected.interval:
        return _judge_interval(wanted, gotten, expected.interval)
    if check.rule == "tolerance":
        rtol, atol = check.rtol or 0.0, check.atol or 0.0
        return within(wanted, gotten, rtol, atol), distance / (atol + rtol * np.abs(wanted))
    return _same(wanted, gotten, signed_zero=check.rule == "bits"), distance


def _judge_interval(wanted: Array, gotten: Array, interval: Interval) -> tuple[Array, Array]:
    low, high = interval.low.numbers().ravel(), interval.high.numbers().ravel()
    error = np.where(((low <= gotten) & (gotten <= high)) | (gotten != 0), np.abs(gotten - wanted), 0)
    error /= np.where(gotten > wanted, high - wanted, wanted - low)
    return inside(interval, wanted, gotten), error


def inside(interval: Interval, wanted: Array, gotten: Array) -> Array:
    """Of flat numbers. Whether an element is checked at all is left to the caller."""
    flags = interval.flags.ravel()
    good = np.asarray((interval.low.numbers().ravel() <= gotten) & (gotten <= interval.high.numbers().ravel()))
    if interval.low.dtype.is_float:
        good |= (flags & NAN_ACCEPTED != 0) & np.isnan(gotten)
        good |= (flags & ZERO_ACCEPTED != 0) & (gotten == 0)
        good &= ~((flags & ZERO_SIGN_CHECKED != 0) & (gotten == 0) & (np.signbit(gotten) != np.signbit(wanted)))
    return good


def _same(wanted: Array, gotten: Array, signed_zero: bool = False) -> Array:
    if wanted.dtype.kind == "c":
        parts = [_same(part(wanted), part(gotten), signed_zero) for part in (np.real, np.imag)]
        return np.asarray(parts[0] & parts[1])
    equal = wanted == gotten
    if signed_zero:
        equal &= np.signbit(wanted) == np.signbit(gotten)
    return np.asarray(equal | (np.isnan(wanted) & np.isnan(gotten)))


def within(wanted: Array, gotten: Array, rtol: float, atol: float) -> Array:
    """No tolerance makes a NaN or an infinity match anything but itself."""
    near = np.abs(gotten - wanted) <= atol + rtol * np.abs(wanted)
    return np.asarray((near & np.isfinite(wanted) & np.isfinite(gotten)) | _same(wanted, gotten))


def _gravest_kind(dtype: dtypes.DType, wanted: Array, gotten: Array, bad: Array) -> tuple[Kind, Array]:
    """And the bad elements that are of that kind."""
    if not dtype.is_float:
        return "value", bad
    tests: dict[Kind, Array] = {
        "NaN": np.isnan(wanted) | np.isnan(gotten),
        "infinity": np.isinf(wanted) | np.isinf(gotten),
        "value": wanted != gotten,
    }
    for kind, test in tests.items():
        if (found := bad & test).any():
            return kind, found
    return "sign of zero", bad


def _bound(want: Tensor, wanted: Array, at: int, expected: Expected) -> str:
    check, interval = expected.check, expected.interval
    if interval:
        low, high = (format_element(want.dtype, end.numbers().flat[at]) for end in (interval.low, interval.high))
        return "bound: exact" if low == high else f"bound: {low} to {high}"
    if check.rule == "tolerance" and want.dtype.kind in ("float", "complex") and np.isfinite(wanted[at]):
        return f"bound: +/-{(check.atol or 0.0) + (check.rtol or 0.0) * abs(wanted[at]):.3g}"
    return "bound: exact"
