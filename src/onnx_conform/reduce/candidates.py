"""Have the oracle say what a changed case must give."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import onnx

from onnx_conform.cases.answered import answered
from onnx_conform.cases.case import Case
from onnx_conform.graph.declaring import declare, describe_like, with_inferred_subgraphs
from onnx_conform.graph.nodes import replace_nodes
from onnx_conform.oracle.evaluate import CannotEvaluate, evaluate
from onnx_conform.oracle.expect import expect, true_values
from onnx_conform.oracle.grounds import grounds_of
from onnx_conform.reduce.habits import keep_habits, refusal_of
from onnx_conform.sources.own_case import require_fit_to
from onnx_conform.support import limits
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import models
from onnx_conform.values.checks import ADVISORY
from onnx_conform.values.compare import compare
from onnx_conform.values.tensors import Value

# A KeyError is a name that a cut left without a source.
_NO_CASE = (
    CannotEvaluate,
    Unsupported,
    KeyError,
    ValueError,
    *models.CHECKER_ERRORS,
)


class Edit(NamedTuple):
    """A changed model, whose expected values have yet to be worked out."""

    model: onnx.ModelProto
    values: Mapping[str, Value]  # of at least its inputs

    @property
    def inputs(self) -> list[Value]:
        return [self.values[info.name] for info in models.fed_inputs(self.model.graph)]


def fed_values(case: Case) -> dict[str, Value]:
    return dict(zip((info.name for info in models.fed_inputs(case.model.graph)), case.data_sets[0].inputs))


def true_values_by_name(case: Case) -> dict[str, Value]:
    """The values of the inputs, and all other values of the main graph if the oracle can give them."""
    graph, values = case.model.graph, fed_values(case)
    names = [tensor.name for tensor in graph.initializer]
    names += [name for node in graph.node for name in node.output if name]
    with suppress(CannotEvaluate, Unsupported):
        values |= _true_values_of(names, case.model, case.data_sets[0].inputs)
    return values


def _true_values_of(names: list[str], model: onnx.ModelProto, inputs: list[Value]) -> dict[str, Value]:
    probe = copy.deepcopy(model)
    probe.graph.ClearField("output")
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return dict(zip(names, true_values(probe, inputs)))


def recomputed(case: Case, edit: Edit) -> Case | None:
    """The case with the edit's model, whose inputs and outputs are declared anew.

    None where that model is invalid, or the spec no longer settles its result.
    """
    model = copy.deepcopy(edit.model)
    if not (model.graph.node and model.graph.output):
        return None
    try:
        keep_habits(model, case.model, values := fed_values(case) | dict(edit.values))
        inputs = Edit(model, values).inputs
        if any(node.op_type == "Loop" for node in models.every_node(model)):  # the edit may have made it endless
            before = evaluate(case.model, case.data_sets[0].inputs, is_reading=True).steps
            evaluate(model, inputs, is_reading=True, most_steps=before + limits.SHORT_RUN_STEPS)
        answer = expect(model, inputs, careful=any(output.check.careful for output in case.data_sets[0].outputs))
        if answer.off_spec and not expect(case.model, case.data_sets[0].inputs).off_spec:
            return None
        _redeclare(model, inputs, [output.value for output in answer.outputs])
        describe_like(model, case.model)
        # onnx may reject a form outside the spec. Such a case is not shrunk, but it can lose the user's values.
        if not (answer.off_spec and _structure(model) == _structure(case.model)):
            models.check(model)
            require_fit_to(model, inputs)  # symbolic sizes and fed axes hide much from the checker
            _require_valid_neighbours(model, inputs)
    except _NO_CASE:
        return None
    grounds = grounds_of([answer])
    if grounds.basis in ADVISORY and grounds.basis != case.basis:
        return None
    if grounds.doubt and not (case.doubt or case.basis in (*ADVISORY, "upstream")):  # such as an index now outside
        return None
    declared = case.declared if _interface(model) == _interface(case.model) else {}
    changed = replace(case, model=model, declared=declared, may_refuse=refusal_of(model, case))
    return answered(changed, [inputs], [answer])


def _require_valid_neighbours(model: onnx.ModelProto, inputs: list[Value]) -> None:
    """onnx forgives whatever follows an operator that it does not know. So inputs take the place of such nodes."""
    functions, nodes = models.functions_of(model), model.graph.node
    known = [node for node in nodes if models.is_standard(node) or models.called_function(node, functions)]
    if 0 < len(known) < len(nodes):
        made = _true_values_of([y for node in nodes if node not in known for y in node.output if y], model, inputs)
        probe = copy.deepcopy(model)
        replace_nodes(probe.graph, known)
        for name, value in made.items():
            declare(probe.graph.input.add(name=name), value)
        require_fit_to(probe, [*inputs, *made.values()])


def _redeclare(model: onnx.ModelProto, inputs: list[Value], outputs: list[Value]) -> None:
    graph = model.graph
    graph.ClearField("value_info")
    constants = {x.name: x for x in graph.initializer}
    for info in (info for info in graph.input if info.name in constants):
        declare(info, models.tensor_of(constants[info.name]))
    for info, value in zip((*models.fed_inputs(graph), *graph.output), (*inputs, *outputs), strict=True):
        declare(info, value)
    if bodies := models.every_graph(graph)[1:]:
        for body in bodies:
            body.ClearField("value_info")
            for info in body.output:
                if info.type.HasField("tensor_type"):
                    info.type.tensor_type.ClearField("shape")
        for node, inferred in zip(graph.node, with_inferred_subgraphs(model).graph.node):
            node.CopyFrom(inferred)


def _structure(model: onnx.ModelProto) -> list[object]:
    graph = model.graph
    return [*graph.node, *graph.input, *((x.name, x.data_type, x.dims) for x in graph.initializer)]


def _interface(model: onnx.ModelProto) -> list[tuple[str, int]]:
    return [(x.name, models.element_code(x.type)) for x in (*models.fed_inputs(model.graph), *model.graph.output)]


def why_not_settled(case: Case) -> str | None:
    """Say why the case is invalid, or why it does not expect what a fresh walk of the oracle gives."""
    try:
        models.check(case.model)
        for data_set in case.data_sets:
            values = [output.value for output in expect(case.model, data_set.inputs).outputs]
            if mismatch := compare([info.name for info in case.model.graph.output], data_set.outputs, values).mismatch:
                return f"the oracle disagrees with itself: {mismatch.message}"
    except _NO_CASE as error:
        return f"the model is invalid: {error}"
    return None
