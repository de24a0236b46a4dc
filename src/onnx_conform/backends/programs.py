"""Run another program for a case, and leave none of its processes behind."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx_conform.backends.base import Crashed, Failed, Job
from onnx_conform.backends.progress import Progress
from onnx_conform.results.hiding import from_the_shell
from onnx_conform.support.errors import ConformError, Unsupported
from onnx_conform.support.system import pipes, processes
from onnx_conform.support.text import decode_log

DECLINED = 77  # the exit code for "skipped" in automake, meson and ctest
_KEPT_BYTES = 1 << 15  # of the start of the output, and of its end


@dataclass(frozen=True)
class Finished:
    program: str
    code: int
    output: str

    def refusal(self) -> Unsupported | None:
        """The refusal, if the program declined the case as docs/command-backend.md says."""
        return Unsupported(last_line(self.output) or f"exit code {DECLINED}") if self.code == DECLINED else None

    def failure(self, cause: str | None = None) -> Crashed | Failed | None:
        if not self.code:
            return None
        ending, cause = f"{self.program} {processes.describe_exit(self.code)}", cause or last_line(self.output)
        return Crashed(ending) if processes.is_crash(self.code) else Failed(f"{ending}: {cause}" if cause else ending)

    def require_success(self, job: Job, cause: str | None = None) -> None:
        if failure := self.failure(cause):
            job.log = self.output
            raise failure


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]


def abridged(output: bytes) -> bytes:
    return output if len(output) <= 2 * _KEPT_BYTES else output[:_KEPT_BYTES] + output[-_KEPT_BYTES:]


def in_shell(arguments: Sequence[str], environment: Iterable[str] = ()) -> str:
    """Only the names of the environment are recorded, since a value may be a secret."""
    settings = list(map(from_the_shell, environment))
    return " ".join(["env", *settings, shlex.join(arguments)]) if settings else shlex.join(arguments)


def record_command(job: Job, arguments: Sequence[str], environment: Iterable[str] = ()) -> None:
    if not job.commands:
        job.record(f'cd "$(mktemp -d)" && {job.case.copy_command()}')
    job.record(in_shell(arguments, environment))


def find_program(word: str, folder: Path) -> str | None:
    """Look on PATH, or from this folder if the word is a path. On Windows it may lack its `.exe`."""
    if not os.path.dirname(word):
        return shutil.which(word)
    path = folder / word
    return shutil.which(path) or shutil.which(path.name, path=path.parent)


def start_program(
    arguments: Sequence[str], folder: Path, environment: Mapping[str, str] | None, stdin: int, stderr: int
) -> processes.Program:
    try:
        return processes.Program(
            arguments,
            cwd=folder,
            env={**os.environ, **environment} if environment else None,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
        )
    except (OSError, ValueError) as error:
        raise ConformError(f"cannot run {arguments[0]}: {getattr(error, 'strerror', error)}") from None


def run_program(
    job: Job, arguments: Sequence[str], folder: Path, environment: Mapping[str, str] | None = None
) -> Finished:
    """The run holds the deadline: past it, the run kills this worker and the program with it."""
    process = start_program(arguments, folder, environment, subprocess.DEVNULL, subprocess.STDOUT)
    job.tell(Progress(group=process.group))
    with process:
        output = _output(process)
        process.wait()
    process.end_all()
    job.tell(Progress(group=0))
    return Finished(os.path.basename(arguments[0]), process.returncode, decode_log(output))


def _output(process: processes.Program) -> bytes:
    """Read until the program exits: a child that it leaves running may hold the pipe open for ever."""
    assert process.stdout is not None
    descriptor, kept = process.stdout.fileno(), b""
    with pipes.Selector() as selector:
        selector.register(descriptor)
        while True:
            has_exited = process.poll() is not None
            selector.select(0 if has_exited else 0.05)
            data = pipes.read_now(descriptor, 1 << 20)
            kept = abridged(kept + (data or b""))
            if has_exited or data == b"":
                return kept
