"""Which tensor of the original each tensor of the converted model stands for."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from onnx_conform.diagnose.conversion.loss import relative_error
from onnx_conform.diagnose.conversion.side import CannotRerun, Segment, Side
from onnx_conform.diagnose.true_values import Dependence
from onnx_conform.operators.declare import Trait
from onnx_conform.support.caching import cached_property
from onnx_conform.values.tensors import Array, Tensor, Value

Evidence = Literal["name", "position", "value", "structure"]

_SUFFIXES = r"(de)?quantizelinear(_input|_output)?(_\d+)?", r"(de)?quantized", r"(cast_(to_)?)?(fp|float)(16|32)"
_SUFFIX = re.compile(rf"([_/.]({'|'.join(_SUFFIXES)})){{1,4}}$", re.IGNORECASE)
_NEAR = 0.2  # as a relative error. Unrelated tensors are at about 1.4, and 4-bit weights lose about 0.1
_MOST_RERUN, _MOST_SEARCHED = 16, 200  # nodes, for one tensor that has no name to go by


class Match(NamedTuple):
    original: str
    evidence: Evidence


@dataclass
class Pair:
    """The two models, and the tensors at which the converted one is cut into places."""

    converted: Side
    original: Side
    matches: dict[str, Match] = field(default_factory=dict)  # by the name in the converted model

    def fed(self, edge: list[str]) -> dict[str, Value]:
        """The original's true values, as far as these tensors of the converted model can hold them."""
        return {name: self._held(name) for name in edge}

    def _held(self, name: str) -> Tensor:
        source = self.matches[name].original
        if self.converted.dtype(name) is self.original.dtype(source) and not self.converted.grid(name):
            return self.original.tensor(source)
        held = self.converted.holding(name, self.original.numbers(source))
        if held.dtype.is_float and (is_past := np.isinf(held.numbers())).any():  # a converter clamps a mask
            return Tensor(held.dtype, np.where(is_past, self.converted.tensor(name).data, held.data))
        return held

    def drift(self, name: str) -> float:
        """How far off the tensor is, with all that was lost before it."""
        return relative_error(self.original.numbers(self.matches[name].original), self.converted.numbers(name))


def matched(converted: Side, original: Side, inputs: dict[str, Match], advance: Callable[[], None]) -> Pair:
    pair = Pair(converted, original, {name: x for name, x in inputs.items() if converted.has_numbers(name)})
    _Matcher(pair).run(advance)
    return pair


@dataclass
class _Matcher:
    pair: Pair
    _known: dict[str, Match] = field(default_factory=dict)  # also of tensors that only wrappers read
    _taken: set[str] = field(default_factory=set)  # in the original

    def run(self, advance: Callable[[], None]) -> None:
        converted, region = self.pair.converted, self.pair.converted.region
        made = [name for name in region.makers if converted.has_numbers(name) and self._counts(name)]
        self._known = self.pair.matches | {name: match for name in made if (match := self._by_name(name))}
        self._known |= self._outputs_by_position()
        self._taken = {match.original for match in self._known.values()}
        for name in made:
            advance()
            if match := self._known.get(name) or self._through_wrapper(name):
                self._known[name] = match
            if self._is_on_its_way(name):
                continue
            if match := self._past_a_clamp(name, match) if match else self._without_a_name(name):
                self._known[name] = match
                self._taken.add(match.original)
                if self._fits(name, match.original):
                    self.pair.matches[name] = match

    def _counts(self, name: str) -> bool:
        """Weights belong to the places that read them."""
        return self.pair.converted.varies(name) or name in self.pair.converted.region.outputs

    def _fits(self, name: str, other: str) -> bool:
        converted, original = self.pair.converted, self.pair.original
        return (
            original.has_numbers(other)
            and (original.varies(other) or name in converted.region.outputs)
            and converted.shape(name) == original.shape(other)
            and _is_real(converted, name) == _is_real(original, other)
        )

    def _by_name(self, name: str) -> Match | None:
        return next((Match(x, "name") for x in (name, _SUFFIX.sub("", name)) if self._fits(name, x)), None)

    def _outputs_by_position(self) -> dict[str, Match]:
        converted, original = self.pair.converted, self.pair.original
        if len(converted.outputs) != len(original.outputs):
            return {}
        named = {name: self._known[name].original for name in converted.outputs if name in self._known}
        are_named = set(named.values()) & set(original.outputs)
        ours = [name for name in converted.outputs if named.get(name) not in are_named]
        theirs = [name for name in original.outputs if name not in are_named]
        return {
            name: Match(other, "position")
            for name, other in zip(ours, theirs)
            if converted.has_numbers(name)
            and self._fits(name, other)
            # A model that was cut short ends at an inner tensor of the original, and keeps its name.
            and (name not in named or self._error(name, other) < self._error(name, named[name]))
        }

    def _error(self, name: str, other: str) -> float:
        return relative_error(self.pair.original.numbers(other), self.pair.converted.numbers(name))

    def _through_wrapper(self, name: str) -> Match | None:
        converted = self.pair.converted
        at = converted.region.makers[name]
        match = self._known.get(converted.region.nodes[at].input[0]) if converted.is_wrapper(at) else None
        return match if match and self._fits(name, match.original) else None

    def _is_on_its_way(self, name: str) -> bool:
        """Whether only wrappers read it. The place then ends after them, where a dropped Relu has had its effect."""
        converted, region = self.pair.converted, self.pair.converted.region
        if name in region.outputs or not (readers := region.readers.get(name)):
            return False
        if not all(converted.is_wrapper(at) and region.nodes[at].input[0] == name for at in readers):
            return False
        own, later = self._known.get(name), [self._known.get(region.nodes[at].output[0]) for at in readers]
        is_one_tensor = not own or all(not each or each.original == own.original for each in later)
        keeps_kind = all(self._keeps_kind(name, region.nodes[at].output[0]) for at in readers)
        return keeps_kind and (is_one_tensor or all(converted.has(at, Trait.DEQUANTISES) for at in readers))

    def _keeps_kind(self, name: str, wrapped: str) -> bool:
        converted = self.pair.converted
        return converted.has_numbers(wrapped) and _is_real(converted, name) == _is_real(converted, wrapped)

    def _past_a_clamp(self, name: str, match: Match) -> Match:
        """A quantiser drops a Relu or Clip whose work the range does, and may keep the name from before it."""
        original = self.pair.original
        readers = original.region.readers.get(match.original, [])
        if len(readers) != 1 or not original.has(readers[0], Trait.CLAMPS) or not self.pair.converted.grid(name):
            return match
        clamped = original.region.nodes[readers[0]].output[0]
        if clamped in self._taken or not self._fits(name, clamped):
            return match
        is_nearer = self._error(name, clamped) < self._error(name, match.original)
        return match._replace(original=clamped) if is_nearer else match

    def _without_a_name(self, name: str) -> Match | None:
        converted, original = self.pair.converted, self.pair.original
        if not _is_real(converted, name) or name in self._raw_sums:
            return None
        if not (segment := converted.segment(name, self.pair.matches.__contains__, _MOST_SEARCHED)):
            return None
        sources = [self.pair.matches[each].original for each in segment.edge]
        ahead = self._ahead(sources) if sources else self._from_shapes()
        if not (depths := {other: depth for other, depth in ahead if self._fits(name, other)}):
            return None
        ops = [converted.region.nodes[at].op_type for at in segment.nodes if not converted.is_wrapper(at)]
        their_ops = {other: original.region.nodes[original.region.makers[other]].op_type for other in depths}
        # MatMul may have become MatMulInteger or QLinearMatMul.
        alike = [x for x, op in their_ops.items() if depths[x] == 1 and any(op in each for each in ops)]
        alike += [x for x, op in their_ops.items() if depths[x] == 2 and [op] == ops[-1:] and not alike]
        got = self._on_true_values(name, segment)
        errors = {other: relative_error(original.numbers(other), got) for other in depths}
        least = min(errors.values())
        if least < _NEAR and got.size > 1 and np.ptp(got) != 0:
            near = [other for other, error in errors.items() if error <= 1.5 * least + 1e-6]
            return Match(next((other for other in near if other in alike), near[0]), "value")
        return Match(min(alike, key=lambda x: errors[x] >= _NEAR), "structure") if alike else None

    @cached_property
    def _raw_sums(self) -> set[str]:
        """The sums of an integer product, as floats that still lack their scale."""
        converted, region = self.pair.converted, self.pair.converted.region
        sums = {
            name
            for name, at in region.makers.items()
            if converted.has_numbers(name)
            and not _is_real(converted, name)
            and any(map(converted.may_hold_codes, region.operands[at]))
        }
        return {x for x, at in region.makers.items() if converted.is_wrapper(at) and region.operands[at][0] in sums}

    def _on_true_values(self, name: str, segment: Segment) -> Array:
        """Without what was lost before it, a tensor is much nearer to its own match than to the next best."""
        converted = self.pair.converted
        try:
            run = converted.run(segment.nodes, self.pair.fed(segment.edge)) if len(segment.nodes) <= _MOST_RERUN else {}
        except CannotRerun:
            run = {}
        got = converted.numbers(name, run.get(name))
        return got if got.shape == converted.shape(name) else converted.numbers(name)

    def _from_shapes(self) -> Iterator[tuple[str, int]]:
        """Unmatched tensors that follow from shapes, such as position embeddings. Only their values can match them."""
        free = (name for name in self._made_from_shapes if name not in self._taken)
        return ((name, _MOST_SEARCHED) for name in islice(free, _MOST_SEARCHED))

    @cached_property
    def _made_from_shapes(self) -> list[str]:
        original, region = self.pair.original, self.pair.original.region
        return [x for x in region.makers if _is_real(original, x) and region.values.origins[x] is Dependence.SHAPES]

    def _ahead(self, sources: list[str]) -> Iterator[tuple[str, int]]:
        """The free tensors that the original computes next from these, each with how many nodes that takes."""
        original, region = self.pair.original, self.pair.original.region
        depths, waiting = dict.fromkeys(sources, 0), deque(sources)

        def is_ready(name: str) -> bool:
            is_data = _is_real(original, name) and region.values.origins[name] is Dependence.INPUTS
            return name in depths or name in self._taken or not is_data

        while waiting and len(depths) < _MOST_SEARCHED:
            source = waiting.popleft()
            for at in region.readers.get(source, ()):
                for name in region.nodes[at].output if all(map(is_ready, region.operands[at])) else ():
                    if name in region.values and name not in depths and name not in self._taken:
                        depths[name] = depths[source] + 1
                        waiting.append(name)
                        yield name, depths[name]


def _is_real(side: Side, name: str) -> bool:
    """Whether it stands for real numbers, as opposed to counts, indices or flags."""
    return side.has_numbers(name) and (side.dtype(name).is_float or side.grid(name) is not None)
