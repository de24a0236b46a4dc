"""Run one case in this process and say what happened."""

import errno
import os
import time
from collections.abc import Callable
from pathlib import Path

from onnx_conform.backends.base import Backend, Job, Malformed
from onnx_conform.backends.progress import Progress
from onnx_conform.results.records import Result
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import CASE_JSON, ValueRecord
from onnx_conform.suite.values import data_sets
from onnx_conform.support.errors import ConformError, with_causes
from onnx_conform.support.files import no_temporary_room
from onnx_conform.support.limits import MIB
from onnx_conform.support.text import clean
from onnx_conform.values.compare import Comparison, Mismatch, compare
from onnx_conform.workers import verdicts
from onnx_conform.workers.excerpts import excerpts
from onnx_conform.workers.protocol import Task

_LOG_CHARACTERS = 4000
_QUICKLY_JUDGED_BYTES = MIB // 16  # in about a millisecond


def execute(backend: Backend, case: CaseFiles, task: Task, scratch: Path, tell: Callable[[Progress], None]) -> Result:
    job = Job(case, scratch, tell)
    job.is_unoptimised, job.disabled_passes = task.is_unoptimised, task.disabled_passes
    started = time.perf_counter()
    try:
        result = _attempt(backend, job, task)
        if result.status not in ("pass", "skipped"):
            _require_room(job, result, scratch)
    finally:
        job.clean_up()
    result.seconds = round(time.perf_counter() - started, 4)
    result.size = sum(len(data) for name, data in case.files.items() if name != CASE_JSON)
    result.notes, result.lowered = tuple(clean(note) for note in job.notes), job.lowered
    result.message, result.despite = clean(result.message), clean(case.record.skip or "")
    if result.status != "pass":
        result.commands, result.log = tuple(job.commands), clean(job.log, _LOG_CHARACTERS)
    return result


def _attempt(backend: Backend, job: Job, task: Task) -> Result:
    record = job.case.record
    sets = data_sets(job.case)
    if allowance := task.allowance:
        job.notes.append(allowance.note)
    comparison, failing = Comparison(), 0
    is_large = sum(map(len, job.case.files.values())) > _QUICKLY_JUDGED_BYTES
    job.enter("prepare")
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
            raised = _raised(error, job, task)
            if comparison.mismatch and verdicts.of_mismatch(record, comparison.mismatch) != "differs":
                break
            return raised
        else:
            prefix = f"data set {number}, output " if len(sets) > 1 else "output "
            with job.off_the_clock(is_long=is_large):
                compare(_names(described.outputs, prefix), data_set.outputs, actual, allowance, comparison)
        if comparison.mismatch is not before:
            failing = number
    worst = None if not comparison.worst else float(f"{comparison.worst:.3g}")
    if (mismatch := comparison.mismatch) is None:
        return task.result("pass", worst=worst)
    basis, note = verdicts.grounds(record, mismatch)
    return task.result(
        verdicts.of_mismatch(record, mismatch),
        stage="run",
        kind=mismatch.kind,
        message=mismatch.message,
        rule=clean("; ".join(filter(None, [mismatch.rule, f"basis: {basis}", note]))),
        basis=basis,
        worst=worst,
        worst_at=mismatch.worst_index,
        excerpts=excerpts(_names(record.data_sets[failing].inputs, "input "), sets[failing].inputs, mismatch),
    )


def _names(values: list[ValueRecord], prefix: str) -> list[str]:
    return [f"{prefix}{position} ({value.name})" for position, value in enumerate(values)]


def _raised(error: Exception, job: Job, task: Task) -> Result:
    if isinstance(error, ConformError):
        raise error
    status = verdicts.of_exception(job.case.record, error, job.stage)
    message = with_causes(error)
    if isinstance(error, verdicts.ADAPTERS_OWN):
        message = message.removeprefix(f"{type(error).__name__}: ")
    return task.result(status, stage=None if status == "skipped" else job.stage, message=message)


def _require_room(job: Job, result: Result, scratch: Path) -> None:
    """A failure on a full disk says nothing of the backend. A device's driver may use the same words for its own."""
    words = os.strerror(errno.ENOSPC)
    complains = words in result.message or words in job.log
    if complains or job.used_folder:
        disk = os.statvfs(scratch)
        is_short = disk.f_bavail * disk.f_frsize < (1024 * MIB if complains else MIB // 16)
        if (disk.f_blocks and is_short) or (disk.f_files and not disk.f_favail):
            raise no_temporary_room(scratch.parent, words)
