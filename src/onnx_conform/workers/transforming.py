"""The stage `transform`: pass a case's model through a function, and inspect what comes back."""

import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec
import onnx

from onnx_conform.backends.progress import Progress
from onnx_conform.backends.transforms import Transform
from onnx_conform.cases.render import case_files
from onnx_conform.cases.substitute import objection, with_interface_of
from onnx_conform.graph.digest import graph_digest
from onnx_conform.results.records import Result, Status
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import CASE_JSON, MLIR, MODEL
from onnx_conform.support.errors import Unsupported, message_of
from onnx_conform.support.text import clean
from onnx_conform.values import models, versions
from onnx_conform.values.node_types import TypedModel
from onnx_conform.workers import verdicts
from onnx_conform.workers.protocol import Task


def transformed(
    case: CaseFiles, transform: Transform, task: Task, tell: Callable[[Progress], None]
) -> CaseFiles | Result:
    """The case with its new model, or the transform's failure."""
    record, started = case.record, time.perf_counter()

    def failure(status: Status, message: str, log: str = "") -> Result:
        size = sum(len(data) for name, data in case.files.items() if name != CASE_JSON)
        details: dict[str, Any] = {"size": size, "seconds": round(time.perf_counter() - started, 4)}
        details |= {"log": clean(log, 4000), "despite": clean(record.skip or "")}
        return task.result(status, stage="transform", message=clean(message), **details)

    original, given = (onnx.load_from_string(case.files[MODEL]) for _ in range(2))  # it may edit its argument
    tell(Progress("transform"))
    try:
        model = transform(given)
    except Unsupported as refusal:
        return failure("unsupported", message_of(refusal))
    except Exception as error:
        if not set(record.ops).isdisjoint(models.CONTRIB_IN_DEFAULT_DOMAIN):  # to onnx, such a model is invalid
            return failure("unsupported", _first_cause(error))
        # To fold constants is to run them, so it may refuse whatever a run may.
        status: Status = "differs" if verdicts.may_refuse(record, "run") else "error"
        return failure(status, _first_cause(error), traceback.format_exc())
    tell(Progress(is_our_turn=True))
    if not isinstance(model, onnx.ModelProto):
        return failure("error", f"it returned {type(model).__name__}, not a ModelProto")
    try:
        model = with_interface_of(original, model) if task.restores_interface else model
        serialised, is_changed = model.SerializeToString(), graph_digest(model) != graph_digest(original)
    except Exception as error:
        return failure("error", f"the result cannot be read: {_first_cause(error)}")
    tell(Progress(is_changed=is_changed))
    if cause := objection(original, model, record):
        result = failure("differs" if record.basis == "disputed" else "error", cause)
        result.has_other_interface = not objection(original, with_interface_of(original, model), record)
        return result
    facts = {"opset": models.default_opset(model), "lowest_opset": versions.lowest_opset(TypedModel(model))}
    record = msgspec.structs.replace(record, ops=models.operators(model), **facts)
    kept = {name: data for name, data in case.files.items() if name != CASE_JSON and not name.endswith(MLIR)}
    made = case_files(record, kept | {MODEL: serialised})
    return replace(made, folder=case.folder).as_changed()


def _first_cause(error: BaseException) -> str:
    """Optimisers wrap an error in a list of their passes, or raise another as they try again. The log has them all."""
    seen = [error]
    while (
        cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    ) and cause not in seen:
        seen.append(error := cause)
    return f"{type(error).__name__}: {message_of(error)}".removesuffix(": ")
