"""Forked processes that inherit what they work on, and never outlive us."""

import multiprocessing
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from onnx_conform.support.errors import ConformError
from onnx_conform.support.processes import die_with_parent

_inherited: Any = None


@contextmanager
def forked(jobs: int, work: object, if_one_dies: str) -> Iterator[ProcessPoolExecutor]:
    context = multiprocessing.get_context("fork")
    others = set(context.active_children())
    with ProcessPoolExecutor(jobs, context, _start, (work,)) as pool:
        try:
            yield pool
        except BrokenProcessPool:
            raise ConformError(if_one_dies) from None
        except BaseException:
            for child in set(context.active_children()) - others:
                child.kill()
            raise


def inherited() -> Any:
    """In a forked process, the `work`."""
    return _inherited


def _start(work: object) -> None:
    global _inherited
    _inherited = work
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
