"""Sequences and optionals."""

from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Any

from onnx import helper

from onnx_conform.bounds.rules import BITS
from onnx_conform.bounds.val import Item, Val, concatenate, stack
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.factors import (
    HIGHEST_RANK,
    SIGNS,
    Factor,
    Part,
    axis_place,
    classes,
    flag,
    flags,
    forbid,
    ranks,
    sign_of,
    type_kind,
    unpaired,
    whether,
)
from onnx_conform.operators.general.control_flow import BODY_IS_DATA, graph, numbered, typed
from onnx_conform.operators.inputs import Input, anything, distinct, ints, optional, sequence, small, values
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import axis_at, label, paired, shape_at
from onnx_conform.operators.sample import Sample
from onnx_conform.values import dtypes


def ragged() -> Input:
    return sequence(distinct(2, 3), distinct(1, 4), distinct(0, 2), distinct(3, 1))


def _positions(t: Target, *positions: int) -> Iterator[tuple[str, Input]]:
    for turn, position in enumerate(positions):
        given = values(position).of(dtypes.I32 if turn % 2 else dtypes.I64)
        yield f"at_{label(position)}", given.constant(turn % 3 == 2)


def _place(position: Val, count: int, last: int) -> int:
    if not -count <= (at := position.item()) <= last:
        raise ValueError(f"position {at} is outside a sequence of {count}")
    return int(at)


def get_element(node: Node, content: Item) -> Item:
    if content is None:
        raise ValueError("the optional is empty")
    return content


def insert(node: Node, items: list[Item], tensor: Val, position: Val | None = None) -> list[Item]:
    at = len(items) if position is None else _place(position, len(items), len(items))
    return [*items[:at], tensor, *items[at:]]


def insert_cases(t: Target) -> Iterator[Draft]:
    yield Draft("at_the_back", ragged(), anything(2, 2))
    yield from (Draft(name, ragged(), anything(2, 2), at) for name, at in _positions(t, 0, 2, 4, -1, -4))
    yield Draft("into_nothing", sequence(), anything(3), ints(0))
    yield Draft("other_lengths", ragged(), anything(1, 1)).then(sequence(distinct(1, 1)), anything(2, 3))


def _items(rank: int) -> Input:
    return sequence(
        *(anything(*(size + (at == 0) * extra for at, size in enumerate(shape_at(rank)))) for extra in range(4))
    )


def _position(level: str) -> list[Input]:
    return [] if level == "absent" else [ints(-3 if level == "negative" else 2)]


def sequence_insert_pairs(s: Any) -> Draft:
    return Draft(s.name, _items(s.rank), anything(*shape_at(s.rank)), *_position(s.position))


_POSITION_FACTOR = classes("position", SIGNS, sign_of)


def erase(node: Node, items: list[Item], position: Val | None = None) -> list[Item]:
    gone = (-1 if position is None else _place(position, len(items), len(items) - 1)) % len(items)
    return [item for at, item in enumerate(items) if at != gone]


def erase_cases(t: Target) -> Iterator[Draft]:
    yield Draft("the_last", ragged())
    yield from (Draft(name, ragged(), at) for name, at in _positions(t, 0, 1, 3, -2, -4))
    yield Draft("the_only_one", sequence(distinct(2)))


def sequence_erase_pairs(s: Any) -> Draft:
    return Draft(s.name, _items(s.rank), *_position(s.position))


def at_cases(t: Target) -> Iterator[Draft]:
    yield from (Draft(name, ragged(), at) for name, at in _positions(t, 1, 0, 2, 3, -1, -4))
    yield Draft("other_positions", ragged(), ints(0).fed()).then(ragged(), ints(-1))


def sequence_at_pairs(s: Any) -> Draft:
    return Draft(s.name, _items(s.rank), ints(-3 if s.position_negative else 2))


def length_cases(t: Target) -> Iterator[Draft]:
    yield Draft("four", ragged())
    yield Draft("none", sequence())
    yield Draft("other_lengths", sequence(distinct(1, 2))).then(ragged())


def sequence_length_pairs(s: Any) -> Draft:
    return Draft(s.name, _items(s.rank))


def construct_cases(t: Target) -> Iterator[Draft]:
    yield Draft("ragged", anything(2, 3), anything(1, 4), anything(0, 2))
    yield Draft("one_scalar", anything())
    yield Draft("twelve", *[anything(2)] * 11, anything(2).constant())


def sequence_construct_pairs(s: Any) -> Draft:
    return Draft(s.name, *[anything(*shape_at(s.rank))] * s.inputs)


def empty_cases(t: Target) -> Iterator[Draft]:
    yield Draft("typed", dtype=t.dtype.code)
    if t.dtype is dtypes.F32:
        yield Draft("default")


_SEQUENCE_EMPTY_FACTORS: list[Part] = [
    unpaired("an empty sequence has no rank", "rank"),
    type_kind("dtype", "absent", "float", "integer", "bool", "string", "complex"),
]


def split_to_sequence(node: Node, x: Val, split: Val | None = None) -> list[Val]:
    axis, size = node.axis % x.ndim, x.shape[node.axis]
    if split is None or split.ndim == 0:
        edges = [*range(0, size, 1 if split is None else split.item()), size]
    else:
        edges = [0, *accumulate(split.integers())]
        if edges[-1] != size:
            raise ValueError(f"the parts' lengths add up to {edges[-1]}, not to {size}")
        node.disputed("a part's length must be positive, but may also be 0", 0 in split.integers())
    parts = [x[(slice(None),) * axis + (slice(*ends),)] for ends in pairwise(edges)]
    return parts if node.keepdims or split is not None else [part.moved(lambda a: a.squeeze(axis)) for part in parts]


def split_cases(t: Target) -> Iterator[Draft]:
    yield Draft("default", anything(3, 4))
    yield Draft("drop_the_axis", anything(2, 3, 2), axis=-2, keepdims=0)
    yield Draft("to_scalars", anything(3), keepdims=0)
    yield Draft("uneven_chunks", anything(2, 7), ints(3), axis=1)
    # Taken as a number of parts, or evened out, the chunk would give other lengths.
    yield Draft("chunks_of_5_from_7", anything(2, 7), ints(5), axis=1, core=t.is_lead)
    yield Draft("chunks_of_4_from_10_fed", anything(10, 2), ints(4).fed())
    yield Draft("chunks_of_2_from_6", anything(2, 6), values(2).of(dtypes.I32).constant(), axis=-1)
    yield Draft("one_length", anything(2, 4), ints([4]), axis=1)
    yield Draft("chunk_past_the_end", anything(2, 3), values(5).of(dtypes.I32), axis=1)
    yield Draft("keepdims_is_ignored_with_a_chunk", anything(3, 2), ints(1), keepdims=0)
    yield Draft("keepdims_is_ignored_with_lengths", anything(2, 2), ints([1, 1]), keepdims=0)
    yield Draft("lengths", anything(2, 6), ints([1, 3, 2]).fed(), axis=-1).then(anything(3, 4), ints([2, 1, 1]))
    yield Draft("length_0", anything(3, 2), ints([2, 0, 1]), special=True)


def split_to_sequence_pairs(s: Any) -> Draft:
    shape, axis = list(shape_at(s.rank)), axis_at(s.axis, s.axis_negative, s.rank)
    shape[axis or 0] = 3 if s.split == "absent" else 7
    split = {"absent": [], "scalar": [ints(5)], "list": [ints([2, 1, 4])]}[s.split]
    return Draft(s.name, anything(*shape), *split, axis=axis, keepdims=s.keepdims)


_SPLIT_TO_SEQUENCE_FACTORS: list[Part] = [
    ranks(1),
    axis_place(),
    classes(
        "split",
        ("absent", "scalar", "list"),
        lambda split: "absent" if split is None else "list" if isinstance(split, list) else "scalar",
    ),
    flag("keepdims").only_acts_if(lambda split: split == "absent"),
]


def concat_cases(t: Target) -> Iterator[Draft]:
    yield Draft("ragged", sequence(distinct(2, 3), distinct(2, 1), distinct(2, 0), distinct(2, 4)), axis=1)
    alike = sequence(*[anything(2, 3)] * 4)
    for new_axis, axis in ((0, 0), (0, -1), (0, -2), (1, 0), (1, 1), (1, 2), (1, -1), (1, -3)):
        yield Draft(f"{'stack' if new_axis else 'join'}_{label(axis)}", alike, axis=axis, new_axis=new_axis)
    yield Draft("stack_scalars", sequence(*[anything()] * 3), axis=0, new_axis=1)
    yield Draft("one_item", sequence(anything(2, 3)), axis=0).then(alike)


def concat_from_sequence_pairs(s: Any) -> Draft:
    axis = axis_at(s.axis, s.axis_negative, s.rank + s.new_axis)
    return Draft(s.name, sequence(*[anything(*shape_at(s.rank))] * 5), axis=axis, new_axis=s.new_axis)


def _joined_axis(sample: Sample) -> str | None:
    if not (places := sample.result_rank):
        return None
    at = sample.value("axis") % places
    return "first" if at == 0 else "last" if at == places - 1 else "inner"


_CONCAT_FROM_SEQUENCE_FACTORS: list[Part] = [
    flags("new_axis"),
    Factor("axis", ("first", "inner", "last"), _joined_axis),
    whether("axis_negative", lambda sample: sample.value("axis") < 0),
    forbid(
        "the result has no such axis",
        lambda rank, new_axis, axis: rank + new_axis < {"first": 1, "last": 2, "inner": 3}[axis],
    ),
]


def sequence_map(node: Node, items: list[Item], *more: Item) -> tuple[list[Item], ...]:
    rows = [
        node.run_graph(node.body, [item, *(x[at] if isinstance(x, list) else x for x in more)])
        for at, item in enumerate(items)
    ]
    return tuple([row[at] for row in rows] for at in range(node.outputs))


def map_cases(t: Target) -> Iterator[Draft]:
    copy = "body ($t[N, M] item) => ($t[N, M] copy) { copy = Identity(item) }"
    swap = "body ($t[N, M] a, $t[P, Q] b) => ($t[P, Q] second, $t[N, M] first)"
    swap += " { second = Identity(b) first = Identity(a) }"
    yield Draft("copy", ragged(), body=copy)
    yield Draft("nothing", sequence(), body=copy)
    yield Draft("two_sequences", ragged(), ragged(), body=swap, outputs=2)
    yield Draft("sequence_and_tensor", ragged(), distinct(2, 2), body=swap, outputs=2)


def sequence_map_pairs(s: Any) -> Draft:
    """The further inputs are a tensor, a sequence and a tensor. Each output takes them all in, with other weights."""
    shape, names, results = shape_at(s.rank), numbered("x", s.inputs + 1), numbered("y", s.outputs)
    nodes = ["t0 = Neg(x0)", *(f"t{at} = Sub(x{at}, t{at - 1})" for at in range(1, len(names)))]
    nodes += [f"{y} = Sum({', '.join([f't{s.inputs}'] * (at + 1))})" for at, y in enumerate(results)]
    operands = [
        small(*shape, limit=9) if at % 2 else sequence(*[small(*shape, limit=9)] * 3) for at in range(len(names))
    ]
    body = graph(typed(names, s.rank), typed(results, s.rank), nodes)
    return Draft(s.name, *operands, body=body, outputs=s.outputs)


def optional_cases(t: Target) -> Iterator[Draft]:
    yield Draft("tensor", anything(2, 3))
    yield Draft("sequence", ragged())
    yield Draft("nothing", type=helper.make_tensor_type_proto(t.dtype.code, []))


def optional_pairs(s: Any) -> Draft:
    shape = () if s.rank == "absent" else shape_at(s.rank)
    declared = helper.make_tensor_type_proto(dtypes.F32.code, shape) if s.type else None
    return Draft(s.name, *([] if s.rank == "absent" else [anything(*shape)]), type=declared)


_RANK_OR_ABSENT = Factor(
    "rank",
    ("absent", *range(HIGHEST_RANK + 1)),
    lambda sample: sample.rank() if sample.inputs else "absent",
    ("input",),
)

_OPTIONAL_FACTORS: list[Part] = [
    _RANK_OR_ABSENT,
    forbid("one of the two gives the type", lambda rank, type: rank == "absent" and not type),
]


def held_cases(t: Target) -> Iterator[Draft]:
    if t.version >= 18:
        yield Draft("plain_tensor", anything(2, 3))
        yield Draft("plain_sequence", ragged())
    yield Draft("tensor", optional(distinct(2, 3)))
    yield Draft("sequence", optional(ragged()))
    yield Draft("empty_tensor", optional(distinct(0, 3)))
    if t.op == "OptionalHasElement":
        yield Draft("nothing", optional(None), core=t.version >= 28)
        yield Draft("then_nothing", optional(distinct(2))).then(optional(None)).then(optional(distinct(2)))
        yield from [Draft("no_input")] if t.version >= 18 else []


def held_pairs(s: Any) -> Draft:
    return Draft(s.name, *([] if s.rank == "absent" else [optional(distinct(*shape_at(s.rank)))]))


def _declare(name: str, oracle: Callable[..., Any], cases: Any, **options: Any) -> Operator:
    return Operator(name, oracle, BITS, cases, thorough=(dtypes.F32, dtypes.I64, dtypes.STRING), **options)


_SINCE_18: dict[str, Any] = {"changes": (18,), "also": (18,)}
DECLARATIONS = [
    _declare(
        "SequenceAt",
        lambda node, items, position: items[position.item()],
        paired(at_cases, sequence_at_pairs),
        factors=[whether("position_negative", lambda sample: sample.numbers("position")[0] < 0)],
    ),
    _declare("SequenceConstruct", lambda node, *items: list(items), paired(construct_cases, sequence_construct_pairs)),
    _declare("SequenceEmpty", lambda node: [], empty_cases, factors=_SEQUENCE_EMPTY_FACTORS),
    _declare("SequenceErase", erase, paired(erase_cases, sequence_erase_pairs), factors=[_POSITION_FACTOR]),
    _declare(
        "SequenceInsert",
        insert,
        paired(insert_cases, sequence_insert_pairs),
        factors=[ranks(of="tensor"), _POSITION_FACTOR],
        shared_axes="*sequence, *tensor",
    ),
    _declare(
        "SequenceLength",
        lambda node, items: Val.of(dtypes.I64, len(items)),
        paired(length_cases, sequence_length_pairs),
    ),
    _declare(
        "SequenceMap",
        sequence_map,
        paired(map_cases, sequence_map_pairs),
        factors=[unpaired(BODY_IS_DATA, "body")],
        shared_axes="*input, *input, *input, *input",
    ),
    _declare(
        "SplitToSequence",
        split_to_sequence,
        paired(split_cases, split_to_sequence_pairs),
        factors=_SPLIT_TO_SEQUENCE_FACTORS,
    ),
    _declare(
        "ConcatFromSequence",
        lambda node, items: (stack if node.new_axis else concatenate)(items, node.axis),
        paired(concat_cases, concat_from_sequence_pairs),
        factors=_CONCAT_FROM_SEQUENCE_FACTORS,
    ),
    _declare(
        "Optional",
        lambda node, content=None: content,
        paired(optional_cases, optional_pairs, version=15),
        also=(15,),
        factors=_OPTIONAL_FACTORS,
    ),
    _declare("OptionalGetElement", get_element, paired(held_cases, held_pairs, version=18), **_SINCE_18),
    _declare(
        "OptionalHasElement",
        lambda node, content=None: Val.of(dtypes.BOOL, content is not None),
        paired(held_cases, held_pairs, version=18),
        **_SINCE_18,
        factors=[_RANK_OR_ABSENT],
    ),
]
