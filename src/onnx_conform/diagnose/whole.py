"""Run the model whole, or up to one tensor, and measure how far that is from the true values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from msgspec.structs import replace

from onnx_conform.diagnose.distance import Distance, distance
from onnx_conform.diagnose.probing import Prober
from onnx_conform.diagnose.regions import Region
from onnx_conform.diagnose.subject import Subject
from onnx_conform.graph.declaring import declare
from onnx_conform.graph.editing import Editor
from onnx_conform.results.records import Result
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
    prober: Prober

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
        values, editor = self.region.values, Editor(self.subject.flat)
        for name in (name for at in self.region.random for name in self.region.nodes[at].output if name in values):
            if isinstance(drawn := values[name], Tensor):
                editor.feed(name, drawn)
        model = editor.set_outputs(names).finished()
        for info in (info for info in model.graph.output if not models.element_code(info.type)):
            declare(info, values[info.name] if info.name in values else _zeros(None))
            for dimension in models.tensor_type(info.type).shape.dim:
                dimension.ClearField("dim_value")  # which would let a compiler fold what it cannot in the model
        return self._measure(model, unoptimised)

    def _measure(self, model: onnx.ModelProto, unoptimised: bool) -> Measured:
        values, graph = self.region.values, model.graph
        inputs = [values[info.name] for info in models.fed_inputs(graph)]
        true = [values[info.name] if info.name in values else _zeros(info.type) for info in graph.output]
        reply = self.prober.run(self.subject.case_id("whole"), model, inputs, true, unoptimised)
        if reply.outputs is None or reply.result.status == "wrong":
            return Measured(reply.result, None)
        outputs = list(zip(graph.output, true, reply.outputs))
        for info, y, given in outputs:
            if mismatch := self._in_structure(info, y, given):
                failure = {"status": "wrong", "stage": "run", "kind": mismatch.kind, "message": mismatch.message}
                return Measured(replace(reply.result, basis="specified", rule=None, **failure), None)
        known = [(info.name, y, given) for info, y, given in outputs if values.is_true(info.name)]
        return Measured(reply.result, {name: distance(y, given) for name, y, given in known})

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

    def why_it_may_fail(self, result: Result) -> str | None:
        """A backend may raise where the spec has no answer, and may do anything where it says undefined."""
        for at, doubt in sorted(self.region.doubts.items(), key=lambda item: item[1].basis != "undefined"):
            may_raise = (result.status, result.stage) == ("error", "run")
            if may_raise or (doubt.basis == "undefined" and result.status in ("error", "crash", "timeout")):
                return f"the inputs may not fit: at {self.region.describe(at)}, {doubt.reason}. --data gives others"
        return None


def _zeros(declared: onnx.TypeProto | None) -> Value:
    """To stand in for an output that has no true value."""
    if declared and not declared.HasField("tensor_type"):
        return [] if declared.HasField("sequence_type") else None
    dtype = dtypes.by_code(models.element_code(declared)) if declared else dtypes.F32
    return Tensor(dtype, np.full((), "" if dtype is dtypes.STRING else 0, dtype.storage))
