"""Awkward sizes, and names for shapes."""

from collections.abc import Iterator, Sequence

# One below and one above every second power of two, and a prime just past each of the others.
AWKWARD = (17, 37, 63, 65, 131, 255, 257, 521, 1023, 1025, 2053, 4095, 4097)
FEW = (65, 255, 521, 1025, 4097)
PAST_16_BITS = 65_539  # a prime


def named(*shapes: Sequence[int]) -> str:
    return "_".join("x".join(map(str, shape)) or "scalar" for shape in shapes)


def each_in_turn(usual: Sequence[int], sizes: Sequence[int] = AWKWARD) -> Iterator[tuple[int, ...]]:
    """One axis takes each size, and then one past 65,535, beside which the others are short."""
    short = [min(size, 3) for size in usual]
    for axis in range(len(usual)):
        yield from ((*usual[:axis], size, *usual[axis + 1 :]) for size in sizes)
        yield (*short[:axis], PAST_16_BITS, *short[axis + 1 :])


def up_to(limit: int, sizes: Sequence[int] = AWKWARD) -> list[int]:
    return [size for size in sizes if size <= limit]
