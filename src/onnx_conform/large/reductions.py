"""Reductions, running sums and softmax."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from onnx_conform.large.data import by_type, can_count, positive, scaled, spiky, summable
from onnx_conform.large.declare import BYTES, FLOATS, AtSize
from onnx_conform.large.sizes import AWKWARD, FEW, PAST_16_BITS, named
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.inputs import Input, choice, integers, ints, uniform
from onnx_conform.values.dtypes import I64, DType

Shape = tuple[int, ...]
Terms = Callable[[DType, Shape, Shape], Input]


def along_one_axis(sizes: Shape = FEW) -> Iterator[tuple[str, Shape, int]]:
    """A name, a shape and the axis."""
    layouts: list[tuple[Shape, int]] = [((16, size), -1) for size in sizes]
    layouts += [((67, 67), 0), ((1025, 67), 0)]
    layouts += [((2, PAST_16_BITS), -1), ((PAST_16_BITS, 2), 0), ((3, 521, 19), 1)]
    layouts += [((64, 768), -1), ((4097, 9), -1), ((17, 2053), 0)]
    return ((f"{named(shape)}_axis_{axis % len(shape)}", shape, axis) for shape, axis in layouts)


def _along_any_axes(sizes: Shape) -> Iterator[tuple[str, Shape, Shape]]:
    yield from ((name, shape, (axis,)) for name, shape, axis in along_one_axis(sizes))
    yield "images", (2, 37, 33, 35), (2, 3)
    yield "all_but_channels", (5, 19, 23, 29), (0, 2, 3)
    yield "everything", (131, 1031), (0, 1)


def reduce(terms: Terms, sizes: Shape, t: Target) -> Iterator[Draft]:
    for number, (name, shape, axes) in enumerate(_along_any_axes(sizes)):
        if terms is not averaged or can_count(t.dtype, shape, axes):
            yield Draft(name, terms(t.dtype, shape, axes), ints(axes), keepdims=number % 2)


def averaged(dtype: DType, shape: Shape, axes: Shape) -> Input:
    """Fewer than a sum may have, since a backend may round each term's share, and rounds the quotient."""
    length = math.prod(shape[axis] for axis in axes)
    return summable(dtype, shape, axes, by_type(dtype, max(32, 2**21 // length), min(512, 2**21 // length), 32))


def _of_one_sign(dtype: DType, shape: Shape, axes: Shape) -> Input:
    """So few that a lost one moves the sum by several steps."""
    return summable(dtype, shape, axes, by_type(dtype, 2**20, 256, 32))


def _before_a_root(dtype: DType, shape: Shape, axes: Shape) -> Input:
    return summable(dtype, shape, axes, by_type(dtype, 32, 32, 6))


def _before_a_logarithm(dtype: DType, shape: Shape, axes: Shape) -> Input:
    return positive(summable(dtype, shape, axes, by_type(dtype, 32, 16, 3)))


def _factors(dtype: DType, shape: Shape, axes: Shape) -> Input:
    return spiky(choice([2.0, -2.0, 0.5], *shape).changed(lambda x: x.astype(float)), 1, axes, 12)


def logits(dtype: DType, shape: Shape, axes: Shape) -> Input:
    """A few that share the total. In 16 bits the others must add nothing, or their sum's bound would hide those."""
    count = by_type(dtype, 32, 12, 4)
    if dtype.bits > 16:
        return spiky(uniform(1, 2, *shape), uniform(-9, -5, *shape), axes, count)
    return spiky(scaled(integers(0, 1, *shape), 0.25), integers(-40, -30, *shape), axes, count)


def peaks(dtype: DType, shape: Shape, axes: Shape, count: int = 1, is_largest: bool = True) -> Input:
    """The winners lie where a tile may end."""
    x = spiky(integers(70, 70 if count > 1 else 120, *shape), integers(1, 60, *shape), axes, count)
    return x.changed(lambda numbers: (numbers if is_largest else 121 - numbers) - 100 * (dtype.kind != "uint"))


def arg_extreme(t: Target) -> Iterator[Draft]:
    for name, shape, axis in along_one_axis():
        x = partial(peaks, t.dtype, shape, (axis,), is_largest=t.op == "ArgMax")
        yield Draft(name, x(), axis=axis, keepdims=0)
        if t.is_lead or shape[axis] in (1025, PAST_16_BITS):
            yield Draft(f"{name}_first_of_ties", x(4), axis=axis)
            yield Draft(f"{name}_last_of_ties", x(4), axis=axis, select_last_index=1)


def cumulative_sum(t: Target) -> Iterator[Draft]:
    for number, (name, shape, axis) in enumerate(along_one_axis()):
        x = summable(t.dtype, shape, (axis,))
        yield Draft(name, x, ints(axis), exclusive=number % 3 // 2, reverse=number % 4 // 3)


def softmax(t: Target) -> Iterator[Draft]:
    for name, shape, axis in along_one_axis(AWKWARD[2:] if t.op == "Softmax" else FEW):
        yield Draft(name, logits(t.dtype, shape, (axis,)), axis=axis)
    if t.op == "Softmax":
        yield Draft("attention", logits(t.dtype, (1, 6, 128, 128), (3,)))
        yield Draft("vocabulary", logits(t.dtype, (2, 50_257), (1,)))
        # A running maximum meets whole tiles of these first.
        yield Draft("masked", spiky(scaled(integers(0, 1, 24, 2053), 0.25), -math.inf, (1,), 4))


def cross_entropy(t: Target) -> Iterator[Draft]:
    for rows, classes in ((24, 4097), (3, PAST_16_BITS), (1025, 37)):
        labels = integers(0, classes - 1, rows).of(I64)
        yield Draft(f"{rows}x{classes}", logits(t.dtype, (rows, classes), (1,)), labels, reduction="none")


LARGE = [
    AtSize("Softmax", softmax),
    AtSize("LogSoftmax", softmax),
    AtSize("CumSum", cumulative_sum),
    AtSize("ReduceSum", partial(reduce, summable, AWKWARD)),
    AtSize("ReduceMean", partial(reduce, averaged, AWKWARD)),
    AtSize("ReduceL1", partial(reduce, _of_one_sign, FEW)),
    AtSize("ReduceSumSquare", partial(reduce, _of_one_sign, FEW)),
    AtSize("ReduceL2", partial(reduce, _before_a_root, FEW)),
    AtSize("ReduceLogSum", partial(reduce, _before_a_logarithm, FEW)),
    AtSize("ReduceLogSumExp", partial(reduce, logits, FEW)),
    AtSize("ReduceProd", partial(reduce, _factors, FEW)),
    AtSize("ReduceMax", partial(reduce, peaks, FEW), FLOATS + BYTES),
    AtSize("ReduceMin", partial(reduce, partial(peaks, is_largest=False), FEW), FLOATS + BYTES),
    AtSize("ArgMax", arg_extreme, FLOATS + BYTES),
    AtSize("ArgMin", arg_extreme, FLOATS + BYTES),
    AtSize("SoftmaxCrossEntropyLoss", cross_entropy),
]
