"""What each place loses by itself. Both models' nodes there get the same values, so nothing lost earlier counts."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from onnx_conform.diagnose.conversion.loss import Loss, loss
from onnx_conform.diagnose.conversion.matching import Pair
from onnx_conform.diagnose.conversion.side import CannotRerun, Segment
from onnx_conform.values.tensors import Array, Value

_MOST_NODES = 200  # in a place. Its inner values are all kept, and places may overlap
_FAR, _MUCH_NEARER = 0.1, 4
_MOST_WIDENINGS = 8


@dataclass(frozen=True)
class Trial:
    """One place, run in both models."""

    pair: Pair
    tensor: str  # at which it ends, in the converted model
    ours: Segment  # in the converted model
    theirs: Segment  # in the original
    values: dict[str, Value]  # at the edge of `ours` and inside it
    wanted: Array
    got: Array
    loss: Loss


@dataclass
class Trials:
    pair: Pair
    _ends: set[str] = field(init=False)  # in the original

    def __post_init__(self) -> None:
        self._ends = {match.original for match in self.pair.matches.values()}

    def run(self, name: str, skipped: frozenset[str] = frozenset()) -> Trial | None:
        """Run one place as if the `skipped` tensors had no match. None if it is too large, or refuses the values."""
        pair, converted, original = self.pair, self.pair.converted, self.pair.original
        end, passed = pair.matches[name].original, {pair.matches[each].original for each in skipped}
        ours = converted.segment(name, lambda each: each in pair.matches and each not in skipped, _MOST_NODES)
        if not ours:
            return None
        fed = pair.fed(ours.edge)
        sources = {pair.matches[each].original: converted.numbers(each, x) for each, x in fed.items()}
        # What rounding to a grid or a type has changed is changed for the original too.
        changed = {
            source: original.holding(source, numbers, on_its_grid=False)
            for source, numbers in sources.items()
            if not np.array_equal(numbers, original.numbers(source), equal_nan=True)
        }

        def is_edge(each: str) -> bool:
            return each in sources or (each in self._ends and each not in passed)

        if not (theirs := Segment([], [end]) if end in sources else original.segment(end, is_edge, _MOST_NODES)):
            return None
        try:
            values = converted.run(ours.nodes, fed)
            answer = original.run(theirs.nodes, changed, [end]).get(end) if changed else None
        except CannotRerun:
            return None
        wanted, got = original.numbers(end, answer), converted.numbers(name, values.get(name))
        if not wanted.shape == got.shape == converted.shape(name):
            return None
        return Trial(pair, name, ours, theirs, values, wanted, got, loss(wanted, got))

    def false_matches(self, trial: Trial) -> frozenset[str]:
        """Tensors before the place that hold something else than their match, as when a factor has been moved.

        The sign is a place that is far off on the original's values, but near on those of its own model.
        """
        enough, skipped = trial.loss.overall / _MUCH_NEARER, frozenset[str]()
        if trial.loss.overall < _FAR or self.pair.drift(trial.tensor) >= enough:
            return frozenset()
        for _ in range(_MOST_WIDENINGS):
            suspects = {name for name in trial.ours.edge if self.pair.drift(name) > enough}
            suspects -= {*self.pair.converted.inputs, *self.pair.converted.outputs}
            if not (suspects and (wider := self.run(trial.tensor, skipped := skipped | suspects))):
                break
            if (trial := wider).loss.overall < enough:
                return skipped
        return frozenset()


def try_each(pair: Pair, note: Callable[[str, Trial | None], None]) -> set[str]:
    """Hands on every place's trial, and again if its edge has moved. Returns the false matches, which it removes."""
    trials, false, edges = Trials(pair), set[str](), dict[str, list[str]]()
    for name in (name for name in pair.matches if name in pair.converted.region.makers):
        note(name, trial := trials.run(name))
        if trial:
            edges[name] = trial.ours.edge
            false |= trials.false_matches(trial)
    for name in false:
        del pair.matches[name]
    trials = Trials(pair)
    for name in (name for name, edge in edges.items() if name not in false and not false.isdisjoint(edge)):
        note(name, trials.run(name))
    return false
