"""Weights of a few bits each: reading them, multiplying by them, and drawing them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_conform.bounds import byte_activations, formats, sums, values_only
from onnx_conform.bounds.val import Val, concatenate, unbounded, widened
from onnx_conform.operators.inputs import Input, Random, choice, signed, uniform
from onnx_conform.operators.large import any_byte
from onnx_conform.operators.node import Node
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import BF16, F16, U8, DType
from onnx_conform.values.tensors import Array

WIDTHS = (4, 8, 2)
IN_BYTES = 4  # as an accuracy_level
_DOWNCASTS = {2: F16, 3: BF16}  # by accuracy_level
_FRACTION_BITS = np.uint64(2**52 - 1)  # of a float64. A power of two has none
_WEIGHTS_AT_ONCE = 1 << 19  # to save memory


def require_block_size(size: int) -> None:
    if size < 16 or size & (size - 1):
        raise ValueError(f"its block_size {size} is no power of two from 16 on")


def unpacked(node: Node, packed: Val, bits: int, count: int | None = None) -> Array:
    """The first `count` codes along the last axis. Each byte has its first code in its lowest bits."""
    as_bytes = node.exact(packed).to_tensor().data.astype(np.uint8)
    codes = np.stack([(as_bytes >> shift) & (2**bits - 1) for shift in range(0, 8, bits)], -1)
    return np.asarray(codes.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)[..., :count])


def dequantised(codes: Array, zeros: Val, scales: Val) -> Val:
    """(code - zero) * scale. Kernels also take code * scale - zero * scale, which rounds at the size of each."""
    steps = codes - zeros.floats
    if values_only.is_in_force():
        return unbounded(scales.dtype, steps * scales.floats)
    scale, unit = np.abs(scales.floats), formats.unit_roundoff(scales.dtype)
    rounds = (np.asarray(scale).view(np.uint64) & _FRACTION_BITS != 0) | (zeros.floats != np.floor(zeros.floats))
    carried: Any = 0
    if not (scales.is_verbatim and zeros.is_verbatim):
        scale, rounds = scale + scales.spread, rounds | (scales.spread + zeros.spread > 0)
        carried = np.abs(steps) * scales.spread + zeros.spread * scale
    error = carried + rounds * unit * ((np.abs(codes) + np.abs(zeros.floats) + 2 * np.abs(steps)) * scale)
    is_finite = np.isfinite(np.max(error, initial=0))
    return Val(scales.dtype, steps * scales.floats, error if is_finite else np.where(np.isnan(error), np.inf, error))


@dataclass(frozen=True)
class Matrix:
    """N rows of K codes. Each row has a scale and a zero point for each block."""

    codes: Array
    scales: Val
    zeros: Val
    block_size: int
    blocks: Array | None = None  # of each of the K, where they do not lie in order

    def times(self, node: Node, a: Val, bias: Val | None, level: int, may_round_unasked: bool = False) -> Val:
        """a @ transposed + bias, at an `accuracy_level`."""
        rows, depth = self.codes.shape
        count = max(_WEIGHTS_AT_ONCE // max(depth, 1), 1)
        parts = (slice(start, start + count) for start in range(0, max(rows, 1), count))
        products = [self._times(node, a, bias and bias[part], part, level, may_round_unasked) for part in parts]
        return concatenate(products, -1)

    def _times(self, node: Node, a: Val, bias: Val | None, rows: slice, level: int, may_round_unasked: bool) -> Val:
        codes, depth = self.codes[rows].T, self.codes.shape[1]
        blocks = np.arange(depth) // self.block_size if self.blocks is None else self.blocks
        scales, zeros = (each[rows].transpose()[blocks] for each in (self.scales, self.zeros))
        weights = dequantised(codes, zeros, scales)
        if short := _DOWNCASTS.get(level):
            a, weights = (each.to(short).rounded().to(a.dtype) for each in (a, weights))
        y = sums.sparse_matmul(a, weights, bias)
        if values_only.is_in_force():
            return y
        # A kernel may sum codes times activations, a block at a time, and take the zero points' share off afterwards.
        roundings = 2 * np.minimum(sums.nonzero_terms(a) + 1, self.block_size + self.scales.shape[1])
        uncentred = np.matmul(a.finite_size, (codes + np.abs(zeros.floats)) * np.abs(scales.floats))
        y = widened(y, np.nan_to_num(roundings * formats.unit_roundoff(dtypes.F32) * uncentred, nan=np.inf))
        if (level == IN_BYTES or may_round_unasked) and node.rounds_activations():
            return byte_activations.at_worst(y, a, weights)
        return byte_activations.by_blocks(y, a, weights, self.block_size) if level == IN_BYTES else y


def any_codes(*shape: int) -> Input:
    """Bytes, whose codes take every value."""
    return any_byte(U8, *shape).constant()


def any_scales(dtype: DType, *shape: int, is_signed: bool = False) -> Input:
    """In 16 bits the scales are powers of two, so that sums can be exact. Quantisers write negative ones too."""
    if dtype.bits == 16:
        return choice([1 / 4, 1 / 2, *[-1 / 4] * is_signed], *shape).constant()
    return (signed if is_signed else uniform)(0.02, 0.3, *shape).constant()


def float_zero_points(bits: int, *shape: int) -> Input:
    """Zero points between the codes, as some quantisers fit them. In 16 bits they are whole."""

    def draw(random: Random, dtype: DType) -> Any:
        zeros = random.uniform(0, 2**bits - 1, shape)
        return np.rint(zeros) if dtype.bits == 16 else zeros

    return Input(draw).constant()


def exact_terms(dtype: DType, bits: int) -> int:
    """In 16 bits, how many products of ±1 with such weights have a sum that is mostly exact."""
    return max(2**dtype.precision // 2**bits, 2)
