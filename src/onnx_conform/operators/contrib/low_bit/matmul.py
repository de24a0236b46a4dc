"""MatMulNBits."""

import math
from collections.abc import Iterator

import numpy as np

from onnx_conform.bounds.rules import Rule
from onnx_conform.bounds.val import Val
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.contrib.low_bit import matmul_cases
from onnx_conform.operators.contrib.low_bit.weights import WIDTHS, Matrix, require_block_size, unpacked
from onnx_conform.operators.declare import LargeCases
from onnx_conform.operators.factors import Factor, Part, classes, one_of, ranks, unpaired
from onnx_conform.operators.node import Node
from onnx_conform.operators.probes import SPIKE, Numbers, Probing
from onnx_conform.operators.sample import Sample
from onnx_conform.operators.slabs import Slabs
from onnx_conform.values.dtypes import F16, F32
from onnx_conform.values.tensors import ceil_div

RULE = Rule("that of a sum of dequantised weights, and of rounding the activations as far as accuracy_level asks")


def matmul(
    node: Node, a: Val, b: Val, scales: Val, zeros: Val | None = None, g_idx: Val | None = None, bias: Val | None = None
) -> Val:
    node.not_known("weights in a provider's own layout", node.weight_prepacked)
    node.not_known(f"{node.bits} bits", node.bits not in WIDTHS)
    node.not_known(f"the accuracy_level {node.accuracy_level}", node.accuracy_level not in range(5))
    require_block_size(node.block_size)
    depth, width, blocks = node.K, node.N, ceil_div(node.K, node.block_size)
    if a.shape[-1:] != (depth,) or min(depth, width) < 1 or (bias and bias.shape != (width,)):
        raise ValueError(f"its A or bias does not fit K = {depth} and N = {width}")
    packed_shape = (width, blocks, node.block_size * node.bits // 8)
    if b.ndim != len(packed_shape) or any(size not in (0, full) for size, full in zip(b.shape, packed_shape)):
        raise ValueError(f"its B has the shape {list(b.shape)}, but needs {list(packed_shape)}")
    if not b.size:
        node.may_be_refused("the text says that only some providers take empty weights")
        nothing = Val.of(a.dtype, np.zeros((*a.shape[:-1], width)))
        return nothing + bias if bias else nothing
    codes = unpacked(node, b, node.bits).reshape(width, -1)[:, :depth]
    matrix = Matrix(
        codes,
        _by_row(node, "scales", scales, blocks),
        _zero_points(node, a, zeros, blocks),
        node.block_size,
        _blocks_named(node, g_idx, blocks) if g_idx else None,
    )
    y = matrix.times(node, a.reshape(math.prod(a.shape[:-1]), depth), bias, node.accuracy_level)
    return y.reshape(*a.shape[:-1], width)


def _by_row(node: Node, name: str, x: Val, columns: int) -> Val:
    if x.shape not in ((node.N, columns), (node.N * columns,)):
        raise ValueError(f"its {name} have the shape {list(x.shape)}, but need {[node.N, columns]}")
    if x.ndim == 1:
        node.may_be_refused(f"only the text of earlier releases has flat {name}")
    return x.reshape(node.N, columns)


def _zero_points(node: Node, a: Val, zeros: Val | None, blocks: int) -> Val:
    if zeros is None:
        return Val.of(a.dtype, np.full((node.N, blocks), 2 ** (node.bits - 1)))
    if zeros.dtype.is_integer:
        packed = _by_row(node, "zero_points", zeros, ceil_div(blocks * node.bits, 8))
        return Val.of(a.dtype, unpacked(node, packed, node.bits, blocks))
    if zeros.dtype is not a.dtype:
        raise ValueError("its zero_points must be packed, or have the type of A")
    return _by_row(node, "zero_points", zeros, blocks)


def _blocks_named(node: Node, g_idx: Val, blocks: int) -> np.ndarray:
    node.by_convention("g_idx gives each of the K rows the block whose scale and zero point it takes")
    node.may_be_refused("g_idx is deprecated")
    named = g_idx.integer_array()
    if g_idx.shape not in ((node.K,), (blocks * node.block_size,)) or np.any((named < 0) | (named >= blocks)):
        raise ValueError(f"its g_idx must name one of {blocks} blocks for each of {node.K} rows")
    return named[: node.K]


def _zero_point_form(sample: Sample) -> str:
    zeros = sample.tensor("zero_points")
    return "absent" if zeros is None else "packed" if zeros.dtype.is_integer else "float"


def _blocks(sample: Sample) -> str:
    """Packed zero points end within a byte where the blocks are odd."""
    blocks = ceil_div(sample.value("K"), sample.value("block_size"))
    return "one" if blocks == 1 else "odd" if blocks % 2 else "even"


_FACTORS: list[Part] = [
    ranks(1, 4),
    one_of("bits", *WIDTHS),
    one_of("block_size", 32, 16, 64, 128, 256),
    one_of("accuracy_level", 0, 1, 2, 3, 4),
    Factor("zero_points", ("absent", "packed", "float"), _zero_point_form),
    Factor("blocks", ("even", "odd", "one"), _blocks),
    Factor("short", (False, True), lambda sample: sample.value("K") % sample.value("block_size") > 0, ("K",)),
    classes("N", ("several", "one"), lambda width: "one" if width == 1 else "several"),
    unpaired("such a layout is one provider's own", "weight_prepacked"),
]


def _by_columns(sample: Sample) -> Slabs:
    """Every input but A and g_idx has a row for each column of the result."""
    return Slabs(sample.value("N"), {at: 0 for at in sample.inputs if at not in (0, 4)}, attribute="N")


def _probe(p: Probing) -> Iterator[Numbers]:
    """Each row has zeros and one other value, so it survives any rounding to 8 bits."""
    shape = p.sample.shape()
    signs = np.resize([1, -2, 0.5], (*shape[:-1], 1))
    if p.working.bits > 16:
        yield {0: p.marks(shape, [-1], ceil_div(shape[-1], 8)) * signs}
    else:
        yield from ({0: p.marks(shape, [-1], count) * signs * SPIKE} for count in p.counts(2, 48))


DECLARATIONS = [
    contrib(
        "MatMulNBits",
        matmul,
        RULE,
        matmul_cases.cases,
        drawing=matmul_cases.drawing,
        factors=_FACTORS,
        shared_axes="*rows _",
        terms=lambda sample: sample.value("K"),
        slabs=_by_columns,
        probe=_probe,
        large=LargeCases(matmul_cases.large_cases, (F32, F16)),
        implied_sizes=lambda attributes, sizes: [(0, -1, attributes.get("K"))],
    )
]
