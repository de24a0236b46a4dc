"""How much of a model has been judged, and how well."""

from collections.abc import Callable
from dataclasses import dataclass

from onnx_conform.diagnose.regions import Piece
from onnx_conform.diagnose.search import Search
from onnx_conform.diagnose.subject import working_nodes
from onnx_conform.diagnose.survey import Judgement
from onnx_conform.diagnose.work import work_of
from onnx_conform.support.caching import cached_property

_LEFT_OUT = Judgement("unjudged", "--nodes leaves them out")


@dataclass(frozen=True)
class Tally:
    search: Search

    @cached_property
    def nodes(self) -> dict[Piece, Judgement]:
        """Of each that these inputs reach."""
        regions, judgements = self.search.survey.cutter.regions, self.search.survey.judgements
        every = (
            Piece(number, (at,))
            for number, region in enumerate(regions)
            for at, node in enumerate(region.nodes)
            if not region.body and any(node.output)
        )
        return {piece: judgements.get(piece, _LEFT_OUT) for piece in every} | self._by_form(self.search.singles)

    @cached_property
    def windows(self) -> dict[Piece, Judgement]:
        return self._by_form(self.search.windows)

    @cached_property
    def calls(self) -> dict[Piece, Judgement]:
        return self._by_form(self.search.calls)

    def _by_form(self, groups: list[list[Piece]]) -> dict[Piece, Judgement]:
        """A piece that no sample held counts as the loosest of its form that was judged."""
        judgements, found = self.search.survey.judgements, dict[Piece, Judgement]()
        for alike in groups:
            if sample := [judgements[piece] for piece in alike if piece in judgements]:
                loosest = max(sample, key=lambda each: (each.grade != "unjudged", each.looseness))
                found |= {piece: judgements.get(piece, loosest) for piece in alike}
        return found

    @cached_property
    def total(self) -> int:
        """With the nodes in branches that these inputs do not enter."""
        return len(working_nodes(self.search.survey.cutter.subject.flat.graph))

    @cached_property
    def unjudged(self) -> int:
        return self.total - sum(judgement.grade != "unjudged" for judgement in self.nodes.values())

    def is_judged_itself(self, piece: Piece) -> bool:
        judgement = self.search.survey.judgements.get(piece)
        return judgement is not None and judgement.grade != "unjudged"

    @cached_property
    def _work(self) -> dict[Piece, float]:
        cutter = self.search.survey.cutter
        return {x: work_of(cutter.subject.flat, cutter.regions[x.region], x.nodes[0]) for x in self.nodes}

    def share_of_arithmetic(self, counts: Callable[[Piece, Judgement], bool]) -> float:
        lacking = sum(self._work[piece] for piece, judgement in self.nodes.items() if not counts(piece, judgement))
        return 1 - lacking / sum(self._work.values()) if self._work else 0
