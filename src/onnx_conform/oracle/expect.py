"""The oracle's one entry: what a model must give on some inputs, how closely, and on what grounds."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from onnx_conform.bounds import formats, long_sums, rules, values_only
from onnx_conform.bounds.arithmetic import in_force
from onnx_conform.bounds.arrays import some
from onnx_conform.bounds.val import Item, Val
from onnx_conform.oracle import intervals, nodes
from onnx_conform.oracle.evaluate import Evaluation, FreeOrder, Held, Reader, evaluate, to_value
from onnx_conform.oracle.step import Cause, Kind
from onnx_conform.support.caching import cached_property
from onnx_conform.support.unchanging import unchanging
from onnx_conform.values import models
from onnx_conform.values.checks import AnyOrder, Arithmetic, Check, Doubt
from onnx_conform.values.expected import ONE_READING, UNCHECKED, Expected, Interval
from onnx_conform.values.tensors import Tensor, Value

_NO_INTERVAL = Doubt("silent", "a sequence or string has several permitted values, which a case cannot list")
_OTHER_SHAPE = Doubt("disputed", "a fused integer kernel may be one step off, which decides the shape or the branch")


@dataclass
class Answer:
    """An output that is advisory as a whole says so in `check.basis`."""

    outputs: list[Expected] = field(default_factory=list)
    doubts: dict[int, Doubt] = field(default_factory=dict)  # by output, where all or part of it does not bind
    too_wide: dict[int, str] = field(default_factory=dict)  # by output, where its bounds check nothing
    unchecked: dict[int, str] = field(default_factory=dict)  # by output, why any elements are
    cited: str = ""
    rests_on_policy: bool = False
    convention: str | None = None
    trades: frozenset[str] = frozenset()  # for which an output has a wider bound too
    may_flush: bool = False  # under the declared arithmetic, some value on the way
    may_refuse: str | None = None  # why raising an error is no failure, although a wrong value is
    off_spec: str | None = None  # a form in the model that the spec does not allow, though backends run it


def expect(
    model: onnx.ModelProto,
    inputs: list[Value],
    careful: bool = False,
    arithmetic: Sequence[Arithmetic] = (),
    read: Reader = models.tensor_of,
) -> Answer:
    """With `careful`, ask for what a careful backend gives rather than what any sound one does.

    With `arithmetic`, the bounds are those of a backend that computes so. `read` gives an initializer's value.
    Raises `Unsupported` for an operator that the oracle lacks, and `CannotEvaluate` for inputs that do not fit.
    """
    with np.errstate(all="ignore"), in_force(arithmetic), long_sums.in_force(long_sums.is_asked_for(model)):
        return _Query(model, inputs, read).answer(careful)


def answer_from(evaluation: Evaluation, model: onnx.ModelProto, inputs: list[Value]) -> Answer:
    """What `expect` gives, for a model that has been walked already."""
    query = _Query(model, inputs)
    query.binding = evaluation
    return query.answer(careful=False)


def true_values(model: onnx.ModelProto, inputs: list[Value]) -> list[Value]:
    """The outputs without bounds. Where the spec leaves something open, this is one reading of it."""
    with values_only.in_force():
        return [to_value(held.item) for held in evaluate(model, inputs, is_reading=True).outputs]


def rule_of(evaluation: Evaluation, model: onnx.ModelProto) -> rules.Rule:
    used = [rule for rule in evaluation.rules_used.values() if rule is not rules.BITS] or [rules.BITS]
    if len(used) == 1 and used[0].text == rules.SUMMED.text and long_sums.is_asked_for(model):
        return replace(used[0], text=long_sums.RULE)
    return used[0] if len(used) == 1 else rules.CARRIED


@dataclass
class _Query:
    model: onnx.ModelProto
    inputs: list[Value]
    read: Reader = models.tensor_of

    @cached_property
    def binding(self) -> Evaluation:
        return evaluate(self.model, self.inputs, read=self.read)

    @cached_property
    def reading(self) -> list[Item]:
        return [held.returned for held in evaluate(self.model, self.inputs, is_reading=True, read=self.read).outputs]

    @cached_property
    def rule(self) -> rules.Rule:
        return rule_of(self.binding, self.model)

    def answer(self, careful: bool) -> Answer:
        binding = self.binding
        answer = Answer(cited=self._cited(), rests_on_policy=binding.rests_on_policy, may_refuse=binding.may_refuse)
        answer.may_flush, answer.convention, answer.trades = binding.may_flush, binding.convention, binding.trades
        answer.off_spec = binding.off_spec
        for position, held in enumerate(binding.outputs):
            expected, cause = self._output(position, held)
            if cause and cause.kind is Kind.WIDTH:
                answer.too_wide[position] = cause.doubt.reason
            elif cause:
                answer.doubts[position] = cause.doubt
            if held.cause and not held.free_order:
                answer.unchecked[position] = held.cause.doubt.reason
            if binding.trades and not expected.check.basis:
                expected, doubt = self._allowing_integer_kernels(position, expected)
                answer.doubts |= {position: doubt} if doubt else {}
            closer = intervals.carefully_expected_of(self.reading[position], self.rule) if careful else None
            if held.may_lack_batch and isinstance(held.item, Val):
                expected = intervals.with_check(expected, or_shape=held.item.shape[1:])
            elif held.least_shape:
                expected = intervals.with_check(expected, or_shape=held.least_shape)
            answer.outputs.append(intervals.with_check(closer, basis=expected.check.basis) if closer else expected)
        return answer

    def _cited(self) -> str:
        opsets, used = nodes.opsets_of(self.model), self.binding.rules_used
        parts = []
        for domain in sorted({domain for domain, _ in used} or {""}):
            names = ", ".join(name for own, name in used if own == domain)
            parts.append(f"{names} at {f'{domain} ' if domain else ''}opset {opsets.get(domain, 1)}")
        return "; ".join(parts)

    @cached_property
    def with_integer_kernels(self) -> Evaluation:
        return evaluate(self.model, self.inputs, allows_trades=True, read=self.read, known=self.binding.before_trades)

    def _allowing_integer_kernels(self, position: int, expected: Expected) -> tuple[Expected, Doubt | None]:
        """One step off is never `wrong`. Where no bound can say what follows from it, the output does not bind."""
        held, strictly = self.with_integer_kernels.outputs[position], self.binding.outputs[position].returned
        y, strict = intervals.vals_in(held.returned), intervals.vals_in(strictly)
        if held.is_open or [each.shape for each in y] != [each.shape for each in strict]:
            return intervals.with_check(expected, basis=_OTHER_SHAPE.basis), _OTHER_SHAPE
        if not all(map(intervals.has_interval, y)):
            is_settled = all(each.is_exact for each in y)
            return (expected, None) if is_settled else (intervals.with_check(expected, basis="silent"), _NO_INTERVAL)
        if any(each.is_sample for each in y) or not any(map(_is_wider, y, strict)):
            return expected, None
        if isinstance(held.returned, Val):
            return replace(expected, bound=intervals.interval_of(held.returned)), None
        return intervals.with_check(expected, leeway=max(map(intervals.reach_of, y))), None

    def _output(self, position: int, held: Held) -> tuple[Expected, Cause | None]:
        """The cause is that of whatever in it does not bind."""
        if held.free_order:
            return self._in_any_order(position, held.free_order), None
        y, cause = held.returned, held.cause
        expected = None if held.is_open else intervals.expected_of(y, self.rule)
        if expected is None:
            cause = cause or Cause(Kind.ROUNDING, _NO_INTERVAL)
            return self._advisory(position, cause), cause
        is_clear = cause is None and not self.binding.has_stand_ins
        if not isinstance(y, Val) or (is_clear and not checks_nothing(expected)):
            return expected, None
        if y.is_sample:
            return (self._advisory(position, cause), cause) if cause and checks_nothing(expected) else (expected, None)
        is_unsettled = cause is not None and cause.kind is Kind.SPEC and bool(some(y.unknown) or not y.size)
        if is_unsettled or self.binding.has_stand_ins:
            expected = self._with_reading(position, y, expected, is_unsettled)
        if not (checks_nothing(expected) or (is_unsettled and not y.size)):
            return expected, cause if is_unsettled else None
        if cause is None or (cause.kind is not Kind.WIDTH and self._is_merely_wide(position, y)):
            cause = Cause(Kind.WIDTH, Doubt("silent", "its bounds accept all zeros"))
        return (expected if cause.kind is Kind.WIDTH else self._advisory(position, cause)), cause

    def _in_any_order(self, position: int, order: FreeOrder) -> Expected:
        """Indices tell the elements apart even where values are equal, so they are the key if they are returned."""
        alike = [at for at, held in enumerate(self.binding.outputs) if held.free_order is order]
        by = max(alike, key=lambda at: self.binding.outputs[at].is_key)
        return intervals.with_check(self._read(position), any_order=AnyOrder(order.axis, by))

    def _is_merely_wide(self, position: int, y: Val) -> bool:
        """Whether its bounds would check nothing even if no doubt lay behind it."""
        if not y.dtype.is_float or some(y.unknown):
            return False
        is_all_near_flushing = np.all(np.abs(y.floats) < 2 * formats.smallest_normal(y.dtype))
        return not is_all_near_flushing and checks_nothing(self._read(position))

    def _read(self, position: int) -> Expected:
        y = self.reading[position]
        if isinstance(y, Val) and intervals.has_interval(y) and not y.is_sample and some(y.unknown):
            y = intervals.carefully(y, y.unknown)
        return intervals.expected_of(y, self.rule) or Expected(to_value(y), Check(rule="value"))

    def _advisory(self, position: int, cause: Cause) -> Expected:
        return intervals.with_check(self._read(position), basis=cause.doubt.basis)

    def _with_reading(self, position: int, y: Val, expected: Expected, is_unsettled: bool) -> Expected:
        """The reading's values; and where the spec gives no answer, its bounds, so that another answer `differs`."""
        read = self.reading[position]
        assert isinstance(read, Val)
        if expected.interval is None or not is_unsettled:
            return replace(expected, value=read.to_tensor())
        binding, reading = expected.interval, intervals.interval_of(intervals.carefully(read, read.unknown))
        # The reading knows that an element is exact even in a tensor where another is unknown.
        is_read = y.unknown | (y.spread == 0)
        low, high = (
            Tensor(y.dtype, np.where(is_read, theirs.data, ours.data))
            for theirs, ours in ((reading.low, binding.low), (reading.high, binding.high))
        )
        flags = np.where(is_read, reading.flags, binding.flags) | np.uint8(UNCHECKED | ONE_READING) * y.unknown
        return Expected(read.to_tensor(), expected.check, Interval(low, high, np.asarray(flags)))


def _is_wider(y: Val, strictly: Val) -> bool:
    return some((y.low < strictly.low) | (y.high > strictly.high))


def checks_nothing(output: Expected) -> bool:
    """Whether every element is unchecked, or its bounds would take a tensor of zeros for one that is not."""
    interval = output.interval
    if interval is None or not isinstance(output.value, Tensor):
        return False
    checked = interval.flags & UNCHECKED == 0
    if some((low := interval.low.numbers()[checked]) > 0):
        return False
    high = interval.high.numbers()[checked]
    if not some(output.value.numbers()[checked]):
        return bool(np.all((low <= -1) & (high >= 1)))
    return bool(np.all((low <= 0) & (high >= 0)))


@unchanging
class PendingNode:
    evaluation: Evaluation
    values: dict[str, Held]  # the node's new operands and its results


class Stepwise:
    """Evaluates a graph while it is being built, so that each node is worked out once.

    Call it inside `np.errstate(all="ignore")`.
    """

    def __init__(self, opsets: Mapping[str, int], most_steps: int) -> None:
        self._evaluation, self._opsets = Evaluation({}, is_reading=False, most_steps=most_steps), opsets
        self.values: dict[str, Held] = {}

    def attempt(self, node: onnx.NodeProto, operands: Mapping[str, Held]) -> PendingNode:
        """Evaluate a node, which leaves no trace until it is accepted. Raises `CannotEvaluate`."""
        evaluation, values = Evaluation(**vars(self._evaluation)), dict(operands)
        evaluation.rules_used = dict(evaluation.rules_used)
        evaluation.run_nodes([node], ChainMap(values, self.values), self._opsets)
        return PendingNode(evaluation, values)

    def accept(self, step: PendingNode) -> None:
        self._evaluation = step.evaluation
        self.values |= step.values

    def answer(self, model: onnx.ModelProto, inputs: list[Value]) -> Answer:
        """What `expect` would give for the model of the accepted nodes."""
        outputs = [self.values[info.name] for info in model.graph.output]
        return answer_from(replace(self._evaluation, outputs=outputs), model, inputs)
