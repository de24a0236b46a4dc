"""One attempt of a rule at one node: what the rule may ask, and the edit that it builds.

A named guard, `m.need(condition, "name")`, is skipped by the fault of that name; `m.has_flaw("name")` selects a
mishandled detail. Any question without an answer, such as the shape of a value of unknown rank, ends the attempt.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx
from onnx import helper

from faults.backend import NEWEST
from faults.families.sound_steps import float_info, numpy_type
from faults.optimiser import names
from faults.optimiser.graph import Graph, Shape, Step
from onnx_conform.values.tensors import Array

Nodes: TypeAlias = list[onnx.NodeProto]
T = TypeVar("T")
FLOATS = ("float16", "bfloat16", "float32", "float64")


class NoMatch(Exception):
    pass


def fits(small: Shape, large: Shape) -> bool:
    """Whether broadcasting with `small` is sure to leave `large` as it is."""
    return len(small) <= len(large) and all(a in (1, b) for a, b in zip(small[::-1], large[::-1]))


class Match:
    def __init__(self, graph: Graph, root: Step, flaw: str | None) -> None:
        self.graph, self.root, self._flaw = graph, root, flaw
        self._absorbed: set[Step] = set()
        self._written: dict[str, Array] = {}
        self._aliases: dict[str, str] = {}
        self._names_made = 0

    def has_flaw(self, flaw: str) -> bool:
        return flaw == self._flaw

    def need(self, condition: Any, guard: str = "") -> None:
        if not condition and not self.has_flaw(guard):
            raise NoMatch

    def known(self, fact: T | None) -> T:
        if fact is None:
            raise NoMatch
        return fact

    def is_made_by(self, name: str, ops: str) -> bool:
        return name in self.graph.producers and self.graph.producers[name].op in ops.split()

    def producer(self, name: str, ops: str) -> Step:
        """It stays in the graph."""
        self.need(self.is_made_by(name, ops) and self.graph.producers[name].y == name)
        return self.graph.producers[name]

    def absorb(self, name: str, ops: str) -> Step:
        """The producer, which the edit removes."""
        self._absorbed.add(step := self.producer(name, ops))
        return step

    def absorb_operand(self, step: Step, ops: str) -> tuple[Step, str]:
        """The producer of either operand, and the other operand."""
        self.need(len(step.inputs) == 2)
        made, other = step.inputs if self.is_made_by(step.x, ops) else step.inputs[::-1]
        return self.absorb(made, ops), other

    def with_constant(self, step: Step) -> tuple[str, Array]:
        """Two operands, of which the constant comes second unless their order does not matter."""
        self.need(len(step.inputs) == 2)
        x, constant = step.inputs
        if constant not in self.graph.constants:
            self.need(step.op in ("Add", "Mul", "Min", "Max"), "operand-order")
            x, constant = constant, x
        return x, self.constant(constant)

    def constant(self, name: str) -> Array:
        return self.known(self.graph.constants.get(name))

    def number(self, constant: Array, beside: str) -> float:
        """The one element of a constant that leaves the shape of the other operand as it is."""
        self.need(constant.size == 1 or (constant.size and self.has_flaw("vector-as-scalar")))
        self.need(constant.ndim == 0 or constant.ndim <= self.rank(beside), "constant-adds-rank")
        return float(constant.flat[0])

    def integers(self, step: Step, attribute: str, position: int) -> list[int] | None:
        """What was an attribute in early opsets and is a constant input in later ones. None if it is left out."""
        if step.input(position):
            return self.constant(step.inputs[position]).ravel().tolist()
        return None if step[attribute] is None else list(step[attribute])

    def axes(self, axes: Sequence[int], rank: int) -> list[int]:
        self.need(all(-rank <= axis < rank for axis in axes))
        return [axis % rank for axis in axes]

    def shape(self, name: str) -> Shape:
        if name in self.graph.constants:
            return self.graph.constants[name].shape
        declared = self.known(self.graph.source.types.get(name))
        self.need(declared.HasField("shape"))
        return tuple(
            size.dim_value if size.HasField("dim_value") else size.dim_param or f"{name}[{axis}]"
            for axis, size in enumerate(declared.shape.dim)
        )

    def rank(self, name: str) -> int:
        return len(self.shape(name))

    def dtype(self, name: str) -> np.dtype[Any]:
        if name in self.graph.constants:
            return self.graph.constants[name].dtype
        return numpy_type(self.known(self.known(self.graph.source.types.get(name)).elem_type or None))

    def is_float(self, name: str) -> bool:
        return self.dtype(name).name in FLOATS

    def fresh(self) -> str:
        self._names_made += 1
        return f"optimised/{self.graph.edits}/{self._names_made}"

    def new_constant(self, value: Any, dtype: Any = np.int64, name: str = "") -> str:
        name = name or self.fresh()
        self._written[name] = np.asarray(value, dtype)
        return name

    def folded(self, numbers: Array, like: str, replaces: str = "") -> str:
        """A constant worked out in float64. A careful optimiser gives up where it would overflow or lose digits."""
        if self.is_float(like):
            info, size = float_info(self.dtype(like)), np.abs(numbers)
            self.need(np.all((size <= float(info.max)) & ((size >= float(info.smallest_normal)) | (size == 0))))
        return self.new_constant(numbers, self.dtype(like), replaces if self.has_flaw("edits-shared-constant") else "")

    def node(self, op: str, inputs: Sequence[str], output: str = "", **attributes: Any) -> onnx.NodeProto:
        return helper.make_node(op, inputs, [output or self.root.y], domain=NEWEST, **attributes)

    def like(self, step: Step, inputs: Sequence[str], output: str = "", **changes: Any) -> onnx.NodeProto:
        """The same version of the operator, with its attributes. A change to None removes one."""
        node = helper.make_node(step.op, inputs, [output or self.root.y], domain=step.proto.domain, **changes)
        node.attribute.extend(given for given in step.proto.attribute if given.name not in changes)
        return node

    def bypass(self, x: str) -> Nodes:
        """The root's readers read `x`. An output has to keep its name, so it gets a copy."""
        y, outputs = self.root.y, self.graph.source.outputs
        if y in outputs:
            can_be_renamed = x in self.graph.producers and x not in outputs
            if can_be_renamed or not self.has_flaw("links-input-to-output"):
                return [self.node("Identity", [x])]
        inner_graphs = (graph for step in self.graph.steps for graph in names.graphs_within(step.proto))
        self.need(y not in self.graph.captured or all(x not in names.defined_in(graph) for graph in inner_graphs))
        self._aliases[y] = x
        return []

    def applied(self, replacement: Nodes) -> Graph:
        """The graph with these nodes in place of the root, and without the absorbed ones."""
        graph, source = self.graph, self.graph.source
        for name in (name for step in self._absorbed for name in step.outputs if name):
            self.need(name not in self._aliases.values() and all(name not in node.input for node in replacement))
            self.need(name not in source.outputs, "inner-is-output")
            self.need(graph.readers[name] <= {self.root, *self._absorbed}, "inner-read-twice")
            self.need(name not in graph.captured, "inner-read-in-subgraph")
        steps: list[Step] = []
        for step in graph.steps:
            if step is self.root:
                steps += [Step(node, source.opsets) for node in replacement]
            elif step not in self._absorbed:
                steps.append(self._rewired(step))
        return Graph(source, steps, graph.written | self._written, graph.edits + 1)

    def _rewired(self, step: Step) -> Step:
        if self._aliases.keys().isdisjoint((*step.inputs, *step.captured)):
            return step
        return Step(names.renamed(step.proto, self._aliases, not self.has_flaw("skips-subgraphs")), step.opsets)
