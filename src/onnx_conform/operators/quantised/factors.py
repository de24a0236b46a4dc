"""What can vary in a node that quantises, packs, or computes on quantised values."""

import math

from onnx_conform.operators.factors import (
    Described,
    Factor,
    Part,
    axis_place,
    classes,
    flag,
    forbid,
    kind_of,
    one_of,
    presence,
    ranks,
    together,
    type_among,
    unpaired,
    whether,
)
from onnx_conform.operators.sample import Sighting
from onnx_conform.operators.windows.factors import CONVOLUTION

_FLOATS = ("f32", "f16", "bf16")
_FORMATS = [
    f"gguf:{name}"
    for names in (
        "q4_0 q4_1 q5_0 q5_1 q8_0 q8_1 q2_k q3_k q4_k q5_k q6_k q8_k iq2_xxs iq2_xs iq3_xxs iq1_s iq4_nl iq3_s iq2_s",
        "iq4_xs iq1_m tq1_0 tq2_0 mxfp4 nvfp4 q1_0 q2_0",
    )
    for name in names.split()
]


def _granularity(seen: Sighting) -> str:
    return "blocks" if seen.value("block_size") else "axis" if math.prod(seen.shape(1)) > 1 else "tensor"


def _place(seen: Sighting) -> str:
    if _granularity(seen) == "tensor":
        return "unused"
    rank = len(seen.shape())
    at = seen.value("axis") % max(rank, 1)
    return "first" if at == 0 else "last" if at == rank - 1 else "inner"


def _zero_point(name: str) -> Factor:
    def read(seen: Sighting) -> str:
        return "absent" if not seen.has(name) else "several" if math.prod(seen.shape(name)) > 1 else "one"

    return Factor(name, ("absent", "one", "several"), read)


def _several(name: str) -> Factor:
    return whether(f"several_{name}s", lambda seen: math.prod(seen.shape(name)) > 1)


_LINEAR: list[Part] = [
    Factor("scale_by", ("tensor", "axis", "blocks"), _granularity, ("block_size",)),
    # The default axis of 1 stands beside a scale for the whole tensor, whatever the rank.
    Factor("axis", ("unused", "first", "inner", "last"), _place),
    whether("axis_negative", lambda seen: seen.value("axis") < 0).only_acts_if(lambda scale_by: scale_by != "tensor"),
    forbid(
        "a scale for the whole tensor has no axis", lambda scale_by, axis: (scale_by == "tensor") != (axis == "unused")
    ),
    forbid(
        "the rank has no such axis", lambda rank, axis: rank < {"unused": 0, "first": 1, "last": 2, "inner": 3}[axis]
    ),
]
_PACKING: list[Part] = [
    ranks(1),
    axis_place(),
    classes(
        "bits",
        ("absent", "within_a_byte", "across_bytes"),
        lambda bits: "absent" if not bits else "across_bytes" if 8 % bits else "within_a_byte",
    ),
    presence("radix"),
    together("radix requires group_size", "radix", "group_size"),
    forbid("just one of bits and radix is given", lambda bits, radix: (bits != "absent") == radix),
]

FACTORS: Described = {
    "ConvInteger": [CONVOLUTION, _zero_point("w_zero_point")],
    "DequantizeLinear": [_LINEAR, type_among("output_dtype", "absent", *_FLOATS)],
    "DequantizePacked": [
        ranks(1, 1),
        one_of("format", *_FORMATS),
        type_among("output_dtype", *_FLOATS, "f64"),
        unpaired("it only reshapes the result", "shape"),
    ],
    "MatMulInteger": [
        ranks(1),
        ranks(1, 3, "B", "b_rank"),
        _zero_point("a_zero_point"),
        _zero_point("b_zero_point"),
        forbid("a vector is one row", lambda rank, a_zero_point: rank == 1 and a_zero_point == "several"),
        forbid("a vector is one column", lambda b_rank, b_zero_point: b_rank == 1 and b_zero_point == "several"),
    ],
    "Pack": [_PACKING, type_among("output_type", "u8", "u32")],
    "QLinearConv": [CONVOLUTION, _several("w_scale")],
    "QLinearMatMul": [
        ranks(1),
        ranks(1, 3, "b", "b_rank"),
        _several("a_scale"),
        _several("b_scale"),
        forbid("a vector is one row", lambda rank, several_a_scales: rank == 1 and several_a_scales),
        forbid("a vector is one column", lambda b_rank, several_b_scales: b_rank == 1 and several_b_scales),
    ],
    "QuantizeLinear": [
        _LINEAR,
        Factor("to", ("integer", "packed_integer", "float8", "packed_float"), lambda seen: kind_of(seen.result_type)),
        flag("saturate").only_acts_if(lambda to: to == "float8"),
        forbid(
            "with neither, the result is uint8",
            lambda to, output_dtype, y_zero_point: to != "integer" and not output_dtype and not y_zero_point,
        ),
    ],
    "Unpack": _PACKING,
}
