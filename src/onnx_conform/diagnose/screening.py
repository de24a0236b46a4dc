"""Run many pieces side by side in one model, and see how far each is from its true values.

That needs no bounds and few calls of the backend. It accuses nobody, but says which pieces are worth judging.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from onnx_conform.diagnose.distance import distance
from onnx_conform.diagnose.pieces import CannotCut, Cut, Cutter, cut_out
from onnx_conform.diagnose.regions import Piece
from onnx_conform.diagnose.running import Runner
from onnx_conform.graph.extracting import side_by_side
from onnx_conform.support.limits import MIB
from onnx_conform.values.tensors import Value

_MOST_NODES, _MOST_BYTES = 256, 48 * MIB  # of a batch
_FAILED_RUNS = 40  # after so many, a batch that gives no values is no longer halved to find out why


@dataclass
class _Batch:
    pieces: list[Piece] = field(default_factory=list)
    nodes: set[tuple[int, int]] = field(default_factory=set)
    bytes: int = 0


@dataclass
class Screening:
    cutter: Cutter
    runner: Runner
    advance: Callable[[], None]
    _failed_runs: int = 0

    def distances(self, pieces: Iterable[Piece]) -> dict[Piece, float]:
        """The distance of each piece that could be run. It is infinite where the backend gives no values."""
        return dict(pair for batch in self._batches(pieces) for pair in self._measured(batch))

    def _batches(self, pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
        """No two pieces of one share a node, as its name would be there twice."""
        open_batches: list[_Batch] = []
        for piece in pieces:
            nodes, size = {(piece.region, at) for at in piece.nodes}, self.cutter.bytes(piece)
            fitting = (x for x in open_batches if x.pieces[0].region == piece.region and x.nodes.isdisjoint(nodes))
            if (batch := next(fitting, None)) is None:
                open_batches.append(batch := _Batch())
            elif batch.bytes + size > _MOST_BYTES or len(batch.nodes) >= _MOST_NODES:
                yield batch.pieces
                batch.pieces, batch.nodes, batch.bytes = [], set(), 0
            batch.pieces.append(piece)
            batch.nodes |= nodes
            batch.bytes += size
        yield from (batch.pieces for batch in open_batches)

    def _measured(self, pieces: list[Piece]) -> Iterator[tuple[Piece, float]]:
        cuts = dict(self._cuts(pieces))
        if not cuts:
            return
        model = side_by_side([cut.model for cut, _ in cuts.values()], self.cutter.subject.flat)
        inputs = [x for cut, _ in cuts.values() for x in cut.inputs]
        true = [y for _, outputs in cuts.values() for y in outputs]
        outputs = self.runner.run(self.cutter.subject, "screening", model, inputs, true).outputs
        if outputs is not None and len(outputs) == len(true):
            given = iter(outputs)
            for piece, (_, own) in cuts.items():
                self.advance()
                yield piece, max([distance(y, next(given)).share for y in own], default=0)
            return
        self._failed_runs += 1
        if len(pieces) == 1:
            yield pieces[0], math.inf
        elif self._failed_runs < _FAILED_RUNS:
            yield from self._measured(pieces[: len(pieces) // 2])
            yield from self._measured(pieces[len(pieces) // 2 :])

    def _cuts(self, pieces: list[Piece]) -> Iterator[tuple[Piece, tuple[Cut, list[Value]]]]:
        """Cut out each piece, and give it with its true outputs."""
        for piece in pieces:
            region = self.cutter.regions[piece.region]
            with suppress(CannotCut):
                cut = cut_out(self.cutter.subject.flat, region, piece.nodes)
                cut.declare_outputs(true := [region.values[info.name] for info in cut.model.graph.output])
                yield piece, (cut, true)
