"""The few values that go into a failing result, so that a report needs no suite."""

from typing import Literal

import numpy as np

from onnx_conform.results.records import Excerpt
from onnx_conform.suite.records import ValueRecord
from onnx_conform.support import limits
from onnx_conform.support.text import one_line
from onnx_conform.values.compare import Mismatch
from onnx_conform.values.tensors import Tensor, Value, describe_value, format_element

_ELEMENTS = 12
_INPUTS = 6


def value_names(values: list[ValueRecord], prefix: str) -> list[str]:
    return [f"{prefix}{position} ({value.name})" for position, value in enumerate(values)]


def excerpts(names: list[str], inputs: list[Value], mismatch: Mismatch | None) -> tuple[Excerpt, ...]:
    """The inputs, and the window of the output that holds its worst element."""
    start, shape = 0, None
    outputs = []
    if mismatch and mismatch.name:
        start = mismatch.worst_at - mismatch.worst_at % _ELEMENTS
        shape = mismatch.expected.shape if isinstance(mismatch.expected, Tensor) else None
        outputs = [
            _excerpt("expected", mismatch.name, mismatch.expected, start),
            _excerpt("actual", mismatch.name, mismatch.actual, start),
        ]
        if mismatch.bad is not None:
            outputs[1].marked = tuple(np.flatnonzero(mismatch.bad[start : start + _ELEMENTS]).tolist())
    # An input of the output's shape is probably read element by element: show the same window.
    shown = [
        _excerpt("input", name, value, start if isinstance(value, Tensor) and value.shape == shape else 0)
        for name, value in zip(names[:_INPUTS], inputs)
    ]
    return (*shown, *outputs)


def _excerpt(role: Literal["input", "expected", "actual"], name: str, value: Value, start: int) -> Excerpt:
    excerpt = Excerpt(role=role, name=one_line(name), type=describe_value(value))
    if isinstance(value, Tensor) and len(value.shape) <= limits.TENSOR_RANK:
        # Not ravel(), which would copy all of an output that is a view, however huge.
        window = Tensor(value.dtype, value.data.flat[start : start + _ELEMENTS])
        excerpt.elements = tuple(format_element(value.dtype, item) for item in window.numbers())
        excerpt.start, excerpt.size = start, value.data.size
    return excerpt
