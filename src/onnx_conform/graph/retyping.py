"""Change one element type of a model to another, except where a schema does not allow that."""

import copy
from collections.abc import Callable, Collection, Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_conform.graph.nodes import spell_as_a_tensor
from onnx_conform.graph.storage import is_marked, store_like
from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType
from onnx_conform.values.size_operators import READ_SIZES
from onnx_conform.values.tensors import Tensor

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
SchemaOf = Callable[[onnx.NodeProto], onnx.defs.OpSchema | None]


def pinned(model: onnx.ModelProto, old: DType, new: Collection[DType], schema_of: SchemaOf) -> set[str]:
    """The values that a schema lets be `old` but none of `new`, such as indices, and those that they come from."""
    nodes = list(models.walk(model.graph.node))
    names = {name for node in nodes for name in _pinned_inputs(node, schema_of(node), old, new)}
    for node in reversed(nodes):
        if names & set(node.output) and node.op_type not in ("Cast", *READ_SIZES):
            names |= set(node.input) - {""}
    return names


def _pinned_inputs(
    node: onnx.NodeProto, schema: onnx.defs.OpSchema | None, old: DType, new: Collection[DType]
) -> Iterator[str]:
    if schema:
        parameters = schema.inputs
        for position, name in enumerate(node.input):
            allowed = parameters[min(position, len(parameters) - 1)].types
            if f"tensor({old.onnx_name})" in allowed and not any(f"tensor({x.onnx_name})" in allowed for x in new):
                yield name


def retyped(
    original: onnx.ModelProto, old: DType, new: DType, kept: set[str], convert: Callable[[Tensor], Tensor]
) -> onnx.ModelProto:
    """`convert` gives a constant's values in the new type. It works on the protobuf, since cases' bytes must stay."""

    def change_type(declared: onnx.TypeProto) -> None:
        if models.element_code(declared) == old.code:
            models.tensor_type(declared).elem_type = new.code

    def change_tensor(proto: onnx.TensorProto) -> None:
        if proto.data_type == old.code:
            changed = models.tensor_proto(proto.name, convert(models.tensor_of(proto)))
            if is_marked(proto):
                store_like(changed, proto)
            proto.CopyFrom(changed)

    model = copy.deepcopy(original)
    for graph in models.every_graph(model.graph):
        del graph.value_info[:]
        for info in (info for info in (*graph.input, *graph.output) if info.name not in kept):
            change_type(info.type)
        for constant in (constant for constant in graph.initializer if constant.name not in kept):
            change_tensor(constant)
        for node in (node for node in graph.node if kept.isdisjoint(node.output)):
            if old is dtypes.F32:
                _spell_out_float32(node)
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    change_tensor(attribute.t)
                elif attribute.HasField("sparse_tensor"):
                    change_tensor(attribute.sparse_tensor.values)
                elif attribute.HasField("tp"):
                    change_type(attribute.tp)
                elif attribute.name in _TYPE_ATTRIBUTES and attribute.i == old.code:
                    attribute.i = new.code
    return model


def _spell_out_float32(node: onnx.NodeProto) -> None:
    """Turn each attribute that implies float32 into a tensor, whose type can be changed."""
    if node.op_type == "ConstantOfShape" and not node.attribute:
        node.attribute.append(helper.make_attribute("value", numpy_helper.from_array(np.zeros(1, np.float32))))
    elif any(each.name in ("value_float", "value_floats") for each in node.attribute):
        spell_as_a_tensor(node)
