"""A graph with its true values: the main graph, or the first run of a subgraph. No piece spans two."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import onnx

from onnx_conform.diagnose.subject import is_constant
from onnx_conform.diagnose.true_values import Dependence, TrueValues
from onnx_conform.oracle.nodes import name_of
from onnx_conform.support.text import one_line
from onnx_conform.values.dataflow import operands_of

READ_ONLY_THE_SHAPE = ("Shape", "Size")
QUANTISERS = ("QuantizeLinear", "DequantizeLinear")


@dataclass(eq=False)
class Region:
    graph: onnx.GraphProto
    values: TrueValues
    holder: "tuple[Region, int] | None" = None  # the node whose subgraph it is
    unjudged: dict[int, str] = field(default_factory=dict)  # by node, why it has no piece
    random: set[int] = field(default_factory=set)

    @cached_property
    def nodes(self) -> list[onnx.NodeProto]:
        return [node for node in self.graph.node if not is_constant(node)]

    @cached_property
    def operands(self) -> list[list[str]]:
        """Of each node, with what its subgraphs take from outside."""
        return [operands_of(node) for node in self.nodes]

    @cached_property
    def makers(self) -> dict[str, int]:
        return {name: at for at, node in enumerate(self.nodes) for name in node.output if name}

    @cached_property
    def readers(self) -> dict[str, list[int]]:
        """Of a value's elements, not just of its shape."""
        readers = defaultdict(list)
        for at, names in enumerate(self.operands):
            for name in names if self.nodes[at].op_type not in READ_ONLY_THE_SHAPE else ():
                readers[name].append(at)
        return readers

    @cached_property
    def outputs(self) -> set[str]:
        return {info.name for info in self.graph.output}

    def dequantisers(self, at: int) -> set[int]:
        """Of a node's weights. They go wherever it goes: with float weights, it would meet other rewrites."""
        weights = (name for name in self.operands[at] if self.values.origins.get(name) is Dependence.WEIGHTS)
        makers = (self.makers[name] for name in weights if name in self.makers)
        return {maker for maker in makers if self.nodes[maker].op_type == "DequantizeLinear"}

    def name(self, at: int) -> str:
        return one_line(name_of(self.nodes[at]))

    def describe(self, at: int) -> str:
        inside = f", inside {self.holder[0].name(self.holder[1])}" if self.holder else ""
        return f"{self.name(at)} ({one_line(self.nodes[at].op_type)}{inside})"

    def position(self, at: int) -> tuple[int, ...]:
        """In the model. That of a node begins that of each node inside it."""
        return (*self.holder[0].position(self.holder[1]), at) if self.holder else (at,)


class Piece(NamedTuple):
    """Some nodes of one region, by their positions, which are in order."""

    region: int
    nodes: tuple[int, ...]
