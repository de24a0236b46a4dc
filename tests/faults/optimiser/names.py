"""The names that a node's subgraphs read and define, and copies of nodes under other names."""

import copy
from collections.abc import Iterable, Iterator, Mapping

import onnx

from onnx_conform.values import models


def defined_in(graph: onnx.GraphProto) -> set[str]:
    return {x.name for x in (*graph.input, *graph.initializer)} | made_by(graph.node)


def made_by(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    return {name for node in nodes for name in node.output if name}


def graphs_within(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (graph for inner in models.walk([node]) for graph in models.subgraphs(inner))


def captured_by(node: onnx.NodeProto) -> set[str]:
    """The outer values that its subgraphs read."""
    captured: set[str] = set()
    for graph in models.subgraphs(node):
        read = {name for inner in graph.node for name in (*inner.input, *captured_by(inner))}
        captured |= (read | {output.name for output in graph.output}) - defined_in(graph)
    return captured


def renamed(node: onnx.NodeProto, names: Mapping[str, str], in_subgraphs: bool = True) -> onnx.NodeProto:
    node = copy.deepcopy(node)
    _rename(node, names, in_subgraphs)
    return node


def _rename(node: onnx.NodeProto, names: Mapping[str, str], in_subgraphs: bool) -> None:
    node.input[:] = [names.get(name, name) for name in node.input]
    node.output[:] = [names.get(name, name) for name in node.output]
    for graph in models.subgraphs(node) if in_subgraphs else ():
        visible = {name: names[name] for name in names.keys() - defined_in(graph)}
        for inner in graph.node:
            _rename(inner, visible, in_subgraphs)
        for output in graph.output:
            output.name = visible.get(output.name, output.name)
