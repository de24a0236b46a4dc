"""Have the oracle say what a changed case of one data set must give."""

from dataclasses import replace

import onnx
from onnx import helper

from onnx_conform.cases.answered import answered
from onnx_conform.cases.case import Case
from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import expect
from onnx_conform.oracle.grounds import grounds_of
from onnx_conform.sources.own_case import require_fit_to
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import models
from onnx_conform.values.checks import ADVISORY
from onnx_conform.values.compare import compare
from onnx_conform.values.tensors import Tensor, Value

# A KeyError is a name that a cut left without a source.
_NO_CASE = (
    CannotEvaluate,
    Unsupported,
    KeyError,
    ValueError,
    *models.CHECKER_ERRORS,
)


def recomputed(case: Case, model: onnx.ModelProto, inputs: list[Value]) -> Case | None:
    """The case with another model, whose outputs are declared anew.

    None where that model is invalid, or the spec no longer settles its result.
    """
    graph, (data_set,) = model.graph, case.data_sets
    graph.ClearField("value_info")
    try:
        answer = expect(model, inputs, strict=any(output.check.strict for output in data_set.outputs))
        for info, output in zip(graph.output, answer.outputs, strict=True):
            _declare(info, output.value)
        onnx.checker.check_model(model, full_check=True)
        require_fit_to(model, inputs)  # symbolic sizes and fed axes hide much from the checker
    except _NO_CASE:
        return None
    grounds = grounds_of([answer])
    if grounds.basis in ADVISORY and grounds.basis != case.basis:
        return None
    if grounds.doubt and not (case.doubt or case.basis in (*ADVISORY, "upstream")):  # such as an index now outside
        return None
    return answered(replace(case, model=model), [inputs], [answer])


def why_not_settled(case: Case) -> str | None:
    """Of a case that should be valid, and should expect what a fresh walk of the oracle gives."""
    try:
        onnx.checker.check_model(case.model, full_check=True)
        for data_set in case.data_sets:
            values = [output.value for output in expect(case.model, data_set.inputs).outputs]
            if mismatch := compare([info.name for info in case.model.graph.output], data_set.outputs, values).mismatch:
                return f"the oracle disagrees with itself: {mismatch.message}"
    except _NO_CASE as error:
        return f"the model is invalid: {error}"
    return None


def _declare(info: onnx.ValueInfoProto, value: Value) -> None:
    if isinstance(value, Tensor) and info.type.WhichOneof("value") in (None, "tensor_type"):
        declared = info.type.tensor_type
        if (declared.elem_type, len(declared.shape.dim)) != (value.dtype.code, len(value.shape)):
            info.type.CopyFrom(helper.make_tensor_type_proto(value.dtype.code, value.shape))
    resize(info.type, value)


def resize(declared: onnx.TypeProto, value: Value) -> None:
    """Symbolic dimensions stay so: the bug may depend on them."""
    if declared.HasField("optional_type"):
        resize(declared.optional_type.elem_type, value)
    elif isinstance(value, list):
        for item in value:
            resize(declared.sequence_type.elem_type, item)
    elif isinstance(value, Tensor) and declared.tensor_type.HasField("shape"):
        for dimension, size in zip(declared.tensor_type.shape.dim, value.shape, strict=True):
            if dimension.HasField("dim_value"):
                dimension.dim_value = size
