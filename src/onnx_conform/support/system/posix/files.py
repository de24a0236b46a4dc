"""Paths, renames and locks. A file system without locks goes without."""

import errno
import fcntl
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

assert sys.platform != "win32"

READING = os.O_RDONLY | os.O_NONBLOCK  # to open a named pipe must not hang
NO_SPACE = (os.strerror(errno.ENOSPC),)


def of_any_length(path: str | Path) -> str:
    """The path as the system takes it, however long it is."""
    return os.fspath(path)


def way_to(path: str | Path, start: Path) -> str:
    """The relative path, with slashes."""
    return os.path.relpath(path, start)


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    return os.pread(descriptor, size, offset)


def replace(source: Path, destination: Path) -> None:
    os.replace(source, destination)


def remove_tree(folder: str | Path) -> None:
    """Remove as much of the folder as can be removed."""
    shutil.rmtree(folder, ignore_errors=True)


def lacks_room(folder: Path, size: int) -> bool:
    """Some file systems tell neither their bytes nor their inodes."""
    disk = os.statvfs(folder)
    return bool((disk.f_blocks and disk.f_bavail * disk.f_frsize < size) or (disk.f_files and not disk.f_favail))


def claim(descriptor: int) -> bool:
    """Lock the file until it is closed. It gives False if another process has the lock."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


@contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """Run the block while none of our other processes runs one for this file or folder."""
    with ExitStack() as stack:
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
