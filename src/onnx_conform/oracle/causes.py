"""Why a value in a graph is not settled, and what follows for a case."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from onnx_conform.values.checks import ADVISORY_GRAVEST_FIRST, Doubt


class Kind(IntEnum):
    SPEC = 0  # it gives no answer: a backend may give any, or raise
    WIDTH = 1  # the bound grew until it said nothing
    ROUNDING = 2  # a sound backend may be on either side of a threshold, or may flush


@dataclass(frozen=True)
class Cause:
    kind: Kind
    doubt: Doubt


class OpenShape(Exception):
    """Not even the shapes of a node's outputs are settled."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause


def gravest(causes: Iterable[Cause | None]) -> Cause | None:
    """Of equally grave ones, the first."""
    return min(
        filter(None, causes),
        key=lambda cause: (cause.kind, ADVISORY_GRAVEST_FIRST.index(cause.doubt.basis)),
        default=None,
    )
