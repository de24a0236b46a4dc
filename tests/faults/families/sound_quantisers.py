"""Sound ways to quantise and dequantise."""

from functools import partial
from typing import Any

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_steps import Binary, float_info, is_float, numpy_type, saturated, times_reciprocal
from onnx_conform.values.tensors import Array

Q4_0_BLOCK = np.dtype([("scale", "<f2"), ("codes", "u1", 16)])


def quantised(ratio: Array, zero_point: Array, saturates: bool = True) -> Array:
    """`ratio` is x / scale. The result has the zero point's type."""
    ratio, zero = ratio.astype(np.float64), zero_point.astype(np.float64)
    if not is_float(zero_point):
        return saturated(np.rint(ratio) + zero, zero_point.dtype)
    largest = float(float_info(zero_point.dtype).max) if saturates else np.inf
    return np.asarray(np.clip(np.where(zero == 0, ratio, ratio + zero), -largest, largest)).astype(zero_point.dtype)


def for_each_element(c: Call, parameter: Array) -> Array:
    """A scale or a zero point, in a shape that broadcasts to the input's."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = c["axis"] % c.x.ndim
    if c["block_size"]:
        return parameter.take(np.arange(c.x.shape[axis]) // c["block_size"], axis)
    return parameter.reshape(parameter.size, *[1] * (c.x.ndim - 1 - axis))


def division_type(c: Call) -> Any:
    """Nothing divides in int32 or float8e8m0, so those scales get a float type that holds them."""
    if c["precision"]:
        return numpy_type(c["precision"])
    return {"int32": np.float64, "float8_e8m0fnu": np.float32}.get(c.y.dtype.name, c.y.dtype)


def quantize(c: Call, divide: Binary, widens: bool) -> Array:
    working = np.dtype(division_type(c))
    if widens and working.itemsize < 4:
        working = np.dtype(np.float32)
    zero_point = c.input(2)
    if zero_point is None:
        zero_point = np.zeros((), numpy_type(c["output_dtype"]) if c["output_dtype"] else np.uint8)
    ratio = divide(c.x.astype(working), for_each_element(c, c.y).astype(working))
    return quantised(ratio, for_each_element(c, zero_point), saturates=c["saturate"] != 0)


def dequantize(c: Call, working: Any = None) -> Array:
    """The difference is exact. The product is in the output's type unless another is given."""
    output = numpy_type(c["output_dtype"]) if c["output_dtype"] else c.y.dtype
    codes = c.x.astype(np.float64)
    if c.input(2) is not None:
        codes = codes - for_each_element(c, c.inputs[2]).astype(np.float64)
    return (codes.astype(working or output) * for_each_element(c, c.y).astype(working or output)).astype(output)


def dynamic_quantize(c: Call, divide: Binary) -> tuple[Array, Array, Array]:
    low, high = c.x.min(initial=0), c.x.max(initial=0)
    scale = np.asarray(divide(high - low, np.array(255, np.float32)) if high > low else 1, np.float32)
    zero_point = saturated(divide(-low, scale), np.dtype(np.uint8))
    return quantised(divide(c.x, scale), zero_point), scale, zero_point


def dequantize_q4_0(c: Call) -> Array:
    """The offset of 8 is scaled once for each block, unless that would turn an infinite scale into NaN."""
    blocks = np.frombuffer(c.x.tobytes(), Q4_0_BLOCK)
    scales = blocks["scale"].astype(np.float32)[:, None]
    codes = np.concatenate([blocks["codes"] & 15, blocks["codes"] >> 4], 1)
    values = np.where(np.isfinite(scales), scales * codes - 8 * scales, scales * (codes.astype(np.float32) - 8))
    return values.reshape(c["shape"]).astype(numpy_type(c["output_dtype"]))


sound("quantize-in-stated-precision", "QuantizeLinear", partial(quantize, divide=np.divide, widens=False))
sound("quantize-by-reciprocal-in-float32", "QuantizeLinear", partial(quantize, divide=times_reciprocal, widens=True))
sound("dequantize-in-output-type", "DequantizeLinear", dequantize)
sound("dequantize-in-float32", "DequantizeLinear", partial(dequantize, working=np.float32))
sound("dynamic-quantize-by-division", "DynamicQuantizeLinear", partial(dynamic_quantize, divide=np.divide))
sound("dynamic-quantize-by-reciprocal", "DynamicQuantizeLinear", partial(dynamic_quantize, divide=times_reciprocal))
sound("dequantize-q4-0-scaled-offset", "DequantizePacked", dequantize_q4_0, lambda c: c["format"] == "gguf:q4_0")
