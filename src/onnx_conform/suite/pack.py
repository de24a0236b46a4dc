"""A suite as one ordinary zip, read in place."""

import os
import stat
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from onnx_conform.suite import records
from onnx_conform.support import limits
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import atomic_file, check_size
from onnx_conform.support.text import one_line

# The zip's comment ends with a checksum of all that is before it, so that damage anywhere shows at once.
_SEAL = b"onnx-conform crc32 "
_DIGITS = 8
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError, OverflowError)


def write_pack(path: Path, members: Iterable[tuple[str, bytes]]) -> None:
    """Members are stored, not compressed: zlib's output differs between its releases."""
    if path.exists() and not _holds_a_suite(path):
        raise ConformError(f"{path}: refusing to overwrite something that is not a pack")
    with atomic_file(path) as file:
        total = 0
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = _SEAL + bytes(_DIGITS)
            for name, data in members:
                check_size(f"{path} unpacked", total := total + len(data), limits.PACK_BYTES, exact=False)
                info = zipfile.ZipInfo(name)
                info.create_system, info.external_attr = 3, (stat.S_IFREG | 0o644) << 16
                archive.writestr(info, data)
        file.write(_checksum(file))


def _holds_a_suite(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            head = archive.open(records.MANIFEST).read(64) if records.MANIFEST in archive.namelist() else b""
            return head.startswith(b'{"format":')
    except _ZIP_ERRORS:
        return path.is_file() and path.stat().st_size == 0


def _checksum(file: BinaryIO) -> bytes:
    """Of all but the last digits, at which it leaves the file."""
    left, crc = file.seek(0, os.SEEK_END) - _DIGITS, 0
    file.seek(0)
    while left > 0 and (chunk := file.read(min(left, limits.MIB))):
        left, crc = left - len(chunk), zlib.crc32(chunk, crc)
    return b"%08x" % crc


class Pack:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._archive = zipfile.ZipFile(path)
        except _ZIP_ERRORS as error:
            raise ConformError(f"{path}: not a whole zip file; was it cut short? ({error})") from None

    def verify(self) -> None:
        members = self._archive.infolist()
        if (total := sum(member.file_size for member in members)) > limits.PACK_BYTES:
            raise ConformError(f"{self._path}: unpacks to {total} bytes, past the limit of {limits.PACK_BYTES}")
        for member in members:
            if cause := self._objection(member):
                raise ConformError(f"{self._path}: member {one_line(member.orig_filename)!r} {cause}")
        if self._archive.comment.startswith(_SEAL):  # one that was zipped again still has each file's hash
            with self._path.open("rb") as file:
                is_intact = _checksum(file) == file.read()
            if not is_intact:
                for member in members:  # to name the damaged one
                    self.read(member.filename, limits.MODEL_BYTES)
                raise ConformError(f"{self._path}: altered since it was packed")

    def _objection(self, member: zipfile.ZipInfo) -> str | None:
        if not records.is_plain_path(member.orig_filename.removesuffix("/")):
            return "would land outside the suite's folder"
        if stat.S_ISLNK(member.external_attr >> 16):
            return "is a symbolic link, which could lead outside the suite's folder"
        if member.file_size > limits.MODEL_BYTES:
            return f"unpacks to {member.file_size} bytes, past the limit of {limits.MODEL_BYTES}"
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
            return "is encrypted, or compressed with something other than deflate"
        return "is there twice" if self._archive.getinfo(member.filename) is not member else None

    def read(self, name: str, limit: int, exact: bool = False) -> bytes:
        try:
            member = self._archive.getinfo(name)
            check_size(f"{self._path}/{name}", member.file_size, limit, exact)
            with self._archive.open(member) as file:
                return file.read(member.file_size + 1)  # bounded, whatever the header claims
        except KeyError:
            raise ConformError(f"{self._path}/{name}: not in the pack") from None
        except _ZIP_ERRORS as error:
            raise ConformError(f"{self._path}/{name}: damaged or altered: {error}") from None
