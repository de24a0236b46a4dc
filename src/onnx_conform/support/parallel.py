"""Processes that do a share of our own work, and never outlive us. Where they are not forked, the work is pickled."""

import gc
import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from onnx_conform.support.errors import ConformError
from onnx_conform.support.system import signals, this_process

_work: Any = None


def use_one_blas_thread() -> None:
    """Our processes already fill the cores. Call it before numpy is imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def context() -> Any:
    return multiprocessing.get_context(this_process.START_METHOD)


def become_a_child() -> None:
    """The first step of each such process."""
    signals.leave_to_the_parent()
    this_process.die_with_parent()
    gc.freeze()  # or each collection would walk all that has been imported
    gc.set_threshold(20_000)
    if multiprocessing.get_start_method() != "fork":
        threading.Thread(target=_end_with_the_parent, daemon=True).start()


def _end_with_the_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


@contextmanager
def process_pool(jobs: int, work: object, if_one_dies: str) -> Iterator[ProcessPoolExecutor]:
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(min(jobs, this_process.MOST_IN_A_POOL), context(), _start, (work,)) as pool:
        try:
            yield pool
        except BrokenProcessPool:
            raise ConformError(if_one_dies) from None
        except BaseException:
            for child in set(multiprocessing.active_children()) - others:
                child.kill()
            raise


def shared_work() -> Any:
    """The `work` that was given to `process_pool`. Call it in a process of that pool."""
    return _work


def _start(work: object) -> None:
    global _work
    _work = work
    become_a_child()
