"""The stages of a diagnosis, in order."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from onnx_conform.cases.render import manifest_entry
from onnx_conform.diagnose.conversion.comparison import Comparison, compare
from onnx_conform.diagnose.distance import far_from
from onnx_conform.diagnose.drift import Drift
from onnx_conform.diagnose.inputs import Inputs
from onnx_conform.diagnose.overflows import Overflow, overflows
from onnx_conform.diagnose.pieces import Cutter
from onnx_conform.diagnose.problems import Problem, Problems, reproducer_of
from onnx_conform.diagnose.regions import Piece, Region
from onnx_conform.diagnose.running import Runner
from onnx_conform.diagnose.scope import Scope
from onnx_conform.diagnose.search import Search
from onnx_conform.diagnose.stretches import Stretches
from onnx_conform.diagnose.subject import SOURCE, Subject, working_nodes
from onnx_conform.diagnose.survey import Survey
from onnx_conform.diagnose.sweep import CannotRun, Sweep
from onnx_conform.diagnose.tally import Tally
from onnx_conform.diagnose.whole import Measured, Whole
from onnx_conform.reduce.anonymising import Version
from onnx_conform.reduce.trials import Trials
from onnx_conform.repro.findings import SCRIPT, Finding, Findings, script_of
from onnx_conform.results.hiding import without_values
from onnx_conform.results.records import FAILURES, Result
from onnx_conform.run.session import Session
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import scratch_folder
from onnx_conform.support.ids import origin_of, unused_id
from onnx_conform.support.status_line import Stages
from onnx_conform.values.models import functions_of, operator_name
from onnx_conform.workers.pool import Pool


@dataclass(frozen=True)
class Request:
    subject: Subject
    inputs: Inputs
    scope: Scope
    original: Subject | None  # that the subject was converted from


@dataclass(frozen=True)
class Saved:
    problem: Problem
    result: Result  # of the saved case
    script: Path | None
    script_bytes: int
    version: Version


@dataclass
class Conclusions:
    tally: Tally
    whole: Measured
    stretches: Stretches | None  # in which it was run
    whole_result: Result
    far: float
    overflows: list[Overflow]
    inputs: Inputs
    saved: list[Saved] = field(default_factory=list)
    unconfirmed: dict[Piece, Result] = field(default_factory=dict)
    only_when_cut: dict[Piece, Result] = field(default_factory=dict)
    drift: list[str] = field(default_factory=list)
    excuse: str | None = None  # why the whole model's failure may be due to it or to its inputs
    comparison: Comparison | None = None  # with the original

    @property
    def survey(self) -> Survey:
        return self.tally.search.survey

    @property
    def unexpected(self) -> int:
        results = (self.whole_result, *(each.result for each in self.saved), *self.unconfirmed.values())
        return sum(result.unexpected for result in results)


@dataclass
class Diagnosis:
    request: Request
    session: Session
    pool: Pool
    stages: Stages
    record: Callable[[Result], None]
    outcome: Conclusions | None = None  # as far as it has come

    @property
    def subject(self) -> Subject:
        return self.request.subject

    @contextmanager
    def run(self) -> Iterator[Conclusions]:
        """They can be read only inside it, while the true values are on disk."""
        with scratch_folder() as scratch:
            runner = Runner(self.session, self.pool, Path(scratch))
            outcome = self._examine(runner, regions := self._true_values(runner))
            if original := self.request.original:
                outcome.comparison = compare(self.subject, regions[0], original, runner, self.stages)
            yield outcome

    def _true_values(self, runner: Runner) -> list[Region]:
        self.stages.begin("true values", len(working_nodes(self.subject.flat.graph)))
        try:
            return Sweep(self.subject, runner, self.stages.advance).run(self.request.inputs.values)
        except CannotRun as error:
            advice = f". {self.request.inputs.advice}" if self.request.inputs.are_guessed else ""
            raise ConformError(f"{self.subject.path}: on these inputs, {str(error).rstrip('.')}{advice}") from None

    def _examine(self, runner: Runner, regions: list[Region]) -> Conclusions:
        backend, whole = self.pool.backend, Whole(self.subject, regions[0], runner, self.stages.advance)
        self.stages.begin("the whole model")
        measured = whole.run()
        excuse = self._excuse(whole, measured.result) if measured.distances is None else None
        self.pool.retire_used()  # its worker keeps the memory that the model took
        types = {region.values.dtype(name) for region in regions for name in region.makers if name in region.values}
        far = far_from(filter(None, types), backend.arithmetic)
        self.record(without_values(result := self._result_of_the_whole(whole, measured, far, excuse)))
        cutter = Cutter(self.subject, regions, backend.arithmetic)
        past_float16 = overflows(regions, "f16" in backend.arithmetic)
        search = Search(
            survey := Survey(cutter, runner, self.stages, self._record_piece, measured.result), self.request.scope
        )
        search.run()
        outcome = Conclusions(
            Tally(search), measured, whole.stretches, result, far, past_float16, self.request.inputs, excuse=excuse
        )
        drift = Drift(whole, far, self.stages.advance)
        if measured.share > far and not any(each.status == "wrong" for each in survey.failures.values()):
            self._trace(drift, outcome)
        if measured.share > far or result.status in FAILURES or survey.failures:
            search.look_further(around=regions[0].makers.get(drift.first_far or "", 0))
        self.outcome = outcome
        problems, taken = Problems(survey, Trials(self.session, self.pool)), set[str]()
        for problem in problems.gravest_first():
            outcome.saved.append(saved := self._save(problem, problems.trials, taken))
            is_anonymous = saved.version.kept == "none" and not saved.version.names
            self.record(saved.result if is_anonymous else without_values(saved.result))
        outcome.only_when_cut = problems.only_when_cut
        for piece, once in problems.unconfirmed.items():
            outcome.unconfirmed[piece] = self.session.config.judge(replace(once, attempts=(once.status, "pass")))
            self._record_piece(replace(outcome.unconfirmed[piece], id=f"{once.id}/once"))
        if any(each.result.status == "wrong" for each in outcome.saved):
            outcome.drift = []
        elif measured.share > far and not outcome.drift:
            self._trace(drift, outcome)
        self.subject.store.require_unchanged()
        return outcome

    def _trace(self, drift: Drift, outcome: Conclusions) -> None:
        self.stages.begin("where the whole begins to be far off")
        outcome.drift = list(drift.what_is_known(outcome.whole, self.pool.backend.optimises))
        self.pool.retire_used()

    def _excuse(self, whole: Whole, result: Result) -> str | None:
        if (doubt := whole.why_it_may_fail(result, self.request.inputs.advice)) or result.status == "skipped":
            return doubt
        flaw = self.subject.why_invalid()
        # Builders leave wrong notes on inner values, which no piece carries.
        if flaw and result.status in ("error", "unsupported") and self.subject.why_invalid(ignores_value_info=True):
            raise ConformError(f"{self.subject.path}: {flaw}")
        return flaw

    def _record_piece(self, result: Result) -> None:
        self.record(without_values(result))

    def _result_of_the_whole(self, whole: Whole, measured: Measured, far: float, excuse: str | None) -> Result:
        """No bound holds for a whole model, so its values never fail a run."""
        result = measured.result
        about = {name: getattr(result, name) for name in ("id", "ops", "dtype", "hash", "size", "seconds")}
        if excuse or measured.distances == {}:
            result = Result(status="skipped", stage="run", **about)
        elif measured.distances is not None:
            is_near = measured.share <= far and len(measured.distances) == len(set(whole.outputs))
            result = Result(status="pass" if is_near else "differs", **about)
        return self.session.config.judge(result)

    def _save(self, problem: Problem, trials: Trials, taken: set[str]) -> Saved:
        self.stages.begin("shrinking")
        model, result = problem.trial.case.model, problem.trial.result
        ops = "_".join(dict.fromkeys(operator_name(node, functions_of(model)) for node in model.graph.node))
        case_id = unused_id(self.subject.case_id(ops, result.dtype, result.status), lambda name: name in taken)
        taken.add(case_id)
        small = reproducer_of(problem, case_id, trials)
        trial, findings = small.trial, Findings(self.session.suite.path, SOURCE)
        script = (script_of(trial, self.session, trials) or "").encode()
        entry = manifest_entry(trial.case, trial.stored, self._origin())
        ((entry, _),) = findings.add([Finding(trial.stored, entry, script)])
        trial = dataclasses.replace(trial, result=replace(trial.result, id=entry.id, hash=entry.hash[:16]))
        path = findings.root / entry.id / SCRIPT if script else None
        return Saved(problem, trial.result, path, len(script), small)

    def _origin(self) -> str:
        """Only another diagnosis of this file on this backend replaces what this one saves."""
        start = self.session.start_line(self.pool.backend, [], (1, 1))
        return f"{origin_of('model', self.subject.path, self.session.suite.path)} on {start.backend}{start.variant}"
