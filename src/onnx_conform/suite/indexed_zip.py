"""An ordinary zip of stored members, with an index in front of its directory and a checksum in its comment.

zipfile needs 100 microseconds to write a member. To open 400,000 it needs seconds and 250 MB, in every worker.
"""

import re
import stat
import struct
import sys
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile
from typing import BinaryIO

from onnx_conform.support.limits import MIB
from onnx_conform.support.system import files

# The checksum is of all that is before it, so damage anywhere shows at once. Release 0.1.0 wrote no index.
_COMMENT = b"onnx-conform crc32 index %012x %08x "
_COMMENT_PATTERN = re.compile(rb"onnx-conform crc32 (?:index ([0-9a-f]{12}) ([0-9a-f]{8}) )?(.{8})\Z", re.DOTALL)
_DIGITS, _TAIL_BYTES, _BLOCK_BYTES = 8, 64, 1 << 14
_OFFSET_BITS = 36  # an index entry is a hash of the name, and then where the member starts

# The records of the zip format, and its constants.
_HEADER = struct.Struct("<4s5H3L2H")
_DIRECTORY_ENTRY = struct.Struct("<4s6H3L5H2L")
_OFFSET_64, _END_64, _END = struct.Struct("<2HQ"), struct.Struct("<4sQ2H2L4Q4sLQL"), struct.Struct("<4s4H2LH")
_VERSION, _VERSION_64, _ON_UNIX, _IN_UTF8, _FIRST_DAY = 20, 45, 3 << 8, 1 << 11, 33
_READABLE_FILE = (stat.S_IFREG | 0o644) << 16
_MOST_16, _MOST_32 = 0xFFFF, 0xFFFFFFFF
_FAR = _MOST_32  # an offset from here on needs 64 bits


def write(file: BinaryIO, members: Iterable[tuple[str, bytes]]) -> None:
    crc = 0
    for piece in _in_chunks(_pieces(members)):
        crc = zlib.crc32(piece, crc)
        file.write(piece)
    file.write(b"%08x" % crc)


def _pieces(members: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
    index, offset = array("Q"), 0
    with TemporaryFile() as directory:
        for text, data in members:
            name = text.encode()
            about = (0 if text.isascii() else _IN_UTF8, 0, 0, _FIRST_DAY, zlib.crc32(data), len(data), len(data))
            yield _HEADER.pack(b"PK\3\4", _VERSION, *about, len(name), 0) + name
            yield data
            directory.write(_directory_entry(name, about, offset))
            index.append(_key(name) | offset)
            offset += _HEADER.size + len(name) + len(data)
        yield _little_endian(array("Q", sorted(index))).tobytes()
        size = directory.tell()
        directory.seek(0)
        yield from iter(lambda: directory.read(MIB), b"")
    yield _end(len(index), offset + index.itemsize * len(index), size, _COMMENT % (offset, len(index)))


def _directory_entry(name: bytes, about: tuple[int, ...], offset: int) -> bytes:
    version, extra = _VERSION, b""
    if offset >= _FAR:
        version, extra, offset = _VERSION_64, _OFFSET_64.pack(1, 8, offset), _MOST_32
    rest = (len(name), len(extra), 0, 0, 0, _READABLE_FILE, offset)
    return _DIRECTORY_ENTRY.pack(b"PK\1\2", _ON_UNIX | version, version, *about, *rest) + name + extra


def _end(count: int, start: int, size: int, comment: bytes) -> bytes:
    wide = b""
    if count >= _MOST_16 or start >= _FAR:
        record = (b"PK\6\6", 44, _VERSION_64, _VERSION_64, 0, 0, count, count, size, start)
        wide = _END_64.pack(*record, b"PK\6\7", 0, start + size, 1)
        count, start = min(count, _MOST_16), min(start, _MOST_32)
    return wide + _END.pack(b"PK\5\6", 0, 0, count, count, size, start, len(comment) + _DIGITS) + comment


def _in_chunks(pieces: Iterable[bytes]) -> Iterator[bytearray]:
    chunk = bytearray()
    for piece in pieces:
        chunk += piece
        if len(chunk) >= MIB:
            yield chunk
            chunk = bytearray()
    yield chunk


def _key(name: bytes) -> int:
    return zlib.crc32(name) >> (_OFFSET_BITS - 32) << _OFFSET_BITS


def _little_endian(numbers: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


class IndexedZip:
    """A reader that may be opened on any file. It has no file position, which forked processes would share."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor, self._size = descriptor, size
        self._block, self._block_offset = b"", 0
        self._comment = _COMMENT_PATTERN.search(self.read_at(max(0, size - _TAIL_BYTES), _TAIL_BYTES))
        self.is_sealed = bool(self._comment)
        self._index = array("Q")
        if self._comment and self._comment[1]:
            data = self.read_at(int(self._comment[1], 16), int(self._comment[2], 16) * self._index.itemsize)
            self._index.frombytes(data[: len(data) - len(data) % self._index.itemsize])
            _little_endian(self._index)
        self.has_index = bool(self._index)

    def is_intact(self) -> bool:
        crc, end = 0, self._size - _DIGITS
        for start in range(0, end, MIB):
            crc = zlib.crc32(self.read_at(start, min(MIB, end - start)), crc)
        return self._comment is not None and self._comment[3] == b"%08x" % crc

    def find(self, text: str) -> tuple[int, int] | None:
        """Where the member's data starts, and its size."""
        key, length = _key(name := text.encode()), _HEADER.size + len(name)
        for at in range(bisect_left(self._index, key), len(self._index)):
            if (offset := self._index[at] - key) >> _OFFSET_BITS:
                break
            header = self.read_at(offset, length)
            if header[_HEADER.size :] == name:
                *_, size, name_length, _ = _HEADER.unpack_from(header)
                if name_length == len(name):
                    return offset + length, size
        return None

    def read_at(self, offset: int, size: int) -> bytes:
        """A case's files lie together, so one block mostly has them all."""
        start = offset - self._block_offset
        if start < 0 or start + size > len(self._block):
            data = files.read_at(self._descriptor, max(0, min(max(size, _BLOCK_BYTES), self._size - offset)), offset)
            if size > _BLOCK_BYTES:
                return data
            self._block, self._block_offset, start = data, offset, 0
        return self._block[start : start + size]
