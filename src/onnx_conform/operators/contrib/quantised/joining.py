"""QLinearConcat and QLinearWhere, which bring their operands onto one grid."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle

from onnx_conform.bounds.val import Val, normalised_axes
from onnx_conform.operators.contrib.adapting import adapted, reading_inputs
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.contrib.quantised.grids import (
    Grid,
    drawn_grid,
    every_byte,
    grid_cases,
    on_grids,
    real,
    share_of,
    stored,
)
from onnx_conform.operators.declare import Draft, LargeCases, Target
from onnx_conform.operators.drawing import Draw, any_rank, for_ranks
from onnx_conform.operators.elementwise.binary import each_in_turn
from onnx_conform.operators.factors import ALONG_AN_AXIS, broadcasting, count_of
from onnx_conform.operators.inputs import Input, distinct
from onnx_conform.operators.large import BYTES, any_byte
from onnx_conform.operators.movement.joining import concat_drawing, concat_pairs, large_concat
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import broadcast_shapes_at, covering
from onnx_conform.operators.quantised.convolutions import REQUANTISED
from onnx_conform.operators.sample import Sample
from onnx_conform.values.dtypes import BOOL, DType
from onnx_conform.values.tensors import Shape

_FIRST, _SECOND, _RESULT = Grid(0.037, 117), Grid(0.023, 141), Grid(0.041, 123)
_TIES = Grid(0.5, 128), Grid(1.5, 127), Grid(1, 125)


def qlinear_concat(node: Node, y_scale: Val, y_zero: Val, *listed: Val) -> Val:
    triples = [listed[at : at + 3] for at in range(0, len(listed), 3)]
    for triple in triples:
        if len(triple) < 3 or None in triple or not triple[1].dtype.is_float or triple[0].dtype is not triple[2].dtype:
            raise ValueError("each operand must be followed by its scale and its zero point")
        node.not_known("an operand that is not quantised", triple[0].dtype.is_float)
        if triple[0].dtype is not y_zero.dtype:
            node.may_be_refused("it does not say that the operands' types may differ from the result's")
    normalised_axes(node.axis, listed[0].ndim)
    y = node.standard("Concat", *(real(node, *triple) for triple in triples), axis=node.axis)
    return stored(node, y, y_scale, y_zero, y_zero.dtype)


def _joined(dtype: DType, grids: Sequence[Grid], *parts: Input) -> list[Input | None]:
    """The parts take the grids but the last in turn."""
    *listed, y_scale, y_zero = on_grids(
        dtype, [*(grid for grid, _ in zip(cycle(grids[:-1]), parts)), grids[-1]], *parts
    )
    return [y_scale, y_zero, *listed]


def concat_cases(t: Target) -> Iterator[Draft]:
    data, grids = partial(any_byte, t.dtype), (_FIRST, _SECOND, _RESULT)
    usual, pair = partial(_joined, t.dtype, grids), (data(3, 19), data(3, 35))
    yield from grid_cases(t, grids, lambda chosen: _joined(t.dtype, chosen, *pair), axis=1)
    whole = every_byte(t.dtype)
    yield Draft("every_byte", *usual(whole, whole), axis=0)
    yield Draft("ties", *_joined(t.dtype, _TIES, whole, whole), axis=0)
    for name, first in (("copied", _RESULT), ("fed", replace(_FIRST, is_constant=False))):
        yield Draft(f"first_{name}", *_joined(t.dtype, (first, _SECOND, _RESULT), *pair), axis=1)
        yield Draft(f"second_{name}", *_joined(t.dtype, (_SECOND, first, _RESULT), *pair), axis=-1)
    yield Draft("result_fed", *_joined(t.dtype, (_FIRST, _SECOND, replace(_RESULT, is_constant=False)), *pair), axis=1)
    many = [Grid(0.02 + 0.003 * at, 100 + 3 * at) for at in range(17)]
    yield Draft("many_inputs", *_joined(t.dtype, [*many, _RESULT], *(data(2, 1 + at % 3) for at in range(17))), axis=1)
    yield Draft("constant_between", *usual(data(2, 1), data(2, 3).constant(), data(2, 2)), axis=1)
    # Each operand must keep its own grid when an empty one is skipped.
    yield Draft("some_empty", *usual(*(data(2, size) for size in (0, 3, 2, 0, 0, 4))), axis=1)
    yield Draft("reshaped", *usual(data(2, 3), data(2, 1)), axis=1).then(*usual(data(5, 2), data(5, 17)))
    yield from (adapted(concat_pairs(s), usual) for s in covering(t))


@for_ranks(1)
def qlinear_concat_drawing(d: Draw) -> Draft:
    grids = [drawn_grid(d, may_lack_zero=False) for _ in range(3)]
    return adapted(concat_drawing.draft(d), partial(_joined, d.dtype, [*grids, d.pick(*grids)]))


def _concat_axes(sample: Sample) -> str:
    rank = len(sample.shape(2))
    axis = sample.value("axis") % rank

    def words(number: int) -> str:
        own = "on_axis" if number else "first_on_axis"
        return " ".join(own if at == axis else f"{'before' if at < axis else 'after'}_axis_{at}" for at in range(rank))

    return ", , " + ", , , ".join(map(words, range(len(sample.inputs) // 3)))


def large_qlinear_concat(t: Target) -> Iterator[Draft]:
    for draft in share_of(t, list(large_concat(t))[:-1]):
        yield adapted(draft, partial(_joined, t.dtype, (_FIRST, _RESULT, _SECOND, _RESULT)))


def qlinear_where(node: Node, condition: Val, x: Val, x_scale: Val, x_zero: Val, y: Val, *rest: Val) -> Val:
    y_scale, y_zero, z_scale, z_zero = rest
    z = node.standard("Where", condition, real(node, x, x_scale, x_zero), real(node, y, y_scale, y_zero))
    return stored(node, z, z_scale, z_zero, x.dtype)


def _chosen(
    dtype: DType, shapes: Sequence[Shape], grids: Sequence[Grid] = (_FIRST, _SECOND, _RESULT)
) -> list[Input | None]:
    condition, x, y = shapes
    return [distinct(*condition).of(BOOL), *on_grids(dtype, grids, any_byte(dtype, *x), any_byte(dtype, *y))]


def where_cases(t: Target) -> Iterator[Draft]:
    on, alike = partial(_chosen, t.dtype), [(3, 67)] * 3
    yield from grid_cases(t, (_FIRST, _SECOND, _RESULT), partial(on, alike))
    yield Draft("ties", *on(alike, _TIES))
    for name, grid in (("copied", _RESULT), ("fed", replace(_FIRST, is_constant=False))):
        yield Draft(f"x_{name}", *on(alike, (grid, _SECOND, _RESULT)))
        yield Draft(f"y_{name}", *on(alike, (_SECOND, grid, _RESULT)))
    yield Draft("result_fed", *on(alike, (_FIRST, _SECOND, replace(_RESULT, is_constant=False))))
    yield Draft("scalar_values", *on([(2, 19), (), ()]))
    yield Draft("broadcast_all", *on([(2, 1, 1), (3, 1), (5,)]))
    yield Draft("reshaped", *on([(2, 3)] * 3)).then(*on([(5, 1), (1, 17), (5, 17)]))
    for name, shapes in each_in_turn(3) if t.is_lead else ():
        yield Draft(name, *on(shapes))
    for s in covering(t):
        yield Draft(s.name, *on(broadcast_shapes_at(s.rank, s.condition_broadcast, s.x_broadcast, s.y_broadcast)))


@any_rank
def where_drawing(d: Draw) -> Draft:
    grids = [drawn_grid(d, may_lack_zero=False) for _ in range(3)]
    operands = [d.x, d.broadcasting(may_widen=False)][:: d.pick(1, -1)]
    return Draft("", d.broadcasting(dtype=BOOL), *on_grids(d.dtype, [*grids[:2], d.pick(*grids)], *operands))


def large_where(t: Target) -> Iterator[Draft]:
    yield Draft("same", *_chosen(t.dtype, [(131, 257)] * 3))
    yield Draft("mask", *_chosen(t.dtype, [(2, 1, 65, 67), (2, 3, 65, 67), ()]))


DECLARATIONS = [
    contrib(
        "QLinearConcat",
        qlinear_concat,
        REQUANTISED,
        concat_cases,
        typed_by="T8",
        drawing=qlinear_concat_drawing,
        factors=[reading_inputs((2,), ALONG_AN_AXIS), count_of("inputs", lambda sample: len(sample.inputs) // 3)],
        shared_axes=_concat_axes,
        large=LargeCases(large_qlinear_concat, BYTES),
    ),
    contrib(
        "QLinearWhere",
        qlinear_where,
        REQUANTISED,
        where_cases,
        typed_by="T",
        drawing=where_drawing,
        factors=reading_inputs((0, 1, 4), broadcasting("condition_broadcast", "x_broadcast", "y_broadcast")),
        shared_axes="*, *, , , *",
        large=LargeCases(large_where, BYTES),
    ),
]
