"""Run one case in this process and say what happened."""

import time
from collections.abc import Callable
from pathlib import Path

from onnx_conform.backends.base import Backend, Crashed, Failed, Job, Malformed
from onnx_conform.backends.progress import Progress
from onnx_conform.results.records import Result, Stage, Status
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import CASE_JSON, CaseRecord, ValueRecord
from onnx_conform.suite.values import data_sets
from onnx_conform.support.errors import ConformError, Unsupported
from onnx_conform.support.text import clean
from onnx_conform.values.checks import ADVISORY
from onnx_conform.values.compare import Comparison, Mismatch, compare
from onnx_conform.workers.excerpts import excerpts
from onnx_conform.workers.protocol import Task


def execute(backend: Backend, case: CaseFiles, task: Task, scratch: Path, tell: Callable[[Progress], None]) -> Result:
    if case.record.skip and not task.run_skipped:
        return task.result("skipped", message=clean(case.record.skip))
    job = Job(case, scratch, tell)
    started = time.perf_counter()
    try:
        result = _attempt(backend, job, task)
    finally:
        job.clean_up()
    result.seconds = round(time.perf_counter() - started, 4)
    result.size = sum(len(data) for name, data in case.files.items() if name != CASE_JSON)
    result.notes, result.lowered = tuple(clean(note) for note in job.notes), job.lowered
    result.message, result.despite = clean(result.message), clean(case.record.skip or "")
    if result.status != "pass":
        result.commands, result.log = tuple(job.commands), clean(job.log, 4000)
    return result


def _attempt(backend: Backend, job: Job, task: Task) -> Result:
    record = job.case.record
    sets = data_sets(job.case)
    if allowance := task.allowance:
        job.notes.append(f"also accepting rtol {allowance.rtol:g}, atol {allowance.atol:g}: {allowance.reason}")
    comparison, failing = Comparison(), 0
    try:
        run = backend.prepare(job)
    except Exception as error:
        return _raised(error, job, task)
    if task.skip_run is not None:
        return task.result("skipped", stage="run", message=task.skip_run)
    for number, (data_set, described) in enumerate(zip(sets, record.data_sets)):
        job.enter("run")
        before = comparison.mismatch
        try:
            actual = run(data_set.inputs, number)
        except Malformed as error:
            comparison.add(Mismatch("output", str(error)))
        except Exception as error:
            if comparison.mismatch and verdict(record, comparison.mismatch) != "differs":
                break
            return _raised(error, job, task)
        else:
            prefix = f"data set {number}, output " if len(sets) > 1 else "output "
            compare(_names(described.outputs, prefix), data_set.outputs, actual, allowance, comparison)
        if comparison.mismatch is not before:
            failing = number
    worst = None if not comparison.worst else float(f"{comparison.worst:.3g}")
    if (mismatch := comparison.mismatch) is None:
        return task.result("pass", worst=worst)
    doubt = record.doubt if mismatch.is_advisory else None
    basis, note = (doubt.basis, doubt.reason) if doubt else (record.basis, record.note)
    return task.result(
        verdict(record, mismatch),
        stage="run",
        kind=mismatch.kind,
        message=mismatch.message,
        rule=clean("; ".join(filter(None, [mismatch.rule, f"basis: {basis}", note]))),
        worst=worst,
        worst_at=mismatch.worst_index,
        excerpts=excerpts(_names(record.data_sets[failing].inputs, "input "), sets[failing].inputs, mismatch),
    )


def _names(values: list[ValueRecord], prefix: str) -> list[str]:
    return [f"{prefix}{position} ({value.name})" for position, value in enumerate(values)]


def verdict(record: CaseRecord, mismatch: Mismatch) -> Status:
    about_values = mismatch.bad is not None
    if mismatch.is_advisory or record.basis == "disputed" or (record.basis in ADVISORY and about_values):
        return "differs"
    return "imprecise" if mismatch.is_slight and record.basis == "policy" else "wrong"


def _raised(error: Exception, job: Job, task: Task) -> Result:
    if isinstance(error, ConformError):
        raise error
    status: Status = "error"
    message = str(error) if isinstance(error, Unsupported | Crashed | Failed) else f"{type(error).__name__}: {error}"
    if isinstance(error, Unsupported | Crashed):
        status = "unsupported" if isinstance(error, Unsupported) else "crash"
    elif _may_refuse(job.case.record, job.stage):
        status = "differs"
    return task.result(status, stage=job.stage, message=message)


def _may_refuse(record: CaseRecord, stage: Stage) -> bool:
    """Where the spec gives no answer, raising an error is an answer too."""
    if record.doubt:  # the rest binds, so the model is valid
        return stage == "run" and record.doubt.basis != "random"
    return record.basis == "disputed" or (record.basis == "silent" and stage == "run")
