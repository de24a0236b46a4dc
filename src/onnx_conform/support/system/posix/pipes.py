"""Wait for any of several pipes, and read what one holds."""

import os
import selectors
import sys
from typing import Any

assert sys.platform != "win32"


class Selector(selectors.PollSelector):
    def register(self, fileobj: Any, events: int = selectors.EVENT_READ, data: Any = None) -> selectors.SelectorKey:
        os.set_blocking(fileobj, False)
        return super().register(fileobj, events, data)


def read_now(descriptor: int, most: int) -> bytes | None:
    """Read a pipe that a selector has taken. It gives b"" at the end, and None if the pipe holds nothing yet."""
    try:
        return os.read(descriptor, most)
    except BlockingIOError:
        return None


def is_broken(error: OSError) -> bool:
    """Whether a write failed because nobody reads any more."""
    return isinstance(error, BrokenPipeError)
