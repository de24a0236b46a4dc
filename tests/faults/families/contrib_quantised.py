"""Faults in onnxruntime's operators on 8-bit tensors."""

from typing import Any

import numpy as np

from faults.call import Call
from faults.common import both, typed
from faults.contrib import quantised as q
from faults.contrib.steps import from_first_run, has, plant, plant_misreading, with_attributes, with_tail
from faults.families.contrib_layers import is_op
from faults.families.contrib_weights import saturation_of_pairs
from faults.families.sound_convolutions import biased
from faults.families.sound_quantised_products import convolved
from onnx_conform.values.tensors import Array


def range_without_0(k: q.DynamicQuantizeMatMul, left: Any) -> Any:
    if not k.c.x.size or np.ptp(k.c.x) == 0:
        return left
    scale = np.ptp(k.c.x) / np.float32(255)
    zero_point = np.rint(-k.c.x.min() / scale).clip(0, 255)
    return (np.rint(k.c.x / scale) + zero_point).clip(0, 255), scale, zero_point


def saturating_sums(k: q.QGemm, sums: Array) -> Array:
    a, b = k.operands
    return sums + saturation_of_pairs(a[:, None], b.T)


def padded_with_code_0(k: q.QLinearConv, sums: Array) -> Array:
    x = q.channels_first(k.c, k.c.x.astype(float))
    whole = k.filters.reshape(len(k.filters), -1).sum(1) * k.zero(2)
    return q.in_given_layout(k.c, biased(biased(convolved(k.as_conv, x, k.filters), -whole), k.c.input(8)))


def sums_in_16_bits(k: q.QLinearMean, sums_and_count: Any) -> Any:
    sums, count = sums_and_count
    return (sums + 2**15) % 2**16 - 2**15, count


def copied_where_scales_match(k: q.QLinearConcat, parts: list[Array]) -> list[Array]:
    inputs = k.c.inputs
    return [
        (x - k.result_zero) * scale if scale == k.result_scale else part
        for part, x, scale in zip(parts, inputs[2::3], inputs[3::3])
    ]


def scalar_first_swaps_only_data(c: Call) -> Call:
    return c.with_input(1, c.inputs[4]).with_input(4, c.inputs[1])


def first_of(position: int) -> Any:
    return lambda c: c.with_input(position, c.inputs[position].ravel()[:1].reshape(()))


Dynamic, ToFloat = q.DynamicQuantizeMatMul, q.MatMulIntegerToFloat
plant("dynamic-matmul-range-leaves-out-0", Dynamic, left=range_without_0)
plant("dynamic-matmul-of-zeros-gives-nan", Dynamic, lambda c: not c.x.any(), real=lambda k, x: x * np.nan)
plant_misreading("dynamic-matmul-first-columns-zero-point", Dynamic, lambda c: np.size(c.input(3)) > 1, first_of(3))
plant(
    "integer-to-float-bias-is-scaled",
    ToFloat,
    both(has(6), lambda c: c.inputs[3].size > 1),
    bias=lambda k, x: x * k.given(3).ravel()[: x.size],
)
plant("integer-to-float-signed-zero-point-unsigned", ToFloat, typed("i8"), left=lambda k, x: (*x[:2], x[2] % 256))
plant(
    "qgemm-pairs-saturate",
    q.QGemm,
    both(typed("u8"), typed("i8", 3), lambda c: c.x.size * c.inputs[3].size < 2**26),
    sums=saturating_sums,
)
plant("qgemm-alpha-skips-c", q.QGemm, has(6), sums=lambda k, x: x + k.c.inputs[6] * (1 / k.c["alpha"] - 1))
plant_misreading(
    "qgemm-transposed-b-has-one-scale", q.QGemm, lambda c: c["transB"] and c.inputs[4].size > 1, first_of(4)
)
plant_misreading(
    "qlinear-add-scalar-first-swaps-scales",
    q.QLinearBinary,
    both(is_op("QLinearAdd"), lambda c: c.x.size == 1 < c.inputs[3].size),
    scalar_first_swaps_only_data,
)
plant(
    "qlinear-mul-tail-wraps",
    q.QLinearBinary,
    both(is_op("QLinearMul"), lambda c: c.x.ndim > 0),
    y=lambda k, y: with_tail(y, k.unclipped, 16),
)
plant("qlinear-table-built-once", q.QLinearUnary, result_scale=from_first_run)
plant(
    "qlinear-leaky-relu-as-a-maximum",
    q.QLinearUnary,
    is_op("QLinearLeakyRelu"),
    real=lambda k, x: np.maximum(k.dequantised(0), k.c["alpha"] * k.dequantised(0)),
)
plant_misreading(
    "qlinear-softmax-ignores-opset", q.QLinearSoftmax, lambda c: c["opset"] < 13, with_attributes(opset=13)
)
plant(
    "qlinear-softmax-shifts-by-top-code",
    q.QLinearSoftmax,
    peak=lambda k, x: (np.iinfo(k.c.x.dtype).max - k.zero(2)) * k.c.y,
)
plant(
    "qlinear-global-pool-sums-in-16-bits",
    q.QLinearMean,
    is_op("QLinearGlobalAveragePool"),
    sums_and_count=sums_in_16_bits,
)
plant_misreading(
    "qlinear-pool-channels-last-never-counts-padding",
    q.QLinearMean,
    lambda c: c["channels_last"] and c["count_include_pad"],
    with_attributes(count_include_pad=0),
)
plant(
    "qlinear-reduce-mean-divides-as-integers",
    q.QLinearMean,
    is_op("QLinearReduceMean"),
    sums_and_count=lambda k, x: (np.trunc(x[0] / max(x[1], 1)), 1),
)
plant("qlinear-concat-copies-where-scales-match", q.QLinearConcat, parts=copied_where_scales_match)
plant_misreading(
    "qlinear-where-copies-y-where-scales-match",
    q.QLinearWhere,
    lambda c: c.inputs[5] == c.inputs[7],
    lambda c: c.with_input(6, c.inputs[8]),
)
plant(
    "contrib-qlinear-conv-channels-last-pads-with-code-0",
    q.QLinearConv,
    lambda c: c["channels_last"],
    sums=padded_with_code_0,
)
plant(
    "contrib-quantize-adds-zero-point-before-rounding",
    q.QuantizeLinear,
    has(2),
    unclipped=lambda k, x: np.rint(k.ratio + k.result_zero),
)
plant(
    "contrib-quantize-16-bits-through-int32",
    q.QuantizeLinear,
    both(has(2), typed("i16 u16", 2)),
    unclipped=lambda k, x: np.where(x >= 2**31, -(2**31), x),
)
plant(
    "contrib-dequantize-difference-wraps-in-int16",
    q.DequantizeLinear,
    typed("i16 u16"),
    centred=lambda k, x: (x + 2**15) % 2**16 - 2**15,
)
