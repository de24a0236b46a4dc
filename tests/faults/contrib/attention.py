"""What the attention operators share, and MultiHeadAttention, Attention, QAttention and RotaryEmbedding."""

from typing import Any

import numpy as np

from faults.contrib.steps import Steps, plus, step
from faults.families.sound_attention import finite_or_zero, packed_heads, share_of, split_heads
from faults.families.sound_steps import constant
from onnx_conform.values.tensors import Array


def rotated(x: Array, cosines: Array, sines: Array, is_interleaved: bool) -> Array:
    """The tables are [batch, token, pair]. What lies beyond their pairs is copied."""
    y, cosines, sines, width = x.copy(), cosines[:, None], sines[:, None], 2 * cosines.shape[-1]
    pair: Any = np.s_[0:width:2, 1:width:2] if is_interleaved else np.s_[: width // 2, width // 2 : width]
    real, imaginary = x[..., pair[0]], x[..., pair[1]]
    y[..., pair[0]], y[..., pair[1]] = real * cosines - imaginary * sines, real * sines + imaginary * cosines
    return y


class Attending(Steps):
    """Tensors are [batch, head, token, width], and scores are [batch, head, query, key]."""

    q: Any
    k: Any
    v: Any
    bias: Any
    visible: Any

    @step
    def scale(self) -> float:
        return self.c["scale"] or self.q.shape[3] ** -0.5

    @step
    def products(self) -> Array:
        return self.matmul(self.q, self.k.swapaxes(2, 3)) * constant(self.scale, self.q)

    @step
    def capped(self) -> Array:
        cap = constant(self.c["softcap"] or 0, self.q)
        return cap * np.tanh(self.products / cap) if cap else self.products

    @step
    def scores(self) -> Array:
        return np.where(self.visible, plus(self.capped, self.bias), constant(-np.inf, self.q))

    @step
    def sink(self) -> Array:
        """The score of one more key, whose value is 0."""
        return constant(-np.inf, self.q)

    @step
    def peak(self) -> Array:
        return finite_or_zero(np.maximum(self.scores.max(-1, keepdims=True, initial=-np.inf), self.sink))

    @step
    def powers(self) -> Array:
        return np.exp(self.scores - self.peak)

    @step
    def divisor(self) -> Array:
        return self.total(self.powers) + np.exp(self.sink - self.peak)

    @step
    def weights(self) -> Array:
        return share_of(self.powers, self.divisor)

    @step
    def context(self) -> Array:
        return self.matmul(self.weights, self.v)

    @step
    def y(self) -> Array:
        return packed_heads(self.context)


class Masked(Attending):
    """Attention with a padding mask, which adds `mask_filter_value`, and a past that all entries have alike."""

    new: Any
    past: Any  # the keys and the values, or None
    mask: Any
    given_bias: Any
    shared_length: Any  # of the past, if that is a buffer of a fixed size

    @step
    def q(self) -> Array:
        return self.new[0]

    @step
    def past_length(self) -> int:
        if self.past is None:
            return 0
        return self.past[0].shape[2] if self.shared_length is None else self.shared_length.item()

    def joined(self, which: int) -> Array:
        new = self.new[1 + which]
        return new if self.past is None else np.concatenate([self.past[which][:, :, : self.past_length], new], 2)

    @step
    def k(self) -> Array:
        return self.joined(0)

    @step
    def v(self) -> Array:
        return self.joined(1)

    @step
    def keys(self) -> Array:
        return np.arange(self.k.shape[2])

    @step
    def unpadded(self) -> Array:
        mask, batch = self.mask, len(self.q)
        if mask.ndim > 1:
            return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
        starts = mask[batch:, None, None, None] if len(mask) == 2 * batch else 0
        return (self.keys < mask[:batch, None, None, None]) & (self.keys >= starts)

    @step
    def filter_value(self) -> float:
        return -10000.0 if self.c["mask_filter_value"] is None else self.c["mask_filter_value"]

    @step
    def bias(self) -> Array | None:
        if self.mask is None:
            return self.given_bias
        return plus(constant(np.where(self.unpadded, 0, self.filter_value), self.q), self.given_bias)

    @step
    def positions(self) -> Array:
        return self.past_length + np.arange(self.q.shape[2])[:, None]

    @step
    def visible(self) -> Array:
        is_causal = self.c["unidirectional"] and self.q.shape[2] > 1
        return self.keys <= self.positions if is_causal else np.array(True)

    @step
    def present(self) -> list[Array]:
        both = [self.joined(0), self.joined(1)]
        if self.past is None or self.shared_length is None:
            return both
        return [np.concatenate([x, old[:, :, x.shape[2] :]], 2) for x, old in zip(both, self.past)]


class MultiHeadAttention(Masked):
    ops = "MultiHeadAttention"

    def __init__(self, c: Any) -> None:
        super().__init__(c)
        self.mask, self.given_bias, self.shared_length = c.input(4), self.given(5), c.input(8)
        self.past = None if c.input(6) is None else (self.given(6), self.given(7))

    @step
    def unbiased(self) -> list[Array]:
        q, k, v, heads = self.given(0), self.given(1), self.given(2), self.c["num_heads"]
        if k is None:
            return list(q.transpose(3, 0, 2, 1, 4))
        return [split_heads(x, heads) for x in ((q, *k.transpose(3, 0, 2, 1, 4)) if v is None else (q, k, v))]

    @step
    def input_biases(self) -> list[Any]:
        """Keys and values that come split into heads are a past, and have had theirs."""
        if (bias := self.given(3)) is None:
            return [None] * 3
        heads, hidden = self.c["num_heads"], self.c["num_heads"] * self.unbiased[0].shape[3]
        parts = [part.reshape(heads, 1, -1) for part in np.split(bias, [hidden, 2 * hidden])]
        return [parts[0], None, None] if np.ndim(self.c.input(1)) == 4 else parts

    @step
    def new(self) -> Any:
        return tuple(map(plus, self.unbiased, self.input_biases))

    def from_beams(self, x: Array) -> Array:
        if (beams := self.c.input(9)) is None:
            return x
        width, tokens = beams.shape[1], np.arange(self.past_length)
        entries = np.arange(len(x))[:, None] // width * width + beams.reshape(len(x), -1)[:, tokens]
        return np.concatenate([x[entries, :, tokens].swapaxes(1, 2), x[:, :, self.past_length :]], 2)

    @step
    def k(self) -> Array:
        return self.from_beams(self.joined(0))

    @step
    def v(self) -> Array:
        return self.from_beams(self.joined(1))

    @step
    def qk(self) -> Array:
        return self.scores

    @step
    def outputs(self) -> Any:
        return tuple(map(self.stored, (self.y, *self.present, *([self.qk] if self.c.output_count > 3 else []))))


class Attention(Masked):
    ops = "Attention"

    def __init__(self, c: Any) -> None:
        super().__init__(c)
        self.mask, self.past, self.given_bias = c.input(3), self.given(4), self.given(5)
        self.shared_length = c.input(6) if c["past_present_share_buffer"] else None

    @step
    def product(self) -> Array:
        return self.matmul(self.given(0), self.given(1))

    @step
    def input_bias(self) -> Any:
        return self.given(2)

    @step
    def new(self) -> Any:
        sizes = self.c["qkv_hidden_sizes"] or [self.product.shape[2] // 3] * 3
        parts = np.split(plus(self.product, self.input_bias), np.cumsum(sizes[:2]), 2)
        return tuple(split_heads(part, self.c["num_heads"]) for part in parts)

    @step
    def outputs(self) -> Any:
        return self.stored(self.y), *([self.stored(np.stack(self.present))] if self.c.output_count > 1 else [])


class QAttention(Attention):
    ops = "QAttention"

    def __init__(self, c: Any) -> None:
        super().__init__(c)
        self.mask, self.past, self.given_bias, self.shared_length = c.input(5), self.given(8), None, None

    def stored(self, x: Array) -> Array:
        return x.astype(self.c.inputs[2].dtype)

    def centred(self, position: int, zero_point: int) -> Array:
        zero = self.c.input(zero_point)
        return self.c.inputs[position].astype(float) - (0 if zero is None else zero)

    @step
    def sums(self) -> Array:
        return self.centred(0, 6) @ self.centred(1, 7)

    @step
    def product(self) -> Array:
        scales = self.c.inputs[3].astype(np.float32) * self.c.inputs[4].astype(np.float32)
        return (self.sums.astype(np.float32) * scales).astype(self.given(2).dtype)


class RotaryEmbedding(Steps):
    ops = "RotaryEmbedding"

    @step
    def x(self) -> Array:
        x, width = self.given(0), 2 * self.c.inputs[2].shape[1]
        return split_heads(x, self.c["num_heads"] or x.shape[-1] // width)

    @step
    def positions(self) -> Array:
        ids = self.c.y
        return ids if ids.ndim == 2 else ids.reshape(1, 1) + np.arange(self.x.shape[2])

    @step
    def tables(self) -> list[Array]:
        pairs = (self.c["rotary_embedding_dim"] or self.x.shape[3]) // 2
        return [self.given(at).take(self.positions, 0, mode="clip")[..., :pairs] for at in (2, 3)]

    @step
    def heads(self) -> Array:
        return rotated(self.x, self.tables[0], self.tables[1], bool(self.c["interleaved"]))

    @step
    def y(self) -> Array:
        return packed_heads(self.heads) if self.c.x.ndim == 3 else self.heads
