"""Widen what a case expects to what a backend's declared arithmetic may give. The case's own rule still holds too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from onnx_conform.bounds import long_sums
from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import Answer, checks_nothing, expect
from onnx_conform.oracle.intervals import tolerated_ends, with_check
from onnx_conform.support import limits
from onnx_conform.support.text import one_line
from onnx_conform.values import dtypes, models
from onnx_conform.values.checks import Arithmetic, Basis, Check, Doubt
from onnx_conform.values.compare import compare
from onnx_conform.values.expected import (
    NAN_ACCEPTED,
    ONE_READING,
    UNCHECKED,
    ZERO_ACCEPTED,
    ZERO_SIGN_CHECKED,
    DataSet,
    Expected,
    Interval,
)
from onnx_conform.values.tensors import Array, Tensor, leaves

# Where no bound can be worked out, an error of this many roundings of the largest output is not held against a backend.
_GUESSED_ROUNDINGS = 16
_UNITS: dict[Arithmetic, float] = {
    "tf32": 2.0**-10,
    "f16": 2.0**-11,
    "bf16": 2.0**-8,
    "f16-as-bf16": 2.0**-8,
    "fast-math": 2.0**-11,
}
_EVERY_STEP_OF: dict[Arithmetic, tuple[str, ...]] = {
    "f16": ("f32",),
    "bf16": ("f32",),
    "f16-as-bf16": ("f16",),
    "fast-math": ("f32", "f16", "bf16"),
}


@dataclass(frozen=True)
class Relaxed:
    expected: Expected
    doubt: Doubt | None = None  # why the arithmetic leaves some of it open
    is_too_wide: bool = False  # a result outside it is wrong, but one inside is not shown to be right
    is_undefined: bool = False  # the arithmetic may give some node what the spec has no answer for


def relaxed(model: bytes, data_set: DataSet, arithmetic: Sequence[Arithmetic]) -> list[Relaxed]:
    with np.errstate(all="ignore"):
        try:
            parsed = _within_limits(model, data_set)
            plain = expect(parsed, data_set.inputs)
        except Exception as error:  # the case stands without the oracle, whatever stops that
            return [_guessed(own, arithmetic, one_line(str(error))) for own in data_set.outputs]
        try:
            wide = expect(parsed, data_set.inputs, arithmetic=arithmetic)
        except CannotEvaluate as error:
            doubt = Doubt("silent", f"{_named(arithmetic)} may give a node what it cannot take: {one_line(str(error))}")
            return [Relaxed(with_check(own, basis="disputed"), doubt) for own in data_set.outputs]
        return [
            _output(own, at, plain, wide, arithmetic)
            or _guessed(own, arithmetic, "its given values are not what the oracle works out")
            for at, own in enumerate(data_set.outputs)
        ]


def _named(arithmetic: Sequence[Arithmetic]) -> str:
    return f"{' and '.join(arithmetic)} arithmetic"


def _within_limits(model: bytes, data_set: DataSet) -> onnx.ModelProto:
    """A piece of `diagnose` has been worked out once already, at whatever size."""
    size = len(model) + sum(x.data.nbytes for value in data_set.inputs for x in leaves(value))
    parsed = onnx.load_from_string(model)
    is_small = size <= limits.BOUNDED_BYTES or long_sums.is_asked_for(parsed)
    if is_small and sum(1 for _ in models.walk(parsed.graph.node)) <= limits.BOUNDED_NODES:
        return parsed
    raise ValueError("the model is too large")


def _guessed(own: Expected, arithmetic: Sequence[Arithmetic], cause: str) -> Relaxed:
    name = _named(arithmetic)
    numbers = [x.numbers().ravel() for x in leaves(own.value) if x.dtype.is_float and x.dtype is not dtypes.F64]
    unit = max(_UNITS.get(each, 0) for each in arithmetic)
    if not (numbers and unit) or own.check.rule == "sorted":
        return Relaxed(own)
    sizes = np.abs(np.concatenate(numbers))
    slack = _GUESSED_ROUNDINGS * unit * float(sizes.max(initial=0, where=np.isfinite(sizes)))
    doubt = Doubt(
        "silent", f"no bound can be worked out under {name}, and this is near enough to be due to it: {cause}"
    )
    if not isinstance(value := own.value, Tensor):
        return Relaxed(_with_tolerance(own, 0, slack), doubt, is_too_wide=True)
    near = _as_interval(Expected(value, Check(rule="tolerance", atol=slack)))
    text = f"{_GUESSED_ROUNDINGS} roundings of the largest output, as no bound can be worked out under {name}"
    return Relaxed(_joined(own, near, text), doubt, is_too_wide=True)


def _output(own: Expected, at: int, plain: Answer, wide: Answer, arithmetic: Sequence[Arithmetic]) -> Relaxed | None:
    """One output, relaxed. None if the oracle has nothing to say of these values."""
    name = _named(arithmetic)
    before, after = plain.outputs[at], wide.outputs[at]
    # Its bound may be as wide without the arithmetic, but an official case's tolerance is not.
    is_reached = wide.may_flush or _is_computed_in(after, arithmetic) or _spelt_out(before) != _spelt_out(after)
    # An official case binds even where the oracle disputes it, so the arithmetic's own dispute counts there too.
    has_new_doubt = wide.doubts.get(at) != plain.doubts.get(at)
    opens_the_shape = after.check.basis == "disputed" and (before.check.basis != "disputed" or has_new_doubt)
    if not (is_reached or opens_the_shape):
        return Relaxed(own)
    cause = wide.doubts[at].reason if at in wide.doubts else wide.too_wide.get(at) or wide.unchecked.get(at)
    doubt = Doubt("silent", f"{name} leaves it open" + (f": {cause}" if cause else ""))
    if after.check.basis:
        basis: Basis = "disputed" if opens_the_shape else own.check.basis or "silent"
        return Relaxed(with_check(own, basis=basis), doubt, is_undefined=after.check.basis == "undefined")
    if not (_meets(own, after) or _meets(before, own)):
        return None
    if not isinstance(own.value, Tensor) or own.value.dtype.kind in ("string", "complex"):
        return Relaxed(_with_tolerance(own, after.check.rtol or 0, after.check.atol or 0), doubt)
    expected = _joined(own, _as_interval(after), f"our bound under {name}")
    return Relaxed(replace(expected, bound=after.bound or own.bound), doubt, is_too_wide=checks_nothing(expected))


def _is_computed_in(output: Expected, arithmetic: Sequence[Arithmetic]) -> bool:
    reached = {name for each in arithmetic for name in _EVERY_STEP_OF.get(each, ())}
    return output.interval is not None and output.interval.low.dtype.name in reached


def _spelt_out(output: Expected) -> object:
    intervals = [each and each.to_bytes() for each in (output.interval, output.bound)]
    return output.check, [(x.shape, x.to_bytes()) for x in leaves(output.value)], intervals


def _meets(given: Expected, rule: Expected) -> bool:
    mismatch = compare([""], [rule], [given.value]).mismatch
    return mismatch is None or (mismatch.is_advisory and mismatch.bad is not None)


def _with_tolerance(own: Expected, rtol: float, atol: float) -> Expected:
    rtol, atol = rtol + (own.check.rtol or 0), atol + (own.check.atol or 0)
    check = Check(rule="tolerance", rtol=rtol, atol=atol, basis=own.check.basis, or_shape=own.check.or_shape)
    return replace(own, check=check)


def _as_interval(output: Expected) -> Interval:
    if output.interval:
        return output.interval
    value, check = output.value, output.check
    assert isinstance(value, Tensor)
    if not value.dtype.is_float:
        return Interval(value, value, np.zeros(value.shape, np.uint8))
    low, high = tolerated_ends(value, check) if check.rule == "tolerance" and value.dtype.bits >= 16 else (value, value)
    flags = NAN_ACCEPTED * np.isnan(value.numbers()) | ZERO_SIGN_CHECKED * (check.rule == "bits")
    return Interval(low, high, np.asarray(flags, np.uint8))


def _joined(own: Expected, wide: Interval, text: str) -> Expected:
    """Accept all that either accepts, and all between. Where `wide` is open, to miss the case's rule `differs`."""
    narrow = _as_interval(own)
    is_open = wide.flags & UNCHECKED != 0

    def end(mine: Tensor, theirs: Tensor, is_within: np.ufunc) -> Tensor:
        a, b = mine.numbers(), theirs.numbers()
        return Tensor(mine.dtype, np.where(is_open | is_within(b, a) | (b != b), mine.data, theirs.data))

    accepted: Array = narrow.flags | wide.flags & (NAN_ACCEPTED | ZERO_ACCEPTED)
    flags = accepted & (wide.flags | ~np.uint8(ZERO_SIGN_CHECKED))
    opened = np.where(narrow.flags & UNCHECKED, narrow.flags, narrow.flags | UNCHECKED | ONE_READING)
    low, high = end(narrow.low, wide.low, np.greater_equal), end(narrow.high, wide.high, np.less_equal)
    check = Check(
        rule="sorted" if own.check.rule == "sorted" else "interval",
        text=text,
        basis=own.check.basis,
        or_shape=own.check.or_shape,
    )
    return replace(own, check=check, interval=Interval(low, high, np.asarray(np.where(is_open, opened, flags))))
