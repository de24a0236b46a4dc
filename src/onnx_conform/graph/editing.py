"""Small edits to a graph, made in place."""

from collections.abc import Iterable, Mapping
from typing import Any

import onnx

from onnx_conform.values import models
from onnx_conform.values.dataflow import names_read


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for each in models.every_graph(graph):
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
        called = {(node.domain, node.op_type) for node in models.every_node(model)}
        set_items(model.functions, [each for each in model.functions if (each.domain, each.name) in called])
    domains = {*models.DEFAULT_DOMAINS, *(node.domain for node in models.every_node(model))}
    set_items(model.opset_import, [entry for entry in model.opset_import if entry.domain in domains])
