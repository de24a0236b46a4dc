"""Passes that make a case more ordinary, so that two failures of one cause come to look alike."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import onnx

from onnx_conform.cases.subject import leading_type
from onnx_conform.graph.editing import Editor
from onnx_conform.graph.retyping import pinned, retyped
from onnx_conform.operators import OPERATORS
from onnx_conform.operators.elementwise.binary import binary_drawing
from onnx_conform.operators.elementwise.unary import UnaryCases
from onnx_conform.oracle.nodes import schemas_in
from onnx_conform.reduce.candidates import Edit, fed_values
from onnx_conform.reduce.engine import AnyTwo
from onnx_conform.reduce.trials import Trial
from onnx_conform.values import dtypes, models
from onnx_conform.values.dataflow import names_read, varying_names
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Tensor, converted, mapped

ANY_NEIGHBOUR = "any_neighbour"  # the name of a node whose operator does not matter
_SIMPLEST_FIRST = (dtypes.F32, dtypes.F16, dtypes.F64, dtypes.I32, dtypes.I64, dtypes.I8, dtypes.U8)
_NEUTRAL = {"Identity": 1, "Neg": 1, "Abs": 1, "Not": 1, "Max": 2, "And": 2}  # with their numbers of inputs
_MOST_NODES = 6  # a larger graph has not shrunk, and is not worth the attempts


def simpler_types(trial: Trial) -> Iterator[Edit]:
    """The leading type is replaced; then each other that is not among the simplest."""
    model, lead = trial.case.model, leading_type(trial.case.model.graph)
    inputs = fed_values(trial.case)
    declared = (*model.graph.input, *model.graph.output)
    codes = [*(models.element_code(info.type) for info in declared), *(x.data_type for x in model.graph.initializer)]
    for old in sorted(map(dtypes.by_code, dict.fromkeys(codes)), key=lambda dtype: dtype.name != lead):
        simpler = _SIMPLEST_FIRST[: _SIMPLEST_FIRST.index(old)] if old in _SIMPLEST_FIRST else _SIMPLEST_FIRST
        for new in simpler if old.name == lead or old not in (dtypes.I64, dtypes.BOOL) else ():
            kept, convert = pinned(model, old, [new], schemas_in(model)), partial(_converted, old, new)
            with suppress(OverflowError):
                values = {name: x if name in kept else mapped(x, convert) for name, x in inputs.items()}
                changed = retyped(model, old, new, kept, convert)
                if _sources(changed.graph) != _sources(model.graph):  # else an output gets its old type back
                    yield Edit(changed, values)


def _converted(old: DType, new: DType, x: Tensor) -> Tensor:
    if (result := converted(x, new) if x.dtype is old else x) is None:
        raise OverflowError(f"{new} cannot hold it")
    return result


def _sources(graph: onnx.GraphProto) -> object:
    return graph.input, graph.initializer, graph.node


def fewer_attributes(trial: Trial) -> Iterator[Edit]:
    """A node loses an attribute, or its last input."""
    original = trial.case.model
    nodes = list(models.every_node(original))
    for position, node in enumerate(nodes if len(nodes) <= _MOST_NODES else ()):
        for dropped in range(len(node.attribute) + (len(node.input) > 1)):
            model = copy.deepcopy(original)
            changed = list(models.every_node(model))[position]
            if dropped < len(node.attribute):
                del changed.attribute[dropped]
            else:
                del changed.input[-1]
            yield Edit(Editor(model).finished(), fed_values(trial.case))


def neutral_nodes(trial: Trial) -> Iterator[AnyTwo[Edit]]:
    """If two neutral operators can each take a node's place, any will do."""

    def forms(node: onnx.NodeProto, operand: str | None, result: str, x: Tensor) -> Iterator[Edit]:
        source = operand or f"before_{result}"
        for op in (op for op in _NEUTRAL if op != models.operator_name(node)):
            editor = Editor(model) if operand else Editor(model).feed(source, x, is_constant=result not in varying)
            editor.compute(result, op, [source] * _NEUTRAL[op], ANY_NEIGHBOUR)
            yield Edit(editor.finished(), {**trial.values, source: x})

    model, varying = trial.case.model, varying_names(trial.case.model.graph)
    return (AnyTwo(forms(*each)) for each in _replaceable(trial))


def simpler_nodes(trial: Trial) -> Iterator[Edit]:
    """A node gives way to an input of unknown size, or to the simplest operator of its kind."""
    model = trial.case.model
    for node, operand, result, x in _replaceable(trial) if len(model.graph.node) > 1 else ():
        if not operand:
            outputs = [info.name for info in model.graph.output if info.name not in node.output]
            yield Edit(Editor(model).set_outputs(outputs).feed(result, x, is_sized=False).finished(), trial.values)
        if (op := _simplest_like(node)) != node.op_type:
            yield Edit(Editor(model).compute(result, op, node.input).finished(), trial.values)


def _replaceable(trial: Trial) -> Iterator[tuple[onnx.NodeProto, str | None, str, Tensor]]:
    """A node, the operand that another node makes for it, its result, and the value of that operand or result."""
    nodes = trial.case.model.graph.node
    made = {name for node in nodes for name in node.output if name}
    read = {name for node in nodes for name in names_read(node)}
    for node in nodes if len(nodes) <= _MOST_NODES else ():
        operand = next((name for name in node.input if name in made), None)
        result = next((name for name in node.output if name and name in read), next(filter(None, node.output)))
        if node.name != ANY_NEIGHBOUR and isinstance(x := trial.values.get(operand or result), Tensor):
            yield node, operand, result, x


def _simplest_like(node: onnx.NodeProto) -> str:
    operator = OPERATORS.get((models.domain_of(node), node.op_type))
    if operator and isinstance(operator.cases, UnaryCases):
        return "Relu"
    return "Add" if operator and operator.drawing is binary_drawing else node.op_type
