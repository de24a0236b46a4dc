"""Axes as an operator gives them: negative, several, or None for all."""

from collections.abc import Sequence

Axes = int | Sequence[int] | None


def normalised_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    """Counted from the front."""
    listed = range(rank) if axes is None else [axes] if isinstance(axes, int) else axes
    if any(not -rank <= axis < rank for axis in listed):
        raise ValueError(f"axes {list(listed)} are outside a tensor of rank {rank}")
    return tuple(axis % rank for axis in listed)
