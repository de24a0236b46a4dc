"""Start a program, end all that it started, and say how it ended."""

import glob
import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

assert sys.platform != "win32"

KILLED_BY_THE_SYSTEM = -signal.SIGKILL  # the exit code of a process for which memory was short
_ONLY_LOOKING = os.WEXITED | os.WNOHANG | os.WNOWAIT


class Program(subprocess.Popen[bytes]):
    """It leads a process group, which whoever outlives us must end."""

    def __init__(self, arguments: Sequence[str], **options: Any) -> None:
        self._bystanders = _children()  # a server, and any daemon of its own
        super().__init__(arguments, start_new_session=True, **options)
        self.group = self.pid

    def end_all(self) -> None:
        kill_group(self.group)
        self.wait()
        kill_descendants(sparing=self._bystanders)

    def reap_orphans(self) -> None:
        """Reap the ended processes that `adopt_orphans` brought us. Each holds a process id until then."""
        if sys.platform == "linux":
            with suppress(ChildProcessError):
                while (ended := os.waitid(os.P_ALL, 0, _ONLY_LOOKING)) and ended.si_pid != self.pid:
                    os.waitpid(ended.si_pid, 0)


def kill_descendants(sparing: Iterable[int] = ()) -> None:
    """Kill even those that left their process group, where /proc tells of them. It needs `adopt_orphans`."""
    spared = set(sparing)
    while doomed := set(_children()) - spared:
        for child in doomed:
            try:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)  # its own children are now ours
            except (ProcessLookupError, PermissionError, ChildProcessError):
                spared.add(child)


def _children() -> list[int]:
    if sys.platform == "linux":  # the usual answer, without reading /proc
        try:
            os.waitid(os.P_ALL, 0, _ONLY_LOOKING)
        except ChildProcessError:
            return []
    found = []
    for status in glob.glob("/proc/[0-9]*/stat"):
        with suppress(OSError, IndexError), open(status, "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(status.split("/")[2]))
    return found


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def is_crash(code: int) -> bool:
    return code < 0


def describe_exit(code: int) -> str:
    if not is_crash(code):
        return f"exited with code {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"
