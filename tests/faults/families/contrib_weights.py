"""Faults in MatMulNBits, GatherBlockQuantized, MoE and QMoE."""

import math
from typing import Any

import numpy as np

from faults.call import Call
from faults.common import both, typed
from faults.contrib.experts import MoE, QMoE
from faults.contrib.steps import (
    from_first_run,
    has,
    plant,
    plant_misreading,
    spliced,
    with_attributes,
    with_tail,
    without,
)
from faults.contrib.weights import GatherBlockQuantized, MatMulNBits, as_int8, in_blocks, through_int8, unpacked
from faults.declare import Condition
from faults.families.sound_steps import is_float, sigmoid
from onnx_conform.values.tensors import Array


def rows(c: Call) -> int:
    return math.prod(c.x.shape[:-1])


def is_at(**attributes: Any) -> Condition:
    return lambda c: all(c[name] == value for name, value in attributes.items())


def has_packed_zero_points(c: Call) -> bool:
    return c.input(3) is not None and c.inputs[3].dtype == np.uint8


def has_short_block(c: Call) -> bool:
    return c["K"] > c["block_size"] and c["K"] % c["block_size"] > 0


def without_row_padding(packed: Array, bits: int, like: Array) -> Array:
    """Each row of packed zero points is taken to start where the last one's codes end."""
    return unpacked(packed.ravel(), bits)[: like.size].reshape(like.shape).astype(like.dtype)


def padding_meets_next_row(k: MatMulNBits, product: Array) -> Array:
    depth, extra = k.c["K"], k.codes.shape[1] - k.c["K"]
    stream = np.append(k.a, np.zeros(extra, k.a.dtype))
    following = stream[depth * np.arange(1, len(k.a) + 1)[:, None] + np.arange(extra)]
    return product + following @ ((k.codes[:, depth:] - k.zero_points[:, -1:]) * k.scales[:, -1:]).T


def saturation_of_pairs(a: Array, b: Array) -> Array:
    """What vpmaddubsw adds to each pair's sum of products, by holding it in 16 bits. The operands broadcast."""
    pairs = a[..., :-1:2] * b[..., :-1:2] + a[..., 1::2] * b[..., 1::2]
    return (pairs.clip(-(2**15), 2**15 - 1) - pairs).sum(-1)


def saturating_product(k: MatMulNBits, product: Array) -> Array:
    codes, scales = as_int8(k.a, k.c["block_size"])
    lost = saturation_of_pairs(codes[:, None], in_blocks(k.codes, k.c["block_size"]))
    return product + (lost * scales[:, None, :, 0] * k.scales).sum(-1)


def nan_for_zero_blocks(k: MatMulNBits, product: Array) -> Array:
    return np.where((as_int8(k.a, k.c["block_size"])[1] == 0).any(1), np.nan, product)


def nbits(name: str, when: Condition, **changes: Any) -> None:
    plant(f"nbits-{name}", MatMulNBits, when, **changes)


IN_INT8 = is_at(accuracy_level=4)
nbits(
    "2-bit-codes-in-nibble-order",
    is_at(bits=2),
    codes=lambda k, x: x.reshape(-1, 4)[:, [0, 2, 1, 3]].reshape(x.shape),
)
nbits("2-bit-default-zero-point-1", lambda c: c["bits"] == 2 and c.input(3) is None, zero_points=lambda k, x: x - 1)
nbits(
    "2-bit-zero-points-padded-to-pairs",
    both(is_at(bits=2), has_packed_zero_points),
    zero_points=lambda k, x: without_row_padding(k.c.inputs[3], 2, np.pad(x, [(0, 0), (0, k.blocks % 2)]))[
        :, : k.blocks
    ],
)
nbits(
    "zero-point-rows-not-padded",
    both(is_at(bits=4), has_packed_zero_points, lambda c: c["K"] > c["block_size"]),
    zero_points=lambda k, x: without_row_padding(k.c.inputs[3], 4, x),
)
nbits("float-zero-points-rounded", lambda c: has(3)(c) and is_float(c.inputs[3]), zero_points=lambda k, x: np.rint(x))
nbits("zero-point-0-taken-for-absent", has(3), zero_points=lambda k, x: np.where(x == 0, 2 ** (k.c["bits"] - 1), x))
nbits("8-bit-difference-wraps", is_at(bits=8), centred=lambda k, x: (x + 128) % 256 - 128)
nbits(
    "short-block-dropped-for-one-row",
    lambda c: rows(c) == 1 and has_short_block(c),
    weights=lambda k, x: with_tail(x, 0, k.c["block_size"]),
)
nbits(
    "short-block-has-default-zero-point-for-many-rows",
    both(has_packed_zero_points, has_short_block, typed("f16"), lambda c: rows(c) > 1),
    zero_points=lambda k, x: spliced(x, np.full_like(x, 2 ** (k.c["bits"] - 1)), k.blocks - 1),
)
nbits("padding-meets-next-row", lambda c: c["K"] % c["block_size"] and rows(c) > 1, product=padding_meets_next_row)
nbits("blocks-over-256-give-zeros", lambda c: c["block_size"] > 256, product=lambda k, x: x * 0)
nbits(
    "blocks-of-16-share-a-scale-in-int8",
    is_at(block_size=16, accuracy_level=4),
    scales=lambda k, x: x[:, np.arange(k.blocks) // 2 * 2],
)
nbits(
    "8-bit-blocks-of-256-repeat-their-first-half",
    is_at(block_size=256, bits=8),
    codes=lambda k, x: np.tile(x.reshape(-1, 256)[:, :128], 2).reshape(x.shape),
)
nbits(
    "g-idx-ignored-for-zero-points",
    has(3, 4),
    centred=lambda k, x: k.codes[:, : k.c["K"]] - k.zero_points[:, np.arange(k.c["K"]) // k.c["block_size"]],
)
nbits("g-idx-read-once-for-8-places", has(4), groups=lambda k, x: x[np.arange(len(x)) // 8 * 8])
nbits("scales-lose-their-sign", lambda c: True, scales=lambda k, x: np.abs(x))
nbits(
    "scales-prepacked-as-f16",
    both(typed("f32"), lambda c: c["accuracy_level"] <= 1),
    scales=lambda k, x: x.astype(np.float16).astype(x.dtype),
)
nbits("fed-weights-prepacked-once", lambda c: True, codes=from_first_run)
nbits("fed-zero-points-unpacked-once", has(3), zero_points=from_first_run)
nbits(
    "column-tail-has-first-zero-points",
    both(has(3), lambda c: c["N"] > 16),
    zero_points=lambda k, x: with_tail(x, x[:1], 16, axis=0),
)
nbits("row-tail-of-32-repeats-a-row", lambda c: rows(c) > 32, a=lambda k, x: with_tail(x, x[31:32], 32, axis=0))
nbits("depth-over-4096-overwrites", lambda c: c["K"] > 4096, a=lambda k, x: spliced(x * 0, x, 4096))
nbits("column-index-in-15-bits", lambda c: c["N"] > 2**15, scales=lambda k, x: x[np.arange(len(x)) % 2**15])
nbits(
    "bias-added-by-each-split",
    both(has(5), lambda c: c["K"] > 1024),
    product=lambda k, x: x + k.given(5) * ((k.c["K"] - 1) // 1024),
)
nbits(
    "batch-of-single-tokens-reads-the-first",
    lambda c: c.x.ndim == 3 and c.x.shape[1] == 1,
    a=lambda k, x: np.broadcast_to(x[:1], x.shape),
)
nbits("int8-unasked", lambda c: c["accuracy_level"] == 0, a=lambda k, x: through_int8(x, k.c["block_size"]))
nbits("int8-at-level-2", is_at(accuracy_level=2), a=lambda k, x: through_int8(x, k.c["block_size"]))
nbits("int8-with-one-scale-for-a-row", IN_INT8, a=lambda k, x: through_int8(x, k.c["K"]))
nbits("int8-block-of-zeros-gives-nan", IN_INT8, product=nan_for_zero_blocks)
nbits(
    "int8-pairs-saturate",
    both(IN_INT8, is_at(bits=8), lambda c: rows(c) * c.y.size < 2**23),
    product=saturating_product,
)
plant_misreading(
    "nbits-int8-drops-bias-for-many-rows", MatMulNBits, both(IN_INT8, has(5), lambda c: rows(c) > 1), without(5)
)
plant_misreading("nbits-omitted-weights-drop-bias", MatMulNBits, lambda c: not c.y.size, without(5))


def gather(name: str, when: Condition, **changes: Any) -> None:
    plant(f"block-gather-{name}", GatherBlockQuantized, when, **changes)


def scales_by_flat_position(k: GatherBlockQuantized, scales: Array) -> Array:
    return k.scales.ravel()[np.arange(k.codes.size) // k.c["block_size"]].reshape(k.codes.shape)


def is_blocked_last(c: Call) -> bool:
    return c["quantize_axis"] % c.x.ndim == c.x.ndim - 1 and c["block_size"] > 0 and not is_float(c.x)


gather("negative-int32-index-gives-zeros", typed("i32", 1), rows=lambda k, x: np.where(k.c.y < 0, k.length, x))
gather("index-past-the-end-clamped", lambda c: True, rows=lambda k, x: np.where(k.c.y >= k.length, k.length - 1, x))
gather("row-index-in-15-bits", lambda c: len(c.x) > 2**15, rows=lambda k, x: x % 2**15)
gather("uint4-default-zero-point-8", both(typed("u4"), lambda c: c.input(3) is None), zero_points=lambda k, x: x + 8)
gather("int4-zero-points-unsigned", both(typed("i4"), has(3)), zero_points=lambda k, x: x % 16)
gather(
    "zero-point-rows-not-padded",
    has_packed_zero_points,
    zero_points=lambda k, x: without_row_padding(k.c.inputs[3], k.c["bits"], x),
)
gather("blocks-run-across-rows", is_blocked_last, element_scales=scales_by_flat_position)
gather("fnuz-read-with-the-usual-bias", lambda c: c.x.dtype.name.endswith("fnuz"), table=lambda k, x: 2 * x)
gather(
    "inner-axis-reads-scales-of-first-slice",
    lambda c: c["gather_axis"] % c.x.ndim > 0,
    element_scales=lambda k, x: x[:1],
)


def with_capacity(k: MoE, shares: Array) -> Array:
    """An expert takes 32 tokens, and drops the rest."""
    is_chosen = (k.chosen[..., None] == np.arange(k.c.y.shape[1])).any(1)
    return np.where(np.take_along_axis(is_chosen.cumsum(0), k.chosen, 1) > 32, 0, shares)


def limited_after_activation(k: MoE, hidden: Array) -> Array:
    gate = k.gate_and_linear[0]
    return np.minimum(gate * sigmoid(k.c["activation_alpha"] * gate), k.limit) * k.linear


def has_limit(c: Call) -> bool:
    return c["activation_type"] == "swiglu" and c["swiglu_limit"] is not None


SWIGLU = is_at(activation_type="swiglu")
plant_misreading("moe-always-normalises", MoE, lambda c: c["k"] > 1, with_attributes(normalize_routing_weights=1))
plant_misreading(
    "moe-limit-defaults-to-7", MoE, both(SWIGLU, is_at(swiglu_limit=None)), with_attributes(swiglu_limit=7)
)
plant("moe-gate-clamped-from-below", MoE, has_limit, gate=lambda k, x: np.maximum(x, -k.limit))
plant("moe-limit-after-activation", MoE, has_limit, hidden=limited_after_activation)
plant(
    "moe-beta-before-the-clamp",
    MoE,
    has_limit,
    linear=lambda k, x: np.clip(k.gate_and_linear[1] + k.c["activation_beta"], -k.limit, k.limit),
)
plant(
    "moe-last-bias-not-weighted",
    MoE,
    has(5),
    y=lambda k, y: y + ((1 - k.shares)[..., None] * k.biases[1][k.chosen]).sum(1).reshape(y.shape),
)
plant("moe-expert-takes-32-tokens", MoE, lambda c: rows(c) > 32, shares=with_capacity)
plant(
    "moe-router-sees-32-experts",
    MoE,
    lambda c: c.y.shape[1] > 32,
    chosen=lambda k, x: np.argsort(-k.given(1)[:, :32], 1)[:, : k.c["k"]],
)
plant(
    "moe-router-softmax-overflows",
    MoE,
    probabilities=lambda k, x: np.exp(k.given(1)) / k.total(np.exp(k.given(1))),
)
plant("moe-routing-kept-from-first-run", MoE, chosen=from_first_run)
plant(
    "qmoe-second-layer-ignores-zero-points",
    QMoE,
    has(12),
    zero_points=lambda k, x: [x[0], np.full_like(x[1], 2 ** (k.widths[1] - 1)), x[2]],
)
plant(
    "qmoe-block-zero-point-rows-not-padded",
    QMoE,
    lambda c: np.ndim(c.input(11)) == 3,
    zero_points=lambda k, x: [without_row_padding(k.c.inputs[11], k.widths[0], x[0]), *x[1:]],
)
plant(
    "qmoe-one-token-has-first-experts-bias",
    QMoE,
    both(has(4), lambda c: rows(c) == 1),
    biases=lambda k, x: [x[0][:1], *x[1:]],
)
plant(
    "qmoe-router-weights-also-select",
    QMoE,
    has(14),
    chosen=lambda k, x: np.argsort(-k.given(14), 1)[:, : k.c["k"]],
)
