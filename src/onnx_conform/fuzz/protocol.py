"""What a campaign and its fuzzers tell each other."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onnx_conform.cases.case import Case
from onnx_conform.fuzz.feedback import Observations
from onnx_conform.fuzz.search_space import SearchSpace
from onnx_conform.fuzz.store import Store
from onnx_conform.fuzz.triage import Known, Verdict
from onnx_conform.results.records import Result
from onnx_conform.run.session import Session
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.values import models
from onnx_conform.values.checks import ADVISORY
from onnx_conform.values.dataflow import operator_pairs


@dataclass(frozen=True)
class Setup:
    session: Session
    space: SearchSpace
    store: Store
    held: list[CaseFiles]
    keeps_results: bool


@dataclass
class Request:
    case_ids: Sequence[str] = ()
    untriaged: Path | None = None  # a failure that an earlier campaign did not triage
    deadline: float = float("inf")
    updates: list[Observations] = field(default_factory=list)  # those that this fuzzer has not had
    known: Known = field(default_factory=dict)


@dataclass
class Triaged:
    result: Result  # of the case as it was drawn
    verdict: Verdict
    noted_in: Path | None = None


@dataclass
class Coverage:
    """What was drawn, and how much of it the backend answered."""

    graphs: Counter[str] = field(default_factory=Counter)  # by what became of them
    answered: int = 0  # with values, right or wrong. All below are of these
    binding: int = 0
    nodes: int = 0
    operators: set[str] = field(default_factory=set)
    pairs: set[tuple[str, str]] = field(default_factory=set)  # a producer and its consumer
    types: set[str] = field(default_factory=set)  # of inputs

    def note_answer(self, case: Case, types: set[str], binds: bool) -> None:
        nodes, functions = list(models.every_node(case.model)), models.functions_of(case.model)
        self.answered += 1
        self.binding += binds and case.basis not in ADVISORY
        self.nodes += len(nodes)
        self.operators |= {models.operator_name(node) for node in nodes if not models.called_function(node, functions)}
        self.pairs |= operator_pairs(nodes, functions)
        self.types |= types

    def add(self, other: "Coverage") -> None:
        self.graphs += other.graphs
        self.answered += other.answered
        self.binding += other.binding
        self.nodes += other.nodes
        self.operators |= other.operators
        self.pairs |= other.pairs
        self.types |= other.types


@dataclass
class Batch:
    """All of a request but its failures, which are sent as they come."""

    observed: Observations = field(default_factory=Observations)
    coverage: Coverage = field(default_factory=Coverage)
    results: list[Result] = field(default_factory=list)
