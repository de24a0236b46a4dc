"""How a node with a large operand is worked out a slab at a time, since the oracle needs some 100 bytes an element."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from onnx_conform.operators.sample import Sample


@dataclass(frozen=True)
class Slabs:
    """The output has `length` places along `axis`, and each depends only on that share of the inputs in `cut`."""

    length: int
    cut: Mapping[int, int]  # by an input's position, its axis
    axis: int = -1
    attribute: str | None = None  # which holds the length


SlabRule = Callable[[Sample], Slabs | None]


def along_the_first_axis(sample: Sample) -> Slabs:
    """The slabs of an operator that converts each element of its only input."""
    return Slabs(sample.shape()[0], {0: 0}, axis=0)
