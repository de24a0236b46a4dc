"""Carry the shapes of a model's inputs through its nodes, without its weights, to find a node that they do not fit."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import onnx

from onnx_conform.diagnose.inputs.node_shapes import Known, Misfit, Operands, declared_as, outputs_of
from onnx_conform.graph.storage import byte_size
from onnx_conform.oracle.nodes import opsets_of
from onnx_conform.values import models

_MOST_READ_BYTES = 1024  # a larger weight may not be in the model's file
_COST_OF_INFERENCE = 50  # beside that of a result that is remembered


class Stop(NamedTuple):
    step: "Step"
    inputs: Operands
    misfit: Misfit


@dataclass(eq=False)
class Step:
    node: onnx.NodeProto
    order: int
    form: int  # the same for nodes that differ only in their names
    inputs: list[str]
    outputs: list[str]
    branches: dict[bool, "Body"]  # of an If


class Body(NamedTuple):
    steps: list[Step]
    outputs: list[str]


@dataclass
class Walk:
    """One pass, on one set of sizes."""

    sizes: dict[str, int]
    values: dict[str, Known | None]
    skipped: Container[Step]
    last: float  # the order of the last step to take
    stop: Stop | None = None
    taken: list[Step] = field(default_factory=list)


class ShapeWalker:
    """Layers repeat, and so do walks, so each form of node is worked out once on the same shapes."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.cost = 0  # of all walks so far
        self.makers: dict[str, Step] = {}
        self._opsets, self._count = opsets_of(model), 0
        self._constants: dict[str, Known | None] = {}
        self._declared: dict[str, onnx.TypeProto] = {}
        self._forms: dict[tuple[object, ...], int] = {}
        self._results: dict[tuple[object, ...], Operands | Misfit] = {}
        self._main = self._read(model.graph)

    def walk(
        self, sizes: dict[str, int], inputs: dict[str, Known], skipped: Container[Step], last: float = math.inf
    ) -> Walk:
        """Up to the first misfit. Those at the `skipped` steps do not count."""
        walk = Walk(sizes, self._constants | inputs, skipped, last)
        self._follow(self._main, walk)
        return walk

    def _read(self, graph: onnx.GraphProto) -> Body:
        self._constants |= {tensor.name: _known(tensor) for tensor in graph.initializer}
        self._declared |= {info.name: info.type for info in (*graph.value_info, *graph.output)}
        steps = []
        for node in graph.node:
            op = models.operator_name(node)
            if op == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                self._constants[node.output[0]] = _known(node.attribute[0].t)
                continue
            self._count += 1
            step = Step(node, self._count, self._form_of(node), list(node.input), list(node.output), {})
            if op == "If":
                step.branches = {each.name == "then_branch": self._read(each.g) for each in node.attribute}
            self.makers |= dict.fromkeys(step.outputs, step)
            steps.append(step)
        return Body(steps, [info.name for info in graph.output])

    def _form_of(self, node: onnx.NodeProto) -> int:
        """Number the node's form. A node that holds a subgraph has none, and gets -1."""
        if any(models.subgraphs(node)):
            return -1
        attributes = tuple(each.SerializeToString() for each in node.attribute)
        key = node.domain, node.op_type, attributes, *map(bool, node.input), None, *map(bool, node.output)
        return self._forms.setdefault(key, len(self._forms))

    def _follow(self, body: Body, walk: Walk) -> None:
        values = walk.values
        for step in body.steps:
            if walk.stop or step.order > walk.last:
                return
            inputs = [values.get(name) for name in step.inputs]
            outputs = self._of_a_branch(step, inputs, walk) if step.form < 0 else self._of_a_node(step, inputs)
            walk.taken.append(step)
            if isinstance(outputs, Misfit):
                walk.stop, outputs = None if step in walk.skipped else Stop(step, inputs, outputs), ()
            for at, name in enumerate(step.outputs):
                known = outputs[at] if at < len(outputs) else None
                if name and (known is None or known.sizes is None) and name in self._declared:
                    known = _without_negative_sizes(declared_as(self._declared[name], walk.sizes)) or known
                values[name] = known if name else None

    def _of_a_node(self, step: Step, inputs: Operands) -> Operands | Misfit:
        key = step.form, *inputs
        if key not in self._results:
            self._results[key] = outputs_of(step.node, inputs, self._opsets)
            self.cost += _COST_OF_INFERENCE
        self.cost += 1
        return self._results[key]

    def _of_a_branch(self, step: Step, inputs: Operands, walk: Walk) -> Operands:
        condition = inputs[0].tensor if step.branches and inputs and inputs[0] else None
        if condition is None or (body := step.branches.get(bool(np.any(condition.data)))) is None:
            return ()
        self._follow(body, walk)
        return [walk.values.get(name) for name in body.outputs]


def _without_negative_sizes(known: Known | None) -> Known | None:
    """Some exporters write -1 for a size that they do not know."""
    if known is None or known.sizes is None:
        return known
    return known._replace(sizes=tuple(None if size is None or size < 0 else size for size in known.sizes))


def _known(tensor: onnx.TensorProto) -> Known:
    known = Known(tensor.data_type, tuple(tensor.dims))
    is_at_hand = tensor.data_location != tensor.EXTERNAL and known.may_give_shapes
    if is_at_hand and byte_size(tensor) <= _MOST_READ_BYTES:
        return Known.of(models.tensor_of(tensor))
    return known
