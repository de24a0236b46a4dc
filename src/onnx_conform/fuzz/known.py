"""Find a case that is known to fail, and that has the same cause as a new failure."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice

from onnx_conform.cases.case import Case
from onnx_conform.cases.render import whole_case
from onnx_conform.fuzz.causes import Cause, cause_in, cause_of
from onnx_conform.fuzz.expected_failures import ExpectedFailures
from onnx_conform.reduce.candidates import Edit, fed_values, recomputed, true_values_by_name
from onnx_conform.reduce.habits import with_only
from onnx_conform.reduce.nodes import piece_of
from onnx_conform.reduce.trials import Trial, Trials
from onnx_conform.results.signature import Level, Signature, signature
from onnx_conform.suite import earlier
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.values import models

_MOST_RUNS = 8  # for each source


@dataclass
class KnownFailures:
    """The cases that are known to fail. Each is run again, since one that passes by now explains nothing."""

    expected: ExpectedFailures
    held: list[CaseFiles]  # by the output folder
    _of_held: dict[str, Cause | None] = field(default_factory=dict)

    def explaining(self, causes: list[Cause], trials: Trials) -> str | None:
        """The causes are stages of one failure, the simplest first."""
        for stored in self.held:
            if _may_explain(stored, causes[0]):
                known = self._cause_of(stored, trials)
                if known and any(map(known.explains, causes)):
                    return stored.record.id
        for cause in {(each.ops, each.types): each for each in reversed(causes)}.values():
            for cases in self.expected.like(cause):
                if found := _among(cases, cause, trials):
                    return found
        return None

    def held_as(self, trial: Trial, trials: Trials) -> str | None:
        """For a failure that needs an earlier case, find a stored finding of its name that still fails so."""
        for stored in self.held:
            if stored.record.id.startswith(trial.case.id) and earlier.files_in(stored):
                with trials.in_a_fresh_worker():
                    if trials.once.run_new(whole_case(stored)).result.status == trial.result.status:
                        return stored.record.id
        return None

    def _cause_of(self, stored: CaseFiles, trials: Trials) -> Cause | None:
        """The cause of a stored finding, or None if it no longer fails as it did."""
        if (case_id := stored.record.id) not in self._of_held:
            cause = cause_of(trials.run_new(whole_case(stored)))
            self._of_held[case_id] = cause if case_id.startswith(cause.case_id) else None
        return self._of_held[case_id]


def _may_explain(stored: CaseFiles, cause: Cause) -> bool:
    """Whether a stored finding is worth running for this cause. A cause may need no operator."""
    return not earlier.files_in(stored) and not set(stored.record.ops).isdisjoint(cause.ops or stored.record.ops)


def _among(cases: Iterable[Case], cause: Cause, trials: Trials) -> str | None:
    """A case of the suite holds more than its failure needs. So only the part that the cause has too is run."""
    parts = ((case, _shared_part(with_only(cause.habits, case), cause)) for case in cases)
    alike = ((case, part) for case, part in parts if part and _is_like(cause_in(part, cause.symptom), cause))
    for case, part in islice(alike, _MOST_RUNS):
        if _is_same(signature(trials.run_new(part).result, Level.SYMPTOM), cause):
            return case.id
    return None


def _is_like(known: Cause, cause: Cause) -> bool:
    has_its_links = known.is_graph and cause.is_graph and known.edges >= cause.edges
    # With a habit and a message in common, the rest of what its subgraphs hold is beside the point.
    has_its_habits = known.is_nested and cause.is_nested and cause.habits and cause.symptom.message
    if has_its_links or (has_its_habits and cause.telling_ops <= set(known.ops)):
        known = replace(known, ops=cause.ops, types=cause.types, needs_neighbours=cause.needs_neighbours)
    return replace(known, attributes=cause.attributes).explains(cause)


def _is_same(symptom: Signature, cause: Cause) -> bool:
    """In a graph, a wrong shape may show as wrong values further on."""
    return symptom == cause.symptom or (symptom.is_mismatch and cause.symptom.is_mismatch and cause.is_graph)


def _shared_part(case: Case, cause: Cause) -> Case | None:
    if cause.is_nested or len(case.data_sets) > 1:
        return case
    nodes, functions = case.model.graph.node, models.functions_of(case.model)
    shared = [at for at, node in enumerate(nodes) if models.operator_name(node, functions) in cause.ops]
    if len(nodes) > 1:
        if cause.needs_neighbours or len(shared) == len(nodes):
            return case
        return recomputed(case, piece_of(case.model, shared, true_values_by_name(case)))
    for name in [each.name for each in nodes[0].attribute if each.name not in cause.attribute_names]:
        model = copy.deepcopy(case.model)
        model.graph.node[0].attribute.remove(next(each for each in model.graph.node[0].attribute if each.name == name))
        case = recomputed(case, Edit(model, fed_values(case))) or case
    return case
