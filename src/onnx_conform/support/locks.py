"""Keep two of our processes from writing one file at once. A file system without locks goes without."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


def claim(descriptor: int) -> bool:
    """Until the file is closed. False if another process has it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


@contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """To read a file and replace it. The lock is on its folder, which outlasts it."""
    with ExitStack() as stack:
        with suppress(OSError):
            folder = os.open(path.resolve().parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
