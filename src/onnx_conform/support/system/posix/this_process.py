"""Settings of the process itself."""

import ctypes
import os
import signal
import sys
from collections.abc import Callable

assert sys.platform != "win32"

# Elsewhere, the system's own libraries start threads, and may not be used after a fork.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
MOST_IN_A_POOL = sys.maxsize
_THREADS = "/proc/self/task"
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def cpu_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def has_one_thread() -> bool:
    """Whether the process is known to have only one thread."""
    return sys.platform == "linux" and os.path.isdir(_THREADS) and len(os.listdir(_THREADS)) == 1


def c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def prepare_the_console() -> None:
    """A terminal needs nothing."""


def after_each_fork(in_the_child: Callable[[], None]) -> None:
    os.register_at_fork(after_in_child=in_the_child)


def die_with_parent(by: signal.Signals = signal.SIGKILL) -> None:
    """On Linux, have the kernel end this process even if its parent is killed outright."""
    _prctl(_PR_SET_PDEATHSIG, by)


def adopt_orphans() -> None:
    """On Linux, keep a daemon that a program starts among our descendants, where we can find it."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        c_library().prctl(option, value, 0, 0, 0)
