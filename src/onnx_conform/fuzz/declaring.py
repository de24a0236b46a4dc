"""The types that a growing graph declares for its values, and the limits on their size."""

import math
from functools import lru_cache

import onnx
from onnx import helper

from onnx_conform.bounds.val import Item, Val
from onnx_conform.graph.declaring import declared_type
from onnx_conform.operators.drawing import MOST_RANK, DoesNotFit
from onnx_conform.oracle.evaluate import to_value
from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType
from onnx_conform.values.needs import kinds_in
from onnx_conform.values.tensors import Shape, Tensor, Value, leaves

MOST_ELEMENTS = 1200  # in a tensor. Up to here numpy's time is mostly in its calls
_MOST_IN_FLOAT64 = 64  # which the oracle works out in mpmath, one at a time


@lru_cache(maxsize=4096)
def _tensor_type(dtype: DType, shape: Shape) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(dtype.code, shape)


def type_of(value: Value, dtype: DType, is_optional: bool) -> onnx.TypeProto:
    declared = _tensor_type(dtype, value.shape) if isinstance(value, Tensor) else declared_type("", [value], dtype)
    return helper.make_optional_type_proto(declared) if is_optional else declared


def types_by_signature(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, types: dict[str, onnx.TypeProto]
) -> dict[str, onnx.TypeProto]:
    """Half of ai.onnx.ml has no inference. Those outputs are float32, or of the input's type."""
    own = models.element_code(types[node.input[0]])
    codes = [own if each.type_str == schema.inputs[0].type_str else dtypes.F32.code for each in schema.outputs]
    return {name: helper.make_tensor_type_proto(code, None) for name, code in zip(node.output, codes)}


def is_small(dtype: DType, sizes: list[int] | Shape) -> bool:
    most = _MOST_IN_FLOAT64 if dtype is dtypes.F64 else MOST_ELEMENTS
    return len(sizes) <= MOST_RANK and math.prod(max(size, 1) for size in sizes) <= most


def agreed_type(item: Item, dtype: DType, inferred: onnx.TypeProto) -> onnx.TypeProto:
    """With the oracle's shape, where onnx infers no other."""
    if not (isinstance(item, Val) and inferred.HasField("tensor_type")):
        value = to_value(item)
        if not all(is_small(dtype, x.shape) for x in leaves(value)):
            raise DoesNotFit
        if "map_type" in kinds_in(inferred):
            return inferred
        return type_of(value, dtype, inferred.HasField("optional_type"))
    declared = _tensor_type(dtype, item.shape)
    if declared != inferred:
        dims = inferred.tensor_type.shape.dim
        if inferred.tensor_type.HasField("shape") and len(dims) != item.ndim:
            raise DoesNotFit
        if any(dim.HasField("dim_value") and dim.dim_value != size for dim, size in zip(dims, item.shape)):
            raise DoesNotFit
    if item.dtype is not dtype or not is_small(dtype, item.shape):
        raise DoesNotFit
    return declared
