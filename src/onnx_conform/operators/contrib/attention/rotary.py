"""com.microsoft's RotaryEmbedding."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_conform.bounds.rules import CARRIED
from onnx_conform.bounds.val import Val
from onnx_conform.operators.contrib.attention.scoring import into_heads, is_set
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.declare import Draft, LargeCases, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Factor, Part, flags, forbid, ranks, unpaired, whether
from onnx_conform.operators.input_roles import Lookup, Role
from onnx_conform.operators.inputs import Input, integers, signed, small, uniform, values
from onnx_conform.operators.large import PAST_16_BITS, seams
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering
from onnx_conform.operators.sample import Sample
from onnx_conform.operators.shape_rules import require, require_rank, require_shape
from onnx_conform.operators.temporal.attention import join_heads
from onnx_conform.operators.temporal.rotary_embedding import rotated
from onnx_conform.values.dtypes import F16, F32, I64
from onnx_conform.values.tensors import Array

_POSITIONS = 11


def _positions(node: Node, position_ids: Val, batch: int, length: int, rows: int) -> Array:
    require_shape("position_ids", position_ids, (1,), (batch, length))
    positions = node.exact(position_ids).integer_array()
    if position_ids.ndim == 1:
        node.by_convention("one position id is that of the first token, and the others count on from it")
        node.not_known("is_packed_batching and one position id", node.is_packed_batching)
        positions = np.broadcast_to(positions + np.arange(length), (batch, length))
    require((positions >= 0) & (positions < rows), "a position is outside its cos_cache")
    if length > rows and not is_set(node, "is_packed_batching"):
        node.may_be_refused("the sequence is longer than max_sequence_length")
    return positions


def rotary_embedding(node: Node, x: Val, position_ids: Val, cos: Val, sin: Val) -> Val:
    require_rank("input", x, 3, 4)
    require_rank("cos_cache", cos, 2)
    require_shape("sin_cache", sin, cos.shape)
    width, count = node.rotary_embedding_dim or 2 * cos.shape[1], node.num_heads
    require(width > 0 and width % 2 == 0, "it must rotate an even number of elements")
    require(count or not node.rotary_embedding_dim, "its rotary_embedding_dim needs num_heads")
    heads = into_heads("input", x, count or x.shape[2] // width) if x.ndim == 3 else x
    batch, _, length, size = heads.shape
    require(not count or count == heads.shape[1], "its num_heads is not that of its input")
    require(width <= size and (node.rotary_embedding_dim or width == size), "its cos_cache does not fit its heads")
    require_shape("cos_cache", cos, *((len(cos.data), columns // 2) for columns in (width, size)))
    node.silent("which columns of a cos_cache count that is wider than the rotation", 2 * cos.shape[1] > width)
    node.silent("what scale scales", node.scale not in (None, 1))
    node.by_convention("rotary_embedding_dim rotates only the start of each head", width < size)
    positions = _positions(node, position_ids, batch, length, len(cos.data))
    y = rotated(heads, cos[positions, : width // 2], sin[positions, : width // 2], is_set(node, "interleaved"))
    return join_heads(y) if x.ndim == 3 else y


def _inputs(
    shape: tuple[int, int, int, int], rank: int = 3, width: int | None = None, offset: bool = False, fed: bool = False
) -> list[Input]:
    """The caches hold small integers: nothing requires them to be sines and cosines."""
    batch, heads, length, size = shape
    x = small(*(shape if rank == 4 else (batch, length, heads * size)), limit=9)
    positions = integers(1, _POSITIONS - length, 1) if offset else integers(0, _POSITIONS - 1, batch, length)
    table = small(_POSITIONS, (width or size) // 2, limit=9).constant(not fed)
    return [x, positions.of(I64), table, table]


def cases(t: Target) -> Iterator[Draft]:
    usual = (2, 3, 4, 8)
    yield Draft("default", *_inputs(usual))
    yield Draft("rank_4", *_inputs(usual, 4), interleaved=0)
    yield Draft("interleaved", *_inputs(usual), interleaved=1)
    yield Draft("offset", *_inputs(usual, offset=True), interleaved=0)
    yield Draft("fed_caches", *_inputs(usual, fed=True), num_heads=3, interleaved=0)
    angles = signed(0.125, 1, _POSITIONS, 4).constant()
    yield Draft("rounding", signed(0.25, 4, 2, 4, 16), _inputs(usual)[1], angles, angles, interleaved=0)
    for interleaved in (0, 1):
        suffix = "_interleaved" * interleaved
        partial: dict[str, Any] = {"num_heads": 3, "rotary_embedding_dim": 6, "interleaved": interleaved}
        yield Draft(f"partial{suffix}", *_inputs((2, 3, 4, 10), width=6), **partial)
        yield Draft(f"tails{suffix}", *_inputs((1, 2, 2, 38)), interleaved=interleaved)
    prompt, _, *tables = _inputs((2, 3, 4, 8))
    decoding = Draft("decoding", prompt, values([0]).of(I64), *tables, interleaved=0)
    for position in (4, 5, _POSITIONS - 1):
        decoding.then(small(2, 1, 24, limit=9), values([position]).of(I64), *tables)
    yield decoding
    if t.is_lead:
        x, positions, *tables = _inputs(usual)
        yield Draft("constant_positions", x, positions.constant(), *tables, interleaved=0)
        yield Draft("one_token_each", *_inputs((3, 2, 1, 4)), interleaved=0)
        yield Draft("one_pair", *_inputs((1, 1, 1, 2)))
        yield Draft("as_many_heads_as_tokens", *_inputs((2, 3, 3, 4), 4), interleaved=0)
        yield Draft("packed_past_the_cache", *_inputs((1, 2, _POSITIONS + 3, 4)), is_packed_batching=1)
        yield Draft("scale_1", *_inputs(usual), scale=1)
        yield Draft("scale_2", *_inputs(usual), scale=2, special=True)
        yield Draft("wide_cache", *_inputs(usual), num_heads=3, rotary_embedding_dim=4, special=True)
    for s in covering(t):
        width = {"absent": None, "whole": 8, "partial": 4}[s.rotary_embedding_dim]
        yield Draft(
            s.name,
            *_inputs(usual, s.rank, width, s.offset),
            num_heads=3 if s.num_heads else None,
            rotary_embedding_dim=width,
            interleaved=s.interleaved,
            is_packed_batching=s.is_packed_batching or None,
        )


def large_cases(t: Target) -> Iterator[Draft]:
    sizes = {"prompt": (9, 67, 64, 64), "partial": (4, 33, 80, 32), "token": (32, 1, 128, 128), "long": (1, 1025, 8, 8)}
    for number, (name, (heads, length, size, width)) in enumerate(sizes.items()):
        rows = max(521, length)
        angles, positions = uniform(-1, 1, rows, width // 2).constant(), integers(0, rows - 1, 1, length).of(I64)
        for interleaved in (0, 1) if t.is_lead else (number % 2,):
            x = small(1, heads, length, size) if interleaved == number % 2 else small(1, length, heads * size)
            options: dict[str, Any] = {"num_heads": heads, "rotary_embedding_dim": width, "interleaved": interleaved}
            yield Draft(name + "_interleaved" * interleaved, x, positions, angles, angles, **options)
    angles, positions = small(PAST_16_BITS, 1, limit=9).constant(), values([seams(PAST_16_BITS)]).of(I64)
    yield Draft("far_positions", small(1, len(seams(PAST_16_BITS)), 4), positions, angles, angles, interleaved=0)


@for_ranks(3, 4)
def drawing(d: Draw) -> Draft:
    batch, length, last = d.shape[0], d.shape[-2], d.shape[-1]
    d.require(last and last % 2 == 0)
    heads = d.shape[1] if d.rank == 4 else d.pick(*(count for count in (1, 2, 3) if last % (2 * count) == 0))
    size = last if d.rank == 4 else last // heads
    width, rows = 2 * d.between(1, size // 2) if d.chance(0.4) else None, length + 3
    positions = integers(0, 3, 1) if d.chance(0.3) else integers(0, rows - 1, batch, length)
    tables = [d.weights(rows, (width or size) // 2) for _ in range(2)]
    options: dict[str, Any] = {
        "num_heads": heads if width else None,
        "rotary_embedding_dim": width,
        "interleaved": d.pick(None, 0, 1),
    }
    return Draft("", d.x, positions.of(I64).constant(d.chance(0.3)), *tables, **options)


def _rotated_part(sample: Sample) -> str:
    if not sample.value("rotary_embedding_dim"):
        return "absent"
    size = sample.shape()[-1] // (sample.value("num_heads") if sample.rank() == 3 else 1)
    return "partial" if sample.value("rotary_embedding_dim") < size else "whole"


_FACTORS: list[Part] = [
    ranks(3, 4),
    flags("interleaved", "is_packed_batching"),
    whether("offset", lambda sample: sample.rank("position_ids") == 1),
    Factor("rotary_embedding_dim", ("absent", "whole", "partial"), _rotated_part),
    unpaired("the text does not say what it scales", "scale"),
    forbid(
        "rotary_embedding_dim needs num_heads",
        lambda rotary_embedding_dim, num_heads: rotary_embedding_dim != "absent" and not num_heads,
    ),
    forbid("ragged sequences need their positions", lambda is_packed_batching, offset: is_packed_batching and offset),
]

DECLARATIONS = [
    contrib(
        "RotaryEmbedding",
        rotary_embedding,
        CARRIED,
        cases,
        drawing=drawing,
        factors=_FACTORS,
        shared_axes="batch _ steps _ | batch steps _, batch steps",
        large=LargeCases(large_cases, (F32, F16)),
        lookups=(Lookup(2, 1),),
        roles={1: Role.POSITIONS},
    )
]
