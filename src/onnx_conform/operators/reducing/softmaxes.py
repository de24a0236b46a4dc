"""Softmax, LogSoftmax and Hardmax."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from onnx_conform.bounds import formats, sums
from onnx_conform.bounds.rules import CARRIED, EXACT, INF
from onnx_conform.bounds.val import Val
from onnx_conform.operators.combinations import label
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.inputs import close_rivals, small, uniform, values
from onnx_conform.operators.node import Node


def along_axis(normalise: Callable[[Node, Val, int], Val]) -> Callable[[Node, Val], Val]:
    def oracle(node: Node, x: Val) -> Val:
        node.negative_axes(node.axis)
        (axis,) = sums.normalised(node.axis, x.ndim)
        if not x.size:
            return x
        if node.version >= 13:
            return normalise(node, x, axis)
        return normalise(node, x.reshape(math.prod(x.shape[:axis]), -1), 1).reshape(*x.shape)

    return oracle


def hardmax(node: Node, x: Val, axis: int) -> Val:
    result = np.zeros(x.shape)
    np.put_along_axis(result, np.argmax(node.exact(x).data, axis, keepdims=True), 1, axis)
    return Val(x.dtype, result)


def cases(t: Target) -> Iterator[Draft]:
    logits = partial(uniform, -2, 2)
    yield Draft("default_axis", logits(2, 3, 2))
    for shape in ((5,), (3, 4), (2, 3, 2), (2, 2, 1, 3)):
        for axis in range(-len(shape) if t.version >= 11 else 0, len(shape)):
            if t.is_lead or axis >= 0 or len(shape) == 3:
                yield Draft(f"rank_{len(shape)}_axis_{label(axis)}", logits(*shape), axis=axis)
    yield Draft("rank_6", logits(2, 1, 2, 2, 3, 2), axis=4)
    yield Draft("one_class", logits(3, 1), axis=1)
    yield Draft("ties", small(19, 5, limit=2), axis=1)
    if t.op == "Hardmax":
        yield Draft("close_rivals", values(close_rivals(t.dtype)), axis=1)
    yield Draft("empty_batch", logits(0, 3), axis=1)
    yield Draft("empty_axis", logits(2, 0), axis=1)
    yield Draft("reshaped", logits(2, 3), axis=1).then(logits(5, 7)).then(logits(1, 2))
    long = 19 if t.dtype.bits == 16 else 131
    yield Draft("tail_inner", logits(3, long), axis=1)
    if t.version >= 13:
        yield Draft("tail_outer", logits(long, 19), axis=0)
    # Each row needs its own shift.
    offsets = np.array([[96], [-96], [0], [120]]) * (1 if t.dtype.bits == 16 else 100)
    yield Draft("large_logits", values(offsets + np.array([0, 1, 2, -1])), axis=1, core=True)
    yield Draft("wide_gaps", values([[0, -200, -1], [300, 0, 100]]), axis=1)
    yield Draft("near_the_limit", values([[formats.largest(t.dtype) / 4] * 2 + [0]]), axis=1)
    yield Draft("masked", values([[1, -np.inf, 2], [-np.inf, 0, -np.inf]]), axis=1, special=True)
    unsettled = values([[np.nan, 1, 2], [1, np.inf, 2], [-np.inf] * 3])
    yield Draft("special_values", unsettled, axis=1, special=True)


DECLARATIONS = [
    Operator("Softmax", along_axis(lambda node, *how: sums.softmax(*how)), CARRIED, cases),
    Operator("LogSoftmax", along_axis(lambda node, *how: sums.log_softmax(*how)), CARRIED, cases),
    Operator("Hardmax", along_axis(hardmax), EXACT.settling(INF), cases),
]
