"""Decide what a failure is: a known cause, a new finding, or nothing that a backend can be held to."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from msgspec import structs

from onnx_conform.cases.render import manifest_entry, render
from onnx_conform.fuzz.causes import Culprit, culprit_of
from onnx_conform.fuzz.flaky import with_what_it_needs
from onnx_conform.fuzz.known import Witnesses
from onnx_conform.fuzz.reducing import fewest_nodes, is_fault, plainest
from onnx_conform.fuzz.store import SOURCE
from onnx_conform.fuzz.symptoms import Symptom, symptom_of
from onnx_conform.reduce.candidates import why_not_settled
from onnx_conform.reduce.shrinking import shrink
from onnx_conform.reduce.trials import Trial, Trials
from onnx_conform.repro.findings import Finding, script_of
from onnx_conform.results.records import Result, Stage
from onnx_conform.run.session import Session

_SHRINKING_SECONDS = 6.0  # for each way. `repro` can take a finding further
Known = dict[Culprit, str]  # with the id of a case that shows it


@dataclass
class Verdict:
    kind: Literal["new", "known", "gone", "slow", "ours"]
    about: str = ""  # the id of a case with the same cause, or what went wrong on our side
    ops: tuple[str, ...] = ()  # that the failure needs
    culprits: list[Culprit] = field(default_factory=list)
    finding: Finding | None = None
    result: Result | None = None  # of the finding


@dataclass
class Triage:
    session: Session
    trials: Trials
    witnesses: Witnesses
    known: Known = field(default_factory=dict)

    def verdict(self, drawn: Trial) -> Verdict:
        if flaw := why_not_settled(drawn.case):
            return Verdict("ours", flaw)
        if drawn.result.is_flaky:
            return self._of_unrepeatable(drawn, drawn)
        small = fewest_nodes(replace(drawn, result=structs.replace(drawn.result, unoptimised=None)), self.trials.hasty)
        verdict = self._of_small(small, drawn)
        verdict.ops = tuple(node.op_type for node in small.case.model.graph.node)
        if verdict.kind == "known":
            self.known |= dict.fromkeys(verdict.culprits, verdict.about)
        return verdict

    def _of_small(self, small: Trial, drawn: Trial) -> Verdict:
        """Each step costs more than the one before, so the known causes are tried after each."""
        hasty = self.trials.hasty
        if about := self._known_as(first := culprit_of(small)):
            return Verdict("known", about)
        plain = plainest(small, hasty)
        culprits = [culprit_of(plain)]
        # The fixed suite's cases are not made plain, so it may be the first stage that is like one of them.
        if about := self._known_as(culprits[0]) or self.witnesses.explaining([culprits[0], first], hasty):
            return Verdict("known", about, culprits=culprits)
        smallest = _smallest(plain, hasty)
        if (last := culprit_of(smallest)) != culprits[0]:
            culprits.append(last)
            if about := self._known_as(last) or self.witnesses.explaining([last], hasty):
                return Verdict("known", about, culprits=culprits)
        # An attempt may have failed only by what an earlier one left in the worker.
        if confirmed := self._confirmed(smallest) or self._confirmed(drawn):
            return self._of_finding(confirmed, culprits)
        is_hasty = self.trials.timeouts != self._timeouts and drawn.result.status == "timeout"
        return Verdict("slow") if is_hasty else self._of_unrepeatable(drawn, smallest)

    def _of_unrepeatable(self, drawn: Trial, small: Trial) -> Verdict:
        """Such causes are hard to tell apart. So once one is news, and the run is red, the others count as that."""
        alike = Culprit.of_any_case(Symptom(symptom_of(drawn.result).word, "not alone"))
        if about := self.known.get(alike):
            return Verdict("known", about)
        trial = with_what_it_needs(drawn, small, self.trials)
        if about := self.witnesses.held_as(trial, self.trials):
            return Verdict("known", about)
        return self._of_finding(replace(trial, result=self.session.config.judge(trial.result)), [], if_new=[alike])

    def _of_finding(self, trial: Trial, culprits: list[Culprit], if_new: Sequence[Culprit] = ()) -> Verdict:
        if not trial.result.unexpected:  # the config names the finding itself
            return Verdict("known", trial.case.id, culprits=culprits)
        stored, script = render(trial.case), script_of(trial, self.session, self.trials)
        finding = Finding(stored, manifest_entry(trial.case, stored, SOURCE), script.encode() if script else None)
        return Verdict("new", trial.case.id, culprits=[*culprits, *if_new], finding=finding, result=trial.result)

    def _known_as(self, culprit: Culprit) -> str | None:
        return next((about for each, about in self.known.items() if each.explains(culprit)), None)

    @property
    def _timeouts(self) -> dict[Stage, float]:
        return self.session.config.timeouts(self.session.timeout)

    def _confirmed(self, trial: Trial) -> Trial | None:
        case = replace(trial.case, id=culprit_of(trial).case_id, no_flag_file=None, family=None)
        with self.trials.in_a_fresh_worker(self._timeouts):
            again = self.trials.run_new(case)
        return again if is_fault(again) and symptom_of(again.result) == symptom_of(trial.result) else None


def _smallest(trial: Trial, trials: Trials) -> Trial:
    small = shrink(trial, trials, _SHRINKING_SECONDS)[0]
    return plainest(small, trials) if small is not trial and is_fault(small) else trial
