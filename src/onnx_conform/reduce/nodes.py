"""Passes that take nodes out of a case's graph and its subgraphs, the boldest cut first."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np
import onnx

from onnx_conform.graph.editing import Editor
from onnx_conform.graph.extracting import extracted
from onnx_conform.reduce.candidates import Edit
from onnx_conform.reduce.trials import Trial
from onnx_conform.values import models, node_types
from onnx_conform.values.dataflow import names_read, operands_of, varying_names
from onnx_conform.values.tensors import Tensor, Value

Values = Mapping[str, Value]


def small_pieces(trial: Trial) -> Iterator[Edit]:
    """Most faults need one node or two, and most of these attempts pass, which is cheaper than a crash or a hang."""
    model, result = trial.case.model, trial.result
    nodes = model.graph.node
    if len(nodes) < 2:
        return
    maker_of = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    makers = [sorted({maker_of[name] for name in names_read(node) if name in maker_of}) for node in nodes]
    output = None if result.output is None else model.graph.output[result.output].name
    behind = set(range(len(nodes))) if output is None else {maker_of[output]} if output in maker_of else set()
    for at in reversed(range(len(nodes))):
        behind.update(makers[at] if at in behind else ())
    suspects = sorted(behind, key=lambda at: (nodes[at].op_type not in result.message, at))
    pieces = [[at] for at in suspects]
    pieces += [[maker, at] for at in suspects for maker in makers[at] if len(nodes) > 2]
    pieces += [suspects] if 2 < len(suspects) < len(nodes) else []
    yield from (piece_of(model, positions, trial.values) for positions in pieces)


def piece_of(model: onnx.ModelProto, positions: Sequence[int], values: Values) -> Edit:
    """Cut these nodes out, with the true values at their edge. A result that none of them reads is an output.

    A constant stays one, since most rewrites need that.
    """
    nodes, varying = [model.graph.node[at] for at in sorted(positions)], varying_names(model.graph)
    made = [name for node in nodes for name in node.output if name]
    read = {name for node in nodes for name in operands_of(node)}
    edge = {name: values[name] for name in sorted(read & values.keys() - set(made))}
    constants = {name: x for name, x in edge.items() if isinstance(x, Tensor) and name not in varying}
    inputs = {name: x for name, x in edge.items() if name not in constants}
    outputs = [name for name in made if name not in read]
    return Edit(extracted(model, nodes, inputs, constants, outputs, models.fed_inputs(model.graph)), inputs)


def inlined(trial: Trial) -> Iterator[Edit]:
    """Local functions as their bodies, an If as the branch that it takes, a Loop as its first turn."""
    model = trial.case.model
    if model.functions:
        with suppress(RuntimeError, onnx.checker.ValidationError):
            yield Edit(Editor(node_types.inlined(model)).finished(), trial.values)
    for at, node in _of_the_main_graph(model):
        if models.operator_name(node) == "If" and isinstance(condition := trial.values.get(node.input[0]), Tensor):
            branch = "then_branch" if condition.data.all() else "else_branch"
            yield Edit(Editor(model).inline(at, branch).finished(), trial.values)
        elif models.operator_name(node) == "Loop":
            first_turn = [Tensor.from_numpy(np.int64(0)), Tensor.from_numpy(np.True_)]
            yield Edit(Editor(model).inline(at, "body", first_turn).finished(), trial.values)


def fewer_nodes(trial: Trial) -> Iterator[Edit]:
    model = trial.case.model
    if models.node_count(model) > 1:
        outputs = (Editor(model).set_outputs(names) for names in _other_outputs(model.graph, trial.values))
        editors = chain(outputs, _started_late(model, trial.values), _bypassed(model, trial.values))
        yield from _edits(trial, editors)


def smaller_bodies(trial: Trial) -> Iterator[Edit]:
    """Take results and nodes out of subgraphs and local functions, for a fault that needs those to stay."""
    model = trial.case.model
    inner = dict(enumerate(models.every_node(model)))
    for at, _ in _of_the_main_graph(model):
        del inner[at]
    bypassed = (
        Editor(model).bypass(at, list(node.input).index(name))
        for at, node in reversed(inner.items())
        for name in dict.fromkeys(filter(None, node.input))
    )
    hoisted = (Editor(model).hoist(at) for at in _hoistable(model))
    yield from _edits(trial, chain(map(Editor, _with_fewer_results(model)), bypassed, hoisted))


def _edits(trial: Trial, editors: Iterator[Editor]) -> Iterator[Edit]:
    original = _operators_and_wires(trial.case.model)
    return (Edit(x, trial.values) for x in map(Editor.finished, editors) if _operators_and_wires(x) != original)


def _operators_and_wires(model: onnx.ModelProto) -> object:
    nodes = [(node.op_type, list(node.input), list(node.output)) for node in models.every_node(model)]
    return nodes, [info.name for info in model.graph.output]


def _of_the_main_graph(model: onnx.ModelProto) -> list[tuple[int, onnx.NodeProto]]:
    """Each node with its position among all, those inside subgraphs included."""
    nodes, at = [], 0
    for node in model.graph.node:
        nodes.append((at, node))
        at += sum(1 for _ in models.walk([node]))
    return nodes


def _coarse_to_fine(count: int) -> list[int]:
    """The middle, then the quarters and so on, so that a long graph is halved before it is trimmed."""
    return sorted(range(1, count + 1), key=lambda number: -(number & -number))


def _other_outputs(graph: onnx.GraphProto, values: Values) -> Iterator[list[str]]:
    """Fewer of them; an inner value as the only one; or, in place of one among several, what its node reads."""
    nodes, outputs = graph.node, [info.name for info in graph.output]
    yield from ([name] for name in outputs)
    if len(outputs) > 2:
        yield from (outputs[:at] + outputs[at + 1 :] for at in range(len(outputs)))
    inner = {name for node in nodes for name in node.output if isinstance(values.get(name), Tensor)}
    for number in _coarse_to_fine(len(nodes)):
        yield from ([name] for name in nodes[number - 1].output if name in inner and name not in outputs)
    for node in nodes if len(outputs) > 1 else ():
        if set(node.output) & set(outputs):
            yield [*(name for name in outputs if name not in node.output), *(x for x in node.input if x in inner)]


def _started_late(model: onnx.ModelProto, values: Values) -> Iterator[Editor]:
    """A node's results as inputs, or as constants if that is what they are."""
    nodes, outputs, varying = model.graph.node, {info.name for info in model.graph.output}, varying_names(model.graph)
    for number in _coarse_to_fine(len(nodes)):
        results = {name: values.get(name) for name in nodes[number - 1].output if name}
        tensors = {name: value for name, value in results.items() if isinstance(value, Tensor)}
        if len(tensors) == len(results) and outputs.isdisjoint(results):
            editor = Editor(model)
            for name, tensor in tensors.items():
                editor.feed(name, tensor, is_constant=name not in varying)
            yield editor


def _bypassed(model: onnx.ModelProto, values: Values) -> Iterator[Editor]:
    nodes = _of_the_main_graph(model)
    for at, node in (nodes[number - 1] for number in _coarse_to_fine(len(nodes))):
        result = values.get(node.output[0])
        for name in dict.fromkeys(node.input):
            if isinstance(x := values.get(name), Tensor) and isinstance(result, Tensor) and x.dtype is result.dtype:
                yield Editor(model).bypass(at, list(node.input).index(name))


def _with_fewer_results(original: onnx.ModelProto) -> Iterator[onnx.ModelProto]:
    """Drop one result of a node and of its bodies, whose last outputs are the node's."""
    read = {name for node in original.graph.node for name in names_read(node)}
    for position, holder in enumerate(original.graph.node):
        count = len(holder.output)
        for at in (at for at in range(-count, 0) if count > 1 and holder.output[at] not in read):
            model = copy.deepcopy(original)
            node = model.graph.node[position]
            function = models.called_function(node, models.functions_of(model))
            if bodies := [function] if function else list(models.subgraphs(node)):
                for info in [info for info in model.graph.output if info.name == node.output[at]]:
                    model.graph.output.remove(info)
                for owner in (node, *bodies):
                    del owner.output[at]
                yield model


def _hoistable(model: onnx.ModelProto) -> Iterator[int]:
    """The nodes of subgraphs that read nothing of those but constants. Outside, the other passes can cut them."""
    for start, holder in _of_the_main_graph(model):
        at = start + 1
        for body in models.subgraphs(holder):
            own = {*(info.name for info in body.input), *(name for node in body.node for name in node.output)} - {""}
            for node in body.node:
                is_needed = node.op_type == "Identity" and node.output[0] in (info.name for info in body.output)
                if not is_needed and own.isdisjoint(node.input) and not any(models.subgraphs(node)):
                    yield at
                at += sum(1 for _ in models.walk([node]))
