"""Make a case from a model and values in the forms that onnx's own tests use."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import numpy_helper

from onnx_conform.cases.case import Case
from onnx_conform.values import dtypes, models
from onnx_conform.values.checks import Check
from onnx_conform.values.expected import BF16_RTOL, DataSet, Expected
from onnx_conform.values.tensors import Value, from_python


def upstream_case(
    case_id: str,
    model: onnx.ModelProto,
    data_sets: Sequence[tuple[Sequence[Any], Sequence[Any]]],
    rtol: float,
    atol: float,
) -> Case:
    checks = [_check(output.type, rtol, atol) for output in model.graph.output]
    converted = [
        DataSet(
            [_value(value) for value in inputs],
            [Expected(_value(value), check) for value, check in zip(outputs, checks, strict=True)],
        )
        for inputs, outputs in data_sets
    ]
    return Case(case_id, model, converted, "upstream")


def _check(declared: onnx.TypeProto, rtol: float, atol: float) -> Check:
    dtype = dtypes.by_code(models.element_code(declared))
    if not dtype.is_inexact:
        return Check(rule="value")
    rtol = max(rtol, BF16_RTOL) if dtype is dtypes.BF16 else rtol
    return Check(rule="tolerance", rtol=float(rtol), atol=float(atol))


def _value(value: Any) -> Value:
    if isinstance(value, list):
        return [_value(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        value = numpy_helper.to_array(value)
    return from_python(value)
