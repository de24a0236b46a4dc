"""Where a model whose pieces are all right begins to be far off. It measures, and accuses nobody."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from onnx_conform.diagnose.distance import Distance
from onnx_conform.diagnose.true_values import Dependence
from onnx_conform.diagnose.whole import Measured, Whole
from onnx_conform.operators.contrib.low_bit.weights import IN_BYTES
from onnx_conform.support.text import one_line

_MOST_RUNS = 30
_JUMP = 30  # times as far off as its inputs
_STEPWISE = frozenset({
    "ArgMax", "ArgMin", "Cast", "Ceil", "DynamicQuantizeLinear", "Equal", "Floor", "Greater", "GreaterOrEqual", "Less",
    "LessOrEqual", "NonMaxSuppression", "NonZero", "QLinearConv", "QLinearMatMul", "QuantizeLinear", "Round", "Sign",
    "TopK",
})  # fmt: skip
_QUANTISING = tuple(f"com.microsoft.{start}" for start in ("DynamicQuantize", "QGemm", "QLinear", "QuantizeLinear"))


def _is_stepwise(op: str) -> bool:
    return op in _STEPWISE or op.startswith(_QUANTISING)


@dataclass
class Drift:
    whole: Whole
    far: float
    advance: Callable[[], None]
    first_far: str | None = None  # once it is found
    _measured: dict[str, Distance | None] = field(default_factory=dict)  # None where the backend gave no values

    def what_is_known(self, run: Measured, optimises: bool) -> Iterator[str]:
        assert run.distances
        output = next(name for name, each in run.distances.items() if each.share > self.far)
        if optimises and (plain := self.whole.run(unoptimised=True)).distances:
            yield f"With the backend's optimiser off it is {'far off too' if plain.share > self.far else 'near'}."
        if not self._is_far(output) or output not in self.whole.region.makers:
            inlined = " and local functions are inlined" if self.whole.subject.original.functions else ""
            yield f"It is not far off when {one_line(output)} is the only output{inlined}, so no tensor can be named."
        else:
            self.first_far = self._first_far_tensor(output)
            yield from self._about(self.first_far)

    def _first_far_tensor(self, far: str) -> str:
        """Find it by bisection. The model is cut at one tensor at a time, so that all fusions before it still fire."""
        cleared: set[str] = set()
        while len(self._measured) < _MOST_RUNS:
            if not (suspects := [name for name in self._behind(far) if name not in cleared]):
                break
            if self._is_far(middle := suspects[len(suspects) // 2]):
                far = middle
            else:
                cleared.update([middle, *self._behind(middle)] if self._measured[middle] else [middle])
        # One that is near does not prove that all before it are.
        earlier = next(filter(self._is_far, self._operands(far)), None)
        return self._first_far_tensor(earlier) if earlier and len(self._measured) < _MOST_RUNS else far

    def _about(self, name: str) -> Iterator[str]:
        region = self.whole.region
        at, own = region.makers[name], self._distance(name)
        assert own
        yield f"The first tensor found far off is {one_line(name)}, from {region.describe(at)}: {own.words}."
        before = {operand: found for operand in self._operands(name) if (found := self._distance(operand))}
        yield from (f"Its input {one_line(operand)}: {found.words}." for operand, found in before.items())
        nearest = max((found.share for found in before.values()), default=0)
        if _is_stepwise(region.op(at)) and nearest:
            yield "This operator rounds or compares, so a tiny error can move its result a whole step."
        elif any((each.name, each.i) == ("accuracy_level", IN_BYTES) for each in region.nodes[at].attribute):
            yield "Its accuracy_level lets the backend round its input to 8 bits, which costs about 0.005."
        elif own.share < _JUMP * nearest:
            yield "The distance grows gradually, as rounding errors do that a model magnifies."
        else:
            yield "The distance jumps here: the node may magnify small errors, or end a fusion larger than our pieces."

    def _is_far(self, name: str) -> bool:
        found = self._distance(name)
        return found is not None and found.share > self.far

    def _distance(self, name: str) -> Distance | None:
        if name not in self._measured:
            self._measured[name] = (self.whole.up_to([name]).distances or {}).get(name)
            self.advance()
        return self._measured[name]

    def _operands(self, name: str) -> list[str]:
        region = self.whole.region
        return list(filter(self._can_drift, region.operands[region.makers[name]]))

    def _can_drift(self, name: str) -> bool:
        region, values = self.whole.region, self.whole.region.values
        is_computed = name in region.makers and region.makers[name] not in region.random
        is_measurable = values.is_true(name) and values.is_tensor(name)
        return is_computed and is_measurable and values.origins[name] is Dependence.INPUTS

    def _behind(self, name: str) -> list[str]:
        """All the tensors that this one is computed from, in order."""
        region = self.whole.region
        nodes = region.behind([name], lambda each: region.makers[each] not in region.random)
        found = {operand for at in nodes for operand in region.operands[at]}
        return sorted(filter(self._can_drift, found), key=lambda each: (region.makers[each], each))
