"""Operators that write elements by index."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_conform.bounds import formats, sums
from onnx_conform.bounds.choices import extreme
from onnx_conform.bounds.rules import BITS, CARRIES_NAN
from onnx_conform.bounds.val import Val, concatenate, normalised_axes, stack
from onnx_conform.operators.declare import Draft, LargeCases, Operator, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import ALONG_AN_AXIS, Part, axis_place, forbid, one_of, ranks, whether
from onnx_conform.operators.input_roles import Role
from onnx_conform.operators.inputs import Input, Random, anything, integers, ints, signed, small, values, wide
from onnx_conform.operators.large import FLOATS_AND_BYTES, PAST_16_BITS, most_terms, seams
from onnx_conform.operators.movement.gathering import resolved
from onnx_conform.operators.movement.shared import (
    SIZES,
    WITH_WIDE,
    axis_of,
    drawn_positions,
    indices_into,
    large_indices,
    placed,
    tuples_into,
    with_size,
)
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering, paired, pairwise, shape_at
from onnx_conform.operators.sample import Sample
from onnx_conform.operators.shape_rules import Required, Shapes
from onnx_conform.operators.shared_axes import BROADCAST_AXES
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import I32, I64, DType
from onnx_conform.values.tensors import Array, Shape


def scattered(node: Node, x: Val, targets: Array, updates: Val) -> Val:
    """`targets` gives each update's position in the flattened data."""
    pool = concatenate([x.reshape(x.size), updates.reshape(updates.size)])
    sources, groups = np.arange(x.size), defaultdict(list)
    for position, target in enumerate(targets.ravel().tolist()):
        groups[target].append(x.size + position)
    if node.get("reduction") in (None, "none"):
        node.undefined("two updates of one element", any(len(group) > 1 for group in groups.values()))
        sources[targets.ravel()] = x.size + np.arange(targets.size)
    elif groups:
        if x.dtype.is_float:
            _note_special_values(node, pool, x.shape, targets.ravel())
        sources[list(groups)] = pool.size + np.arange(len(groups))
        pool = concatenate(
            [pool, stack([_reduced(node, pool[np.array([at, *group])]) for at, group in groups.items()])]
        )
    return pool[sources].reshape(*x.shape)


def _note_special_values(node: Node, pool: Val, shape: Shape, targets: Array) -> None:
    """Moving keeps every special value, but a reduction is arithmetic."""
    size = math.prod(shape)
    is_special = np.isnan(pool.floats) if node.reduction in ("max", "min") else ~np.isfinite(pool.floats)
    is_special = is_special | formats.is_subnormal(pool.dtype, pool.floats) | np.isinf(pool.spread)
    is_special = is_special if pool.may_be_nan is None else is_special | pool.may_be_nan
    if node.takes_usual(CARRIES_NAN, is_nan := np.isnan(pool.floats) & (pool.spread == 0)):
        is_special = is_special & ~is_nan
    is_open = np.zeros(size, bool)
    is_open[targets[is_special[targets] | is_special[size:]]] = True
    node.silent_at("how special values are reduced", is_open.reshape(shape))


def _reduced(node: Node, group: Val) -> Val:
    if node.reduction == "add":
        return sums.total(group, is_result=True)
    if node.reduction == "mul":
        return sums.multiplied(np.prod, group, group.size)
    if node.reduction != "mean":
        return extreme(group, None, keep=False, largest=node.reduction == "max")
    return sums.mean(group) if group.dtype.is_float else Val.of(group.dtype, sums.total(group).item() // group.size)


def scatter_elements(node: Node, x: Val, indices: Val, updates: Val) -> Val:
    axis, places = axis_of(node, x), list(np.indices(indices.shape, sparse=True))
    places[axis] = resolved(node, node.exact(indices), x.shape[axis])
    return scattered(node, x, np.arange(x.size).reshape(x.shape)[tuple(places)], updates)


def scatter_nd(node: Node, x: Val, indices: Val, updates: Val) -> Val:
    places = resolved(node, node.exact(indices), x.shape[: indices.shape[-1]])
    node.silent("what a negative index means", node.version < 29 and np.any(indices.data < 0))
    targets = np.arange(x.size).reshape(x.shape)[tuple(np.moveaxis(places, -1, 0))]
    return scattered(node, x, np.broadcast_to(targets, updates.shape), updates)


def _reductions(t: Target) -> list[str]:
    if t.dtype.kind not in ("float", "int", "uint"):
        return []
    return [
        name for name, since in {"add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}.items() if t.version >= since
    ]


def _reduction_cases(t: Target, indices: Input, shape: tuple[int, ...]) -> Iterator[Draft]:
    """Data of shape [4, 3], and more updates than places."""
    for reduction in _reductions(t):
        limit = 2 if reduction == "mul" else 9
        yield Draft(
            reduction,
            small(4, 3, limit=limit),
            indices,
            small(*shape, limit=limit),
            reduction=reduction,
            core=reduction == "add",
        )
        if reduction != "mul" and t.dtype is dtypes.I64:
            yield Draft(f"{reduction}_wide", wide(58, 4, 3), indices, wide(58, *shape), reduction=reduction)
        if t.dtype is dtypes.F32:
            yield Draft(
                f"{reduction}_rounding", signed(0.5, 2, 4, 3), indices, signed(0.5, 2, *shape), reduction=reduction
            )
            yield Draft(
                f"{reduction}_nan",
                small(4, 3),
                indices,
                values(np.full(shape, np.nan)),
                reduction=reduction,
                special=True,
            )


def _distinct_along(size: int, shape: list[int], axis: int, negative: bool, to: DType = dtypes.I64) -> Input:
    def draw(random: Random, dtype: DType) -> Any:
        order = np.argsort(random.uniform(size=[*shape[:axis], size, *shape[axis:][1:]]), axis)
        picked = np.take(order, range(shape[axis]), axis)
        return picked - size * negative * random.randint(0, 2, picked.shape, np.int64)

    return Input(draw, to)


def _is_new(reduction: str) -> bool:
    return reduction == "mean"


def _settings(t: Target) -> list[Any]:
    """The settings at the last version that backends commonly run, but for the reduction that it lacks."""
    if t.op == "Scatter":
        return covering(t)
    every = covering(replace(t, version=29), _is_new) if t.version in (18, 29) else []
    return [s for s in every if _is_new(s.reduction) == (t.version == 29)]


def _elements_of(s: Any) -> Draft:
    (shape, axis), reduction = placed(s), getattr(s, "reduction", "none")
    if reduction == "none":
        picked = with_size(shape, axis, shape[axis] - 1)
        indices = _distinct_along(shape[axis], list(picked), axis % s.rank, False)
        return Draft(s.name, anything(*shape), indices, anything(*picked), axis=axis)
    picked = with_size(shape, axis, 5)
    x, updates = small(*shape, limit=9), small(*picked, limit=9)
    return Draft(s.name, x, indices_into(shape[axis], *picked), updates, axis=axis, reduction=reduction)


def elements_cases(t: Target) -> Iterator[Draft]:
    yield Draft("default", anything(5, 19), _distinct_along(5, [2, 19], 0, False), anything(2, 19))
    flags = dict.fromkeys(("smaller", "negative", "i32", "constant"), (False, True))
    for s in pairwise(
        lambda s: -s.rank <= s.axis < s.rank and (t.version >= 11 or (s.axis >= 0 and not s.negative)),
        rank=(1, 3, 6),
        axis=(0, 1, -1),
        **flags,
    ):
        sizes, axis = SIZES[: s.rank], s.axis % s.rank
        shape = [size - s.smaller for size in sizes]
        indices = _distinct_along(sizes[axis], shape, axis, s.negative, dtypes.I32 if s.i32 else dtypes.I64)
        yield Draft(s.name, anything(*sizes), indices.constant(s.constant), anything(*shape), axis=s.axis)
    yield Draft("no_updates", anything(3, 2), indices_into(3, 0, 2), anything(0, 2))
    reshaped = Draft("reshaped", anything(3, 2), _distinct_along(3, [1, 2], 0, False), anything(1, 2))
    yield reshaped.then(anything(5, 7), _distinct_along(5, [4, 7], 0, False), anything(4, 7))
    yield from _reduction_cases(t, indices_into(4, 5, 3), (5, 3))
    yield from map(_elements_of, _settings(t))


_MOST_REDUCED = 18  # updates of a scatter, which the oracle reduces one target at a time


def _drawn_reduction(d: Draw) -> str | None:
    return d.maybe("reduction", "none", "add", "add", "mul", *(("max", "min") if d.target.version >= 18 else ()))


@for_ranks(1)
def scatter_elements_drawing(d: Draw) -> Draft:
    reduction, axis = _drawn_reduction(d), d.axis()
    size = d.shape[axis]
    sizes = with_size(d.shape, axis, d.between(1, size))
    indices = d.indices(size, *sizes)
    d.require(reduction in (None, "none") or math.prod(sizes) <= _MOST_REDUCED)
    if reduction in (None, "none"):
        order = Input(lambda random, dtype: random.rand(*d.shape).argsort(axis).take(range(sizes[axis]), axis))
        indices = order.of(dtypes.I64).constant(indices.is_constant)
    return Draft("", d.x, indices, d.operand(*sizes), axis=axis, reduction=reduction)


_REDUCTION_FACTOR = one_of("reduction", "none", "add", "mul", "max", "min", "mean")


def _distinct_indices(length: int, count: int, rows: int = 1) -> Input:
    """Within each row."""

    def draw(random: Random, dtype: DType) -> Array:
        drawn = (dict.fromkeys([*seams(length), *random.permutation(length)[:count]]) for _ in range(rows))
        return np.array([list(row)[:count] for row in drawn])

    return Input(draw, I64)


def _to_collide(t: Target, shape: tuple[int, ...], reduction: str) -> Input:
    """Updates of one sign, so that no lost one makes up for another."""
    if reduction == "add":
        return integers(1, 3 if t.dtype.bits > 16 else 1, *shape)
    # Each beats those before it, so the threads' writes never stop.
    rising = np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    return integers(0, 3, *shape).changed(lambda noise: (rising * 4 + noise) * (1 if reduction == "max" else -1))


def _collisions(t: Target) -> Iterator[tuple[str, int, int, int, str]]:
    """A name, the numbers of updates and of rows, a row's width, and the reduction."""
    if t.dtype.bits == 16:
        rows = 4 * 4099 // most_terms(t.dtype)
        yield "colliding_add", 4099, rows, 8, "add"
    elif t.dtype.bits > 16:
        yield "colliding_add", 40_000, 2, 1, "add"
        yield "colliding_add_wide_rows", 20_000, 2, 16, "add"
        yield "colliding_add_graph", 20_011, 131, 8, "add"
        yield from ((f"colliding_{reduction}", 40_000, 2, 4, reduction) for reduction in ("max", "min"))


def large_scatter_elements(t: Target) -> Iterator[Draft]:
    for name, (rows, length, count) in {"rows": (37, 1025, 521), "past_65535": (2, PAST_16_BITS, 4097)}.items():
        indices = _distinct_indices(length, count, rows)
        yield Draft(name, anything(rows, length), indices, anything(rows, count), axis=1)
    for name, count, rows, width, reduction in _collisions(t):
        updates = _to_collide(t, (count, width), reduction)
        yield Draft(name, small(rows, width), large_indices(rows, count, width).of(I32), updates, reduction=reduction)


def _distinct_tuples(sizes: tuple[int, ...], *shape: int, to: DType = dtypes.I64) -> Input:
    def draw(random: Random, dtype: DType) -> Any:
        flat = random.permutation(math.prod(sizes))[: math.prod(shape)]
        return np.stack(np.unravel_index(flat, sizes), -1).reshape(*shape, len(sizes))

    return Input(draw, to)


def _tuples_of(s: Any) -> Draft:
    shape, depth = shape_at(s.rank), s.rank - s.slices
    indices = _distinct_tuples(shape[:depth], 2)
    if s.reduction == "none":
        return Draft(s.name, anything(*shape), indices, anything(2, *shape[depth:]))
    repeated = indices.changed(lambda tuples: tuples[[0, 1, 0, 1, 0]])
    return Draft(s.name, small(*shape, limit=9), repeated, small(5, *shape[depth:], limit=9), reduction=s.reduction)


def nd_cases(t: Target) -> Iterator[Draft]:
    yield Draft("default", anything(3, 4, 19), _distinct_tuples((3, 4), 5), anything(5, 19))
    options: Any = {"rank": (1, 3, 6), "depth": (1, 2, 3), "list_rank": (0, 1, 2), "constant": (False, True)}
    for s in pairwise(lambda s: s.depth <= s.rank, **options, i32=(False, True)[: 1 + (t.version >= 29)]):
        listing = (2, 1)[: s.list_rank]
        indices = _distinct_tuples(SIZES[: s.depth], *listing, to=dtypes.I32 if s.i32 else dtypes.I64)
        yield Draft(
            s.name,
            anything(*SIZES[: s.rank]),
            indices.constant(s.constant),
            anything(*listing, *SIZES[s.depth : s.rank]),
        )
    yield Draft("negative", anything(3, 4), ints([[-1, -4], [0, -1]]).fed(), anything(2), special=True)
    yield Draft("no_updates", anything(3, 2), tuples_into((3,), 0), anything(0, 2))
    reshaped = Draft("reshaped", anything(3, 2), _distinct_tuples((3,), 1), anything(1, 2))
    yield reshaped.then(anything(5, 7), _distinct_tuples((5,), 4), anything(4, 7))
    yield from _reduction_cases(t, ints([[0], [3], [0], [1], [0]]).fed(), (5, 3))
    yield Draft("no_data", anything(0, 2), tuples_into((3,), 0), anything(0, 2))
    yield from map(_tuples_of, _settings(t))


@for_ranks(1)
def scatter_nd_drawing(d: Draw) -> Draft:
    reduction, depth, leading = _drawn_reduction(d), d.between(1, d.rank), d.pick((), (1,), (2,), (3,), (2, 2))
    d.require(reduction in (None, "none") or math.prod(d.shape[depth:]) <= _MOST_REDUCED // 3)
    positions = drawn_positions(d, d.shape[:depth], leading, reduction not in (None, "none"))
    return Draft("", d.x, positions, d.operand(*leading, *d.shape[depth:]), reduction=reduction)


_SCATTER_ND_FACTORS: list[Part] = [
    ranks(1),
    _REDUCTION_FACTOR,
    whether("slices", lambda sample: sample.shape("indices")[-1] < len(sample.shape())),
    forbid("a vector's slices are its elements", lambda rank, slices: rank == 1 and slices),
]


def _scatter_nd_rule(node: Node, shapes: Shapes) -> Required:
    yield 2, (*shapes[1][:-1], *shapes[0][shapes[1][-1] :])


def _scatter_nd_axes(sample: Sample) -> str:
    listing = " ".join(f"list_{axis}" for axis in range(len(sample.shape(1)) - 1))
    return f"{'_ ' * sample.shape(1)[-1]} *slice, {listing} _, {listing} *slice"


def large_scatter_nd(t: Target) -> Iterator[Draft]:
    for name, (rows, width, count) in {"cache": (1025, 129, 67), "past_65535": (PAST_16_BITS, 1, 4097)}.items():
        indices = _distinct_indices(rows, count).changed(np.transpose)
        yield Draft(name, anything(rows, width), indices, anything(count, width))
    for name, count, rows, width, reduction in _collisions(t):
        updates = _to_collide(t, (count, width), reduction)
        yield Draft(name, small(rows, width), large_indices(rows, count, 1), updates, reduction=reduction)


def tensor_scatter(node: Node, cache: Val, update: Val, starts: Val | None = None) -> Val:
    axis, places = axis_of(node, cache), list(np.indices(update.shape, sparse=True))
    if starts is not None:
        overruns = (starts.data + update.shape[axis] > cache.shape[axis]) & (node.mode == "linear")
        node.undefined("a write outside the cache", (starts.data < 0) | overruns)
        places[axis] = places[axis] + node.exact(starts).integer_array()[places[0]]
    if node.mode == "circular":
        places[axis] = places[axis] % cache.shape[axis]
    return scattered(node, cache, np.arange(cache.size).reshape(cache.shape)[tuple(places)], update)


def tensor_scatter_cases(t: Target) -> Iterator[Draft]:
    yield Draft("default", anything(2, 3, 5, 4), anything(2, 3, 2, 4), ints([3, 0]).fed())
    for s in pairwise(
        mode=("linear", "circular"), axis=(1, 2, -1, -2), starts=(None, "fed", "constant"), length=(0, 1, 3)
    ):
        shape = [2, 4, 4, 4]
        shape[s.axis] = s.length
        starts = [ints([3, 9] if s.mode == "circular" else [1, 0]).constant(s.starts == "constant")] if s.starts else []
        yield Draft(s.name, anything(2, 4, 4, 4), anything(*shape), *starts, axis=s.axis, mode=s.mode)
    yield Draft("reshaped", anything(1, 4, 2), anything(1, 1, 2), ints([2]).fed()).then(
        anything(2, 6, 2), anything(2, 3, 2), ints([0, 3])
    )


def tensor_scatter_pairs(s: Any) -> Draft:
    shape = shape_at(s.rank)
    axis = {"first": 1, "inner": 2, "last": s.rank - 1}[s.axis] - s.rank * s.axis_negative
    starts = (4, 6, 3, 0) if s.mode == "circular" else (3, 1, 0, 2)
    given = [ints(starts[: shape[0]]).fed()] if s.write_indices else []
    cache, update = (anything(*with_size(shape, axis, size)) for size in (5, 2))
    return Draft(s.name, cache, update, *given, axis=axis, mode=s.mode)


def _tensor_scatter_rule(node: Node, shapes: Shapes) -> Required:
    (axis,), cache = normalised_axes(node.axis, len(shapes[0])), shapes[0]
    yield from ((1, (*cache[:axis], min(shapes[1][axis], cache[axis]), *cache[axis + 1 :])), (2, cache[:1]))


DECLARATIONS = [
    Operator(
        "Scatter",
        scatter_elements,
        BITS,
        elements_cases,
        thorough=(dtypes.F32,),
        factors=ALONG_AN_AXIS,
        input_shapes=("", "*I", "*I"),
        shared_axes=BROADCAST_AXES,
    ),
    Operator(
        "ScatterElements",
        scatter_elements,
        BITS,
        elements_cases,
        changes=(18,),
        thorough=WITH_WIDE,
        also=(18,),
        drawing=scatter_elements_drawing,
        factors=[ALONG_AN_AXIS, _REDUCTION_FACTOR],
        input_shapes=("", "*I", "*I"),
        shared_axes=BROADCAST_AXES,
        large=LargeCases(large_scatter_elements, (*FLOATS_AND_BYTES, I32)),
    ),
    Operator(
        "ScatterND",
        scatter_nd,
        BITS,
        nd_cases,
        changes=(18,),
        thorough=WITH_WIDE,
        also=(18,),
        drawing=scatter_nd_drawing,
        factors=_SCATTER_ND_FACTORS,
        shape_rule=_scatter_nd_rule,
        shared_axes=_scatter_nd_axes,
        large=LargeCases(large_scatter_nd, (*FLOATS_AND_BYTES, I32)),
    ),
    Operator(
        "TensorScatter",
        tensor_scatter,
        BITS,
        paired(tensor_scatter_cases, tensor_scatter_pairs),
        thorough=(dtypes.F32, dtypes.U8),
        factors=[ranks(2), axis_place(lowest=1), one_of("mode", "linear", "circular")],
        shape_rule=_tensor_scatter_rule,
        shared_axes="batch *, batch *, batch",
        roles={0: Role.BUFFER, 2: Role.PAST_LENGTH},
    ),
]
