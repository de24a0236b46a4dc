"""MatMul and its kin."""

from collections.abc import Iterator

from onnx_conform.operators.declare import Case, Operator, Target
from onnx_conform.operators.inputs import signed, small, wide
from onnx_conform.oracle import sums
from onnx_conform.oracle.rules import SUMMED

_SHAPES = {
    "matrices": ((3, 4), (4, 5)),
    "vectors": ((5,), (5,)),
    "vector_matrix": ((5,), (5, 3)),
    "matrix_vector": ((3, 5), (5,)),
    "vector_batch": ((4,), (2, 4, 3)),
    "batch_vector": ((2, 3, 4), (4,)),
    "batch_matrix": ((2, 3, 4), (4, 2)),
    "matrix_batch": ((3, 4), (2, 4, 3)),
    "broadcast_batch": ((2, 1, 3, 4), (5, 4, 2)),
    "empty_rows": ((0, 3), (3, 2)),
    "inner_0": ((3, 0), (0, 2)),
    "inner_1": ((3, 1), (1, 2)),
    "tails": ((19, 5), (5, 35)),
}


def matmul_cases(t: Target) -> Iterator[Case]:
    for name, (a, b) in _SHAPES.items():
        yield Case(name, small(*a), small(*b))
    yield Case("inner_131", small(3, 131, limit=1), small(131, 5, limit=1))
    yield Case("constant_right", small(3, 17), small(17, 19).constant())
    yield Case("reshaped", small(2, 3), small(3, 4)).then(small(5, 17), small(17, 2)).then(small(1, 3), small(3, 1))
    if t.dtype.is_float:
        yield Case("rounding", signed(0.25, 4, 9, 3), signed(0.25, 4, 3, 7), core=True)
    else:
        yield Case("wide", wide(t.dtype.bits - 6, 5, 3), small(3, 5), core=True)


DECLARATIONS = [Operator("MatMul", lambda node, a, b: sums.matmul(a, b), SUMMED, matmul_cases)]
