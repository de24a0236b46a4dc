"""Ask the backend for its values, where there is no verdict to give."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from msgspec.structs import replace

from onnx_conform.cases.case import Case
from onnx_conform.cases.render import case_files, manifest_entry, render
from onnx_conform.diagnose.pieces import Cut
from onnx_conform.diagnose.subject import Subject
from onnx_conform.results.records import Result
from onnx_conform.run.session import Session
from onnx_conform.suite.records import CASE_JSON, MODEL, CaseEntry
from onnx_conform.values.checks import Check
from onnx_conform.values.expected import DataSet, Expected
from onnx_conform.values.tensors import Tensor, Value
from onnx_conform.workers.outputs_file import take_outputs
from onnx_conform.workers.pool import Pool
from onnx_conform.workers.protocol import Task
from onnx_conform.workers.watch import watched

_NEVER_WRONG = Check(rule="value", basis="disputed")


@dataclass(frozen=True)
class Returned:
    result: Result
    outputs: list[Value] | None


@dataclass(frozen=True)
class Runner:
    session: Session
    pool: Pool
    scratch: Path

    def run(
        self,
        subject: Subject,
        name: str,
        model: onnx.ModelProto,
        inputs: list[Value],
        outputs: list[Value],
        unoptimised: bool = False,
    ) -> Returned:
        """`outputs` are the true ones, whose types and shapes some backends need to know."""
        case = _unjudged(subject.case_id(name), model, inputs, outputs)
        stored = render(case)
        return self._reply(subject, manifest_entry(case, stored, ""), stored.files, is_unoptimised=unoptimised)

    def run_unknown(self, subject: Subject, op: str, cut: Cut, declared: dict[str, onnx.ValueInfoProto]) -> Returned:
        """Run a model whose outputs nobody knows. A case must declare some, but its model need not."""
        graph = cut.model.graph
        stand_ins: list[Value] = [Tensor.from_numpy(np.float32(0))] * len(graph.output)
        cut.declare_outputs(stand_ins)
        case = _unjudged(subject.case_id("unknown", op), cut.model, cut.inputs, stand_ins)
        stored = render(case)
        entry = manifest_entry(case, stored, "")
        for info in graph.output:
            info.CopyFrom(declared.get(info.name, onnx.ValueInfoProto(name=info.name)))
        files = {name: data for name, data in stored.files.items() if name != CASE_JSON}
        files = case_files(stored.record, files | {MODEL: cut.model.SerializeToString()}).files
        return self._reply(subject, entry, files, is_fed_as_stored=True, is_untransformed=True)

    def _reply(self, subject: Subject, entry: CaseEntry, files: dict[str, bytes], **how: bool) -> Returned:
        planned, path = self.session.config.plan(entry), self.scratch / "outputs"
        if isinstance(planned, Task):
            task = replace(planned, files=files, weights=subject.store.paths, outputs_to=str(path), **how)
            planned = watched(self.pool, task)
        return Returned(planned, take_outputs(path))


def _unjudged(case_id: str, model: onnx.ModelProto, inputs: list[Value], outputs: list[Value]) -> Case:
    return Case(case_id, model, [DataSet(inputs, [Expected(value, _NEVER_WRONG) for value in outputs])], "specified")
