"""Run the model whole, or up to one tensor, and measure how far that is from the true values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
from msgspec.structs import replace

from onnx_conform.diagnose.distance import Distance, distance
from onnx_conform.diagnose.regions import Region
from onnx_conform.diagnose.running import Runner
from onnx_conform.diagnose.store import size_with_weights
from onnx_conform.diagnose.stretches import Stretches
from onnx_conform.diagnose.subject import Subject
from onnx_conform.diagnose.true_values import Certainty, Dependence, TrueValues
from onnx_conform.graph.declaring import declare, forget_sizes
from onnx_conform.graph.editing import Editor
from onnx_conform.results.records import Result
from onnx_conform.support import limits
from onnx_conform.support.caching import cached_property
from onnx_conform.support.text import one_line
from onnx_conform.values import dtypes, models
from onnx_conform.values.compare import Mismatch, mismatches_of_structure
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
    runner: Runner
    advance: Callable[[], None]
    _edges: dict[bool, "_Edges"] = field(default_factory=dict)  # by whether the optimiser is off

    @cached_property
    def stretches(self) -> Stretches | None:
        """The model in stretches, or None if it can be handed over in one go."""
        fits = size_with_weights(self.subject.original) <= limits.MODEL_BYTES
        return None if fits else Stretches(self.subject.flat, self.region)

    @property
    def outputs(self) -> list[str]:
        return [info.name for info in self.region.graph.output]

    def run(self, unoptimised: bool = False) -> Measured:
        """Run the model as the user has it. Random nodes are fed our draws, since the true values rest on those."""
        original = self.subject.original
        if self.stretches or not all(models.element_code(info.type) for info in original.graph.output):
            return self.up_to(self.outputs, unoptimised)
        if not self.region.random:
            return self._measure(original, unoptimised)
        if (with_our_draws := self.up_to(self.outputs, unoptimised)).distances is not None:
            return with_our_draws
        as_it_is = self._measure(original, unoptimised)  # a failure that our edit caused must not count
        return Measured(as_it_is.result, None if as_it_is.distances is None else {})

    def up_to(self, names: Sequence[str], unoptimised: bool = False) -> Measured:
        """Run the model up to these tensors, with local functions inlined."""
        if self.stretches:
            return self._in_stretches(self.stretches, names, unoptimised)
        values, editor = self.region.values, Editor(self.subject.flat)
        for name in (name for at in self.region.random for name in self.region.nodes[at].output if name in values):
            if isinstance(drawn := values[name], Tensor):
                editor.feed(name, drawn)
        model = editor.set_outputs(names).finished()
        for info in (info for info in model.graph.output if not models.element_code(info.type)):
            declare(info, values[info.name] if info.name in values else _zeros(None))
            forget_sizes(info)  # which would let a compiler fold what it cannot in the model
        return self._measure(model, unoptimised)

    def _measure(self, model: onnx.ModelProto, unoptimised: bool) -> Measured:
        return self._run(model, [self.region.values[x.name] for x in models.fed_inputs(model.graph)], unoptimised)[0]

    def _run(self, model: onnx.ModelProto, inputs: list[Value], unoptimised: bool) -> tuple[Measured, list[Value]]:
        """Run the model, and give the measurement with the backend's outputs."""
        values, graph = self.region.values, model.graph
        true = [values[info.name] if info.name in values else _zeros(info.type) for info in graph.output]
        reply = self.runner.run(self.subject, "whole", model, inputs, true, unoptimised)
        if reply.outputs is None or reply.result.status == "wrong":
            return Measured(reply.result, None), []
        outputs = list(zip(graph.output, true, reply.outputs))
        for info, y, given in outputs:
            if mismatch := self._in_structure(info, y, given):
                failure = {"status": "wrong", "stage": "run", "kind": mismatch.kind, "message": mismatch.message}
                return Measured(replace(reply.result, basis="specified", rule=None, **failure), None), []
        known = [(info.name, y, given) for info, y, given in outputs if values.is_true(info.name)]
        return Measured(reply.result, {name: distance(y, given) for name, y, given in known}), reply.outputs

    def _in_stretches(self, stretches: Stretches, names: Sequence[str], unoptimised: bool) -> Measured:
        """Each runs on the backend's values from those before it, so that errors add up as they do in one go."""
        measured = Measured(Result(id=self.subject.case_id("whole"), status="skipped", stage="run", ops=()), None)
        if stretches.obstacle:
            return measured
        edges = self._edges.setdefault(unoptimised, _Edges(TrueValues(self.subject.store)))
        for number, nodes in enumerate(stretches.every):
            made = {name for at in nodes for name in self.region.nodes[at].output}
            inner = [name for name in names if name in made and name not in edges.distances]
            if number >= edges.finished or inner:
                is_again = number < edges.finished
                measured = self._run_stretch(stretches.cut(nodes, inner * is_again), edges, is_again, unoptimised)
                if measured.distances is None:
                    return measured
        return Measured(measured.result, {name: edges.distances[name] for name in names if name in edges.distances})

    def _run_stretch(self, model: onnx.ModelProto, edges: "_Edges", is_again: bool, unoptimised: bool) -> Measured:
        true = self.region.values
        inputs = [(edges.values if info.name in edges.values else true)[info.name] for info in model.graph.input]
        measured, given = self._run(model, inputs, unoptimised)
        self.advance()
        edges.distances |= measured.distances or {}
        if not is_again and measured.distances is not None:
            edges.finished += 1
            for info, y in zip(model.graph.output, given):
                if not any(mismatches_of_structure("", true[info.name], y)):  # or the next would refuse it
                    edges.values.put(info.name, y, Dependence.INPUTS, Certainty(is_true=False))
        return measured

    def _in_structure(self, info: onnx.ValueInfoProto, true: Value, given: Value) -> Mismatch | None:
        """No bound holds for a whole model's values, but its outputs' types bind, and so do most shapes."""
        values = self.region.values
        if info.name not in values:
            return None
        mismatch = next(mismatches_of_structure(f"output {one_line(info.name)}", true, given), None)
        if mismatch is None or mismatch.kind not in ("shape", "length"):
            return mismatch
        sizes = [size.dim_value or None for size in info.type.tensor_type.shape.dim]
        is_declared = bool(sizes) and isinstance(true, Tensor) and sizes == list(true.shape)
        is_open = self.region.makers.get(info.name) in self.region.doubts
        return mismatch if values.certainties[info.name].has_settled_shape or (is_declared and not is_open) else None

    def why_it_may_fail(self, result: Result, advice: str) -> str | None:
        """A backend may raise where the spec has no answer, and may do anything where it says undefined."""
        if self.stretches and self.stretches.obstacle:
            return f"it is too large to run in one go, and {self.stretches.obstacle}"
        for at, doubt in sorted(self.region.doubts.items(), key=lambda item: item[1].basis != "undefined"):
            may_raise = (result.status, result.stage) == ("error", "run")
            if may_raise or (doubt.basis == "undefined" and result.status in ("error", "crash", "timeout")):
                return f"the inputs may not fit: at {self.region.describe(at)}, {doubt.reason}. {advice}"
        for at, form in self.region.off_spec.items() if result.status in ("error", "unsupported") else ():
            return f"the spec does not allow {form}, at {self.region.describe(at)}"
        for at, reason in self.region.refusals.items() if result.status == "error" else ():
            return f"a backend may refuse {self.region.describe(at)}: {reason}"
        return None


@dataclass
class _Edges:
    """What the stretches have given so far."""

    values: TrueValues  # the backend's
    distances: dict[str, Distance] = field(default_factory=dict)
    finished: int = 0


def _zeros(declared: onnx.TypeProto | None) -> Value:
    """A value to stand in for an output that has no true value."""
    if declared and not declared.HasField("tensor_type"):
        return [] if declared.HasField("sequence_type") else None
    dtype = dtypes.by_code(models.element_code(declared)) if declared else dtypes.F32
    return Tensor(dtype, np.full((), "" if dtype is dtypes.STRING else 0, dtype.storage))
