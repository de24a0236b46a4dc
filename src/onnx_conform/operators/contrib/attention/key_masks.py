"""What MultiHeadAttention, Attention and QAttention share: their padding masks, their cache and their result."""

from dataclasses import dataclass

import numpy as np

from onnx_conform.bounds.val import Val, concatenate
from onnx_conform.operators.contrib.attention.scoring import attended, in_result, is_set, require_bias_shape, scores_of
from onnx_conform.operators.node import Node
from onnx_conform.operators.shape_rules import require, require_shape
from onnx_conform.operators.temporal.attention import MaskedScores, masked
from onnx_conform.values.tensors import Array

DEFAULT_FILTER = -10000.0
_WEIGHTLESS = 128  # a score this far below the largest has a weight of zero, even in float32


@dataclass(frozen=True)
class Cached:
    """Keys or values."""

    read: Val  # those of the past and the new ones
    present: Val


def appended(node: Node, past: Val | None, new: Val, length: Val | None, output: int) -> Cached:
    """With a `length`, the past is a buffer of fixed size that has so many rows in use."""
    if past is None:
        return Cached(new, new)
    require(past.ndim == new.ndim, f"its past has rank {past.ndim}, but needs {new.ndim}")
    require_shape("past", past, (*new.shape[:-2], past.shape[-2], new.shape[-1]))
    if length is None:
        whole = concatenate([past, new], -2)
        return Cached(whole, whole)
    require(length.size == 1, "its past_sequence_length must be one number")
    used, capacity = int(length.item()), past.shape[-2]
    total = used + new.shape[-2]
    require(used >= 0 and total <= capacity, f"its buffer of {capacity} rows cannot take new ones after {used}")
    node.silent("whether the unused rows of a buffer may hold NaN", past[..., used:, :].unknown)
    node.unspecified_at("the unused rows of a buffer", np.arange(capacity)[:, None] >= total, output)
    whole = concatenate([past[..., :used, :], new], -2)
    return Cached(whole, concatenate([whole, past[..., total:, :]], -2))


def _kept_by_index(node: Node, index: Array, batch: int, queries: int, keys: int) -> Array:
    ends, starts = index[:batch], np.zeros(batch, int)
    if len(index) == 3 * batch + 2:
        regular = [entry * length for length in (queries, keys) for entry in range(batch + 1)]
        node.not_known("sequences that start anywhere but at their batch entry", index[batch:] != regular)
        node.by_convention("a mask of 3 * batch_size + 2 numbers begins with the keys' lengths")
    elif len(index) != batch:
        starts = index[batch:]
    node.silent("what a position outside the keys means", (np.minimum(starts, ends) < 0) | (ends > keys))
    return np.asarray((np.arange(keys) >= starts[:, None]) & (np.arange(keys) < ends[:, None]))[:, None, None]


def _kept(node: Node, mask: Val, batch: int, queries: int, keys: int) -> Array:
    """The keys that are no padding, as a mask that broadcasts to the scores."""
    node.not_known("a mask of rank 4", mask.ndim == 4)
    indices = [(batch,), (3 * batch + 2,), *([] if node.op == "MultiHeadAttention" else [(2 * batch,)])]
    raw = [(batch, keys), (batch, queries, keys)]
    node.not_known("a mask that has no column for some keys", mask.ndim == 2 and mask.shape[1] < keys)
    require_shape("mask", mask, *indices, *raw)
    numbers = node.exact(mask).integer_array()
    if mask.ndim == 1:
        return _kept_by_index(node, numbers, batch, queries, keys)
    node.silent("what a mask value other than 0 and 1 means", (numbers < 0) | (numbers > 1))
    return np.asarray(numbers[:, None, None] if mask.ndim == 2 else numbers[:, None]) > 0


def _may_leak(node: Node, unpadded: MaskedScores, kept: Array) -> Array:
    """The queries for which it matters how padding is hidden.

    A backend may add mask_filter_value to a padded key's score, put it in the score's place, or skip the key.
    """
    filtered = DEFAULT_FILTER if node.mask_filter_value is None else node.mask_filter_value
    scores = unpadded.values
    padded = np.where(unpadded.visible & ~kept, np.maximum(scores.high, 0) + filtered, -np.inf)
    best = np.where(kept, scores.low, -np.inf).max(-1, initial=-np.inf)
    return np.asarray(padded.max(-1, initial=-np.inf) > best - _WEIGHTLESS)


def masked_attention(
    node: Node, q: Val, k: Val, v: Val, mask: Val | None, bias: Val | None
) -> tuple[Val, MaskedScores]:
    """The result, and the scores that went into the softmax. `k` and `v` include the past."""
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    require_bias_shape(bias, batch, heads, queries, keys)
    visible = np.ones((queries, keys), bool)
    if is_set(node, "unidirectional"):
        visible = np.tril(visible, keys - queries)
    scores = masked(scores_of(node, q, k), visible, bias)
    if mask is not None:
        kept = _kept(node, mask, batch, queries, keys)
        leaks = in_result(_may_leak(node, scores, kept), v.shape[3])
        node.silent_at("whether padding counts where mask_filter_value leaves it some weight", leaks, 0)
        scores = masked(scores.values, scores.visible & kept, None)
    sees_nothing = ~np.broadcast_to(scores.visible, scores.values.shape).any(-1)
    node.silent_at("what a query gives that sees no key", in_result(sees_nothing, v.shape[3]), 0)
    return attended(scores, v)[0], scores
