"""Judge an output by a tolerance that a user gives."""

from dataclasses import replace

import msgspec
import numpy as np

from onnx_conform.cases.case import Case
from onnx_conform.oracle.intervals import tolerated_ends
from onnx_conform.values import dtypes, models
from onnx_conform.values.checks import Check
from onnx_conform.values.expected import NAN_ACCEPTED, ONE_READING, UNCHECKED, ZERO_SIGN_CHECKED, Expected, Interval
from onnx_conform.values.tensors import Tensor


def set_tolerance(case: Case, position: int, rtol: float | None, atol: float | None) -> None:
    """Give a float output a tolerance. Where `rtol` or `atol` is None, the output keeps its own."""
    dtype = dtypes.by_code(models.element_code(case.model.graph.output[position].type))
    if (rtol, atol) == (None, None) or not dtype.is_inexact:
        return
    for data_set in case.data_sets:
        old = data_set.outputs[position]
        new_rtol = (old.check.rtol or 0.0) if rtol is None else rtol
        new_atol = (old.check.atol or 0.0) if atol is None else atol
        check = Check(rule="tolerance", rtol=new_rtol, atol=new_atol, basis=old.check.basis)
        check.or_shape, check.any_order = old.check.or_shape, old.check.any_order
        # An interval has no rtol or atol to keep, so it stays whole. Draws stay sorted, and as free as chance needs.
        keeps_interval = old.interval and (None in (rtol, atol) or old.check.rule == "sorted")
        data_set.outputs[position] = _widened(old, check) if keeps_interval else _replaced(old, check)


def _replaced(old: Expected, check: Check) -> Expected:
    """What the spec leaves open stays open. Only an interval can say so for single elements."""
    if old.interval is None or not isinstance(old.value, Tensor):
        return replace(old, check=check, interval=None)
    flags = np.asarray(old.interval.flags & (UNCHECKED | ONE_READING | NAN_ACCEPTED))
    if np.array_equal(flags, NAN_ACCEPTED * np.isnan(old.value.numbers())):
        return replace(old, check=check, interval=None)
    as_interval = msgspec.structs.replace(check, rule="interval", text=check.description)
    return replace(old, check=as_interval, interval=Interval(*tolerated_ends(old.value, check), flags))


def _widened(old: Expected, check: Check) -> Expected:
    assert old.interval and isinstance(old.value, Tensor)
    own, (low, high) = old.interval, tolerated_ends(old.value, check)
    low = Tensor(low.dtype, np.where(low.numbers() < own.low.numbers(), low.data, own.low.data))
    high = Tensor(high.dtype, np.where(high.numbers() > own.high.numbers(), high.data, own.high.data))
    text = f"{old.check.description}, or {check.description}"
    flags = np.asarray(own.flags & ~np.uint8(ZERO_SIGN_CHECKED))
    return replace(old, check=msgspec.structs.replace(old.check, text=text), interval=Interval(low, high, flags))
