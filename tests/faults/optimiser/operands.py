"""Read the parameters of the operators that several rules meet, however their opset spells them."""

import math

from faults.optimiser.graph import Step
from faults.optimiser.match import Match

Window = tuple[int, int, int]  # start, end and step


def windows(m: Match, step: Step) -> dict[int, Window]:
    """Of a Slice, by axis as it is spelt."""
    starts, ends = m.known(m.integers(step, "starts", 1)), m.known(m.integers(step, "ends", 2))
    axes = m.integers(step, "axes", 3) or range(len(starts))
    return dict(zip(axes, zip(starts, ends, m.integers(step, "steps", 4) or [1] * len(starts))))


def permutation(m: Match, transpose: Step) -> list[int]:
    if transpose["perm"] is not None:
        return m.axes(transpose["perm"], len(transpose["perm"]))
    axes = list(range(m.rank(transpose.x)))
    return axes if m.has_flaw("default-perm") else axes[::-1]


def reduced_axes(m: Match, reduction: Step, rank: int | None = None) -> list[int]:
    """Sorted, and never none. Negative ones count from `rank`, by default that of the input."""
    given = m.integers(reduction, "axes", 1)
    m.need(given or not reduction["noop_with_empty_axes"], "noop-with-empty-axes")
    rank = m.rank(reduction.x) if rank is None else rank
    axes = m.axes(given or range(rank), rank)
    m.need(0 < len(axes) == len(set(axes)))
    return sorted(axes)


def clamp_range(m: Match, step: Step) -> tuple[float, float]:
    """Of a Relu or a Clip. Integer bounds stay exact."""
    if step.op == "Relu":
        return 0, math.inf
    if step.version < 11:
        return step["min"], step["max"]
    low, high = _bound(m, step.input(1), -math.inf), _bound(m, step.input(2), math.inf)
    m.need(low <= high)
    return low, high


def _bound(m: Match, name: str, default: float) -> float:
    if not name or (m.has_flaw("fed-bound") and name not in m.graph.constants):
        return default
    m.need(m.constant(name).size == 1)
    return m.constant(name).item()
