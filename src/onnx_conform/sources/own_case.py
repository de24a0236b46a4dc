"""A user's model and inputs, with the oracle's expected values."""

import copy
import math

import numpy as np
import onnx

from onnx_conform.cases import declared
from onnx_conform.cases.answered import answered
from onnx_conform.cases.case import Case, LeftOut
from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import Answer, expect
from onnx_conform.sources.plugin_cases import require_working_in
from onnx_conform.support import limits
from onnx_conform.support.errors import ConformError, Unsupported
from onnx_conform.support.text import one_line
from onnx_conform.values import models
from onnx_conform.values.checks import ADVISORY
from onnx_conform.values.expected import UNCHECKED
from onnx_conform.values.tensors import Tensor, Value

_WAY_OUT = "give expected values as output_N.pb in a case folder"


def own_case(case_id: str, model: onnx.ModelProto, inputs: list[list[Value]]) -> tuple[Case, list[LeftOut]]:
    """`inputs` has an item for each data set. What the case leaves unchecked comes with it."""
    try:
        answers = [checked_answer(model, values) for values in inputs]
    except Unsupported as error:
        raise ConformError(f"{error}; {_WAY_OUT}") from None
    except (CannotEvaluate, ValueError, *models.CHECKER_ERRORS) as error:
        raise ConformError(one_line(str(error), 600)) from None
    names = [output.name for output in model.graph.output]
    if all(len(answer.too_wide) == len(names) for answer in answers):
        raise ConformError(
            f"its bounds are too wide to check anything: {names[0]}: {answers[0].too_wide[0]}; "
            f"try a smaller part of the model or a wider type, or {_WAY_OUT}"
        )
    case = answered(Case(case_id, model, [], "specified"), inputs, answers)
    if case.basis in ADVISORY:
        return case, [LeftOut(case_id, f"its values cannot fail a backend: {case.note}")]
    gaps = dict.fromkeys(gap for answer in answers for gap in gaps_in(names, answer).values())
    return case, [LeftOut(case_id, gap) for gap in gaps]


def checked_answer(model: onnx.ModelProto, inputs: list[Value]) -> Answer:
    require_working_in(model)
    declared.require_one_size_a_name(models.fed_inputs(model.graph), inputs)
    require_fit_to(model, inputs)
    answer = expect(model, inputs)
    for info, output in zip(model.graph.output, answer.outputs):
        if isinstance(y := output.value, Tensor) and output.check.basis != "disputed":
            try:
                declared.require_type(y.dtype, models.tensor_type(info.type))
                declared.require_shape(y.dtype, y.shape, models.tensor_type(info.type))
            except ValueError as error:
                raise ValueError(f"on these inputs, the output {info.name!r} {error}") from None
    return answer


def require_fit_to(model: onnx.ModelProto, inputs: list[Value]) -> None:
    """The oracle assumes a valid model, and would find out that one is too large only by running it."""
    sized = copy.deepcopy(model)
    for info, value in zip(models.fed_inputs(sized.graph), inputs):
        if isinstance(value, Tensor) and info.type.HasField("tensor_type"):
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.dtype.code, value.shape))
            if value.data.size <= limits.TENSOR_RANK and value.dtype.is_integer:  # it may be a shape
                sized.graph.initializer.append(models.tensor_proto(info.name, value))
    graph = onnx.shape_inference.infer_shapes(sized, check_type=True, strict_mode=True, data_prop=True).graph
    weights = {constant.name for constant in graph.initializer}
    for node in (node for node in graph.node if node.input and weights.issuperset(node.input)):
        weights.update(node.output)
    inner = (info for info in graph.value_info if info.name not in weights)  # weights may be read in slabs
    for info in (*models.fed_inputs(graph), *inner, *graph.output):
        shape = [dim.dim_value for dim in info.type.tensor_type.shape.dim]
        if math.prod(shape) > limits.ORACLE_ELEMENTS:
            raise ValueError(f"{info.name!r}, {shape}, is past the oracle's limit of {limits.ORACLE_ELEMENTS} elements")


def gaps_in(names: list[str], answer: Answer) -> dict[int, str]:
    """Say for each output what is not checked in it, and why."""
    gaps = {}
    for position, (name, output) in enumerate(zip(names, answer.outputs)):
        doubt, interval = answer.doubts.get(position), output.interval
        if position in answer.too_wide:
            gaps[position] = f"{name}: its bounds are too wide to check anything: {answer.too_wide[position]}"
        elif doubt and output.check.basis:
            gaps[position] = f"{name}: its values cannot fail a backend: {doubt.reason}"
        elif interval and (count := np.count_nonzero(interval.flags & UNCHECKED)):
            reason = doubt.reason if doubt else answer.unchecked.get(position, "no bound holds")
            gaps[position] = f"{name}: {count} of {interval.flags.size} elements cannot fail a backend: {reason}"
    return gaps
