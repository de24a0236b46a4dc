"""Sound ways to multiply and convolve quantised tensors."""

from functools import partial

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_convolutions import biased, filtered, windows_of
from faults.families.sound_quantisers import quantised
from faults.families.sound_steps import Binary, by_channel, is_float, padded_inputs
from onnx_conform.values.tensors import Array


def accumulator(codes: Array) -> Array:
    return codes.astype(np.float32 if is_float(codes) else np.int32)


def with_zero_points_apart(multiply: Binary, a: Array, a_zero: Array, b: Array, b_zero: Array) -> Array:
    """As gemmlowp does: the raw codes' product, corrected by sums of rows and columns."""
    a, b = accumulator(a), accumulator(b)
    a_zero, b_zero = np.broadcast_to(accumulator(a_zero), a.shape), np.broadcast_to(accumulator(b_zero), b.shape)
    return multiply(a, b) - multiply(a_zero, b) - multiply(a, b_zero) + multiply(a_zero, b_zero)


def real_values(codes: Array, scale: Array, zero_point: Array) -> Array:
    return (codes.astype(np.float32) - zero_point.astype(np.float32)) * scale.astype(np.float32)


def along_first_axis(parameter: Array | None, x: Array) -> Array:
    """A scale or a zero point for each row of a matrix, or each filter."""
    if parameter is None:
        return np.zeros((), x.dtype)
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter.reshape(parameter.size, *[1] * (x.ndim - 1)) if parameter.ndim == 1 else parameter


def along_last_axis(parameter: Array | None, x: Array) -> Array:
    return parameter if parameter is not None and parameter.size != 1 else along_first_axis(parameter, x)


def convolved(c: Call, x: Array, w: Array) -> Array:
    return filtered(windows_of(c, x.shape[2:], w.shape[2:]).gather(x), w, c["group"])


def matmul_integer(c: Call) -> Array:
    a, b, a_zero, b_zero = padded_inputs(c, 4)
    return with_zero_points_apart(np.matmul, a, along_first_axis(a_zero, a), b, along_last_axis(b_zero, b))


def convolved_codes(c: Call, x: Array, x_zero: Array | None, w: Array, w_zero: Array | None) -> Array:
    return with_zero_points_apart(partial(convolved, c), x, along_first_axis(x_zero, x), w, along_first_axis(w_zero, w))


def conv_integer(c: Call) -> Array:
    x, w, x_zero, w_zero = padded_inputs(c, 4)
    return convolved_codes(c, x, x_zero, w, w_zero)


def requantised(sums: Array, first_scale: Array, second_scale: Array, y_scale: Array, y_zero: Array) -> Array:
    """The three scales are folded into one float32 multiplier."""
    multiplier = first_scale.astype(np.float32) * second_scale.astype(np.float32) / y_scale.astype(np.float32)
    return quantised(sums.astype(np.float32) * multiplier, y_zero)


def matmul_operands(c: Call) -> list[Array]:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = c.inputs
    of_a = [along_first_axis(each, a) for each in (a_scale, a_zero)]
    of_b = [along_last_axis(each, b) for each in (b_scale, b_zero)]
    return [a, *of_a, b, *of_b, y_scale.reshape(()), y_zero.reshape(())]


def matmul_requantised(c: Call) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = matmul_operands(c)
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    y = requantised(with_zero_points_apart(np.matmul, left, a_zero, right, b_zero), a_scale, b_scale, y_scale, y_zero)
    return y.squeeze(tuple(axis for axis, operand in ((-2, a), (-1, b)) if operand.ndim == 1))


def matmul_dequantised(c: Call) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = matmul_operands(c)
    y = real_values(a, a_scale, a_zero) @ real_values(b, b_scale, b_zero)
    return quantised(y / y_scale.astype(np.float32), y_zero)


def conv_requantised(c: Call) -> Array:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias = padded_inputs(c, 9)
    sums = biased(convolved_codes(c, x, x_zero, w, w_zero), bias)
    return requantised(sums, x_scale, by_channel(w_scale, x.ndim), y_scale, y_zero)


sound("matmul-integer-zero-points-apart", "MatMulInteger", matmul_integer)
sound("conv-integer-zero-points-apart", "ConvInteger", conv_integer)
sound("qlinear-matmul-folded-scales", "QLinearMatMul", matmul_requantised)
sound("qlinear-matmul-dequantised", "QLinearMatMul", matmul_dequantised)
sound("qlinear-conv-folded-scales", "QLinearConv", conv_requantised)
