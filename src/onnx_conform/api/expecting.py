"""`onnx_conform.expect`: the oracle's answer as numpy arrays."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from onnx_conform.api.answering import Answered, ask_the_oracle
from onnx_conform.api.arguments import Inputs, Model
from onnx_conform.bounds import formats
from onnx_conform.support.errors import ConformError, blaming
from onnx_conform.values import dtypes
from onnx_conform.values.compare import compare, in_fixed_order
from onnx_conform.values.dtypes import DType
from onnx_conform.values.expected import UNCHECKED, ZERO_ACCEPTED, Expected
from onnx_conform.values.tensors import Array, Tensor, describe_value


@dataclass(frozen=True, eq=False)
class ExpectedOutput:
    """What one output must be. The arrays have the output's shape, and all but `checked` have its type.

    value: the true result, rounded once. Where `checked` is false, it is only one of the permitted answers.
    low, high: the ends of what a sound backend may give, both included. They are NaN where the result must be.
    checked: false where anything is permitted. There `low` and `high` are the ends of the whole type.
    unchecked: which elements are not checked, and why. It is empty if all are checked.
    """

    name: str
    value: NDArray[Any]
    low: NDArray[Any]
    high: NDArray[Any]
    checked: NDArray[np.bool_]
    unchecked: str
    _expected: Expected = field(repr=False)

    def assert_accepts(self, actual: ArrayLike) -> None:
        """Raise `AssertionError` unless the type, the shape and every checked element are right.

        It raises too if no element is checked, since that would be a test which cannot fail.
        """
        __tracebackhide__ = True  # for pytest
        if self.unchecked and not self.checked.any():
            raise AssertionError(f"nothing can be checked: {self.unchecked}")
        with blaming("actual"):
            given = Tensor.from_numpy(actual)
        mismatch = compare([self.name], [self._expected], [given]).mismatch
        if mismatch and not mismatch.is_advisory:
            raise AssertionError(mismatch.message)


def expect(model: Model, inputs: Inputs | None = None) -> tuple[ExpectedOutput, ...]:
    """What the model must give on these inputs, by the spec and our error bounds. No backend is run.

    model: an `onnx.ModelProto`, which is not changed, or the path of a .onnx or .onnxtxt file.
    inputs: numpy arrays by name, in the types that the model declares.

    Gives one `ExpectedOutput` for each output, in order. Raises `ConformError` for a bad argument, an operator that
    the oracle lacks, or an output that is no tensor.
    """
    answered = ask_the_oracle(model, inputs)
    return tuple(_output(answered, position) for position in range(len(answered.answer.outputs)))


def _output(answered: Answered, position: int) -> ExpectedOutput:
    name, expected = answered.model.graph.output[position].name, answered.answer.outputs[position]
    if not isinstance(value := expected.value, Tensor):
        raise ConformError(f"the output {name!r} is {describe_value(value)}: expect gives only tensors, so use check")
    interval, unchecked = expected.interval, answered.gaps.get(position, "")
    checked = np.full(value.shape, answered.binds(position))
    if expected.check.any_order or expected.check.rule == "sorted":
        how = "may come in any order" if expected.check.any_order else "are random"
        checked[...], unchecked = False, unchecked or f"{name}: its elements {how}, which only check can judge"
    elif interval:
        checked &= interval.flags & UNCHECKED == 0
    ends = _ends(value, expected)
    low, high = (
        Tensor(value.dtype, np.where(checked, end.data, limit.data)).to_numpy()
        for end, limit in zip(ends, _whole_range(value.dtype) or ends)
    )
    return ExpectedOutput(name, value.to_numpy(), low, high, checked, unchecked, in_fixed_order(expected))


def _ends(value: Tensor, expected: Expected) -> tuple[Tensor, Tensor]:
    """They take in the zero to which a subnormal result may be flushed."""
    if (interval := expected.interval) is None:
        return value, value
    low, high, takes_zero = interval.low, interval.high, interval.flags & ZERO_ACCEPTED != 0
    if not takes_zero.any():
        return low, high
    zero = np.zeros((), value.dtype.storage)
    return (
        Tensor(value.dtype, np.where(takes_zero & (low.numbers() > 0), zero, low.data)),
        Tensor(value.dtype, np.where(takes_zero & (high.numbers() < 0), zero, high.data)),
    )


def _whole_range(dtype: DType) -> tuple[Tensor, Tensor] | None:
    """The least and the greatest value of a type, or None if its values have no order."""
    if dtype.kind in ("string", "complex"):
        return None
    ends: Array = np.array([False, True] if dtype is dtypes.BOOL else formats.extremes(dtype))
    if dtype.format and dtype.format.specials == "ieee":
        ends = np.array([-np.inf, np.inf])
    least, most = formats.encode(dtype, ends).data
    return Tensor(dtype, np.asarray(least)), Tensor(dtype, np.asarray(most))
