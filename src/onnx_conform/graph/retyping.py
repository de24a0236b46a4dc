"""Change a model's float32 to a 16-bit type, except where a schema allows only float32."""

import copy
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_conform.bounds import formats
from onnx_conform.cases.case import CannotWrite
from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Tensor

_F32 = dtypes.F32.code
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def rounded(tensor: Tensor, half: DType, what: str) -> Tensor:
    numbers = tensor.numbers()
    with np.errstate(all="ignore"):
        result = formats.round_to(half, numbers)
    if np.any(lost := np.isinf(result) & np.isfinite(numbers)):
        raise CannotWrite(f"overflow: {what} holds {numbers[lost].flat[0]:g}, which is past the range of {half.name}")
    return formats.encode(half, result)


def fixed_at_float32(model: onnx.ModelProto) -> set[str]:
    """The values that a schema fixes at float32, and those from which they are computed."""
    nodes = list(models.walk(model.graph.node))
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    fixed = {name for node in nodes for name in _fixed_inputs(node, opsets.get(node.domain, 1))}
    for node in reversed(nodes):
        if fixed & set(node.output) and node.op_type not in ("Cast", "Shape", "Size"):
            fixed |= set(node.input) - {""}
    return fixed


def _fixed_inputs(node: onnx.NodeProto, opset: int) -> Iterator[str]:
    if not onnx.defs.has(node.op_type, opset, node.domain):
        raise CannotWrite(f"onnx has no schema for {node.op_type}")
    parameters = onnx.defs.get_schema(node.op_type, opset, node.domain).inputs
    for position, name in enumerate(node.input):
        allowed = parameters[min(position, len(parameters) - 1)].types
        if "tensor(float)" in allowed and not {"tensor(float16)", "tensor(bfloat16)"} & set(allowed):
            yield name


def retyped(model: onnx.ModelProto, half: DType, fixed: set[str], keep_float32: bool = False) -> onnx.ModelProto:
    """With `keep_float32`, constants are rounded but every type stays."""
    model = copy.deepcopy(model)
    _Retyping(half, fixed, keep_float32).graph(model.graph)
    return model


class _Retyping:
    def __init__(self, half: DType, fixed: set[str], keep_float32: bool) -> None:
        self.half, self.fixed = half, fixed
        self.to = dtypes.F32 if keep_float32 else half

    def graph(self, graph: onnx.GraphProto) -> None:
        del graph.value_info[:]
        for info in (*graph.input, *graph.output):
            if info.name not in self.fixed and models.element_code(info.type) == _F32:
                models.tensor_type(info.type).elem_type = self.to.code
        for constant in graph.initializer:
            if constant.name not in self.fixed:
                self.tensor(constant)
        for node in graph.node:
            if not self.fixed & set(node.output):
                self.node(node)
            for subgraph in models.subgraphs(node):
                self.graph(subgraph)

    def tensor(self, proto: onnx.TensorProto) -> None:
        if proto.data_type == _F32:
            narrow = rounded(models.tensor_of(proto), self.half, "a constant")
            proto.CopyFrom(models.tensor_proto(proto.name, formats.encode(self.to, narrow.numbers())))

    def node(self, node: onnx.NodeProto) -> None:
        if node.op_type == "ConstantOfShape" and not node.attribute:  # float32 by default
            node.attribute.append(helper.make_attribute("value", numpy_helper.from_array(np.zeros(1, np.float32))))
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.name in ("value_float", "value_floats"):
                value = numpy_helper.from_array(np.array(helper.get_attribute_value(attribute), np.float32))
                attribute.CopyFrom(helper.make_attribute("value", value))
            if attribute.HasField("t"):
                self.tensor(attribute.t)
            elif attribute.HasField("tp") and models.element_code(attribute.tp) == _F32:
                models.tensor_type(attribute.tp).elem_type = self.to.code
            elif attribute.name in _TYPE_ATTRIBUTES and attribute.i == _F32:
                attribute.i = self.to.code
