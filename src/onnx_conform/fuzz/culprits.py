"""What tells one cause of failure from another, once a case holds nothing that the failure does not need."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from onnx_conform.expectations.reasons import gist
from onnx_conform.generate.render import leading_type
from onnx_conform.repro.graph_edits import every_node
from onnx_conform.repro.trials import Trial
from onnx_conform.results.records import Result
from onnx_conform.suite.records import digest
from onnx_conform.values import models

ANY_NEIGHBOUR = "any_neighbour"  # the name of a node whose operator does not matter
_OF_VALUES = ("NaN", "infinity", "value", "sign of zero")
_EVERYWHERE = frozenset({"f32", "i64", "bool"})  # as scales, indices and conditions
_NAME_CHARACTERS = 80
_TELLING_CHARACTERS = 45  # of a message. "IndexError: list index out of range" may have many causes


class Symptom(NamedTuple):
    word: str
    detail: str = ""
    is_mismatch: bool = False


def symptom_of(result: Result) -> Symptom:
    if result.kind:
        return Symptom("wrong" if result.kind in _OF_VALUES else f"wrong_{result.kind}", is_mismatch=True)
    return Symptom(result.status, gist(result, 400) if result.status == "error" else "")


@dataclass(frozen=True)
class Culprit:
    symptom: Symptom
    ops: tuple[str, ...]  # in order, each once
    types: tuple[str, ...]  # the case's own, then any unusual ones
    attributes: frozenset[str]
    is_empty: bool  # some tensor is
    needs_neighbours: bool  # that `ops` does not show: any, or one of the same operator
    is_nested: bool  # nothing inside a subgraph is cut, so it may hold innocent nodes

    def explains(self, other: "Culprit") -> bool:
        mine, theirs = set(self.ops), set(other.ops)
        if self.symptom != other.symptom:
            return False
        if self.symptom.detail:  # the message says more than the graph does
            return bool(mine & theirs) or mine == theirs or len(self.symptom.detail) >= _TELLING_CHARACTERS
        if other.is_nested and (mine <= theirs or (self.is_nested and theirs <= mine)):
            return self.is_nested or self.types[0] == other.types[0]
        if self.needs_neighbours != other.needs_neighbours:
            return False
        # An attribute may have stayed only because the shapes need it.
        is_set_alike = self.attributes <= other.attributes or other.attributes <= self.attributes
        return (mine, self.types) == (theirs, other.types) and is_set_alike and self.is_empty <= other.is_empty

    @property
    def case_id(self) -> str:
        """The same in every campaign, so that a config can name it and shards' findings merge."""
        if self.symptom.detail:
            words = [digest(self.symptom.detail.encode())[:6]]
        else:
            words = [*self.types[1:], *["empty"] * self.is_empty, *["in_a_graph"] * self.needs_neighbours]
            words += sorted(self.attributes)
        ops, name = "_".join(self.ops) or ANY_NEIGHBOUR, re.sub(r"\W+", "_", "_".join([self.symptom.word, *words]))
        return f"fuzz/{ops[:_NAME_CHARACTERS]}/{self.types[0]}/{name[:_NAME_CHARACTERS]}"


def culprit_of(trial: Trial) -> Culprit:
    model, first = trial.case.model, trial.stored.record.data_sets[0]
    nodes = [node for node in every_node(model) if node.name != ANY_NEIGHBOUR]
    values, lead = [*first.inputs, *first.outputs], leading_type(model.graph)
    shapes = [*(x.shape or () for value in values for x in value.tensors()), *(x.dims for x in model.graph.initializer)]
    attributes = (each for node in nodes for each in node.attribute if not each.HasField("g"))
    return Culprit(
        symptom_of(trial.result),
        tuple(dict.fromkeys(node.op_type for node in nodes)),
        (lead, *sorted({value.dtype for value in values} - _EVERYWHERE - {lead})),
        frozenset(
            f"{each.name}={each.s.decode(errors='replace')}" if _is_mode(each.s) else each.name for each in attributes
        ),
        any(0 in shape for shape in shapes),
        len(model.graph.node) > len({node.op_type for node in nodes}),
        bool(model.functions) or any(any(models.subgraphs(node)) for node in model.graph.node),
    )


def _is_mode(text: bytes) -> bool:
    return bool(re.fullmatch(rb"[A-Za-z_]+", text))
