"""Ways to make a failing case more ordinary, so that two failures of one cause come to look alike."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

import onnx
from onnx import helper

from onnx_conform.cases.case import Case
from onnx_conform.cases.render import leading_type
from onnx_conform.fuzz.causes import ANY_NEIGHBOUR
from onnx_conform.graph import editing as edits
from onnx_conform.operators import OPERATORS
from onnx_conform.operators.elementwise import draws
from onnx_conform.operators.elementwise.unary import UnaryCases
from onnx_conform.oracle.nodes import opsets_of
from onnx_conform.reduce.candidates import recomputed
from onnx_conform.reduce.nodes import fed_values, true_values_by_name
from onnx_conform.values import dtypes, models
from onnx_conform.values.dataflow import names_read, varying_names
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Tensor, Value, converted, mapped

_PLAINEST_FIRST = (dtypes.F32, dtypes.F16, dtypes.F64, dtypes.I32, dtypes.I64, dtypes.I8, dtypes.U8)
_NEUTRAL = {"Identity": 1, "Neg": 1, "Abs": 1, "Not": 1, "Max": 2, "And": 2}  # with their numbers of inputs
_MOST_NODES = 6  # a larger graph has not shrunk, and is not worth the attempts


def in_plainer_types(case: Case) -> Iterator[Case | None]:
    """Its leading type is replaced; then each other that is not among the plainest."""
    graph, lead = case.model.graph, leading_type(case.model.graph)
    declared = (*graph.input, *graph.output)
    codes = [*(models.element_code(info.type) for info in declared), *(x.data_type for x in graph.initializer)]
    for old in sorted(map(dtypes.by_code, dict.fromkeys(codes)), key=lambda dtype: dtype.name != lead):
        if old.name == lead or old not in (dtypes.I64, dtypes.BOOL):
            plainer = _PLAINEST_FIRST[: _PLAINEST_FIRST.index(old)] if old in _PLAINEST_FIRST else _PLAINEST_FIRST
            yield from (_retyped(case, old, new) for new in plainer)


def _retyped(case: Case, old: DType, new: DType) -> Case | None:
    def retyped(x: Tensor) -> Tensor:
        if (result := converted(x, new) if x.dtype is old else x) is None:
            raise ValueError("the new type cannot hold it")
        return result

    model, kept = copy.deepcopy(case.model), _unable_to_be(case.model, new)
    graph = model.graph
    try:
        inputs = [value if name in kept else mapped(value, retyped) for name, value in fed_values(case).items()]
        for constant in (each for each in graph.initializer if each.name not in kept):
            tensor = retyped(models.tensor_of(constant))
            constant.CopyFrom(models.tensor_proto(constant.name, tensor))
    except ValueError:
        return None
    for declared in (models.tensor_type(info.type) for info in (*graph.input, *graph.output) if info.name not in kept):
        declared.elem_type = new.code if declared.elem_type == old.code else declared.elem_type
    for attribute in (each for node in graph.node for each in node.attribute if each.name == "to"):
        attribute.i = new.code if attribute.i == old.code else attribute.i
    plainer = recomputed(case, model, inputs) if model != case.model else None
    # Where only an output was retyped, it has now got its old type back.
    return plainer if plainer and plainer.model != case.model else None


def _unable_to_be(model: onnx.ModelProto, dtype: DType) -> set[str]:
    """Such as indices and axes, which have a type of their own although it may equal that of the data."""
    names, opsets = set(), opsets_of(model)
    for node in model.graph.node:
        if (domain := models.domain_of(node), node.op_type) not in OPERATORS:
            continue
        formal = onnx.defs.get_schema(node.op_type, opsets.get(domain, 1), domain).inputs
        for name, parameter in zip(node.input, formal):
            if not any(f"({dtype.onnx_name})" in spelt for spelt in parameter.types):
                names.add(name)
    return names


def with_less_said(case: Case) -> Iterator[Case | None]:
    """Without an attribute, or without a last optional input."""
    nodes = case.model.graph.node
    if len(nodes) > _MOST_NODES:
        return
    for position, node in enumerate(nodes):
        for dropped in range(len(node.attribute) + (len(node.input) > 1)):
            model = copy.deepcopy(case.model)
            changed = model.graph.node[position]
            if dropped < len(node.attribute):
                del changed.attribute[dropped]
            else:
                del changed.input[-1]
            yield _finished(case, model, fed_values(case))


def with_stand_ins(case: Case) -> Iterator[Iterator[Case | None]]:
    """For each node, the graph with several others in its place. If two of them fail, any will do."""
    for position, node, inner, result, values in _replaceable(case):
        source = inner or f"before_{result}"
        inputs = {} if inner else {source: values[result]}
        stand_ins = [
            helper.make_node(op, [source] * count, [result], ANY_NEIGHBOUR)
            for op, count in _NEUTRAL.items()
            if op != node.op_type
        ]
        yield map(partial(_replaced, case, position, inputs=inputs, values=values), stand_ins)


def with_plainer_neighbours(case: Case) -> Iterator[Case | None]:
    """A node gives way to an input of unknown size, or to the plainest operator of its kind."""
    if len(case.model.graph.node) <= 1:
        return
    for position, node, inner, result, values in _replaceable(case):
        if not inner:
            yield _replaced(case, position, None, {result: values[result]}, values, is_sized=False)
        if (op := _plainest_like(node)) != node.op_type:
            yield _replaced(case, position, helper.make_node(op, node.input, node.output), {}, values)


def _replaceable(case: Case) -> Iterator[tuple[int, onnx.NodeProto, str | None, str, dict[str, Any]]]:
    """A node, what it reads of another's, its result, and every value of the graph."""
    nodes = case.model.graph.node
    if len(nodes) > _MOST_NODES:
        return
    values, made = true_values_by_name(case), {name for node in nodes for name in node.output if name}
    read = {name for node in nodes for name in names_read(node)}
    for position, node in enumerate(nodes):
        inner = next((name for name in node.input if name in made), None)
        result = next((name for name in node.output if name and name in read), next(filter(None, node.output)))
        if node.name != ANY_NEIGHBOUR and isinstance(values.get(inner or result), Tensor):
            yield position, node, inner, result, values


def _plainest_like(node: onnx.NodeProto) -> str:
    operator = OPERATORS.get((models.domain_of(node), node.op_type))
    if operator and isinstance(operator.cases, UnaryCases):
        return "Relu"
    return "Add" if operator and operator.drawing is draws.two_operands else node.op_type


def _replaced(
    case: Case,
    position: int,
    node: onnx.NodeProto | None,
    inputs: dict[str, Tensor],
    values: dict[str, Value],
    is_sized: bool = True,
) -> Case | None:
    model = copy.deepcopy(case.model)
    graph = model.graph
    edits.set_items(graph.node, [*graph.node[:position], *([node] if node else []), *graph.node[position + 1 :]])
    made = {name for each in graph.node for name in each.output}
    edits.set_outputs(graph, [info.name for info in graph.output if info.name in made])
    is_constant = is_sized and varying_names(case.model.graph).isdisjoint(case.model.graph.node[position].output)
    for name, x in inputs.items():
        if is_constant:
            graph.initializer.append(models.tensor_proto(name, x))
        else:
            shape = x.shape if is_sized else [None] * len(x.shape)
            graph.input.append(helper.make_tensor_value_info(name, x.dtype.code, shape))
    return _finished(case, model, {**values, **inputs})


def _finished(case: Case, model: onnx.ModelProto, values: dict[str, Value]) -> Case | None:
    edits.prune(model)
    if not (model.graph.node and model.graph.output):
        return None
    return recomputed(case, model, [values[info.name] for info in models.fed_inputs(model.graph)])
