"""Ways to slice a case's tensors down, the boldest first."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

TensorAxis = tuple[str, int]  # a tensor's name, and one of its axes
Cut = dict[TensorAxis, Sequence[int]]  # the indices to keep
Shapes = Mapping[str, tuple[int, ...]]

_SHORT_AXIS = 8


def to_element(shapes: Shapes, index: Sequence[int]) -> Cut:
    """Keep only what broadcasts to one element of the output."""
    return {
        (name, axis): [at]
        for name, shape in shapes.items()
        for axis, at in zip(reversed(range(len(shape))), reversed(index))
        if shape[axis] > max(at, 1)
    }


def cuts(shapes: Shapes) -> Iterator[Cut]:
    groups = list(_axes_that_may_be_tied(shapes))
    for choices in (_large_steps, _small_steps):
        for size, group in groups:
            for kept in choices(size):
                yield dict.fromkeys(group, kept)


def _axes_that_may_be_tied(shapes: Shapes) -> Iterator[tuple[int, tuple[TensorAxis, ...]]]:
    """Equal sizes are only a hint; the checker and the oracle refuse a wrong guess."""
    sizes = {(name, axis): size for name, shape in shapes.items() for axis, size in enumerate(shape) if size > 1}
    for size in sorted(set(sizes.values()), reverse=True):
        alike = tuple(axis for axis in sizes if sizes[axis] == size)
        from_end = {(name, axis): len(shapes[name]) - axis for name, axis in alike}
        broadcast = [tuple(axis for axis in alike if from_end[axis] == place) for place in from_end.values()]
        for group in dict.fromkeys([alike, *broadcast, *combinations(alike, 1), *combinations(alike, 2)]):
            yield size, group


def _large_steps(size: int) -> Sequence[Sequence[int]]:
    halves = [range(size // 2), range(size // 2, size)]
    return halves if size < 4 else [range(1), *halves]


def _small_steps(size: int) -> Sequence[Sequence[int]]:
    if size > _SHORT_AXIS:
        return [kept for step in (size // 4, 1) for kept in (range(size - step), range(step, size))]
    return [[at for at in range(size) if at != dropped] for dropped in range(size) if size > 2]
