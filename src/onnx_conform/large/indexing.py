"""Sorting, searching, gathering and scattering, with updates on which threads collide."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from onnx_conform.large.data import most_terms, seams, spiky
from onnx_conform.large.declare import BYTES, FLOATS, AtSize
from onnx_conform.large.sizes import PAST_16_BITS
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.inputs import Input, Random, anything, integers, ints, small, values
from onnx_conform.values.dtypes import BOOL, F32, I32, I64, DType
from onnx_conform.values.tensors import Array

_TYPES = FLOATS + BYTES


def _indices(length: int, *shape: int) -> Input:
    """They begin with the positions where a tile or a short index type may end."""

    def with_seams(numbers: Array) -> Array:
        edges = seams(length)[: numbers.size]
        numbers.flat[: len(edges)] = edges
        return numbers

    return integers(0, length - 1, *shape).changed(with_seams).of(I64)


def _distinct_indices(length: int, count: int, rows: int = 1) -> Input:
    """Within each row."""

    def draw(random: Random, dtype: DType) -> Array:
        drawn = (dict.fromkeys([*seams(length), *random.permutation(length)[:count]]) for _ in range(rows))
        return np.array([list(row)[:count] for row in drawn])

    return Input(draw, I64)


def _without_ties(x: Array, axis: int) -> Array:
    return x * 2**17 + np.indices(x.shape)[axis] * 7919 % 2**17


def top_k(t: Target) -> Iterator[Draft]:
    choices = {
        "sampling": ((4, 50_257), -1, 50),
        "greedy": ((24, 4097), -1, 1),
        "beams": ((24, 1025), -1, 5),
        "past_65535": ((3, PAST_16_BITS), -1, 9),
        "detections": ((2, 8400), -1, 300),
        "sorting": ((3, 4097), -1, 4097),
        "experts": ((4097, 17), -1, 2),
        "columns": ((1025, 67), 0, 7),
    }
    for name, (shape, axis, k) in choices.items():
        x = spiky(integers(64, 127, *shape), integers(0, 63, *shape), [axis], k)  # of equals, the lower index wins
        if t.dtype is F32:
            yield Draft(f"{name}_ties", x, ints([k]), outputs=2, axis=axis)
            x = x.changed(partial(_without_ties, axis=axis))
        yield Draft(name, x, ints([k]), outputs=2, axis=axis)
        if t.is_lead:
            yield Draft(f"{name}_smallest", x.changed(np.negative), ints([k]), outputs=2, axis=axis, largest=0)


def unique(t: Target) -> Iterator[Draft]:
    for is_sorted in (0, 1):
        yield Draft(f"few_values_sorted_{is_sorted}", integers(1, 120, 20_011), outputs=4, sorted=is_sorted)
    if t.is_lead:
        yield Draft("many_values", integers(1, 2**20, PAST_16_BITS), outputs=4)


def non_zero(t: Target) -> Iterator[Draft]:
    yield Draft("few", spiky(small(3, PAST_16_BITS), 0, [1], 200))
    yield Draft("half", integers(0, 1, 17, 33, 67))


def compress(t: Target) -> Iterator[Draft]:
    yield Draft("elements", anything(PAST_16_BITS), integers(0, 1, PAST_16_BITS).of(BOOL))
    yield Draft("rows", anything(1025, 67), integers(0, 1, 1025).of(BOOL), axis=0)


def gather(t: Target) -> Iterator[Draft]:
    yield Draft("embedding", anything(1031, 384).constant(), _indices(1031, 2, 67))
    yield Draft("ragged_rows", anything(67, 1025), _indices(67, 131).of(I32))
    yield Draft("past_65535", anything(PAST_16_BITS, 3), _indices(PAST_16_BITS, 4097))
    yield Draft("many_indices", anything(257), _indices(257, PAST_16_BITS).changed(lambda at: at - 257 * (at % 2)))
    yield Draft("columns", anything(67, 2053), _indices(2053, 521), axis=1)
    yield Draft("channels", anything(2, 257, 9, 11), _indices(257, 131).constant(), axis=1)


def gather_elements(t: Target) -> Iterator[Draft]:
    yield Draft("rows", anything(37, 1025), _indices(1025, 37, 521), axis=1)
    yield Draft("columns", anything(257, 131), _indices(257, 129, 131), axis=0)
    yield Draft("past_65535", anything(2, PAST_16_BITS), _indices(PAST_16_BITS, 2, 4097), axis=1)


def gather_nd(t: Target) -> Iterator[Draft]:
    yield Draft("points", anything(257, 257), _indices(257, 4097, 2))
    yield Draft("batched_rows", anything(5, 131, 67), _indices(131, 5, 257, 1), batch_dims=1)


def _to_collide(t: Target, shape: tuple[int, ...], reduction: str) -> Input:
    """Of one sign, so that no lost update makes up for another."""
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


def scatter_nd(t: Target) -> Iterator[Draft]:
    for name, (rows, width, count) in {"cache": (1025, 129, 67), "past_65535": (PAST_16_BITS, 1, 4097)}.items():
        indices = _distinct_indices(rows, count).changed(np.transpose)
        yield Draft(name, anything(rows, width), indices, anything(count, width))
    for name, count, rows, width, reduction in _collisions(t):
        updates = _to_collide(t, (count, width), reduction)
        yield Draft(name, small(rows, width), _indices(rows, count, 1), updates, reduction=reduction)


def scatter_elements(t: Target) -> Iterator[Draft]:
    for name, (rows, length, count) in {"rows": (37, 1025, 521), "past_65535": (2, PAST_16_BITS, 4097)}.items():
        indices = _distinct_indices(length, count, rows)
        yield Draft(name, anything(rows, length), indices, anything(rows, count), axis=1)
    for name, count, rows, width, reduction in _collisions(t):
        updates = _to_collide(t, (count, width), reduction)
        yield Draft(name, small(rows, width), _indices(rows, count, width).of(I32), updates, reduction=reduction)


def one_hot(t: Target) -> Iterator[Draft]:
    for name, (count, depth) in {"classes": (67, 1025), "past_65535": (3, PAST_16_BITS), "many": (4097, 17)}.items():
        yield Draft(name, _indices(depth, count), ints(depth), values([1, 5]))


LARGE = [
    AtSize("TopK", top_k, _TYPES),
    AtSize("ScatterND", scatter_nd, (*_TYPES, I32)),
    AtSize("ScatterElements", scatter_elements, (*_TYPES, I32)),
    AtSize("Gather", gather, _TYPES),
    AtSize("GatherElements", gather_elements, _TYPES),
    AtSize("GatherND", gather_nd, _TYPES),
    AtSize("Unique", unique, _TYPES),
    AtSize("NonZero", non_zero, _TYPES),
    AtSize("Compress", compress, _TYPES),
    AtSize("OneHot", one_hot),
]
