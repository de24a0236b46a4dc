"""Cut some nodes out as a model of their own, which a backend meets much as it meets them in the whole."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import onnx
from onnx import helper

from onnx_conform.bounds import long_sums
from onnx_conform.diagnose.regions import Region
from onnx_conform.diagnose.true_values import Dependence
from onnx_conform.graph.declaring import declare
from onnx_conform.graph.extracting import extracted
from onnx_conform.reduce.candidates import shape_operands_of
from onnx_conform.values.tensors import Value, leaves


class CannotCut(Exception):
    """The message says why."""


class Cut(NamedTuple):
    model: onnx.ModelProto  # whose outputs have no types yet
    inputs: list[Value]

    def declare_outputs(self, values: Sequence[Value]) -> None:
        _require_types(values)
        for info, value in zip(self.model.graph.output, values, strict=True):
            declare(info, [value])


def cut_out(whole: onnx.ModelProto, region: Region, nodes: Sequence[int], outputs: Sequence[str] = ()) -> Cut:
    """By default, its outputs are those that the model needs."""
    values, protos = region.values, [region.nodes[at] for at in nodes]
    made = {name for node in protos for name in node.output}
    edge = list(dict.fromkeys(name for at in nodes for name in region.operands[at] if name not in made))
    inputs = {name: values[name] for name in _fed(whole, region, protos, edge)}
    _require_types(inputs.values())
    constants = {name: values.as_constant(name) for name in edge if name not in inputs}
    model = extracted(whole, protos, inputs, constants, outputs or outputs_of(region, nodes))
    helper.set_model_props(model, dict([long_sums.METADATA]))
    return Cut(model, list(inputs.values()))


def _require_types(values: Iterable[Value]) -> None:
    if not all(map(leaves, values)):
        raise CannotCut("an empty sequence or optional at its edge has no type")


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
