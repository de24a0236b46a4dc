"""Add the stored case to a failing result. The run does it, since a worker that has crashed or hung cannot."""

from collections.abc import Callable

from onnx_conform.results.records import Result
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import MODEL


def add_evidence(result: Result, read_case: Callable[[], CaseFiles]) -> None:
    """Refusals get none, as they come in tens of thousands."""
    if result.status in ("pass", "unsupported", "skipped"):
        return
    # These import numpy, which a run otherwise leaves to its workers.
    from onnx_conform.run.outline import outline_of
    from onnx_conform.suite.values import read_value
    from onnx_conform.workers.excerpts import excerpts, value_names

    case = read_case()
    result.model = outline_of(case.files[MODEL])
    if not result.excerpts:
        inputs = case.record.data_sets[0].inputs
        values = [read_value(each, case.files, case.folder) for each in inputs]
        result.excerpts = excerpts(value_names(inputs, "input "), values, None)
