"""Rewire single nodes by name, before they are in any graph."""

import copy
from collections.abc import Iterable, Mapping

from onnx import NodeProto

from onnx_conform.values import models


def reads(node: NodeProto) -> list[str]:
    """Its inputs, and all that the nodes of its subgraphs read."""
    return [name for each in models.walk([node]) for name in each.input if name]


def rewired(node: NodeProto, inputs: Iterable[str] | None = None, outputs: Iterable[str] | None = None) -> NodeProto:
    node = copy.copy(node)
    node.input[:] = list(node.input if inputs is None else inputs)
    node.output[:] = list(node.output if outputs is None else outputs)
    return node


def renamed(node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    node = rewired(node, outputs=[names.get(name, name) for name in node.output])
    for each in models.walk([node]):
        each.input[:] = [names.get(name, name) for name in each.input]
    return node
