"""Inputs on which a node's bound is narrow, for `diagnose` to add where the model's own leave it loose.

A backend may add up in 16 bits, and the bound of such a sum grows with its terms. So here most terms are zero, and the
weights stay as they are. The first probe has very few terms, and shows a small error. The second has more, spread over
the whole sum, and shows a part that is lost.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np

from onnx_conform.operators.inputs import Random
from onnx_conform.operators.large import mask_at, seams
from onnx_conform.operators.sample import Sample
from onnx_conform.values.dtypes import F16, DType
from onnx_conform.values.tensors import Array, Shape

SPIKE = 16.0  # times a usual weight, it is far from both ends of float16's range
FAR_BELOW = -128.0  # a score whose exponential is zero in every type


@dataclass(frozen=True)
class Probing:
    sample: Sample
    fed: Set[int]  # the inputs that a probe can replace. The others stay, whatever it gives for them
    working: DType  # the type that the backend may compute in
    is_alone: bool  # otherwise the node is at the edge of a subgraph
    random: Random

    def counts(self, few: int, more: int) -> tuple[int, int]:
        """How many terms a sum has in each of two probes. The arguments are the counts for float16."""
        is_coarser = self.working.is_float and self.working.precision < F16.precision
        return (max(few // 3, 1), max(more // 6, 2)) if is_coarser else (few, more)

    def marks(self, shape: Shape, axes: Sequence[int], count: int) -> Array:
        """Ones at up to `count` terms of each sum: where a tile may end, and one in each equal share of the sum."""
        length = math.prod(shape[axis] for axis in axes)
        if count >= length:
            return np.ones(shape, np.float32)
        rows, edges, at_edges = math.prod(shape) // length, seams(length), (count + 2) // 4
        shares = np.arange(count - at_edges) + self.random.random_sample((rows, count - at_edges))
        places = edges[np.arange(rows * at_edges).reshape(rows, at_edges) % len(edges)]
        places = np.hstack([places, (shares * length / (count - at_edges)).astype(int)])
        return mask_at(places, shape, axes).astype(np.float32)

    def any_of(self, numbers: Sequence[float], shape: Shape) -> Array:
        return np.array(numbers, np.float32)[self.random.randint(0, len(numbers), shape, np.int8)]

    def spikes(self, shape: Shape, axes: Sequence[int], count: int, size: float = SPIKE) -> Array:
        return self.marks(shape, axes, count) * self.any_of([-size, size], shape)


Numbers = dict[int, Array]  # by the position of an input
Probe = Callable[[Probing], Iterable[Numbers]]


def of_ordinary_values(p: Probing) -> Iterator[Numbers]:
    """The probe of an operator that has none of its own. Many bounds are wide near zero, and where terms cancel."""
    x = p.sample.tensor()
    if x and x.dtype.is_float:
        yield {0: p.random.uniform(0.5, 1.5, x.shape)}


def of_sums(p: Probing) -> Iterator[Numbers]:
    """The probe of sums over the node's axes, or over all. The terms have one sign, so that none cancel."""
    rank = len(p.sample.shape())
    yield from _positive_terms(p, axes := p.sample.axes or range(rank))
    may_be_in_a_norm = not p.is_alone and p.working.is_float and sorted(axes) == list(range(rank - len(axes), rank))
    if may_be_in_a_norm:
        yield {0: next(balanced(p, rank - len(axes)))}


def of_global_pools(p: Probing) -> Iterator[Numbers]:
    return _positive_terms(p, range(2, len(p.sample.shape())))


def _positive_terms(p: Probing, axes: Sequence[int]) -> Iterator[Numbers]:
    shape = p.sample.shape()
    return ({0: p.marks(shape, axes, count) * p.any_of([8, 12, 16], shape)} for count in p.counts(3, 24))


def of_softmax(p: Probing) -> Iterator[Numbers]:
    shape, (axis,) = p.sample.shape(), p.sample.axes
    axes = [axis] if p.sample.schema.since_version >= 13 else range(axis, len(shape))
    for count in p.counts(3, 24):
        yield {0: np.where(p.marks(shape, axes, count), p.any_of([0, 0.25, 0.5], shape), FAR_BELOW)}


def balanced(p: Probing, first_axis: int) -> Iterator[Array]:
    """Rows whose mean is zero, as otherwise every element would add to the variance."""
    shape = p.sample.shape()
    rows = (math.prod(shape[:first_axis]), math.prod(shape[first_axis:]))
    for count, size in zip(p.counts(6, 48), (64, 16)):
        marks = p.marks(rows, [1], count)
        ordinals = np.cumsum(marks, 1)
        is_odd_one = (ordinals == 1) & (ordinals[:, -1:] % 2 == 1)
        yield (size * marks * (-1) ** ordinals * ~is_odd_one).reshape(shape)


def of_norms(first_axis: int | None = None) -> Probe:
    """The probe of a norm over the axes from this one on, or from the node's own."""
    return lambda p: ({0: x} for x in balanced(p, p.sample.axes[0] if first_axis is None else first_axis))


def of_convolutions(p: Probing) -> Iterator[Numbers]:
    """Whole channels are zero, since Winograd's method mixes the neighbours in one."""
    (batch, channels, *image), groups = p.sample.shape(), p.sample.value("group")
    for count in p.counts(1, 8):
        marks = p.marks((batch, groups, channels // groups), [2], count).reshape(batch, channels, *[1] * len(image))
        yield {0: marks * p.any_of([-SPIKE, SPIKE], p.sample.shape())}
