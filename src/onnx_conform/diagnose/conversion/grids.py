"""The numbers that a quantised tensor stands for. Schemas say where its scale is: `x` has `x_scale`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx

from onnx_conform.bounds import formats
from onnx_conform.graph.nodes import attributes_of
from onnx_conform.operators.plugins.loading import find
from onnx_conform.values import models
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, Shape


@dataclass(frozen=True)
class Grid:
    dtype: DType  # of the codes
    scale: Array  # it and the zero point broadcast to the tensor
    zero: Array

    @property
    def ends(self) -> tuple[Array, Array]:
        first, last = (self.numbers(np.asarray(code, np.float64)) for code in formats.extremes(self.dtype))
        return np.minimum(first, last), np.maximum(first, last)

    def numbers(self, codes: Array) -> Array:
        return np.asarray((codes - self.zero) * self.scale)

    def codes(self, numbers: Array) -> Array:
        return np.asarray(np.clip(np.nan_to_num(self._unclipped(numbers)), *formats.extremes(self.dtype)))

    def rounded(self, numbers: Array) -> Array:
        """Round to the nearest step, as if the range had no ends."""
        return self.numbers(self._unclipped(numbers))

    def _unclipped(self, numbers: Array) -> Array:
        steps = np.asarray(numbers / self.scale)
        return np.asarray((formats.to_grid(self.dtype, steps) if self.dtype.is_float else np.rint(steps)) + self.zero)

    def __str__(self) -> str:
        return f"scale {in_short(self.scale)} and zero point {in_short(self.zero, digits=5)}"


def in_short(numbers: Array, digits: int = 3) -> str:
    if not numbers.size:
        return "nothing"
    low, high = (f"{end + 0.0:.{digits}g}" for end in (numbers.min(), numbers.max()))
    return low if low == high else f"{low} to {high}"


def parameters_of(node: onnx.NodeProto) -> dict[str, str]:
    """The names of its inputs and outputs, by their names in the schema, in lower case."""
    operator = find(models.domain_of(node), node.op_type)
    if not (operator and operator.versions):
        return {}
    schema = operator.newest_schema
    pairs = (*zip(schema.inputs, node.input), *zip(schema.outputs, node.output))
    return {parameter.name.lower(): name for parameter, name in pairs if name}


def scale_and_zero(node: onnx.NodeProto, name: str) -> tuple[str | None, str | None]:
    """The names of those that the node has for this input or output."""
    parameters = parameters_of(node)
    role = next((role for role, given in parameters.items() if given == name), None)
    return parameters.get(f"{role}_scale"), parameters.get(f"{role}_zero_point")


def grid_at(
    node: onnx.NodeProto, dtype: DType, shape: Shape, scale: str, zero: str | None, read: Callable[[str], Array]
) -> Grid | None:
    """The grid of a tensor that has this scale and zero point. None if the scale does not fit the shape."""
    parts = [_spread(node, shape, x) for x in (read(scale), read(zero) if zero else np.zeros(()))]
    return None if parts[0] is None or parts[1] is None else Grid(dtype, parts[0], parts[1])


def _spread(node: onnx.NodeProto, shape: Shape, numbers: Array) -> Array | None:
    if numbers.size == 1:
        return numbers.reshape(())
    given = attributes_of(node)
    if models.quantiser_kind(models.operator_name(node)):
        axis = given.get("axis", 1)
    else:  # the weights of a convolution or a product, with a scale for each output channel
        axis = 0 if len(shape) > 2 or given.get("transB") else -1
    if not -len(shape) <= axis < len(shape):
        return None
    if (block := given.get("block_size")) and numbers.ndim == len(shape):
        return np.take(numbers, np.arange(shape[axis]) // block, axis)
    fitting = [size if at == axis % len(shape) else 1 for at, size in enumerate(shape)]
    return numbers.reshape(fitting) if numbers.size == shape[axis] else None
