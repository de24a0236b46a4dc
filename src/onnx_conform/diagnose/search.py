"""Choose the pieces to judge: a sample of each form, and then those that give cause."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from onnx_conform.bounds import formats
from onnx_conform.diagnose.forms import Forms
from onnx_conform.diagnose.pieces import outputs_of
from onnx_conform.diagnose.probes import working_type
from onnx_conform.diagnose.regions import Piece, regions_of_calls
from onnx_conform.diagnose.scope import Scope
from onnx_conform.diagnose.screening import Screening
from onnx_conform.diagnose.survey import Judgement, Survey
from onnx_conform.diagnose.true_values import Dependence
from onnx_conform.diagnose.windows import Subgraphs
from onnx_conform.support import limits
from onnx_conform.support.caching import cached_property

# Costs are in elements, as `Cutter.cost` counts them. A core judges some 20 million a second.
_OF_A_PIECE = 1 << 15
_CHEAP = 1 << 19  # a dearer piece is the only sample of its form
_FOR_SAMPLES = 1 << 27  # of subgraphs. Past it, a form's sample is only screened
_FOR_MORE_PLACES = 1 << 28  # of a form that fails
_FOR_UNEVEN_FORMS = 1 << 24
_FOR_SCREENING = 1 << 29  # of subgraphs
_SUSPECTS = 2  # of each form
_BESIDE_ITS_NODES = 3  # times the distance of its furthest node, within which a subgraph is usual
_USUAL_ROUNDINGS, _LEAST_UNUSUAL = 8, 1e-5  # as a distance


@dataclass
class Search:
    survey: Survey
    scope: Scope
    singles: list[list[Piece]] = field(default_factory=list)  # each of these by form
    windows: list[list[Piece]] = field(default_factory=list)
    calls: list[list[Piece]] = field(default_factory=list)
    screened: dict[Piece, float] = field(default_factory=dict)  # with their distances
    covered: set[Piece] = field(default_factory=set)  # windows inside one that was screened

    @cached_property
    def _forms(self) -> Forms:
        return Forms(self.survey.cutter.regions)

    def run(self) -> None:
        survey, regions = self.survey, self.survey.cutter.regions
        singles = []
        for number, region in enumerate(regions):
            for at in (at for at in range(len(region.nodes)) if self.scope.is_wanted(region, at)):
                if reason := region.unjudged.get(at):
                    survey.judgements[Piece(number, (at,))] = Judgement("unjudged", reason)
                elif any(region.nodes[at].output):
                    singles.append(Piece(number, (at,)))
        self.singles = self._forms.grouped(singles)
        self._judge_samples("single nodes", self.singles)
        self._judge_uneven_forms()
        self._screen("the other single nodes", self.singles, singles)
        self.windows = self._forms.grouped(self._windows())
        passed_over = self._judge_samples("subgraphs", self.windows, _FOR_SAMPLES)
        self._screen_widest_first("the largest subgraphs", passed_over)
        self.calls = self._forms.grouped(self._calls())
        self._judge_samples("calls of local functions", self.calls)

    def look_further(self, around: int) -> None:
        """Screen the subgraphs and calls that no sample held, starting near this node of the main graph."""
        position = self.survey.cutter.position
        windows, calls = (
            sorted(self._unseen(groups), key=lambda piece: abs(position(piece)[0] - around))
            for groups in (self.windows, self.calls)
        )
        self._screen_widest_first("the other subgraphs", windows)
        self._screen("the other calls", self.calls, self._affordable(calls, _FOR_SCREENING))

    def unjudged_like(self, pieces: list[Piece]) -> int:
        """How many of their forms were left out."""
        groups = (x for x in (*self.singles, *self.windows, *self.calls) if not set(pieces).isdisjoint(x))
        return sum(piece not in self.survey.judgements and piece not in pieces for alike in groups for piece in alike)

    def _windows(self) -> Iterator[Piece]:
        cutter, failing = self.survey.cutter, {piece for alike in self._failing(self.singles) for piece in alike}
        # One that is like a failing node, and was not judged itself, would fail its windows too.
        left_out = {x for x in failing if x in self.survey.failures or x not in self.survey.judgements}
        for number, region in enumerate(cutter.regions):
            wanted = region.with_quantisers([at for at in range(len(region.nodes)) if self.scope.is_wanted(region, at)])
            others = {at for at in range(len(region.nodes)) if at not in wanted or Piece(number, (at,)) in left_out}
            yield from (Piece(number, nodes) for nodes in Subgraphs(region, others, cutter.arithmetic))

    def _calls(self) -> Iterator[Piece]:
        """The calls of local functions, as pieces. One that holds a failing piece is not judged: it would fail."""
        survey, cutter, first = self.survey, self.survey.cutter, len(self.survey.cutter.regions)
        cutter.regions.extend(regions_of_calls(cutter.subject.calls, cutter.regions))
        failing = list(map(cutter.inlined, survey.failures))
        for call in (Piece(number, (0,)) for number in range(first, len(cutter.regions))):
            body = cutter.inlined(call)
            if self.scope.is_wanted(cutter.regions[call.region], 0) or all(self.scope.is_wanted(*x) for x in body):
                if any(nodes <= body for nodes in failing):
                    survey.judgements[call] = Judgement("unjudged", "they hold a piece that fails")
                yield call

    def _judge_samples(self, stage: str, groups: list[list[Piece]], budget: int | None = None) -> list[Piece]:
        """Gives a piece of each form that the budget leaves without a sample."""
        if self.scope.is_every_layer:
            self.survey.judge(stage, sorted(piece for alike in groups for piece in alike))
            return []
        cost, samples = self.survey.cutter.cost, [self._forms.sample_of(alike) for alike in groups]
        firsts = sorted((sample[0] for sample in samples), key=cost)
        more = [piece for sample in samples for piece in sample[1:] if cost(piece) <= _CHEAP]
        chosen = [*firsts, *more] if budget is None else list(self._affordable([*firsts, *more], budget))
        chosen += filter(self._is_one_quantised_node, firsts)
        self.survey.judge(stage, sorted(set(chosen)))
        self._find_more_places(groups)
        return [piece for piece in firsts if piece not in self.survey.judgements]

    def _judge_uneven_forms(self) -> None:
        """Where one sample is loose or not judged and another is tight, neither stands for the rest."""
        judgements, cost = self.survey.judgements, self.survey.cutter.cost
        uneven = (alike for alike in self.singles if len({judgements[x].grade for x in alike if x in judgements}) > 1)
        others = sorted((piece for alike in uneven for piece in alike if piece not in judgements), key=cost)
        self.survey.judge(
            "single nodes that are unlike their sample", sorted(self._affordable(others, _FOR_UNEVEN_FORMS))
        )

    def _is_one_quantised_node(self, piece: Piece) -> bool:
        """Alone it has floats for weights, so only this piece meets the kernel that the model does."""
        region = self.survey.cutter.regions[piece.region]
        return any(region.with_quantisers([at]) == set(piece.nodes) for at in piece.nodes)

    def _find_more_places(self, groups: list[list[Piece]]) -> None:
        others = (x for alike in self._failing(groups) for x in alike if x not in self.survey.judgements)
        cheapest_first = sorted(others, key=self.survey.cutter.cost)
        self.survey.judge("more places of the failures", sorted(self._affordable(cheapest_first, _FOR_MORE_PLACES)))

    def _screen_widest_first(self, stage: str, windows: list[Piece]) -> None:
        """Without bounds, a window shows what those inside it would. Those are run only if it is unusually far off."""
        holders = _holders(windows)
        self._screen(stage, self.windows, self._affordable((x for x in windows if not holders[x]), _FOR_SCREENING))
        inner = (piece for piece in windows if any(map(self._is_unusual, holders[piece])))
        self._screen(stage, self.windows, self._affordable(inner, _FOR_SCREENING))
        self.covered.update(piece for piece in windows if any(each in self.screened for each in holders[piece]))

    def _screen(self, stage: str, groups: list[list[Piece]], pieces: Iterable[Piece]) -> None:
        """Screen these pieces, and judge those that are furthest off."""
        survey, unseen = self.survey, set(self._unseen(groups))
        if not (wanted := sorted(piece for piece in pieces if piece in unseen)):
            return
        survey.stages.begin(f"screening {stage}", len(wanted))
        self.screened |= (found := Screening(survey.cutter, survey.runner, survey.stages.advance).distances(wanted))
        suspects: list[Piece] = []
        for alike in groups:
            unusual = [piece for piece in alike if piece in found and self._is_unusual(piece)]
            count = _SUSPECTS if unusual and survey.cutter.cost(unusual[0]) <= _CHEAP else 1
            suspects += islice(sorted(unusual, key=lambda piece: -found[piece]), count)
        if groups is not self.singles:
            suspects = list(self._affordable(sorted(suspects, key=lambda piece: -found[piece]), _FOR_SAMPLES))
        survey.judge("the pieces that are furthest off", sorted(suspects))
        self._find_more_places([alike for alike in groups if not set(suspects).isdisjoint(alike)])

    def _unseen(self, groups: list[list[Piece]]) -> Iterator[Piece]:
        """The pieces still worth screening. A form is left out if a sample of it fails, or gives no values."""
        judgements = self.survey.judgements
        for alike in groups:
            judged = [piece for piece in alike if piece in judgements]
            if all(self.survey.gave_values(piece) and piece not in self.survey.failures for piece in judged):
                others = (piece for piece in alike if piece not in judgements and piece not in self.screened)
                yield from filter(self._can_be_screened, others)

    def _can_be_screened(self, piece: Piece) -> bool:
        """Dequantised weights may take many times the room of the whole model."""
        region = self.survey.cutter.regions[piece.region]
        outputs = (x for x in outputs_of(region, piece.nodes) if region.values.origins[x] is Dependence.WEIGHTS)
        is_small = all(region.values.elements(name) <= limits.UNCOMPACTED_ELEMENTS for name in outputs)
        return is_small and piece.nodes[0] not in region.random

    def _failing(self, groups: list[list[Piece]]) -> list[list[Piece]]:
        return [alike for alike in groups if any(piece in self.survey.failures for piece in alike)]

    def _affordable(self, pieces: Iterable[Piece], budget: int) -> Iterator[Piece]:
        for piece in pieces:
            if (cost := _OF_A_PIECE + self.survey.cutter.cost(piece)) <= budget:
                budget -= cost
                yield piece

    def _is_unusual(self, piece: Piece) -> bool:
        return piece in self.screened and self.screened[piece] > self._usual_distance(piece)

    def _usual_distance(self, piece: Piece) -> float:
        cutter, region = self.survey.cutter, self.survey.cutter.regions[piece.region]
        types = filter(None, map(region.values.dtype, outputs_of(region, piece.nodes)))
        units = [formats.unit_roundoff(working_type(each, cutter.arithmetic)) for each in types if each.is_float]
        alone = (self.screened.get(Piece(piece.region, (at,)), 0) for at in piece.nodes if len(piece.nodes) > 1)
        furthest = max(filter(math.isfinite, alone), default=0)
        return max(_LEAST_UNUSUAL, _USUAL_ROUNDINGS * max(units, default=0), _BESIDE_ITS_NODES * furthest)


def _holders(windows: list[Piece]) -> dict[Piece, list[Piece]]:
    """For each window, the other windows that hold all its nodes."""
    by_node = defaultdict[tuple[int, int], list[Piece]](list)
    for piece in windows:
        for at in piece.nodes:
            by_node[piece.region, at].append(piece)
    return {
        piece: [other for other in by_node[piece.region, piece.nodes[0]] if set(piece.nodes) < set(other.nodes)]
        for piece in windows
    }
