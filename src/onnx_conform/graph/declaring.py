"""Declare the types of a graph's inputs and outputs from their values."""

from collections.abc import Container, Iterator, Sequence
from functools import cache
from itertools import count

import onnx
from onnx import helper

from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Map, Tensor, Value, leaves


@cache
def ir_version_for(opset: int, domain: str = "") -> int:
    return max(
        models.FIRST_IR_WITH_PURE_CONSTANTS, helper.find_min_ir_version_for([helper.make_opsetid(domain, opset)])
    )


def declared_type(name: str, values: list[Value], dtype: DType) -> onnx.TypeProto:
    """A type that all the values fit: a dimension that differs among them is symbolic."""
    if isinstance(first := values[0], Tensor) and len(values) == 1:
        return helper.make_tensor_type_proto(first.dtype.code, first.shape)
    if isinstance(first, Map):
        return _map_type(first.keys.dtype, first.values.dtype)
    if maps := [item for value in values if isinstance(value, list) for item in value if isinstance(item, Map)]:
        return helper.make_sequence_type_proto(declared_type(name, [maps[0]], dtype))
    tensors = [tensor for value in values for tensor in leaves(value)]
    shapes = {tensor.shape for tensor in tensors}
    is_sequence = any(isinstance(value, list) for value in values)
    shape: list[int | str | None] | None = None if is_sequence else []
    if len({len(shape) for shape in shapes}) == 1:
        shape = [
            sizes[0] if len(set(sizes)) == 1 else None if is_sequence else f"{name}_{axis}"
            for axis, sizes in enumerate(zip(*shapes))
        ]
    declared = helper.make_tensor_type_proto((tensors[0].dtype if tensors else dtype).code, shape)
    return helper.make_sequence_type_proto(declared) if is_sequence else declared


def _map_type(keys: DType, values: DType) -> onnx.TypeProto:
    return helper.make_map_type_proto(keys.code, helper.make_tensor_type_proto(values.code, []))


def declare(info: onnx.ValueInfoProto, value: Value) -> None:
    """Make the declaration fit the value.

    What the value cannot tell stays as it is declared: a dimension without a size, that it is optional, and the
    type of an empty container. A fault may depend on any of these.
    """
    declared = info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type
    if declared.WhichOneof("value") and not leaves(value):
        return
    fitting = declared_type(info.name, [value], dtypes.F32)
    old, new = (models.tensor_type(each) for each in (declared, fitting))
    if declared.HasField("sequence_type") and not old.HasField("shape"):
        new.ClearField("shape")
    elif len(old.shape.dim) == len(new.shape.dim):
        for before, after in zip(old.shape.dim, new.shape.dim):
            if not before.HasField("dim_value"):
                after.CopyFrom(before)
    declared.CopyFrom(fitting)


def contradicts(declared: onnx.TypeProto, shape: Sequence[int | None]) -> bool:
    """Whether a tensor's declared or inferred type has another rank, or another size. None is a size that varies."""
    if not declared.tensor_type.HasField("shape"):
        return False
    dims = declared.tensor_type.shape.dim[:]
    return len(dims) != len(shape) or any(
        dim.HasField("dim_value") and dim.dim_value != size for dim, size in zip(dims, shape)
    )


def forget_sizes(info: onnx.ValueInfoProto) -> None:
    """Leave its rank and its named dimensions, but no fixed size."""
    for dim in models.tensor_type(info.type).shape.dim:
        dim.ClearField("dim_value")


def dimension_names(model: onnx.ModelProto) -> set[str]:
    return {dim.dim_param for x in models.every_declaration(model) for dim in models.tensor_type(x.type).shape.dim}


def new_dimension_names(model: onnx.ModelProto, stem: str) -> Iterator[str]:
    taken = dimension_names(model)
    return (name for number in count() if (name := f"{stem}{number}") not in taken)


def with_inferred_subgraphs(model: onnx.ModelProto) -> onnx.ModelProto:
    """Importers need the types of a subgraph's outputs. Inference also refuses most invalid models, and quickly."""
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    for graph in models.every_graph(inferred.graph):
        graph.ClearField("value_info")
        for info in graph.output[:]:
            for dim in info.type.tensor_type.shape.dim[:]:
                dim.ClearField("dim_param")
    inferred.graph.value_info.extend(model.graph.value_info)
    return inferred


def describe_values(model: onnx.ModelProto) -> None:
    """Each graph gets the `value_info` that onnx infers for its nodes' results, in place of what it had."""
    graphs = models.every_graph(model.graph)
    for graph in graphs:
        graph.ClearField("value_info")
    for graph, inferred in zip(graphs, models.every_graph(onnx.shape_inference.infer_shapes(model).graph)):
        results = {name for node in graph.node for name in node.output} - {info.name for info in graph.output}
        graph.value_info.extend(x for x in inferred.value_info if x.name in results and models.element_code(x.type))


def describe_like(model: onnx.ModelProto, original: onnx.ModelProto) -> None:
    """An edited model gets `value_info` where the original has it: true of the new values, and as vague as before."""
    before = {info.name: info for graph in models.every_graph(original.graph) for info in graph.value_info}
    if not before:
        return
    describe_values(model)
    taken = dimension_names(model)
    for graph in models.every_graph(model.graph):
        kept = [info for info in (*graph.value_info, *undeclared_constants(graph)) if info.name in before]
        for info in kept:
            _blur(models.tensor_type(info.type), models.tensor_type(before[info.name].type), taken)
        graph.ClearField("value_info")
        graph.value_info.extend(kept)


def _blur(new: onnx.TypeProto.Tensor, old: onnx.TypeProto.Tensor, taken: set[str]) -> None:
    """A size's old name is used once at most, since two that were equal may no longer be."""
    if new.HasField("shape") and not old.HasField("shape"):
        new.ClearField("shape")
    for now, was in zip(new.shape.dim, old.shape.dim):
        if now.HasField("dim_value") and not was.HasField("dim_value"):
            now.Clear()
            if was.dim_param and was.dim_param not in taken:
                now.dim_param = was.dim_param
                taken.add(was.dim_param)


def _declaration_of(constant: onnx.TensorProto) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(constant.name, constant.data_type, constant.dims)


def undeclared_constants(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """A declaration for each initializer that is neither an input nor an output."""
    declared = {info.name for info in (*graph.input, *graph.output)}
    return [_declaration_of(x) for x in graph.initializer if x.name not in declared]


def list_initializers(graph: onnx.GraphProto, names: Container[str] | None = None) -> None:
    """Make these initializers, or all, inputs too."""
    listed = {info.name for info in graph.input}
    wanted = (x for x in graph.initializer if x.name not in listed and (names is None or x.name in names))
    graph.input.extend(map(_declaration_of, wanted))
