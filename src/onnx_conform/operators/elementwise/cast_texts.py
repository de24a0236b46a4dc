"""The strings that Cast is given, and the numbers that it is to print."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.operators import inputs
from onnx_conform.operators.inputs import Input, values
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import BOOL, E8M0, DType

Variant: TypeAlias = tuple[str, Input, dict[str, Any]]  # the end of a case's name, its data and its options
_SPECIAL_VALUES = ["+INF", "INF", "inf", "-INF", "-Inf", "NaN", "nan"]
_SPELLINGS = ["1E8", "1e-5", "2.5e+2", "-1.5E-2", "1e003", "0e0", "-0", "-0.0", "010", "00.50", "1.000", ".5", "5."]


def _of_a_wide_float(to: DType) -> Iterator[Variant]:
    """Each kind has its own case, since a parser that refuses one string gives no result for the others."""
    top, tiny, least = formats.largest(to), formats.smallest_normal(to), float(formats.step(to, 0))
    extremes = [top, -top, tiny, -tiny, 1]
    yield "", values(["3.14", "1000", "1e-3", "1E3", "-0.5", "0", "+2", "0.1234567890123456"]), {}
    yield "_special_values", values(_SPECIAL_VALUES), {}
    yield "_any_case", values(["+inf", "+Inf", "iNf", "-inf", "-iNF", "NAN", "nAn"]), {}
    yield "_spellings", values([text for text in _SPELLINGS if float(text) <= top]), {}
    yield "_extremes", values([repr(number) for number in extremes]), {}
    yield "_every_digit", values([f"{Decimal(number):f}" for number in (*extremes, 0.1)]), {}
    # Beside a normal number these bind, although each may be flushed to zero.
    yield "_subnormals", values([f"{tiny / 200:.0e}", *map(repr, inputs.subnormals(to).tolist()), "1"]), {}
    yield "_underflow", values([f"{Decimal(least) / 1000:.1e}", f"{Decimal(least) / -8:.1e}", "1"]), {}
    yield "_overflow", values([f"{Decimal(top) * times:.1e}" for times in (2, -2, 1000)]), {"special": True}


def _of_a_short_float(to: DType) -> Iterator[Variant]:
    yield "", values(["1", "2", "0.5"]), {"special": True}
    table = formats.all_values(to)
    yield "_every_value", values([repr(number) for number in table[np.isfinite(table) & (table != 0)].tolist()]), {}
    if to.bits == 8 and to is not E8M0:
        beyond = values(["1e6", "-1e6", "INF", "-INF", "NaN", "1"])
        yield "_saturation", beyond, {}
        yield "_no_saturation", beyond, {"saturate": 0}


def from_text(to: DType) -> Iterator[Variant]:
    if to.is_integer:
        low, high = formats.integer_range(to)
        yield "", values([str(number) for number in inputs.integer_landmarks(to)]), {}
        if to.bits >= 8:
            yield "_spellings", values(["+7", "010", "0099", "00", *(["-010", "-0"] if low else [])]), {}
            yield "_overflow", values([str(low - 1), str(high + 1)]), {"special": True}
    elif to.is_float:
        yield from _of_a_wide_float(to) if to.bits >= 16 else _of_a_short_float(to)
    else:
        yield "", values(["1", "2", "0.5"]), {"special": True}


def to_text(source: DType) -> Iterator[Variant]:
    """The spec fixes no digits, so another text only differs."""
    yield "", values([1, 1] if source is BOOL or source.bits == 2 else [1, 2, 4]), {"special": True}
    if source in dtypes.FLOATS or (source.is_integer and source.bits >= 8):
        yield "_extremes", values([*formats.extremes(source), 65]), {"special": True}  # 65 is "A" as a character
    if source in dtypes.FLOATS:
        yield "_special_values", values([np.inf, -np.inf, np.nan, -0.0]), {"special": True}
