"""Add to an operator's cases those that `covering` asks for."""

from collections.abc import Callable, Iterator
from typing import Any

from onnx_conform.operators.covering import covering
from onnx_conform.operators.declare import Cases, Draft, Target


def paired(
    cases: Cases, build: Callable[[Any], Draft], *apart: Callable[..., Any], version: int | None = None
) -> Cases:
    """`build` makes a draft from a setting."""

    def with_pairs(t: Target) -> Iterator[Draft]:
        yield from cases(t)
        yield from map(build, covering(t, *apart, version=version))

    return with_pairs
