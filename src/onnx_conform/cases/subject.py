"""The operator and the type under which a case is selected and counted."""

import onnx

from onnx_conform.cases.case import Case
from onnx_conform.values import dtypes, models


def only_operator(case: Case) -> str | None:
    """None for a graph. The If, Loop or function that merely holds a pattern is not what the case tests."""
    nodes = case.model.graph.node
    if len(nodes) != 1 or case.model.functions:
        return None
    op = models.operator_name(nodes[0])
    holds_a_pattern = case.family not in (None, op) and len(list(models.walk(nodes))) > 1
    return None if holds_a_pattern else op


def types_of(case: Case) -> tuple[str, str]:
    """The case's type, and that of its data. They differ for a single node such as Where, which a bool steers."""
    graph = case.model.graph
    if only_operator(case) is None:
        data = _type_of_first(graph, [info.name for info in models.fed_inputs(graph)], but=_steering(graph))
        return data, data
    leading, steering = leading_type(graph), _steering(graph)
    return leading, _type_of_first(graph, graph.node[0].input[:], but=steering) if steering else leading


def leading_type(graph: onnx.GraphProto) -> str:
    """A single node's first input, even if that is a constant; otherwise the graph's first input or output."""
    if len(graph.node) == 1:
        for constant in graph.initializer[:]:
            if graph.node[0].input[:1] == [constant.name]:
                return dtypes.by_code(constant.data_type).name
        if not any(graph.node[0].input) and graph.node[0].op_type.startswith("Optional"):
            return "optional"
    return _type_of_first(graph, [info.name for info in models.fed_inputs(graph)[:1]], but=set())


def _type_of_first(graph: onnx.GraphProto, names: list[str], but: set[str]) -> str:
    """That of the first of these inputs and constants, or of the first output if none is left."""
    name = next((name for name in names if name and name not in but), None)
    for info in graph.input[:]:
        if info.name == name:
            kind = str(info.type.WhichOneof("value"))
            is_container = kind in ("optional_type", "sequence_type", "map_type")
            return kind.removesuffix("_type") if is_container else dtypes.by_code(models.element_code(info.type)).name
    codes = (constant.data_type for constant in graph.initializer[:] if constant.name == name)
    return dtypes.by_code(next(codes, 0) or models.element_code(graph.output[0].type)).name


def _steering(graph: onnx.GraphProto) -> set[str]:
    """The values that are read only as conditions, counts, shapes and the like, by operators with `typed_by`."""
    from onnx_conform.operators import OPERATORS  # slow, and a worker that only renders a case needs none

    steering, data = set[str](), set[str]()
    for node in graph.node[:]:
        operator = OPERATORS.get((models.domain_of(node), node.op_type))
        if not (operator and operator.typed_by and operator.versions):
            data.update(node.input[:])
            continue
        formal = operator.newest_schema.inputs
        for position, name in enumerate(node.input[:]):
            is_data = formal[min(position, len(formal) - 1)].type_str == operator.typed_by
            (data if is_data else steering).add(name)
    return steering - data
