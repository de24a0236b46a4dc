"""Where a file keeps its constants, and in what form."""

from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, helper

from onnx_conform.graph import storage
from onnx_conform.graph.declaring import list_initializers
from onnx_conform.graph.nodes import replace_nodes
from onnx_conform.patterns.habits.scopes import can_give
from onnx_conform.values import dtypes, models
from onnx_conform.values.node_types import TypedModel
from onnx_conform.values.tensors import Tensor, ceil_div, converted
from onnx_conform.values.versions import lowest_ir_version

LAST_OPSET_IN_IR_3 = 9  # of published models
_FIRST_IR_WITH_SPARSE = 6
_FIRST_OPSET_WITH_SPARSE, _FIRST_OPSET_WITH_NUMBERS = 11, 12
_SIZED_BY_FLOATS = ("Resize", "Upsample", "Range", "OneHot")
_PAGE = 4096


def initializers_as_inputs(model: ModelProto) -> None:
    """They are not fed. Half of them come before the real inputs, so that a position says nothing."""
    graph, real = model.graph, len(model.graph.input)
    list_initializers(graph)
    inputs = list(graph.input)
    graph.ClearField("input")
    graph.input.extend([*inputs[real::2], *inputs[:real], *inputs[real + 1 :: 2]])


def ir_version_3(model: ModelProto) -> None:
    """Lower the model to IR version 3, in which every initializer is an input too."""
    if (models.default_opset(model) or 1) <= LAST_OPSET_IN_IR_3:
        list_initializers(model.graph)
        if lowest_ir_version(TypedModel(model)) < models.FIRST_IR_WITH_PURE_CONSTANTS:
            model.ir_version = models.FIRST_IR_WITH_PURE_CONSTANTS - 1


def inputs_with_defaults(model: ModelProto) -> None:
    """Float inputs get an initializer of ones, and are still fed. A tool that folds it gives the wrong values."""
    graph = model.graph
    for info in models.fed_inputs(graph) if model.ir_version >= models.FIRST_IR_WITH_PURE_CONSTANTS else ():
        declared = info.type.tensor_type
        shape = [dim.dim_value for dim in declared.shape.dim]
        is_data = len(shape) > 1 and all(shape)  # which is no size, nor of a size that varies
        if is_data and dtypes.by_code(declared.elem_type) in dtypes.FLOATS and not models.has_fed_default(info):
            ones = converted(Tensor.from_numpy(np.ones(shape)), dtypes.by_code(declared.elem_type))
            assert ones
            models.give_default(graph, info.name, ones)


def _to_nodes(model: ModelProto, attribute_for: Callable[[str, TensorProto], AttributeProto | None]) -> None:
    """Initializers become Constant nodes, and those that there are take the same form."""
    opset = models.default_opset(model) or 1
    for graph in reversed(models.every_graph_of(model)):
        declared = {info.name for info in graph.input}
        movable = [x for x in graph.initializer if x.name not in declared and can_give("Constant", opset, x.data_type)]
        nodes = [helper.make_node("Constant", [], [x.name], value=x) for x in movable]
        for tensor in movable:
            graph.initializer.remove(tensor)
        replace_nodes(graph, [*nodes, *graph.node])
    for node, attribute in list(models.every_attribute(model)):
        if node and models.operator_name(node) == "Constant" and attribute.HasField("t"):
            attribute.CopyFrom(attribute_for(node.output[0], attribute.t) or attribute)


def constant_tensors(model: ModelProto) -> None:
    _to_nodes(model, lambda *_: None)


def constant_numbers(model: ModelProto) -> None:
    """Spell constants as `value_float`, `value_floats`, `value_int` and `value_ints`, where those can say it."""

    def as_numbers(_: str, tensor: TensorProto) -> AttributeProto | None:
        kind = {dtypes.F32.code: "float", dtypes.I64.code: "int"}.get(tensor.data_type)
        if not kind or len(tensor.dims) > 1 or 0 in tensor.dims:
            return None
        return helper.make_attribute(f"value_{kind}{'s' * len(tensor.dims)}", models.tensor_of(tensor).data.tolist())

    if (models.default_opset(model) or 1) >= _FIRST_OPSET_WITH_NUMBERS:
        _to_nodes(model, as_numbers)


def _weights(model: ModelProto) -> list[tuple[str, TensorProto]]:
    """The constants that decide no shape. onnx's inference reads the others, and only from inside the model."""
    nodes, functions = list(models.every_node(model)), models.functions_of(model)
    is_call = partial(models.called_function, functions=functions)
    sizing = {name for node in nodes if node.op_type in _SIZED_BY_FLOATS or is_call(node) for name in node.input}

    def is_weight(name: str, tensor: TensorProto) -> bool:
        dtype = dtypes.by_code(tensor.data_type)
        may_size = len(tensor.dims) < 2 and (dtype in (dtypes.I32, dtypes.I64) or name in sizing)
        return not may_size and dtype is not dtypes.STRING and 0 not in tensor.dims

    return [(name, tensor) for name, tensor in storage.named_constants(model) if is_weight(name, tensor)]


def _indices_for(tensor: TensorProto) -> storage.Indices:
    return "coordinates" if len(tensor.dims) % 2 == 0 else "flat"


def sparse_constants(model: ModelProto) -> None:
    """A Constant node's result is dense, however the node holds it."""
    weights = {name for name, tensor in _weights(model) if storage.can_be_sparse(tensor)}

    def as_sparse(name: str, tensor: TensorProto) -> AttributeProto | None:
        if name not in weights or not storage.can_be_sparse(tensor):
            return None
        return helper.make_attribute("sparse_value", storage.sparse_of(tensor, _indices_for(tensor)))

    if weights and (models.default_opset(model) or 1) >= _FIRST_OPSET_WITH_SPARSE:
        _to_nodes(model, as_sparse)


def sparse_initializers(model: ModelProto) -> None:
    weights = {name for name, _ in _weights(model)}
    for tensor in model.graph.initializer if model.ir_version >= _FIRST_IR_WITH_SPARSE else ():
        if tensor.name in weights and storage.can_be_sparse(tensor):
            storage.mark_sparse(tensor, _indices_for(tensor))


def typed_fields(model: ModelProto) -> None:
    """`float_data` and the like, in place of `raw_data`."""
    for tensor in models.every_tensor(model):
        storage.store_typed(tensor)


def external_data(model: ModelProto) -> None:
    """Store the weights in one file without gaps, as onnx does, but the last first."""
    offset = 0
    for _, tensor in reversed(_weights(model)):
        storage.mark_external(tensor, "model.onnx.data", offset)
        offset += storage.byte_size(tensor)


def aligned_external_data(model: ModelProto) -> None:
    """Each on a page of its own, as the spec recommends. None starts the file."""
    offset = _PAGE
    for _, tensor in _weights(model):
        storage.mark_external(tensor, "weights.bin", offset, has_checksum=True)
        offset += ceil_div(storage.byte_size(tensor), _PAGE) * _PAGE


def external_files(model: ModelProto) -> None:
    """A file for each, so without an offset or a length. Every other one is in a folder."""
    for at, (_, tensor) in enumerate(_weights(model)):
        storage.mark_external(tensor, f"weights/layer.{at}.weight" if at % 2 else f"onnx__MatMul_{at}")
