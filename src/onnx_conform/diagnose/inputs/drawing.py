"""Values for a model's inputs, once their sizes are chosen."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from onnx_conform.bounds import formats
from onnx_conform.diagnose.inputs.feature_values import Column, is_fitted, map_keys, telling_values
from onnx_conform.diagnose.inputs.lengths import Lengths
from onnx_conform.diagnose.inputs.node_shapes import Known, rows_of
from onnx_conform.diagnose.inputs.signature import Parameter
from onnx_conform.support.caching import cached_property
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, Map, Shape, Tensor, Value, converted

_SETTINGS = 4  # so few elements are no data, but settings such as a scale


@dataclass
class Drawing:
    graph: onnx.GraphProto
    lengths: Lengths
    shapes: dict[str, Known | None]  # of the model's values
    _random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def values(self) -> list[Value]:
        return [self._value(parameter, parameter.type) for parameter in self.lengths.signature]

    @cached_property
    def _telling(self) -> dict[Column, list[Any]]:
        return telling_values(self.graph) if is_fitted(self.graph) else {}

    def _value(self, parameter: Parameter, declared: onnx.TypeProto) -> Value:
        if declared.HasField("optional_type"):
            return self._value(parameter, declared.optional_type.elem_type)
        if declared.HasField("sequence_type"):
            return [self._value(parameter, declared.sequence_type.elem_type) for _ in range(2)]
        name, tensor = parameter.name, self._tensor(parameter)
        if declared.HasField("map_type"):
            key_type = dtypes.by_code(declared.map_type.key_type)
            keys = [str(key) if key_type is dtypes.STRING else key for key in map_keys(self.graph, name)]
            return Map(Tensor(key_type, np.array(keys, key_type.storage)), tensor)
        return self._with_telling_values(name, tensor)

    def _with_telling_values(self, name: str, x: Tensor) -> Tensor:
        table = x.data.reshape(-1, x.shape[-1] if len(x.shape) > 1 else 1).copy() if x.data.size else x.data
        for (owner, at), values in self._telling.items():
            fitting = [each for each in values if owner == name and _can_hold(x.dtype, each)]
            if fitting and x.data.size:
                table[:, at] = np.array(fitting, object)[self._random.integers(0, len(fitting), len(table))]
        return Tensor(x.dtype, table.reshape(x.shape))

    def _tensor(self, parameter: Parameter) -> Tensor:
        dtype, shape = parameter.dtype, self.lengths.shape_of(parameter)
        if dtype is dtypes.STRING:
            return Tensor.from_numpy(self._random.choice(["a", "the", "model", "Input"], shape))
        tensor = converted(Tensor.from_numpy(self._numbers(parameter, shape)), dtype)
        if tensor is None:
            raise ValueError(f"the input {parameter.name!r}, of type {dtype.name}, cannot be drawn")
        return tensor

    def _numbers(self, parameter: Parameter, shape: Shape) -> Array:
        dtype, is_setting = parameter.dtype, math.prod(shape) <= _SETTINGS
        if (agreed := self.lengths.numbers(parameter)) is not None:
            return np.array(agreed, np.int64, order="C")
        if dtype.is_float:
            return self._random.uniform(0.5, 1, shape) if is_setting else self._random.standard_normal(shape)
        if rows := self._rows_looked_up(parameter):
            return self._random.integers(0, min(rows, 2 ** (dtype.bits - 1)), shape)
        if dtype in (dtypes.U8, dtypes.I8):
            return self._random.integers(0, 256, shape) - (128 if dtype is dtypes.I8 else 0)
        return np.full(shape, dtype.is_integer) if is_setting else self._random.integers(0, 2, shape)

    def _rows_looked_up(self, parameter: Parameter) -> int | None:
        """The number of rows in the smallest table that the input indexes."""
        rows = (
            rows_of(lookup, node, [self.shapes.get(name) for name in node.input])
            for node, position, operator in parameter.readers
            for lookup in operator.lookups
            if lookup.indices == position
        )
        return min(filter(None, rows), default=None)


def _can_hold(dtype: DType, value: Any) -> bool:
    if isinstance(value, str) or dtype is dtypes.STRING:
        return isinstance(value, str) and dtype is dtypes.STRING
    if not dtype.is_native or dtype is dtypes.BOOL:
        return False
    low, high = formats.extremes(dtype)
    return bool(low <= value <= high) or (dtype.is_float and math.isnan(value))
