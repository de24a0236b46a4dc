"""Keep child processes from outliving us."""

import glob
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def cpu_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def use_one_blas_thread() -> None:
    """Our processes already fill the cores. Call it before numpy is imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def die_with_parent(by: signal.Signals = signal.SIGKILL) -> None:
    """On Linux, have the kernel end this process even if its parent is killed outright."""
    _prctl(_PR_SET_PDEATHSIG, by)


def reset_signals(blocked: Iterable[signal.Signals] = ()) -> None:
    """A process inherits what its parent blocks or ignores, as under nohup, and hands that on to its children."""
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    for number in (*STOP_SIGNALS, signal.SIGQUIT, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)


def adopt_orphans() -> None:
    """On Linux, keep a daemon that a program starts among our descendants, where we can find it."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def kill_descendants(sparing: Iterable[int] = ()) -> None:
    """Those that left their process group too, where /proc tells of them. Needs `adopt_orphans`."""
    spared = set(sparing)
    while doomed := set(children()) - spared:
        for child in doomed:
            try:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)  # its own children are now ours
            except (ProcessLookupError, PermissionError, ChildProcessError):
                spared.add(child)


def reap_orphans(sparing: int) -> None:
    """Those that `adopt_orphans` brought us and that have ended. Each holds a process id until then."""
    if sys.platform == "linux":
        with suppress(ChildProcessError):
            while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid != sparing:
                os.waitpid(ended.si_pid, 0)


def children() -> list[int]:
    if sys.platform == "linux":  # the usual answer, without reading /proc
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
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


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and its kin back until the block ends."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
