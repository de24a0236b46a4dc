"""Attention over long contexts.

Each key is a random code of ±1, and each query the sum of two keys. So it attends to those two, which are dealt out
as the terms of a long sum are.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from onnx_conform.large.data import dealt
from onnx_conform.large.declare import AtSize
from onnx_conform.large.sizes import PAST_16_BITS
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.inputs import Input, Random, integers, lazily, small, uniform, values
from onnx_conform.values.dtypes import BOOL, I64
from onnx_conform.values.tensors import Array


@dataclass(frozen=True)
class Context:
    queries: int
    keys: int  # with those of the past
    heads: int = 2
    key_heads: int = 2
    size: int = 64
    is_causal: bool = False
    has_past: bool = False
    is_packed: bool = False
    is_padded: bool = False  # a mask hides the last keys

    @property
    def visible(self) -> int:
        return self.keys * 3 // 4 if self.is_padded else self.keys

    @cached_property
    def k(self) -> Array:
        return 1 - 2 * Random(self.keys).randint(0, 2, (1, self.key_heads, self.keys, self.size), np.int64)

    @property
    def q(self) -> Array:
        pairs = dealt(Random(self.queries), self.heads * self.queries, self.visible, 2).reshape(self.heads, -1, 2)
        if self.is_causal:
            newest = np.arange(self.queries) + (self.keys - self.queries) * self.has_past
            pairs[..., 1] = newest
            pairs[..., 0] %= newest + 1
        key_head = np.arange(self.heads) // (self.heads // self.key_heads)
        return self.k[:, key_head[:, None, None], pairs].sum(3)


_CONTEXTS = {
    "encoder": Context(128, 128, 6, 6),
    "encoder_packed": Context(197, 197, 3, 3, is_packed=True),
    "encoder_padded": Context(131, 131, 3, 3, is_padded=True),
    "prefill": Context(257, 257, 4, 2, is_causal=True),
    "prefill_long": Context(521, 521, 1, 1, is_causal=True),
    "prefill_continued": Context(37, 1025, is_causal=True, has_past=True),
    "decoding_step": Context(1, 2053, 32, 2, has_past=True),
    "decoding_step_past_65535": Context(1, PAST_16_BITS, 4, 1, 32),
    "wide_heads": Context(65, 257, size=128),
    "odd_heads": Context(63, 255, 3, 1, 80),
    "many_heads": Context(17, 37, 67, 67, 32),
    "many_queries": Context(1025, 77, 1, 1, 40),
    **{f"cross_{keys}": Context(19, keys, 2, 1) for keys in (63, 65, 521, 1023, 4097)},
}


def _draft(t: Target, name: str, context: Context) -> Draft:
    def laid_out(x: Array) -> Array:
        return x.swapaxes(1, 2).reshape(1, x.shape[2], -1) if context.is_packed else x

    def of_values(length: int) -> Input:
        return integers(1, 9, 1, context.key_heads, length, context.size)  # of one sign, so that two cannot cancel

    past = (context.keys - context.queries) * context.has_past
    inputs: list[Input | None] = [
        lazily(lambda: laid_out(context.q)),
        lazily(lambda: laid_out(context.k[:, :, past:])),
        of_values(context.keys - past).changed(laid_out),
    ]
    if context.is_padded:
        inputs.append(values(np.tile(np.arange(context.keys) < context.visible, (context.queries, 1))).of(BOOL))
    if past:
        inputs += [None, lazily(lambda: context.k[:, :, :past]), of_values(past)]
    heads: dict[str, Any] = (
        {"q_num_heads": context.heads, "kv_num_heads": context.key_heads} if context.is_packed else {}
    )
    # In 16 bits the other keys must weigh nothing, or the bound of their sum would hide the two.
    scale = 1 if t.dtype.bits == 16 else 0.5 if context.size < 64 else None
    return Draft(name, *inputs, outputs=3 if past else 1, is_causal=int(context.is_causal), scale=scale, **heads)


def attention(t: Target) -> Iterator[Draft]:
    return (_draft(t, name, context) for name, context in _CONTEXTS.items() if t.is_lead or context.keys < PAST_16_BITS)


def rotary_embedding(t: Target) -> Iterator[Draft]:
    for name, (heads, length, size) in {"prefill": (2, 257, 64), "long": (1, 4097, 8), "step": (67, 1, 128)}.items():
        angles, positions = uniform(-1, 1, 521, size // 2).constant(), integers(0, 520, 1, length).of(I64)
        for interleaved in (0, 1):
            x = small(1, heads, length, size)
            yield Draft(name + "_interleaved" * interleaved, x, angles, angles, positions, interleaved=interleaved)


LARGE = [AtSize("Attention", attention), AtSize("RotaryEmbedding", rotary_embedding)]
