"""A piece as an ordinary case: true values at its edge, and bounds that start afresh there."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx

from onnx_conform.bounds import long_sums
from onnx_conform.cases.answered import answered
from onnx_conform.cases.case import Case
from onnx_conform.cases.shape_operands import growing_inputs, shape_operands_of
from onnx_conform.diagnose.regions import Piece, Region
from onnx_conform.diagnose.subject import Subject
from onnx_conform.diagnose.true_values import Dependence
from onnx_conform.graph.declaring import declare
from onnx_conform.graph.extracting import extracted
from onnx_conform.operators import OPERATORS
from onnx_conform.operators.inputs import Random
from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import checks_nothing, expect
from onnx_conform.suite.records import digest
from onnx_conform.support.errors import Unsupported
from onnx_conform.support.text import one_line
from onnx_conform.values import models
from onnx_conform.values.checks import ADVISORY
from onnx_conform.values.expected import UNCHECKED, Expected
from onnx_conform.values.tensors import Tensor, Value, leaves

_ERROR = 0.01
_MOST_HELD_NODES = 200  # bounds do not survive more


@dataclass(frozen=True)
class Cutter:
    subject: Subject
    regions: list[Region]

    def case(self, piece: Piece) -> Case:
        """Raises `CannotCut`."""
        region = self.regions[piece.region]
        holder, held = region.body or (region, piece.nodes)
        if sum(1 for _ in models.walk(holder.nodes[at] for at in held)) > _MOST_HELD_NODES:
            raise CannotCut(f"they hold over {_MOST_HELD_NODES} nodes, which are judged in their place")
        cut = cut_out(self.subject.flat, region, piece.nodes)
        fed = [cut.inputs]
        try:
            answers = [expect(cut.model, cut.inputs)]
            if not all(map(_is_tight, answers[0].outputs)) and (probe := _probe(cut)):
                fed.append(probe)
                answers.append(expect(cut.model, probe))
        except (CannotEvaluate, Unsupported) as error:
            raise CannotCut(one_line(str(error))) from None
        cut.declare_outputs([output.value for output in answers[0].outputs])
        return answered(Case(self.case_id(piece), cut.model, [], "specified"), fed, answers)

    def inlined(self, piece: Piece) -> set[tuple[Region, int]]:
        """Its nodes, with a call's body in its place."""
        region = self.regions[piece.region]
        holder, held = region.body or (region, piece.nodes)
        return {(holder, at) for at in held}

    def case_id(self, piece: Piece) -> str:
        region, last = self.regions[piece.region], piece.nodes[-1]
        name = f"{region.name(last)}-{len(piece.nodes)}-{digest(repr(piece).encode())[:8]}"
        return self.subject.case_id("pieces", region.nodes[last].op_type, name)

    def ops(self, piece: Piece) -> tuple[str, ...]:
        return tuple(map(self.regions[piece.region].op, piece.nodes))

    def position(self, piece: Piece) -> tuple[int, ...]:
        return self.regions[piece.region].position(piece.nodes[-1])

    def elements(self, piece: Piece) -> int:
        region = self.regions[piece.region]
        names = {name for at in piece.nodes for name in (*region.operands[at], *region.nodes[at].output) if name}
        return sum(map(region.values.elements, names))


def _probe(cut: "Cut") -> list[Value] | None:
    """Other inputs for a single node, where its operator knows some on which the bound is narrow."""
    node, *others = cut.model.graph.node
    operator, names = OPERATORS.get((models.domain_of(node), node.op_type)), [x.name for x in cut.model.graph.input]
    if others or not (operator and operator.probe and node.input[0] in names):
        return None
    x = cut.inputs[names.index(node.input[0])]
    assert isinstance(x, Tensor)
    drawn = operator.probe(x.dtype, x.shape).tensor(Random(0), x.dtype)
    return [drawn if each is x else each for each in cut.inputs]


def why_it_checks_nothing(case: Case) -> str | None:
    if case.basis in ADVISORY:
        return f"the spec settles no value: {case.note}"
    outputs = (output for data_set in case.data_sets for output in data_set.outputs)
    return "their bounds accept all zeros" if all(map(checks_nothing, outputs)) else None


def is_tight(case: Case) -> bool:
    """Whether, in every output, an error of 1% either way would put most non-zero elements out of bounds."""
    return case.basis not in ADVISORY and any(all(map(_is_tight, each.outputs)) for each in case.data_sets)


def _is_tight(output: Expected) -> bool:
    if output.check.basis or output.check.rule == "sorted":
        return False
    if (interval := output.interval) is None:
        sizes = (np.abs(x.numbers()[x.numbers() != 0]) for x in leaves(output.value))
        return not output.check.atol or all(np.median(x) * _ERROR > output.check.atol for x in sizes if x.size)
    (value,) = leaves(output.value)
    true, low, high = (x.numbers().astype(np.float64) for x in (value, interval.low, interval.high))
    if not (counts := np.isfinite(true) & (true != 0)).any():
        return not checks_nothing(output)
    true, low, high = true[counts], low[counts], high[counts]
    is_narrow = np.maximum(high - true, true - low) < _ERROR * np.abs(true)
    return bool(np.mean(is_narrow & (interval.flags[counts] & UNCHECKED == 0)) >= 0.5)


class CannotCut(Exception):
    """The message says why."""


class Cut(NamedTuple):
    model: onnx.ModelProto  # whose outputs have no types yet
    inputs: list[Value]

    def declare_outputs(self, values: Sequence[Value]) -> None:
        _require_types(values)
        for info, value in zip(self.model.graph.output, values, strict=True):
            declare(info, value)


def cut_out(whole: onnx.ModelProto, region: Region, nodes: Sequence[int], outputs: Sequence[str] = ()) -> Cut:
    """By default, its outputs are those that the model needs."""
    values, protos = region.values, [region.nodes[at] for at in nodes]
    made = {name for node in protos for name in node.output}
    edge = list(dict.fromkeys(name for at in nodes for name in region.operands[at] if name not in made))
    inputs = {name: values[name] for name in _fed(whole, region, protos, edge)}
    _require_types(inputs.values())
    constants = {name: values.as_constant(name) for name in edge if name not in inputs}
    model = extracted(whole, protos, inputs, constants, outputs or outputs_of(region, nodes))
    _keep_growing_axes(model.graph, whole.graph)
    model.ClearField("metadata_props")
    long_sums.ask_for(model)
    return Cut(model, list(inputs.values()))


def _keep_growing_axes(piece: onnx.GraphProto, whole: onnx.GraphProto) -> None:
    """All else has a fixed size in a piece, since compilers want that."""
    own, original = ({info.name: info.type.tensor_type.shape.dim for info in graph.input} for graph in (piece, whole))
    for name, axis in growing_inputs(piece):
        if axis < min(len(own.get(name, ())), len(original.get(name, ()))) and not original[name][axis].dim_value:
            own[name][axis].dim_param = f"growing_{axis}"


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
