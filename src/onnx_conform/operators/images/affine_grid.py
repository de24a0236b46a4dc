"""AffineGrid."""

from collections.abc import Iterator

import numpy as np

from onnx_conform.bounds import formats, precise, sums
from onnx_conform.bounds.rules import CARRIED
from onnx_conform.bounds.val import Val, stack
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.factors import flags, result_ranks
from onnx_conform.operators.inputs import ints, signed, small
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import label, pairwise
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType

_POSITION_ROUNDINGS = 16  # of the function body's -1 + step / 2 + i * step, where step = 2 / length


def _positions(node: Node, length: int, dtype: DType) -> Val:
    node.silent("where align_corners puts a single pixel", node.align_corners and length == 1)
    gaps = max(length - node.align_corners, 1)
    numerators = 2.0 * np.arange(length) + 1 - node.align_corners - gaps
    error = _POSITION_ROUNDINGS * formats.unit_roundoff(dtype) * (gaps.bit_count() > 1 or gaps > 2**dtype.precision)
    return Val(dtype, (precise.lift(numerators) if dtype is dtypes.F64 else numerators) / gaps, np.full(length, error))


def affine_grid(node: Node, theta: Val, size: Val) -> Val:
    batch, _, *lengths = size.integers()
    node.disputed("the function body fails on a batch of one image", batch == 1 and len(lengths) == 2)
    indices = np.indices(lengths).reshape(len(lengths), -1)
    rows = [_positions(node, length, theta.dtype)[at] for length, at in zip(lengths, indices)]
    points = stack([*rows[::-1], Val.of(theta.dtype, np.ones(indices.shape[1]))], 1)
    return sums.matmul(points, theta.transpose(0, 2, 1)).reshape(batch, *lengths, len(lengths))


def affine_cases(t: Target) -> Iterator[Draft]:
    yield Draft("default", small(2, 2, 3), ints([2, 3, 2, 4]))
    for s in pairwise(lengths=((3, 5), (4, 7), (2, 3, 5), (3, 2, 4)), align=(0, 1), batch=(2, 3), fed=(False, True)):
        size = ints([s.batch, 3, *s.lengths]).constant(not s.fed)
        yield Draft(s.name, small(s.batch, len(s.lengths), len(s.lengths) + 1), size, align_corners=s.align)
    yield Draft("one_image", small(1, 2, 3), ints([1, 3, 2, 4]), special=True)
    yield Draft("one_volume", small(1, 3, 4), ints([1, 3, 2, 4, 2]))
    yield Draft("rounding", signed(0.25, 2, 2, 2, 3), ints([2, 1, 4, 2]))
    if not t.is_lead:
        return
    for lengths in ((1, 3), (3, 1), (1, 2, 3)):
        theta, size = small(2, len(lengths), len(lengths) + 1), ints([2, 1, *lengths])
        yield Draft(f"single_{label(lengths)}", theta, size)
        yield Draft(f"single_{label(lengths)}_aligned", theta, size, align_corners=1, special=True)
    yield Draft("tail", small(2, 2, 3), ints([2, 1, 2, 67]))
    yield Draft("empty_batch", small(0, 2, 3), ints([0, 1, 2, 3]))
    yield Draft("constant_theta", small(2, 2, 3).constant(), ints([2, 1, 2, 3]).fed())
    yield Draft("reshaped", small(2, 2, 3), ints([2, 1, 2, 3]).fed()).then(small(3, 2, 3), ints([3, 2, 5, 2]))


DECLARATIONS = [
    Operator(
        "AffineGrid",
        affine_grid,
        CARRIED,
        affine_cases,
        factors=[result_ranks(4), flags("align_corners")],
        shared_axes="batch _ _, [batch channels? *space?]",
    )
]
