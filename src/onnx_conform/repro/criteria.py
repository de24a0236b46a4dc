"""The rules of values/elements.py, as Python source with only the terms that one output needs."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from onnx_conform.repro.literals import literal
from onnx_conform.values import dtypes
from onnx_conform.values.checks import Allowance, axis_of_free_length
from onnx_conform.values.compare import ranks
from onnx_conform.values.expected import (
    NAN_ACCEPTED,
    ONE_READING,
    UNCHECKED,
    ZERO_ACCEPTED,
    ZERO_SIGN_CHECKED,
    Expected,
    Interval,
)
from onnx_conform.values.tensors import Tensor, leaves

_SAME = "(got == want) | np.isnan(got) & np.isnan(want)"


@dataclass
class Criterion:
    text: str
    test: str = "got == want"  # of each element
    arrays: dict[str, str] = field(default_factory=dict)  # the test's other names, and their source
    or_shape: tuple[int, ...] | None = None
    free_axis: int | None = None  # on which `or_shape` has the least length


@dataclass(frozen=True)
class Reordering:
    """Outputs whose elements may come in any order. The script reorders them as values/compare.py does."""

    positions: list[int]
    by: int
    axis: int
    shape: tuple[int, ...]
    ranks: str


def reorderings(outputs: list[Expected]) -> Iterator[Reordering]:
    for free in dict.fromkeys(output.check.any_order for output in outputs):
        if free and isinstance(key := outputs[free.by].value, Tensor):
            positions = [at for at, output in enumerate(outputs) if output.check.any_order == free]
            places = literal(Tensor(dtypes.I64, ranks(key, free.axis).astype(np.int64)))
            yield Reordering(positions, free.by, free.axis, key.shape, places)


def criterion_for(expected: Expected, allowance: Allowance | None, with_readings: bool = False) -> Criterion:
    """with_readings: also hold the elements that the spec leaves open to our reading of it."""
    check, criterion = expected.check, Criterion(expected.check.description, or_shape=expected.check.or_shape)
    if isinstance(expected.value, Tensor):
        criterion.free_axis = axis_of_free_length(expected.value.shape, check.or_shape)
    kind = next((tensor.dtype.kind for tensor in leaves(expected.value)), None)
    if expected.interval and isinstance(expected.value, Tensor):
        _add_interval(
            criterion, expected.value, _binding_readings(expected.interval) if with_readings else expected.interval
        )
        if check.rule == "sorted" and expected.value.shape:
            criterion.test = f"(lambda got: {criterion.test})(np.sort(got, axis=-1))"
    elif kind not in ("float", "complex"):
        criterion.text = "the same value"
    elif check.rule == "tolerance":
        criterion.test = _close(check.rtol or 0.0, check.atol or 0.0)
    else:
        criterion.test = _SAME
        if check.rule == "bits":
            criterion.test = _SAME.replace(" | ", " & (np.signbit(got) == np.signbit(want)) | ")
        if kind == "complex":
            parts = "for got, want in [(got.real, want.real), (got.imag, want.imag)]"
            criterion.test = f"np.all([{criterion.test} {parts}], axis=0)"
    if allowance and kind in ("float", "complex"):
        criterion.test += f" | {_close(allowance.rtol, allowance.atol)}"
        criterion.text += f", or rtol {allowance.rtol:g}, atol {allowance.atol:g}: {allowance.reason}"
    return criterion


def finite_or(exact: Criterion, expected: Expected) -> Criterion:
    """The rule for a model that a lossy transform has changed: any finite value will do."""
    tensors = leaves(expected.value)
    if not any(tensor.dtype.is_inexact for tensor in tensors):
        return replace(exact, text="any value of this type and shape", test="True", arrays={})
    finite = replace(exact, text="any finite value, as the transform is lossy")
    if expected.interval and np.any(expected.interval.flags & (UNCHECKED | NAN_ACCEPTED)):
        return replace(finite, test=f"np.isfinite(got) | {exact.test}")
    return replace(finite, test="np.isfinite(got) | ~np.isfinite(want)", arrays={})


def _binding_readings(interval: Interval) -> Interval:
    return replace(
        interval, flags=np.where(interval.flags & ONE_READING, interval.flags & ~np.uint8(UNCHECKED), interval.flags)
    )


def _close(rtol: float, atol: float) -> str:
    return f"np.isclose(got, want, rtol={rtol!r}, atol={atol!r}, equal_nan=True)"


def _add_interval(criterion: Criterion, want: Tensor, interval: Interval) -> None:
    def where(flag: int, name: str) -> str | None:
        """What confines a term to the flagged elements; None if there are none."""
        mask = np.asarray(interval.flags & flag != 0)
        if not mask.any():
            return None
        if mask.all():
            return ""
        criterion.arrays[name] = literal(Tensor(dtypes.BOOL, mask))
        return f"{name} & "

    widened = "" if want.dtype.is_native else ".astype(float)"
    criterion.arrays = {"low": literal(interval.low) + widened, "high": literal(interval.high) + widened}
    criterion.test = "(low <= got) & (got <= high)"
    if not want.dtype.is_float:
        criterion.test += " | (got == want)"
    if (mask := where(NAN_ACCEPTED, "may_be_nan")) is not None:
        criterion.test += f" | {mask}np.isnan(got)"
    if (mask := where(ZERO_ACCEPTED, "may_be_zero")) is not None:
        criterion.test += f" | {mask}(got == 0)"
    if (mask := where(ZERO_SIGN_CHECKED, "sign_matters")) is not None:
        criterion.test = f"({criterion.test}) & ~({mask}(got == 0) & (np.signbit(got) != np.signbit(want)))"
    if (mask := where(UNCHECKED, "unchecked")) is not None:
        criterion.test += f" | {mask}True"
