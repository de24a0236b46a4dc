"""The arithmetic that a backend declares, which is in force for a whole walk of the oracle, as numpy's errstate is."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from typing import TypeVar

from onnx_conform.values import dtypes
from onnx_conform.values.checks import Arithmetic
from onnx_conform.values.dtypes import DType, FloatFormat

T = TypeVar("T")
_IN_FORCE: ContextVar[frozenset[Arithmetic]] = ContextVar("arithmetic", default=frozenset())


@contextmanager
def set_for_a_block(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def in_force(names: Iterable[Arithmetic]) -> AbstractContextManager[None]:
    return set_for_a_block(_IN_FORCE, frozenset(names))


def is_plain() -> bool:
    return not _IN_FORCE.get()


def flushes() -> bool:
    return not _IN_FORCE.get().isdisjoint(("flush-to-zero", "fast-math"))


def is_fast(dtype: DType) -> bool:
    """WGSL has no float64, so that keeps its usual bounds."""
    return "fast-math" in _IN_FORCE.get() and dtype.is_float and dtype.bits in (16, 32)


def multiplies_in_tf32(dtype: DType) -> bool:
    return dtype is dtypes.F32 and "tf32" in _IN_FORCE.get()


def working(dtype: DType) -> DType:
    """The type itself, or a stand-in for it with the digits and the range that the backend may compute in."""
    if not (names := _IN_FORCE.get()):
        return dtype
    if dtype is dtypes.F32 and (halves := tuple(half for half in (dtypes.F16, dtypes.BF16) if half.name in names)):
        return _stand_in(dtype, halves)
    return _stand_in(dtype, (dtypes.F16, dtypes.BF16)) if dtype is dtypes.F16 and "f16-as-bf16" in names else dtype


def declared(dtype: DType) -> DType:
    """The type that a stand-in stands for."""
    return dtypes.by_code(dtype.code)


@cache
def _stand_in(dtype: DType, halves: tuple[DType, ...]) -> DType:
    """Where either of two types may be used, the stand-in has the fewer digits and the smaller range."""
    formats = [half.format for half in halves if half.format]
    shortest = min(formats, key=lambda each: each.exponent_bits)
    fraction_bits = min(each.fraction_bits for each in formats)
    return replace(dtype, bits=16, format=FloatFormat(shortest.exponent_bits, fraction_bits, shortest.bias))
