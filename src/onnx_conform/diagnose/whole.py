"""Run the model whole, or up to one tensor, and measure how far that is from the true values."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from onnx_conform.diagnose.asking import Asker
from onnx_conform.diagnose.cutting import type_of
from onnx_conform.diagnose.distance import Distance, distance
from onnx_conform.diagnose.regions import Region
from onnx_conform.diagnose.subject import Subject
from onnx_conform.repro import graph_edits
from onnx_conform.results.records import Result
from onnx_conform.values import dtypes, models
from onnx_conform.values.tensors import Tensor, Value


@dataclass(frozen=True)
class Measured:
    result: Result
    distances: dict[str, Distance] | None  # by output; None if the backend gave no values

    @property
    def share(self) -> float:
        return max((each.share for each in (self.distances or {}).values()), default=0)


@dataclass(frozen=True)
class Whole:
    subject: Subject
    region: Region  # the main graph
    asker: Asker

    @property
    def outputs(self) -> list[str]:
        return [info.name for info in self.region.graph.output]

    def run(self, unoptimised: bool = False) -> Measured:
        """As the user has it, but for random nodes: the true values rest on our draws, so those are fed."""
        original = self.subject.original
        if not all(models.element_code(info.type) for info in original.graph.output):
            return self.up_to(self.outputs, unoptimised)
        if not self.region.random:
            return self._measure(original, unoptimised)
        if (with_our_draws := self.up_to(self.outputs, unoptimised)).distances is not None:
            return with_our_draws
        as_it_is = self._measure(original, unoptimised)  # a failure that our edit caused must not count
        return Measured(as_it_is.result, None if as_it_is.distances is None else {})

    def up_to(self, names: Sequence[str], unoptimised: bool = False) -> Measured:
        """With local functions inlined."""
        model, region = copy.deepcopy(self.subject.flat), self.region
        graph = model.graph
        drawn = [name for at in region.random for name in region.nodes[at].output if name in region.values]
        graph_edits.set_items(graph.node, [node for node in graph.node if set(node.output).isdisjoint(drawn)])
        graph.input.extend(helper.make_value_info(name, type_of(name, region.values[name])) for name in drawn)
        graph_edits.set_outputs(graph, names)
        for info in (info for info in graph.output if not models.element_code(info.type)):
            info.type.CopyFrom(self._loose_type(info.name))
        graph_edits.prune(model)
        return self._measure(model, unoptimised)

    def _loose_type(self, name: str) -> onnx.TypeProto:
        """Without sizes, which would let a compiler fold what it cannot in the model."""
        declared = type_of(name, self.region.values[name] if name in self.region.values else _zeros(None))
        for dimension in models.tensor_type(declared).shape.dim:
            dimension.ClearField("dim_value")
        return declared

    def _measure(self, model: onnx.ModelProto, unoptimised: bool) -> Measured:
        values, graph = self.region.values, model.graph
        inputs = [values[info.name] for info in models.fed_inputs(graph)]
        true = [values[info.name] if info.name in values else _zeros(info.type) for info in graph.output]
        reply = self.asker.run(self.subject.case_id("whole"), model, inputs, true, unoptimised)
        if reply.outputs is None:
            return Measured(reply.result, None)
        given = dict(zip((info.name for info in graph.output), reply.outputs))
        known = [(info.name, y) for info, y in zip(graph.output, true) if info.name in values]
        return Measured(reply.result, {name: distance(y, given.get(name)) for name, y in known})


def _zeros(declared: onnx.TypeProto | None) -> Value:
    """To stand in for an output that has no true value."""
    if declared and not declared.HasField("tensor_type"):
        return [] if declared.HasField("sequence_type") else None
    dtype = dtypes.by_code(models.element_code(declared)) if declared else dtypes.F32
    return Tensor(dtype, np.full((), "" if dtype is dtypes.STRING else 0, dtype.storage))
