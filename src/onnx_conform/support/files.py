"""Bounded reads and atomic writes."""

import codecs
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from onnx_conform.support.errors import ConformError
from onnx_conform.support.system import files, pipes

_LFS_POINTER, _LFS_POINTER_BYTES = b"version https://git-lfs.", range(120, 150)


def read_bytes(path: str | Path, limit: int, exact: bool = False) -> bytes:
    """The file's bytes. With `exact`, `limit` is the only size that it may have."""
    try:
        descriptor = os.open(files.of_any_length(path), files.READING)
        try:
            info = os.fstat(descriptor)
            if not stat.S_ISREG(info.st_mode):
                raise ConformError(f"{path}: not a regular file")
            small = os.read(descriptor, info.st_size) if info.st_size in _LFS_POINTER_BYTES else b""
            if small.startswith(_LFS_POINTER):
                raise ConformError(f"{path}: is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
            check_size(str(path), info.st_size, limit, exact)
            return small or os.read(descriptor, info.st_size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ConformError(f"{path}: {'not a regular file' if os.path.isdir(path) else error.strerror}") from None


def check_size(name: str, size: int, limit: int, exact: bool) -> None:
    if exact and size != limit:
        raise ConformError(f"{name}: wrong size, {size} bytes where its type and shape need {limit}")
    if size > limit:
        raise ConformError(f"{name}: {size} bytes is past the limit of {limit}")


def read_text(path: Path, limit: int) -> str:
    """Text as editors save it: UTF-8, or UTF-16 with a byte order mark. Line ends are kept."""
    data = read_bytes(path, limit)
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConformError(f"{path}: line {line} is not valid UTF-8; save the file as UTF-8") from None


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    target = Path(files.of_any_length(path.resolve()))
    aside = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with aside.open("w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                aside.chmod(stat.S_IMODE(target.stat().st_mode))
            files.replace(aside, target)
        finally:
            aside.unlink(missing_ok=True)
    except OSError as error:
        raise ConformError(f"{path}: cannot write: {error.strerror}") from None


def write_atomically(path: Path, data: bytes) -> None:
    try:
        is_stream = path.is_char_device() or path.is_fifo()  # such as /dev/stdout, which must not be replaced
        with path.open("wb") if is_stream else atomic_file(path) as file:
            file.write(data)
    except OSError as error:
        raise ConformError(f"{path}: cannot write: {error.strerror}") from None


def updating(path: Path) -> AbstractContextManager[None]:
    """Keep our other processes from updating this file meanwhile.

    A lock on the file would be lost when the file is replaced, so the lock is on its folder. Updates of other files in
    that folder wait too.
    """
    folder = path.resolve().parent
    with suppress(OSError):  # the write will say why
        folder.mkdir(parents=True, exist_ok=True)
    return files.taking_turns(folder)


def write_tree(folder: str | Path, tree: dict[str, bytes]) -> None:
    """Write files, named by relative paths, into a folder that nobody reads yet."""
    for subfolder in {name.rpartition("/")[0] for name in tree}:
        os.makedirs(files.of_any_length(f"{folder}/{subfolder}"), exist_ok=True)
    for name, data in tree.items():
        with open(files.of_any_length(f"{folder}/{name}"), "wb") as file:
            file.write(data)


def write_temporary(folder: Path, tree: dict[str, bytes]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_tree(folder, tree)
    except OSError as error:
        raise no_temporary_room(folder, error.strerror) from None


def write_to_pipe(descriptor: int, message: bytes | bytearray) -> None:
    """If its reader has died, whoever waits for an answer sees that next."""
    data = memoryview(message)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError as error:
        if not pipes.is_broken(error):
            raise


def temporary_folder() -> str:
    try:
        return tempfile.mkdtemp(prefix="onnx-conform-")
    except OSError as error:
        raise no_temporary_room(error.filename or "TMPDIR", error.strerror) from None


@contextmanager
def scratch_folder() -> Iterator[str]:
    """A file in it that a library still has open is no error."""
    folder = temporary_folder()
    try:
        yield folder
    finally:
        files.remove_tree(folder)


def no_temporary_room(place: object, cause: str | None) -> ConformError:
    return ConformError(f"{place}: cannot write temporary files: {cause}; make room, or set TMPDIR to another folder")
