"""Keep a backend's worker from one call to the next, for as long as a new one would be the same.

Each thread has workers of its own, because on Linux a worker ends with the thread that started it.
"""

import os
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from onnx_conform.expectations.config import Settings
from onnx_conform.expectations.config_files import Request, load_config
from onnx_conform.expectations.operator_names import require_known_operators
from onnx_conform.run.session import Session
from onnx_conform.suite.reader import DEFAULT_SUITE, Suite
from onnx_conform.workers.pool import Pool

_MOST_KEPT = 4  # in a thread
_OF_EACH_TEST = "PYTEST_CURRENT_TEST"
_of_the_parent: list[Pool] = []  # in a forked process. They must be neither closed nor collected here


class Wanted(NamedTuple):
    backend: str | None
    configs: tuple[Path, ...]
    timeout: float | None


class _Kept:
    def __init__(self, wanted: Wanted) -> None:
        backend, config = load_config(Request(wanted.configs, Settings(backend=wanted.backend)), list)
        require_known_operators(config, list)
        self.session = Session(Suite(DEFAULT_SUITE), backend, config)
        self.pool, self.in_use = self.session.pool(), threading.Lock()
        # It also runs when the thread ends, and when the process does.
        self.close = weakref.finalize(self, _close, self.pool, self.in_use, os.getpid())
        self._surroundings = _surroundings()
        self._stamps = _stamps(map(str, config.provenance.users_entries))

    def start(self) -> None:
        backend = self.pool.start()
        self._stamps |= _stamps([*backend.files, *(backend.transform.files if backend.transform else ())])

    @property
    def is_current(self) -> bool:
        """A kernel that has been rebuilt, or is chosen by a variable, must not pass on the strength of the old one."""
        return self.close.alive and self._surroundings == _surroundings() and self._stamps == _stamps(self._stamps)


def _close(pool: Pool, in_use: threading.Lock, owner: int) -> None:
    if os.getpid() != owner:
        _of_the_parent.append(pool)
    elif not in_use.locked():  # by a daemon thread, as the process ends. Then its keeper cleans up
        pool.close()


def _surroundings() -> object:
    """What a worker inherits."""
    variables = {name: value for name, value in os.environ.items() if name != _OF_EACH_TEST}
    return os.getpid(), os.getcwd(), list(sys.path), variables


def _stamps(paths: Iterable[str]) -> dict[str, tuple[int, int, int] | None]:
    def stamp(path: str) -> tuple[int, int, int] | None:
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    return {path: stamp(path) for path in paths}


class _OfThisThread(threading.local):
    def __init__(self) -> None:
        self.kept: dict[Wanted, _Kept] = {}  # the one that was used last comes last


_this_thread = _OfThisThread()


@contextmanager
def kept_worker(wanted: Wanted) -> Iterator[tuple[Session, Pool]]:
    """After an exception, such as Ctrl-C, the worker may still be busy with its case, so it is not kept."""
    all_kept, key = _this_thread.kept, wanted._replace(timeout=None)
    kept = all_kept.pop(key, None)
    if kept and not kept.is_current:
        kept.close()
        kept = None
    while len(all_kept) >= _MOST_KEPT:
        all_kept.pop(next(iter(all_kept))).close()
    is_new, kept = kept is None, kept or _Kept(wanted)
    try:
        with kept.in_use:
            kept.pool.timeouts = kept.session.config.timeouts(wanted.timeout)
            kept.pool.retire_dead()
            if is_new:
                kept.start()
            yield kept.session, kept.pool
    except BaseException:
        kept.close()
        raise
    all_kept[key] = kept
