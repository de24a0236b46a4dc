"""MultiHeadAttention."""

import numpy as np

from onnx_conform.bounds.rules import CARRIED, INF
from onnx_conform.bounds.val import Val
from onnx_conform.operators.contrib.attention.factors import MULTI_HEAD_FACTORS
from onnx_conform.operators.contrib.attention.key_masks import appended, masked_attention
from onnx_conform.operators.contrib.attention.multi_head_cases import cases, drawing, large_cases
from onnx_conform.operators.contrib.attention.scoring import into_heads, is_set
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.declare import LargeCases
from onnx_conform.operators.input_roles import Attributes, Implied, Role, Sizes, head_size, size_at
from onnx_conform.operators.node import Node
from onnx_conform.operators.shape_rules import require, require_rank, require_shape, require_together
from onnx_conform.operators.temporal.attention import attention_probe, attention_terms
from onnx_conform.values.dtypes import F16, F32

_ATTENTION_BIAS, _PAST_KEY, _QK = 5, 6, 3  # positions among the inputs, and the outputs


def _unpacked(name: str, x: Val, heads: int, parts: int) -> list[Val]:
    require_shape(name, x, (*x.shape[:2], heads, parts, x.shape[-1]))
    return [x[:, :, :, part].transpose(0, 2, 1, 3) for part in range(parts)]


def _heads(node: Node, query: Val, key: Val | None, value: Val | None) -> list[Val]:
    """Q, K and V as (batch, heads, sequence, size)."""
    if key is None:
        require(value is None, "it has a value but no key")
        return _unpacked("query", query, node.num_heads, 3)
    q = into_heads("query", query, node.num_heads)
    if value is None:
        k, v = _unpacked("key", key, node.num_heads, 2)
    elif key.ndim == 4:
        require_shape("value", value, key.shape)
        k, v = key, value
    else:
        k, v = into_heads("key", key, node.num_heads), into_heads("value", value, node.num_heads)
    require(k.shape == (*q.shape[:2], k.shape[2], q.shape[3]), "its key does not fit its query")
    require(v.shape[:3] == k.shape[:3], "its value does not fit its key")
    return [q, k, v]


def _biased(node: Node, parts: list[Val], bias: Val, are_keys_cached: bool) -> list[Val]:
    ends = np.cumsum([node.num_heads * part.shape[3] for part in parts])
    require_shape("bias", bias, (int(ends[-1]),))
    node.silent("whether cached keys and values get the bias", are_keys_cached and bias.finite_size[ends[0] :].any())
    biases = (bias[start:end].reshape(node.num_heads, 1, -1) for start, end in zip((0, *ends), ends))
    return [part + own for part, own in zip(parts, biases)]


def _from_beams(x: Val, indirection: Val, used: int) -> Val:
    """Each of the first `used` rows comes from the beam that the table names."""
    groups, beams, _ = indirection.shape
    require(groups * beams == len(x.data), "its cache_indirection does not have a row for each batch entry")
    chosen = indirection[..., :used].integer_array().reshape(groups, beams, used)
    require((chosen >= 0) & (chosen < beams), "its cache_indirection names a beam that does not exist")
    entries = np.repeat(np.arange(groups * beams)[:, None], x.shape[2], 1)
    entries[:, :used] = (chosen + beams * np.arange(groups)[:, None, None]).reshape(groups * beams, used)
    return x.moved(lambda array: array[entries, :, np.arange(x.shape[2])].swapaxes(1, 2))


def multi_head_attention(
    node: Node,
    query: Val,
    key: Val | None = None,
    value: Val | None = None,
    bias: Val | None = None,
    mask: Val | None = None,
    attention_bias: Val | None = None,
    past_key: Val | None = None,
    past_value: Val | None = None,
    past_length: Val | None = None,
    indirection: Val | None = None,
) -> tuple[Val, ...]:
    require_together("past_key and past_value", past_key, past_value)
    require(past_length is None or past_key is not None, "it has a past_sequence_length but no past")
    parts, are_keys_cached = _heads(node, query, key, value), key is not None and key.ndim == 4
    require(past_key is None or not are_keys_cached, "its key is a past already")
    q, k, v = parts if bias is None else _biased(node, parts, bias, are_keys_cached)
    require(past_key is None or v.shape == k.shape, "with a past, its key and value must have one head size")
    if value is None and (bias is not None or past_key is not None):
        node.may_be_refused("it does not say that a packed input can have a bias or a past")
    if past_key is not None and node.outputs < _QK:
        node.may_be_refused("it does not say that a past can come without a present")
    is_aligned = q.shape[2] == k.shape[2] or not is_set(node, "unidirectional")
    node.silent("which keys are earlier than a query where their numbers differ", not is_aligned)
    keys, values = appended(node, past_key, k, past_length, 1), appended(node, past_value, v, past_length, 2)
    read = [keys.read, values.read]
    require(keys.read.shape == (*values.read.shape[:3], k.shape[3]), "its past_key and past_value differ in length")
    if indirection is not None:
        require_rank("cache_indirection", indirection, 3)
        require(past_length is not None, "it has a cache_indirection but no past_sequence_length")
        require(indirection.shape[2] == keys.present.shape[2], "its cache_indirection is not as long as its past")
        node.not_known("a cache_indirection and other than one new token", {q.shape[2], k.shape[2]} != {1})
        node.by_convention("the beams are read through cache_indirection, and stay where they are in the present")
        has_own_bias = attention_bias is not None and len(attention_bias.data) > 1 and indirection.shape[1] > 1
        node.silent_at("whether attention_bias has a row for each beam, or for each group of them", has_own_bias, 0)
        read = [_from_beams(x, indirection, x.shape[2] - 1) for x in read]
    y, scores = masked_attention(node, q, read[0], read[1], mask, attention_bias)
    if node.outputs > _QK:
        node.by_convention("qk holds the scaled scores before the softmax")
        node.silent_at("whether qk includes attention_bias", attention_bias is not None, _QK)
        node.unspecified_at("the scores of hidden keys", ~scores.visible, _QK)
    return y, keys.present, values.present, scores.shown


def _sizes_of_the_past(attributes: Attributes, sizes: Sizes) -> Implied:
    heads = attributes.get("num_heads")
    size = head_size(size_at(sizes, 0, 2), heads) if len(sizes.get(0, ())) == 3 else size_at(sizes, 0, -1)
    for past in (6, 7):
        yield from ((past, 0, size_at(sizes, 0, 0)), (past, 1, heads), (past, 3, size))


DECLARATIONS = [
    contrib(
        "MultiHeadAttention",
        multi_head_attention,
        CARRIED.settling(INF, only_in=_ATTENTION_BIAS),
        cases,
        drawing=drawing,
        factors=MULTI_HEAD_FACTORS,
        shared_axes="batch? queries? _, batch? _ _, batch? _ _, _, batch? | batch? _ | batch? queries? _",
        terms=lambda sample: attention_terms(sample, _PAST_KEY),
        probe=attention_probe("num_heads", "num_heads", _PAST_KEY),
        large=LargeCases(large_cases, (F32, F16)),
        implied_sizes=_sizes_of_the_past,
        roles={_ATTENTION_BIAS: Role.BIAS, 6: Role.PAST, 7: Role.PAST, 8: Role.PAST_LENGTH},
    )
]
