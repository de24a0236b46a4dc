"""GroupQueryAttention. Keys are laid out by absolute position, whatever the cache's layout."""

from typing import Any

import numpy as np

from faults.contrib.attention import Attending, rotated
from faults.contrib.steps import step
from faults.contrib.weights import unpacked
from faults.families.sound_attention import split_heads
from faults.families.sound_steps import constant, is_float
from onnx_conform.values.tensors import Array


def resized(x: Array, length: int, axis: int) -> Array:
    """Cut short, or filled up with zeros."""
    kept = x.take(range(min(length, x.shape[axis])), axis)
    return np.pad(kept, [(0, length - kept.shape[axis] if each == axis else 0) for each in range(x.ndim)])


class GroupQueryAttention(Attending):
    ops = "GroupQueryAttention"

    @step
    def inputs(self) -> list[Array]:
        """The new queries, keys and values."""
        heads, shared = self.c["num_heads"], self.c["kv_num_heads"]
        if self.c.input(1) is None:
            return np.split(split_heads(self.given(0), heads + 2 * shared), [heads, heads + shared], 1)
        return [split_heads(self.given(at), count) for at, count in enumerate((heads, shared, shared))]

    @step
    def tokens(self) -> Array:
        return np.arange(self.c.x.shape[1])

    @step
    def totals(self) -> Array:
        """T of the text, for each batch entry."""
        return self.c.inputs[5].reshape(-1) + 1

    @step
    def counts(self) -> Array:
        """Q of the text."""
        return np.minimum(len(self.tokens), self.totals) if self.c.input(16) is None else self.c.inputs[16]

    @step
    def positions(self) -> Array:
        """[batch, token]."""
        return (self.totals - self.counts)[:, None] + self.tokens

    @step
    def rotary_positions(self) -> Array:
        if (ids := self.c.input(9)) is None:
            return self.positions
        is_first_prompt = self.c.input(16) is None and self.c.inputs[6].item() == len(self.tokens)
        return ids[:1, :1] + self.tokens if is_first_prompt else ids

    def normalised(self, x: Array, position: int, epsilon: str) -> Array:
        if (weight := self.given(position)) is None:
            return x
        mean = self.total(x * x) / constant(x.shape[3], x)
        return x / np.sqrt(mean + constant(self.c[epsilon] or self.c["qk_norm_epsilon"], x)) * weight

    def turned(self, x: Array, positions: Array) -> Array:
        if not self.c["do_rotary"] or not x.size:
            return x
        cosines, sines = (self.given(at).take(positions, 0, mode="clip") for at in (7, 8))
        return rotated(x, cosines, sines, bool(self.c["rotary_interleaved"]))

    @step
    def q(self) -> Array:
        return self.turned(self.normalised(self.inputs[0], 14, "q_norm_epsilon"), self.rotary_positions)

    @step
    def new_keys(self) -> Array:
        return self.turned(self.normalised(self.inputs[1], 15, "k_norm_epsilon"), self.rotary_positions)

    @step
    def cache_scales(self) -> list[Any]:
        """None where the cache holds floats."""
        shape = (1, self.c["kv_num_heads"], 1, self.q.shape[3])
        given = [
            self.c.input(12 + at) if self.c[f"{kind}_quant_type"] != "NONE" else None for at, kind in enumerate("kv")
        ]
        return [x if x is None or x.size != np.prod(shape) else x.reshape(shape) for x in given]

    @step
    def code_range(self) -> tuple[int, int]:
        return (-8, 7) if self.c["kv_cache_bit_width"] == 4 else (-128, 127)

    def codes_of(self, x: Array, scale: Array | None) -> Array:
        return x if scale is None else np.clip(np.rint(x.astype(np.float32) / scale), *self.code_range)

    @step
    def new_rows(self) -> list[Array]:
        return list(map(self.codes_of, (self.new_keys, self.inputs[2]), self.cache_scales))

    @step
    def past(self) -> list[Array]:
        if self.c.input(3) is None:
            return [x[:, :, :0] for x in self.new_rows]
        if self.c["kv_cache_bit_width"] == 4:
            return [unpacked(x, 4).astype(np.float32) - 8 for x in self.c.inputs[3:5]]
        return [self.work(x) if is_float(x) else x.astype(np.float32) for x in self.c.inputs[3:5]]

    @step
    def capacity(self) -> int:
        held = self.past[0].shape[2]
        return held if self.c["sliding_window_cache"] else max(held, self.c.inputs[6].item())

    def evicted(self, totals: Array) -> Array:
        """T - L(T) of the text: the position that row 0 holds."""
        if not self.c["sliding_window_cache"]:
            return np.zeros_like(totals)
        at_once = self.capacity - self.c["local_window_size"] + 1
        return -(np.minimum(self.capacity - totals, 0) // at_once) * at_once

    @step
    def appended(self) -> Array:
        """A node without new keys reads those that another has cached."""
        return np.minimum(self.counts, self.new_rows[0].shape[2])

    @step
    def starts(self) -> Array:
        """P of the text."""
        return self.totals - self.appended

    @step
    def keys(self) -> Array:
        return np.arange(max(self.capacity, self.c.inputs[6].item()))

    @step
    def history(self) -> list[Array]:
        """Past an entry's total it holds what the cache held."""
        both = [np.zeros((*x.shape[:2], len(self.keys), x.shape[3]), x.dtype) for x in self.new_rows]
        for rows, past, new in zip(both, self.past, self.new_rows):
            for b, (first, start, count) in enumerate(zip(self.evicted(self.starts), self.starts, self.appended)):
                rows[b, :, first:][:, : past.shape[2]] = past[b, :, : len(self.keys) - first]
                rows[b, :, start : start + count] = new[b, :, :count]
        return both

    @step
    def is_read(self) -> Array:
        """[batch, key]."""
        return self.keys < self.totals[:, None]

    @step
    def key_heads(self) -> Array:
        return np.arange(self.c["num_heads"]) // (self.c["num_heads"] // self.c["kv_num_heads"])

    def read(self, which: int) -> Array:
        rows, scale = self.history[which], self.cache_scales[which]
        rows = np.where(self.is_read[:, None, :, None], rows if scale is None else rows * scale, constant(0, rows))
        return rows.astype(self.q.dtype)[:, self.key_heads]

    @step
    def k(self) -> Array:
        return self.read(0)

    @step
    def v(self) -> Array:
        return self.read(1)

    @step
    def bias(self) -> Array | None:
        return None if self.c.input(10) is None else resized(self.given(10), len(self.keys), 3)

    @step
    def window(self) -> Any:
        """It counts the query's own key."""
        return self.c["local_window_size"] if self.c["local_window_size"] > 0 else np.inf

    @step
    def behind(self) -> Array:
        return self.positions[:, None, :, None] - self.keys

    @step
    def visible(self) -> Array:
        is_near = (self.behind >= 0) & (self.behind < self.window)
        return self.is_read[:, None, None] & (is_near | (not self.c["causal"]))

    @step
    def sink(self) -> Array:
        if self.c.input(11) is not None:
            return self.given(11)[:, None, None]
        return constant(0 if self.c["smooth_softmax"] == 1 else -np.inf, self.q)

    @step
    def first_kept(self) -> Array:
        return self.evicted(self.totals)

    @step
    def present(self) -> list[Array]:
        rows = (self.first_kept[:, None] + np.arange(self.capacity)).clip(max=len(self.keys) - 1)
        return [np.take_along_axis(x, rows[:, None, :, None], 2) for x in self.history]

    def as_cache(self, rows: Array) -> Array:
        if self.c["kv_cache_bit_width"] == 4:
            codes = (rows + 8).astype(np.uint8)
            return codes[..., ::2] | codes[..., 1::2] << 4
        return rows.astype((self.c.x if self.c.input(3) is None else self.c.inputs[3]).dtype)

    @step
    def qk(self) -> Array:
        return self.weights if self.c["qk_output"] == 2 else np.where(self.visible, self.scores, constant(0, self.q))

    @step
    def outputs(self) -> Any:
        qk = [self.stored(self.qk[..., : self.c.inputs[6].item()])] if self.c.output_count > 3 else []
        return self.stored(self.y), *map(self.as_cache, self.present), *qk
