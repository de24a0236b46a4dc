"""One node with the values of its inputs, as an operator's factors and shared axes read it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Shape, Tensor, Value, leaves


@dataclass(frozen=True)
class Sample:
    schema: onnx.defs.OpSchema
    attributes: dict[str, Any]  # with the schema's defaults
    inputs: dict[int, Value]  # by position; those left out have no entry
    outputs: dict[int, Value] = field(default_factory=dict)

    def position(self, name: str | int) -> int:
        return name if isinstance(name, int) else [parameter.name for parameter in self.schema.inputs].index(name)

    def input_name(self, position: int) -> str:
        """The last name stands for all the inputs of a variadic list."""
        return self.schema.inputs[min(position, len(self.schema.inputs) - 1)].name

    def has(self, name: str) -> bool:
        """Whether an attribute or an input is given."""
        return name in self.attributes if name in self.schema.attributes else self.position(name) in self.inputs

    def value(self, name: str) -> Any:
        """An attribute, or an input as a number or nested lists. None if it is left out."""
        if name in self.schema.attributes:
            return self.attributes.get(name)
        tensor = self.tensor(name)
        return None if tensor is None else tensor.numbers().tolist()

    def get(self, name: str) -> Any:
        """The value of an attribute or an input that the schema may lack."""
        is_input = any(parameter.name == name for parameter in self.schema.inputs)
        return self.value(name) if is_input else self.attributes.get(name)

    @property
    def axes(self) -> list[int]:
        """The axes of the first input along which the node works, counted from the front."""
        given = self.get("axes") if self.get("axis") is None else self.get("axis")
        listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
        return [axis + len(self.shape()) * (axis < 0) for axis in listed]

    def numbers(self, name: str) -> list[Any]:
        """An attribute or an input as a flat list, which is empty if it is left out."""
        value = self.value(name)
        return [] if value is None else list(np.ravel(value).tolist())

    def tensor(self, name: str | int = 0) -> Tensor | None:
        """An input; of a sequence, its first item."""
        return _first_tensor(self.inputs.get(self.position(name)))

    def shape(self, name: str | int = 0) -> Shape:
        tensor = self.tensor(name)
        return () if tensor is None else tensor.shape

    def rank(self, name: str | int = 0) -> int | None:
        tensor = self.tensor(name)
        return None if tensor is None else len(tensor.shape)

    @property
    def result(self) -> Tensor | None:
        return _first_tensor(self.outputs.get(0))

    @property
    def result_rank(self) -> int | None:
        return None if self.result is None else len(self.result.shape)

    @property
    def result_type(self) -> DType | None:
        return None if self.result is None else self.result.dtype

    @property
    def computes_nothing(self) -> bool:
        """Whether an empty input leaves its results without an element."""
        given, results = (
            [tensor.data.size for value in side.values() for tensor in _tensors(value)]
            for side in (self.inputs, self.outputs)
        )
        return not (given and all(given)) and bool(results) and not any(results)


def _tensors(value: Value) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def _first_tensor(value: Value) -> Tensor | None:
    return value if isinstance(value, Tensor) else next(iter(_tensors(value)), None)
