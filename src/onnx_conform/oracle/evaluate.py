"""Run a graph through the operators' oracles."""

from collections import ChainMap
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from onnx_conform.bounds import formats, rules
from onnx_conform.bounds.val import Item, Val
from onnx_conform.operators import OPERATORS
from onnx_conform.operators.node import Doubt, Node
from onnx_conform.operators.schemas import known_versions
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import models
from onnx_conform.values.tensors import Tensor, Value

Scope = ChainMap[str, Item]


@dataclass
class Evaluation:
    opset: int
    outputs: list[Item] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    rules_used: dict[str, rules.Rule] = field(default_factory=dict)
    rests_on_policy: bool = False

    def run_graph(self, graph: onnx.GraphProto, inputs: list[Item], outer: Scope) -> list[Item]:
        scope = outer.new_child({tensor.name: _constant(tensor) for tensor in graph.initializer})
        scope.update(zip((value.name for value in models.fed_inputs(graph)), inputs, strict=True))
        for proto in graph.node:
            results = self._run_node(proto, scope)
            scope.update((name, result) for name, result in zip(proto.output, results) if name)
        return [scope[output.name] for output in graph.output]

    def _run_node(self, proto: onnx.NodeProto, scope: Scope) -> tuple[Item, ...]:
        operator = OPERATORS[proto.op_type]
        version, attributes = version_and_attributes(proto, self.opset)

        def run_subgraph(graph: onnx.GraphProto, inputs: list[Item]) -> list[Item]:
            return [_stored(output, node) for output in self.run_graph(graph, inputs, scope)]

        node = Node(proto.op_type, version, attributes, len(proto.output), self.doubts, run_subgraph)
        inputs = [_stored(scope[name], node) if name else None for name in proto.input]
        self.rules_used[proto.op_type] = operator.rule
        self._note_special_values(node, operator.rule, inputs)
        results = operator.oracle(node, *inputs)
        results = results if isinstance(results, tuple) else (results,)
        return tuple(_in_range(result, node, operator.rule) for result in results[: node.outputs])

    def _note_special_values(self, node: Node, rule: rules.Rule, inputs: list[Item]) -> None:
        for x in inputs:
            if isinstance(x, Val) and x.dtype.is_float and rule is not rules.BITS:
                found = {rules.NAN: np.isnan(x.floats), rules.INF: np.isinf(x.floats)}
                if x.dtype.bits >= 16 and x.error is None:  # a computed one has flushing in its bound
                    found[rules.SUBNORMAL] = formats.is_subnormal(x.dtype, x.floats)
                for special in (special for special, mask in found.items() if mask.any()):
                    node.silent(f"what {special} inputs give", special not in rule.specified)
                    self.rests_on_policy |= rule.by_policy


def evaluate(model: onnx.ModelProto, inputs: list[Value]) -> Evaluation:
    require_known(model)
    evaluation = Evaluation(models.default_opset(model) or 1)
    with np.errstate(all="ignore"):
        evaluation.outputs = evaluation.run_graph(model.graph, [to_item(value) for value in inputs], ChainMap())
    return evaluation


def require_known(model: onnx.ModelProto) -> None:
    opset = models.default_opset(model) or 1
    for node in models.walk(model.graph.node):
        known = node.domain in models.DEFAULT_DOMAINS and node.op_type in OPERATORS
        if not known or not onnx.defs.has(node.op_type, opset):
            raise Unsupported(f"the oracle does not know the operator: '{node.op_type}'")
        if (version := models.since_version(node.op_type, opset)) not in known_versions(node.op_type):
            raise Unsupported(f"the oracle does not know this version of the operator: '{node.op_type}({version})'")


def to_item(value: Value) -> Item:
    if isinstance(value, list):
        return [to_item(item) for item in value]
    return None if value is None else Val.from_tensor(value)


def to_value(item: Item) -> Value:
    if isinstance(item, list):
        return [to_value(inner) for inner in item]
    with np.errstate(all="ignore"):
        return None if item is None else item.to_tensor()


def _stored(item: Item, node: Node) -> Item:
    if not isinstance(item, Val):
        return item
    node.random(item.is_sample)
    if item.ends and not item.dtype.is_float:
        node.near_threshold(True)
        return Val(item.dtype, item.data)
    return item.rounded()


def _in_range(item: Item, node: Node, rule: rules.Rule) -> Item:
    if isinstance(item, Val) and item.dtype.is_integer and item.size:
        low, high = formats.integer_range(item.dtype)
        if item.data.min() < low or item.data.max() > high:
            node.silent("what an integer overflow gives")
            return Val(item.dtype, formats.wrap(item.dtype, item.data))
    elif isinstance(item, Val) and item.dtype.is_float and rules.NAN not in rule.specified:
        node.silent("when the result is NaN", np.isnan(item.floats))
    return item


def _constant(tensor: onnx.TensorProto) -> Val:
    return Val.from_tensor(Tensor.from_numpy(numpy_helper.to_array(tensor)))


def version_and_attributes(node: onnx.NodeProto, opset: int) -> tuple[int, dict[str, Any]]:
    """The attributes include the schema's defaults."""
    version, defaults = _schema_facts(node.op_type, opset)
    return version, defaults | {attribute.name: _attribute(attribute) for attribute in node.attribute}


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [text.decode() for text in value]
    if attribute.type == attribute.TENSOR:
        return _constant(value)
    return value.decode() if attribute.type == attribute.STRING else value


@cache
def _schema_facts(op_type: str, opset: int) -> tuple[int, dict[str, Any]]:
    schema = onnx.defs.get_schema(op_type, opset)
    defaults = {name: about.default_value for name, about in schema.attributes.items()}
    return schema.since_version, {name: _attribute(value) for name, value in defaults.items() if value.name}
