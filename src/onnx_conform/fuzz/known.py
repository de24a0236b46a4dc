"""Find a case that is known to fail, and that has the same cause as a new failure."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice

from onnx_conform.cases.case import Case
from onnx_conform.cases.stored import whole_case
from onnx_conform.fuzz.causes import Culprit, culprit_in
from onnx_conform.fuzz.expected_failures import ExpectedFailures
from onnx_conform.fuzz.symptoms import Symptom, symptom_of
from onnx_conform.reduce.candidates import recomputed
from onnx_conform.reduce.pieces import Pieces
from onnx_conform.reduce.trials import Trial, Trials
from onnx_conform.suite import earlier
from onnx_conform.suite.reader import CaseFiles

_MOST_RUNS = 8  # for each source


@dataclass
class Witnesses:
    """Each is run, since one that passes by now explains nothing."""

    expected: ExpectedFailures
    held: list[CaseFiles]  # by the output folder
    _of_held: dict[str, Culprit | None] = field(default_factory=dict)

    def explaining(self, culprits: list[Culprit], trials: Trials) -> str | None:
        """The culprits are stages of one failure, the plainest first."""
        for stored in self.held:
            if _may_explain(stored, culprits[0]):
                known = self._culprit_of(stored, trials)
                if known and any(map(known.explains, culprits)):
                    return stored.record.id
        for culprit in {(each.ops, each.types): each for each in reversed(culprits)}.values():
            for cases in self.expected.like(culprit):
                if found := _among(cases, culprit, trials):
                    return found
        return None

    def held_as(self, trial: Trial, trials: Trials) -> str | None:
        """For a failure that needs an earlier case: a finding of its name, which still fails so."""
        for stored in self.held:
            if stored.record.id.startswith(trial.case.id) and earlier.files_in(stored):
                with trials.in_a_fresh_worker():
                    if trials.hasty.run_new(whole_case(stored)).result.status == trial.result.status:
                        return stored.record.id
        return None

    def _culprit_of(self, stored: CaseFiles, trials: Trials) -> Culprit | None:
        """None if the finding no longer fails as it did."""
        if (case_id := stored.record.id) not in self._of_held:
            case = whole_case(stored)
            culprit = culprit_in(case, symptom_of(trials.run_new(case).result))
            self._of_held[case_id] = culprit if case_id.startswith(culprit.case_id) else None
        return self._of_held[case_id]


def _may_explain(stored: CaseFiles, culprit: Culprit) -> bool:
    """Without running it. A culprit may need no operator."""
    return not earlier.files_in(stored) and not set(stored.record.ops).isdisjoint(culprit.ops or stored.record.ops)


def _among(cases: Iterable[Case], culprit: Culprit, trials: Trials) -> str | None:
    """A case of the suite holds more than its failure needs. So only the part that the culprit has too is run."""
    parts = ((case, _shared_part(case, culprit)) for case in cases)
    alike = ((case, part) for case, part in parts if part and _is_like(culprit_in(part, culprit.symptom), culprit))
    for case, part in islice(alike, _MOST_RUNS):
        if _is_same(symptom_of(trials.run_new(part).result), culprit):
            return case.id
    return None


def _is_like(known: Culprit, culprit: Culprit) -> bool:
    if known.is_graph and culprit.is_graph and known.edges >= culprit.edges:
        known = replace(known, ops=culprit.ops, types=culprit.types, needs_neighbours=culprit.needs_neighbours)
    return replace(known, attributes=culprit.attributes).explains(culprit)


def _is_same(symptom: Symptom, culprit: Culprit) -> bool:
    """In a graph, a wrong shape may show as wrong values further on."""
    return symptom == culprit.symptom or (symptom.is_mismatch and culprit.symptom.is_mismatch and culprit.is_graph)


def _shared_part(case: Case, culprit: Culprit) -> Case | None:
    if culprit.is_nested or len(case.data_sets) > 1:
        return case
    nodes = case.model.graph.node
    shared = [at for at, node in enumerate(nodes) if node.op_type in culprit.ops]
    if len(nodes) > 1:
        return case if culprit.needs_neighbours or len(shared) == len(nodes) else Pieces(case).of(shared)
    for name in [each.name for each in nodes[0].attribute if each.name not in culprit.attribute_names]:
        model = copy.deepcopy(case.model)
        model.graph.node[0].attribute.remove(next(each for each in model.graph.node[0].attribute if each.name == name))
        case = recomputed(case, model, case.data_sets[0].inputs) or case
    return case
