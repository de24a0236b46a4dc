"""OneHot, Trilu and ReverseSequence, which choose each element by its position."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnx_conform.bounds.rules import BITS
from onnx_conform.bounds.val import Val, filler, where
from onnx_conform.operators.declare import Draft, LargeCases, Operator, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import SIGNS, Factor, Part, axis_place, classes, flags, ranks, sign_of
from onnx_conform.operators.input_roles import Role
from onnx_conform.operators.inputs import anything, distinct, integers, ints, values
from onnx_conform.operators.large import FLOATS_AND_BYTES, PAST_16_BITS
from onnx_conform.operators.movement.shared import INT64_MAX, WITH_BYTES, large_indices
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import axis_at, label, paired, pairwise, shape_at
from onnx_conform.operators.sample import Sample
from onnx_conform.operators.shape_rules import Required, Shapes
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array


def one_hot(node: Node, indices: Val, depth: Val, choices: Val) -> Val:
    def lined_up(mask: Any) -> Array:
        return np.moveaxis(np.asarray(mask)[..., None], -1, node.axis)

    size, is_number = int(depth.item()), np.isfinite(indices.floats)
    places = Val.of(dtypes.I64, np.where(is_number, indices.data, 0)).data
    node.silent_at("how a fraction becomes an index", lined_up(indices.floats % 1 != 0))
    node.silent_at("what a negative index means", lined_up((places < 0) & (node.version < 11)))
    node.near_threshold_at(lined_up(indices.spread > 0))
    hot = np.asarray(np.where(places < 0, places + size, places)[..., None] == np.arange(size), np.int64)
    return choices[np.moveaxis(hot, -1, node.axis)]


def one_hot_cases(t: Target) -> Iterator[Draft]:
    choices, depth = distinct(2).of(dtypes.F32), ints(5)
    lowest = -7 if t.dtype.kind != "uint" and t.version >= 11 else 0
    yield Draft("ordinary", integers(0, 4, 3, 7), depth, choices)
    yield Draft("beyond_both_ends", values(range(lowest, 8)), depth, choices, core=True)
    for s in pairwise(
        lambda s: -s.rank - 1 <= s.axis <= s.rank and (s.axis >= -1 or t.version >= 11),
        rank=(1, 2, 4),
        axis=(0, 1, -1, -2),
        depth_vector=(False, True),
        fed=(False, True),
    ):
        given = ints([4] if s.depth_vector else 4).constant(not s.fed)
        yield Draft(s.name, integers(0, 3, *(2, 3, 1, 2)[: s.rank]), given, choices.constant(not s.fed), axis=s.axis)
    yield Draft("empty", integers(0, 3, 2, 0), depth, choices)
    yield Draft("reshaped", integers(0, 1, 3), ints(2).fed(), choices).then(integers(0, 6, 19), ints(7), choices)
    if t.dtype is dtypes.I64:
        yield Draft("wide", values([2**32 + 1, -(2**32) + 1, 1]), depth, choices, special=True)
        yield from (Draft(f"values_{to.name}", integers(0, 4, 7), depth, distinct(2).of(to)) for to in t.types("T3"))
        yield from (Draft(f"depth_{of.name}", integers(0, 4, 7), depth.of(of), choices) for of in t.types("T2"))


def one_hot_pairs(s: Any) -> Draft:
    axis = axis_at(s.axis, s.axis_negative, s.rank + 1)
    return Draft(s.name, integers(0, 4, *shape_at(s.rank)), ints(5), distinct(2).of(dtypes.F32), axis=axis)


def large_one_hot(t: Target) -> Iterator[Draft]:
    for name, (count, depth) in {"classes": (67, 1025), "past_65535": (3, PAST_16_BITS), "many": (4097, 17)}.items():
        yield Draft(name, large_indices(depth, count), ints(depth), values([1, 5]))


def triangle(node: Node, x: Val, k: Val | None = None) -> Val:
    node.takes_scalars(k=k)
    rows, columns = np.indices(x.shape[-2:])
    diagonal = 0 if k is None else k.item()
    return where(columns - rows >= diagonal if node.upper else columns - rows <= diagonal, x, filler(x))


def triangle_cases(t: Target) -> Iterator[Draft]:
    yield Draft("default", anything(5, 19))
    shapes = ((4, 4), (5, 2), (2, 5), (1, 3), (2, 1, 2, 1, 3, 3))
    for s in pairwise(shape=shapes, k=(None, 1, -1, 9, -9), lower=(False, True), fed=(False, True)):
        diagonal = [] if s.k is None else [ints(s.k).constant(not s.fed)]
        yield Draft(s.name, anything(*s.shape), *diagonal, upper=int(not s.lower))
    for upper, k in ((0, INT64_MAX), (1, -INT64_MAX), (0, 2**32 - 1), (1, 2**32)):
        yield Draft(f"upper_{upper}_k_{label(k)}", anything(3, 3), ints(k).fed(), upper=upper)
    yield Draft("empty", anything(2, 0, 3))
    yield Draft("reshaped", anything(2, 3), ints(0).fed()).then(anything(5, 4), ints(-2))


@for_ranks(2)
def triangle_drawing(d: Draw) -> Draft:
    return Draft("", d.x, d.ints(d.between(-2, 2)) if d.chance(0.6) else None, upper=d.maybe("upper", 0, 0, 1))


def triangle_pairs(s: Any) -> Draft:
    diagonal = [] if s.k == "absent" else [ints(-1 if s.k == "negative" else 1)]
    return Draft(s.name, anything(*shape_at(s.rank)), *diagonal, upper=s.upper)


_TRILU_FACTORS: list[Part] = [
    ranks(2),
    flags("upper"),
    classes("k", SIGNS, sign_of),
]


def large_triangle(t: Target) -> Iterator[Draft]:
    yield Draft("causal_mask", anything(257, 257), upper=0)
    yield Draft("shifted", anything(3, 37, 1025), ints(521))


def reverse_sequences(node: Node, x: Val, lengths: Val) -> Val:
    if {node.time_axis, node.batch_axis} != {0, 1}:
        raise ValueError("time_axis and batch_axis must be 0 and 1, in either order")
    node.undefined("a length outside the sequence", (lengths.data < 0) | (lengths.data > x.shape[node.time_axis]))
    places = list(np.indices(x.shape[:2], sparse=True))
    time, length = places[node.time_axis], node.exact(lengths).integer_array()[places[node.batch_axis]]
    places[node.time_axis] = np.where(time < length, length - 1 - time, time)
    return x[tuple(places)]


def reverse_cases(t: Target) -> Iterator[Draft]:
    yield Draft("default", anything(5, 3, 7), ints([5, 1, 3]).fed())
    for s in pairwise(batch_first=(False, True), rank=(2, 3, 6), constant=(False, True)):
        shape = (*((3, 4) if s.batch_first else (4, 3)), 2, 1, 2, 3)[: s.rank]
        lengths = ints([2, 4, 3]).constant(s.constant)
        yield Draft(s.name, anything(*shape), lengths, batch_axis=int(not s.batch_first), time_axis=int(s.batch_first))
    yield Draft("length_0", anything(4, 2), ints([0, 4]).fed())
    yield Draft("empty", anything(3, 2, 0), ints([1, 2]).fed())
    yield Draft("reshaped", anything(2, 2), ints([2, 1]).fed()).then(anything(7, 3), ints([7, 4, 2]))


def reverse_sequence_pairs(s: Any) -> Draft:
    shape = (*((3, 5) if s.time_axis else (5, 3)), 2, 3, 2)[: s.rank]
    return Draft(s.name, anything(*shape), ints([4, 2, 5]).fed(), time_axis=s.time_axis, batch_axis=1 - s.time_axis)


_REVERSE_SEQUENCE_FACTORS: list[Part] = [
    ranks(2),
    # The other axis is then the batch's.
    Factor("time_axis", (0, 1), lambda sample: sample.value("time_axis"), ("batch_axis",)),
]


def _reverse_sequence_rule(node: Node, shapes: Shapes) -> Required:
    yield 1, (shapes[0][node.batch_axis],)


def _reverse_sequence_axes(sample: Sample) -> str:
    return "steps batch *, batch" if sample.attributes["batch_axis"] else "batch steps *, batch"


DECLARATIONS = [
    Operator(
        "OneHot",
        one_hot,
        BITS,
        paired(one_hot_cases, one_hot_pairs, version=11),
        changes=(11,),
        thorough=(dtypes.I64,),
        also=(11,),
        factors=[ranks(1), axis_place(spare=1)],
        large=LargeCases(large_one_hot),
    ),
    Operator(
        "Trilu",
        triangle,
        BITS,
        paired(triangle_cases, triangle_pairs),
        thorough=WITH_BYTES,
        drawing=triangle_drawing,
        factors=_TRILU_FACTORS,
        large=LargeCases(large_triangle, FLOATS_AND_BYTES),
    ),
    Operator(
        "ReverseSequence",
        reverse_sequences,
        BITS,
        paired(reverse_cases, reverse_sequence_pairs, version=10),
        thorough=WITH_BYTES,
        also=(10,),
        factors=_REVERSE_SEQUENCE_FACTORS,
        shape_rule=_reverse_sequence_rule,
        shared_axes=_reverse_sequence_axes,
        roles={1: Role.LENGTHS},
    ),
]
