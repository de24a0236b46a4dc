"""Decide what a failure is: a known cause, a new finding, or nothing that a backend can be held to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import onnx
from msgspec import structs

from onnx_conform.cases.case import Case
from onnx_conform.cases.refusal import grounds_for_refusal
from onnx_conform.cases.render import manifest_entry, render, whole_case
from onnx_conform.fuzz.causes import Cause, cause_in, cause_of, word_for
from onnx_conform.fuzz.feedback import Edge, edges_into
from onnx_conform.fuzz.known import KnownFailures
from onnx_conform.fuzz.store import SOURCE
from onnx_conform.reduce.candidates import recomputed, true_values_by_name, why_not_settled
from onnx_conform.reduce.nodes import piece_of
from onnx_conform.reduce.shrinking import SHRINKING, SIMPLIFYING, CaseReducer, StillFails, passes, reducer_of
from onnx_conform.reduce.trials import Trial, Trials, after
from onnx_conform.repro.findings import Finding, script_of
from onnx_conform.results.records import Result, Stage
from onnx_conform.results.signature import Level, Signature, fail_alike, signature
from onnx_conform.run.session import Session
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.values import models

_FAULTS = ("wrong", "imprecise", "error", "crash", "timeout")
_SIMPLIFYING = passes("habits", "forests") | SIMPLIFYING
Known = dict[Cause, str]  # with the id of a case that shows it


@dataclass
class Verdict:
    kind: Literal["new", "known", "gone", "slow", "ours"]
    about: str = ""  # the id of a case with the same cause, or what went wrong on our side
    ops: tuple[str, ...] = ()  # that the failure needs
    edges: tuple[Edge, ...] = ()  # likewise
    causes: list[Cause] = field(default_factory=list)
    finding: Finding | None = None
    result: Result | None = None  # of the finding


@dataclass
class Triage:
    session: Session
    trials: Trials
    known_failures: KnownFailures
    known: Known = field(default_factory=dict)

    def verdict(self, drawn: Trial) -> Verdict:
        if flaw := why_not_settled(drawn.case):
            return Verdict("ours", flaw)
        if drawn.result.is_flaky:
            return self._of_unrepeatable(drawn, drawn)
        reducer = reducer_of(drawn, self.trials.once)
        # An error's words depend on what lies around it.
        reducer.run(passes("data sets", "habits", "pieces", "inlining"), _fails_like(drawn, Level.OUTCOME))
        # To bypass a node may leave an invalid model that the checker misses, and that raises another error.
        is_loose = reducer.best.result.kind or reducer.best.result.stage == "transform"
        level = Level.OUTCOME if is_loose else Level.SYMPTOM
        reducer.run(passes("inlining", "nodes", "subgraphs"), _fails_like(reducer.best, level))
        small = reducer.best
        verdict = self._of_small(reducer, drawn)
        verdict.ops = tuple(map(models.operator_name, small.case.model.graph.node))
        verdict.edges = _edges_in(small.case.model)
        if verdict.kind == "known":
            self.known |= dict.fromkeys(verdict.causes, verdict.about)
        return verdict

    def _of_small(self, reducer: CaseReducer, drawn: Trial) -> Verdict:
        """Each step costs more than the one before, so the known causes are tried after each."""
        small, once = reducer.best, self.trials.once
        if about := self._known_as(first := cause_of(small)):
            return Verdict("known", about)
        reducer.run(_SIMPLIFYING, _fails_like(small, Level.SYMPTOM))
        causes = [cause_of(simple := reducer.best)]
        # The fixed suite's cases are not simplified, so it may be the first stage that is like one of them.
        if about := self._known_as(causes[0]) or self.known_failures.explaining([causes[0], first], once):
            return Verdict("known", about, causes=causes)
        reducer.run(SHRINKING, _fails_like(simple, Level.DETAILS))
        reducer.run(_SIMPLIFYING, _fails_like(small, Level.SYMPTOM))
        if (last := cause_of(smallest := reducer.best)) != causes[0]:
            causes.append(last)
            if about := self._known_as(last) or self.known_failures.explaining([last], once):
                return Verdict("known", about, causes=causes)
        # An attempt may have failed only by what an earlier one left in the worker.
        if confirmed := self._confirmed(smallest) or self._confirmed(drawn):
            return self._of_finding(confirmed, causes)
        had_less_time = self.trials.timeouts != self._timeouts and drawn.result.status == "timeout"
        return Verdict("slow") if had_less_time else self._of_unrepeatable(drawn, smallest)

    def _of_unrepeatable(self, drawn: Trial, small: Trial) -> Verdict:
        """Unrepeatable failures are hard to tell apart. So after the first new one, the others count as the same."""
        alike = Cause.of_any_case(signature(drawn.result, Level.SYMPTOM)._replace(message="not alone"))
        if about := self.known.get(alike):
            return Verdict("known", about)
        trial = with_what_it_needs(drawn, small, self.trials)
        if about := self.known_failures.held_as(trial, self.trials):
            return Verdict("known", about)
        return self._of_finding(replace(trial, result=self.session.config.judge(trial.result)), [], if_new=[alike])

    def _of_finding(self, trial: Trial, causes: list[Cause], if_new: Sequence[Cause] = ()) -> Verdict:
        if not trial.result.unexpected:  # the config names the finding itself
            return Verdict("known", trial.case.id, causes=causes)
        stored, script = render(trial.case), script_of(trial, self.session, self.trials)
        finding = Finding(stored, manifest_entry(trial.case, stored, SOURCE), script.encode() if script else None)
        return Verdict("new", trial.case.id, causes=[*causes, *if_new], finding=finding, result=trial.result)

    def _known_as(self, cause: Cause) -> str | None:
        return next((about for each, about in self.known.items() if each.explains(cause)), None)

    @property
    def _timeouts(self) -> dict[Stage, float]:
        return self.session.config.timeouts(self.session.timeout)

    def _confirmed(self, trial: Trial) -> Trial | None:
        case = replace(trial.case, id=cause_of(trial).case_id, no_flag_file=None, family=None)
        with self.trials.in_a_fresh_worker(self._timeouts):
            again = self.trials.run_new(case)
        return again if is_fault(again) and fail_alike(again.result, trial.result, Level.SYMPTOM) else None


def _edges_in(model: onnx.ModelProto) -> tuple[Edge, ...]:
    makers = {name: node for node in model.graph.node for name in node.output if name}
    opset = models.default_opset(model)
    return tuple(dict.fromkeys(edge for node in model.graph.node for edge in edges_into(node, makers, opset or 0)))


def is_fault(trial: Trial) -> bool:
    """Whether the failure is a fault of what is being tested: the transform if there is one, or else the backend."""
    result = trial.result
    if result.status not in _FAULTS or result.fault in ("backend", "backend-on-rewrite"):
        return False
    if result.status == "imprecise":  # a fused integer kernel's one step is a known trade
        return not any(output.has_wider_bound for data_set in trial.case.data_sets for output in data_set.outputs)
    return result.status != "error" or result.stage == "transform" or not grounds_for_refusal(trial.case.model)


def _fails_like(trial: Trial, level: Level) -> StillFails:
    def still_fails(found: Trial) -> bool:
        is_its_source = level is Level.OUTCOME and bool(found.result.kind)  # a wrong value may lead to an error
        return (is_its_source or fail_alike(found.result, trial.result, level)) and is_fault(found)

    return still_fails


def with_what_it_needs(drawn: Trial, small: Trial, trials: Trials) -> Trial:
    """A failure that does not repeat alone, with the earlier cases that it needs if any can be found.

    `small` has failed too, though only in a used worker. The id names the earlier case, which does the harm.
    """
    word = word_for(signature(drawn.result, Level.SYMPTOM))
    needed = [whole_case(CaseFiles.of(task.files)) for task in trials.needed_before(drawn) if task.files]

    def failing(earlier: list[Case], case: Case) -> Trial | None:
        named = _named(case, cause_in(earlier[0], Signature(f"{word}_in_a_later_case")))
        with trials.in_a_fresh_worker():
            trial = trials.once.run_new(after(map(render, earlier), named))
        return trial if trial.result.status == drawn.result.status else None

    if not (needed and (best := failing(needed, drawn.case))):
        case = _named(drawn.case, cause_in(drawn.case, Signature(f"{word}_once")))
        attempts = drawn.result.attempts or (drawn.result.status, "pass")
        result = structs.replace(drawn.result, id=case.id, attempts=attempts, unoptimised=None)
        return replace(drawn, case=case, result=result)
    if small is not drawn:
        best = failing(needed, small.case) or best
    victim = best.case
    return next(filter(None, (failing([node, *needed[1:]], victim) for node in _single_nodes(needed[0]))), best)


def _named(case: Case, cause: Cause) -> Case:
    """Name the case by its operators and type alone, since it has not been simplified."""
    plain = replace(Cause.of_any_case(cause.symptom), ops=cause.ops, types=cause.types[:1])
    return replace(case, id=plain.case_id, no_flag_file=None, family=None)


def _single_nodes(case: Case) -> Iterator[Case]:
    if len(case.data_sets) == 1 and len(case.model.graph.node) > 1:
        values = true_values_by_name(case)
        edits = (piece_of(case.model, [at], values) for at in range(len(case.model.graph.node)))
        yield from filter(None, (recomputed(case, edit) for edit in edits))
