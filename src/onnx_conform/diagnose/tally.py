"""How much of a model has been judged, and how well."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import onnx

from onnx_conform.bounds import rules
from onnx_conform.diagnose.regions import Piece, Region
from onnx_conform.diagnose.search import Search
from onnx_conform.diagnose.subject import working_nodes
from onnx_conform.diagnose.survey import Judgement
from onnx_conform.diagnose.true_values import Dependence
from onnx_conform.oracle.nodes import sample_of
from onnx_conform.support.caching import cached_property
from onnx_conform.values import models
from onnx_conform.values.size_operators import READ_SIZES

_LEFT_OUT = Judgement("unjudged", "--nodes leaves them out")


@dataclass(frozen=True)
class Tally:
    search: Search

    @cached_property
    def nodes(self) -> dict[Piece, Judgement]:
        """The judgement of each node that these inputs reach."""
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
        """The number of nodes, with those in branches that these inputs do not enter."""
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
        return {x: _work_of(cutter.subject.flat, cutter.regions[x.region], x.nodes[0]) for x in self.nodes}

    def share_of_arithmetic(self, counts: Callable[[Piece, Judgement], bool]) -> float:
        lacking = sum(self._work[piece] for piece, judgement in self.nodes.items() if not counts(piece, judgement))
        return 1 - lacking / sum(self._work.values()) if self._work else 0


def _work_of(model: onnx.ModelProto, region: Region, at: int) -> float:
    """One for each product that it adds up, or else for each element that it computes. Every node counts for 1."""
    node, values, operator = region.nodes[at], region.values, region.operator(at)
    known = [name for name in region.operands[at] if name in values]
    made = [name for name in node.output if name in values]
    only_moves = (operator and operator.rule is rules.BITS) or region.op(at) in READ_SIZES
    is_folded = made and values.origins[made[0]] is Dependence.WEIGHTS
    if only_moves or is_folded or any(models.subgraphs(node)):
        return 1
    if operator and at not in region.unjudged:
        if not (operator.terms and made):
            tables = {name for each in operator.lookups for name in node.input[each.table : each.table + 1]}
            return max([1, *(values.elements(name) for name in (*made, *known) if name not in tables)])
        return max(values.elements(made[0]) * operator.terms(sample_of(model, node, values)), 1)
    # It may well be a product, in which each row of the first operand meets all the weights.
    rows = math.prod((values.shape(known[0]) or ())[:-1]) if known and known[0] == region.operands[at][0] else 1
    weights = sum(values.elements(name) for name in known if values.origins[name] is Dependence.WEIGHTS)
    may_be_a_product = operator is None or operator.terms
    return max(*map(values.elements, (*made, *known)), rows * weights if may_be_a_product else 1, 1)
