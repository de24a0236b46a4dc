"""Sound ways to compute Attention, LinearAttention and RotaryEmbedding."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_steps import (
    Conversion,
    at_least_float32,
    constant,
    in_float64,
    numpy_type,
    padded_inputs,
    running_matmul,
    running_total,
    unchanged,
)
from onnx_conform.values.tensors import Array

KEYS_IN_A_BLOCK = 3  # so few that the suite's short sequences span several blocks
# From q, k, v and the bias to the output and the four tensors that qk_matmul_output_mode picks from.
Attend = Callable[[Call, Array, Array, Array, Array], tuple[Array, list[Array]]]


def split_heads(x: Array, heads: int) -> Array:
    """To [batch, head, token, width]."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def packed_heads(x: Array) -> Array:
    batch, heads, tokens, width = x.shape
    return x.swapaxes(1, 2).reshape(batch, tokens, heads * width)


def shared_among(x: Array, heads: int) -> Array:
    return np.repeat(x, heads // x.shape[1], 1)


def visible_keys(c: Call, queries: int, keys: int) -> Array:
    past, unpadded = c.input(4), c.input(6)
    lengths = np.reshape(keys if unpadded is None else unpadded, (-1, 1, 1, 1))
    offset = past.shape[2] if past is not None else 0 if unpadded is None else lengths - queries
    ahead = np.arange(keys) - (np.arange(queries)[:, None] + offset)
    visible = (np.arange(keys) < lengths) & ((ahead <= 0) | (not c["is_causal"]))
    for size, distance in ((c["left_window_size"], -ahead), (c["right_window_size"], ahead)):
        if size is not None and size >= 0:
            visible = visible & (distance <= size)
    return visible


def attention_bias(c: Call, queries: int, keys: int) -> Array:
    bias, mask = np.where(visible_keys(c, queries, keys), 0, -np.inf), c.input(3)
    if mask is not None:
        given = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(float)
        if c.version >= 24 and mask.ndim:  # before that, a short mask is broadcast
            given = np.concatenate([given, np.full((*mask.shape[:-1], keys - mask.shape[-1]), -np.inf)], -1)
        bias = bias + given
    return bias.astype(c.x.dtype)


def score_scale(c: Call, q: Array) -> float:
    return q.shape[3] ** -0.5 if c["scale"] is None else c["scale"]


def capped(c: Call, scores: Array) -> Array:
    cap = constant(c["softcap"], scores)
    return cap * np.tanh(scores / cap) if c["softcap"] else scores


def finite_or_zero(peak: Array) -> Array:
    return np.where(np.isfinite(peak), peak, constant(0, peak))


def share_of(part: Array, total: Array) -> Array:
    """A row without a visible key gives zeros."""
    return np.where(total == 0, total, part / total)


def attend_natively(c: Call, q: Array, k: Array, v: Array, bias: Array) -> tuple[Array, list[Array]]:
    """The spec's diagram, with every step rounded."""
    root = constant(np.sqrt(score_scale(c, q)), q)
    raw = running_matmul(q * root, (k * root).swapaxes(2, 3))
    limited = capped(c, raw)
    biased = limited + bias
    scores = biased.astype(numpy_type(c["softmax_precision"])) if c["softmax_precision"] else biased
    powers = np.exp(scores - finite_or_zero(scores.max(-1, keepdims=True, initial=-np.inf)))
    weights = share_of(powers, running_total(powers)[..., None]).astype(q.dtype)
    return running_matmul(weights, v.astype(q.dtype)), [raw, limited, biased, weights]


def attend_online(c: Call, q: Array, k: Array, v: Array, bias: Array) -> tuple[Array, list[Array]]:
    """Flash attention: a running maximum and total, powers of two, and weights stored in the input's type."""
    raw = at_least_float32(q) @ at_least_float32(k).swapaxes(2, 3) * score_scale(c, q)
    limited = capped(c, raw)
    biased = limited + at_least_float32(bias)
    scores = biased * math.log2(math.e)
    peak = np.full((*q.shape[:3], 1), -np.inf, scores.dtype)
    total, y = np.zeros_like(peak), np.zeros((*q.shape[:3], v.shape[3]), scores.dtype)
    for start in range(0, k.shape[2], KEYS_IN_A_BLOCK):
        block = slice(start, start + KEYS_IN_A_BLOCK)
        earlier, peak = peak, np.maximum(peak, scores[..., block].max(-1, keepdims=True))
        fading, powers = np.exp2(earlier - finite_or_zero(peak)), np.exp2(scores[..., block] - finite_or_zero(peak))
        total = total * fading + powers.sum(-1, keepdims=True)
        y = y * fading + at_least_float32(powers.astype(q.dtype)) @ at_least_float32(v[:, :, block])
    return share_of(y, total), [raw, limited, biased, share_of(np.exp2(scores - finite_or_zero(peak)), total)]


def attention(c: Call, attend: Attend) -> tuple[Array, ...]:
    q = split_heads(c.x, c["q_num_heads"])
    k, v = (split_heads(x, c["kv_num_heads"]) for x in c.inputs[1:3])
    if c.input(4) is not None:
        k, v = np.concatenate([c.inputs[4], k], 2), np.concatenate([c.inputs[5], v], 2)
    bias = attention_bias(c, q.shape[2], k.shape[2])
    y, stages = attend(c, q, shared_among(k, q.shape[1]), shared_among(v, q.shape[1]), bias)
    y = packed_heads(y) if c.x.ndim == 3 else y
    return y.astype(q.dtype), k, v, stages[c["qk_matmul_output_mode"]].astype(q.dtype)


@dataclass(frozen=True)
class Tokens:
    """Each is [batch, state head, token, width], in float32."""

    keys: Array
    values: Array
    log_decays: Array
    rates: Array | None  # only the delta rules have them

    def part(self, start: int, count: int) -> "Tokens":
        span = np.s_[:, :, start : start + count]
        rates = None if self.rates is None else self.rates[span]
        return Tokens(self.keys[span], self.values[span], self.log_decays[span], rates)


def states_token_by_token(tokens: Tokens, state: Array) -> Array:
    """[batch, state head, token, key width, value width]."""
    states = []
    for at in range(tokens.keys.shape[2]):
        key, update = tokens.keys[:, :, at, :, None], tokens.values[:, :, at, None]
        state = state * np.exp(tokens.log_decays[:, :, at, :, None])
        if tokens.rates is not None:
            update = tokens.rates[:, :, at, None] * (update - key.swapaxes(2, 3) @ state)
        state = state + key * update
        states.append(state)
    return np.stack(states, 2)


def states_in_parallel(tokens: Tokens, state: Array) -> Array:
    """The chunked form: decays from a running sum of their logarithms, and updates from a triangular system."""
    keys, count = tokens.keys, tokens.keys.shape[2]
    logs = np.cumsum(tokens.log_decays, 2)
    is_past = np.tri(count, dtype=bool)[..., None]
    faded_keys = np.exp(np.where(is_past, logs[:, :, :, None] - logs[:, :, None], -np.inf)) * keys[:, :, None]
    updates = tokens.values
    if tokens.rates is not None:
        overlaps = tokens.rates * (faded_keys @ keys[..., None])[..., 0]
        updates = tokens.rates * (updates - (keys * np.exp(logs)) @ state)
        for at in range(1, count):
            updates[:, :, at] -= (overlaps[:, :, at, None, :at] @ updates[:, :, :at])[:, :, 0]
    return np.exp(logs)[..., None] * state[:, :, None] + faded_keys.swapaxes(3, 4) @ updates[:, :, None]


def linear_attention(c: Call, advance: Callable[[Tokens, Array], Array]) -> tuple[Array, ...]:
    q, k, v, past, decay, beta = padded_inputs(c, 6, at_least_float32)
    heads = c["v_num_heads"] or c["kv_num_heads"]
    q, k = split_heads(q, c["q_num_heads"]), shared_among(split_heads(k, c["kv_num_heads"]), heads)
    v = split_heads(v, heads)
    log_decays = np.zeros_like(k) if decay is None else split_heads(decay, heads)
    tokens = Tokens(k, v, log_decays, None if beta is None else split_heads(beta, beta.shape[2]))
    first = np.zeros((len(k), heads, k.shape[3], v.shape[3]), np.float32) if past is None else past
    states = first[:, :, None]
    for start in range(0, k.shape[2], c["chunk_size"]):
        states = np.concatenate([states, advance(tokens.part(start, c["chunk_size"]), states[:, :, -1])], 2)
    output_heads = max(heads, q.shape[1])
    queries = shared_among(q, output_heads) * (c["scale"] or q.shape[3] ** -0.5)
    y = (queries[..., None, :] @ shared_among(states[:, :, 1:], output_heads))[..., 0, :]
    states = states.astype((c.x if past is None else c.inputs[3]).dtype)
    return packed_heads(y).astype(c.x.dtype), states[:, :, -1], states[:, :, 1:].swapaxes(1, 2)


def rotary_embedding(c: Call, working: Conversion) -> Array:
    x, cosines, sines, positions = padded_inputs(c, 4, working)
    y = split_heads(x, c["num_heads"]).copy()
    cosines, sines = ((table if positions is None else table[positions])[:, None] for table in (cosines, sines))
    width = c["rotary_embedding_dim"] or y.shape[3]
    pair: Any = np.s_[0:width:2, 1:width:2] if c["interleaved"] else np.s_[: width // 2, width // 2 : width]
    real, imaginary = y[..., pair[0]], y[..., pair[1]]
    y[..., pair[0]], y[..., pair[1]] = real * cosines - imaginary * sines, real * sines + imaginary * cosines
    return (packed_heads(y) if x.ndim == 3 else y).astype(c.x.dtype)


sound("attention-native", "Attention", partial(attention, attend=attend_natively))
sound("attention-online-softmax", "Attention", partial(attention, attend=attend_online))
sound("linear-attention-token-by-token", "LinearAttention", partial(linear_attention, advance=states_token_by_token))
sound("linear-attention-chunked", "LinearAttention", partial(linear_attention, advance=states_in_parallel))
sound("rotary-native", "RotaryEmbedding", partial(rotary_embedding, working=unchanged))
sound("rotary-in-float64", "RotaryEmbedding", partial(rotary_embedding, working=in_float64))
