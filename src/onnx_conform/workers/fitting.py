"""Keep from a backend what is outside its scope or past its opset, and give the rest versions that it takes."""

from dataclasses import dataclass, replace
from itertools import islice

import msgspec

from onnx_conform.backends import restamp
from onnx_conform.backends.description import Implied, Supports
from onnx_conform.results.records import Lowering, Result
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import MLIR, MODEL, CaseRecord
from onnx_conform.support.caching import cached_property
from onnx_conform.support.text import one_line
from onnx_conform.values.safe_steps import SAFE_STEPS
from onnx_conform.workers.protocol import Task

_OLDEST_OPSET = 7  # few backends promise anything before it
_MOST_STEPS = 8  # as many as any one operator has


@dataclass(frozen=True)
class Fitting:
    backend: str
    supports: Supports
    implied: Implied

    @cached_property
    def _has_scope(self) -> bool:
        return bool(self.supports.given)

    def lowering(self, case: CaseFiles, lowest_opset: int | None, task: Task) -> Lowering | Result | None:
        """What the model must be given, if anything; or the result, if it must not be run."""
        opset, max_opset, max_ir_version = case.record.opset or 0, self.supports.max_opset, None
        if self._has_scope:
            lacking, lowest_opset, max_ir_version = _scope_check(self.supports, case.files[MODEL])
            if lacking:
                message = one_line(f"out of scope: needs {', '.join(lacking)}")
                return task.result("skipped", message=message, out_of_scope=True)
        limit = self.implied.max_opset
        if limit and min(opset, max_opset or opset) > limit:
            if not self.implied.may_lower or (lowest_opset or opset) > limit:
                message = f"needs opset {opset}; this {self.backend} stops at {limit}"
                return task.result("unsupported", stage="prepare", message=message, past_opset=True)
            max_opset = limit
        limits = (max_ir_version, self.implied.max_ir_version if self.implied.may_lower else None)
        max_ir_version = min(filter(None, limits), default=None)
        lowering = Lowering(
            opset=max_opset if max_opset and opset > max_opset else None,
            ir_version=max_ir_version
            if max_ir_version and restamp.ir_version(case.files[MODEL]) > max_ir_version
            else None,
        )
        return lowering if lowering != Lowering() else None

    def after_refusal(self, case: CaseFiles, lowest_opset: int | None, first: Lowering | None) -> list[Lowering]:
        """What else to give a model that the backend has declined with `first`, the newest opset first."""
        first = first or Lowering()
        declined = first.opset or case.record.opset
        if not (self.implied.may_lower and declined and lowest_opset):
            return []
        opsets = _earlier_opsets(case.record, lowest_opset, declined)
        return [msgspec.structs.replace(first, opset=opset, declined=declined) for opset in opsets]


def _earlier_opsets(record: CaseRecord, lowest: int, declined: int) -> list[int]:
    """The last opset of each earlier version of an operator, where its kernels may stop.

    A backend may stop at an opset too, so also the lowest with the model's own versions, and the lowest of all.
    """
    if all("." in op for op in record.ops):  # the opset says nothing of a vendor's operators
        return []
    steps = (opset for opset in range(declined, lowest, -1) if any((op, opset) in SAFE_STEPS for op in record.ops))
    opsets = {*(step - 1 for step in islice(steps, _MOST_STEPS)), max(record.lowest_opset or lowest, lowest), lowest}
    return [opset for opset in sorted({max(each, _OLDEST_OPSET) for each in opsets}, reverse=True) if opset < declined]


def _scope_check(supports: Supports, model: bytes) -> tuple[list[str], int, int | None]:
    """What the model needs and the backend lacks, the model's lowest opset, and the backend's highest IR version."""
    import onnx

    from onnx_conform.values import versions
    from onnx_conform.values.needs import needs_of

    needs = needs_of(onnx.load_from_string(model))
    ir_version = supports.max_ir_version or (versions.ir_version_of(supports.max_opset) if supports.max_opset else None)
    return supports.lacks(needs, ir_version), needs.opset, ir_version


def is_in_scope(supports: Supports, model: bytes) -> bool:
    return not _scope_check(supports, model)[0]


def lowered(case: CaseFiles, lowering: Lowering) -> CaseFiles:
    model, record = case.files[MODEL], case.record
    if lowering.opset:
        model, record = restamp.with_opset(model, lowering.opset), msgspec.structs.replace(record, opset=lowering.opset)
    if lowering.ir_version:
        model = restamp.with_ir_version(model, lowering.ir_version)
    files = {name: data for name, data in case.files.items() if not name.endswith(MLIR)}
    return replace(case, record=record, files=files | {MODEL: model}).as_changed()


def notes_on(lowering: Lowering, opset: int | None) -> list[str]:
    notes = (
        [f"opset lowered from {opset} to {lowering.opset}, where every node means the same"] if lowering.opset else []
    )
    return notes + ([f"IR version lowered to {lowering.ir_version}"] if lowering.ir_version else [])
