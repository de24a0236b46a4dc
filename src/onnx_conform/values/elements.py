"""Which elements of a tensor pass. A large one is judged in parts, so that it costs little more than its own size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx_conform.values import dtypes
from onnx_conform.values.checks import KINDS, Allowance, Kind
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
from onnx_conform.values.tensors import Array, Tensor

_PART = 1 << 15  # elements, whose working copies stay in the cache


@dataclass
class Misses:
    """The elements that fail. Those that bind hide those that only differ from one reading of the spec."""

    bind: bool
    mask: Array  # flat
    kind: Kind = "sign of zero"  # the gravest
    worst_at: int = 0  # among those of that kind
    worst_error: float = -1
    are_slight: bool = True  # inside upstream's default tolerance
    are_in_bound: bool = True  # inside the case's wider bound

    def add(self, start: int, bad: Array, wanted: Array, gotten: Array, error: Array, expected: Expected) -> None:
        assert isinstance(expected.value, Tensor)
        dtype = expected.value.dtype
        self.mask[start : start + len(bad)] = bad
        self.are_slight &= expected.check.rule == "interval" and dtype.is_float
        if self.are_slight:
            rtol = BF16_RTOL if dtype is dtypes.BF16 else UPSTREAM_RTOL
            self.are_slight = bool((within(wanted, gotten, rtol, UPSTREAM_ATOL) & (wanted != gotten))[bad].all())
        if self.are_in_bound and expected.check.leeway is not None:
            self.are_in_bound = bool(
                np.all(np.abs(np.float64(gotten) - np.float64(wanted))[bad] <= expected.check.leeway)
            )
        elif self.are_in_bound:
            self.are_in_bound = expected.bound is not None and bool(inside(expected.bound, wanted, gotten)[bad].all())
        kind, of_that_kind = _gravest_kind(dtype, wanted, gotten, bad)
        errors = np.where(of_that_kind, np.where(np.isnan(error), np.inf, error), -1)
        at = int(np.argmax(errors))
        if (-KINDS.index(kind), errors[at]) > (-KINDS.index(self.kind), self.worst_error):
            self.kind, self.worst_at, self.worst_error = kind, start + at, float(errors[at])


def missed_elements(expected: Expected, got: Tensor, allowance: Allowance | None) -> tuple[Misses | None, float | None]:
    """The misses, and the largest finite error as a fraction of its bound. `got` has the right type and shape."""
    misses, worst, check = None, None, expected.check
    for start, want, part, actual in _unequal_parts(expected, got):
        wanted, gotten = want.numbers().ravel(), actual.numbers().ravel()
        flags = part.interval.flags.ravel() if part.interval else np.zeros((), np.uint8)
        binds = flags & UNCHECKED == 0
        with np.errstate(all="ignore"):
            good, error = _judge(wanted, gotten, part, allowance)
            if wanted.dtype.kind in "fc" and check.rule in ("tolerance", "interval") and not check.basis:
                worst = max(worst or 0.0, float(error[np.isfinite(error) & binds].max(initial=0)))
            if good.all():
                continue
            bind = bool((bad := ~good & binds).any())
            if not bind and ((misses and misses.bind) or not (bad := ~good & (flags & ONE_READING != 0)).any()):
                continue
            if misses is None or bind > misses.bind:
                misses = Misses(bind, np.zeros(got.data.size, bool))
            misses.add(start, bad, wanted, gotten, error, part)
    return misses, worst


def _unequal_parts(expected: Expected, got: Tensor) -> Iterator[tuple[int, Tensor, Expected, Tensor]]:
    """Where each starts, its expected tensor and all that goes with that, and the actual one."""
    want = expected.value
    assert isinstance(want, Tensor)
    for start in range(0, got.data.size, _PART):
        wanted, actual = _part(want, start), _part(got, start)
        if want.dtype is dtypes.STRING or wanted.data.tobytes() != actual.data.tobytes():
            intervals = (each and _part_of_interval(each, start) for each in (expected.interval, expected.bound))
            yield start, wanted, Expected(wanted, expected.check, *intervals), actual


def _part(tensor: Tensor, start: int) -> Tensor:
    return tensor if tensor.data.size <= _PART else Tensor(tensor.dtype, _flat(tensor.data, start))


def _part_of_interval(interval: Interval, start: int) -> Interval:
    return Interval(_part(interval.low, start), _part(interval.high, start), _flat(interval.flags, start))


def _flat(array: Array, start: int) -> Array:
    """reshape() would copy all of an array that is not contiguous."""
    return (array.reshape(-1) if array.flags.c_contiguous else array.flat)[start : start + _PART]


def _judge(wanted: Array, gotten: Array, expected: Expected, allowance: Allowance | None) -> tuple[Array, Array]:
    if wanted.dtype.kind in "fc":
        good, error = _judge_floats(wanted, gotten, expected)
        return good | within(wanted, gotten, allowance.rtol, allowance.atol) if allowance else good, error
    good, error = _judge_exact(wanted, gotten)
    return good | inside(expected.interval, wanted, gotten) if expected.interval else good, error


def _judge_exact(wanted: Array, gotten: Array) -> tuple[Array, Array]:
    if wanted.dtype.kind == "b":
        wanted, gotten = wanted.view(np.uint8) != 0, gotten.view(np.uint8) != 0
    good = np.asarray(wanted == gotten)
    if wanted.dtype.kind not in "iu":
        return good, np.ones(good.shape)
    return good, np.abs(wanted.astype(np.float64) - gotten.astype(np.float64))


def _judge_floats(wanted: Array, gotten: Array, expected: Expected) -> tuple[Array, Array]:
    """Which elements pass, and each error: as a fraction of its bound where there is one."""
    if expected.interval:
        return _judge_interval(wanted, gotten, expected.interval)
    check, distance = expected.check, np.abs(gotten - wanted)
    if check.rule == "tolerance":
        rtol, atol = check.rtol or 0.0, check.atol or 0.0
        return within(wanted, gotten, rtol, atol), distance / (atol + rtol * np.abs(wanted))
    return _same(wanted, gotten, signed_zero=check.rule == "bits"), distance


def _judge_interval(wanted: Array, gotten: Array, interval: Interval) -> tuple[Array, Array]:
    low, high = interval.low.numbers().ravel(), interval.high.numbers().ravel()
    is_between = (low <= gotten) & (gotten <= high)
    error = np.abs(gotten - wanted)
    error[~is_between & (gotten == 0)] = 0
    error /= np.where(gotten > wanted, high - wanted, wanted - low)
    return _with_flags(is_between, interval, wanted, gotten), error


def inside(interval: Interval, wanted: Array, gotten: Array) -> Array:
    """Which of the flat numbers are inside. Whether an element is checked at all is left to the caller."""
    is_between = (interval.low.numbers().ravel() <= gotten) & (gotten <= interval.high.numbers().ravel())
    return _with_flags(np.asarray(is_between), interval, wanted, gotten)


def _with_flags(good: Array, interval: Interval, wanted: Array, gotten: Array) -> Array:
    flags = interval.flags.ravel()
    if interval.low.dtype.is_float and flags.any():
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
    """The gravest kind of mismatch, and the bad elements that are of that kind."""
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
