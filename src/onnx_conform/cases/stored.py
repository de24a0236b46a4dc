"""A stored case as the `Case` that it was rendered from."""

import onnx

from onnx_conform.cases.case import Case
from onnx_conform.suite import earlier
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import MODEL
from onnx_conform.suite.values import data_sets


def whole_case(stored: CaseFiles) -> Case:
    """Without model.mlir, which no change to the model would follow."""
    record, first = stored.record, stored.record.data_sets[0]
    declared = {
        (side, position): value.declared
        for side, values in (("input", first.inputs), ("output", first.outputs))
        for position, value in enumerate(values)
        if value.declared
    }
    return Case(
        record.id,
        onnx.load_from_string(stored.files[MODEL]),
        data_sets(stored),
        record.basis,
        record.note,
        record.skip,
        record.doubt,
        record.may_refuse,
        declared=declared,
        more_files=earlier.files_in(stored),
    )
