"""DequantizePacked."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from onnx_conform.bounds.rules import EXACT, NAN
from onnx_conform.bounds.val import Val
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.factors import Part, one_of, ranks, type_among, unpaired
from onnx_conform.operators.inputs import Input, Random, signed, values
from onnx_conform.operators.node import Node
from onnx_conform.operators.quantised.gguf_blocks import FORMATS, BlockFormat
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType

_Q4_0, _ELEMENTS = "gguf:q4_0", 32


def dequantize_packed(node: Node, x: Val) -> Val:
    dtype = next(dtype for dtype in dtypes.FLOATS if dtype.code == node.output_dtype)
    if 0 in node.shape:
        return Val.of(dtype, np.zeros(node.shape))
    if node.format not in FORMATS:
        raise Unsupported(f"the oracle does not know this packed format: '{node.format}'")
    form = FORMATS[node.format]
    blocks = np.frombuffer(node.exact(x).data.astype(np.uint8).tobytes(), form.record)
    return Val.of(dtype, form.decode(blocks).reshape(node.shape))


def _blocks(scales: Input) -> Input:
    """Each half of a block holds every code once."""

    def draw(random: Random, dtype: DType) -> Any:
        heads = np.asarray(scales.draw(random, dtypes.F16), "<f2").reshape(-1, 1).view(np.uint8)
        codes = [random.permutation(16) + 16 * random.permutation(16) for _ in heads]
        return np.hstack([heads, np.reshape(codes, (-1, 16))]).ravel()

    return Input(draw)


def _any_blocks(form: BlockFormat, count: int, **chosen: Any) -> Input:
    """Random bits, but for the fields that are chosen, and for scales, which keep the results inside float16."""

    def draw(random: Random, dtype: DType) -> Any:
        blocks = np.frombuffer(random.bytes(count * form.record.itemsize), form.record).copy()
        for name in form.record.names or ():
            if name in chosen:
                blocks[name] = chosen[name]
            elif name == "exponent":
                blocks[name] = random.randint(120, 135, count)
            elif form.record[name].kind == "f":
                blocks[name] = signed(0.01, 4, count).draw(random, dtypes.F32)
        return blocks.view(np.uint8)

    return Input(draw)


def _other_formats(t: Target) -> Iterator[Draft]:
    def case(name: str, form: str, rows: int, to: DType = dtypes.F32, **chosen: Any) -> Draft:
        data, shape = _any_blocks(FORMATS[form], 2 * rows, **chosen), [rows, 2 * FORMATS[form].elements]
        return Draft(f"{form.removeprefix('gguf:')}_{name}", data, format=form, shape=shape, output_dtype=to.code)

    for form, dtype in product(FORMATS, t.types("T")):
        if form != _Q4_0:
            yield case(f"to_{dtype.name}", form, 2, dtype)
    yield from (case("no_rows", form, 0, dtypes.F16) for form in FORMATS if form != _Q4_0)
    yield case("extreme_scales", "gguf:mxfp4", 3, exponent=[0, 1, 2, 253, 254, 255])
    yield case("every_scale", "gguf:nvfp4", 32, scales=np.arange(256).reshape(64, 4))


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
            )
    yield from _other_formats(t)


_FORMATS = [
    f"gguf:{name}"
    for names in (
        "q4_0 q4_1 q5_0 q5_1 q8_0 q8_1 q2_k q3_k q4_k q5_k q6_k q8_k iq2_xxs iq2_xs iq3_xxs iq1_s iq4_nl iq3_s iq2_s",
        "iq4_xs iq1_m tq1_0 tq2_0 mxfp4 nvfp4 q1_0 q2_0",
    )
    for name in names.split()
]


_DEQUANTIZE_PACKED_FACTORS: list[Part] = [
    ranks(1, 1),
    one_of("format", *_FORMATS),
    type_among("output_dtype", "f32", "f16", "bf16", "f64"),
    unpaired("it only reshapes the result", "shape"),
]


DECLARATIONS = [
    Operator("DequantizePacked", dequantize_packed, EXACT.settling(NAN), cases, factors=_DEQUANTIZE_PACKED_FACTORS)
]
