"""A graph with its true values: the main graph, or the first run of a subgraph. No piece spans two."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx

from onnx_conform.diagnose.subject import is_constant
from onnx_conform.diagnose.true_values import TrueValues
from onnx_conform.operators.declare import Operator
from onnx_conform.operators.plugins.loading import find
from onnx_conform.oracle.nodes import name_of
from onnx_conform.support.caching import cached_property
from onnx_conform.support.text import one_line
from onnx_conform.values.checks import Doubt
from onnx_conform.values.dataflow import operands_of
from onnx_conform.values.models import QUANTISERS, domain_of, operator_name, quantiser_kind
from onnx_conform.values.size_operators import READ_SIZES


@dataclass(eq=False)
class Region:
    graph: onnx.GraphProto
    values: TrueValues
    holder: "tuple[Region, int] | None" = None  # the node whose subgraph it is
    unjudged: dict[int, str] = field(default_factory=dict)  # by node, why it has no piece
    random: set[int] = field(default_factory=set)
    doubts: dict[int, Doubt] = field(default_factory=dict)  # by node, why these inputs may be no fit ones for it
    off_spec: dict[int, str] = field(default_factory=dict)  # by node, a form that the spec does not allow
    refusals: dict[int, str] = field(default_factory=dict)  # by node, why a backend may raise at any stage
    body: "tuple[Region, tuple[int, ...]] | None" = None  # if it is one call of a local function: the inlined nodes

    @cached_property
    def nodes(self) -> list[onnx.NodeProto]:
        return [node for node in self.graph.node if not is_constant(node)]

    @cached_property
    def operands(self) -> list[list[str]]:
        """The names that each node reads, with what its subgraphs take from outside."""
        return [operands_of(node) for node in self.nodes]

    @cached_property
    def makers(self) -> dict[str, int]:
        return {name: at for at, node in enumerate(self.nodes) for name in node.output if name}

    @cached_property
    def readers(self) -> dict[str, list[int]]:
        """For each value, the nodes that read its elements and not just its shape."""
        readers = defaultdict(list)
        for at, names in enumerate(self.operands):
            for name in names if self.op(at) not in READ_SIZES else ():
                readers[name].append(at)
        return readers

    @cached_property
    def outputs(self) -> set[str]:
        return {info.name for info in self.graph.output}

    def quantisers(self, at: int) -> set[int]:
        """The pairs around a node that computes on quantised values.

        They go wherever it goes: with a float at any side, it would meet rewrites that the model never does.
        """
        if quantiser_kind(self.op(at)):
            return set()
        quantise, dequantise = QUANTISERS
        before = self._of_kind(dequantise, map(self.makers.get, self.operands[at]))
        before |= self._of_kind(quantise, (self.makers.get(self.operands[each][0]) for each in before))
        after = self._of_kind(quantise, self.readers_of(at) if before else ())
        return before | after | self._of_kind(dequantise, (x for each in after for x in self.readers_of(each)))

    def with_quantisers(self, nodes: Collection[int]) -> set[int]:
        return set(nodes).union(*map(self.quantisers, nodes))

    def readers_of(self, at: int) -> set[int]:
        return {reader for name in self.nodes[at].output for reader in self.readers[name]}

    def behind(self, names: Iterable[str], follows: Callable[[str], bool]) -> set[int]:
        """The nodes that these values are computed by, going back only through the values that it `follows`."""
        found, waiting = set[int](), list(names)
        while waiting:
            if (at := self.makers.get(name := waiting.pop())) is not None and at not in found and follows(name):
                found.add(at)
                waiting += self.operands[at]
        return found

    def body_of(self, call: onnx.NodeProto) -> tuple[int, ...]:
        """The nodes that were inlined in place of a call."""
        return tuple(sorted(self.behind(call.output, lambda name: name not in call.input)))

    def _of_kind(self, op: str, nodes: Iterable[int | None]) -> set[int]:
        return {at for at in nodes if at is not None and quantiser_kind(self.op(at)) == op}

    def note_doubt(self, at: int, doubt: Doubt) -> None:
        if at not in self.doubts or doubt.basis == "undefined":
            self.doubts[at] = doubt

    def op(self, at: int) -> str:
        """The operator's full name, or the bare one of the local function that it calls."""
        return self.nodes[at].op_type if self.body else operator_name(self.nodes[at])

    def operator(self, at: int) -> Operator | None:
        return None if self.body else find(domain_of(self.nodes[at]), self.nodes[at].op_type)

    def name(self, at: int) -> str:
        return one_line(name_of(self.nodes[at]))

    def describe(self, at: int) -> str:
        inside = f", inside {self.holder[0].name(self.holder[1])}" if self.holder else ""
        return f"{self.name(at)} ({one_line(self.op(at))}{inside})"

    def position(self, at: int) -> tuple[int, ...]:
        """The node's path in the model. It is a prefix of the path of each node inside it."""
        if self.body:
            return self.body[0].position(self.body[1][-1])
        return (*self.holder[0].position(self.holder[1]), at) if self.holder else (at,)


class Piece(NamedTuple):
    """Some nodes of one region, by their positions, which are in order."""

    region: int
    nodes: tuple[int, ...]


def regions_of_calls(calls: Iterable[onnx.NodeProto], regions: list[Region]) -> list[Region]:
    """A backend may have a kernel for a local function, so each call is a region too. The smallest come first."""
    makers = defaultdict[str, list[Region]](list)
    for region in regions:
        for name in region.makers:
            makers[name].append(region)
    found = []
    for call in calls:
        outputs = [onnx.ValueInfoProto(name=name) for name in call.output if name]
        for region in dict.fromkeys(region for info in outputs for region in makers[info.name]):
            own = Region(onnx.GraphProto(node=[call], output=outputs), region.values, region.holder)
            body = region.body_of(call)
            if body and all(name in region.values for name in (*own.operands[0], *own.outputs)):
                own.body, own.random = (region, body), {0} if region.random.intersection(body) else set()
                found.append((len(body), own))
    return [own for _, own in sorted(found, key=lambda pair: pair[0])]
