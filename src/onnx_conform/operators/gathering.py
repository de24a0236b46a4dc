"""Operators that pick elements by index."""

from collections.abc import Iterator

import numpy as np

from onnx_conform import dtypes
from onnx_conform.operators.combinations import pairwise
from onnx_conform.operators.declare import WIDTHS, Case, Operator, Target
from onnx_conform.operators.inputs import Input, anything, integers
from onnx_conform.oracle.node import Node
from onnx_conform.oracle.rules import BITS
from onnx_conform.oracle.val import Val


def gather_elements(node: Node, x: Val, indices: Val) -> Val:
    places = list(np.indices(indices.shape, sparse=True))
    places[node.axis] = indices.data.astype(np.int64)
    return x[tuple(places)]


def indices_into(size: int, *shape: int, i32: bool = False) -> Input:
    return integers(-size, size - 1, *shape).of(dtypes.I32 if i32 else dtypes.I64)


def gather_elements_cases(t: Target) -> Iterator[Case]:
    yield Case("default", anything(3, 19), indices_into(3, 4, 19))
    options = {"smaller": (False, True), "i32": (False, True), "constant": (False, True)}
    for s in pairwise(lambda s: -s.rank <= s.axis < s.rank, rank=(1, 3, 5), axis=(0, -1, 1), **options):
        shape = (3, 4, 2, 2, 3)[: s.rank]
        picked = [size - s.smaller for size in shape]
        picked[s.axis] = 5
        yield Case(
            s.name, anything(*shape), indices_into(shape[s.axis], *picked, i32=s.i32).constant(s.constant), axis=s.axis
        )
    yield Case("empty", anything(3, 2), indices_into(3, 0, 2))


DECLARATIONS = [Operator("GatherElements", gather_elements, BITS, gather_elements_cases, thorough=WIDTHS)]
