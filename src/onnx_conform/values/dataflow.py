"""Which values a graph's nodes read and define, and what flows where."""

import copy
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from onnx_conform.values import models


def names_read(node: onnx.NodeProto) -> set[str]:
    """The names that the node reads, or that are read inside its subgraphs."""
    inner = list(models.walk([node]))
    returned = {info.name for each in inner for body in models.subgraphs(each) for info in body.output}
    return {name for each in inner for name in each.input if name} | returned


def names_defined(graph: onnx.GraphProto) -> set[str]:
    """The names that the graph defines, or that are defined inside its subgraphs."""
    return {
        name
        for each in models.every_graph(graph)
        for name in (*(x.name for x in (*each.input, *each.initializer)), *(y for n in each.node for y in n.output))
        if name
    }


def varying_names(graph: onnx.GraphProto) -> set[str]:
    """The names of the values that depend on a fed input."""
    varying = {info.name for info in models.fed_inputs(graph)}
    for node in graph.node:
        varying.update(node.output if names_read(node) & varying else ())
    return varying


def operator_pairs(nodes: Sequence[onnx.NodeProto], functions: models.Functions) -> frozenset[tuple[str, str]]:
    """Each producer and its consumer."""
    named = [(models.operator_name(node, functions), node) for node in nodes]
    makers = {name: op for op, node in named for name in node.output if name}
    return frozenset((makers[name], op) for op, node in named for name in node.input if name in makers)


def sort_nodes(graph: onnx.GraphProto) -> None:
    """Sort the nodes topologically, in subgraphs too. A graph that is in order stays as it is."""
    for each in reversed(models.every_graph(graph)):
        makers = {name: at for at, node in enumerate(each.node) for name in node.output if name}
        needs = {at: [makers[x] for x in operands_of(node) if x in makers] for at, node in enumerate(each.node)}
        if any(maker >= at for at, own in needs.items() for maker in own):
            try:
                nodes = [copy.deepcopy(each.node[at]) for at in TopologicalSorter(needs).static_order()]
            except CycleError as cycle:
                raise ValueError(f"{each.node[cycle.args[1][0]].output[0]!r} is computed from itself") from None
            each.ClearField("node")
            each.node.extend(nodes)


def operands_of(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, and what its subgraphs take from outside."""
    names = [name for name in node.input if name]
    if bodies := list(models.subgraphs(node)):
        names += sorted(names_read(node).difference(*map(names_defined, bodies)))
    return list(dict.fromkeys(names))
