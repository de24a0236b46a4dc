"""Ask for the processor of the machine on which a program runs its cases."""

import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from typing import Any

from onnx_conform.backends.programs import Finished
from onnx_conform.support.errors import ConformError
from onnx_conform.support.processor import described
from onnx_conform.support.text import one_line

_MOST_BYTES = 1 << 20


def board_processor(settings: Mapping[str, Any]) -> str:
    """Run the command backend's `cpuinfo`. That is done once for a run, and so not by the workers."""
    command, seconds = settings["cpuinfo"], settings["start_timeout"]
    name = os.path.basename(command[0])
    # Files, as a connection that stays in the background would hold a pipe open.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            code = subprocess.run(
                command,
                cwd=settings["cpuinfo_home"],
                env=os.environ | settings["env"],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                timeout=seconds,
            ).returncode
        except subprocess.TimeoutExpired:
            raise ConformError(
                f"{name} did not end in {seconds:g} s; if it is only slow, raise start_timeout"
            ) from None
        except (OSError, ValueError) as error:
            raise ConformError(f"cannot run {name}: {getattr(error, 'strerror', error)}") from None
        stdout.seek(0)
        stderr.seek(0)
        printed, complaint = (file.read(_MOST_BYTES).decode("utf-8", "replace") for file in (stdout, stderr))
    if failure := Finished(name, code, complaint).failure(one_line(complaint, 1000)):
        raise ConformError(str(failure))
    first, *cpuinfo = printed.strip().splitlines() or [""]
    if not re.fullmatch(r"[\w.-]{1,40}", first.strip()):
        raise ConformError(f"{name} must print `uname -m` first, but it printed {one_line(first)!r}")
    return described(first.strip(), cpuinfo)
