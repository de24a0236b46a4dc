"""Small edits to a graph, made in place."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx

from onnx_conform.values import models


def node_count(model: onnx.ModelProto) -> int:
    """With those of subgraphs and local functions."""
    return sum(1 for _ in every_node(model))


def every_node(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return models.walk([*model.graph.node, *(node for function in model.functions for node in function.node)])


def operator_pairs(nodes: Sequence[onnx.NodeProto]) -> frozenset[tuple[str, str]]:
    """Each producer and its consumer."""
    makers = {name: node.op_type for node in nodes for name in node.output if name}
    return frozenset((makers[name], node.op_type) for node in nodes for name in node.input if name in makers)


def names_read(node: onnx.NodeProto) -> set[str]:
    """By the node, or inside its subgraphs."""
    inner = list(models.walk([node]))
    returned = {info.name for each in inner for body in models.subgraphs(each) for info in body.output}
    return {name for each in inner for name in each.input if name} | returned


def varying_names(graph: onnx.GraphProto) -> set[str]:
    """Of the values that depend on a fed input."""
    varying = {info.name for info in models.fed_inputs(graph)}
    for node in graph.node:
        varying.update(node.output if names_read(node) & varying else ())
    return varying


def names_defined(graph: onnx.GraphProto) -> set[str]:
    """In the graph, or inside its subgraphs."""
    return {
        name
        for each in _graphs(graph)
        for name in (*(x.name for x in (*each.input, *each.initializer)), *(y for n in each.node for y in n.output))
        if name
    }


def _graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    return [graph, *(body for node in models.walk(graph.node) for body in models.subgraphs(node))]


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for each in _graphs(graph):
        for value in (*each.input, *each.output, *each.initializer, *each.value_info):
            value.name = names.get(value.name, value.name)
        for node in each.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]


def set_items(field: Any, items: Iterable[Any]) -> None:
    """Of a repeated field of messages, which may be its own."""
    copies = [type(item).FromString(item.SerializeToString()) for item in items]
    del field[:]
    field.extend(copies)


def set_outputs(graph: onnx.GraphProto, names: Iterable[str]) -> None:
    """A new one has no type yet."""
    declared = {info.name: info for info in graph.output}
    set_items(graph.output, [declared.get(name) or onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names)])


def prune(model: onnx.ModelProto) -> None:
    """Drop all that no output needs."""
    graph = model.graph
    needed, nodes = {info.name for info in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed |= names_read(node)
            nodes.append(node)
    set_items(graph.node, reversed(nodes))
    set_items(graph.input, [info for info in graph.input if info.name in needed])
    set_items(graph.initializer, [tensor for tensor in graph.initializer if tensor.name in needed])
    for _ in range(len(model.functions)):  # one that goes may be the only caller of another
        called = {(node.domain, node.op_type) for node in every_node(model)}
        set_items(model.functions, [each for each in model.functions if (each.domain, each.name) in called])
    domains = {*models.DEFAULT_DOMAINS, *(node.domain for node in every_node(model))}
    set_items(model.opset_import, [entry for entry in model.opset_import if entry.domain in domains])
