"""What a campaign has drawn, and how much of it the backend answered."""

from collections import Counter
from dataclasses import dataclass, field

from onnx_conform.cases.case import Case
from onnx_conform.values import models
from onnx_conform.values.checks import ADVISORY
from onnx_conform.values.dataflow import operator_pairs


@dataclass
class Coverage:
    graphs: Counter[str] = field(default_factory=Counter)  # by what became of them
    answered: int = 0  # with values, right or wrong. All below are of these
    binding: int = 0
    nodes: int = 0
    operators: set[str] = field(default_factory=set)
    pairs: set[tuple[str, str]] = field(default_factory=set)  # a producer and its consumer
    types: set[str] = field(default_factory=set)  # of inputs

    def note_answer(self, case: Case, types: set[str], binds: bool) -> None:
        nodes = list(models.every_node(case.model))
        functions = {function.name for function in models.functions_of(case.model).values()}
        self.answered += 1
        self.binding += binds and case.basis not in ADVISORY
        self.nodes += len(nodes)
        self.operators |= {node.op_type for node in nodes} - functions
        self.pairs |= operator_pairs(nodes)
        self.types |= types

    def add(self, other: "Coverage") -> None:
        self.graphs += other.graphs
        self.answered += other.answered
        self.binding += other.binding
        self.nodes += other.nodes
        self.operators |= other.operators
        self.pairs |= other.pairs
        self.types |= other.types
