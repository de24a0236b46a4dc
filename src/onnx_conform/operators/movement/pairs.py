"""For each operator that moves data, the draft of a setting of its factors."""

import math
from typing import Any

import numpy as np

from onnx_conform.operators.covering import axes_at, axis_at, shape_at
from onnx_conform.operators.declare import Draft
from onnx_conform.operators.inputs import anything, choice, distinct, integers, ints, trimmed, values
from onnx_conform.operators.movement.shared import INT64_MIN, indices_into, tuples_into, with_size
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array, Shape


def placed(s: Any) -> tuple[Shape, int]:
    """The shape, and the axis of a setting that always has one."""
    axis = axis_at(s.axis, s.axis_negative, s.rank)
    assert axis is not None
    return shape_at(s.rank), axis


def _listed_axes(s: Any) -> list[int] | None:
    return axes_at(s.axes, s.axes_negative, s.axes_unsorted, s.rank)


def of_rank(s: Any) -> Draft:
    return Draft(s.name, anything(*shape_at(s.rank)))


def transpose(s: Any) -> Draft:
    order = list(range(s.rank))
    perms = {"identity": order, "own_inverse": [*order[:-2], *order[-2:][::-1]], "cycle": [*order[1:], 0]}
    return Draft(s.name, anything(*shape_at(s.rank)), perm=perms.get(s.perm))


def reshape(s: Any) -> Draft:
    shape = shape_at(s.rank)
    rest = math.prod(shape[s.copied :])
    return Draft(
        s.name,
        anything(*shape),
        ints([*[0] * s.copied, 1, -1 if s.inferred else rest]),
        allowzero=s.allowzero or None,
    )


def flatten(s: Any) -> Draft:
    place = {"first": 0, "inner": s.rank // 2, "last": s.rank}[s.axis]
    return Draft(s.name, anything(*shape_at(s.rank)), axis=place - s.rank * s.axis_negative)


def squeeze(s: Any) -> Draft:
    """One more axis has length 1 than is named, where the rank allows it."""
    axes = _listed_axes(s)
    named = [axis % s.rank for axis in axes or ()]
    ones = named + [at for at in range(s.rank) if at not in named][:1]
    shape = [1 if at in ones else size for at, size in enumerate(shape_at(s.rank))]
    return Draft(s.name, anything(*shape), *([] if axes is None else [ints(axes)]))


def unsqueeze(s: Any) -> Draft:
    axes = _listed_axes(s) or []
    return Draft(s.name, anything(*shape_at(s.rank - len(axes))), ints(axes))


def shape_of(s: Any) -> Draft:
    start = {"positive": 1, "negative": -3}.get(s.start)
    end = {"not_negative": max(s.rank - 1, 2), "negative": -1}.get(s.end)
    return Draft(s.name, distinct(*(2, 3, 1, 4, 5)[: s.rank]), start=start, end=end)


def sliced(s: Any) -> Draft:
    axes = _listed_axes(s)
    count = s.rank if axes is None else len(axes)
    # Each axis has its own numbers, so that a list in another order shows.
    starts, ends, steps = [1, 0, 1, 0, 1], [9, -1, 3, 2, 9], [2, 1, 1, 1, 2]
    if s.steps == "backward":
        starts, ends, steps = [-1, 1, 2, -1, 1], [INT64_MIN, -9, 0, 0, -9], [-2, -1, -1, -1, -1]
    lists = [starts[:count], ends[:count], axes, None if s.steps == "absent" else steps[:count]]
    shape = (3, 4, 3, 4, 5)[-s.rank :]
    return Draft(s.name, anything(*shape), *trimmed(None if each is None else ints(each) for each in lists))


def pad(s: Any) -> Draft:
    axes = _listed_axes(s)
    count = s.rank if axes is None else len(axes)
    pads = [*(2, 0, 1, 0, 0)[:count], *(1, 2, 0, 0, 1)[:count]]
    optional = [anything().constant() if s.constant_value else None, None if axes is None else ints(axes)]
    given = optional[: 2 if axes else s.constant_value]
    return Draft(s.name, anything(*(3, 4, 3, 4, 3)[: s.rank]), ints(pads), *given, mode=s.mode)


def center_crop_pad(s: Any) -> Draft:
    axes = _listed_axes(s)
    sizes = (6, 1, 3, 2, 4)[: s.rank if axes is None else len(axes)]
    return Draft(s.name, anything(*shape_at(s.rank)), ints(sizes), axes=axes)


def concat(s: Any) -> Draft:
    shape, axis = placed(s)
    return Draft(s.name, *(anything(*with_size(shape, axis, size)) for size in (2, 1, 3)[: s.inputs]), axis=axis)


def split(s: Any) -> Draft:
    shape, axis = placed(s)
    x = anything(*with_size(shape, axis, 7))
    if s.num_outputs:
        return Draft(s.name, x, axis=axis, num_outputs=s.outputs, outputs=s.outputs)
    return Draft(s.name, x, ints([[7], [2, 5], [2, 1, 4]][s.outputs - 1]), axis=axis, outputs=s.outputs)


def expand(s: Any) -> Draft:
    full = shape_at(s.rank)
    own = full[s.adds_axes :]
    if s.shape_broadcast:  # each side lacks what the other has
        return Draft(s.name, anything(*(1, *own[1:]) if len(own) > 1 else own), ints([*full[:-1], 1]))
    return Draft(s.name, anything(*(*own[:-1], 1)[: len(own)]), ints(full))


def tile(s: Any) -> Draft:
    return Draft(s.name, anything(*shape_at(s.rank)), ints((2, 1, 3, 1, 2)[: s.rank]))


def gather(s: Any) -> Draft:
    shape, axis = placed(s)
    return Draft(s.name, anything(*shape), indices_into(shape[axis], *(5, 2)[: s.indices_rank]), axis=axis)


def gather_elements(s: Any) -> Draft:
    shape, axis = placed(s)
    return Draft(s.name, anything(*shape), indices_into(shape[axis], *with_size(shape, axis, 5)), axis=axis)


def gather_nd(s: Any) -> Draft:
    shape = shape_at(s.rank)
    indices = tuples_into(shape[s.batch_dims : s.rank - s.slices], *shape[: s.batch_dims], 5)
    return Draft(s.name, anything(*shape), indices, batch_dims=s.batch_dims or None)


def compress(s: Any) -> Draft:
    shape, axis = shape_at(s.rank), axis_at(s.axis, s.axis_negative, s.rank)
    length = math.prod(shape) if axis is None else shape[axis]
    return Draft(s.name, anything(*shape), values(np.arange(length) % 3 != 0).of(dtypes.BOOL), axis=axis)


def tensor_scatter(s: Any) -> Draft:
    shape = shape_at(s.rank)
    axis = {"first": 1, "inner": 2, "last": s.rank - 1}[s.axis] - s.rank * s.axis_negative
    starts = (4, 6, 3, 0) if s.mode == "circular" else (3, 1, 0, 2)
    given = [ints(starts[: shape[0]]).fed()] if s.write_indices else []
    cache, update = (anything(*with_size(shape, axis, size)) for size in (5, 2))
    return Draft(s.name, cache, update, *given, axis=axis, mode=s.mode)


def one_hot(s: Any) -> Draft:
    axis = axis_at(s.axis, s.axis_negative, s.rank + 1)
    return Draft(s.name, integers(0, 4, *shape_at(s.rank)), ints(5), distinct(2).of(dtypes.F32), axis=axis)


def triangle(s: Any) -> Draft:
    diagonal = [] if s.k == "absent" else [ints(-1 if s.k == "negative" else 1)]
    return Draft(s.name, anything(*shape_at(s.rank)), *diagonal, upper=s.upper)


def reverse_sequence(s: Any) -> Draft:
    shape = (*((3, 5) if s.time_axis else (5, 3)), 2, 3, 2)[: s.rank]
    return Draft(s.name, anything(*shape), ints([4, 2, 5]).fed(), time_axis=s.time_axis, batch_axis=1 - s.time_axis)


def eye_like(s: Any) -> Draft:
    to = {"float": dtypes.F64.code, "integer": dtypes.I64.code, "bool": dtypes.BOOL.code}.get(s.dtype)
    return Draft(s.name, distinct(3, 4), k={"positive": 2, "negative": -1}.get(s.k), dtype=to)


def top_k(s: Any) -> Draft:
    shape, axis = placed(s)
    x = distinct(*with_size(shape, axis, 7))
    return Draft(s.name, x, ints([3]), axis=axis, largest=s.largest, sorted=s.sorted, outputs=2)


def _repeated_slices(shape: Shape, axis: int) -> Array:
    """They first occur in falling order, so that sorting them shows."""
    others = np.delete(np.array(shape), axis)
    falling = -np.arange(3 * others.prod()).reshape(3, *others)
    return np.moveaxis(falling[[0, 0, 1, 2, 1, 0]], 0, axis)


def unique(s: Any) -> Draft:
    shape, axis = shape_at(s.rank), axis_at(s.axis, s.axis_negative, s.rank)

    x = choice([5, 1, 0, -2], *shape) if axis is None else values(_repeated_slices(shape, axis))
    return Draft(s.name, x, axis=axis, sorted=s.sorted, outputs=(True, s.indices, s.inverse_indices, s.counts))


def non_zero(s: Any) -> Draft:
    shape = shape_at(s.rank)
    return Draft(s.name, values(np.resize([2, 0, -1, 0, 0, 3, 0], shape)))
