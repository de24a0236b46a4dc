"""LinearAttention."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from onnx_conform.bounds import sums, tf32
from onnx_conform.bounds.functions import exp
from onnx_conform.bounds.rules import CARRIED
from onnx_conform.bounds.val import Val, concatenate, stack
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.factors import Part, forbid, one_of, ranks
from onnx_conform.operators.inputs import Input, choice, signed, small, trimmed, uniform, values
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import pairwise
from onnx_conform.operators.temporal.attention import HEADS_FACTOR, join_heads, repeat_heads, scale_factor, split_heads
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType

_IN_FLOAT32_FROM = 29


def linear_attention(
    node: Node,
    query: Val,
    key: Val,
    value: Val,
    past: Val | None = None,
    decay: Val | None = None,
    beta: Val | None = None,
) -> tuple[Val, Val, Val]:
    state_type = query.dtype if past is None else past.dtype
    narrower = min(query.dtype, state_type, key=lambda dtype: dtype.precision)
    working = dtypes.F32 if node.version >= _IN_FLOAT32_FROM else narrower
    heads = node.v_num_heads or node.kv_num_heads
    output_heads = node.v_num_heads or node.q_num_heads
    q = repeat_heads(split_heads(query.to(working), node.q_num_heads), output_heads)
    k = repeat_heads(split_heads(key.to(working), node.kv_num_heads), heads)
    v = split_heads(value.to(working), heads)
    batch, _, steps, key_size = k.shape
    node.silent("what an empty sequence gives", steps == 0 and node.version < _IN_FLOAT32_FROM)
    node.undefined("a decay that does not fit the update rule", (decay is None) == ("gated" in node.update_rule))
    node.undefined("a beta that does not fit the update rule", (beta is None) == ("delta" in node.update_rule))
    gates = None if decay is None else exp(split_heads(decay.to(working), heads))
    rates = None if beta is None else split_heads(beta.to(working), beta.shape[2])
    q = q * (node.scale or scale_factor(working, 1 / math.sqrt(key_size)))
    state = Val.of(working, np.zeros((batch, heads, key_size, v.shape[3]))) if past is None else past.to(working)
    outputs, states = [repeat_heads(v, output_heads)[:, :, :0]], [state]
    for step in range(steps):
        if gates is not None:
            state = state * gates[:, :, step, :, None]
        update = v[:, :, step, None]
        if rates is not None:
            update = rates[:, :, step, None] * (update - sums.matmul(k[:, :, step, None], state))
        state = state + tf32.as_factor(k[:, :, step, :, None]) * tf32.as_factor(update)
        outputs.append(sums.matmul(q[:, :, step, None], repeat_heads(state, output_heads)))
        states.append(state)
    output = join_heads(concatenate(outputs, 2))
    return output.to(query.dtype), state.to(state_type), stack(states, 1)[:, 1:].to(state_type)


def _inputs(
    t: Target,
    rule: str = "gated_delta",
    heads: tuple[int, int, int] = (2, 2, 0),
    steps: int = 3,
    sizes: tuple[int, int] = (2, 3),
    batch: int = 2,
    past: DType | None = None,
    per_key: bool = False,
    shared_beta: bool = False,
) -> list[Input | None]:
    """`heads` are the query's, the key's and the value's. Keys are at most 1 long, so the delta rule is stable."""
    state_heads, (key_size, value_size) = heads[2] or heads[1], sizes
    top = 2.0 ** -math.ceil(math.log2(key_size) / 2)

    def drawn(top: float, *shape: int) -> Input:
        is_coarse = t.dtype.bits == 16 and t.version < _IN_FLOAT32_FROM
        return small(*shape, limit=2).changed(lambda n: n * top / 2) if is_coarse else signed(top / 4, top, *shape)

    inputs = [
        drawn(2, batch, steps, heads[0] * key_size),
        drawn(top, batch, steps, heads[1] * key_size),
        drawn(2, batch, steps, state_heads * value_size),
        None if past is None else drawn(1, batch, state_heads, *sizes).of(past),
        uniform(-1, -0.125, batch, steps, state_heads * (key_size if per_key else 1)) if "gated" in rule else None,
        choice([0.25, 0.5, 0.75, 1], batch, steps, 1 if shared_beta else state_heads) if "delta" in rule else None,
    ]
    return trimmed(inputs)


def _case(t: Target, name: str, shaping: dict[str, Any], **options: Any) -> Draft:
    q_heads, kv_heads, v_heads = shaping.get("heads", (2, 2, 0))
    usual = {"q_num_heads": q_heads, "kv_num_heads": kv_heads, "v_num_heads": v_heads or None, "outputs": 2}
    return Draft(name, *_inputs(t, **shaping), update_rule=shaping.get("rule"), **usual | options)


_HEADS = {"mha": (2, 2, 0), "gqa": (4, 2, 0), "mqa": (3, 1, 0), "more_values": (2, 2, 6)}


@cache
def _settings(has_value_heads: bool) -> list[Any]:
    return list(
        pairwise(
            lambda s: ("gated" in s.rule or not s.per_key) and ("delta" in s.rule or not s.shared_beta),
            rule=("linear", "gated", "delta", "gated_delta"),
            heads=list(_HEADS)[: 3 + has_value_heads],
            past=(False, True),
            per_key=(False, True),
            shared_beta=(False, True),
            scale=(None, 0.75),
            chunk=(None, 2),
            states=(False, True) if has_value_heads else (False,),
        )
    )


def cases(t: Target) -> Iterator[Draft]:
    yield _case(t, "linear", {"rule": "linear", "sizes": (4, 3)})
    yield _case(t, "default", {}, core=True)
    for s in _settings(t.has("v_num_heads"))[: None if t.is_lead else 5]:
        shaping = {"rule": s.rule, "heads": _HEADS[s.heads], "per_key": s.per_key, "shared_beta": s.shared_beta}
        shaping["past"] = t.dtype if s.past else None
        yield _case(t, s.name, shaping, scale=s.scale, chunk_size=s.chunk, outputs=2 + s.states)
    for state_type in t.types("S"):
        if state_type is not t.dtype:
            yield _case(t, f"state_{state_type.name}", {"past": state_type, "steps": 2})
    if t.version >= _IN_FLOAT32_FROM:
        # A 16-bit state would lose each of the ones.
        ones, tokens = values(np.ones((1, 17, 1))), values(np.reshape([4096, *[1] * 15, -4096], (1, 17, 1)))
        options: dict[str, Any] = {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear", "outputs": 3}
        yield Draft("state_stays_float32", ones, ones, tokens, **options)
    if t.is_lead:
        yield _case(t, "decode", {"steps": 1, "past": t.dtype})
        yield _case(t, "negative_scale", {}, scale=-2.0)
        yield _case(t, "tails", {"sizes": (17, 19), "batch": 1, "past": t.dtype, "per_key": True})
        yield _case(t, "beyond_a_chunk", {"steps": 67, "batch": 1, "heads": (1, 1, 0)})
        yield _case(t, "empty_batch", {"batch": 0})
        is_silent = t.version < _IN_FLOAT32_FROM
        yield _case(t, "empty_sequence", {"steps": 0, "past": t.dtype}, outputs=3 - is_silent, special=is_silent)
        yield _case(t, "reshaped", {"past": t.dtype}).then(*_inputs(t, steps=5, batch=1, past=t.dtype))


_LINEAR_ATTENTION_FACTORS: list[Part] = [
    ranks(3, 3),
    HEADS_FACTOR,
    one_of("update_rule", "gated_delta", "linear", "gated", "delta"),
    forbid("just the gated rules take a decay", lambda update_rule, decay: decay != ("gated" in update_rule)),
    forbid("just the delta rules take a beta", lambda update_rule, beta: beta != ("delta" in update_rule)),
    forbid(
        "v_num_heads requires as many query heads as key heads",
        lambda v_num_heads, heads: v_num_heads and heads != "equal",
    ),
]


DECLARATIONS = [
    Operator(
        "LinearAttention",
        linear_attention,
        CARRIED,
        cases,
        also=(27,),
        factors=_LINEAR_ATTENTION_FACTORS,
        shared_axes="batch steps _, batch steps _, batch steps _, batch _ _ _, batch steps _, batch steps _",
    )
]
