"""The stage `transform`: pass a case's model through a function, and inspect what comes back."""

import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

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
from onnx_conform.support.errors import Unsupported, causes_of, message_of, with_type
from onnx_conform.support.text import clean
from onnx_conform.values import models, versions
from onnx_conform.values.node_types import TypedModel
from onnx_conform.workers import verdicts
from onnx_conform.workers.execute import require_room
from onnx_conform.workers.protocol import Task

_SEEN_EARLIER = "a run may refuse it, and once it is folded and inlined the cause shows as it is loaded"


class Transformed(NamedTuple):
    case: CaseFiles
    is_changed: bool
    alternative: int  # its place among the transform's models


def transformed(
    case: CaseFiles, transform: Transform, task: Task, tell: Callable[[Progress], None], scratch: Path
) -> list[Transformed] | Result:
    """The case with each new model, or the transform's failure."""
    record, started = case.record, time.perf_counter()

    def failure(status: Status, message: str, log: str = "") -> Result:
        size = sum(len(data) for name, data in case.files.items() if name != CASE_JSON)
        details: dict[str, Any] = {"size": size, "seconds": round(time.perf_counter() - started, 4)}
        details |= {"log": clean(log, 4000), "despite": clean(record.skip or "")}
        return task.result(status, stage="transform", message=clean(message), **details)

    original, given = (onnx.load_from_string(case.files[MODEL]) for _ in range(2))  # it may edit its argument
    tell(Progress("transform"))
    try:
        with _temporary_files_in(scratch):
            returned = transform(given)
    except Unsupported as refusal:
        return failure("unsupported", message_of(refusal))
    except Exception as error:
        require_room(scratch, _first_cause(error), has_written=bool(transform.call.wraps))
        is_invalid_to_onnx = not set(record.ops).isdisjoint(models.CONTRIB_IN_DEFAULT_DOMAIN)
        if is_invalid_to_onnx and not transform.call.is_for_onnxruntime:
            return failure("unsupported", _first_cause(error))
        # To fold constants is to run them, so it may refuse whatever a run may.
        status: Status = "differs" if verdicts.may_refuse(record, "run") else "error"
        return failure(status, _first_cause(error), traceback.format_exc())
    tell(Progress(is_our_turn=True))
    if transform.call.is_for_onnxruntime and verdicts.may_refuse(record, "run"):
        case = replace(case, record=msgspec.structs.replace(record, may_refuse=record.may_refuse or _SEEN_EARLIER))
    made: dict[str, Transformed] = {}  # by digest, since models that compute alike need only one run
    for alternative, model in enumerate(returned):
        if not isinstance(model, onnx.ModelProto):
            return failure("error", f"it returned {type(model).__name__}, not a ModelProto")
        for name in sorted(set(record.fed_defaults) - {info.name for info in model.graph.input}):
            return failure("unsupported", f"it takes {name!r}, an input that has an initializer, for a constant")
        models.mark_as_fed(model.graph, record.fed_defaults)  # it may have dropped our mark
        try:
            model = with_interface_of(original, model) if task.restores_interface else model
            serialised, digest = model.SerializeToString(), graph_digest(model)
            is_changed = digest != graph_digest(original)
        except Exception as error:
            return failure("error", f"the result cannot be read: {_first_cause(error)}")
        tell(Progress(is_changed=is_changed))
        is_loaded = transform.call.is_for_onnxruntime
        if cause := objection(original, model, record, is_loaded):
            has_other_interface = not objection(original, with_interface_of(original, model), record, is_loaded)
            # onnxruntime declares the shapes that it infers, even through an inlined body that no run gets through.
            is_refusal = is_loaded and has_other_interface and verdicts.may_refuse(record, "run")
            result = failure("differs" if record.basis == "disputed" or is_refusal else "error", cause)
            return msgspec.structs.replace(result, alternative=alternative, has_other_interface=has_other_interface)
        if digest not in made:
            made[digest] = Transformed(_with_model(case, model, serialised), is_changed, alternative)
    return list(made.values())


def _with_model(case: CaseFiles, model: onnx.ModelProto, serialised: bytes) -> CaseFiles:
    facts = {"opset": models.default_opset(model), "lowest_opset": versions.lowest_opset(TypedModel(model))}
    record = msgspec.structs.replace(case.record, ops=models.operators(model), **facts)
    kept = {name: data for name, data in case.files.items() if name != CASE_JSON and not name.endswith(MLIR)}
    return replace(case_files(record, kept | {MODEL: serialised}), folder=case.folder).as_changed()


@contextmanager
def _temporary_files_in(folder: Path) -> Iterator[None]:
    """The worker's folder is removed even after a crash."""
    usual, tempfile.tempdir = tempfile.tempdir, str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = usual


def _first_cause(error: BaseException) -> str:
    """Optimisers wrap an error in a list of their passes, or raise another as they try again. The log has them all."""
    return with_type(causes_of(error)[-1])
