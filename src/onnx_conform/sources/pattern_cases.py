"""Turn a pattern's mutants into cases, leaving out those that are invalid or that the spec does not settle."""

from collections.abc import Iterator
from dataclasses import replace

import onnx

from onnx_conform.cases.answered import answered, checks_little
from onnx_conform.cases.case import Case
from onnx_conform.cases.refusal import grounds_for_refusal
from onnx_conform.graph.declaring import declared_type
from onnx_conform.operators.inputs import Random
from onnx_conform.operators.schemas import is_onnx_older
from onnx_conform.oracle.expect import expect
from onnx_conform.patterns.mutations import ADDED_OPERATORS
from onnx_conform.patterns.pattern import Pattern
from onnx_conform.patterns.plan import Slot, slots
from onnx_conform.patterns.sketch import INVALID, Sketch, hash_of
from onnx_conform.suite.selection import Selection
from onnx_conform.values import models
from onnx_conform.values.checks import ADVISORY

_DRAWS, _DRAWS_IF_DECLARED = 2, 20


class DoesNotBind(Exception):
    pass


def case_id(pattern: Pattern, name: str, sketch: Sketch) -> str:
    return f"extended/{pattern.name}/{sketch.opset}/{sketch.dtype.name}/{name}"


def pattern_cases(pattern: Pattern, selection: Selection) -> Iterator[Case]:
    """At least the selected ones."""
    if not selection.takes_ops(pattern.operators() | ADDED_OPERATORS):
        return
    for slot in slots(pattern):
        if any(_may_take(selection, case_id(pattern, name, sketch), sketch) for name, sketch in slot.candidates):
            yield from filled(pattern, slot)


def _may_take(selection: Selection, name: str, sketch: Sketch) -> bool:
    if not (selection.takes_id(name) and selection.takes_opset(sketch.opset)):
        return False
    try:
        is_drawn = sketch.finishes and selection.goes_by_ops
        ops = models.operators(sketch.draw(Random(0))[0]) if is_drawn else None
    except INVALID:
        return False
    ops = ops or [node.op_type for node in models.walk(sketch.nodes)]
    return selection.takes_ops(ops) and (not selection.like or selection.like.has_all(ops))


def filled(pattern: Pattern, slot: Slot) -> Iterator[Case]:
    made = 0
    for name, sketch in slot.candidates:
        try:
            case = build_case(
                case_id(pattern, name, sketch), sketch, _DRAWS_IF_DECLARED if slot.is_declared else _DRAWS
            )
        except Exception as error:
            # An older onnx lacks some of the operators and types.
            may_be_left_out = not slot.is_declared or is_onnx_older()
            if isinstance(error, (*INVALID, DoesNotBind)) and may_be_left_out:
                continue
            error.add_note(f"while generating {case_id(pattern, name, sketch)}")
            raise
        yield replace(case, family=pattern.name)
        if (made := made + 1) == slot.wanted:
            return


def build_case(name: str, sketch: Sketch, draws: int) -> Case:
    """Random inputs can land on a tie, or cancel to nothing; then the next seed is tried."""
    for attempt in range(draws):
        model, inputs = sketch.draw(Random(hash_of(name, attempt)))
        model = _with_inferred_subgraphs(model)
        answers = [expect(model, values) for values in inputs]
        case = answered(Case(name, model, [], "specified"), inputs, answers)
        if case.basis not in ADVISORY and not case.doubt and not checks_little(answers):
            _declare_outputs(case, sketch)
            onnx.checker.check_model(model, full_check=True)
            return replace(case, may_refuse=case.may_refuse or grounds_for_refusal(model))
    raise DoesNotBind(case.doubt.reason if case.doubt else case.note if case.basis in ADVISORY else "it checks little")


def _with_inferred_subgraphs(model: onnx.ModelProto) -> onnx.ModelProto:
    """Importers need the types of a subgraph's outputs. Inference also refuses most invalid mutants, and quickly."""
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    for graph in models.every_graph(inferred.graph):
        graph.ClearField("value_info")
        for info in graph.output:
            for dim in info.type.tensor_type.shape.dim:
                dim.ClearField("dim_param")
    return inferred


def _declare_outputs(case: Case, sketch: Sketch) -> None:
    """Where the inputs' sizes are not stated, an output's are only those that inference finds."""
    for position, info in enumerate(case.model.graph.output):
        inferred = list(info.type.tensor_type.shape.dim)
        declared = declared_type(info.name, [each.outputs[position].value for each in case.data_sets], sketch.dtype)
        dims = declared.tensor_type.shape.dim
        if info.type.tensor_type.HasField("shape") and len(inferred) != len(dims):
            raise DoesNotBind(f"onnx infers another rank for {info.name}")
        for axis, dim in enumerate(dims):
            known = inferred[axis] if inferred and inferred[axis].HasField("dim_value") else None
            if known and known != dim:
                raise DoesNotBind(f"onnx infers another shape for {info.name}")
            if sketch.symbolic and not known:
                dim.Clear()
        info.type.CopyFrom(declared)
