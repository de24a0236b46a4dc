"""The output folder: a suite of findings, and the failures that are not triaged yet."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from onnx_conform.repro.findings import Findings
from onnx_conform.suite import records
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.support import limits
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import read_bytes, write_atomically

SOURCE = "fuzz"
_UNTRIAGED = ".unsorted"


@dataclass(frozen=True)
class Store:
    root: Path
    subject: str  # a hash of the backend, feed and transform

    @property
    def findings(self) -> Findings:
        return Findings(self.root, SOURCE)

    def note_untriaged(self, stored: CaseFiles) -> Path:
        """Whatever stops the campaign now, the next one finds the failure here."""
        data = msgspec.msgpack.encode(stored.files)
        path = self.root / _UNTRIAGED / f"{self.subject}-{records.digest(data)[:16]}"
        write_atomically(path, data)
        return path

    def untriaged(self) -> list[Path]:
        return sorted((self.root / _UNTRIAGED).glob(f"{self.subject}-*"))

    def take_untriaged(self, other: Path) -> int:
        """Copy another folder's untriaged failures, of any subject, and count them. A killed shard leaves some."""
        paths = sorted((other / _UNTRIAGED).glob("[0-9a-f]*"))
        for path in paths:
            write_atomically(self.root / _UNTRIAGED / path.name, read_bytes(path, limits.CASE_JSON_BYTES))
        return len(paths)

    def tidy(self) -> None:
        with suppress(OSError):  # it is absent, or not empty
            (self.root / _UNTRIAGED).rmdir()


def read_untriaged(path: Path) -> CaseFiles:
    try:
        files = msgspec.msgpack.decode(read_bytes(path, limits.CASE_JSON_BYTES), type=dict[str, bytes])
        return CaseFiles.of(files, str(path))
    except (msgspec.DecodeError, KeyError) as error:
        raise ConformError(f"{path}: broken: {error}; delete it") from None
