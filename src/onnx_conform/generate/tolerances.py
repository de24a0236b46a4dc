"""Judge an output by a tolerance that a user gives, in place of its own rule."""

from dataclasses import replace

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.generate.case import Case
from onnx_conform.values import dtypes, models
from onnx_conform.values.checks import Check
from onnx_conform.values.expected import NAN_ACCEPTED, ONE_READING, UNCHECKED, Expected, Interval
from onnx_conform.values.tensors import Tensor


def set_tolerance(case: Case, position: int, rtol: float | None, atol: float | None) -> None:
    """None keeps what the output has. Only floats get a tolerance."""
    dtype = dtypes.by_code(models.element_code(case.model.graph.output[position].type))
    if (rtol, atol) == (None, None) or dtype.kind not in ("float", "complex"):
        return
    for data_set in case.data_sets:
        old = data_set.outputs[position]
        data_set.outputs[position] = _within(
            old, (old.check.rtol or 0.0) if rtol is None else rtol, (old.check.atol or 0.0) if atol is None else atol
        )


def _within(old: Expected, rtol: float, atol: float) -> Expected:
    """What the spec leaves open stays open. Only an interval can say so for single elements."""
    check = Check(rule="tolerance", rtol=rtol, atol=atol, basis=old.check.basis)
    if old.interval is None or not isinstance(old.value, Tensor):
        return replace(old, check=check, interval=None)
    dtype, value = old.value.dtype, old.value.numbers()
    flags = np.asarray(old.interval.flags & (UNCHECKED | ONE_READING | NAN_ACCEPTED))
    if np.array_equal(flags, NAN_ACCEPTED * np.isnan(value)):
        return replace(old, check=check, interval=None)
    with np.errstate(all="ignore"):
        reach, top = atol + rtol * np.abs(value), formats.largest(dtype)
        low, high = (
            formats.encode(
                dtype, np.where(np.isfinite(value), formats.to_grid(dtype, np.clip(end, -top, top), inwards), value)
            )
            for end, inwards in ((value - reach, np.ceil), (value + reach, np.floor))
        )
    check = Check(rule="interval", rtol=rtol, atol=atol, text=check.description, basis=check.basis)
    return replace(old, check=check, interval=Interval(low, high, flags))
