"""How far values are from the true ones, where no bound says how far they may be."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from onnx_conform.bounds import arithmetic, formats
from onnx_conform.values import dtypes
from onnx_conform.values.checks import Arithmetic
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Tensor, Value, describe_value, leaves

_LEAST_FAR, _FAR_ROUNDINGS = 1e-3, 16  # sound backends are near 1e-6 in float32, and 4 roundings in float16


@dataclass(frozen=True)
class Distance:
    share: float  # the largest error over the largest true value; infinite where that makes no sense
    words: str


def far_from(types: Iterable[DType], declared: Sequence[Arithmetic]) -> float:
    """The share from which rounding in these types no longer explains a distance."""
    with arithmetic.in_force(declared):
        units = [formats.unit_roundoff(arithmetic.working(each)) for each in types if each.is_float and each.bits > 8]
    if {"tf32", "fast-math"} & set(declared):
        units.append(formats.unit_roundoff(dtypes.F16))
    return max(_LEAST_FAR, _FAR_ROUNDINGS * max(units, default=0))


def distance(true: Value, actual: Value) -> Distance:
    wanted, given = leaves(true), leaves(actual)
    if [x.shape for x in wanted] != [x.shape for x in given]:
        return Distance(np.inf, f"{describe_value(actual)} in place of {describe_value(true)}")
    return max(map(_of_tensors, wanted, given), key=lambda each: each.share, default=Distance(0, "exact"))


def _of_tensors(true: Tensor, actual: Tensor) -> Distance:
    wanted, given = true.numbers(), actual.numbers()
    are_both_nan = (wanted != wanted) & (given != given)  # np.isnan refuses strings
    if not (differs := (wanted != given) & ~are_both_nan).any():
        return Distance(0, "exact")
    count = f"{np.sum(differs)} of {differs.size} elements"
    if not (true.dtype.is_inexact and actual.dtype.is_inexact):
        return Distance(np.inf, f"{count} differ")
    if special := np.sum(differs & ~(np.isfinite(wanted) & np.isfinite(given))):
        return Distance(np.inf, f"{special} of {differs.size} elements differ by a NaN or an infinity")
    error = float(np.abs(wanted[differs] - given[differs]).max())
    if largest := float(np.abs(wanted[np.isfinite(wanted)]).max()):
        return Distance(error / largest, f"off by up to {error:.2g}, or {error / largest:.2g} of its largest value")
    return Distance(error, f"off by up to {error:.2g}, where all are zero")
