"""The status that a mismatch or an exception earns."""

from onnx_conform.backends.base import Crashed, Failed, NeverReached
from onnx_conform.results.records import Stage, Status
from onnx_conform.suite.records import CaseRecord
from onnx_conform.support.errors import Unsupported
from onnx_conform.values.checks import ADVISORY, Basis
from onnx_conform.values.compare import Mismatch

# The exceptions by which an adapter says what happened. Their messages need no name before them.
ADAPTERS_OWN = (Unsupported, Crashed, Failed, NeverReached)


def of_mismatch(record: CaseRecord, mismatch: Mismatch) -> Status:
    about_values = mismatch.bad is not None
    if mismatch.is_advisory or record.basis == "disputed" or (record.basis in ADVISORY and about_values):
        return "differs"
    return "imprecise" if mismatch.is_in_bound or (mismatch.is_slight and record.basis == "policy") else "wrong"


def grounds(record: CaseRecord, mismatch: Mismatch) -> tuple[Basis, str | None]:
    """What the broken rule rests on, and the case's remark on that."""
    if mismatch.is_advisory and (doubt := mismatch.doubt or record.doubt):
        return doubt.basis, doubt.reason
    if mismatch.bad is None and record.basis not in ("upstream", "disputed"):  # types and shapes are no policy
        return "specified", None
    return record.basis, record.note


def of_exception(record: CaseRecord, error: Exception, stage: Stage) -> Status:
    if isinstance(error, NeverReached):
        return "skipped"
    if isinstance(error, Unsupported | Crashed):
        return "unsupported" if isinstance(error, Unsupported) else "crash"
    return "differs" if may_refuse(record, stage) else "error"


def may_refuse(record: CaseRecord, stage: Stage) -> bool:
    """Where the spec gives no answer, raising an error is an answer too."""
    if record.may_refuse:
        return True
    if record.doubt:  # the rest binds, so the model is valid
        return stage == "run" and record.doubt.basis != "random"
    return record.basis == "disputed" or (record.basis in ("silent", "undefined") and stage == "run")
