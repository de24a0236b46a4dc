"""The steps from Q, K and V to the result. Each is (batch, heads, sequence, size), and K and V may have fewer heads."""

import math
from typing import Any

import numpy as np

from onnx_conform.bounds import formats, sums
from onnx_conform.bounds.choices import unknown_where
from onnx_conform.bounds.val import Val, computed, concatenate
from onnx_conform.operators.node import Node
from onnx_conform.operators.shape_rules import require, require_rank, require_shape
from onnx_conform.operators.temporal.attention import (
    MaskedScores,
    join_heads,
    scaled_product,
    split_heads,
    weighted_values,
)
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array


def require_bias_shape(bias: Val | None, batch: int, heads: int, queries: int, keys: int) -> None:
    require_shape("attention_bias", bias, *((b, h, queries, keys) for b in (batch, 1) for h in (heads, 1)))


def is_set(node: Node, name: str) -> bool:
    """A flag. Some backends take only 1 for true, and others anything but 0."""
    value = node.get(name) or 0
    node.silent(f"what {name} = {value} means", value not in (0, 1))
    return bool(value)


def into_heads(name: str, x: Val, heads: int) -> Val:
    require_rank(name, x, 3)
    width = x.shape[2]
    require(heads > 0 and width > 0 and width % heads == 0, f"its {name} of width {width} is not {heads} heads")
    return split_heads(x, heads)


def _by_key_head(array: Array, key_heads: int) -> Array:
    """Treat the query heads that share a key head as more queries of one head, so that no key is copied."""
    batch, heads, queries, last = array.shape
    return array.reshape(batch, key_heads, heads // key_heads * queries, last)


def scores_of(node: Node, q: Val, k: Val) -> Val:
    node.silent("whether a scale of 0 stands for the default", node.scale == 0)
    scale = node.scale or 1 / math.sqrt(q.shape[3])
    grouped = q.moved(lambda array: _by_key_head(array, k.shape[1]))
    return _scaled(grouped, k, scale).reshape(*q.shape[:3], k.shape[2])


def _scaled(q: Val, k: Val, scale: float) -> Val:
    """The text does not say whether the scale comes before or after the sum, so the bound covers both."""
    if math.frexp(math.sqrt(abs(scale)))[0] == 0.5:  # neither it nor its root rounds anything
        product = sums.matmul(q, k.transpose(0, 1, 3, 2))
        return computed(q.dtype, product.data * scale, product.spread * abs(scale), ulps=0)
    scores = scaled_product(q, k, scale)
    if q.dtype is not dtypes.F16:
        return scores
    return unknown_where(q.finite_size @ k.finite_size.swapaxes(2, 3) > formats.largest(q.dtype), scores)


def attended(scores: MaskedScores, v: Val, sinks: Val | None = None) -> tuple[Val, Val]:
    """The result as (batch, queries, hidden), and the weights. A sink is one more score, whose value is zero."""
    shape, key_heads = scores.values.shape, v.shape[1]
    logits, masks = scores.values, [np.broadcast_to(mask, shape) for mask in (scores.visible, scores.is_open)]
    if sinks is not None:
        column = sinks.moved(lambda array: np.broadcast_to(array[:, None, None], (*shape[:3], 1)))
        logits = concatenate([logits, column], 3)
        masks = [np.concatenate(parts, 3) for parts in zip(masks, (np.ones(column.shape, bool), column.unknown))]
        v = concatenate([v, Val.of(v.dtype, np.zeros((*v.shape[:2], 1, v.shape[3])))], 2)
    visible, is_open = (_by_key_head(mask, key_heads) for mask in masks)
    grouped = MaskedScores(logits.moved(lambda array: _by_key_head(array, key_heads)), visible, is_open)
    weights, y = weighted_values(grouped, v)
    return join_heads(y.reshape(*shape[:3], v.shape[3])), weights.reshape(*logits.shape)[..., : shape[3]]


def in_result(rows: Any, size: int) -> Array:
    """A mask of (batch, heads, queries) as one of the result, whose heads have this size."""
    return np.repeat(rows.swapaxes(1, 2), size, 2)


def rows_at(x: Val, rows: Array) -> Val:
    """For each batch entry its own rows of the sequence. One that does not exist is replaced by the nearest."""
    entries, within = np.arange(len(rows))[:, None], np.clip(rows, 0, x.shape[2] - 1)
    return x.moved(lambda array: array[entries, :, within].swapaxes(1, 2))
