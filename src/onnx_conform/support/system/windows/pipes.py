"""Wait for any of several pipes, and read what one holds. Windows waits for no plain pipe, so we look in turn."""

import errno
import math
import msvcrt
import os
import selectors
import sys
import time
from typing import Any

import pywintypes
import win32pipe

assert sys.platform == "win32"

_SHARE_OF_THE_WAIT, _LONGEST_NAP = 1 / 8, 0.01  # so an answer is seen soon, and a long wait costs little


class Selector(selectors.SelectSelector):
    def register(self, fileobj: Any, events: int = selectors.EVENT_READ, data: Any = None) -> selectors.SelectorKey:
        return super().register(fileobj, events, data)

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        started = time.perf_counter()
        while True:
            ready = [(key, selectors.EVENT_READ) for key in self.get_map().values() if _held_by(key.fd) != 0]
            waited = time.perf_counter() - started
            if ready or waited >= (math.inf if timeout is None else timeout):
                return ready
            time.sleep(min(waited * _SHARE_OF_THE_WAIT, _LONGEST_NAP))


def _held_by(descriptor: int) -> int | None:
    """How many bytes the pipe holds, or None at its end."""
    try:
        return int(win32pipe.PeekNamedPipe(msvcrt.get_osfhandle(descriptor), 0)[1])
    except pywintypes.error:
        return None


def read_now(descriptor: int, most: int) -> bytes | None:
    """It gives b"" at the pipe's end, and None if the pipe holds nothing yet."""
    if (count := _held_by(descriptor)) is None:
        return b""
    return os.read(descriptor, min(count, most)) if count else None


def is_broken(error: OSError) -> bool:
    """Whether a write failed because nobody reads any more. The C library mostly calls that an invalid argument."""
    return isinstance(error, BrokenPipeError) or (error.errno == errno.EINVAL and error.filename is None)
