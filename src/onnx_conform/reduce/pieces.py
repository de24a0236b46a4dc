"""Cut some nodes out of a case's graph, to stand alone on the true values at their edge."""

from collections.abc import Sequence

import onnx

from onnx_conform.cases.case import Case
from onnx_conform.graph import editing as edits
from onnx_conform.graph.declaring import declared_type
from onnx_conform.reduce.candidates import recomputed
from onnx_conform.reduce.nodes import true_values_by_name
from onnx_conform.values import dtypes, models
from onnx_conform.values.dataflow import names_read, varying_names
from onnx_conform.values.tensors import Tensor


class Pieces:
    """Of a case with one data set."""

    def __init__(self, case: Case) -> None:
        self._case, self.nodes, self.values = case, case.model.graph.node, true_values_by_name(case)
        self._declared = {info.name: info for info in models.fed_inputs(case.model.graph)}
        self._varying = varying_names(case.model.graph)
        self.maker_of = {name: at for at, node in enumerate(self.nodes) for name in node.output if name}

    def makers(self, position: int) -> list[int]:
        """Of what this node reads."""
        return sorted({self.maker_of[name] for name in names_read(self.nodes[position]) if name in self.maker_of})

    def behind(self, name: str) -> list[int]:
        """The nodes that a value depends on, in order."""
        found = {self.maker_of[name]} if name in self.maker_of else set()
        for position in reversed(range(len(self.nodes))):
            found.update(self.makers(position) if position in found else ())
        return sorted(found)

    def of(self, positions: Sequence[int]) -> Case | None:
        """What none of them reads is an output. A constant stays one, since most rewrites need that."""
        nodes, original = [self.nodes[at] for at in sorted(positions)], self._case.model
        made = [name for node in nodes for name in node.output if name]
        read = {name for node in nodes for name in names_read(node)}
        graph = onnx.GraphProto(name=original.graph.name, node=nodes)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in made if name not in read)
        for name in sorted(read & self.values.keys() - set(made)):
            value = self.values[name]
            if isinstance(value, Tensor) and name not in self._varying:
                graph.initializer.append(models.tensor_proto(name, value))
            else:
                new = onnx.ValueInfoProto(name=name, type=declared_type(name, [value], dtypes.F32))
                graph.input.append(self._declared.get(name, new))
        model = onnx.ModelProto(
            ir_version=original.ir_version,
            opset_import=original.opset_import,
            graph=graph,
            functions=original.functions,
        )
        edits.prune(model)
        for info in model.graph.output:
            info.type.CopyFrom(declared_type(info.name, [self.values.get(info.name)], dtypes.F32))
        return recomputed(self._case, model, [self.values[info.name] for info in model.graph.input])
