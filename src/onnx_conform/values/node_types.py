"""The type of every value in a model, in subgraphs and local functions too."""

import copy
from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from functools import lru_cache

import onnx
from onnx import inliner

from onnx_conform.support import limits
from onnx_conform.support.caching import cached_property
from onnx_conform.support.unchanging import unchanging
from onnx_conform.values import models

_LATER = " (later)"  # after the name of a call, it hides the call from the inliner
Types = MutableMapping[str, onnx.TypeProto]


@unchanging
class TypedNode:
    proto: onnx.NodeProto
    scope: Types

    def type_of(self, name: str) -> onnx.TypeProto | None:
        """The value's type, or None where onnx cannot infer it."""
        return self.scope.get(name)


@dataclass
class TypedModel:
    original: onnx.ModelProto

    @cached_property
    def graph(self) -> onnx.GraphProto:
        """The graph with local functions inlined, and with all that inference finds."""
        model = self.original
        try:
            model = inlined(model)
            made = {name for node in models.walk(model.graph.node[:]) for name in node.output[:]}
            is_all_declared = made <= {info.name for info in model.graph.output[:]}
            return model.graph if is_all_declared else onnx.shape_inference.infer_shapes(model).graph
        except Exception:  # its own, and whatever its C++ throws. What the model declares is still known
            return model.graph

    @cached_property
    def nodes(self) -> list[TypedNode]:
        return list(_typed_nodes(self.graph, {}))

    @property
    def types(self) -> Iterator[onnx.TypeProto]:
        for graph in models.every_graph(self.graph):
            yield from declared_types(graph).values()
        for attribute in (attribute for node in self.nodes for attribute in node.proto.attribute):
            if attribute.HasField("t"):
                yield _type_of_constant(attribute.t)


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with the bodies of local functions in place of their calls."""
    return inliner.inline_local_functions(_with_defaults_spelt_out(model)) if model.functions else model


def inlined_with_calls(original: onnx.ModelProto) -> tuple[onnx.ModelProto, list[onnx.NodeProto]]:
    """One level at a time, so that each call is seen with the names that its values end up with. Functions stay."""
    functions, model, calls = models.functions_of(original), original, list[onnx.NodeProto]()
    for _ in range(limits.FUNCTION_DEPTH):
        found = [copy.deepcopy(x) for x in models.walk(model.graph.node) if models.called_function(x, functions)]
        if all(call in calls[-len(found) :] for call in found):  # none, or only those that onnx cannot inline
            return model, calls
        calls += found
        model = _with_defaults_spelt_out(model)
        for node in models.walk(node for function in model.functions for node in function.node):
            node.op_type += _LATER if models.called_function(node, functions) else ""
        model = inliner.inline_local_functions(model)
        for node in models.walk(model.graph.node):
            node.op_type = node.op_type.removesuffix(_LATER)
        model.ClearField("functions")
        model.functions.extend(original.functions)
    raise ValueError(f"functions call each other past the limit of {limits.FUNCTION_DEPTH} levels")


def _with_defaults_spelt_out(original: onnx.ModelProto) -> onnx.ModelProto:
    """onnx's inliner drops an attribute that a call leaves to its default."""
    model = copy.deepcopy(original)
    functions = models.functions_of(model)
    for node in models.every_node(model):
        if function := models.called_function(node, functions):
            given = {attribute.name for attribute in node.attribute}
            node.attribute.extend(default for default in function.attribute_proto if default.name not in given)
    return model


def _typed_nodes(graph: onnx.GraphProto, outer: Types) -> Iterator[TypedNode]:
    scope: Types = ChainMap(declared_types(graph), outer) if outer else declared_types(graph)
    for node in graph.node[:]:
        yield TypedNode(node, scope)
        for body in models.subgraphs(node):
            yield from _typed_nodes(body, scope)


def declared_types(graph: onnx.GraphProto) -> dict[str, onnx.TypeProto]:
    constants = graph.initializer[:] + [sparse.values for sparse in graph.sparse_initializer[:]]
    infos = graph.value_info[:] + graph.output[:] + graph.input[:]
    return {constant.name: _type_of_constant(constant) for constant in constants} | {
        info.name: info.type for info in infos if info.type.WhichOneof("value")
    }


def _type_of_constant(constant: onnx.TensorProto) -> onnx.TypeProto:
    return shared_tensor_type(constant.data_type, tuple(constant.dims[:]))


@lru_cache(maxsize=4096)
def shared_tensor_type(code: int, shape: tuple[int | str | None, ...]) -> onnx.TypeProto:
    """Change only copies."""
    return onnx.helper.make_tensor_type_proto(code, shape)
