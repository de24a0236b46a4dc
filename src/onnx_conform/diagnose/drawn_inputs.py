"""Inputs that suit a model, guessed from its declarations and from what reads them."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from onnx_conform.bounds import formats
from onnx_conform.diagnose.feature_values import Column, map_keys, telling_values
from onnx_conform.operators import OPERATORS
from onnx_conform.suite.records import check_shape
from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType
from onnx_conform.values.node_types import declared_types
from onnx_conform.values.tensors import Array, Map, Shape, Tensor, Value, converted

_LENGTH, _PAST, _IMAGE, _COLOURS, _SAMPLES = 16, 4, 224, 3, 16_000
_EXAMPLES = 64  # for a model of ai.onnx.ml, where each takes one path through a tree
_SETTINGS = 4  # so few elements are no data, but settings such as a scale
# The positions of a table and of its indices.
_LOOKUPS = {op: [(0, 1)] for op in models.LOOKUPS} | {"com.microsoft.EmbedLayerNormalization": [(2, 0), (4, 1)]}
_KEEP_INDICES = ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


@dataclass
class DrawnInputs:
    graph: onnx.GraphProto
    sizes: dict[str, int] = field(default_factory=dict)  # those that the model left open
    _random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def values(self) -> list[Value]:
        inputs = models.fed_inputs(self.graph)
        self.sizes |= _implied_sizes(self.graph)
        shapes = [self._shape(info) for info in inputs]  # all first, since one input may hold another's length
        return [self._value(info.name, info.type, shape) for info, shape in zip(inputs, shapes)]

    def _shape(self, info: onnx.ValueInfoProto) -> Shape:
        declared = models.tensor_type(info.type)
        if info.type.HasField("map_type"):
            return (len(map_keys(self.graph, info.name)),)
        if not (declared.elem_type and declared.HasField("shape")):
            raise ValueError(f"the input {info.name!r} has no declared type and rank, so it cannot be drawn")
        shape: list[int] = []
        for axis, dimension in enumerate(declared.shape.dim):
            if dimension.HasField("dim_value") and dimension.dim_value >= 0:
                shape.append(dimension.dim_value)
            else:
                name = dimension.dim_param if dimension.dim_param.strip("?") else f"{info.name}[{axis}]"
                usual = _usual_size(shape, len(declared.shape.dim), declared.elem_type)
                shape.append(self._size(name, _EXAMPLES if self._is_fitted and not axis else usual))
        check_shape(dtypes.by_code(declared.elem_type), tuple(shape))
        return tuple(shape)

    @cached_property
    def _is_fitted(self) -> bool:
        return any(node.domain == models.ML_DOMAIN for node in self.graph.node)

    @cached_property
    def _telling(self) -> dict[Column, list[Any]]:
        return telling_values(self.graph) if self._is_fitted else {}

    def _size(self, name: str, usual: int) -> int:
        if name.isdecimal():
            return int(name)
        if "+" in name:
            return sum(self._size(term.strip(), _LENGTH) for term in name.split("+"))
        return self.sizes.setdefault(name, self._size_by_name(name.lower()) or usual)

    def _size_by_name(self, name: str) -> int | None:
        """After the names that exporters of transformers give."""
        if "[" in name:  # we made it up, for an axis that has none
            return None
        names = [size.dim_param for info in self.graph.input for size in models.tensor_type(info.type).shape.dim]
        length = 1 if any(each.endswith("+ 1") for each in names) else _LENGTH  # a decoder's single step
        total = length + _PAST if any("past" in each for each in names) else length
        sizes = {
            "batch": _EXAMPLES if self._is_fitted else 1,
            "past": _PAST,
            "total": total,
            "seq": length,
            "sample": _SAMPLES,
        }
        return next((size for word, size in sizes.items() if word in name), None)

    def _value(self, name: str, declared: onnx.TypeProto, shape: Shape) -> Value:
        if declared.HasField("optional_type"):
            return self._value(name, declared.optional_type.elem_type, shape)
        if declared.HasField("sequence_type"):
            return [self._value(name, declared.sequence_type.elem_type, shape) for _ in range(2)]
        tensor = self._tensor(name, dtypes.by_code(models.element_code(declared)), shape)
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

    def _tensor(self, name: str, dtype: DType, shape: Shape) -> Tensor:
        if dtype is dtypes.STRING:
            return Tensor.from_numpy(self._random.choice(["a", "the", "model", "Input"], shape))
        tensor = converted(Tensor.from_numpy(self._numbers(name, dtype, shape)), dtype)
        if tensor is None:
            raise ValueError(f"the input {name!r}, of type {dtype.name}, cannot be drawn")
        return tensor

    def _numbers(self, name: str, dtype: DType, shape: Shape) -> Array:
        is_setting, words = math.prod(shape) <= _SETTINGS, name.lower()
        if "mask" in words:
            return np.ones(shape)
        if dtype.is_float:
            return self._random.uniform(0.5, 1, shape) if is_setting else self._random.standard_normal(shape)
        if "len" in words and dtype.is_integer:
            return np.full(shape, max(self.sizes.values(), default=1))
        if "position" in words and shape:
            return np.broadcast_to(np.arange(shape[-1]), shape)
        if rows := _rows_looked_up(self.graph, name):
            return self._random.integers(0, min(rows, 2 ** (dtype.bits - 1)), shape)
        if dtype in (dtypes.U8, dtypes.I8):
            return self._random.integers(0, 256, shape) - (128 if dtype is dtypes.I8 else 0)
        return np.full(shape, dtype.is_integer) if is_setting else self._random.integers(0, 2, shape)


def _can_hold(dtype: DType, value: Any) -> bool:
    if isinstance(value, str) or dtype is dtypes.STRING:
        return isinstance(value, str) and dtype is dtypes.STRING
    if not dtype.is_native or dtype is dtypes.BOOL:
        return False
    low, high = formats.extremes(dtype)
    return bool(low <= value <= high) or (dtype.is_float and math.isnan(value))


def _usual_size(before: list[int], rank: int, element_code: int) -> int:
    if not before:
        return 1 if rank > 1 or dtypes.by_code(element_code).is_integer else _LENGTH
    if rank == 4 and len(before) == 1:
        return _COLOURS
    return _IMAGE if rank == 4 and before[1] <= _COLOURS + 1 else _LENGTH


def _implied_sizes(graph: onnx.GraphProto) -> dict[str, int]:
    """By their symbolic names, those that an operator works out from its other inputs."""
    types, found = declared_types(graph), dict[str, int]()
    for node in graph.node:
        operator = OPERATORS.get((models.domain_of(node), node.op_type))
        if not (operator and operator.implied_sizes):
            continue
        dims = {
            at: list(types.get(name, onnx.TypeProto()).tensor_type.shape.dim)
            for at, name in enumerate(node.input)
            if name
        }
        sizes = {at: [dim.dim_value or None for dim in each] for at, each in dims.items()}
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        with suppress(KeyError, TypeError):  # the node is invalid, which the oracle will say
            for at, axis, size in operator.implied_sizes(attributes, sizes):
                found |= {dim.dim_param: size for dim in dims.get(at, [])[axis : axis + 1] if dim.dim_param}
    return found


def _rows_looked_up(graph: onnx.GraphProto, name: str) -> int | None:
    """Of the smallest table that the input indexes."""
    shapes = {name: declared.tensor_type.shape.dim for name, declared in declared_types(graph).items()}
    rows = {name: dims[0].dim_value for name, dims in shapes.items() if dims and dims[0].dim_value}
    indices, found = {name}, []
    for node in models.walk(graph.node):
        op = models.operator_name(node)
        if op in _KEEP_INDICES and node.input[0] in indices:
            indices.update(node.output)
        elif (models.quantiser_kind(op) or op) in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in rows:
            rows[node.output[0]] = rows[node.input[0]]
        for table, ids in _LOOKUPS.get(op, ()):
            if len(node.input) > max(table, ids) and node.input[table] in rows and node.input[ids] in indices:
                found.append(rows[node.input[table]])
    return min(found, default=None)
