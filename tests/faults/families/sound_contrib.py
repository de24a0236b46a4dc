"""Sound ways to compute onnxruntime's own operators."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from faults.call import Call
from faults.contrib import activations, attention, experts, norms, quantised
from faults.contrib.attention import Attending
from faults.contrib.grouped_attention import GroupQueryAttention, resized
from faults.contrib.steps import InOwnType, Steps, kernel_of, names_of, step
from faults.contrib.weights import GatherBlockQuantized, MatMulNBits, as_int8, in_blocks, through_int8
from faults.declare import Condition, sound
from faults.families.sound_attention import finite_or_zero, share_of
from faults.families.sound_norms import welford
from faults.families.sound_quantisers import dynamic_quantize
from faults.families.sound_steps import constant, is_float, sigmoid_by_tanh, times_reciprocal
from onnx_conform.values.tensors import Array

ATTENTIONS = (GroupQueryAttention, attention.MultiHeadAttention, attention.Attention, attention.QAttention)
CENTRED_NORMS = (norms.SkipLayerNormalization, norms.EmbedLayerNormalization)
NORMS = (*CENTRED_NORMS, norms.SkipSimplifiedLayerNormalization, norms.SimplifiedLayerNormalization)
FUSED = (activations.Gelus, activations.FusedConv, activations.FusedGemm, activations.FusedMatMul)
OTHER_FLOATS = (MatMulNBits, GatherBlockQuantized, attention.RotaryEmbedding, experts.MoE, experts.QMoE)
INTEGER_PRODUCTS = (quantised.QGemm, quantised.QLinearConv)
QUANTISERS = (quantised.QuantizeLinear, quantised.DequantizeLinear)
TO_FLOAT = (quantised.MatMulIntegerToFloat, quantised.DynamicQuantizeMatMul)
QLINEAR = (
    *(quantised.QLinearBinary, quantised.QLinearUnary, quantised.QLinearSoftmax, quantised.QLinearMean),
    *(quantised.QLinearConcat, quantised.QLinearWhere),
)


def variants(name: str, kernels: Any, *ways: type[Steps], when: Condition = lambda _: True, **changes: Any) -> None:
    """One variant, for the operators of all these kernels."""
    by_op = {op: kernel_of(*ways, steps, **changes) for steps in kernels for op in names_of(steps).split()}
    sound(f"contrib-{name}", " ".join(by_op), lambda c: by_op[c.op](c), when)


FLOATS = (*ATTENTIONS, *NORMS, *FUSED, *OTHER_FLOATS)
variants("rounded-once", (*FLOATS, *INTEGER_PRODUCTS, *QUANTISERS, *TO_FLOAT, *QLINEAR))
variants("in-own-type", (*FLOATS, *QUANTISERS), InOwnType)


class BlockByBlock(MatMulNBits):
    """Each block's codes are summed as they are. Then zero_point * sum(A) is taken off, and the rest is scaled."""

    @step
    def blocks_of_a(self) -> tuple[Array, Any]:
        return in_blocks(self.a, self.c["block_size"]), 1

    @step
    def product(self) -> Array:
        a, a_scales = self.blocks_of_a
        codes = in_blocks(self.codes, self.c["block_size"]).astype(a.dtype)
        sums = a.swapaxes(0, 1) @ codes.transpose(1, 2, 0)
        centred = sums.swapaxes(0, 1) - a.sum(2, keepdims=True) * self.zero_points.T
        return (centred * (a_scales * self.scales.T)).sum(1)


class InInt8(BlockByBlock):
    @step
    def blocks_of_a(self) -> tuple[Array, Any]:
        return as_int8(self.a, self.c["block_size"])


def has_plain_blocks(c: Call) -> bool:
    return c.input(4) is None


def at_level(level: int) -> Condition:
    return lambda c: c["accuracy_level"] == level


def through(dtype: Any) -> Any:
    return lambda k, x: x.astype(dtype).astype(x.dtype)


variants("nbits-block-by-block", [BlockByBlock], when=has_plain_blocks)
variants("nbits-int8-sums", [InInt8], when=lambda c: has_plain_blocks(c) and c["accuracy_level"] == 4)
variants("nbits-int8-dequantised", [MatMulNBits], when=at_level(4), a=lambda k, x: through_int8(x, k.c["block_size"]))
variants("nbits-f16-activations", [MatMulNBits], when=at_level(2), a=through(np.float16))
variants("nbits-bf16-activations", [MatMulNBits], when=at_level(3), a=through(ml_dtypes.bfloat16))
variants("nbits-dequantised-first", [MatMulNBits], weights=lambda k, x: k.work(k.stored(x)))


class ScaledOffset(MatMulNBits):
    @step
    def weights(self) -> Array:
        offsets = (self.zero_points * self.scales).take(self.groups, 1)
        return self.codes[:, : self.c["K"]] * self.scales.take(self.groups, 1) - offsets


variants("nbits-scaled-offset", [ScaledOffset])


class ScaledQueries(Attending):
    @step
    def products(self) -> Array:
        return self.matmul(self.q * constant(self.scale, self.q), self.k.swapaxes(2, 3))


class ScaledKeys(Attending):
    @step
    def products(self) -> Array:
        return self.matmul(self.q, (self.k * constant(self.scale, self.k)).swapaxes(2, 3))


class Online(Attending):
    """Flash attention: a running maximum and total, powers of two, and weights stored in the tensor's type."""

    @step
    def context(self) -> Array:
        keys = self.scores.shape[3]
        tile = max(3, keys // 7)  # so that short sequences span several tiles too
        peak = np.broadcast_to(self.sink, (*self.q.shape[:3], 1))
        total, y = np.isfinite(peak).astype(self.q.dtype), np.zeros((*self.q.shape[:3], self.v.shape[3]), self.q.dtype)
        for start in range(0, keys, tile):
            scores = self.scores[..., start : start + tile]
            earlier, peak = peak, np.maximum(peak, scores.max(3, keepdims=True))
            fading, powers = (np.exp2((x - finite_or_zero(peak)) * math.log2(math.e)) for x in (earlier, scores))
            total = total * fading + self.total(powers)
            y = y * fading + self.work(self.stored(powers)) @ self.v[:, :, start : start + tile]
        return share_of(y, total)


def cache_with_junk(k: GroupQueryAttention, present: list[Array], junk: float) -> list[Array]:
    is_held = np.arange(k.capacity) < (k.totals - k.first_kept)[:, None]
    return [
        np.where(is_held[:, None, :, None], x, junk if scale is None else 5)
        for x, scale in zip(present, k.cache_scales)
    ]


def grown(k: GroupQueryAttention, present: list[Array]) -> list[Array]:
    """By the new tokens, even where the past has room for them."""
    return [resized(x, k.past[0].shape[2] + k.new_rows[0].shape[2], 2) for x in present]


def buffer_with_junk(k: attention.Masked, present: list[Array]) -> list[Array]:
    return [np.where(np.arange(x.shape[2])[:, None] < len(k.keys), x, np.nan) for x in present]


variants("attention-online-softmax", ATTENTIONS, Online)
variants("attention-scaled-queries", ATTENTIONS, InOwnType, ScaledQueries)
variants("attention-scaled-keys", ATTENTIONS, ScaledKeys)
variants("gqa-unused-rows-cleared", [GroupQueryAttention], present=lambda k, x: cache_with_junk(k, x, 0))
variants("gqa-cache-always-grows", [GroupQueryAttention], when=lambda c: not c["sliding_window_cache"], present=grown)
variants(
    "gqa-junk-where-unspecified",
    [GroupQueryAttention],
    present=lambda k, x: cache_with_junk(k, x, np.nan),
    y=lambda k, y: np.where((k.tokens < k.counts[:, None])[..., None], y, np.nan),
)
variants(
    "gqa-keys-read-back-from-cache",
    [GroupQueryAttention],
    q=lambda k, x: k.work(k.stored(x)),
    new_keys=lambda k, x: k.work(k.stored(x)),
)
variants(
    "attention-junk-after-shared-past",
    ATTENTIONS[1:3],
    when=lambda c: c.input(8 if "Multi" in c.op else 6) is not None,
    present=buffer_with_junk,
)


class Welford(norms.Norm):
    @step
    def moments(self) -> tuple[Array, Array]:
        return welford(self.rows)

    @step
    def mean(self) -> Array:
        return self.moments[0][..., None]

    @step
    def variance(self) -> Array:
        return self.moments[1][..., None]


def by_mean_of_squares(k: norms.Norm, variance: Array) -> Array:
    return np.maximum(k.average(np.square(k.rows)) - np.square(k.mean), 0)


variants("norm-welford", CENTRED_NORMS, Welford)
variants("norm-one-pass", CENTRED_NORMS, variance=by_mean_of_squares)
variants("skip-norm-of-stored-sum", [NORMS[0], NORMS[2]], rows=lambda k, x: k.work(k.stored(x)))
variants("embed-norm-added-backwards", [norms.EmbedLayerNormalization], terms=lambda k, x: x[::-1])


class GeluBySigmoid(activations.Gelus):
    """With the constants in full, where the text rounds them to six places."""

    @step
    def y(self) -> Array:
        x = self.x
        if self.c.op.endswith("QuickGelu"):
            return x * sigmoid_by_tanh(constant(self.c["alpha"], x) * x)
        return x / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


variants("gelu-by-sigmoid", [GeluBySigmoid], when=lambda c: c.op.endswith(("FastGelu", "QuickGelu")))
variants(
    "moe-stored-between-layers",
    [experts.MoE, experts.QMoE],
    first=lambda k, x: k.work(k.stored(x)),
    hidden=lambda k, x: k.work(k.stored(x)),
)


def experts_in_int8(k: experts.QMoE, x: Array) -> Array:
    return through_int8(x.reshape(-1, x.shape[2]), k.c["block_size"]).reshape(x.shape)


def allows_int8(c: Call) -> bool:
    widths = {c[f"fc{layer}_expert_weight_bits"] or c["expert_weight_bits"] for layer in (1, 2)}
    return bool(c["block_size"]) and (widths == {8} or (widths == {4} and c["accuracy_level"] == 4))


variants("qmoe-int8-activations", [experts.QMoE], when=allows_int8, x=experts_in_int8, hidden=experts_in_int8)


def in_fixed_point(k: quantised.IntegerProduct, ratio: Array) -> Array:
    """As gemmlowp does: a multiplier of 31 bits, and a shift that rounds halves away from 0."""
    fraction, exponent = np.frexp(k.factor.astype(float) / k.result_scale)
    product = np.ldexp(k.sums * np.rint(fraction * 2**31), exponent - 31)
    return np.trunc(product + np.copysign(0.5, product))


def add_with_one_offset(k: quantised.QLinearBinary, unclipped: Array) -> Array:
    """As MLAS does: the three zero points are folded into one constant."""
    a, a_scale, _, b, b_scale = k.c.inputs[:5]
    first, second = a_scale.reshape(()) / k.result_scale, b_scale.reshape(()) / k.result_scale
    offset = k.result_zero - (first * k.zero(2) + second * k.zero(5)).reshape(())
    return np.rint(a * first + (b * second + offset))


def has_one_scale_for_a(c: Call) -> bool:
    return is_float(c.x) or c.inputs[2].size == 1


def dequantised_product(k: quantised.MatMulIntegerToFloat, real: Array) -> Array:
    a, b = ((codes.astype(np.float32) - zero) * scale.astype(np.float32) for codes, scale, zero in (k.left, k.right))
    return a @ b


variants("fixed-point-requantisation", INTEGER_PRODUCTS, ratio=in_fixed_point)
variants("folded-scales", INTEGER_PRODUCTS, ratio=lambda k, x: np.float32(k.sums) * (k.factor / k.result_scale))
variants(
    "quantised-by-reciprocal",
    (*QLINEAR, quantised.QuantizeLinear),
    ratio=lambda k, x: times_reciprocal(k.real, k.result_scale),
)
variants(
    "qlinear-add-with-one-offset",
    [quantised.QLinearBinary],
    when=lambda c: c.op.endswith("Add"),
    unclipped=add_with_one_offset,
)
variants("dequantised-product", TO_FLOAT, when=has_one_scale_for_a, real=dequantised_product)
variants("dynamic-matmul-by-reciprocal", TO_FLOAT[1:], left=lambda k, x: dynamic_quantize(k.c, times_reciprocal))
