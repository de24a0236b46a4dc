"""Replace operators by the function bodies that onnx gives them, as a backend without kernels for them does."""

from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import onnx
from onnx import helper

from onnx_conform.oracle import nodes
from onnx_conform.values import models

Types = ChainMap[str, onnx.TypeProto]


class BrokenBody(Exception):
    """onnx builds no body for a node, or one that its own type and shape inference rejects."""


@cache
def body_opsets(op: str, opset: int) -> tuple[int, ...]:
    """The opsets for which the version of the operator that is in force at `opset` has a body written."""
    if not onnx.defs.has(op, opset):
        return ()
    return tuple(onnx.defs.get_schema(op, opset).all_function_opset_versions)  # type: ignore[attr-defined]


def opsets_to_expand_at(model: onnx.ModelProto) -> list[int]:
    """One for each set of bodies that a backend may take: Relu-14's only body, for one, is written in opset 18."""
    own = models.default_opset(model) or 1
    ops = {node.op_type for node in models.walk(model.graph.node) if not nodes.domain_of(node)}
    return [
        opset
        for opset in sorted({max(written, own) for op in ops for written in body_opsets(op, own)})
        if all(models.since_version(op, opset) == models.since_version(op, own) for op in ops)
    ]


def expanded(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """A copy at that opset, with bodies in place of operators at every depth. Raises `BrokenBody`."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    for entry in result.opset_import:
        if not nodes.domain_of(entry):
            entry.version = opset
    expansion = _Expansion(opset)
    while expansion.is_pending(result.graph.node):
        result = onnx.shape_inference.infer_shapes(result)
        expansion.expand(result.graph, ChainMap())
    return result


def require_well_typed(expansion: onnx.ModelProto) -> onnx.ModelProto:
    """With the types that inference finds. Raises `BrokenBody`."""
    try:
        return onnx.shape_inference.infer_shapes(expansion, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        raise BrokenBody(f"onnx's own function body fails its type check: {str(error).splitlines()[0]}") from None


@dataclass
class _Expansion:
    opset: int
    calls: int = 0

    def _written_for(self, node: onnx.NodeProto) -> int | None:
        written = () if nodes.domain_of(node) else body_opsets(node.op_type, self.opset)
        return max((opset for opset in written if opset <= self.opset), default=None)

    def is_pending(self, protos: Iterable[onnx.NodeProto]) -> bool:
        return any(map(self._written_for, models.walk(protos)))

    def expand(self, graph: onnx.GraphProto, outer: Types) -> None:
        """One level: the types inside a body are known only after the next inference."""
        constants = {x.name: helper.make_tensor_type_proto(x.data_type, x.dims) for x in graph.initializer}
        types = outer.new_child(constants | {x.name: x.type for x in (*graph.value_info, *graph.output, *graph.input)})
        replaced = []
        for node in graph.node:
            for subgraph in models.subgraphs(node):
                self.expand(subgraph, types)
            written = self._written_for(node)
            replaced += self._inlined(node, _body(node, self.opset, written, types)) if written else [node]
        graph.ClearField("node")
        graph.node.extend(replaced)

    def _inlined(self, call: onnx.NodeProto, body: onnx.FunctionProto) -> Iterable[onnx.NodeProto]:
        self.calls += 1
        names = dict.fromkeys(("", *body.input), "") | dict(zip(body.input, call.input))
        names |= {formal: actual for formal, actual in zip(body.output, call.output) if actual}
        own = set(_defined(body.node)) - names.keys()
        _rename(body.node, names | {name: f"{name}/{self.calls}" for name in own})
        return body.node


def _body(call: onnx.NodeProto, opset: int, written: int, types: Types) -> onnx.FunctionProto:
    schema = onnx.defs.get_schema(call.op_type, opset)
    if written in schema.function_opset_versions:
        raw = schema.get_function_with_opset_version(written)
    else:
        given = [types.get(name, onnx.TypeProto()).SerializeToString() for name in call.input]
        raw = schema.get_context_dependent_function_with_opset_version(written, call.SerializeToString(), given)
    body = onnx.FunctionProto.FromString(raw)
    if not body.node:
        raise BrokenBody(f"onnx builds no function body for this {call.op_type} node")
    body.attribute_proto.extend(about.default_value for about in schema.attributes.values() if about.default_value.name)
    return nodes.with_arguments(body, call)


def _defined(protos: Iterable[onnx.NodeProto]) -> Iterator[str]:
    for node in models.walk(protos):
        yield from node.output
        for graph in models.subgraphs(node):
            yield from (value.name for value in (*graph.input, *graph.initializer))


def _rename(protos: Iterable[onnx.NodeProto], names: dict[str, str]) -> None:
    for node in models.walk(protos):
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names[name] for name in node.output]
        for graph in models.subgraphs(node):
            for value in (*graph.input, *graph.initializer, *graph.value_info, *graph.output):
                value.name = names.get(value.name, value.name)
