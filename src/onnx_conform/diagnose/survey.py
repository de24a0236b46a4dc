"""Judge single nodes, then windows and calls of local functions, and keep what came of each."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from onnx_conform.diagnose.building import BuiltPiece, build, built_in_batches
from onnx_conform.diagnose.distance import Distance, distance
from onnx_conform.diagnose.looseness import TIGHT
from onnx_conform.diagnose.pieces import Cutter, outputs_of
from onnx_conform.diagnose.regions import Piece
from onnx_conform.diagnose.running import Runner
from onnx_conform.results.records import LENIENCY_IN_WORDS, VALUES_NOT_CHECKED, Result
from onnx_conform.support.status_line import Stages
from onnx_conform.workers.attribution import attributed
from onnx_conform.workers.outputs_file import take_outputs
from onnx_conform.workers.protocol import Task

_REFUSALS = ("error", "unsupported")
_REPLAYABLE = 3  # failures. Each keeps many pieces in memory
_LAST_WORDS = 32  # characters of a cause. What comes before them often says where it arose


class Judgement(NamedTuple):
    """How well a piece has been judged, and why no better."""

    grade: Literal["tight", "loose", "unjudged"]
    reason: str = ""  # none, if only its bounds are loose
    looseness: float = math.inf
    is_refused: bool = False  # once it is cut out


@dataclass
class Survey:
    cutter: Cutter
    runner: Runner
    stages: Stages
    record: Callable[[Result], None]
    whole: Result
    judgements: dict[Piece, Judgement] = field(default_factory=dict)
    distances: dict[Piece, Distance] = field(default_factory=dict)  # of single nodes that pass a loose bound
    failures: dict[Piece, Result] = field(default_factory=dict)
    earlier: dict[Piece, list[Task]] = field(default_factory=dict)  # what its worker had run, for the first failures
    _tried: dict[Piece, Result | None] = field(default_factory=dict)
    _with_values: set[Piece] = field(default_factory=set)
    _passing: set[Piece] = field(default_factory=set)

    def judge(self, stage: str, pieces: Iterable[Piece]) -> None:
        if not (wanted := [piece for piece in pieces if piece not in self.judgements]):
            return
        self.stages.begin(stage, len(wanted))
        for batch in built_in_batches(self.cutter, wanted, self.runner.session.jobs):
            self._note(batch)

    def judgement_of(self, piece: Piece) -> Judgement:
        """The piece's judgement. It is judged now if no sample held it."""
        if piece not in self.judgements:
            self._note([build(self.cutter, piece)])
        return self.judgements[piece]

    def passes(self, piece: Piece) -> bool:
        """Whether the piece ran and passed. One that is refused neither passes nor fails."""
        return not self.failure_of(piece) and piece in self._passing

    def gave_values(self, piece: Piece) -> bool:
        return piece in self._with_values

    def failure_of(self, piece: Piece) -> Result | None:
        """The piece's failure, if it has one. The piece is run if it has not been."""
        if piece not in self._tried:
            list(self._run_batch([build(self.cutter, piece)]))
        return self._tried.get(piece)

    def _note(self, batch: list[BuiltPiece]) -> None:
        for built, result in self._run_batch(batch):
            self.judgements[built.piece] = self._judgement(built, result)
            if result and self._is_failure(built, result):
                self.failures[built.piece] = result
            if result:
                self.record(result)
            self.stages.advance()

    def _run_batch(self, batch: list[BuiltPiece]) -> Iterator[tuple[BuiltPiece, Result | None]]:
        by_id, tasks = {built.entry.id: built for built in batch if built.entry}, []
        for built in batch:
            planned = self.runner.session.config.plan(built.entry) if built.entry else None
            if isinstance(planned, Task):
                planned.files, planned.weights = built.files, self.cutter.subject.store.paths
                outputs_to = str(self._outputs_file(built)) if self._is_measured(built) else None
                tasks.append(replace(planned, runs_once=True, outputs_to=outputs_to))
            else:
                yield built, planned
        for result in attributed(self.runner.pool, tasks):
            built = by_id[result.id]
            self._tried[built.piece] = result if self._is_failure(built, result) else None
            if result.status == "pass" or result.kind:
                self._with_values.add(built.piece)
            if result.status in ("pass", "imprecise"):
                self._passing.add(built.piece)
            if self._tried[built.piece] and len(self.earlier) < _REPLAYABLE:
                self.earlier[built.piece] = self.runner.pool.earlier_than(result.id)
            if self._is_measured(built) and (outputs := take_outputs(self._outputs_file(built))):
                region = self.cutter.regions[built.piece.region]
                true = [region.values[name] for name in outputs_of(region, built.piece.nodes)]
                if not self._tried[built.piece]:
                    self.distances[built.piece] = max(map(distance, true, outputs), key=lambda each: each.share)
            yield built, result

    def _is_measured(self, built: BuiltPiece) -> bool:
        region, nodes = self.cutter.regions[built.piece.region], built.piece.nodes
        return len(nodes) == 1 and built.looseness >= TIGHT and nodes[0] not in region.random

    def _outputs_file(self, built: BuiltPiece) -> Path:
        return self.runner.scratch / f"{built.piece.region}-{built.piece.nodes[0]}"

    def _is_failure(self, built: BuiltPiece, result: Result) -> bool:
        if result.status == "imprecise":  # a fused integer kernel's one step is a known trade
            return not built.may_be_one_step_off
        if built.is_undefined and result.status in ("error", "crash", "timeout"):
            return False
        if result.status in _REFUSALS and self.cutter.is_off_spec(built.piece):
            return False
        return result.status in ("wrong", "crash", "timeout") or self._explains(result)

    def _explains(self, result: Result) -> bool:
        """A refusal counts only if the whole model meets it too. Any other may be due to our cutting."""
        are_refused = result.status in _REFUSALS and self.whole.status in _REFUSALS
        return are_refused and result.cause[-_LAST_WORDS:] == self.whole.cause[-_LAST_WORDS:]

    def _judgement(self, built: BuiltPiece, result: Result | None) -> Judgement:
        if result and result.status in _REFUSALS and not self._explains(result):
            return Judgement("unjudged", f"the backend gave no values for them alone: {result.cause}", is_refused=True)
        if result is None or built.unjudged:
            return Judgement("unjudged", built.unjudged or "")
        if result.status == "skipped":
            return Judgement("unjudged", f"skipped: {result.cause}")
        if result.status != "pass" and not result.kind:
            return Judgement("unjudged", f"the backend gave no values for them alone: {result.cause}")
        if result.changed and self.runner.session.config.is_lossy:
            return Judgement("loose", VALUES_NOT_CHECKED)
        if result.status == "differs" and not built.is_probed:  # a probe binds, whatever its own values do
            return Judgement("loose", "they differ where the spec or the declared arithmetic leaves the answer open")
        if result.thanks_to == "tolerance":
            return Judgement("loose", f"they pass thanks to {LENIENCY_IN_WORDS[result.thanks_to]}")
        if built.piece.nodes[0] in self.cutter.regions[built.piece.region].random:
            return Judgement("loose", "only the distribution of their draws is checked")
        return Judgement("tight" if built.looseness < TIGHT else "loose", looseness=built.looseness)
