"""Run versions of one case through a worker, by way of a temporary suite."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import onnx

from onnx_conform.generate.case import Case
from onnx_conform.generate.render import render
from onnx_conform.results.records import Result
from onnx_conform.run.session import Session
from onnx_conform.suite.reader import CaseFiles, Suite
from onnx_conform.suite.records import CASE_JSON, MODEL, CaseEntry, digest
from onnx_conform.suite.values import data_sets
from onnx_conform.support.files import write_temporary
from onnx_conform.workers.pool import Pool


@dataclass(frozen=True)
class Trial:
    """A version of the case, and what the backend made of it."""

    case: Case
    stored: CaseFiles
    entry: CaseEntry
    result: Result
    is_shrunk: bool = False


class Trials:
    def __init__(self, session: Session, pool: Pool) -> None:
        self._session, self._pool = session, pool
        backend = pool.start()
        self.version, self.settings = backend.version, backend.settings

    def run_stored(self, stored: CaseFiles, entry: CaseEntry) -> Trial:
        record, first = stored.record, stored.record.data_sets[0]
        declared = {
            (side, position): value.declared
            for side, values in (("input", first.inputs), ("output", first.outputs))
            for position, value in enumerate(values)
            if value.declared
        }
        model = onnx.load_from_string(stored.files[MODEL])
        case = Case(
            record.id,
            model,
            data_sets(stored),
            record.basis,
            record.note,
            doubt=record.doubt,
            may_refuse=record.may_refuse,
            declared=declared,
        )
        return Trial(case, stored, entry, self._result(stored, entry))

    def run_candidate(self, case: Case, original: CaseEntry) -> Trial:
        stored = render(case)
        entry = msgspec.structs.replace(original, hash=digest(stored.files[CASE_JSON]))
        return Trial(case, stored, entry, self._result(stored, entry), is_shrunk=True)

    def _result(self, stored: CaseFiles, entry: CaseEntry) -> Result:
        self._store(stored)
        (result,) = self._session.results(self._pool, [entry])
        return result

    def _store(self, stored: CaseFiles) -> None:
        # Every version keeps the case's id, so that the config's entries still apply.
        write_temporary(self._session.suite.path / stored.record.id, stored.files)


@contextmanager
def open_trials(session: Session) -> Iterator[Trials]:
    with tempfile.TemporaryDirectory(prefix="onnx-conform-") as folder:
        session = replace(session, suite=Suite(Path(folder)))
        with session.pool() as pool:
            yield Trials(session, pool)
