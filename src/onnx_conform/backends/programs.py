"""Run another program for a case, and leave none of its processes behind."""

import os
import select
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onnx_conform.backends.base import Crashed, Failed, Job
from onnx_conform.backends.progress import Progress
from onnx_conform.support.errors import ConformError
from onnx_conform.support.processes import describe_exit, kill_descendants, kill_group

_KEPT_BYTES = 1 << 15  # of the start of the output, and of its end


@dataclass(frozen=True)
class Finished:
    program: str
    code: int
    output: str

    def require_success(self, job: Job, cause: str | None = None) -> None:
        if self.code:
            job.log = self.output
            ending = f"{self.program} {describe_exit(self.code)}"
            if self.code < 0:
                raise Crashed(ending)
            cause = cause or self.output.strip().rpartition("\n")[2]
            raise Failed(f"{ending}: {cause}" if cause else ending)


def record_command(job: Job, arguments: Sequence[str]) -> None:
    if not job.commands:
        job.record(f'cd "$(mktemp -d)" && {job.case.copy_command}')
    job.record(shlex.join(arguments))


def run_program(
    job: Job, arguments: Sequence[str], folder: Path, environment: Mapping[str, str] | None = None
) -> Finished:
    """The run holds the deadline: past it, the run kills this worker and the program with it."""
    try:
        process = subprocess.Popen(
            arguments,
            cwd=folder,
            env={**os.environ, **environment} if environment else None,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise ConformError(f"cannot run {arguments[0]}: {getattr(error, 'strerror', error)}") from None
    job.tell(Progress(group=process.pid))
    with process:
        output = _output(process)
        process.wait()
    kill_group(process.pid)
    kill_descendants()
    job.tell(Progress(group=0))
    return Finished(os.path.basename(arguments[0]), process.returncode, output.decode("utf-8", "replace"))


def _output(process: "subprocess.Popen[bytes]") -> bytes:
    """Up to the program's exit: a child that it leaves running may hold the pipe open for ever."""
    assert process.stdout is not None
    descriptor, kept = process.stdout.fileno(), b""
    os.set_blocking(descriptor, False)
    while True:
        has_exited = process.poll() is not None
        select.select([descriptor], [], [], 0 if has_exited else 0.05)
        with suppress(BlockingIOError):
            if not (data := os.read(descriptor, 1 << 20)):
                return kept
            kept += data
            kept = kept if len(kept) <= 2 * _KEPT_BYTES else kept[:_KEPT_BYTES] + kept[-_KEPT_BYTES:]
        if has_exited:
            return kept
