"""Run every node alone, then every window and every call of a local function, and keep what came of each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from onnx_conform.diagnose.building import BuiltPiece, build, built_in_batches
from onnx_conform.diagnose.distance import Distance, distance
from onnx_conform.diagnose.pieces import Cutter, outputs_of
from onnx_conform.diagnose.probing import Prober
from onnx_conform.diagnose.regions import Piece, regions_of_calls
from onnx_conform.diagnose.windows import Subgraphs
from onnx_conform.results.records import LENIENCY_IN_WORDS, Result
from onnx_conform.support.status_line import Stages
from onnx_conform.workers.attribution import attributed
from onnx_conform.workers.outputs_file import take_outputs
from onnx_conform.workers.protocol import Task

_REFUSALS = ("error", "unsupported")
_REPLAYABLE = 3  # failures. Each keeps many pieces in memory
_LAST_WORDS = 32  # characters of a cause. What comes before them often says where it arose


class Judgement(NamedTuple):
    """How well a node has been judged alone, and why no better."""

    grade: Literal["tight", "loose", "unjudged"]
    reason: str = ""


@dataclass
class Survey:
    cutter: Cutter
    prober: Prober
    stages: Stages
    record: Callable[[Result], None]
    whole: Result
    judgements: dict[Piece, Judgement] = field(default_factory=dict)  # of single nodes
    calls: dict[Piece, Judgement] = field(default_factory=dict)
    distances: dict[Piece, Distance] = field(default_factory=dict)  # of those that pass a loose bound
    failures: dict[Piece, Result] = field(default_factory=dict)
    windows_judged: int = 0
    windows_refused: int = 0
    earlier: dict[Piece, list[Task]] = field(default_factory=dict)  # what its worker had run, for the first failures
    _tried: dict[Piece, Result | None] = field(default_factory=dict)
    _passing: set[Piece] = field(default_factory=set)

    def run(self) -> None:
        regions, singles = self.cutter.regions, []
        for number, region in enumerate(regions):
            for at in range(len(region.nodes)):
                if reason := region.unjudged.get(at):
                    self.judgements[Piece(number, (at,))] = Judgement("unjudged", reason)
                elif any(region.nodes[at].output):
                    singles.append(Piece(number, (at,)))
        for built, result in self._results("single nodes", singles):
            self.judgements[built.piece] = self._judgement(built, result)
        windows = [
            Piece(number, nodes)
            for number, region in enumerate(regions)
            for nodes in Subgraphs(region, {piece.nodes[0] for piece in self.failures if piece.region == number})
        ]
        for built, result in self._results("subgraphs", windows):
            self.windows_judged += self._judgement(built, result).grade != "unjudged"
            if result and result.status in _REFUSALS and not self._explains(result):
                self.windows_refused += 1
        self._run_calls()

    def _run_calls(self) -> None:
        """One that holds a failing piece would fail by that."""
        cutter, first = self.cutter, len(self.cutter.regions)
        cutter.regions.extend(regions_of_calls(cutter.subject.calls, cutter.regions))
        failing = list(map(cutter.inlined, self.failures))
        calls = [Piece(number, (0,)) for number in range(first, len(cutter.regions))]
        for call in calls:
            if any(nodes <= cutter.inlined(call) for nodes in failing):
                self.calls[call] = Judgement("unjudged", "they hold a piece that fails")
        if wanted := [call for call in calls if call not in self.calls]:
            for built, result in self._results("calls of local functions", wanted):
                self.calls[built.piece] = self._judgement(built, result)

    def passes(self, piece: Piece) -> bool:
        """More than that it does not fail, for it may be refused."""
        return not self.failure_of(piece) and piece in self._passing

    def failure_of(self, piece: Piece) -> Result | None:
        """Of any piece, which is run if it has not been."""
        if piece not in self._tried:
            list(self._run_batch([build(self.cutter, piece)]))
        return self._tried.get(piece)

    def _results(self, stage: str, wanted: list[Piece]) -> Iterator[tuple[BuiltPiece, Result | None]]:
        self.stages.begin(stage, len(wanted))
        for batch in built_in_batches(self.cutter, wanted, self.prober.session.jobs):
            for built, result in self._run_batch(batch):
                if result and self._is_failure(built, result):
                    self.failures[built.piece] = result
                if result:
                    self.record(result)
                self.stages.advance()
                yield built, result

    def _run_batch(self, batch: list[BuiltPiece]) -> Iterator[tuple[BuiltPiece, Result | None]]:
        by_id, tasks = {built.entry.id: built for built in batch if built.entry}, []
        for built in batch:
            planned = self.prober.session.config.plan(built.entry) if built.entry else None
            if isinstance(planned, Task):
                outputs_to = str(self._outputs_file(built)) if self._is_measured(built) else None
                tasks.append(replace(planned, files=built.files, runs_once=True, outputs_to=outputs_to))
            else:
                yield built, planned
        for result in attributed(self.prober.pool, tasks):
            built = by_id[result.id]
            self._tried[built.piece] = result if self._is_failure(built, result) else None
            if result.status in ("pass", "imprecise"):
                self._passing.add(built.piece)
            if self._tried[built.piece] and len(self.earlier) < _REPLAYABLE:
                self.earlier[built.piece] = self.prober.pool.earlier_than(result.id)
            if self._is_measured(built) and (outputs := take_outputs(self._outputs_file(built))):
                region = self.cutter.regions[built.piece.region]
                true = [region.values[name] for name in outputs_of(region, built.piece.nodes)]
                if not self._tried[built.piece]:
                    self.distances[built.piece] = distance(true, outputs)
            yield built, result

    def _is_measured(self, built: BuiltPiece) -> bool:
        region, nodes = self.cutter.regions[built.piece.region], built.piece.nodes
        return len(nodes) == 1 and not built.is_tight and nodes[0] not in region.random

    def _outputs_file(self, built: BuiltPiece) -> Path:
        return self.prober.scratch / f"{built.piece.region}-{built.piece.nodes[0]}"

    def _is_failure(self, built: BuiltPiece, result: Result) -> bool:
        if result.status == "imprecise":  # a fused integer kernel's one step is a known trade
            return not built.may_be_one_step_off
        if built.is_undefined and result.status in ("error", "crash", "timeout"):
            return False
        return result.status in ("wrong", "crash", "timeout") or self._explains(result)

    def _explains(self, result: Result) -> bool:
        """A refusal counts only if the whole model meets it too. Any other may be due to our cutting."""
        are_refused = result.status in _REFUSALS and self.whole.status in _REFUSALS
        return are_refused and result.cause[-_LAST_WORDS:] == self.whole.cause[-_LAST_WORDS:]

    def _judgement(self, built: BuiltPiece, result: Result | None) -> Judgement:
        if result is None or built.unjudged:
            return Judgement("unjudged", built.unjudged or "")
        if result.status == "skipped":
            return Judgement("unjudged", f"skipped: {result.cause}")
        if result.status != "pass" and not result.kind:
            return Judgement("unjudged", f"the backend gave no values for them alone: {result.cause}")
        if result.status == "differs":
            return Judgement("loose", "they differ where the spec or the declared arithmetic leaves the answer open")
        if result.thanks_to:
            return Judgement("loose", f"they pass thanks to {LENIENCY_IN_WORDS[result.thanks_to]}")
        if built.piece.nodes[0] in self.cutter.regions[built.piece.region].random:
            return Judgement("loose", "only the distribution of their draws is checked")
        return (
            Judgement("tight") if built.is_tight else Judgement("loose", "their bounds would let an error of 1% pass")
        )
