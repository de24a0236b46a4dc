"""The output folder: a suite of findings, and the failures that are not sorted yet."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec

from onnx_conform.generate import fingerprint
from onnx_conform.generate.render import case_files
from onnx_conform.suite import records
from onnx_conform.suite.reader import CaseFiles, Suite
from onnx_conform.suite.records import CaseEntry, Manifest, SourceRecord
from onnx_conform.suite.transaction import transaction
from onnx_conform.support import limits
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import read_bytes, write_atomically, write_tree

SOURCE, SCRIPT = "fuzz", "repro.py"
_UNSORTED = ".unsorted"


@dataclass(frozen=True)
class Store:
    root: Path
    subject: str  # a hash of the backend, feed and transform

    def held(self) -> list[CaseFiles]:
        """The findings. The folder becomes a suite if it is none yet."""
        with transaction(self.root) as work:
            manifest = self._manifest()
            if not (self.root / records.MANIFEST).exists():
                work.commit(manifest, set(), set())
            return [Suite(self.root).case(entry) for entry in manifest.cases if entry.source == SOURCE]

    def _manifest(self) -> Manifest:
        if (self.root / records.MANIFEST).exists():
            return Suite(self.root).manifest
        return Manifest(format=records.FORMAT, sources={}, cases=[])

    def add(self, stored: CaseFiles, entry: CaseEntry, script: bytes | None, is_distinct: bool) -> CaseEntry | None:
        """Where the id is taken, a distinct case gets another, and any other is left out."""
        with transaction(self.root) as work:
            manifest = self._manifest()
            taken = {each.id.lower() for each in manifest.cases}
            if entry.id.lower() in taken:
                if not is_distinct:
                    return None
                name = next(name for name in (f"{entry.id}_{n}" for n in count(2)) if name.lower() not in taken)
                script = script and script.replace(entry.id.encode(), name.encode())
                stored, entry = _renamed(stored, entry, name)
            write_tree(work.new / entry.id, stored.files | ({SCRIPT: script} if script else {}))
            manifest.cases.append(entry)
            manifest.sources[SOURCE] = SourceRecord(versions=[fingerprint.versions()], complete=False)
            work.commit(manifest, {SOURCE}, {entry.id})
        return entry

    def merge(self, other: Path) -> Iterator[CaseEntry]:
        """Gives the findings that were new."""
        suite = Suite(other)
        for entry in (entry for entry in suite.manifest.cases if entry.source == SOURCE):
            script = None
            with suppress(ConformError):  # a pack has none
                script = suite.read(f"{entry.id}/{SCRIPT}", limits.CASE_JSON_BYTES)
            if self.add(suite.case(entry), entry, script, is_distinct=False):
                yield entry

    def note_unsorted(self, stored: CaseFiles) -> Path:
        """Whatever stops the campaign now, the next one finds the failure here."""
        data = msgspec.msgpack.encode(stored.files)
        path = self.root / _UNSORTED / f"{self.subject}-{records.digest(data)[:16]}"
        write_atomically(path, data)
        return path

    def unsorted(self) -> list[Path]:
        return sorted((self.root / _UNSORTED).glob(f"{self.subject}-*"))

    def tidy(self) -> None:
        with suppress(OSError):  # it is absent, or not empty
            (self.root / _UNSORTED).rmdir()


def read_unsorted(path: Path) -> CaseFiles:
    try:
        files = msgspec.msgpack.decode(read_bytes(path, limits.CASE_JSON_BYTES), type=dict[str, bytes])
        return CaseFiles.of(files, str(path))
    except (msgspec.DecodeError, KeyError) as error:
        raise ConformError(f"{path}: broken: {error}; delete it") from None


def _renamed(stored: CaseFiles, entry: CaseEntry, name: str) -> tuple[CaseFiles, CaseEntry]:
    files = {key: data for key, data in stored.files.items() if key != records.CASE_JSON}
    stored = case_files(msgspec.structs.replace(stored.record, id=name), files)
    return stored, msgspec.structs.replace(entry, id=name, hash=records.digest(stored.files[records.CASE_JSON]))
