"""Decide what a failure is: a known cause, a new finding, or nothing that a backend can be held to."""

from dataclasses import dataclass, field, replace
from typing import Literal

from msgspec import structs

from onnx_conform.fuzz.culprits import Culprit, culprit_of
from onnx_conform.fuzz.reducing import fewest_nodes, is_fault, plainest
from onnx_conform.fuzz.store import SOURCE
from onnx_conform.fuzz.symptoms import symptom_of
from onnx_conform.fuzz.witnesses import Witnesses
from onnx_conform.generate.render import manifest_entry, render
from onnx_conform.repro.candidates import why_not_settled
from onnx_conform.repro.findings import script_of
from onnx_conform.repro.shrink import shrink
from onnx_conform.repro.trials import Trial, Trials
from onnx_conform.results.records import Result
from onnx_conform.run.session import Session
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import CaseEntry

_SHRINKING_SECONDS = 6.0  # for each way. `repro` can take a finding further
Known = dict[Culprit, str]  # with the id of a case that shows it


@dataclass
class Finding:
    stored: CaseFiles
    entry: CaseEntry
    result: Result
    script: str | None


@dataclass
class Verdict:
    kind: Literal["new", "known", "unrepeatable", "ours"]
    about: str = ""  # the id of a case with the same cause, or what went wrong on our side
    ops: tuple[str, ...] = ()  # that the failure needs
    culprits: list[Culprit] = field(default_factory=list)
    finding: Finding | None = None


@dataclass
class Triage:
    session: Session
    trials: Trials
    witnesses: Witnesses
    known: Known = field(default_factory=dict)

    def verdict(self, drawn: Trial) -> Verdict:
        if flaw := why_not_settled(drawn.case):
            return Verdict("ours", flaw)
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
        finding = self._confirmed(smallest) or self._confirmed(drawn)
        if finding is None:
            return Verdict("unrepeatable")
        if not finding.result.unexpected:  # the config names the finding itself
            return Verdict("known", finding.entry.id, culprits=culprits)
        return Verdict("new", finding.entry.id, culprits=culprits, finding=finding)

    def _known_as(self, culprit: Culprit) -> str | None:
        return next((about for each, about in self.known.items() if each.explains(culprit)), None)

    def _confirmed(self, trial: Trial) -> Finding | None:
        case = replace(trial.case, id=culprit_of(trial).case_id, no_flag_file=None, family=None)
        with self.trials.in_a_fresh_worker(self.session.config.timeouts(self.session.timeout)):
            again = self.trials.run_new(case)
        if not is_fault(again) or symptom_of(again.result) != symptom_of(trial.result):
            return None
        stored = render(case)
        script = script_of(again, self.session, self.trials) if again.result.unexpected else None
        return Finding(stored, manifest_entry(case, stored, SOURCE), again.result, script)


def _smallest(trial: Trial, trials: Trials) -> Trial:
    small = shrink(trial, trials, _SHRINKING_SECONDS)[0]
    return plainest(small, trials) if small is not trial and is_fault(small) else trial
