"""How far values are from the true ones, where no bound says how far they may be."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from onnx_conform.bounds import arithmetic, formats
from onnx_conform.values import dtypes
from onnx_conform.values.checks import Arithmetic
from onnx_conform.values.compare import difference_of_keys
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Map, Tensor, Value, describe_value

_LEAST_FAR, _FAR_ROUNDINGS = 1e-3, 16  # sound backends are near 1e-6 in float32, and 4 roundings in float16


@dataclass(frozen=True)
class Distance:
    share: float  # the largest error over the largest true value; infinite where that makes no sense
    words: str


_EXACT = Distance(0, "exact")


def far_from(types: Iterable[DType], declared: Sequence[Arithmetic]) -> float:
    """The share from which rounding in these types no longer explains a distance."""
    with arithmetic.in_force(declared):
        units = [formats.unit_roundoff(arithmetic.working(each)) for each in types if each.is_float and each.bits > 8]
    if {"tf32", "fast-math"} & set(declared):
        units.append(formats.unit_roundoff(dtypes.F16))
    return max(_LEAST_FAR, _FAR_ROUNDINGS * max(units, default=0))


def distance(true: Value, actual: Value) -> Distance:
    """How far the actual value is from the true one. In a sequence, the item that is farthest off counts."""
    if isinstance(true, list) and isinstance(actual, list) and len(true) == len(actual):
        items = enumerate(map(distance, true, actual))
        at, worst = max(items, key=lambda item: item[1].share, default=(0, _EXACT))
        return Distance(worst.share, f"item {at}: {worst.words}") if worst.share else worst
    if isinstance(true, Map) and isinstance(actual, Map):
        return _of_maps(true.in_key_order(), actual.in_key_order())
    if isinstance(true, Tensor) and isinstance(actual, Tensor) and true.shape == actual.shape:
        return _of_tensors(true, actual)
    if true is None and actual is None:
        return _EXACT
    return Distance(np.inf, f"{describe_value(actual)} in place of {describe_value(true)}")


def _of_maps(true: Map, actual: Map) -> Distance:
    if difference := difference_of_keys(true, actual):
        return Distance(np.inf, difference)
    return _of_tensors(true.values, actual.values)


def _of_tensors(true: Tensor, actual: Tensor) -> Distance:
    wanted, given = true.numbers(), actual.numbers()
    are_both_nan = (wanted != wanted) & (given != given)  # np.isnan refuses strings
    if not (differs := (wanted != given) & ~are_both_nan).any():
        return _EXACT
    count = f"{np.sum(differs)} of {differs.size} elements"
    if not (true.dtype.is_inexact and actual.dtype.is_inexact):
        return Distance(np.inf, f"{count} differ")
    if special := np.sum(differs & ~(np.isfinite(wanted) & np.isfinite(given))):
        return Distance(np.inf, f"{special} of {differs.size} elements differ by a NaN or an infinity")
    error = float(np.abs(wanted[differs] - given[differs]).max())
    if largest := float(np.abs(wanted[np.isfinite(wanted)]).max()):
        return Distance(error / largest, f"off by up to {error:.2g}, or {error / largest:.2g} of its largest value")
    return Distance(error, f"off by up to {error:.2g}, where all are zero")
