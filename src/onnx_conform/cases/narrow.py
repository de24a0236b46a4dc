"""Make a 16-bit case of a float32 one. The expected values are recomputed from the rounded inputs."""

import copy
import warnings
from dataclasses import replace
from itertools import filterfalse

import numpy as np
import onnx

from onnx_conform.bounds import formats
from onnx_conform.cases.answered import answered, checks_little
from onnx_conform.cases.case import CannotWrite, Case
from onnx_conform.cases.refusal import grounds_for_refusal
from onnx_conform.cases.render import whole_case
from onnx_conform.graph.declaring import describe_like
from onnx_conform.graph.retyping import pinned, retyped
from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import expect, true_values
from onnx_conform.oracle.nodes import schemas_in
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.support.errors import Unsupported
from onnx_conform.support.ids import narrowed_id
from onnx_conform.support.text import one_line
from onnx_conform.values import dtypes, models
from onnx_conform.values.checks import ADVISORY, Check
from onnx_conform.values.dtypes import DType
from onnx_conform.values.expected import DataSet, Expected
from onnx_conform.values.tensors import Tensor, Value, from_python, leaves, mapped, to_python

_REFERENCE_ROUNDINGS = 8  # of the largest output, where no bound can be derived


def stored_case(case: CaseFiles) -> Case:
    """The case as its source would give it for narrowing, with the overrides that were applied."""
    return replace(whole_case(case), overrides=case.record.overrides)


def narrowed(case: Case, half: DType) -> Case:
    def with_rounded_constants(to: DType) -> onnx.ModelProto:
        return retyped(
            case.model, dtypes.F32, to, fixed, lambda x: formats.encode(to, _nearest(x, half, "a constant").numbers())
        )

    schema_of = schemas_in(case.model)
    for node in filterfalse(schema_of, models.walk(case.model.graph.node)):
        raise CannotWrite(f"onnx has no schema for {node.op_type}")
    fixed = pinned(case.model, dtypes.F32, (dtypes.F16, dtypes.BF16), schema_of)
    fixed |= {node.output[0] for node, x in models.every_attribute(case.model) if node and x.name == "sparse_value"}
    model = with_rounded_constants(half)
    _infer_outputs(model, half)
    _require_change(case.model.graph, model.graph)
    names = [info.name for info in models.fed_inputs(model.graph)]
    inputs = [
        [
            value if name in fixed else _rounded(value, half, f"input {name}")
            for name, value in zip(names, data_set.inputs)
        ]
        for data_set in case.data_sets
    ]
    if not all(map(models.is_standard, models.walk(model.graph.node))):
        _take_output_types(model, inputs[0], half)
        _require_change(case.model.graph, model.graph)
    describe_like(model, case.model)
    case = replace(case, id=narrowed_id(case.id, half.name), declared={})
    try:
        try:
            answers = [expect(model, values) for values in inputs]
            made = answered(replace(case, model=model), inputs, answers)
        except Unsupported:
            answers, made = [], _by_reference(case, with_rounded_constants(dtypes.F32), model, inputs, half)
    except CannotWrite:
        raise
    except Exception as error:
        raise CannotWrite(
            f"its rounded inputs cannot be evaluated: {type(error).__name__}: {one_line(str(error))}"
        ) from None
    _check_outputs(case, made, half)
    if made.basis not in ADVISORY and checks_little(answers):
        raise CannotWrite(f"in {half.name} an intermediate may overflow, or a sound bound would accept all zeros")
    if len(model.graph.node) != 1:  # one node's body must not excuse an error anywhere in a large model
        return made
    return replace(made, may_refuse=made.may_refuse or grounds_for_refusal(made.model))


def _require_change(before: onnx.GraphProto, after: onnx.GraphProto) -> None:
    if (after.input, after.output) == (before.input, before.output):
        raise CannotWrite("type not allowed: the schema fixes its inputs at float32")


def _take_output_types(model: onnx.ModelProto, inputs: list[Value], half: DType) -> None:
    """Take the output types from the oracle, as onnx neither checks nor infers types outside the standard."""
    try:
        outputs = true_values(model, inputs)
    except (Unsupported, CannotEvaluate) as error:
        raise CannotWrite(f"type not allowed: the model is not valid in {half.name}: {one_line(str(error))}") from None
    for info, output in zip(model.graph.output, outputs):
        for tensor in leaves(output)[:1]:
            models.tensor_type(info.type).elem_type = tensor.dtype.code


def _infer_outputs(model: onnx.ModelProto, half: DType) -> None:
    """An output may stay float32 by its schema, as the statistics of a normalisation do."""
    probe = copy.deepcopy(model)
    for info in probe.graph.output:
        models.tensor_type(info.type).ClearField("elem_type")
    try:
        inferred = onnx.shape_inference.infer_shapes(probe).graph.output
        for info, found in zip(model.graph.output, inferred):
            if models.element_code(found.type) == dtypes.F32.code:
                models.tensor_type(info.type).elem_type = dtypes.F32.code
        models.check(model)
    except (*models.CHECKER_ERRORS, ValueError) as error:
        cause = one_line(str(error).replace("[ShapeInferenceError] ", ""))
        raise CannotWrite(f"type not allowed: the model is not valid in {half.name}: {cause}") from None


def _rounded(value: Value, half: DType, what: str) -> Value:
    return mapped(value, lambda tensor: _nearest(tensor, half, what) if tensor.dtype is dtypes.F32 else tensor)


def _nearest(tensor: Tensor, half: DType, what: str) -> Tensor:
    numbers = tensor.numbers()
    with np.errstate(all="ignore"):
        result = formats.round_to(half, numbers)
    if np.any(lost := np.isinf(result) & np.isfinite(numbers)):
        raise CannotWrite(f"overflow: {what} holds {numbers[lost].flat[0]:g}, which is past the range of {half.name}")
    return formats.encode(half, result)


def _by_reference(
    case: Case, wide: onnx.ModelProto, model: onnx.ModelProto, inputs: list[list[Value]], half: DType
) -> Case:
    from onnx.reference import ReferenceEvaluator

    def widened(info: onnx.ValueInfoProto, value: Value) -> Value:
        was_narrowed = models.element_code(info.type) == dtypes.F32.code
        return mapped(value, lambda tensor: formats.encode(dtypes.F32, tensor.numbers())) if was_narrowed else value

    def expected(info: onnx.ValueInfoProto, value: Value) -> Expected:
        dtype = dtypes.by_code(models.element_code(info.type))
        value = _rounded(value, half, f"output {info.name}") if dtype is half else value
        if not dtype.is_float:
            return Expected(value, Check(rule="value"))
        numbers = np.concatenate([[0], *(tensor.numbers().ravel() for tensor in leaves(value))])
        rtol = _REFERENCE_ROUNDINGS * formats.unit_roundoff(half)
        atol = rtol * float(np.abs(numbers[np.isfinite(numbers)]).max())
        return Expected(value, Check(rule="tolerance", rtol=rtol, atol=atol))

    outputs = []
    with warnings.catch_warnings(action="ignore"):
        for values in inputs:
            feeds = {info.name: to_python(widened(info, x)) for info, x in zip(models.fed_inputs(wide.graph), values)}
            results = ReferenceEvaluator(wide).run(None, feeds)
            outputs.append([expected(info, from_python(y)) for info, y in zip(model.graph.output, results)])
    case = replace(case, model=model, data_sets=[DataSet(*pair) for pair in zip(inputs, outputs)])
    note = "the oracle lacks an operator, so this is onnx.reference at float32 on the rounded inputs"
    return case if case.basis in ADVISORY else replace(case, basis="policy", note=note)


def _check_outputs(case: Case, made: Case, half: DType) -> None:
    for data_set, narrow in zip(case.data_sets, made.data_sets):
        for before, after in zip(data_set.outputs, narrow.outputs):
            old, new = leaves(before.value), leaves(after.value)
            if [tensor.shape for tensor in old] != [tensor.shape for tensor in new]:
                raise CannotWrite("rounding its inputs changes the shape of an output")
            if any(
                a.dtype.is_float and np.any(np.isfinite(a.numbers()) & np.isinf(b.numbers())) for a, b in zip(old, new)
            ):
                raise CannotWrite(f"overflow: a result is past the range of {half.name}")
