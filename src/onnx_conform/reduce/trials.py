"""Run versions of one case through a worker."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import msgspec

from onnx_conform.cases.case import Case
from onnx_conform.cases.render import render, whole_case
from onnx_conform.cases.subject import leading_type, only_operator
from onnx_conform.reduce.candidates import true_values_by_name
from onnx_conform.results.records import Result, Stage
from onnx_conform.results.signature import Level, fail_alike
from onnx_conform.run.session import Session
from onnx_conform.suite import earlier
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import CASE_JSON, CaseEntry, digest
from onnx_conform.support.caching import cached_property
from onnx_conform.values import models, versions
from onnx_conform.values.node_types import TypedModel
from onnx_conform.values.tensors import Value
from onnx_conform.workers.attribution import completed
from onnx_conform.workers.pool import Pool
from onnx_conform.workers.presenting import as_fed
from onnx_conform.workers.protocol import Task
from onnx_conform.workers.retrying import needed_earlier


@dataclass(frozen=True)
class Trial:
    """A version of the case, and what the backend made of it."""

    case: Case
    stored: CaseFiles
    entry: CaseEntry
    result: Result
    is_shrunk: bool = False
    earlier: Sequence[Task] = ()  # what its worker had run, if it failed

    @cached_property
    def values(self) -> dict[str, Value]:
        """The true ones, by name."""
        return true_values_by_name(self.case)


class Trials:
    def __init__(self, session: Session, pool: Pool, runs_once: bool = False) -> None:
        self._session, self._pool, self.runs_once = session, pool, runs_once
        self.backend = pool.start()

    @property
    def once(self) -> "Trials":
        """The same trials, without the reruns that confirm a failure and find who is to blame."""
        return Trials(self._session, self._pool, runs_once=True)

    @property
    def timeouts(self) -> Mapping[Stage, float]:
        return self._pool.timeouts

    def run_stored(self, stored: CaseFiles, entry: CaseEntry) -> Trial:
        return Trial(whole_case(stored), stored, entry, self._result(stored, entry))

    def run_new(self, case: Case, may_be_lowered: bool = True) -> Trial:
        stored = render(case)
        entry = CaseEntry(
            id=case.id,
            hash=digest(stored.files[CASE_JSON]),
            ops=tuple(stored.record.ops),
            dtype=leading_type(case.model.graph),
            op=only_operator(case) if models.node_count(case.model) == 1 else None,
            lowest_opset=versions.lowest_opset(TypedModel(case.model)) if may_be_lowered else None,
        )
        return Trial(case, stored, entry, self._result(stored, entry), earlier=self._pool.earlier_than(case.id))

    @contextmanager
    def in_a_fresh_worker(self, timeouts: Mapping[Stage, float] | None = None) -> Iterator[None]:
        usual, self._pool.timeouts = self._pool.timeouts, timeouts or self._pool.timeouts
        self._pool.retire_used()
        try:
            yield
        finally:
            self._pool.timeouts = usual

    def run_candidate(self, case: Case, original: CaseEntry) -> Trial:
        """It keeps the original's id, so that the config's entries still apply."""
        stored = render(case)
        lowest_opset = versions.lowest_opset(TypedModel(case.model))
        entry = msgspec.structs.replace(original, hash=digest(stored.files[CASE_JSON]), lowest_opset=lowest_opset)
        return Trial(case, stored, entry, self._result(stored, entry), is_shrunk=True)

    def as_fed(self, trial: Trial) -> Trial:
        """The trial with the model that the backend got. If each data set got its own, take the one that failed."""
        feed = self._session.config.feed
        if feed == "inputs":
            return trial
        parts = [self.run_candidate(whole_case(part), trial.entry) for part in as_fed(trial.stored, feed)]
        failing = next((part for part in parts if fail_alike(part.result, trial.result, Level.SYMPTOM)), parts[0])
        return replace(failing, result=trial.result, is_shrunk=trial.is_shrunk)

    def needed_before(self, trial: Trial) -> list[Task]:
        """The earlier cases that bring back a failure which does not repeat alone; none, if nothing does."""
        if not trial.earlier:
            return []
        return list(completed(self._pool, needed_earlier(self._task(trial), trial.result, trial.earlier)))

    def earlier_in(self, trial: Trial) -> list[Trial]:
        """Run the earlier cases that this case holds, and give their trials."""
        held = (self.once.run_new(whole_case(stored)) for stored in earlier.cases_in(trial.stored))
        return [self.as_fed(each) for each in held if each.result.status != "skipped"]

    def is_sound_without(self, trial: Trial, passes: list[str]) -> bool:
        """Whether the case passes with these passes of the backend's optimiser switched off."""
        task = self._task(trial)
        task.disabled_passes, task.is_untransformed = tuple(passes), trial.result.fault == "backend"
        (result,) = self._pool.run([task])
        return result.is_sound

    def _task(self, trial: Trial) -> Task:
        task = self._session.config.plan(trial.entry)
        assert isinstance(task, Task)  # it has run
        return msgspec.structs.replace(task, files=trial.stored.files)

    def _result(self, stored: CaseFiles, entry: CaseEntry) -> Result:
        return self._session.result_of(self._pool, entry, stored.files, self.runs_once)


def after(cases: Iterable[CaseFiles], case: Case) -> Case:
    """The case, holding those that must run before it."""
    return replace(case, more_files=earlier.as_files(cases))


@contextmanager
def open_trials(session: Session) -> Iterator[Trials]:
    with session.pool() as pool:
        yield Trials(session, pool)
