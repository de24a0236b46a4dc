"""What a model computes and how, without names, annotations, the order of its nodes or the way tensors are stored."""

import hashlib
from collections import ChainMap
from collections.abc import Iterable
from functools import cache

import onnx

from onnx_conform.graph.nodes import constant_in
from onnx_conform.values import models
from onnx_conform.values.tensors import Tensor

_Scope = ChainMap[str, str]


def graph_digest(model: onnx.ModelProto) -> str:
    opset = models.default_opset(model) or 1
    functions = [
        _digest(each.domain, each.name, _body(each.node, each.input, each.output, ChainMap(), opset))
        for each in model.functions
    ]
    return _digest(opset, _graph(model.graph, ChainMap(), opset), sorted(functions))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _graph(graph: onnx.GraphProto, outer: _Scope, opset: int) -> str:
    scope = outer.new_child({tensor.name: _tensor(models.tensor_of(tensor)) for tensor in graph.initializer})
    inputs, outputs = ([info.name for info in side] for side in (models.fed_inputs(graph), graph.output))
    return _body(graph.node, inputs, outputs, scope, opset)


def _body(
    nodes: Iterable[onnx.NodeProto], inputs: Iterable[str], outputs: Iterable[str], scope: _Scope, opset: int
) -> str:
    """Each value is known by the way in which it is computed."""
    scope.update((name, _digest(len(scope.maps), at)) for at, name in enumerate(inputs))
    computing = []
    for node in nodes:
        if constant := constant_in(node):
            scope[node.output[0]] = _tensor(constant)
            continue
        domain = models.domain_of(node)
        attributes = {each.name: _attribute(each, scope, opset) for each in node.attribute}
        attributes = (_defaults(node.op_type, opset) if not domain else {}) | attributes
        read = [(at, scope.get(name)) for at, name in enumerate(node.input) if name]
        written = [at for at, name in enumerate(node.output) if name]
        computing.append(_digest(domain, node.op_type, sorted(attributes.items()), read, written))
        scope.update((node.output[at], _digest(computing[-1], at)) for at in written)
    return _digest(sorted(computing), [scope.get(name) for name in outputs])


def _tensor(tensor: Tensor) -> str:
    return _digest(tensor.dtype.name, tensor.shape, hashlib.sha256(tensor.to_bytes()).digest())


def _attribute(attribute: onnx.AttributeProto, scope: _Scope, opset: int) -> str:
    if attribute.ref_attr_name:
        return f"@{attribute.ref_attr_name}"
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.GraphProto):
        return _graph(value, scope, opset)
    return _tensor(models.tensor_of(value)) if isinstance(value, onnx.TensorProto) else repr(value)


@cache
def _defaults(op: str, opset: int) -> dict[str, str]:
    attributes = onnx.defs.get_schema(op, opset).attributes if onnx.defs.has(op, opset) else {}
    given = {name: about.default_value for name, about in attributes.items() if about.default_value.name}
    return {name: _attribute(default, ChainMap(), opset) for name, default in given.items()}
