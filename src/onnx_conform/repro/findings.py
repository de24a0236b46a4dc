"""A suite of failures that a command has found, each with a reproducer beside it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from onnx_conform.generate import fingerprint
from onnx_conform.generate.render import case_files
from onnx_conform.repro.passes import about_the_passes
from onnx_conform.repro.script import write_script
from onnx_conform.repro.trials import Trial, Trials
from onnx_conform.run.session import Session
from onnx_conform.suite import records
from onnx_conform.suite.reader import CaseFiles, Suite
from onnx_conform.suite.records import CaseEntry, Manifest, SourceRecord
from onnx_conform.suite.transaction import transaction
from onnx_conform.support import limits
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import write_tree
from onnx_conform.support.ids import unused_id

SCRIPT = "repro.py"
IfTaken = Literal["rename", "replace", "leave out"]


def script_of(trial: Trial, session: Session, trials: Trials) -> str | None:
    if session.backend == "oracle":
        return None
    trial = trials.as_fed(trial)
    remark = about_the_passes(trial, trials) if trial.result.passes_unoptimised else ""
    return write_script(trial, session, trials.backend, remark)


@dataclass(frozen=True)
class Findings:
    root: Path
    source: str

    def require_writable(self) -> None:
        with transaction(self.root):
            self._manifest()

    def held(self) -> list[CaseFiles]:
        """The folder becomes a suite if it is none yet."""
        with transaction(self.root) as work:
            manifest = self._manifest()
            if not (self.root / records.MANIFEST).exists():
                work.commit(manifest, set(), set())
            return [Suite(self.root).case(entry) for entry in manifest.cases if entry.source == self.source]

    def _manifest(self) -> Manifest:
        if (self.root / records.MANIFEST).exists():
            return Suite(self.root).manifest
        return Manifest(format=records.FORMAT, sources={}, cases=[])

    def add(self, stored: CaseFiles, entry: CaseEntry, script: bytes | None, if_taken: IfTaken) -> CaseEntry | None:
        with transaction(self.root) as work:
            manifest = self._manifest()
            taken = {each.id.lower() for each in manifest.cases}
            if entry.id.lower() in taken and if_taken == "leave out":
                return None
            if entry.id.lower() in taken and if_taken == "rename":
                name = unused_id(entry.id, lambda name: name.lower() in taken)
                script = script and script.replace(entry.id.encode(), name.encode())
                stored, entry = _renamed(stored, entry, name)
            write_tree(work.new / entry.id, stored.files | ({SCRIPT: script} if script else {}))
            manifest.cases[:] = [*(each for each in manifest.cases if each.id != entry.id), entry]
            manifest.sources[self.source] = SourceRecord(versions=[fingerprint.versions()], complete=False)
            work.commit(manifest, {self.source}, {entry.id})
        return entry

    def merge(self, other: Path) -> Iterator[CaseEntry]:
        """Gives those that were new."""
        suite = Suite(other)
        for entry in (entry for entry in suite.manifest.cases if entry.source == self.source):
            script = None
            with suppress(ConformError):  # a pack has none
                script = suite.read(f"{entry.id}/{SCRIPT}", limits.CASE_JSON_BYTES)
            if self.add(suite.case(entry), entry, script, "leave out"):
                yield entry


def _renamed(stored: CaseFiles, entry: CaseEntry, name: str) -> tuple[CaseFiles, CaseEntry]:
    files = {key: data for key, data in stored.files.items() if key != records.CASE_JSON}
    stored = case_files(msgspec.structs.replace(stored.record, id=name), files)
    return stored, msgspec.structs.replace(entry, id=name, hash=records.digest(stored.files[records.CASE_JSON]))
