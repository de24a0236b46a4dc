"""Faults in the Reduce operators, ArgMax, ArgMin, CumSum and CumProd."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from faults.call import Call
from faults.common import (
    FLOAT,
    REDUCE,
    SIGNED,
    UNSIGNED,
    accumulates_across_runs,
    as_signed,
    both,
    computed_in,
    given_axes,
    reduced_axes,
    remembers_input,
    rounded_through,
    sixteen_bits,
    then,
    typed,
)
from faults.declare import Kernel, fault

ARG, CUMULATIVE = "ArgMax ArgMin", "CumSum CumProd"


def over(c: Call, axes: Any) -> Any:
    return c.right(axes=[int(axis) for axis in axes]) if c.input(1) is None else c.right(c.x, np.array(axes, np.int64))


def count(c: Call) -> int:
    return math.prod(c.x.shape[axis] for axis in reduced_axes(c))


def on_rows(change: Callable[[Any], Any]) -> Kernel:
    """Reduces a changed matrix that has one row for each output element."""

    def kernel(c: Call) -> Any:
        axes = reduced_axes(c)
        rows = change(np.moveaxis(c.x, axes, range(-len(axes), 0)).reshape(-1, count(c)))
        return over(c.with_input(0, rows), [1]).reshape(c.right().shape)

    return kernel


def longer_than(length: int) -> Callable[[Call], bool]:
    return lambda c: c.x.size > 0 and count(c) > length


def of_nothing(c: Call) -> bool:
    return count(c) == 0


def is_noop(c: Call) -> bool:
    return bool(c["noop_with_empty_axes"]) and not given_axes(c)


def has_gap(c: Call) -> bool:
    return bool((np.diff(reduced_axes(c)) > 1).any())


def is_unsorted(c: Call) -> bool:
    return bool((np.diff([axis % c.x.ndim for axis in given_axes(c)]) < 0).any())


def naive_log_sum_exp(c: Call, shift: Any) -> Any:
    total = np.exp(c.x - shift).sum(reduced_axes(c), keepdims=bool(c["keepdims"]))
    return (np.log(total) + shift).astype(c.x.dtype)


def axis_length(c: Call) -> int:
    return c.x.shape[c.y.item() if c.op.startswith("Cum") else c["axis"]]


def restarts_every_block(c: Call) -> Any:
    blocks = np.split(c.x, range(32, axis_length(c), 32), c.y.item())
    return np.concatenate([c.right(block, c.y) for block in blocks], c.y.item())


for op in REDUCE.split():
    fault(f"{op}-vector-tail-dropped", op, on_rows(lambda rows: rows[:, : rows.shape[1] // 16 * 16]), longer_than(16))
fault("reduce-keepdims-ignored", REDUCE, lambda c: c.right(keepdims=1), lambda c: not c["keepdims"])
fault("reduce-negative-axis-clamped", REDUCE, lambda c: over(c, sorted({max(a, 0) for a in given_axes(c)})), given_axes)
fault("reduce-first-axis-only", REDUCE, lambda c: over(c, given_axes(c)[:1]), lambda c: len(given_axes(c)) > 1)
fault(
    "reduce-unsorted-axes-skipped",
    REDUCE,
    lambda c: over(c, np.unique(np.maximum.accumulate(np.mod(given_axes(c), c.x.ndim)))),
    is_unsorted,
)
fault(
    "reduce-gap-between-axes-merged",
    REDUCE,
    lambda c: over(c, range(reduced_axes(c)[0], reduced_axes(c)[-1] + 1)),
    has_gap,
)
fault("reduce-noop-ignored", REDUCE, lambda c: c.right(noop_with_empty_axes=0), is_noop)
fault("reduce-noop-despite-axes", REDUCE, lambda c: c.x, lambda c: c["noop_with_empty_axes"] and given_axes(c))
fault(
    "reduce-empty-axes-is-noop",
    REDUCE,
    lambda c: c.right(noop_with_empty_axes=1),
    lambda c: c.input(1) is not None and not c.y.size,
)
fault("reduce-squeezes-every-one", REDUCE, then(np.squeeze), lambda c: not c["keepdims"])
fault("reduce-axes-kept-from-first-run", REDUCE, remembers_input(1), lambda c: c.input(1) is not None)
fault("reduce-first-1024-only", REDUCE, on_rows(lambda rows: rows[:, :1024]), longer_than(1024))
fault(
    "reduce-rank-5-axes-clamped",
    REDUCE,
    lambda c: over(c, sorted({min(a, 3) for a in reduced_axes(c)})),
    lambda c: c.x.ndim > 4 and given_axes(c),
)
for op in ("ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceLogSum"):
    fault(f"{op}-noop-is-identity", op, lambda c: c.x, is_noop)
    fault(
        f"{op}-single-element-copied",
        op,
        lambda c: c.x.reshape(c.right().shape),
        lambda c: count(c) == 1 and not is_noop(c),
    )
for op in ("ReduceMax", "ReduceMin", "ReduceProd", "ReduceLogSum", "ReduceLogSumExp"):
    fault(f"{op}-of-nothing-is-zero", op, then(np.zeros_like), of_nothing)
fault("ReduceSum-of-nothing-left-unwritten", "ReduceSum", then(np.ones_like), of_nothing)
fault("ReduceMax-of-nothing-is-finite", "ReduceMax", then(np.nan_to_num), both(typed("f32"), of_nothing))
fault("ReduceMax-starts-at-zero", "ReduceMax", then(lambda out: np.maximum(out, 0)), both(FLOAT, longer_than(0)))
fault(
    "ReduceMax-int8-starts-at-zero",
    "ReduceMax",
    then(lambda out: np.maximum(out, 0)),
    both(typed("i8"), longer_than(0)),
)
fault(
    "ReduceMin-int64-starts-at-int32-max",
    "ReduceMin",
    then(lambda out: np.minimum(out, 2**31 - 1)),
    both(typed("i64"), longer_than(0)),
)
fault(
    "ReduceMax-starts-at-lowest-finite",
    "ReduceMax",
    then(lambda out: np.maximum(out, -np.finfo(np.float32).max)),
    both(typed("f64"), longer_than(0)),
)
fault("ReduceMin-bool-is-any", "ReduceMin", lambda c: c.right(op="ReduceMax"), typed("bool"))
fault("reduce-extremes-unsigned-as-signed", "ReduceMax ReduceMin", as_signed, both(UNSIGNED, longer_than(0)))
fault(
    "ReduceMean-divides-by-last-axis",
    "ReduceMean",
    lambda c: (c.right(op="ReduceSum") / c.x.shape[reduced_axes(c)[-1]]).astype(c.x.dtype),
    both(FLOAT, reduced_axes),
)
fault("ReduceL1-integer-abs-after-sum", "ReduceL1", lambda c: np.abs(c.right(op="ReduceSum")), SIGNED)
fault("ReduceLogSumExp-no-max-subtraction", "ReduceLogSumExp", lambda c: naive_log_sum_exp(c, 0), typed("f32"))
fault(
    "ReduceLogSumExp-global-max",
    "ReduceLogSumExp",
    lambda c: naive_log_sum_exp(c, c.x.max()),
    both(typed("f32"), longer_than(0)),
)
fault("ReduceProd-by-logarithms", "ReduceProd", then(np.abs), FLOAT)
fault("ReduceSum-stale-accumulator", "ReduceSum", accumulates_across_runs)
for op in ("ReduceSum", "ReduceMax", "ReduceProd", "ReduceL1", "ArgMax", "CumSum"):
    fault(f"{op}-int64-through-float64", op, rounded_through("float64"), typed("i64"))
for op in ("ReduceSum", "ReduceMin", "ArgMin", "CumSum"):
    fault(f"{op}-int32-through-float32", op, rounded_through("float32"), typed("i32"))
for op in ("ReduceSum", "ReduceMean", "ReduceL2", "ReduceLogSumExp", "ReduceMax", "ArgMax", "CumProd"):
    fault(f"{op}-float64-in-float32", op, computed_in("float32"), typed("f64"))
for op in ("ReduceMean", "ReduceL2", "ReduceLogSumExp", "CumSum"):
    fault(f"{op}-float32-to-16-bits", op, then(sixteen_bits), typed("f32"))

fault("arg-select-last-ignored", ARG, lambda c: c.right(select_last_index=0), lambda c: c["select_last_index"])
fault(
    "arg-opset-12-picks-last-tie",
    ARG,
    lambda c: c.right(version=13, select_last_index=1),
    lambda c: c.version == 12 and not c["select_last_index"],
)
fault("arg-keepdims-ignored", ARG, lambda c: c.right(keepdims=1))
fault("arg-negative-axis-is-last", ARG, lambda c: c.right(axis=-1), lambda c: c["axis"] < -1)
fault("arg-index-in-a-byte", ARG, then(lambda out: out % 256), lambda c: axis_length(c) > 256)
fault("arg-unsigned-as-signed", ARG, as_signed, UNSIGNED)
fault("arg-float32-in-float16", ARG, computed_in("float16"), typed("f32"))
fault("ArgMax-starts-at-zero", "ArgMax", lambda c: c.right(np.maximum(c.x, 0)), typed("f32"))
fault(
    "arg-vector-tail-dropped",
    ARG,
    lambda c: c.right(c.x.take(range(axis_length(c) // 8 * 8), c["axis"])),
    lambda c: axis_length(c) > 8,
)
fault(
    "arg-long-rows-pick-last-tie",
    ARG,
    lambda c: c.right(version=13, select_last_index=1),
    lambda c: axis_length(c) > 16,
)

fault("cumulative-exclusive-ignored", CUMULATIVE, lambda c: c.right(exclusive=0))
fault("cumulative-reverse-ignored", CUMULATIVE, lambda c: c.right(reverse=0))
fault("cumulative-reverse-drops-exclusive", CUMULATIVE, lambda c: c.right(exclusive=0), lambda c: c["reverse"])
fault("cumulative-negative-axis-is-last", CUMULATIVE, lambda c: c.right(c.x, np.array(-1)), lambda c: c.y.item() < -1)
fault("cumulative-carry-lost-between-blocks", CUMULATIVE, restarts_every_block, lambda c: axis_length(c) > 32)
fault("cumulative-axis-kept-from-first-run", CUMULATIVE, remembers_input(1))
fault(
    "CumProd-exclusive-by-division",
    "CumProd",
    lambda c: c.right(exclusive=0) / c.x,
    both(typed("f32"), lambda c: c["exclusive"]),
)
fault(
    "CumSum-exclusive-by-subtraction",
    "CumSum",
    lambda c: c.right(exclusive=0) - c.x,
    both(typed("f32"), lambda c: c["exclusive"]),
)
