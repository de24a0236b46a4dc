"""Where GroupQueryAttention's tokens are: in the sequence of each batch entry, and in the cache."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_conform.bounds.val import Val, concatenate
from onnx_conform.operators.contrib.attention.scoring import is_set, rows_at
from onnx_conform.operators.node import Node
from onnx_conform.operators.shape_rules import require, require_shape
from onnx_conform.values.tensors import Array


def first_resident(tokens: Any, capacity: int, window: int) -> Any:
    """The position in row 0 of a windowed cache that has taken in so many tokens."""
    evicted_at_once = capacity - window + 1
    return evicted_at_once * -(-np.maximum(tokens - capacity, 0) // evicted_at_once)


@dataclass(frozen=True)
class Layout:
    """The arrays are columns, with a row for each batch entry."""

    held: Array  # tokens before this step
    total: Array  # and after it
    queries: Array  # that are no padding
    total_length: int  # the input of that name
    past_rows: int
    present_rows: int
    is_first_prompt: bool
    window: int | None  # of a cache that evicts

    def _first(self, tokens: Array) -> Array:
        if self.window is None:
            return np.zeros_like(tokens)
        return np.asarray(first_resident(tokens, self.past_rows, self.window))

    def query_positions(self, count: int) -> Array:
        return np.asarray(self.total - self.queries + np.arange(count))

    @property
    def key_positions(self) -> Array:
        """The keys' positions, from the first that the past holds. Shorter entries run on past their end."""
        first = self._first(self.held)
        return np.asarray(first + np.arange((self.total - first).max(initial=1)))

    @property
    def present_positions(self) -> Array:
        return np.asarray(self._first(self.total) + np.arange(self.present_rows))

    def tokens_at(self, positions: Array, past: Val | None, new: Val) -> Val:
        rows = np.where(
            positions < self.held, positions - self._first(self.held), positions - self.held + self.past_rows
        )
        return rows_at(new if past is None else concatenate([past, new], 2), rows)


def _column(name: str, x: Val, batch: int) -> Array:
    require_shape(name, x, (batch,), (batch, 1))
    return x.integer_array().reshape(batch, 1)


def _window(node: Node, past: Val | None) -> int | None:
    if not is_set(node, "sliding_window_cache"):
        return None
    capacity = 0 if past is None else past.shape[2]
    require(0 < node.local_window_size <= capacity, "sliding_window_cache needs a window, and a past that holds it")
    return int(node.local_window_size)


def _present_rows(node: Node, past_rows: int, new_rows: int, total_length: int) -> int:
    """A past with room for all the tokens is a shared buffer. One that is full grows by the new ones."""
    if past_rows < total_length != past_rows + new_rows:
        for present in (1, 2):
            node.disputed_output(
                present, "the past is too short to be shared, and has not the length to be appended to"
            )
    return max(past_rows, total_length)


def layout_of(
    node: Node, q: Val, new_rows: int, past: Val | None, seqlens_k: Val, total_length: Val, query_seqlens: Val | None
) -> Layout:
    batch, _, length, _ = q.shape
    require_shape("total_sequence_length", total_length, (), (1,))
    total, longest = _column("seqlens_k", seqlens_k, batch) + 1, int(total_length.item())
    require((total >= 1) & (total <= longest), "its seqlens_k must be from 0 to total_sequence_length - 1")
    past_rows, window = 0 if past is None else past.shape[2], _window(node, past)
    require(longest >= length or window is not None, "its total_sequence_length is less than the number of queries")
    present_rows = past_rows if window else _present_rows(node, past_rows, new_rows, longest)
    if query_seqlens is None:
        queries = np.minimum(length, total)
        require(length in (1, longest) or batch <= 1, "only a batch of one can continue a prompt")
        if total.max(initial=0) < longest:
            node.may_be_refused("total_sequence_length is to be the length of the longest batch entry")
        if window and np.any(total < length):
            node.may_be_refused("it does not say that a windowed cache takes padding without query_seqlens")
    else:
        queries = _column("query_seqlens", query_seqlens, batch)
        require(node.causal and past is not None and new_rows == length, "query_seqlens needs causal, a past and keys")
        require((queries >= 0) & (queries <= np.minimum(length, total)), "its query_seqlens counts too many tokens")
        require(window is not None or total - queries + length <= present_rows, "its cache has no room for the chunk")
    if seqlens_k.ndim != 1:
        node.may_be_refused("seqlens_k is to be a vector")
    held = total - queries if new_rows else total
    require(window is not None or held <= past_rows, "its past is shorter than seqlens_k says")
    is_first_prompt = query_seqlens is None and length == longest
    return Layout(held, total, queries, longest, past_rows, present_rows, is_first_prompt, window)
