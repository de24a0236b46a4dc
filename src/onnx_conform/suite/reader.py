"""Open a suite and read its cases' files, refusing any that is not as the generator wrote it."""

import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from onnx_conform.suite import records
from onnx_conform.suite.pack import Pack
from onnx_conform.suite.records import CaseEntry, CaseRecord, Manifest
from onnx_conform.suite.transaction import finish_interrupted_commit
from onnx_conform.support import limits
from onnx_conform.support.caching import cached_property
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import read_bytes
from onnx_conform.support.patterns import escape
from onnx_conform.values import dtypes

DEFAULT_SUITE = Path("tests_generated")


@dataclass(frozen=True)
class CaseFiles:
    """A case's record and the bytes of its files, case.json included."""

    record: CaseRecord
    files: dict[str, bytes]
    folder: str = ""  # for messages
    copy_command: Callable[[], str] = str  # gives a shell command that copies the files to the working directory

    @classmethod
    def of(cls, files: dict[str, bytes], where: str = "") -> "CaseFiles":
        """The case that these files make up, where no suite holds it."""
        record = records.decode(files[records.CASE_JSON], CaseRecord, where)
        return cls(record, files, where, _no_suite_holds_it)

    @property
    def external_data(self) -> dict[str, bytes]:
        return {name: self.files[name] for name in self.record.external_data}

    def as_changed(self) -> "CaseFiles":
        """Mark a case whose model is no longer the one in its suite."""
        return replace(self, copy_command=partial(_not_the_stored_model, self.record.id))


def _no_suite_holds_it() -> str:
    return ": no suite holds the case"


def _not_the_stored_model(case_id: str) -> str:
    return f": the model is not the stored one, so use onnx-conform repro {shlex.quote(case_id)} with the same options"


class Suite:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self) -> tuple[object, ...]:
        """Another process opens it for itself."""
        return Suite, (self.path,)

    def read(self, name: str, limit: int, exact: bool = False) -> bytes:
        return self.pack.read(name, limit, exact) if self.pack else read_bytes(f"{self.path}/{name}", limit, exact)

    @cached_property
    def pack(self) -> Pack | None:
        return Pack(self.path) if self.path.is_file() else None

    def close(self) -> None:
        if pack := vars(self).pop("pack", None):
            pack.close()

    @property
    def exists(self) -> bool:
        return self.path.stat().st_size > 0 if self.path.is_file() else (self.path / records.MANIFEST).exists()

    @cached_property
    def manifest(self) -> Manifest:
        manifest = self.manifest_of_any_layout
        if manifest.layout != "bin":
            raise ConformError(f"{self.path}: is in ONNX's classic layout; import it with `generate --source`")
        return manifest

    @cached_property
    def manifest_of_any_layout(self) -> Manifest:
        if self.pack:
            self.pack.verify()
        elif not self.path.is_dir():
            raise ConformError(f"{self.path}: no such suite; make one with `onnx-conform generate`")
        finish_interrupted_commit(self.path)
        where = f"{self.path}/{records.MANIFEST}"
        return records.decode(self.read(records.MANIFEST, limits.MANIFEST_BYTES), Manifest, where)

    def operators(self) -> set[str]:
        return {op for entry in self.manifest.cases for op in entry.ops}

    def record(self, entry: CaseEntry) -> tuple[CaseRecord, bytes]:
        name = f"{entry.id}/{records.CASE_JSON}"
        raw = self.read(name, limits.CASE_JSON_BYTES)
        record = records.decode(raw, CaseRecord, f"{self.path}/{name}")
        _verify(raw, entry.hash, f"{self.path}/{name}")
        return record, raw

    def case(self, entry: CaseEntry) -> CaseFiles:
        folder = f"{self.path}/{entry.id}"
        record, raw = self.record(entry)
        sizes = _fixed_sizes(record)
        if unlisted := {records.MODEL, *record.external_data, *sizes} - record.files.keys():
            raise ConformError(f"{folder}/{records.CASE_JSON}: broken: no hash for {min(unlisted)}")
        files = {records.CASE_JSON: raw}
        for name, expected_hash in record.files.items():
            size = sizes.get(name)
            limit = limits.MODEL_BYTES if size is None else size
            files[name] = self.read(f"{entry.id}/{name}", limit, exact=size is not None)
            _verify(files[name], expected_hash, f"{folder}/{name}")
        return CaseFiles(record, files, folder, partial(self._copy_command, entry))

    def _copy_command(self, entry: CaseEntry) -> str:
        if self.pack:
            return (
                f"{shlex.join(['unzip', '-q', str(self.path), f'{escape(entry.id)}/*'])} && cd {shlex.quote(entry.id)}"
            )
        return shlex.join(["cp", "-R", f"{self.path}/{entry.id}/.", "."])


def _verify(data: bytes, expected_hash: str, where: str) -> None:
    if records.digest(data) != expected_hash:
        raise ConformError(
            f"{where}: wrong hash: the file changed after it was generated. "
            "Regenerate the suite; to change a case, add an override"
        )


def _fixed_sizes(record: CaseRecord) -> dict[str, int | None]:
    """The size of each file that holds values; None for strings, whose shape does not fix it."""
    sizes: dict[str, int | None] = {}
    for data_set in record.data_sets:
        for value in (*data_set.inputs, *data_set.outputs):
            for tensor in value.tensors():
                assert tensor.file is not None and tensor.shape is not None
                dtype, count = dtypes.by_name(tensor.dtype), math.prod(tensor.shape)
                sizes[tensor.file] = dtype.byte_size(count) if dtype.bits else None
                for name in tensor.check.interval_files if tensor.check else ():
                    sizes[name] = 2 * dtype.byte_size(count) + count
    return sizes
