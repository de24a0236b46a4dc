"""Faults in GroupQueryAttention, MultiHeadAttention, Attention, QAttention and RotaryEmbedding."""

from typing import Any

import numpy as np

from faults.call import Call
from faults.common import both, typed
from faults.contrib.attention import Attending, Attention, Masked, MultiHeadAttention, QAttention, RotaryEmbedding
from faults.contrib.grouped_attention import GroupQueryAttention
from faults.contrib.steps import (
    from_first_run,
    has,
    plant,
    plant_misreading,
    plus,
    spliced,
    with_attributes,
    with_tail,
    without,
)
from faults.declare import Condition
from faults.families.sound_attention import finite_or_zero, split_heads
from onnx_conform.values.tensors import Array


def is_decoding(c: Call) -> bool:
    return c.x.shape[1] == 1


def is_continued(c: Call) -> bool:
    """Several tokens that follow a past."""
    return 1 < c.x.shape[1] < c.inputs[6].item() and c.input(16) is None


def is_batched(c: Call) -> bool:
    return len(c.x) > 1


def has_window(c: Call) -> bool:
    return c["local_window_size"] > 0


def sets(name: str) -> Condition:
    return lambda c: c[name]


def of_first_entry(k: Any, x: Array) -> Array:
    return np.broadcast_to(x[:1], x.shape)


def hidden_by_10000(k: Attending, scores: Array) -> Array:
    """As onnxruntime 1.15's Attention: a later key counts if its score is that much above the others."""
    return plus(k.capped, k.bias) + np.where(k.visible, 0, -10000).astype(scores.dtype)


def splits_not_rescaled(k: Attending, powers: Array) -> Array:
    """Each 256 keys have a maximum of their own, and the parts are merged as they are."""
    parts = np.split(k.scores, range(256, k.scores.shape[3], 256), 3)
    return np.concatenate([np.exp(x - finite_or_zero(x.max(3, keepdims=True))) for x in parts], 3)


def bias_not_broadcast(k: Attending, bias: Array) -> Array:
    """A bias for each batch entry that all heads share is indexed as if each head had one."""
    batch, heads = k.q.shape[:2]
    return bias[:, 0][np.arange(batch * heads).reshape(batch, heads) % len(bias)]


def gqa(name: str, when: Condition, **changes: Any) -> None:
    plant(f"gqa-{name}", GroupQueryAttention, when, **changes)


def gqa_misreading(name: str, when: Condition, misread: Any) -> None:
    plant_misreading(f"gqa-{name}", GroupQueryAttention, when, misread)


def stale_values_times_zero(k: GroupQueryAttention, v: Array) -> Array:
    return v + 0 * k.history[1][:, k.key_heads]


def to_a_multiple_of_4(k: GroupQueryAttention, is_read: Array) -> Array:
    return k.keys < (k.totals[:, None] + 3) // 4 * 4


def window_of_the_last_query(k: GroupQueryAttention, visible: Array) -> Array:
    """Keys before the last query's window are skipped for every query, but each keeps its own."""
    return visible & ((k.behind[:, :, -1:] < k.window) | (k.behind == 0))


def capped_after_bias(k: GroupQueryAttention, scores: Array) -> Array:
    return np.where(k.visible, k.c["softcap"] * np.tanh((k.products + k.bias) / k.c["softcap"]), -np.inf)


def packed_by_group(k: GroupQueryAttention, inputs: list[Array]) -> list[Array]:
    """Each key head is followed by its value head."""
    pairs = np.concatenate(inputs[1:], 1)
    return [inputs[0], pairs[:, ::2], pairs[:, 1::2]]


def bias_by_cache_row(k: GroupQueryAttention, bias: Array) -> Array:
    return np.roll(bias, k.first_kept[0], 3)


def wrapping_codes(k: GroupQueryAttention, rows: list[Array]) -> list[Array]:
    return [rows[0], (np.rint(k.inputs[2] / k.cache_scales[1]) + 128) % 256 - 128]


ROTATES, EVICTS = sets("do_rotary"), sets("sliding_window_cache")
IS_QUANTISED = both(has(12, 13), lambda c: c["v_quant_type"] != "NONE")
gqa("heads-dealt-in-turn", lambda c: c["kv_num_heads"] > 1, key_heads=lambda k, x: np.arange(len(x)) % (x[-1] + 1))
gqa(
    "group-size-taken-for-a-power-of-2",
    lambda c: c["kv_num_heads"] > 1,
    key_heads=lambda k, x: (np.arange(len(x)) >> int(np.log2(len(x) // (x[-1] + 1)))).clip(max=x[-1]),
)
gqa("packed-keys-and-values-alternate", lambda c: c.input(1) is None, inputs=packed_by_group)
gqa("decoding-has-longest-length", both(is_decoding, is_batched), totals=lambda k, x: np.full_like(x, x.max()))
gqa(
    "decoding-rotates-by-first-entrys-position",
    both(is_decoding, is_batched, ROTATES, lambda c: c.input(9) is None),
    rotary_positions=of_first_entry,
)
gqa(
    "padded-prompt-aligned-to-its-end",
    lambda c: is_batched(c) and c.input(16) is None,
    behind=lambda k, x: x - (len(k.tokens) - k.counts)[:, None, None, None],
)
gqa("continued-prompt-masked-as-a-first", is_continued, behind=lambda k, x: x - k.starts[:, None, None, None])
gqa(
    "continued-prompt-rotates-from-0",
    both(is_continued, ROTATES, lambda c: c.input(9) is None),
    rotary_positions=lambda k, x: x - x[:, :1],
)
gqa(
    "decoding-reads-stale-rows-in-fours",
    both(is_decoding, lambda c: not has_window(c)),
    is_read=to_a_multiple_of_4,
    visible=lambda k, x: k.is_read[:, None, None],
)
gqa("stale-values-multiplied-by-0", has(4), v=stale_values_times_zero)
gqa("length-kept-from-first-run", is_decoding, totals=lambda k, x: np.minimum(x, from_first_run(k, x)))
gqa(
    "past-kept-from-first-run",
    has(3),
    past=lambda k, x: [from_first_run(k, x[0]), x[1]],
)
gqa("window-excludes-own-key-when-decoding", both(has_window, is_decoding), window=lambda k, x: x + 1)
gqa("window-of-1-means-none", lambda c: c["local_window_size"] == 1 and not EVICTS(c), window=lambda k, x: np.inf)
gqa("window-of-last-query-in-continued-prompt", both(has_window, is_continued), visible=window_of_the_last_query)
gqa(
    "window-from-longest-entry",
    both(has_window, is_decoding, is_batched),
    visible=lambda k, x: x & ((k.keys >= k.totals.max() - k.window) | (k.behind == 0)),
)
gqa(
    "bidirectional-sees-padding",
    both(is_batched, lambda c: not c["causal"]),
    visible=lambda k, x: k.keys < k.totals.max(),
)
gqa(
    "second-query-tile-masked-as-the-first",
    lambda c: c.x.shape[1] > 64,
    behind=lambda k, x: x - (k.tokens // 64 * 64)[:, None],
)
gqa("decoding-splits-not-rescaled", both(is_decoding, lambda c: c.inputs[6].item() > 256), powers=splits_not_rescaled)
gqa("head-tail-of-32-dropped", lambda c: True, k=lambda k, x: with_tail(x, 0, 32))
gqa("head-over-128-cut-short", lambda c: True, k=lambda k, x: spliced(x, x * 0, 128))
gqa("softmax-without-maximum", lambda c: True, peak=lambda k, x: x * 0)
gqa(
    "maximum-includes-hidden-keys",
    lambda c: not is_decoding(c),
    peak=lambda k, x: np.maximum(x, k.capped.max(3, keepdims=True)),
)
gqa("softcap-after-bias", both(sets("softcap"), has(10)), scores=capped_after_bias)
gqa("sink-is-scaled", has(11), sink=lambda k, x: x * k.scale)
gqa("sink-by-key-head", has(11), sink=lambda k, x: x[k.key_heads])
gqa(
    "sink-and-smooth-both-count",
    both(has(11), lambda c: c["smooth_softmax"] == 1),
    sink=lambda k, x: np.logaddexp(x, 0),
)
gqa(
    "smooth-term-not-shifted",
    lambda c: c["smooth_softmax"] == 1 and c.input(11) is None,
    divisor=lambda k, x: k.total(k.powers) + 1,
)
gqa("bias-of-first-entry", both(has(10), is_batched), bias=lambda k, x: x[:1])
gqa("bias-by-cache-row", both(has(10), EVICTS), bias=bias_by_cache_row)
gqa("evicts-one-row-at-a-time", EVICTS, first_kept=lambda k, x: np.maximum(k.totals - k.capacity, 0))
gqa("rotates-by-cache-row", both(EVICTS, ROTATES), rotary_positions=lambda k, x: x - k.evicted(k.positions[:, :1]))
gqa("idle-entry-appends-a-row", has(16), counts=lambda k, x: np.maximum(x, 1))
gqa(
    "partial-rotation-loses-the-rest-of-the-key",
    ROTATES,
    new_keys=lambda k, x: spliced(x, x * 0, 2 * k.c.inputs[7].shape[1]),
)
gqa(
    "channel-scales-of-first-head",
    both(IS_QUANTISED, lambda c: c["k_quant_type"] == "PER_CHANNEL"),
    cache_scales=lambda k, x: [x[0][:, :1] if x[0].ndim == 4 else x[0], x[1]],
)
gqa("int8-cache-wraps", both(IS_QUANTISED, lambda c: c["kv_cache_bit_width"] != 4), new_rows=wrapping_codes)
gqa_misreading("softcap-ignored-when-decoding", both(sets("softcap"), is_decoding), with_attributes(softcap=0))
gqa_misreading("scale-ignored-in-f16", both(sets("scale"), typed("f16")), with_attributes(scale=None))
gqa_misreading(
    "interleaving-ignored-when-packed",
    both(ROTATES, sets("rotary_interleaved"), lambda c: c.input(1) is None),
    with_attributes(rotary_interleaved=0),
)
gqa_misreading("position-ids-ignored-when-decoding", both(ROTATES, has(9), is_decoding), without(9))


def mha(name: str, when: Condition, **changes: Any) -> None:
    plant(f"mha-{name}", MultiHeadAttention, when, **changes)


def as_a_length(k: Masked, unpadded: Array) -> Array:
    return k.keys < unpadded.sum(3, keepdims=True)


def mask_has_rank(rank: int, position: int) -> Condition:
    return lambda c: np.ndim(c.input(position)) == rank


CAUSAL = sets("unidirectional")
mha("mask-taken-for-right-padding", mask_has_rank(2, 4), unpadded=as_a_length)
mha("lengths-of-first-entry", both(mask_has_rank(1, 4), is_batched), unpadded=of_first_entry)
mha("causal-mask-ignores-past", both(CAUSAL, has(6)), positions=lambda k, x: x - k.past_length)
mha("causal-mask-adds-10000", CAUSAL, scores=hidden_by_10000)
mha(
    "bias-broadcast-over-heads-misindexed",
    lambda c: np.shape(c.input(5))[1:2] == (1,) and c.input(4) is None,
    bias=bias_not_broadcast,
)
mha("scale-from-value-width", lambda c: not c["scale"], scale=lambda k, x: k.v.shape[3] ** -0.5)
mha("key-bias-left-out", has(3), input_biases=lambda k, x: [x[0], None, x[2]])
mha("key-tail-of-64-dropped", lambda c: True, scores=lambda k, x: with_tail(x, -np.inf, 64))
mha("head-tail-of-4-dropped", lambda c: True, k=lambda k, x: with_tail(x, 0, 4))
mha("cross-keys-kept-from-first-run", lambda c: c.input(6) is None, k=from_first_run)
mha("values-ignore-beams", has(9), v=lambda k, x: k.joined(1))
plant_misreading("mha-mask-dropped-beside-bias", MultiHeadAttention, has(4, 5), without(4))
plant_misreading("mha-filter-value-ignored", MultiHeadAttention, has(4), with_attributes(mask_filter_value=None))


def weights_by_head(k: Attention, new: Any) -> Any:
    """Each head is taken to have its own query, key and value columns side by side."""
    return tuple(np.split(split_heads(plus(k.product, k.input_bias), k.c["num_heads"]), 3, 3))


def has_starts(c: Call) -> bool:
    return np.shape(c.input(3)) == (2 * len(c.x),)


plant("contrib-attention-mask-leaks", Attention, CAUSAL, scores=hidden_by_10000)
plant(
    "contrib-attention-start-is-exclusive",
    Attention,
    has_starts,
    unpadded=lambda k, x: x & ((x.cumsum(3) > 1) | (k.keys == 0)),
)
plant(
    "contrib-attention-length-leaves-out-past",
    Attention,
    both(mask_has_rank(1, 3), has(4)),
    unpadded=lambda k, x: x | ((k.keys < k.mask[: len(x), None, None, None] + k.past_length) & (x.cumsum(3) > 0)),
)
plant("contrib-attention-mask-of-first-query", Attention, mask_has_rank(3, 3), unpadded=lambda k, x: x[:, :, :1])
plant("contrib-attention-columns-by-head", Attention, lambda c: not c["qkv_hidden_sizes"], new=weights_by_head)
plant(
    "contrib-attention-scale-from-input-width",
    Attention,
    lambda c: not c["scale"],
    scale=lambda k, x: (k.c.x.shape[2] / k.c["num_heads"]) ** -0.5,
)
plant(
    "contrib-attention-bias-is-scaled",
    Attention,
    both(has(5), lambda c: c.input(3) is None),
    bias=lambda k, x: x * k.scale,
)
plant_misreading("contrib-attention-not-causal-with-a-mask", Attention, has(3), with_attributes(unidirectional=0))
plant_misreading(
    "qattention-column-scales-of-the-query",
    QAttention,
    lambda c: c.inputs[4].size > 1,
    lambda c: c.with_input(4, np.tile(np.split(c.inputs[4], 3)[0], 3)),
)
plant_misreading("qattention-signed-weights-taken-for-symmetric", QAttention, both(has(7), typed("i8", 1)), without(7))
plant("qattention-causal-mask-ignores-past", QAttention, both(CAUSAL, has(8)), positions=lambda k, x: x - k.past_length)


def rotary(name: str, when: Condition, **changes: Any) -> None:
    plant(f"contrib-rotary-{name}", RotaryEmbedding, when, **changes)


rotary("offset-not-advanced", lambda c: c.y.ndim == 1, positions=lambda k, x: np.broadcast_to(x[:, :1], x.shape))
rotary(
    "positions-taken-for-consecutive", lambda c: c.y.ndim == 2, positions=lambda k, x: x[:, :1] + np.arange(x.shape[1])
)
rotary("positions-of-first-entry-in-4d", lambda c: c.x.ndim == 4, positions=of_first_entry)
rotary("positions-held-in-f16", typed("f16"), positions=lambda k, x: x.astype(np.float16).astype(x.dtype))
rotary(
    "interleaved-part-loses-the-rest",
    both(sets("interleaved"), sets("rotary_embedding_dim")),
    heads=lambda k, x: spliced(x, x * 0, k.c["rotary_embedding_dim"]),
)
rotary(
    "interleaved-tail-of-8-pairs-turns-back", sets("interleaved"), tables=lambda k, x: [x[0], with_tail(x[1], -x[1], 8)]
)
rotary("tables-kept-from-first-run", lambda c: True, positions=from_first_run)
