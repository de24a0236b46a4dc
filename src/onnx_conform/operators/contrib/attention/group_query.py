"""GroupQueryAttention."""

import numpy as np

from onnx_conform.bounds import arithmetic
from onnx_conform.bounds.rules import CARRIED, INF
from onnx_conform.bounds.val import Val, where
from onnx_conform.operators.contrib.attention.cache_layout import Layout, layout_of
from onnx_conform.operators.contrib.attention.factors import GROUP_QUERY_FACTORS
from onnx_conform.operators.contrib.attention.group_query_cases import cases, drawing, large_cases
from onnx_conform.operators.contrib.attention.quantised_cache import cache_part
from onnx_conform.operators.contrib.attention.scoring import (
    attended,
    in_result,
    into_heads,
    is_set,
    require_bias_shape,
    scores_of,
)
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.declare import LargeCases
from onnx_conform.operators.input_roles import Attributes, Implied, Lookup, Role, Sizes, head_size, size_at
from onnx_conform.operators.node import Node
from onnx_conform.operators.shape_rules import require, require_rank, require_shape, require_together
from onnx_conform.operators.temporal.attention import (
    MaskedScores,
    attention_probe,
    attention_terms,
    masked,
    soft_capped,
)
from onnx_conform.operators.temporal.rotary_embedding import rotated
from onnx_conform.values.tensors import Array

_PAST_KEY, _ATTENTION_BIAS, _QK = 3, 10, 3  # positions among the inputs, and the outputs
_BEFORE_SOFTMAX, _AFTER_SOFTMAX = 1, 2


def _heads(node: Node, query: Val, key: Val | None, value: Val | None) -> tuple[Val, Val, Val]:
    """Q, K and V as (batch, heads, sequence, size)."""
    heads, key_heads = node.num_heads, node.kv_num_heads
    require(heads > 0 and key_heads > 0 and heads % key_heads == 0, "its num_heads is no multiple of kv_num_heads")
    require_together("key and value", key, value)
    node.by_convention("neighbouring query heads share a key head", 1 < key_heads < heads)
    if key is None or value is None:
        node.by_convention("a packed token holds all the heads of Q, then of K, then of V")
        packed = into_heads("query", query, heads + 2 * key_heads)
        return packed[:, :heads], packed[:, heads:-key_heads], packed[:, -key_heads:]
    q, k = into_heads("query", query, heads), into_heads("key", key, key_heads)
    require_shape("key", key, (q.shape[0], k.shape[2], key_heads * q.shape[3]))
    require_shape("value", value, key.shape)
    node.not_known("another number of new keys than of queries", k.shape[2] not in (0, q.shape[2]))
    node.by_convention("without new keys, the queries are the last tokens of the cache", not k.shape[2])
    return q, k, into_heads("value", value, key_heads)


def _normalised(node: Node, x: Val, weight: Val, epsilon: float | None) -> Val:
    require_shape("norm weight", weight, x.shape[3:])
    epsilon = node.qk_norm_epsilon if epsilon is None else epsilon
    require(0 < epsilon < np.inf, "the epsilon of its norm must be finite and positive")
    stash_type = arithmetic.declared(x.dtype).code  # the text asks for no more digits
    y: Val = node.standard("RMSNormalization", x, weight, epsilon=epsilon, stash_type=stash_type)
    return y


def _angles(node: Node, q: Val, layout: Layout, tables: tuple[Val, Val], position_ids: Val | None) -> list[Val]:
    """The cosines and sines of each query."""
    (batch, _, length, size), cos = q.shape, tables[0]
    require_rank("cos_cache", cos, 2)
    require_shape("sin_cache", tables[1], cos.shape)
    require(0 < 2 * cos.shape[1] <= size, "its cos_cache must have from 1 to head_size / 2 columns")
    node.by_convention("a narrower cos_cache rotates only the start of each head", 2 * cos.shape[1] < size)
    if size % 16 or cos.shape[1] % 8 or len(cos.data) < layout.total_length:
        node.may_be_refused("it does not say which sizes of cos_cache a backend must take")
    positions = layout.query_positions(length)
    if position_ids is not None:
        require_shape("position_ids", position_ids, (batch, length))
        positions = node.exact(position_ids).integer_array()
        if layout.is_first_prompt and positions.size:
            counted = np.broadcast_to(positions[0, 0] + np.arange(length), positions.shape)
            is_other = (counted != positions) & (np.arange(length) < layout.queries)
            node.silent("what positions follow from the one element of position_ids that a first prompt uses", is_other)
            positions = counted
    is_outside = (positions < 0) | (positions >= len(cos.data))
    require(~is_outside | (np.arange(length) >= layout.queries), "a position is outside its cos_cache")
    if is_outside.any():
        node.may_be_refused("the position of a padded row is outside cos_cache")
    return [table[np.where(is_outside, 0, positions)] for table in tables]


def _visible(node: Node, layout: Layout, length: int) -> Array:
    keys, window = layout.key_positions, node.local_window_size
    require(node.causal in (0, 1), "its causal must be 0 or 1")
    require(node.causal or window == -1, "a local_window_size needs causal")
    behind = layout.query_positions(length)[:, :, None] - keys[:, None]
    visible = (keys < layout.total)[:, None] & ((behind >= 0) | (not node.causal))
    node.silent(f"what a local_window_size of {window} means", window == 0 or window < -1)
    if window > 0:
        node.by_convention("local_window_size counts the query's own token")
        visible &= behind < window
    return np.asarray(visible[:, None])


def _bias_at_keys(bias: Val, layout: Layout, q: Val) -> Val:
    batch, heads, length, _ = q.shape
    require_bias_shape(bias, batch, heads, length, layout.total_length)
    columns = np.minimum(layout.key_positions, layout.total_length - 1)[:, None, None]
    return bias.moved(lambda array: np.take_along_axis(array, columns, 3))


def _sinks(node: Node, head_sink: Val | None, q: Val) -> Val | None:
    node.silent(f"what smooth_softmax = {node.smooth_softmax} means", node.smooth_softmax not in (-1, 0, 1))
    if head_sink is not None:
        require_shape("head_sink", head_sink, q.shape[1:2])
        node.by_convention("exp(head_sink) joins the softmax's denominator")
        return head_sink
    node.by_convention("smooth_softmax adds 1 to the softmax's denominator", node.smooth_softmax == 1)
    return Val.of(q.dtype, np.zeros(q.shape[1])) if node.smooth_softmax == 1 else None


def _allow_other_lengths(node: Node, layout: Layout, output: int, shape: tuple[int, ...], axis: int) -> None:
    """A backend may share a past that has room, append to all of it, or append to the rows that are in use."""
    used = int(layout.total.max(initial=0))  # with query_seqlens, total_sequence_length may be the whole capacity
    least = layout.total_length if layout.total_length < layout.present_rows else used
    if layout.window is None and layout.total_length <= layout.past_rows and least < layout.present_rows:
        node.least_shapes[output] = (*shape[:axis], least, *shape[axis + 1 :])


def _output_qk(node: Node, layout: Layout, scores: MaskedScores, weights: Val, is_padding: Array) -> Val:
    require(node.qk_output in (_BEFORE_SOFTMAX, _AFTER_SOFTMAX), "it has output_qk, but its qk_output is not 1 or 2")
    node.not_known("output_qk and sliding_window_cache", layout.window is not None)
    node.by_convention("output_qk is (batch, heads, queries, keys)")
    columns = np.arange(layout.present_rows)
    _allow_other_lengths(node, layout, _QK, (*weights.shape[:3], len(columns)), 3)
    known = np.minimum(columns, weights.shape[3] - 1)
    is_unused = (columns >= layout.total)[:, None, None] | is_padding[:, None, :, None]
    if node.qk_output == _BEFORE_SOFTMAX:
        is_unused = is_unused | ~scores.visible[..., known]
    node.unspecified_at("the scores of padding and of hidden keys", is_unused, _QK)
    return (scores.shown if node.qk_output == _BEFORE_SOFTMAX else weights)[..., known]


def _present(node: Node, layout: Layout, past: Val | None, new: Val, output: int) -> Val:
    is_unused = (layout.present_positions >= layout.total)[:, None, :, None]
    node.unspecified_at("the unused rows of the cache", is_unused, output)
    present = where(~is_unused, layout.tokens_at(layout.present_positions, past, new), 0)
    _allow_other_lengths(node, layout, output, present.shape, 2)
    return present


def group_query_attention(
    node: Node,
    query: Val,
    key: Val | None,
    value: Val | None,
    past_key: Val | None,
    past_value: Val | None,
    seqlens_k: Val,
    total_length: Val,
    cos: Val | None = None,
    sin: Val | None = None,
    position_ids: Val | None = None,
    bias: Val | None = None,
    head_sink: Val | None = None,
    k_scale: Val | None = None,
    v_scale: Val | None = None,
    q_weight: Val | None = None,
    k_weight: Val | None = None,
    query_seqlens: Val | None = None,
) -> tuple[Val, ...]:
    q, k, v = _heads(node, query, key, value)
    length, size = q.shape[2:]
    if size % 8:
        node.may_be_refused("it does not say which head sizes a backend must take")
    require_together("past_key and past_value", past_key, past_value)
    require_rank("past_key", past_key, 4)
    require_shape("past_value", past_value, past_key.shape if past_key else ())
    layout = layout_of(node, q, k.shape[2], past_key, seqlens_k, total_length, query_seqlens)
    require_together("q_norm_weight and k_norm_weight", q_weight, k_weight)
    if q_weight is not None and k_weight is not None:
        q, k = _normalised(node, q, q_weight, node.q_norm_epsilon), _normalised(node, k, k_weight, node.k_norm_epsilon)
    require_together("cos_cache and sin_cache", cos, sin)
    if is_set(node, "do_rotary"):
        if cos is None or sin is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        cos, sin = _angles(node, q, layout, (cos, sin), position_ids)
        q, k = (rotated(x, cos, sin, is_set(node, "rotary_interleaved")) if x.shape[2] else x for x in (q, k))

    parts = cache_part(node, "k", past_key, k, k_scale), cache_part(node, "v", past_value, v, v_scale)
    keys, values = (layout.tokens_at(layout.key_positions, part.past_read, part.new_read) for part in parts)
    node.by_convention("softcap * tanh(score / softcap) comes before attention_bias", node.softcap)
    capped = soft_capped(node, scores_of(node, q, keys))
    scores = masked(capped, _visible(node, layout, length), bias and _bias_at_keys(bias, layout, q))
    y, weights = attended(scores, values, _sinks(node, head_sink, q))

    is_padding = np.arange(length) >= layout.queries
    node.unspecified_at("the results of padding", is_padding[:, :, None], 0)
    sees_nothing = ~np.broadcast_to(scores.visible, capped.shape).any(3) & ~is_padding[:, None]
    node.silent_at("what a query gives that sees no key", in_result(sees_nothing, size), 0)
    for x in filter(None, (k, v, past_key, past_value)):  # a backend may weigh them by zero instead of skipping them
        node.silent_at("whether unused rows may hold NaN", np.reshape(x.unknown.any((1, 2, 3)), (-1, 1, 1)), 0)
    if 0 < layout.past_rows < layout.present_rows and _PAST_KEY not in node.symbolic_inputs:
        node.may_be_refused("a backend may take a past of fixed size for a shared buffer, which is then full")
    if past_key is not None and node.outputs < _QK:
        node.may_be_refused("it does not say that a past can come without a present")
    if node.qk_output and node.outputs <= _QK:
        node.may_be_refused("qk_output asks for an output that the node lacks")
    return (
        y,
        _present(node, layout, past_key, parts[0].new_stored, 1),
        _present(node, layout, past_value, parts[1].new_stored, 2),
        *([_output_qk(node, layout, scores, weights, is_padding)] if node.outputs > _QK else []),
    )


def _sizes_of_the_cache(attributes: Attributes, sizes: Sizes) -> Implied:
    """Builders leave its head size symbolic, since a quantised cache may pack two numbers in a byte."""
    key_heads = attributes.get("kv_num_heads", 0)
    heads = attributes.get("num_heads", 0) + (0 if 1 in sizes else 2 * key_heads)
    size = head_size(size_at(sizes, 0, -1), heads * (2 if attributes.get("kv_cache_bit_width") == 4 else 1))
    for past in (_PAST_KEY, _PAST_KEY + 1):
        yield from ((past, 0, size_at(sizes, 0, 0)), (past, 1, key_heads), (past, 3, size))


_ROLES = {
    _PAST_KEY: Role.CACHE,
    _PAST_KEY + 1: Role.CACHE,
    5: Role.LAST_POSITION,
    6: Role.TOTAL_LENGTH,
    9: Role.POSITIONS,
    _ATTENTION_BIAS: Role.BIAS,
    16: Role.NEW_LENGTH,
}

DECLARATIONS = [
    contrib(
        "GroupQueryAttention",
        group_query_attention,
        CARRIED.settling(INF, only_in=_ATTENTION_BIAS),
        cases,
        drawing=drawing,
        factors=GROUP_QUERY_FACTORS,
        shared_axes="batch? _ _, batch? _ _, batch? _ _, batch? _ _ _, batch? _ _ _, batch?",
        growing_axes=((_PAST_KEY, 2), (_PAST_KEY + 1, 2)),
        terms=lambda sample: attention_terms(sample, _PAST_KEY),
        probe=attention_probe("num_heads", "kv_num_heads", _PAST_KEY),
        implied_sizes=_sizes_of_the_cache,
        lookups=(Lookup(7, 5), Lookup(7, 9)),
        roles=_ROLES,
        large=LargeCases(large_cases),
    )
]
