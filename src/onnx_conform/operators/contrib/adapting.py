"""Fit a standard operator's drafts and factors to an operator that has more inputs, or has them elsewhere."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from onnx_conform.operators.declare import Draft
from onnx_conform.operators.factors import Factor, Part
from onnx_conform.operators.inputs import Input, trimmed
from onnx_conform.operators.sample import Sample

Operands = Callable[..., Iterable[Input | None]]


def adapted(draft: Draft, operands: Operands | None = None, suffix: str = "", **attributes: Any) -> Draft:
    """A copy with more attributes. `operands` gives each data set's inputs from the draft's own."""
    other = copy.copy(draft)
    other.name = f"{draft.name}_{suffix}" if suffix else draft.name
    other.attributes = {key: value for key, value in (draft.attributes | attributes).items() if value is not None}
    other.data_sets = [tuple(trimmed(operands(*given) if operands else given)) for given in draft.data_sets]
    return other


def reading_inputs(positions: Sequence[int], parts: Sequence[Part]) -> list[Part]:
    """The factors, for a node that has the standard operator's inputs at these positions."""

    def renumbered(sample: Sample) -> Sample:
        return replace(
            sample, inputs={new: sample.inputs[at] for new, at in enumerate(positions) if at in sample.inputs}
        )

    return reading_through(renumbered, parts)


def reading_through(view: Callable[[Sample], Sample], parts: Sequence[Part]) -> list[Part]:
    """The factors, each of which reads that view of a node."""

    def through(part: Part) -> Part:
        if isinstance(part, Factor):
            read = part.read
            return replace(part, read=lambda sample: read(view(sample)))
        return reading_through(view, part) if isinstance(part, Sequence) else part

    return list(map(through, parts))
