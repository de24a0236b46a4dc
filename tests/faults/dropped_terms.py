"""What a model gives when one of its sums lacks one term.

The oracle adds up through `bounds.sums`, so each place that calls it is a sum to spoil, with no list to keep.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx

from onnx_conform import operators
from onnx_conform.bounds import sums
from onnx_conform.bounds.val import Item, Val, where
from onnx_conform.operators.declare import Operator
from onnx_conform.operators.node import Node
from onnx_conform.oracle.expect import true_values
from onnx_conform.values.tensors import Value

_OPERATORS_FOLDER = str(Path(operators.__file__).parent)
_ZERO_POINTS = {"ConvInteger": 2, "QLinearConv": 2, "MatMulInteger": 2}  # of the first input
# Inputs each element of which is a factor of one term, where `bounds.sums` does not see that sum or that kind of term.
_FACTORS = {
    "Add": {"addend": 0},
    "Sub": {"subtrahend": 1},
    "Det": {"cofactor": 0},
    "DFT": {"sample": 0},
    "RotaryEmbedding": {"product with the sine": 2},
    "STFT": {"sample": 0},
    **{op: {"product": 0} for op in _ZERO_POINTS},
    "LinearAttention": {"step's value": 2},
    "com.microsoft.RotaryEmbedding": {"product with the sine": 3},
    **{op: {"product with the input": 1, "product with the state": 2} for op in ("RNN", "GRU", "LSTM")},
}


def _without_one(x: Val, neutral: Val | int = 0) -> Val:
    """It loses the element of median size among those that count, so that the test is no easier than a real fault."""
    sizes = np.abs(x.floats - (neutral.floats if isinstance(neutral, Val) else neutral)).ravel()
    counting = np.flatnonzero(np.isfinite(sizes) & (sizes > 0))
    if not counting.size:
        return x
    lost = counting[np.argsort(sizes[counting], kind="stable")[counting.size // 2]]
    return where(np.arange(x.size).reshape(x.shape) != lost, x, neutral)


def _neutral(zero_point: Item) -> Val | int:
    """A vector has a zero point for each row."""
    if not isinstance(zero_point, Val):
        return 0
    return zero_point[:, None] if zero_point.ndim == 1 else zero_point


def _caller() -> str:
    """The lines of the operator's oracle that led here, which tell its sums apart."""
    frame: FrameType | None = sys._getframe()
    places = []
    while frame:
        if frame.f_code.co_filename.startswith(_OPERATORS_FOLDER):
            places.append(f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}")
        frame = frame.f_back
    return f"term of the sum at {', '.join(dict.fromkeys(places))}"


@dataclass
class _Spoiler:
    """Notes the sums that the oracle meets, and drops a term whenever it meets the chosen one."""

    chosen: str | None = None
    met: dict[str, None] = field(default_factory=dict)

    def _operand(self, name: str, x: Val, neutral: Val | int = 0) -> Val:
        self.met[name] = None
        return _without_one(x, neutral) if name == self.chosen else x

    def _in_sums(self, add_up: Callable[..., Val], terms_at: int, neutral: int = 0) -> Callable[..., Val]:
        def spoilt(combine: Any, x: Val, *rest: Any, **options: Any) -> Val:
            has_several_terms = np.any(np.asarray(rest[terms_at]) > 1)
            return add_up(combine, self._operand(_caller(), x, neutral) if has_several_terms else x, *rest, **options)

        return spoilt

    def _in_inputs(self, operator: Operator) -> Operator:
        def spoilt(node: Node, *inputs: Item) -> Any:
            given = dict(enumerate(inputs))
            neutral = _neutral(given.get(_ZERO_POINTS.get(operator.full_name, -1)))
            for name, at in _FACTORS[operator.full_name].items():
                if isinstance(x := given[at], Val):
                    given[at] = self._operand(name, x, neutral)
            return operator.oracle(node, *given.values())

        return replace(operator, oracle=spoilt)

    @contextmanager
    def _in_force(self, model: onnx.ModelProto) -> Iterator[None]:
        spoilt_sums: dict[str, Any] = {
            "summed": self._in_sums(sums.summed, 0),
            "contracted": self._in_sums(sums.contracted, 1),
            "multiplied": self._in_sums(sums.multiplied, 0, neutral=1),
        }
        used = {(node.domain, node.op_type) for node in model.graph.node} & operators.OPERATORS.keys()
        if not all(operators.OPERATORS[key].is_standard for key in used):  # it may be said in terms of any other
            used = set(operators.OPERATORS)
        spoilt_operators = {
            key: self._in_inputs(operator)
            for key in used
            if (operator := operators.OPERATORS[key]).full_name in _FACTORS
        }
        with patch.dict(vars(sums), spoilt_sums), patch.dict(operators.OPERATORS, spoilt_operators):
            yield

    def outputs(self, model: onnx.ModelProto, inputs: list[Value]) -> list[Value]:
        with self._in_force(model):
            return true_values(model, inputs)


def terms_of(model: onnx.ModelProto, inputs: list[Value]) -> list[str]:
    """A name for each kind of term that the model adds up."""
    spoiler = _Spoiler()
    spoiler.outputs(model, inputs)
    return list(spoiler.met)


def without_term(name: str, model: onnx.ModelProto, inputs: list[Value]) -> list[Value]:
    return _Spoiler(name).outputs(model, inputs)
