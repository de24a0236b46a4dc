"""Take one case through all that stands in front of the backend, and then through the backend."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from onnx_conform import backends
from onnx_conform.backends.base import Backend, Job, implied_by
from onnx_conform.backends.description import Supports
from onnx_conform.backends.progress import Progress
from onnx_conform.backends.transforms import Transform
from onnx_conform.cases.case import CannotWrite
from onnx_conform.results.records import Lowering, Result, Status
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import MODEL
from onnx_conform.support.caching import cached_property
from onnx_conform.support.float_mode import FloatModes
from onnx_conform.support.system import this_process
from onnx_conform.support.text import clean
from onnx_conform.values.checks import Arithmetic
from onnx_conform.workers.execute import Execution
from onnx_conform.workers.fitting import Fitting, lowered, notes_on
from onnx_conform.workers.judging import Standard
from onnx_conform.workers.protocol import Ready, ReadyTransform, Setup, Task

# Of a case that runs in parts. It passes only if they all do.
_DECISIVE_FIRST: tuple[Status, ...] = (
    "wrong", "crash", "timeout", "error", "imprecise", "unsupported", "skipped", "differs", "pass",
)  # fmt: skip


class Steps:
    def __init__(self, setup: Setup, tell: Callable[[Progress], None]) -> None:
        self._setup, self._tell = setup, tell
        self._modes, self._scratch = FloatModes(), Path(setup.scratch)
        with self._modes.theirs():
            self._backend = backends.load(setup.backend, setup.options, setup.config, setup.option_files)
            self._transform = Transform(setup.transform) if setup.transform else None
        implied = implied_by(self._backend)
        self._fitting = Fitting(setup.backend, setup.supports, implied)
        self._arithmetic = _in_order(setup.arithmetic + implied.arithmetic)

    @property
    def ready(self) -> Ready:
        backend, about, arithmetic = self._backend, None, self._arithmetic
        if transform := self._transform:
            added = tuple(each for each in transform.call.implied.arithmetic if each not in arithmetic)
            about = ReadyTransform(clean(transform.version, 200), transform.call, transform.files, added)
            arithmetic = _in_order(arithmetic + added)
        version = clean(backend.version, 200)
        max_opset = self._fitting.implied.max_opset
        return Ready(version, backend.settings, backend.files, backend.optimises, about, arithmetic, max_opset)

    @property
    def inheritable(self) -> list[str]:
        """Modules whose import is seen to leave no thread and no other floating-point mode behind."""
        is_harmless = this_process.has_one_thread() and not self._modes.do_they_flush()
        return [type(self._backend).__module__] if is_harmless and self._setup.backend == "onnxruntime" else []

    @cached_property
    def _oracle(self) -> Backend:
        return backends.load("oracle", {}, "", {})

    def result(self, case: CaseFiles, task: Task) -> Result:
        parts = [case]
        if (self._setup.narrow or self._setup.feed != "inputs") and not task.is_fed_as_stored:
            from onnx_conform.workers.presenting import as_fed, in_half

            try:
                parts = [in_half(case, task, self._setup.narrow)] if self._setup.narrow else parts
            except CannotWrite as cause:
                return task.result("skipped", message=clean(f"cannot be narrowed: {cause}"))
            try:
                parts = as_fed(parts[0], self._setup.feed) if self._setup.feed != "inputs" else parts
            except CannotWrite as cause:
                return task.result("skipped", message=clean(f"cannot be fed so: {cause}"))
        return _combined([self._result_of_part(part, task) for part in parts])

    def _result_of_part(self, case: CaseFiles, task: Task) -> Result:
        if case.record.skip and not task.run_skipped:
            return task.result("skipped", message=clean(case.record.skip))
        whole = case
        if case.record.external_data and (self._transform or self._arithmetic or self._setup.strict):
            from onnx_conform.cases.render import self_contained

            whole = self_contained(case)
        standard = Standard(case.record, whole.files[MODEL], task.allowance, self._arithmetic, self._setup.strict)
        lowest_opset = task.entry.lowest_opset or case.record.lowest_opset
        if self._transform and not task.is_untransformed:
            return self._transformed(whole, task, standard, lowest_opset, self._transform)
        return self._executed(case, task, standard, lowest_opset)

    def _transformed(
        self, case: CaseFiles, task: Task, standard: Standard, lowest_opset: int | None, transform: Transform
    ) -> Result:
        """A model that the transform leaves as it is gets no leniency."""
        from onnx_conform.workers.transforming import transformed

        lowering = Fitting(transform.name, Supports(), transform.call.implied).lowering(case, lowest_opset, task)
        if isinstance(lowering, Result):
            return replace(lowering, stage="transform")
        with self._modes.theirs():
            given = lowered(case, lowering) if lowering else case
            made = transformed(given, transform, task, self._tell, self._scratch)
        if isinstance(made, Result):
            return made
        rounding = transform.call.implied.arithmetic + task.arithmetic
        arithmetic, is_lossy = _in_order(self._arithmetic + rounding), self._setup.is_lossy
        lenient = dataclasses.replace(standard, arithmetic=arithmetic, is_rounded=bool(rounding), is_lossy=is_lossy)
        results = []
        for each in made:
            result = self._executed(
                each.case, task, lenient if each.is_changed else standard, each.case.record.lowest_opset
            )
            results.append(replace(result, alternative=each.alternative))
        result = min(results, key=_decisiveness)
        result.notes += tuple(notes_on(lowering, case.record.opset)) if lowering else ()
        return result

    def _executed(self, case: CaseFiles, task: Task, standard: Standard, lowest_opset: int | None) -> Result:
        lowering = None if task.is_for_oracle else self._fitting.lowering(case, lowest_opset, task)
        if isinstance(lowering, Result):
            return lowering
        result = self._executed_with(lowering, case, task, standard)
        if result.status != "unsupported" or result.past_opset or task.is_for_oracle:
            return result
        for earlier in self._fitting.after_refusal(case, lowest_opset, lowering):
            there = self._executed_with(earlier, case, task, standard)
            self._tell(Progress(lowered=lowering or Lowering()))  # in case the task goes on with another model
            result.seconds = round(result.seconds + there.seconds, 4)
            if there.is_failure and there.status != "unsupported":
                return replace(there, seconds=result.seconds)
            if there.status == "pass" or there.kind:  # the refusal stands, so that no run turns greener
                earlier.differs = there.status == "differs"
                outcome = "only differs" if earlier.differs else "passes"
                note = f"it {outcome} at opset {earlier.opset}, where every node means the same"
                return replace(result, lowered=earlier, notes=(*result.notes, note))
        return result

    def _executed_with(self, lowering: Lowering | None, case: CaseFiles, task: Task, standard: Standard) -> Result:
        job = Job(lowered(case, lowering) if lowering else case, self._scratch, self._tell)
        if lowering:
            job.notes += notes_on(lowering, case.record.opset)
            self._tell(Progress(lowered=lowering))
        if task.is_for_oracle:
            return Execution(self._oracle, FloatModes(), job, task, standard).result()
        execution = Execution(self._backend, self._modes, job, task, standard, self._setup.declines, self._setup.repeat)
        return replace(execution.result(), lowered=lowering)


def _in_order(arithmetic: tuple[Arithmetic, ...]) -> tuple[Arithmetic, ...]:
    return tuple(each for each in get_args(Arithmetic) if each in arithmetic)


def _decisiveness(result: Result) -> float:
    return _DECISIVE_FIRST.index("imprecise") + 0.5 if result.unusual else _DECISIVE_FIRST.index(result.status)


def _combined(results: list[Result]) -> Result:
    """One result for the case, from those of its parts. It has one part, or one for each data set."""
    if len(results) == 1:
        return results[0]
    number, result = min(enumerate(results), key=lambda pair: _decisiveness(pair[1]))
    if result.kind:
        result.message = f"data set {number}, {result.message}"
    result.notes += ("each data set had a model of its own, since their constants differ",)
    if result.status == "pass":
        result.thanks_to = next((each.thanks_to for each in results if each.thanks_to), None)
    result.seconds = round(sum(each.seconds for each in results), 4)
    result.worst = max((each.worst for each in results if each.worst), default=None)
    return result
