"""Facts about an ONNX model."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx

from onnx_conform.support import limits, op_names
from onnx_conform.support.errors import PastLimit
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Tensor

DEFAULT_DOMAINS = ("", "ai.onnx")
ML_DOMAIN = "ai.onnx.ml"
CONTRIB_DOMAIN = op_names.CONTRIB_DOMAIN
CONTRIB_IN_DEFAULT_DOMAIN = ("SimplifiedLayerNormalization",)  # onnxruntime's own, which onnx's checker rejects
CONTRIB_BEFORE_OPSET = {"LayerNormalization": 17}  # its optimiser writes these, where the standard lacks them yet
_ELSEWHERE = "onnx_conform.unknown"
QUANTISERS = ("QuantizeLinear", "DequantizeLinear")
FIRST_IR_WITH_PURE_CONSTANTS = 4  # before it, every initializer must be an input too
_FED_DEFAULT = "It has an initializer, and is fed another value."  # the doc string that marks such an input
CHECKER_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)  # of a full check
Functions = Mapping[tuple[str, str, str], onnx.FunctionProto]  # by domain, name and overload


def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from walk(graph.node)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    found = []
    for attribute in node.attribute[:]:  # protobuf makes a list of a field faster than it iterates over one
        if attribute.HasField("g"):
            found.append(attribute.g)
        if attribute.graphs:
            found += attribute.graphs
    return found


def every_node(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """The model's nodes, with those of subgraphs and local functions."""
    nodes = model.graph.node[:]
    for function in model.functions[:]:
        nodes += function.node
    return walk(nodes)


def node_count(model: onnx.ModelProto) -> int:
    return sum(1 for _ in every_node(model))


def every_graph(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """The graph and all that are nested in it."""
    return [graph, *(body for node in walk(graph.node[:]) for body in subgraphs(node))]


def every_graph_of(model: onnx.ModelProto) -> list[onnx.GraphProto]:
    """The model's graphs, with those that are nested in its local functions."""
    return [model.graph, *(body for node in every_node(model) for body in subgraphs(node))]


def every_declaration(model: onnx.ModelProto) -> Iterator[onnx.ValueInfoProto]:
    """The declaration of each input, output and inner value, at any depth."""
    for graph in every_graph_of(model):
        yield from (*graph.input, *graph.output, *graph.value_info)
    for function in model.functions:
        yield from function.value_info


def every_attribute(model: onnx.ModelProto) -> Iterator[tuple[onnx.NodeProto | None, onnx.AttributeProto]]:
    """Each with its node. The defaults of local functions have none."""
    yield from ((node, each) for node in every_node(model) for each in node.attribute)
    yield from ((None, each) for function in model.functions for each in function.attribute_proto)


def every_tensor(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """That the model holds, as an initializer or in an attribute, at any depth."""
    for graph in every_graph_of(model):
        yield from graph.initializer[:]
    for attribute in [each for node in every_node(model) for each in node.attribute[:]]:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors[:]


def check(model: onnx.ModelProto, is_full: bool = True) -> None:
    """Run onnx's checker, but allow what onnxruntime has in the default domain. It raises one of `CHECKER_ERRORS`."""
    onnx.checker.check_model(with_onnxruntimes_apart(model), full_check=is_full)


def with_onnxruntimes_apart(model: onnx.ModelProto) -> onnx.ModelProto:
    opset = default_opset(model) or 1
    own = {*CONTRIB_IN_DEFAULT_DOMAIN, *(op for op, first in CONTRIB_BEFORE_OPSET.items() if opset < first)}
    return with_operators_apart(model, own.__contains__)


def with_operators_apart(original: onnx.ModelProto, is_foreign: Callable[[str], bool]) -> onnx.ModelProto:
    """The model with these operators of the default domain in another, where the checker leaves them alone."""

    def foreign_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
        return [node for node in every_node(model) if not domain_of(node) and is_foreign(node.op_type)]

    if not foreign_nodes(original):
        return original
    model = copy.deepcopy(original)
    for node in foreign_nodes(model):
        node.domain = _ELSEWHERE
    for owner in (model, *model.functions):
        owner.opset_import.add(domain=_ELSEWHERE, version=1)
    return model


def require_distinct_node_names(model: onnx.ModelProto) -> None:
    """The IR spec asks for it in each graph, and onnxruntime insists, but onnx's checker does not look."""
    for body in (*every_graph_of(model), *model.functions[:]):
        names = [node.name for node in body.node[:] if node.name]
        if len(set(names)) < len(names):
            ((name, count),) = Counter(names).most_common(1)
            raise onnx.checker.ValidationError(f"{count} nodes of one graph have the name {name!r}")


def domain_of(proto: Any) -> str:
    return "" if proto.domain in DEFAULT_DOMAINS else str(proto.domain)


def functions_of(model: onnx.ModelProto) -> Functions:
    return {(domain_of(function), function.name, function.overload): function for function in model.functions[:]}


def called_function(node: onnx.NodeProto, functions: Functions) -> onnx.FunctionProto | None:
    return functions.get((domain_of(node), node.op_type, node.overload)) if functions else None


def operator_name(node: onnx.NodeProto, functions: Functions | None = None) -> str:
    """The full name of the node's operator. A call of one of these local functions has the function's bare name."""
    is_call = functions and called_function(node, functions)
    return node.op_type if is_call else op_names.full_name(node.domain, node.op_type)


def is_standard(node: onnx.NodeProto) -> bool:
    """Whether it is in one of onnx's own domains, and not one of those that onnxruntime has put there."""
    return operator_name(node) == node.op_type and node.op_type not in CONTRIB_IN_DEFAULT_DOMAIN


def operators(model: onnx.ModelProto) -> list[str]:
    functions = functions_of(model)
    return sorted({operator_name(node, functions) for node in every_node(model)})


def quantiser_kind(name: str) -> str | None:
    """Which of `QUANTISERS` the operator of this full name is, or is onnxruntime's form of."""
    return op if (op := name.removeprefix(f"{CONTRIB_DOMAIN}.")) in QUANTISERS else None


def default_opset(model: onnx.ModelProto) -> int | None:
    for entry in model.opset_import:
        if entry.domain in DEFAULT_DOMAINS:
            return entry.version
    return None


def lowest_opset(model: onnx.ModelProto) -> int | None:
    """The lowest default-domain opset at which every node still has the schema that it has now."""
    opset = default_opset(model)
    if opset is None or model.functions:
        return opset
    lowest = 1
    for node in walk(model.graph.node[:]):
        # An operator from outside the standard may expand to default-domain ones that we cannot see.
        if node.domain != ML_DOMAIN:
            lowest = max(lowest, since_version(node.op_type, opset) if node.domain in DEFAULT_DOMAINS else opset)
    return lowest


@cache
def since_version(op_type: str, opset: int) -> int:
    if opset > onnx.defs.onnx_opset_version() or not onnx.defs.has(op_type, opset):
        return opset
    return onnx.defs.get_schema(op_type, opset).since_version


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs that get a value, in graph order: those that need one, and those marked by `give_default`."""
    initialised = {tensor.name for tensor in graph.initializer[:]}
    return [value for value in graph.input[:] if value.name not in initialised or has_fed_default(value)]


def give_default(graph: onnx.GraphProto, name: str, default: Tensor) -> None:
    """The input gets an initializer, and is fed all the same."""
    graph.initializer.append(tensor_proto(name, default))
    mark_as_fed(graph, {name})


def mark_as_fed(graph: onnx.GraphProto, names: Container[str]) -> None:
    """Mark as fed those of these inputs that have an initializer."""
    initialised = {tensor.name for tensor in graph.initializer}
    for info in graph.input:
        if info.name in names and info.name in initialised:
            info.doc_string = _FED_DEFAULT


def has_fed_default(info: onnx.ValueInfoProto) -> bool:
    return info.doc_string == _FED_DEFAULT


def fed_defaults(graph: onnx.GraphProto) -> set[str]:
    """The names of the inputs that have an initializer, and are fed."""
    marked = {info.name for info in graph.input[:] if has_fed_default(info)}
    return marked and marked & {x.name for x in graph.initializer}


def tensor_proto(name: str, tensor: Tensor) -> onnx.TensorProto:
    proto = onnx.TensorProto(name=name, data_type=tensor.dtype.code, dims=tensor.shape)
    if tensor.dtype is dtypes.STRING:
        proto.string_data.extend(text.encode("utf-8", "surrogateescape") for text in tensor.data.flat)
    else:
        proto.raw_data = tensor.to_bytes()
    return proto


def set_external(proto: onnx.TensorProto, entries: Mapping[str, str]) -> None:
    proto.ClearField("raw_data")
    proto.ClearField("external_data")
    proto.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        proto.external_data.add(key=key, value=value)


def tensor_of(proto: onnx.TensorProto) -> Tensor:
    return Tensor.from_numpy(onnx.numpy_helper.to_array(proto))


def dense_of(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    """The dense tensor, with all bits clear in the elements that the sparse one does not list."""
    listed, places, shape = tensor_of(sparse.values), tensor_of(sparse.indices).data, tuple(sparse.dims)
    if math.prod(shape) > limits.ORACLE_ELEMENTS:
        raise PastLimit(f"a sparse tensor of the shape {list(shape)} is past {limits.ORACLE_ELEMENTS} elements")
    dense = np.full(shape, "" if listed.dtype is dtypes.STRING else 0, listed.data.dtype)
    dense[tuple(places.T) if places.ndim == 2 else np.unravel_index(places, shape)] = listed.data
    return tensor_proto(sparse.values.name, Tensor(listed.dtype, dense))


def initializers(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    """The graph's initializers, with the sparse ones as dense tensors."""
    return [*graph.initializer[:], *map(dense_of, graph.sparse_initializer[:])]


def tensor_type(declared: onnx.TypeProto) -> onnx.TypeProto.Tensor:
    """The type of a tensor, or of the tensors in a sequence or optional, or of a map's values."""
    if declared.HasField("tensor_type"):
        return declared.tensor_type
    if declared.HasField("map_type"):
        return tensor_type(declared.map_type.value_type)
    if declared.HasField("optional_type"):
        return tensor_type(declared.optional_type.elem_type)
    if declared.HasField("sequence_type"):
        return tensor_type(declared.sequence_type.elem_type)
    return declared.tensor_type


def element_code(declared: onnx.TypeProto) -> int:
    return tensor_type(declared).elem_type


def has_float32(graph: onnx.GraphProto) -> bool:
    return any(element_code(info.type) == dtypes.F32.code for info in graph.input[:] + graph.output[:])
