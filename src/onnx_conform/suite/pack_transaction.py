"""Replace part of a pack all at once.

Each process appends its new cases to a temporary file of its own. The commit writes those and the cases that stay
into a new pack, in the order of their ids, so that its bytes do not depend on who made which.
"""

import glob
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from onnx_conform.suite.pack import write_pack
from onnx_conform.suite.reader import Suite
from onnx_conform.suite.records import CASE_JSON, Manifest, check_relative
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import no_temporary_room, scratch_folder, updating
from onnx_conform.support.system import files

_SIZE_BYTES = 8


class PackTransaction:
    def __init__(self, suite: Suite, scratch: str) -> None:
        self._suite, self._scratch = suite, scratch
        self._began_with = _identity(suite.path)

    def stage(self, case_id: str, case: dict[str, bytes]) -> None:
        check_relative(case_id)
        data = msgspec.msgpack.encode({CASE_JSON: case[CASE_JSON]} | case)
        try:
            with open(f"{self._scratch}/{os.getpid()}", "ab") as file:
                file.writelines([case_id.encode(), b"\n", len(data).to_bytes(_SIZE_BYTES), data])
        except OSError as error:
            raise no_temporary_room(self._scratch, error.strerror) from None

    def commit(self, manifest: Manifest, sources: set[str], replaced: set[str]) -> None:
        path = self._suite.path
        with updating(path):
            if _identity(path) != self._began_with:
                raise ConformError(f"{path}: another program changed it meanwhile, so it is left as it is; try again")
            write_pack(path, manifest, self._cases(manifest))

    def _cases(self, manifest: Manifest) -> Iterator[tuple[str, dict[str, bytes]]]:
        with ExitStack() as stack, closing(self._suite):  # Windows cannot replace a file that is open
            staged: dict[str, tuple[BinaryIO, int, int]] = {}
            for name in glob.glob(f"{glob.escape(self._scratch)}/*"):
                file = stack.enter_context(open(name, "rb"))
                while line := file.readline():
                    size = int.from_bytes(file.read(_SIZE_BYTES))
                    staged[line[:-1].decode()] = file, file.seek(size, os.SEEK_CUR) - size, size
            for entry in sorted(manifest.cases, key=lambda entry: entry.id):
                if entry.id in staged:
                    spool, offset, size = staged[entry.id]
                    yield entry.id, msgspec.msgpack.decode(files.read_at(spool.fileno(), size, offset))
                else:
                    yield entry.id, self._suite.case(entry).files


@contextmanager
def pack_transaction(suite: Suite) -> Iterator[PackTransaction]:
    """Leaving without a commit leaves the pack as it was."""
    try:
        with scratch_folder() as scratch:
            work = PackTransaction(suite, scratch)
            if suite.exists:
                _require_ours(suite)
            yield work
    except OSError as error:
        raise ConformError(f"{suite.path}: cannot write the pack: {error.strerror}") from None


def _require_ours(suite: Suite) -> None:
    """An update would lose what else a zip holds, and the cases of a damaged pack."""
    if not (suite.pack and suite.pack.is_sealed):
        raise ConformError(
            f"{suite.path}: refusing to update a file that onnx-conform did not pack; give --out another name"
        )
    suite.manifest_of_any_layout  # noqa: B018  # to read it verifies the pack, once


def _identity(path: Path) -> tuple[int, ...]:
    return ((info := path.stat()).st_ino, info.st_size, info.st_mtime_ns) if path.exists() else ()
