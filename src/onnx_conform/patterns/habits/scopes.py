"""Put some of a model's nodes into branches, loop bodies and local functions."""

import copy
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from onnx_conform.graph.nodes import rename, replace_nodes, rewired, unused_name
from onnx_conform.graph.storage import store_like
from onnx_conform.operators import schemas
from onnx_conform.patterns.mutations.functions import add_function
from onnx_conform.values import dtypes, models
from onnx_conform.values.dataflow import names_defined, operands_of
from onnx_conform.values.node_types import declared_types
from onnx_conform.values.tensors import Tensor

CONDITION = "is_taken"  # of the first If that a habit adds
_FIRST_OPSET_WITH_STATELESS_LOOPS = 11
_TRIPS = 2
_TABLE_BYTES = 1100  # onnx and onnxruntime move an initializer to a file of its own from 1024 on
_TAKE_ANY_VALUE = ("Add", "Sub", "Mul")
_MAKE_SIZES_OF_FLOATS = (
    "Cast", "CastLike", "Compress", "NonMaxSuppression", "NonZero", "OneHot", "Range", "Resize", "Unique", "Upsample",
)  # fmt: skip


@cache
def can_give(op: str, opset: int, code: int) -> bool:
    """Whether its last result may be a tensor of this type."""
    return bool(code) and f"tensor({dtypes.by_code(code).onnx_name})" in schemas.of(op, opset).outputs[-1].types


class _Part(NamedTuple):
    """Some nodes in a row of the main graph."""

    span: range
    nodes: list[NodeProto]
    inputs: list[str]
    outputs: list[str]  # that a later node reads, or the graph gives


def _part(graph: GraphProto, span: range) -> _Part:
    nodes = [copy.deepcopy(graph.node[at]) for at in span]
    made = [name for node in nodes for name in node.output if name]
    needed = {name for node in graph.node[span.stop :] for name in operands_of(node)} | {y.name for y in graph.output}
    inputs = dict.fromkeys(name for node in nodes for name in operands_of(node) if name not in made)
    return _Part(span, nodes, list(inputs), [name for name in made if name in needed])


def _whole(model: ModelProto) -> range:
    return range(len(model.graph.node))


def _halves(model: ModelProto) -> list[range]:
    """The halves of the main graph. The second comes first, so that replacing it leaves the first in its place."""
    count = len(model.graph.node)
    return [half for half in (range(count // 2, count), range(count // 2)) if half]


def _replace(graph: GraphProto, part: _Part, nodes: Iterable[NodeProto]) -> None:
    replace_nodes(graph, [*graph.node[: part.span.start], *nodes, *graph.node[part.span.stop :]])
    defined = {x.name for x in graph.initializer} | {name for node in graph.node for name in node.output}
    for info in [info for info in graph.value_info if info.name not in defined]:
        graph.value_info.remove(info)


def _add_constant(model: ModelProto, wanted: str, value: object, taken: set[str]) -> str:
    model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), unused_name(wanted, taken)))
    return model.graph.initializer[-1].name


def _result_types(model: ModelProto, part: _Part, *through: str) -> list[onnx.TypeProto] | None:
    """None unless they are known, and each of these operators can pass them on."""
    opset, types = models.default_opset(model), dict[str, onnx.TypeProto]()
    with suppress(*models.CHECKER_ERRORS):
        types = declared_types(onnx.shape_inference.infer_shapes(model).graph)
    found = [copy.deepcopy(types.get(name, onnx.TypeProto())) for name in part.outputs]
    if not (opset and found and all(can_give(op, opset, y.tensor_type.elem_type) for y in found for op in through)):
        return None
    for dim in (dim for y in found for dim in y.tensor_type.shape.dim):
        dim.ClearField("dim_param")
    model.ir_version = max(model.ir_version, models.FIRST_IR_WITH_PURE_CONSTANTS)
    return found


def _body(model: ModelProto, part: _Part, types: Sequence[onnx.TypeProto], taken: set[str]) -> GraphProto:
    """A subgraph of these nodes. It takes over the initializers that nothing else needs."""
    graph = model.graph
    others = (node for at, node in enumerate(graph.node) if at not in part.span)
    needed = {name for node in others for name in operands_of(node)} | {x.name for x in (*graph.input, *graph.output)}
    owned = [x for x in graph.initializer if x.name in part.inputs and x.name not in needed]
    outputs = [helper.make_value_info(name, declared) for name, declared in zip(part.outputs, types)]
    body = helper.make_graph(part.nodes, unused_name("body", taken), [], outputs, owned)
    for tensor in owned:
        graph.initializer.remove(tensor)
    inner = {name: unused_name(f"inner_{name}", taken) for name in part.outputs}
    rename(body, lambda name: inner.get(name, name))
    return body


def _decoy(taken_branch: GraphProto) -> GraphProto:
    """The branch that is not taken has the same names. Its weights have the other sign, where that keeps it valid."""
    branch = copy.deepcopy(taken_branch)
    branch.name = f"other_{branch.name}"
    nodes = list(models.walk(branch.node))
    if any(node.domain or node.op_type in _MAKE_SIZES_OF_FLOATS for node in nodes):
        return branch
    particular = {x for node in nodes if node.op_type not in _TAKE_ANY_VALUE for x in node.input}
    for tensor in branch.initializer:
        x, original = models.tensor_of(tensor), copy.deepcopy(tensor)
        if x.dtype.is_float and x.dtype.is_native and (len(x.shape) > 2 or tensor.name not in particular):
            tensor.CopyFrom(models.tensor_proto(tensor.name, Tensor(x.dtype, np.asarray(-x.data))))
            store_like(tensor, original)
    return branch


def put_in_a_branch(model: ModelProto, span: range) -> None:
    part, taken = _part(model.graph, span), names_defined(model.graph)
    if types := _result_types(model, part, "If"):
        body, condition = _body(model, part, types, taken), _add_constant(model, CONDITION, True, taken)
        node = helper.make_node("If", [condition], part.outputs, then_branch=body, else_branch=_decoy(body))
        _replace(model.graph, part, [node])


def in_a_branch(model: ModelProto) -> None:
    put_in_a_branch(model, _whole(model))


def second_half_in_a_branch(model: ModelProto) -> None:
    for half in _halves(model)[:1]:
        put_in_a_branch(model, half)


def halves_in_sibling_branches(model: ModelProto) -> None:
    for half in _halves(model):
        put_in_a_branch(model, half)


def dead_branch(model: ModelProto) -> None:
    """An If that nothing needs reads what the first half of the nodes gives."""
    part, taken = _part(model.graph, range((len(model.graph.node) + 1) // 2)), names_defined(model.graph)
    if types := _result_types(model, part, "If", "Identity"):
        read, dead = ([unused_name(f"{x}_{y}", taken) for y in part.outputs] for x in ("read", "dead"))
        body, condition = _passing_on(part.outputs, read, types), _add_constant(model, CONDITION, True, taken)
        model.graph.node.append(helper.make_node("If", [condition], dead, then_branch=body, else_branch=_decoy(body)))


def _passing_on(outer: list[str], outputs: list[str], types: Sequence[onnx.TypeProto]) -> GraphProto:
    nodes = [helper.make_node("Identity", [x], [y]) for x, y in zip(outer, outputs)]
    return helper.make_graph(nodes, f"gives_{outputs[0]}", [], list(map(helper.make_value_info, outputs, types)))


def in_a_loop_body(model: ModelProto) -> None:
    """The results are those of the last trip. The body looks up whether to go on in a large initializer of its own."""
    part, taken = _part(model.graph, _whole(model)), names_defined(model.graph)
    is_possible = (models.default_opset(model) or 1) >= _FIRST_OPSET_WITH_STATELESS_LOOPS
    if not (is_possible and (types := _result_types(model, part, "Loop", "Gather"))):
        return
    body = _body(model, part, types, taken)
    trip, goes_on, still_goes_on, table = (unused_name(x, taken) for x in ("trip", "goes_on", "still_goes_on", "table"))
    body.input.append(helper.make_tensor_value_info(trip, TensorProto.INT64, []))
    body.input.append(helper.make_tensor_value_info(goes_on, TensorProto.BOOL, []))
    body.initializer.append(numpy_helper.from_array(np.ones(_TABLE_BYTES, bool), table))
    body.node.append(helper.make_node("Gather", [table, trip], [still_goes_on]))
    body.output.insert(0, helper.make_tensor_value_info(still_goes_on, TensorProto.BOOL, []))
    limits = [_add_constant(model, "trips", np.int64(_TRIPS), taken), _add_constant(model, "may_start", True, taken)]
    last = _add_constant(model, "last_trip", np.int64(_TRIPS - 1), taken)
    stacks = [unused_name(f"stacked_{name}", taken) for name in part.outputs]
    picks = [helper.make_node("Gather", [stack, last], [name]) for stack, name in zip(stacks, part.outputs)]
    _replace(model.graph, part, [helper.make_node("Loop", limits, stacks, body=body), *picks])


def put_in_a_function(model: ModelProto, span: range, name: str = "Block", overload: str = "") -> bool:
    """Whether the nodes now are one call."""
    part = _part(model.graph, span)
    if part.outputs:
        _replace(model.graph, part, [add_function(model, name, part.inputs, part.outputs, part.nodes, overload)])
    return bool(part.outputs)


def in_nested_functions(model: ModelProto) -> None:
    """One function calls two others, which have one name in two domains."""
    for half in _halves(model):
        put_in_a_function(model, half)
    put_in_a_function(model, _whole(model), "Layer")


def halves_in_overloads(model: ModelProto) -> None:
    for half, overload in zip(_halves(model), ("second", "first")):
        put_in_a_function(model, half, overload=overload)


def in_a_function_with_a_branch(model: ModelProto) -> None:
    second_half_in_a_branch(model)
    put_in_a_function(model, _whole(model))


def called_in_and_outside_a_branch(model: ModelProto) -> None:
    """The function holds a branch too. One branch of an If calls it, and the other gives the outer call's results."""
    graph = model.graph
    if not (types := _result_types(model, _part(graph, _whole(model)), "If", "Identity")):
        return
    in_a_function_with_a_branch(model)
    part, taken = _part(graph, _whole(model)), names_defined(graph)
    (call,) = part.nodes
    outer, called, kept = ([unused_name(f"{x}_{y}", taken) for y in call.output] for x in ("outer", "called", "kept"))
    results, condition = list(map(helper.make_value_info, called, types)), _add_constant(model, CONDITION, True, taken)
    calling = helper.make_graph([rewired(call, outputs=called)], unused_name("calling", taken), [], results)
    keeping = _passing_on(outer, kept, types)
    choice = helper.make_node("If", [condition], part.outputs, then_branch=calling, else_branch=keeping)
    _replace(graph, part, [rewired(call, outputs=outer), choice])
