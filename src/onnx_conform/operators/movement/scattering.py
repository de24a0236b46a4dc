"""Operators that write elements by index."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_conform.bounds import formats, sums
from onnx_conform.bounds.choices import extreme
from onnx_conform.bounds.rules import BITS
from onnx_conform.bounds.val import Val, concatenate, stack
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.inputs import Input, Random, anything, ints, signed, small, values, wide
from onnx_conform.operators.movement.gathering import resolved
from onnx_conform.operators.movement.shared import (
    SIZES,
    WITH_WIDE,
    axis_of,
    drawn_positions,
    indices_into,
    placed,
    tuples_into,
    with_size,
)
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering, paired, pairwise, shape_at
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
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
    """At the last version that backends commonly run, but for the reduction that it lacks."""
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


def tensor_scatter(node: Node, cache: Val, update: Val, starts: Val | None = None) -> Val:
    axis, places = axis_of(node, cache), list(np.indices(update.shape, sparse=True))
    if starts is not None:
        overruns = (starts.data + update.shape[axis] > cache.shape[axis]) & (node.mode == "linear")
        node.undefined("a write outside the cache", (starts.data < 0) | overruns)
        places[axis] = places[axis] + node.exact(starts).data.astype(np.int64)[places[0]]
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


DECLARATIONS = [
    Operator("Scatter", scatter_elements, BITS, elements_cases, thorough=(dtypes.F32,)),
    Operator(
        "ScatterElements",
        scatter_elements,
        BITS,
        elements_cases,
        changes=(18,),
        thorough=WITH_WIDE,
        also=(18,),
        drawing=scatter_elements_drawing,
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
    ),
    Operator(
        "TensorScatter",
        tensor_scatter,
        BITS,
        paired(tensor_scatter_cases, tensor_scatter_pairs),
        thorough=(dtypes.F32, dtypes.U8),
    ),
]
