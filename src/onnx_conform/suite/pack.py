"""A suite as one ordinary zip, read in place."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING

from onnx_conform.suite import indexed_zip, records, transaction
from onnx_conform.suite.records import Manifest
from onnx_conform.support import limits
from onnx_conform.support.caching import cached_property
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import atomic_file, check_size
from onnx_conform.support.system import files

if TYPE_CHECKING:
    from onnx_conform.suite.foreign_zip import ForeignZip


def is_pack(path: Path) -> bool:
    """Whether the suite there is one, or would be."""
    return path.is_file() or (path.suffix.lower() == ".zip" and not path.exists())


def write_pack(path: Path, manifest: Manifest, cases: Iterable[tuple[str, dict[str, bytes]]]) -> None:
    """Members are stored, not compressed: zlib's output differs between its releases."""

    def members() -> Iterator[tuple[str, bytes]]:
        yield transaction.MARKER, transaction.MARKER_TEXT
        yield records.MANIFEST, (listing := records.encode_manifest(manifest))
        total = len(listing)
        for case_id, case in cases:
            total += sum(map(len, case.values()))
            check_size(f"{path} unpacked", total, limits.PACK_BYTES, exact=False)
            yield from ((f"{case_id}/{name}", data) for name, data in case.items())

    if path.exists() and not _holds_a_suite(path):
        raise ConformError(f"{path}: refusing to overwrite something that is not a pack")
    with atomic_file(path) as file:
        indexed_zip.write(file, members())


def _holds_a_suite(path: Path) -> bool:
    try:
        with closing(Pack(path)) as pack:
            return pack.read(records.MANIFEST, limits.MANIFEST_BYTES).startswith(b'{"format":')
    except ConformError:
        return path.is_file() and path.stat().st_size == 0


class Pack:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._file = FileIO(os.open(files.of_any_length(path), files.READING))
            self._zip = indexed_zip.IndexedZip(self._file.fileno(), os.fstat(self._file.fileno()).st_size)
        except OSError as error:
            raise ConformError(f"{path}: {error.strerror}") from None
        self.is_sealed = self._zip.is_sealed  # one that was zipped again is not, but still has each file's hash

    @cached_property
    def _foreign(self) -> "ForeignZip":
        from onnx_conform.suite.foreign_zip import ForeignZip

        return ForeignZip(self._path)

    def verify(self) -> None:
        is_altered = self.is_sealed and not self._zip.is_intact()
        if is_altered or not self._zip.has_index:
            self._foreign.check_members()
        if is_altered:
            self._foreign.read_all()  # to name the damaged member
            raise ConformError(f"{self._path}: altered since it was packed")

    def read(self, name: str, limit: int, exact: bool = False) -> bytes:
        if not self._zip.has_index:
            return self._foreign.read(name, limit, exact)
        try:
            if not (place := self._zip.find(name)):
                raise ConformError(f"{self._path}/{name}: not in the pack")
            check_size(f"{self._path}/{name}", place[1], limit, exact)
            return self._zip.read_at(*place)
        except OSError as error:
            raise ConformError(f"{self._path}/{name}: {error.strerror}") from None

    def close(self) -> None:
        self._file.close()
        if "_foreign" in vars(self):
            self._foreign.close()
