"""Operators that change a tensor's shape or order its axes anew."""

from collections.abc import Iterator
from itertools import permutations

from onnx_conform.operators.combinations import label
from onnx_conform.operators.declare import WIDTHS, Case, Operator, Target
from onnx_conform.operators.inputs import anything
from onnx_conform.oracle.rules import BITS


def transpose_cases(t: Target) -> Iterator[Case]:
    yield Case("default", anything(2, 3, 5))
    yield Case("scalar", anything())
    yield Case("vector", anything(5), perm=[0])
    yield Case("empty", anything(2, 0, 3), perm=[2, 0, 1])
    yield Case("tail", anything(35, 67))
    for perm in [*permutations(range(3)), (0, 2, 3, 1), (0, 3, 1, 2), (3, 1, 4, 0, 2), (5, 0, 3, 1, 4, 2)]:
        yield Case(f"perm_{label(perm)}", anything(*(2, 3, 5, 1, 2, 3)[: len(perm)]), perm=perm)
    yield Case("reshaped", anything(2, 3)).then(anything(5, 17)).then(anything(1, 2))


DECLARATIONS = [
    Operator("Transpose", lambda node, x: x.transpose(*node.perm or ()), BITS, transpose_cases, thorough=WIDTHS),
]
