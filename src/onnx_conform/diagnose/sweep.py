"""Carry true values through a model, one node at a time, each result rounded once to its type."""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx

from onnx_conform.bounds import rules, values_only
from onnx_conform.bounds.val import Val
from onnx_conform.cases.shape_operands import shape_operands_of
from onnx_conform.diagnose.pieces import CannotCut, cut_out
from onnx_conform.diagnose.regions import Region
from onnx_conform.diagnose.running import Runner
from onnx_conform.diagnose.subject import Subject, is_constant
from onnx_conform.diagnose.true_values import Certainty, Dependence, TrueValues
from onnx_conform.operators.declare import Trait
from onnx_conform.oracle import nodes
from onnx_conform.oracle.evaluate import CannotEvaluate, Evaluation, Held, Scope, results_of, to_item, to_value
from onnx_conform.oracle.step import Step
from onnx_conform.support import limits
from onnx_conform.support.errors import Unsupported
from onnx_conform.support.text import one_line
from onnx_conform.values import dtypes, models
from onnx_conform.values.checks import Doubt
from onnx_conform.values.size_operators import READ_SIZES
from onnx_conform.values.tensors import Tensor, Value, leaves

UNREACHED = "they follow a node that neither the oracle nor the backend could run"
_MOST_F64_ELEMENTS = 1 << 15  # the oracle works float64 out with mpmath
SURE, UNSURE = Certainty(), Certainty(is_true=False, is_exact=False, has_settled_shape=False)


class CannotRun(Exception):
    """Neither the oracle nor the backend can run a standard node on its true inputs."""


@dataclass
class Sweep:
    subject: Subject
    runner: Runner
    advance: Callable[[], None]
    regions: list[Region] = field(default_factory=list)  # the main graph first
    _later_steps: int = 0  # in the turns of loops that are not kept
    _random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def run(self, inputs: list[Value]) -> list[Region]:
        self.subject.store.keep_values_in(self.runner.scratch)
        with np.errstate(all="ignore"), values_only.in_force():
            self._run_graph(Region(self.subject.flat.graph, TrueValues(self.subject.store)), inputs, SURE)
        return self.regions

    def _run_graph(self, region: Region, inputs: list[Value], certainty: Certainty) -> None:
        graph, values = region.graph, region.values
        is_kept = values.is_kept
        if is_kept:
            self.regions.append(region)
        for tensor in graph.initializer:
            values.put(tensor.name, tensor, Dependence.WEIGHTS, SURE)
        for info, value in zip(models.fed_inputs(graph), inputs, strict=True):
            values.put(info.name, value, Dependence.INPUTS, certainty)
        for node in filter(is_constant, graph.node):
            values.put(node.output[0], self._constant(node), Dependence.WEIGHTS, SURE)
        for at in range(len(region.nodes)):
            self._later_steps += not is_kept
            if self._later_steps > limits.ORACLE_STEPS and not is_kept:
                raise Unsupported(f"its turns are past the oracle's limit of {limits.ORACLE_STEPS} steps")
            self._run_node(region, at)
            if is_kept:
                self.advance()

    def _constant(self, node: onnx.NodeProto) -> "Value | onnx.TensorProto":
        if node.attribute and node.attribute[0].HasField("t"):
            return node.attribute[0].t
        return to_value(results_of(node, {}, nodes.opsets_of(self.subject.flat), {})[node.output[0]])

    def _run_node(self, region: Region, at: int) -> None:
        node, values, operands = region.nodes[at], region.values, region.operands[at]
        if not all(name in values for name in operands):
            region.unjudged[at] = UNREACHED
            return
        try:
            outputs = self._from_the_oracle(region, at)
            certainty = UNSURE if at in region.unjudged else certainty_after(self.subject.flat, region, at, outputs)
        except (Unsupported, CannotEvaluate) as obstacle:
            outputs, certainty = self._from_the_backend(region, at, obstacle), UNSURE
        origin = max((values.origins[name] for name in operands), default=Dependence.WEIGHTS)
        origin = min(origin, Dependence.SHAPES) if region.op(at) in READ_SIZES else origin
        for name, value in zip(filter(None, node.output), outputs):
            values.put(name, value, Dependence.INPUTS if at in region.random else origin, certainty)

    def _from_the_oracle(self, region: Region, at: int) -> list[Value]:
        node, model = region.nodes[at], self.subject.flat
        opsets, functions = nodes.opsets_of(model), models.functions_of(model)
        if not models.called_function(node, functions):
            nodes.require_operator(node, opsets)
        _require_little_float64(region, at)
        scope = ChainMap({name: Held(to_item(region.values[name])) for name in node.input if name})
        evaluation = _OneNode(functions, is_reading=True)
        evaluation.run_body = lambda body, inputs, is_first: self._run_body(region, at, body, inputs, is_first)
        evaluation.run_nodes([node], scope, opsets)
        if doubt := evaluation.doubt:
            region.note_doubt(at, doubt)
        if evaluation.off_spec:
            region.off_spec[at] = evaluation.off_spec
        elif evaluation.may_refuse:
            region.refusals[at] = evaluation.may_refuse
        items = [scope[name].item for name in node.output if name]
        if any(isinstance(item, Val) and item.is_sample for item in items):
            region.random.add(at)
        return [self._shuffled(x) if isinstance(x, Val) and x.is_sample else to_value(x) for x in items]

    def _shuffled(self, sample: Val) -> Tensor:
        """The oracle gives each row's quantiles, in order."""
        tensor = sample.to_tensor()
        return Tensor(tensor.dtype, self._random.permuted(tensor.data, axis=-1)) if tensor.shape else tensor

    def _run_body(
        self, outer: Region, at: int, body: onnx.GraphProto, inputs: list[Value], is_first: bool
    ) -> list[Value]:
        region = Region(body, outer.values.inner(is_kept=is_first), (outer, at))
        is_true = at not in outer.unjudged and certainty_after(self.subject.flat, outer, at, []).is_true
        self._run_graph(region, inputs, UNSURE._replace(is_true=is_true))
        for doubt in region.doubts.values():
            outer.note_doubt(at, doubt)
        for form in region.off_spec.values():
            outer.off_spec.setdefault(at, form)
        for reason in region.refusals.values():
            outer.refusals.setdefault(at, reason)
        if region.random:
            outer.random.add(at)
        if region.unjudged:
            outer.unjudged[at] = "they hold a node that is not judged"
        if not all(name in region.values for name in region.outputs):
            raise Unsupported("they hold a node that neither the oracle nor the backend could run")
        return [region.values[info.name] for info in body.output]

    def _from_the_backend(self, region: Region, at: int, obstacle: Exception) -> list[Value]:
        node = region.nodes[at]
        try:
            cut = cut_out(self.subject.flat, region, [at], list(filter(None, node.output)))
        except CannotCut as cause:
            region.unjudged[at] = str(cause)
            return []
        declared = {info.name: info for info in (*region.graph.value_info, *region.graph.output)}
        reply = self.runner.run_unknown(self.subject, node.op_type, cut, declared)
        why = obstacle.cause if isinstance(obstacle, CannotEvaluate) and obstacle.node is node else str(obstacle)
        if isinstance(obstacle, CannotEvaluate) and not obstacle.is_past_limit:
            region.note_doubt(at, Doubt("undefined", one_line(why, 400)))
        elif (reply.result.status, reply.result.stage) == ("error", "run"):
            region.note_doubt(at, Doubt("silent", "which the oracle cannot check, the backend raises"))
        if reply.outputs is not None and len(reply.outputs) == len(cut.model.graph.output):
            region.unjudged[at] = f"{one_line(why)}; the rest goes on from the backend's values"
            return reply.outputs
        if isinstance(obstacle, CannotEvaluate) and not obstacle.is_past_limit:
            theirs = f". The backend says: {one_line(reply.result.message, 400)}" if reply.result.message else ""
            raise CannotRun(f"{region.describe(at)} cannot run: {one_line(why, 400)}{theirs}")
        region.unjudged[at] = f"{one_line(why)}, and the backend gave no values: {reply.result.cause}"
        return []


class _OneNode(Evaluation):
    """It leaves a subgraph to the sweep, so that the nodes in there get true values too."""

    run_body: Callable[[onnx.GraphProto, list[Value], bool], list[Value]]
    _has_run = False
    doubt: Doubt | None = None  # the gravest under which a backend may raise

    def _run_step(self, step: Step, inputs: list[Held]) -> list[Held]:
        made = super()._run_step(step, inputs)
        gaps = [gap for gap in step.node.gaps if not (gap.is_rounding or gap.is_unspecified)]
        doubts = [gap.doubt for gap in gaps if gap.doubt.basis != "random"]
        doubts += [Doubt("silent", step.node.refusal)] if step.node.refusal and not step.node.off_spec else []
        doubts += [Doubt("silent", "its output has two permitted shapes")] if step.node.may_lack_batch else []
        doubts += [self.doubt] if self.doubt else []  # of an operator that this one is said in terms of
        self.doubt = min(doubts, key=lambda doubt: doubt.basis != "undefined", default=None)
        return made

    def run_graph(self, graph: onnx.GraphProto, inputs: list[Held], outer: Scope, opsets: nodes.Opsets) -> list[Held]:
        is_first, self._has_run = not self._has_run, True
        return [Held(to_item(y)) for y in self.run_body(graph, [to_value(x.item) for x in inputs], is_first)]


def _require_little_float64(region: Region, at: int) -> None:
    values, operator = region.values, region.operator(at)
    if operator is None or operator.rule is rules.BITS or region.op(at) in READ_SIZES:
        return
    for name in filter(None, region.nodes[at].input):
        if values.dtype(name) is dtypes.F64 and values.elements(name) > _MOST_F64_ELEMENTS:
            raise Unsupported(f"an operand is past the oracle's limit of {_MOST_F64_ELEMENTS} elements")


def certainty_after(model: onnx.ModelProto, region: Region, at: int, outputs: list[Value]) -> Certainty:
    """Whether the outputs of a node that the oracle has run are true ones, in shapes that no rounding could change."""
    node, doubt = region.nodes[at], region.doubts.get(at)
    read = {name: region.values.certainties[name] for name in region.operands[at]}
    if not all(each.is_true for each in read.values()) or (doubt and doubt.basis == "undefined"):
        return UNSURE
    if doubt or any(models.subgraphs(node)):
        return Certainty(is_exact=False, has_settled_shape=False)
    operator = region.operator(at)
    is_shaped_by_data = operator and Trait.SHAPED_BY_ITS_DATA in operator.traits
    deciding = read.keys() if is_shaped_by_data else shape_operands_of([node], model) & read.keys()
    is_settled = all(each.has_settled_shape for each in read.values()) and all(read[x].is_exact for x in deciding)
    if region.op(at) in READ_SIZES:
        return Certainty(is_exact=is_settled)
    types = [*filter(None, map(region.values.dtype, read)), *(x.dtype for x in leaves(outputs))]
    may_round = any(each.is_inexact for each in types) and not (operator and operator.rule is rules.BITS)
    is_exact = all(each.is_exact for each in read.values()) and not may_round and at not in region.random
    return Certainty(is_exact=is_exact, has_settled_shape=is_settled)
