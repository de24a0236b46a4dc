"""Which values a graph's nodes read and define, and what flows where."""

from collections.abc import Sequence

import onnx

from onnx_conform.values import models


def names_read(node: onnx.NodeProto) -> set[str]:
    """By the node, or inside its subgraphs."""
    inner = list(models.walk([node]))
    returned = {info.name for each in inner for body in models.subgraphs(each) for info in body.output}
    return {name for each in inner for name in each.input if name} | returned


def names_defined(graph: onnx.GraphProto) -> set[str]:
    """In the graph, or inside its subgraphs."""
    return {
        name
        for each in models.every_graph(graph)
        for name in (*(x.name for x in (*each.input, *each.initializer)), *(y for n in each.node for y in n.output))
        if name
    }


def varying_names(graph: onnx.GraphProto) -> set[str]:
    """Of the values that depend on a fed input."""
    varying = {info.name for info in models.fed_inputs(graph)}
    for node in graph.node:
        varying.update(node.output if names_read(node) & varying else ())
    return varying


def operator_pairs(nodes: Sequence[onnx.NodeProto]) -> frozenset[tuple[str, str]]:
    """Each producer and its consumer."""
    makers = {name: node.op_type for node in nodes for name in node.output if name}
    return frozenset((makers[name], node.op_type) for node in nodes for name in node.input if name in makers)
