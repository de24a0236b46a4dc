"""RotaryEmbedding."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from onnx_conform.bounds.rules import CARRIED
from onnx_conform.bounds.val import Val, concatenate, stack
from onnx_conform.operators.declare import Draft, LargeCases, Operator, Target
from onnx_conform.operators.factors import Part, flags, forbid, presence, ranks
from onnx_conform.operators.input_roles import Lookup, Role
from onnx_conform.operators.inputs import Input, integers, ints, signed, small, uniform
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import pairwise
from onnx_conform.operators.shape_rules import Required, Shapes
from onnx_conform.operators.temporal.attention import join_heads, split_heads
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import I64

_POSITIONS = 7


def rotated(heads: Val, cos: Val, sin: Val, is_interleaved: bool) -> Val:
    """`cos` and `sin` are (batch, sequence, pairs). What a head has beyond those pairs stays as it is."""
    cos, sin, width = cos[:, None], sin[:, None], 2 * cos.shape[-1]
    if is_interleaved:
        first, second = heads[..., 0:width:2], heads[..., 1:width:2]
    else:
        first, second = heads[..., : width // 2], heads[..., width // 2 : width]
    pairs = stack([cos * first - sin * second, sin * first + cos * second], -1 if is_interleaved else -2)
    return concatenate([pairs.reshape(*heads.shape[:3], width), heads[..., width:]], -1)


def rotary_embedding(node: Node, x: Val, cos: Val, sin: Val, position_ids: Val | None = None) -> Val:
    heads = split_heads(x, node.num_heads) if x.ndim == 3 else x
    if (node.rotary_embedding_dim or heads.shape[3]) % 2:
        raise ValueError("it cannot rotate an odd number of elements")
    if position_ids is not None:
        positions = node.exact(position_ids).integer_array()
        node.silent("what a negative position means", positions < 0)
        cos, sin = cos[positions], sin[positions]
    y = rotated(heads, cos, sin, bool(node.interleaved))
    return join_heads(y) if x.ndim == 3 else y


def _inputs(
    shape: tuple[int, int, int, int],
    width: int | None = None,
    packed: bool = False,
    ids: str | None = "ids",
    constant: bool = False,
) -> list[Input]:
    """The caches hold small integers: nothing requires them to be sines and cosines."""
    batch, heads, length, size = shape
    x = small(*((batch, length, heads * size) if packed else shape), limit=9)
    table = small(*((_POSITIONS,) if ids else (batch, length)), (width or size) // 2, limit=9).constant(constant)
    positions = integers(0, _POSITIONS - 1, batch, length).of(dtypes.I64).constant(ids == "constant_ids")
    return [x, table, table, *([positions] if ids else [])]


@cache
def _settings() -> list[Any]:
    both = (False, True)
    return list(
        pairwise(packed=both, interleaved=both, dim=(None, 2, 4, 8), ids=(None, "ids", "constant_ids"), constant=both)
    )


def cases(t: Target) -> Iterator[Draft]:
    yield Draft("default", *_inputs((2, 3, 4, 8)))
    yield Draft("rounding", signed(0.25, 4, 2, 2, 3, 6), signed(0.125, 1, 2, 3, 3), signed(0.125, 1, 2, 3, 3))
    for s in _settings()[: None if t.is_lead else 6]:
        inputs = _inputs((2, 3, 3, 8), s.dim, s.packed, s.ids, s.constant)
        heads = 3 if s.packed else None
        yield Draft(s.name, *inputs, num_heads=heads, interleaved=s.interleaved or None, rotary_embedding_dim=s.dim)
    yield Draft("tails", *_inputs((1, 2, 2, 38)))
    yield Draft("tails_interleaved", *_inputs((1, 2, 2, 38)), interleaved=1)
    if t.is_lead:
        yield Draft("one_token", *_inputs((1, 1, 1, 2)))
        yield Draft("one_token_each", *_inputs((3, 2, 1, 4)))
        yield Draft("more_tokens_than_positions", *_inputs((1, 2, _POSITIONS + 2, 4)))
        yield Draft("num_heads_with_rank_4", *_inputs((2, 3, 2, 4)), num_heads=3)
        yield Draft("empty_batch", *_inputs((0, 2, 3, 4)))
        yield Draft("empty_sequence", *_inputs((2, 2, 0, 4)))
        yield Draft("negative_position", *_inputs((1, 2, 2, 4))[:3], ints([[-1, 2]]).fed(), special=True)
        yield Draft("reshaped", *_inputs((2, 2, 3, 4))).then(*_inputs((1, 2, 5, 4))).then(*_inputs((3, 2, 1, 4)))


_ROTARY_EMBEDDING_FACTORS: list[Part] = [
    ranks(3, 4),
    flags("interleaved"),
    presence("num_heads"),
    forbid("a 3-D input needs num_heads", lambda rank, num_heads: rank == 3 and not num_heads),
]


def _rotary_embedding_rule(node: Node, shapes: Shapes) -> Required:
    head = shapes[0][-1] // (node.num_heads if len(shapes[0]) == 3 else 1)
    yield 1, (*shapes[1][:-1], (node.rotary_embedding_dim or head) // 2)


def large_rotary_embedding(t: Target) -> Iterator[Draft]:
    for name, (heads, length, size) in {"prefill": (2, 257, 64), "long": (1, 4097, 8), "step": (67, 1, 128)}.items():
        angles, positions = uniform(-1, 1, 521, size // 2).constant(), integers(0, 520, 1, length).of(I64)
        for interleaved in (0, 1):
            x = small(1, heads, length, size)
            yield Draft(name + "_interleaved" * interleaved, x, angles, angles, positions, interleaved=interleaved)


DECLARATIONS = [
    Operator(
        "RotaryEmbedding",
        rotary_embedding,
        CARRIED,
        cases,
        factors=_ROTARY_EMBEDDING_FACTORS,
        input_shapes=("B _ S _ | B S _", "P E | B S E", "P E | B S E", "B S"),
        shape_rule=_rotary_embedding_rule,
        shared_axes="batch heads? steps _ | batch steps _" + ", batch steps _" * 2 + ", batch steps",
        large=LargeCases(large_rotary_embedding),
        lookups=(Lookup(1, 3),),
        roles={3: Role.POSITIONS},
    )
]
