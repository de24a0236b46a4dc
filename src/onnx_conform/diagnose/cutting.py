"""Cut some nodes out as a model of their own, which a backend meets much as it meets them in the whole."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx
from onnx import helper

from onnx_conform.bounds import long_sums
from onnx_conform.cases.shape_operands import shape_positions
from onnx_conform.diagnose.regions import Region
from onnx_conform.diagnose.true_values import Dependence
from onnx_conform.graph.declaring import declared_type
from onnx_conform.oracle.nodes import opsets_of
from onnx_conform.values import dtypes, models
from onnx_conform.values.tensors import Value, leaves


class CannotCut(Exception):
    """The message says why."""


@dataclass
class Cut:
    model: onnx.ModelProto  # whose outputs have no types yet
    inputs: list[Value]

    def declare_outputs(self, values: Sequence[Value]) -> None:
        for info, value in zip(self.model.graph.output, values, strict=True):
            info.type.CopyFrom(type_of(info.name, value))


def cut_out(whole: onnx.ModelProto, region: Region, nodes: Sequence[int]) -> Cut:
    model = onnx.ModelProto(ir_version=max(whole.ir_version, models.FIRST_IR_WITH_PURE_CONSTANTS))
    graph, values = model.graph, region.values
    graph.name = "piece"
    graph.node.extend(region.nodes[at] for at in nodes)
    made = {name for node in graph.node for name in node.output}
    edge = list(dict.fromkeys(name for at in nodes for name in region.operands[at] if name not in made))
    inputs = {name: values[name] for name in _fed(whole, region, graph.node, edge)}
    graph.input.extend(helper.make_value_info(name, type_of(name, value)) for name, value in inputs.items())
    for name in edge:
        if name not in inputs:
            values.add_as_initializer(name, graph)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs_of(region, nodes))
    _import_what_it_needs(model, whole)
    helper.set_model_props(model, dict([long_sums.METADATA]))
    return Cut(model, list(inputs.values()))


def type_of(name: str, value: Value) -> onnx.TypeProto:
    if not leaves(value):
        raise CannotCut("an empty sequence or optional at its edge has no type")
    return declared_type(name, [value], dtypes.F32)


def shape_operands_of(nodes: Iterable[onnx.NodeProto], model: onnx.ModelProto) -> set[str]:
    opsets = opsets_of(model)
    return {
        node.input[at]
        for node in nodes
        for at in shape_positions(models.domain_of(node), node.op_type, opsets.get(models.domain_of(node), 1))
        if at < len(node.input)
    }


def _fed(whole: onnx.ModelProto, region: Region, nodes: Sequence[onnx.NodeProto], edge: list[str]) -> list[str]:
    """Compilers want shapes as constants. What follows from shapes is fed only where nothing else would be."""
    shapes, values = shape_operands_of(nodes, whole), region.values
    origins = {name: values.origins[name] for name in edge if name not in shapes}
    most_changeable = max([Dependence.SHAPES, *origins.values()])
    return [name for name in edge if origins.get(name) == most_changeable or not values.is_tensor(name)]


def outputs_of(region: Region, nodes: Sequence[int]) -> list[str]:
    """No more than the model needs: a value that is an output cannot vanish in a fusion."""
    read_inside, outputs = {name for at in nodes for name in region.operands[at]}, []
    for at in nodes:
        names = [name for name in region.nodes[at].output if name]
        needed = [name for name in names if name in region.outputs or set(region.readers[name]).difference(nodes)]
        outputs += needed or (names if read_inside.isdisjoint(names) else [])
    return outputs


def _import_what_it_needs(model: onnx.ModelProto, whole: onnx.ModelProto) -> None:
    functions, nodes = dict(models.functions_of(whole)), list(models.walk(model.graph.node))
    for node in nodes:  # which grows by the bodies of those that are called
        if function := functions.pop((models.domain_of(node), node.op_type, node.overload), None):
            model.functions.append(function)
            nodes += models.walk(function.node)
    domains = {"", *map(models.domain_of, nodes)}
    model.opset_import.extend(x for x in whole.opset_import if models.domain_of(x) in domains)
