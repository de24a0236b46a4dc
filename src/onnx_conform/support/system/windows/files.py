"""Paths, renames and locks. While any program has a file open, as a virus scanner may, it can be neither replaced nor
deleted, and nor can its folders.
"""

import errno
import hashlib
import msvcrt
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pywintypes
import win32api
import win32con
import win32event
import win32file
import winerror

assert sys.platform == "win32"

READING = os.O_RDONLY | os.O_BINARY
NO_SPACE = (os.strerror(errno.ENOSPC), win32api.FormatMessage(winerror.ERROR_DISK_FULL).strip(". \r\n"))
_LONG, _DEVICE, _SHARE = "\\\\?\\", "\\\\.\\", "\\\\"
_PAUSES = (0.01, 0.03, 0.1, 0.3, 0.5, 1, 1, 2)  # seconds, for a file to be closed
_WAIT_MILLISECONDS = 100  # Ctrl-C is seen only between waits
_FAR_PAST_THE_END = 1 << 30  # times 4 GiB. A lock keeps readers from the bytes that it covers


def of_any_length(path: str | Path) -> str:
    """The path as the system takes it past 260 characters. Join nothing to it with a slash."""
    if (whole := os.fspath(path).replace("/", "\\")).startswith(_LONG):
        return whole
    if (whole := os.path.abspath(whole)).startswith(_DEVICE):
        return whole
    return f"{_LONG}UNC{whole[1:]}" if whole.startswith(_SHARE) else _LONG + whole


def way_to(path: str | Path, start: Path) -> str:
    """The relative path, with slashes. On another drive it is the full path."""
    try:
        way = os.path.relpath(path, start)
    except ValueError:
        way = os.path.abspath(path)
    return way.replace("\\", "/")


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, size)


def replace(source: Path, destination: Path) -> None:
    for pause in _PAUSES:
        try:
            return os.replace(of_any_length(source), of_any_length(destination))
        except PermissionError:
            time.sleep(pause)
    raise PermissionError(errno.EACCES, "it is read-only, or another program has it open", str(destination))


def remove_tree(folder: str | Path) -> None:
    """Remove as much of the folder as can be removed."""
    for pause in _PAUSES[:4]:
        shutil.rmtree(whole := of_any_length(folder), ignore_errors=True)
        if not os.path.exists(whole):
            return
        time.sleep(pause)


def lacks_room(folder: Path, size: int) -> bool:
    return shutil.disk_usage(folder).free < size


def claim(descriptor: int) -> bool:
    """Lock the file until it is closed. It gives False if another process has the lock."""
    place = pywintypes.OVERLAPPED()
    place.OffsetHigh = _FAR_PAST_THE_END
    flags = win32con.LOCKFILE_EXCLUSIVE_LOCK | win32con.LOCKFILE_FAIL_IMMEDIATELY
    try:
        win32file.LockFileEx(msvcrt.get_osfhandle(descriptor), flags, 1, 0, place)
    except pywintypes.error as error:
        return error.winerror != winerror.ERROR_LOCK_VIOLATION
    return True


@contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """Run the block while no other process of this login runs one for this path. A mutex keeps nothing open."""
    name = hashlib.sha256(os.fsencode(os.path.normcase(path.resolve()))).hexdigest()
    with closing(win32event.CreateMutex(None, False, f"onnx-conform-{name}")) as mutex:
        while win32event.WaitForSingleObject(mutex, _WAIT_MILLISECONDS) == win32event.WAIT_TIMEOUT:
            pass
        try:
            yield
        finally:
            win32event.ReleaseMutex(mutex)
