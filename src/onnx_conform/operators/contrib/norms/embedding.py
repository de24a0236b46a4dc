"""EmbedLayerNormalization."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_conform.bounds.rules import CARRIED
from onnx_conform.bounds.val import Val
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.contrib.norms.layer_norms import layer_normalised
from onnx_conform.operators.declare import Draft, LargeCases, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Factor, Part, classes, forbid, ranks, together
from onnx_conform.operators.input_roles import Attributes, Implied, Lookup, Role, Sizes, size_at
from onnx_conform.operators.inputs import Input, Random, integers, signed, trimmed, values
from onnx_conform.operators.large import shapes_label
from onnx_conform.operators.node import Node
from onnx_conform.operators.norms.cases import gains, large_gains, large_shifts, offsets, outliers, samples
from onnx_conform.operators.pairwise import covering
from onnx_conform.operators.sample import Sample
from onnx_conform.operators.shape_rules import require_together
from onnx_conform.values.dtypes import F16, F32, I32
from onnx_conform.values.tensors import Shape

_SEGMENTS = 3


def embed(
    node: Node,
    words: Val,
    segments: Val | None,
    word_table: Val,
    position_table: Val,
    segment_table: Val | None,
    gamma: Val,
    beta: Val,
    mask: Val | None = None,
    positions: Val | None = None,
) -> tuple[Val, Val, Val]:
    require_together("segment_ids and segment_embedding", segments, segment_table)
    if words.ndim != 2 or gamma.ndim != 1 or beta.shape != gamma.shape:
        raise ValueError("its input_ids must have 2 axes, and its gamma and beta one")
    positions = positions or Val.of(I32, [range(words.shape[1])])
    fits = positions.shape in (words.shape, (1, words.shape[1]))
    if not (fits and all(each.shape == words.shape for each in (segments, mask) if each)):
        raise ValueError("its segment_ids, mask and position_ids must have the shape of input_ids")
    total = node.standard("Add", _rows(word_table, words, gamma), _rows(position_table, positions, gamma))
    if segments and segment_table:
        total = node.standard("Add", total, _rows(segment_table, segments, gamma))
        node.silent_at("whether embedding_sum has the segments: it names only the others", node.outputs > 2, output=2)
    return layer_normalised(node, total, gamma, beta)[0], _mask_index(node, words, mask), total


def _rows(table: Val, ids: Val, gamma: Val) -> Val:
    rows = ids.integer_array()
    if table.shape[1:] != gamma.shape or np.any((rows < 0) | (rows >= table.shape[0])):
        raise ValueError(f"an embedding of the shape {list(table.shape)} does not fit its ids or gamma")
    return table[rows]


def _mask_index(node: Node, words: Val, mask: Val | None) -> Val:
    if node.mask_index_type == 0:
        node.disputed_output(1, "mask_index_type 0 says that there is no mask_index")
    if node.outputs == 1 and node.mask_index_type != 0:
        node.may_be_refused("without mask_index_type 0, the text leaves open whether mask_index may be left out")
    if mask is None:
        node.silent_at("what mask_index is without a mask", True, output=1)
        return Val.of(I32, np.zeros(words.shape[0]))
    is_word = mask.integer_array()
    is_padded_on_the_right = np.all(np.diff(is_word) <= 0, -1) & np.isin(is_word, (0, 1)).all(-1)
    node.silent_at("whether mask_index is the first 0 or the number of words", ~is_padded_on_the_right, output=1)
    return Val.of(I32, (is_word == 1).sum(-1))


def _right_padded(batch: int, length: int) -> Input:
    """The first row is full, and the others shorter."""

    def draw(random: Random, dtype: object) -> np.ndarray:
        return np.arange(length) < np.append(length, random.randint(1, max(length, 2), batch - 1))[:, None]

    return Input(draw, I32)


def _draft(
    name: str,
    shape: Shape = (2, 3, 4),
    segments: bool = True,
    mask: Input | bool = True,
    positions: str = "absent",
    tables: tuple[Input, Input, Input] | None = None,
    **options: Any,
) -> Draft:
    """The tables differ in size, so that no sum is 0."""
    batch, length, size = shape
    words, places, kinds = tables or (
        samples(7, size, times=8),
        samples(length + 2, size, times=2),
        samples(_SEGMENTS, size, times=0.5),
    )
    rows = {"absent": 0, "shared": 1, "each": batch}[positions]
    given = [
        integers(0, 6, batch, length).of(I32),
        integers(0, _SEGMENTS - 1, batch, length).of(I32) if segments else None,
        words.constant(),
        places.constant(),
        kinds.constant() if segments else None,
        (large_gains if tables else gains)(size).constant(),
        (large_shifts if tables else offsets)(size).constant(),
        mask if isinstance(mask, Input) else _right_padded(batch, length) if mask else None,
        integers(0, length + 1, rows, length).of(I32) if rows else None,
    ]
    return Draft(name, *trimmed(given), **{"outputs": 1 + bool(mask), **options})


def cases(t: Target) -> Iterator[Draft]:
    yield _draft("default")
    yield _draft("as_deployed", (3, 5, 8), mask_index_type=1, epsilon=1e-5)
    yield _draft("no_segments", segments=False, outputs=3)
    yield _draft("no_mask", mask=False, outputs=2, special=True)
    yield _draft("sum_with_segments", outputs=3, special=True)
    yield _draft("epsilon", epsilon=256)
    for positions in ("shared", "each"):
        yield _draft(f"positions_{positions}", positions=positions)
    yield _draft("single_token", (1, 1, 8), positions="each")
    yield _draft("tails", (1, 3, 35))
    yield _draft("fully_masked", mask=values([[0, 0, 0], [1, 0, 0]]).of(I32))
    yield _draft("left_padded", mask=values([[0, 1, 1], [1, 1, 0]]).of(I32), special=True)
    first, second = (_draft("reshaped", (batch, length, 4)) for batch, length in ((2, 5), (3, 2)))
    yield first.then(*second.data_sets[0])
    if t.is_lead:
        yield _draft(
            "rounding",
            (2, 3, 16),
            tables=(signed(0.25, 4, 7, 16), signed(0.25, 1, 5, 16), signed(0.1, 1, _SEGMENTS, 16)),
        )
        tiny = [samples(rows, 4, times=2.0**-power) for rows, power in ((7, 21), (5, 23), (_SEGMENTS, 25))]
        yield _draft("variance_near_epsilon", tables=(tiny[0], tiny[1], tiny[2]))
    for s in covering(t, _lacks_a_mask_index):
        options = {
            "epsilon": 256 if s.epsilon else None,
            "mask_index_type": None if s.mask_index_type == "absent" else s.mask_index_type,
        }
        outputs = (True, s.mask_index, s.embedding_sum)
        yield _draft(
            s.name, (2, 3, 4), s.segment_ids, s.mask, s.position_ids, None, outputs=outputs, special=True, **options
        )


def _lacks_a_mask_index(mask_index: bool) -> bool:
    return not mask_index


def large_cases(t: Target) -> Iterator[Draft]:
    for batch, length, size in ((1, 67, 384), (3, 17, 768), (2, 521, 37), (1, 5, 4097)):
        words, places, kinds = (
            outliers(t.dtype, (rows, size), (1,), is_stashed=False) for rows in (7, length + 2, _SEGMENTS)
        )
        yield _draft(
            shapes_label((batch, length, size)), (batch, length, size), tables=(words, places, kinds), epsilon=2**-13
        )


@for_ranks(2, 2)
def drawing(d: Draw) -> Draft:
    """No other node gives ids that are in range."""
    d.require(not d.given and all(d.shape))
    forms = d.chance(0.6), d.chance(0.8), d.pick("absent", "shared", "each")
    return _draft("", (*d.shape, d.pick(2, 4, 5, 8)), *forms, epsilon=d.pick(1e-3, 0.25), outputs=2)


def _positions(sample: Sample) -> str:
    if not sample.has("position_ids"):
        return "absent"
    return "each" if sample.shape("position_ids") == sample.shape() else "shared"


_FACTORS: list[Part] = [
    ranks(2, 2),
    Factor("position_ids", ("absent", "shared", "each"), _positions),
    classes("mask_index_type", ("absent", 0, 1), lambda kind: "absent" if kind is None else kind),
    together("segments need their embedding", "segment_ids", "segment_embedding"),
    forbid(
        "0 says that there is no mask_index", lambda mask_index_type, mask_index: (mask_index_type == 0) == mask_index
    ),
]


def _as_long_as_its_positions(attributes: Attributes, sizes: Sizes) -> Implied:
    length, rows = size_at(sizes, 0, 1), size_at(sizes, 3, 0)
    if length and rows and 8 not in sizes:
        yield 0, 1, min(length, rows)
    yield from ((other, axis, size_at(sizes, 0, axis)) for other in (1, 7) for axis in (0, 1))


DECLARATIONS = [
    contrib(
        "EmbedLayerNormalization",
        embed,
        CARRIED,
        cases,
        typed_by="T",
        drawing=drawing,
        factors=_FACTORS,
        shared_axes="batch sequence, batch sequence, *_, *_, *_, *_, *_, batch sequence, batch sequence",
        large=LargeCases(large_cases, (F32, F16)),
        implied_sizes=_as_long_as_its_positions,
        lookups=(Lookup(2, 0), Lookup(4, 1), Lookup(3, 8)),
        roles={8: Role.POSITIONS},
    )
]
