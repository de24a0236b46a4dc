"""The operators on 8-bit tensors, and the domain's own QuantizeLinear and DequantizeLinear."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from faults.call import Call
from faults.contrib.steps import Steps, plus, step
from faults.families.sound_convolutions import biased
from faults.families.sound_pools import taps_and_count
from faults.families.sound_quantised_products import along_first_axis, convolved
from faults.families.sound_quantisers import dynamic_quantize
from faults.families.sound_steps import by_channel, integer_info, sigmoid
from onnx_conform.values.tensors import Array


def channels_first(c: Call, x: Array) -> Array:
    return np.moveaxis(x, -1, 1) if c["channels_last"] else x


def in_given_layout(c: Call, y: Array) -> Array:
    return np.moveaxis(y, 1, -1) if c["channels_last"] else y


class Quantising(Steps):
    """Computes `real` in float32, and quantises it by the scale at `result_at` and the zero point after that."""

    result_at = 3
    real: Any

    def zero(self, position: int) -> Array:
        given = self.c.input(position)
        return np.zeros((), np.float32) if given is None else given.astype(np.float32)

    def centred(self, position: int) -> Array:
        """Of the tensor there, which its scale and zero point follow."""
        return self.c.inputs[position].astype(np.float32) - self.zero(position + 2).reshape(())

    def dequantised(self, position: int) -> Array:
        return self.centred(position) * self.c.inputs[position + 1].reshape(())

    @step
    def result_type(self) -> Any:
        zero_point = self.c.input(self.result_at + 1)
        return (self.c.x if zero_point is None else zero_point).dtype

    @step
    def result_scale(self) -> Array:
        return self.c.inputs[self.result_at].reshape(())

    @step
    def result_zero(self) -> Array:
        return self.zero(self.result_at + 1).reshape(())

    @step
    def ratio(self) -> Array:
        return self.real / self.result_scale

    @step
    def unclipped(self) -> Array:
        return np.rint(self.ratio) + self.result_zero

    @step
    def y(self) -> Array:
        limits = integer_info(self.result_type)
        return np.clip(self.unclipped, limits.min, limits.max)

    @step
    def outputs(self) -> Array:
        return np.asarray(self.y).astype(np.int32).astype(self.result_type)


class QLinearBinary(Quantising):
    ops = "QLinearAdd QLinearMul"
    result_at = 6

    @step
    def real(self) -> Array:
        a, b = self.dequantised(0), self.dequantised(3)
        return a + b if self.c.op.endswith("Add") else a * b


class QLinearUnary(Quantising):
    ops = "QLinearLeakyRelu QLinearSigmoid"

    @step
    def real(self) -> Array:
        x = np.asarray(self.dequantised(0))
        return sigmoid(x) if self.c.op.endswith("Sigmoid") else np.where(x < 0, np.float32(self.c["alpha"]) * x, x)


class QLinearSoftmax(Quantising):
    ops = "QLinearSoftmax"

    @step
    def axes(self) -> tuple[int, ...]:
        axis = self.c["axis"] % self.c.x.ndim
        return (axis,) if self.c["opset"] >= 13 else tuple(range(axis, self.c.x.ndim))

    @step
    def peak(self) -> Array:
        return self.dequantised(0).max(self.axes, keepdims=True, initial=-np.inf)

    @step
    def real(self) -> Array:
        powers = np.exp(self.dequantised(0) - self.peak)
        return powers / powers.sum(self.axes, keepdims=True)


class QLinearMean(Quantising):
    """Adds the codes up as integers."""

    ops = "QLinearAveragePool QLinearGlobalAveragePool QLinearReduceMean"

    @step
    def sums_and_count(self) -> tuple[Array, Any]:
        c, x = self.c, self.centred(0).astype(float)
        if c.op.endswith("ReduceMean"):
            axes = tuple(c["axes"] or range(x.ndim))
            return x.sum(axes, keepdims=bool(c["keepdims"])), math.prod(x.shape[axis] for axis in axes)
        pool = replace(c, op=c.op.rpartition("QLinear")[2], version=22, inputs=[channels_first(c, x)])
        taps, count = taps_and_count(pool)
        sums = taps.sum(2)
        return in_given_layout(c, sums), in_given_layout(c, np.broadcast_to(count, sums.shape))

    @step
    def real(self) -> Array:
        sums, count = self.sums_and_count
        return np.float32(sums) * self.c.y.reshape(()) / np.float32(count)


class QLinearConcat(Quantising):
    ops = "QLinearConcat"
    result_at = 0

    @step
    def parts(self) -> list[Array]:
        return [self.dequantised(at) for at in range(2, len(self.c.inputs), 3)]

    @step
    def real(self) -> Array:
        return np.concatenate(self.parts, self.c["axis"])


class QLinearWhere(Quantising):
    ops = "QLinearWhere"
    result_at = 7

    @step
    def real(self) -> Array:
        return np.where(self.c.x, self.dequantised(1), self.dequantised(4))


class IntegerProduct(Quantising):
    """Exact `sums` of products, times one `factor`."""

    sums: Any
    factor: Any

    @step
    def real(self) -> Array:
        return self.sums.astype(np.float32) * self.factor


class QLinearConv(IntegerProduct):
    ops = "QLinearConv"
    result_at = 6

    @step
    def as_conv(self) -> Call:
        return replace(self.c, op="Conv")

    @step
    def filters(self) -> Array:
        w = self.c.inputs[3]
        return w.astype(float) - along_first_axis(self.c.inputs[5], w)

    @step
    def sums(self) -> Array:
        x = channels_first(self.c, self.centred(0).astype(float))
        return in_given_layout(self.c, biased(convolved(self.as_conv, x, self.filters), self.c.input(8)))

    @step
    def factor(self) -> Array:
        scales = self.c.y.reshape(()) * self.c.inputs[4].ravel()
        return scales if self.c["channels_last"] else by_channel(scales, self.c.x.ndim)


class QGemm(IntegerProduct):
    ops = "QGemm"
    result_at = 7

    @step
    def operands(self) -> tuple[Array, Array]:
        a, b = (
            self.c.inputs[at].T if self.c[f"trans{name}"] else self.c.inputs[at] for at, name in ((0, "A"), (3, "B"))
        )
        return a.astype(float), b.astype(float)

    @step
    def sums(self) -> Array:
        a, b = self.operands
        return plus((a - self.zero(2)) @ (b - self.zero(5)), self.c.input(6))

    @step
    def factor(self) -> Array:
        return np.float32(self.c["alpha"]) * self.c.y * self.c.inputs[4]

    @step
    def outputs(self) -> Array:
        return self.real if self.c.input(7) is None else super().outputs


class MatMulIntegerToFloat(Quantising):
    ops = "MatMulIntegerToFloat"

    @step
    def left(self) -> tuple[Array, Array, Array]:
        """The codes, the scale and the zero point."""
        return self.c.x, self.c.inputs[2], self.zero(4)

    @step
    def right(self) -> tuple[Array, Array, Array]:
        return self.c.y, self.c.inputs[3], self.zero(5)

    @step
    def bias(self) -> Any:
        return self.given(6)

    @step
    def real(self) -> Array:
        (a, a_scale, a_zero), (b, b_scale, b_zero) = self.left, self.right
        a = a.astype(float) - a_zero
        if a_scale.size == a.shape[-1] > 1:  # one for each column of A, which cannot wait for the sum
            a, a_scale = a * a_scale, np.ones(())
        sums = np.float32(a @ (b.astype(float) - b_zero))
        return sums * (a_scale.astype(np.float32) * b_scale.astype(np.float32))

    @step
    def outputs(self) -> Array:
        return np.asarray(plus(self.real, self.bias)).astype(self.right[1].dtype)


class DynamicQuantizeMatMul(MatMulIntegerToFloat):
    ops = "DynamicQuantizeMatMul"

    @step
    def left(self) -> tuple[Array, Array, Array]:
        return dynamic_quantize(self.c, np.divide)

    @step
    def right(self) -> tuple[Array, Array, Array]:
        return self.c.y, self.c.inputs[2], self.zero(3)

    @step
    def bias(self) -> Any:
        return self.given(4)


def along_axis(c: Call, parameter: Array) -> Array:
    if parameter.size == 1:
        return parameter.reshape(())
    axis = (1 if c["axis"] is None else c["axis"]) % c.x.ndim
    return parameter.reshape(parameter.size, *[1] * (c.x.ndim - 1 - axis))


class QuantizeLinear(Quantising):
    ops = "QuantizeLinear"

    @step
    def result_type(self) -> Any:
        return np.dtype(np.uint8) if self.c.input(2) is None else self.c.inputs[2].dtype

    @step
    def result_scale(self) -> Array:
        return along_axis(self.c, self.given(1))

    @step
    def result_zero(self) -> Array:
        return along_axis(self.c, self.zero(2))

    @step
    def real(self) -> Array:
        return self.given(0)


class DequantizeLinear(Steps):
    ops = "DequantizeLinear"

    @step
    def centred(self) -> Array:
        zero_point = self.c.input(2)
        return self.c.x.astype(float) - (0 if zero_point is None else along_axis(self.c, zero_point.astype(float)))

    @step
    def outputs(self) -> Array:
        scale = along_axis(self.c, self.given(1))
        return np.asarray(self.centred.astype(scale.dtype) * scale).astype(self.c.y.dtype)
