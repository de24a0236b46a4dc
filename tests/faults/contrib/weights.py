"""MatMulNBits and GatherBlockQuantized."""

import math

import numpy as np

from faults.contrib.steps import Steps, plus, step
from faults.families.sound_steps import is_float
from onnx_conform.values.tensors import Array


def unpacked(packed: Array, bits: int) -> Array:
    """The codes along the last axis, lowest bits first."""
    *outer, length = packed.shape
    count = length * 8 // bits
    if 8 % bits == 0:
        return np.stack([packed >> shift & 2**bits - 1 for shift in range(0, 8, bits)], -1).reshape(*outer, count)
    stream = np.unpackbits(packed, -1, count * bits, "little").reshape(*outer, count, bits)
    return np.packbits(stream, -1, "little")[..., 0]


def in_blocks(a: Array, size: int) -> Array:
    """[row, block, place], with zeros after a short last block."""
    blocks = math.ceil(a.shape[1] / size)
    return np.pad(a, [(0, 0), (0, blocks * size - a.shape[1])]).reshape(len(a), blocks, size)


def as_int8(a: Array, size: int) -> tuple[Array, Array]:
    """The codes of each block of each row, and its scale, which takes the largest element to 127."""
    blocks = in_blocks(a.astype(np.float32), size)
    scales = np.abs(blocks).max(-1, keepdims=True) / np.float32(127)
    return np.rint(blocks / np.where(scales == 0, 1, scales)), scales


def through_int8(a: Array, size: int) -> Array:
    codes, scales = as_int8(a, size)
    return (codes * scales).reshape(len(a), codes.shape[1] * size)[:, : a.shape[1]]


class MatMulNBits(Steps):
    ops = "MatMulNBits"

    @step
    def blocks(self) -> int:
        return math.ceil(self.c["K"] / self.c["block_size"])

    @step
    def a(self) -> Array:
        return self.given(0).reshape(math.prod(self.c.x.shape[:-1]), self.c["K"])

    @step
    def codes(self) -> Array:
        """[column, depth], with the padding of the last block."""
        return unpacked(self.c.y.reshape(self.c["N"], -1), self.c["bits"])

    @step
    def scales(self) -> Array:
        return self.given(2).reshape(self.c["N"], self.blocks)

    @step
    def zero_points(self) -> Array:
        given = self.c.input(3)
        if given is None:
            return np.full_like(self.scales, 2 ** (self.c["bits"] - 1))
        rows = given.reshape(self.c["N"], -1)
        return (rows if is_float(rows) else unpacked(rows, self.c["bits"])[:, : self.blocks]).astype(self.scales.dtype)

    @step
    def groups(self) -> Array:
        """The block of each place along K."""
        given = self.c.input(4)
        return np.arange(self.c["K"]) // self.c["block_size"] if given is None else given[: self.c["K"]]

    @step
    def centred(self) -> Array:
        return self.codes[:, : self.c["K"]].astype(self.scales.dtype) - self.zero_points.take(self.groups, 1)

    @step
    def weights(self) -> Array:
        return self.centred * self.scales.take(self.groups, 1)

    @step
    def product(self) -> Array:
        return self.matmul(self.a, self.weights.T)

    @step
    def y(self) -> Array:
        is_omitted = not self.c.y.size
        product = np.zeros((len(self.a), self.c["N"]), self.a.dtype) if is_omitted else self.product
        return plus(product, self.given(5)).reshape(*self.c.x.shape[:-1], self.c["N"])


class GatherBlockQuantized(Steps):
    ops = "GatherBlockQuantized"

    def numbers(self, codes: Array) -> Array:
        return unpacked(codes, self.c["bits"]) if codes.dtype == np.uint8 else codes

    @step
    def codes(self) -> Array:
        return self.numbers(self.c.x)

    @step
    def scales(self) -> Array:
        return self.given(2)

    @step
    def zero_points(self) -> Array:
        if (given := self.c.input(3)) is None:
            return np.full_like(self.scales, 2 ** (self.c["bits"] - 1) if self.c.x.dtype == np.uint8 else 0)
        return self.numbers(given)[..., : self.scales.shape[-1]].astype(np.float32).astype(self.scales.dtype)

    @step
    def groups(self) -> Array:
        length = self.codes.shape[self.c["quantize_axis"]]
        return np.arange(length) // (self.c["block_size"] or max(length, 1))

    def spread(self, parameter: Array) -> Array:
        return parameter.take(self.groups, self.c["quantize_axis"])

    @step
    def element_scales(self) -> Array:
        return self.spread(self.scales)

    @step
    def table(self) -> Array:
        codes = self.codes.astype(np.float32).astype(self.scales.dtype)
        return (codes - self.spread(self.zero_points)) * self.element_scales

    @step
    def length(self) -> int:
        return self.codes.shape[self.c["gather_axis"]]

    @step
    def rows(self) -> Array:
        """An index that is out of range becomes that of one more row, of zeros."""
        indices = self.c.y.astype(np.int64)
        indices = np.where(indices < 0, indices + self.length, indices)
        return np.where((indices >= 0) & (indices < self.length), indices, self.length)

    @step
    def outputs(self) -> Array:
        axis = self.c["gather_axis"] % self.table.ndim
        table = np.pad(self.table, [(0, int(each == axis)) for each in range(self.table.ndim)])
        return np.asarray(table.take(self.rows, axis)).astype(self.c.inputs[2].dtype)
