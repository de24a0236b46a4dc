"""Mutations that put a whole pattern inside a subgraph, or its constants into nodes, once its values are drawn."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from onnx_conform.graph.nodes import replace_nodes
from onnx_conform.patterns.mutations.structure import opposite
from onnx_conform.patterns.pattern import Mutant
from onnx_conform.patterns.sketch import Sketch
from onnx_conform.values import dtypes


def constants_as_nodes(sketch: Sketch) -> Iterator[Mutant]:
    if sketch.constants:
        yield "constant_nodes", sketch.finished(_make_constant_nodes)


def in_if(sketch: Sketch) -> Iterator[Mutant]:
    """The other branch has the same inner names, and gives the opposite."""
    yield "in_if", sketch.finished(partial(_wrap_in_if, owns_constants=True))
    yield "in_if_on_outer_constants", sketch.finished(partial(_wrap_in_if, owns_constants=False))


def in_loop(sketch: Sketch) -> Iterator[Mutant]:
    yield "in_loop", sketch.finished(_wrap_in_loop)


def _make_constant_nodes(model: ModelProto) -> None:
    constants = [helper.make_node("Constant", [], [x.name], value=x) for x in model.graph.initializer]
    replace_nodes(model.graph, [*constants, *model.graph.node])
    model.graph.ClearField("initializer")


def _typed_outputs(model: ModelProto) -> list[onnx.ValueInfoProto]:
    """The outputs with their element types alone, as a subgraph's need no more."""
    inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output
    return [helper.make_tensor_value_info(y.name, y.type.tensor_type.elem_type, None) for y in inferred]


def _become(graph: GraphProto, op: str, inputs: list[TensorProto], prefix: str, **subgraphs: GraphProto) -> None:
    graph.initializer.extend(inputs)
    for y in graph.output:
        y.name = f"{prefix}_{y.name}"
    node = helper.make_node(op, [x.name for x in inputs], [y.name for y in graph.output])
    node.attribute.extend(helper.make_attribute(name, subgraph) for name, subgraph in subgraphs.items())
    replace_nodes(graph, [node])


def _wrap_in_if(model: ModelProto, owns_constants: bool) -> None:
    graph, outputs = model.graph, _typed_outputs(model)
    constants = list(graph.initializer) if owns_constants else []
    taken, other = (helper.make_graph(graph.node, name, [], outputs, constants) for name in ("taken", "other"))
    for y in other.output:
        op = opposite(dtypes.by_code(y.type.tensor_type.elem_type)) or "Identity"
        other.node.append(helper.make_node(op, [y.name], [f"opposite_{y.name}"]))
        y.name = f"opposite_{y.name}"
    if owns_constants:
        graph.ClearField("initializer")
    _become(
        graph, "If", [numpy_helper.from_array(np.array(True), "is_taken")], "if", then_branch=taken, else_branch=other
    )


def _wrap_in_loop(model: ModelProto) -> None:
    """Put the graph in a Loop of two trips, whose results are stacked."""
    graph, scalar = model.graph, partial(helper.make_tensor_value_info, shape=[])
    body = helper.make_graph(
        [*graph.node, helper.make_node("Identity", ["goes_on"], ["still_goes_on"])],
        "body",
        [scalar("trip", TensorProto.INT64), scalar("goes_on", TensorProto.BOOL)],
        [scalar("still_goes_on", TensorProto.BOOL), *_typed_outputs(model)],
    )
    limits = {"trips": np.array(2, np.int64), "may_start": np.array(True)}
    _become(graph, "Loop", [numpy_helper.from_array(x, name) for name, x in limits.items()], "loop", body=body)
