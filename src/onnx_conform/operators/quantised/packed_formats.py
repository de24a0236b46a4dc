"""DequantizePacked. The schema gives the layout of Q4_0 alone, and refers to another document for the rest."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_conform.bounds.rules import EXACT, NAN
from onnx_conform.bounds.val import Val
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.inputs import Input, Random, signed, values
from onnx_conform.operators.node import Node
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType

_Q4_0, _ELEMENTS, _BYTES = "gguf:q4_0", 32, 18


def dequantize_packed(node: Node, x: Val) -> Val:
    dtype = next(dtype for dtype in dtypes.FLOATS if dtype.code == node.output_dtype)
    if 0 in node.shape:
        return Val.of(dtype, np.zeros(node.shape))
    if node.format != _Q4_0:
        raise Unsupported(f"the oracle does not know this packed format: '{node.format}'")
    blocks = node.exact(x).data.astype(np.uint8).reshape(-1, _BYTES)
    scales, codes = blocks[:, :2].copy().view("<f2").astype(np.float64), blocks[:, 2:].astype(np.int64)
    node.silent_at(
        "what a scale that is not finite gives", np.repeat(~np.isfinite(scales), _ELEMENTS).reshape(node.shape)
    )
    # 11 bits times 4 are exact in float32, so the only rounding is the last, which the spec fixes.
    return Val.of(dtype, (scales * (np.hstack([codes & 15, codes >> 4]) - 8)).reshape(node.shape))


def _blocks(scales: Input) -> Input:
    """Each half of a block holds every code once."""

    def draw(random: Random, dtype: DType) -> Any:
        heads = np.asarray(scales.draw(random, dtypes.F16), "<f2").reshape(-1, 1).view(np.uint8)
        codes = [random.permutation(16) + 16 * random.permutation(16) for _ in heads]
        return np.hstack([heads, np.reshape(codes, (-1, 16))]).ravel()

    return Input(draw)


def cases(t: Target) -> Iterator[Draft]:
    def case(name: str, *shape: int, scales: Any = None, constant: bool = False, **options: Any) -> Draft:
        drawn = signed(0.01, 4, math.prod(shape) // _ELEMENTS) if scales is None else values(scales)
        return Draft(name, _blocks(drawn).constant(constant), format=_Q4_0, shape=list(shape), **options)

    yield case("q4_0", 3, 64)
    yield case("q4_0_one_block", 32)
    yield case("q4_0_rank_4", 2, 1, 3, 96)
    yield case("q4_0_constant", 2, 32, constant=True)
    yield case("q4_0_no_rows", 0, 32)
    yield case("q4_0_no_columns", 2, 0)
    edges = {
        "ties": [1 + 2.0**-10, 1 + 3 * 2.0**-10, 1 + 2.0**-8, 1 + 3 * 2.0**-8],
        "tiny_scales": [0, 2.0**-24, -3 * 2.0**-24, 2.0**-14],
        "huge_scales": [65504, -65504, 9360, 8188],
        "non_finite_scales": [np.inf, -np.inf, np.nan, 1],
    }
    for dtype in t.types("T"):
        yield case(f"q4_0_to_{dtype.name}", 5, 32, output_dtype=dtype.code)
        for name, scales in edges.items():
            yield case(
                f"q4_0_{name}_to_{dtype.name}",
                4,
                32,
                scales=scales,
                output_dtype=dtype.code,
                special=name == "non_finite_scales",
            )


DECLARATIONS = [Operator("DequantizePacked", dequantize_packed, EXACT.settling(NAN), cases)]
