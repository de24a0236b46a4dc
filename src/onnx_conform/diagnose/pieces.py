"""A piece as an ordinary case: true values at its edge, and bounds that start afresh there."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import onnx

from onnx_conform.bounds import long_sums, rules
from onnx_conform.cases.answered import answered
from onnx_conform.cases.case import Case
from onnx_conform.cases.shape_operands import growing_inputs, shape_operands_of
from onnx_conform.diagnose.looseness import TIGHT, looseness
from onnx_conform.diagnose.probes import probes_of
from onnx_conform.diagnose.regions import Piece, Region
from onnx_conform.diagnose.subject import Subject
from onnx_conform.diagnose.true_values import Dependence
from onnx_conform.graph.declaring import declare
from onnx_conform.graph.extracting import extracted
from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import Answer, checks_nothing, expect
from onnx_conform.oracle.intervals import with_check
from onnx_conform.suite.records import digest
from onnx_conform.support import limits
from onnx_conform.support.errors import Unsupported
from onnx_conform.support.text import one_line
from onnx_conform.values import models
from onnx_conform.values.checks import ADVISORY, Arithmetic
from onnx_conform.values.tensors import Shape, Value, leaves

_MOST_HELD_NODES = 200  # bounds do not survive more


class Bounded(NamedTuple):
    case: Case  # with its weights apart. Its first data set is the model's own, and any others are probes
    looseness: float


class _Answered(NamedTuple):
    inputs: list[Value]
    plain: Answer
    granted: Answer  # under the declared arithmetic, to which the backend is held in the end


@dataclass(frozen=True)
class Cutter:
    subject: Subject
    regions: list[Region]
    arithmetic: Sequence[Arithmetic] = ()  # that the backend declares

    def case(self, piece: Piece) -> Case:
        """The piece as a case, with its weights inside it. Raises `CannotCut`."""
        case = self.bounded(piece).case
        return replace(case, model=self.subject.store.with_weights(case.model))

    def bounded(self, piece: Piece) -> Bounded:
        """The piece as a case, with the looseness of its bounds. Raises `CannotCut`."""
        region = self.regions[piece.region]
        _require_within_limits(region, piece.nodes)
        cut = cut_out(self.subject.flat, region, piece.nodes)
        try:
            own = self._answered(cut, cut.inputs)
        except (CannotEvaluate, Unsupported) as error:
            raise CannotCut(one_line(str(error))) from None
        every = [own, *self._narrower_than(own, piece, cut)]
        cut.declare_outputs([output.value for output in own.plain.outputs])
        fed, answers, granted = map(list, zip(*every))
        case = answered(Case(self.case_id(piece), cut.model, [], "specified"), fed, answers)
        return Bounded(case, math.inf if case.basis in ADVISORY else looseness(granted))

    def _answered(self, cut: "Cut", inputs: list[Value]) -> _Answered:
        read = self.subject.store.read
        granted = plain = expect(cut.model, inputs, read=read)
        if self.arithmetic:
            try:
                granted = expect(cut.model, inputs, arithmetic=self.arithmetic, read=read)
            except CannotEvaluate:
                granted = Answer([with_check(output, basis="disputed") for output in plain.outputs])
        return _Answered(inputs, plain, granted)

    def _narrower_than(self, own: _Answered, piece: Piece, cut: "Cut") -> Iterator[_Answered]:
        """The probes that help."""
        before = looseness([own.granted])
        values = self.regions[piece.region].values
        for inputs in probes_of(cut.model, values, self.arithmetic) if before >= TIGHT else ():
            with suppress(CannotEvaluate, Unsupported):  # a later node of a subgraph may not take it
                probe = self._answered(cut, list(inputs.values()))
                is_alike = not probe.plain.doubts and _shapes(probe.plain) == _shapes(own.plain)
                if is_alike and looseness([own.granted, probe.granted]) < before:
                    yield probe

    def inlined(self, piece: Piece) -> set[tuple[Region, int]]:
        """The piece's nodes, with a call's body in place of the call."""
        region = self.regions[piece.region]
        holder, held = region.body or (region, piece.nodes)
        return {(holder, at) for at in held}

    def case_id(self, piece: Piece) -> str:
        region, last = self.regions[piece.region], piece.nodes[-1]
        name = f"{region.name(last)}-{len(piece.nodes)}-{digest(repr(piece).encode())[:8]}"
        return self.subject.case_id("pieces", region.nodes[last].op_type, name)

    def is_off_spec(self, piece: Piece) -> bool:
        return any(at in region.off_spec for region, at in self.inlined(piece))

    def name(self, piece: Piece) -> str:
        return self.regions[piece.region].name(piece.nodes[-1])

    def ops(self, piece: Piece) -> tuple[str, ...]:
        return tuple(map(self.regions[piece.region].op, piece.nodes))

    def position(self, piece: Piece) -> tuple[int, ...]:
        return self.regions[piece.region].position(piece.nodes[-1])

    def cost(self, piece: Piece) -> int:
        """The cost of judging the piece: the elements that its nodes read and write."""
        region = self.regions[piece.region]
        return sum(region.values.elements(name) for at in piece.nodes for name in _touched(region, at))

    def bytes(self, piece: Piece) -> int:
        region = self.regions[piece.region]
        return sum(map(region.values.bytes, {name for at in piece.nodes for name in _touched(region, at)}))


def _shapes(answer: Answer) -> list[list[Shape]]:
    return [[y.shape for y in leaves(output.value)] for output in answer.outputs]


def _touched(region: Region, at: int) -> list[str]:
    return [name for name in (*region.operands[at], *region.nodes[at].output) if name]


def _require_within_limits(region: Region, nodes: Sequence[int]) -> None:
    holder, held = region.body or (region, nodes)
    if sum(1 for _ in models.walk(holder.nodes[at] for at in held)) > _MOST_HELD_NODES:
        raise CannotCut(f"they hold over {_MOST_HELD_NODES} nodes, which are judged in their place")
    for name in outputs_of(holder, held):
        operator, values = holder.operator(holder.makers[name]), holder.values
        is_converted = operator and operator.rule is not rules.BITS and values.origins[name] is Dependence.WEIGHTS
        if is_converted and values.elements(name) > limits.ORACLE_ELEMENTS:
            raise CannotCut(f"they convert over {limits.ORACLE_ELEMENTS} weights, and are judged only with a reader")


def why_it_checks_nothing(case: Case) -> str | None:
    if case.basis in ADVISORY:
        return f"the spec settles no value: {case.note}"
    outputs = (output for data_set in case.data_sets for output in data_set.outputs)
    return "their bounds accept all zeros" if all(map(checks_nothing, outputs)) else None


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
    if sum(map(values.bytes, constants)) > limits.PIECE_BYTES:
        raise CannotCut(f"their weights are past the limit of {limits.PIECE_BYTES // limits.MIB} MiB")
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
