"""Conditions and kinds of bug that several families share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from faults.call import Call
from faults.declare import Condition, Kernel
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array

SUMS = "ReduceSum ReduceMean ReduceL1 ReduceSumSquare ReduceL2 ReduceLogSum"
REDUCE = f"{SUMS} ReduceLogSumExp ReduceProd ReduceMax ReduceMin"


def typed(names: str, position: int = 0) -> Condition:
    wanted = {helper.tensor_dtype_to_np_dtype(dtypes.by_name(name).code) for name in names.split()}
    return lambda c: c.inputs[position].dtype in wanted


def both(*conditions: Condition) -> Condition:
    return lambda c: all(condition(c) for condition in conditions)


FLOAT = typed("f16 bf16 f32 f64")
SIGNED = typed("i8 i16 i32 i64")
UNSIGNED = typed("u8 u16 u32 u64")


def reduced_axes(c: Call) -> tuple[int, ...]:
    if given := given_axes(c):
        return tuple(sorted({axis % c.x.ndim for axis in given}))
    return () if c["noop_with_empty_axes"] else tuple(range(c.x.ndim))


def given_axes(c: Call) -> list[int]:
    return list(c["axes"] or []) if c.input(1) is None else c.y.ravel().tolist()


def on_first(result: Any, change: Callable[[Array], Any]) -> Any:
    return (change(result[0]), *result[1:]) if isinstance(result, tuple) else change(result)


def then(change: Callable[[Array], Any]) -> Kernel:
    """The right answer, with its first output changed but of the same type."""
    return lambda c: on_first(c.right(), lambda out: np.asarray(change(out)).astype(out.dtype))


def computed_in(other: str, position: int = 0) -> Kernel:
    """The inputs of one type are converted to another, and the result is converted back."""

    def kernel(c: Call) -> Any:
        own = c.inputs[position].dtype
        result = c.right(*(x.astype(other) if x is not None and x.dtype == own else x for x in c.inputs))
        keeps_type = c.op not in ("ArgMax", "ArgMin")
        return on_first(result, lambda out: out.astype(own) if out.dtype == other and keeps_type else out)

    return kernel


def round_trip(x: Array, other: str) -> Array:
    """From float to integer it saturates, so that the largest integer alone does not expose the detour."""
    there = x.astype(other)
    if x.dtype.kind in "iu" and there.dtype.kind == "f":
        largest = np.iinfo(x.dtype).max
        return np.where(there >= largest, x.dtype.type(largest), there.astype(x.dtype))
    return there.astype(x.dtype)


def rounded_through(other: str) -> Kernel:
    """Operands and results of the first input's type pass through another type; axes and indices do not."""

    def kernel(c: Call) -> Any:
        def trip(x: Any) -> Any:
            return x if x is None or x.dtype != c.x.dtype else round_trip(x, other)

        count = 1 if c.op.startswith(("Reduce", "Cum")) else len(c.inputs)
        result = c.right(*map(trip, c.inputs[:count]), *c.inputs[count:])
        return result if c.op.startswith("Arg") else trip(result)

    return kernel


def as_signed(c: Call) -> Any:
    return computed_in(c.x.dtype.name.removeprefix("u"))(c)


def sixteen_bits(out: Array) -> Array:
    fraction, exponent = np.frexp(out)
    return np.ldexp(np.rint(fraction * 2**16) / 2**16, exponent)


def tail_dropped(lanes: int) -> Kernel:
    """A vector loop without its scalar remainder; short tensors take a scalar path."""

    def drop(out: Array) -> Array:
        flat = out.flatten()
        if flat.size > lanes:
            flat[flat.size - flat.size % lanes :] = 0
        return flat.reshape(out.shape)

    return then(drop)


def remembers_input(position: int) -> Kernel:
    """An input is taken for a constant and kept from the first run."""

    def kernel(c: Call) -> Any:
        first = c.state.setdefault("input", c.inputs[position])
        return (c.with_input(position, first) if first.shape == c.inputs[position].shape else c).right()

    return kernel


def accumulates_across_runs(c: Call) -> Any:
    out, last = c.right(), c.state.get("output")
    c.state["output"] = out + last if last is not None and last.shape == out.shape else out
    return c.state["output"]


def to(names: str) -> Condition:
    """The target type of a cast."""

    def condition(c: Call) -> bool:
        if c.op == "CastLike":
            return dtypes.by_name(c.y.dtype.name).name in names.split()
        return (dtypes.by_name(c["to"]) if isinstance(c["to"], str) else dtypes.by_code(c["to"])).name in names.split()

    return condition


def misreading(kernel: Kernel, **attributes: Callable[[Call], Any]) -> Kernel:
    """The kernel is given other values for these attributes."""
    return lambda c: kernel(replace(c, attributes=c.attributes | {name: read(c) for name, read in attributes.items()}))
