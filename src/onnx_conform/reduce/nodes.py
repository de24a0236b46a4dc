"""Ways to make a case's graph smaller, the boldest first."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np
import onnx
from onnx import helper, inliner

from onnx_conform.cases.case import Case
from onnx_conform.graph import editing as edits
from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import true_values
from onnx_conform.reduce.candidates import recomputed
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import models
from onnx_conform.values.dataflow import names_defined, varying_names
from onnx_conform.values.tensors import Tensor, Value

Values = dict[str, Value]


def smaller_graphs(case: Case) -> Iterator[Case | None]:
    """Of a case with one data set. None stands for a cut that leaves no valid case."""
    if models.node_count(case.model) <= 1:
        return
    original, values = case.model, true_values_by_name(case)
    cuts = chain(
        _fewer_outputs(original),
        _lifted(original, values),
        _ended_early(original, values),
        _started_late(original, values),
        _bypassed(original, values),
    )
    for model in cuts:
        edits.prune(model)
        if model.graph.node and model.graph.output and model != original:
            inputs = [values[info.name] for info in models.fed_inputs(model.graph)]
            yield recomputed(replace(case, declared={}), model, inputs)


def fed_values(case: Case) -> Values:
    return dict(zip((info.name for info in models.fed_inputs(case.model.graph)), case.data_sets[0].inputs))


def true_values_by_name(case: Case) -> Values:
    """Of the inputs, and of every inner value if the oracle can give them."""
    probe, inputs = copy.deepcopy(case.model), case.data_sets[0].inputs
    values = fed_values(case)
    names = [tensor.name for tensor in probe.graph.initializer]
    names += [name for node in probe.graph.node for name in node.output if name]
    edits.set_outputs(probe.graph, names)
    with suppress(CannotEvaluate, Unsupported):
        values.update(zip(names, true_values(probe, inputs)))
    return values


def _coarse_to_fine(count: int) -> list[int]:
    """The middle, then the quarters and so on, so that a long graph is halved before it is trimmed."""
    return sorted(range(count), key=lambda at: -_lowest_set_bit(at + 1))


def _lowest_set_bit(number: int) -> int:
    return number & -number


def _with_outputs(original: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    model = copy.deepcopy(original)
    edits.set_outputs(model.graph, names)
    return model


def _fewer_outputs(model: onnx.ModelProto) -> Iterator[onnx.ModelProto]:
    names = [info.name for info in model.graph.output]
    yield from (_with_outputs(model, [name]) for name in names)
    if len(names) > 2:
        yield from (_with_outputs(model, names[:at] + names[at + 1 :]) for at in range(len(names)))


def _ended_early(model: onnx.ModelProto, values: Values) -> Iterator[onnx.ModelProto]:
    """An inner value as the only output; or, in place of one output among several, what its node reads."""
    nodes, outputs = model.graph.node, [info.name for info in model.graph.output]
    inner = {name for node in nodes for name in node.output if isinstance(values.get(name), Tensor)}
    for at in _coarse_to_fine(len(nodes)):
        yield from (_with_outputs(model, [name]) for name in nodes[at].output if name in inner and name not in outputs)
    for node in nodes if len(outputs) > 1 else ():
        if set(node.output) & set(outputs):
            others = [name for name in outputs if name not in node.output]
            yield _with_outputs(model, [*others, *(name for name in node.input if name in inner)])


def _started_late(original: onnx.ModelProto, values: Values) -> Iterator[onnx.ModelProto]:
    """A node's results as inputs. A constant stays one, since most rewrites need that."""
    nodes, outputs = original.graph.node, {info.name for info in original.graph.output}
    varying = varying_names(original.graph)
    for at in _coarse_to_fine(len(nodes)):
        results = {name: values.get(name) for name in nodes[at].output if name}
        tensors = {name: value for name, value in results.items() if isinstance(value, Tensor)}
        if len(tensors) == len(results) and not outputs & results.keys():
            model = copy.deepcopy(original)
            del model.graph.node[at]
            for name, tensor in tensors.items():
                _add_source(model, name, tensor, is_constant=name not in varying)
            yield model


def _add_source(model: onnx.ModelProto, name: str, tensor: Tensor, is_constant: bool) -> None:
    if is_constant:
        model.graph.initializer.append(models.tensor_proto(name, tensor))
    if not is_constant or model.ir_version < models.FIRST_IR_WITH_PURE_CONSTANTS:
        model.graph.input.append(helper.make_tensor_value_info(name, tensor.dtype.code, tensor.shape))


def _bypassed(original: onnx.ModelProto, values: Values) -> Iterator[onnx.ModelProto]:
    """A node's readers get one of its inputs instead."""
    for at in _coarse_to_fine(len(original.graph.node)):
        node = original.graph.node[at]
        result = values.get(node.output[0])
        for name in dict.fromkeys(node.input):
            if isinstance(x := values.get(name), Tensor) and isinstance(result, Tensor) and x.dtype is result.dtype:
                model = copy.deepcopy(original)
                del model.graph.node[at]
                edits.rename(model.graph, {node.output[0]: name})
                edits.set_outputs(model.graph, [info.name for info in model.graph.output])
                yield model


def _lifted(model: onnx.ModelProto, values: Values) -> Iterator[onnx.ModelProto]:
    """Local functions inlined, an If as the branch that it takes, a Loop as its first turn."""
    if model.functions:
        with suppress(RuntimeError, onnx.checker.ValidationError):
            yield inliner.inline_local_functions(model)
    for at, node in enumerate(model.graph.node):
        bodies = {attribute.name: attribute.g for attribute in node.attribute}
        if node.op_type == "If" and isinstance(condition := values.get(node.input[0]), Tensor):
            yield _with_body_in_place(model, at, bodies["then_branch" if condition.data.all() else "else_branch"])
        elif node.op_type == "Loop":
            yield _with_body_in_place(model, at, bodies["body"])


def _with_body_in_place(original: onnx.ModelProto, at: int, body: onnx.GraphProto) -> onnx.ModelProto:
    model, body, node = copy.deepcopy(original), copy.deepcopy(body), original.graph.node[at]
    graph = model.graph
    del graph.node[at]
    taken = names_defined(graph) | set(node.output)
    edits.rename(body, {name: f"{name}_{at}" for name in names_defined(body) & taken})
    controls, carried = body.input[:2], body.input[2:]  # a branch has neither
    for info, first in zip(controls, (np.int64(0), np.True_)):
        _add_source(model, info.name, Tensor.from_numpy(first), is_constant=True)
    edits.rename(body, dict(zip((info.name for info in carried), node.input[2:])))
    graph.initializer.extend(body.initializer)
    edits.set_items(graph.node, [*graph.node[:at], *body.node, *graph.node[at:]])
    results = [info.name for info in body.output][1 if controls else 0 :]
    edits.rename(graph, {old: new for old, new in zip(node.output, results) if old})
    edits.set_outputs(graph, [info.name for info in graph.output])
    return model
