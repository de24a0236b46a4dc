"""Rank places by their harm: how far the original's outputs move if it suffers one place's loss and no other."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice, zip_longest

import numpy as np

from onnx_conform.diagnose.conversion.loss import Loss, agreeing, masked, relative_error
from onnx_conform.diagnose.conversion.matching import Evidence, Pair
from onnx_conform.diagnose.conversion.places import Trial, Trials
from onnx_conform.diagnose.conversion.reasons import reason_for, unused_mask
from onnx_conform.diagnose.conversion.side import CannotRerun
from onnx_conform.diagnose.conversion.weights import Reason
from onnx_conform.support.caching import cached_property
from onnx_conform.support.text import one_line

LEAST_LOSS = 1e-5  # another order of sums in float32 stays below it
_STANDS_OUT = 3  # times the loss in any other layer
_MISTAKE, _RARE_MISTAKE = 2, 4  # times as grave as rounding that does the same harm
_LEAST_HARM = 1 / 16  # of a mistake's own loss
_NEGLIGIBLE = 1 / 300  # of the largest loss
_MOST_FOLLOWED, _LEAST_FOLLOWED = 32, 4
_BUDGET = 1 << 30  # elements that the nodes read, in all runs to the outputs
_ELEMENTS_A_NODE = 10_000  # what a node costs that reads none


@dataclass
class Place:
    tensor: str  # at which it ends, in the converted model
    original_tensor: str
    evidence: Evidence
    nodes: list[str]  # in the converted model, each with its operator
    original_nodes: list[str]
    ops: tuple[str, ...]  # of those in the original
    loss: Loss
    reason: Reason | None  # None if it loses next to nothing
    latent: Reason | None  # what other inputs would lose
    stands_out: bool = False  # it loses much more than its like in every other layer
    harm: float | None = None  # None if it was not followed to the outputs
    alike: "list[Place]" = field(default_factory=list)  # those that it stands for in the ranking

    @classmethod
    def of(cls, trial: Trial) -> "Place":
        ours, theirs = trial.pair.converted.region, trial.pair.original.region
        match = trial.pair.matches[trial.tensor]
        return cls(
            trial.tensor,
            match.original,
            match.evidence,
            [ours.describe(at) for at in trial.ours.nodes],
            [theirs.describe(at) for at in trial.theirs.nodes],
            tuple(one_line(theirs.op(at)) for at in trial.theirs.nodes),
            trial.loss,
            reason_for(trial) if trial.loss.size > LEAST_LOSS else None,
            unused_mask(trial),
        )


def ranked(pair: Pair, places: list[Place], advance: Callable[[], None]) -> list[Place]:
    """The worst of each group of places that are alike, the most harmful first."""
    groups, follower = _groups(places), _Follower(pair)
    least = _NEGLIGIBLE * min(max((place.loss.size for place in places), default=0), 1)
    # In turns, so that a large group cannot use up the budget.
    for place in follower.affordable(x for turn in zip_longest(*groups) for x in turn if x and x.loss.size > least):
        place.harm = follower.harm(place)
        advance()
    leaders = []
    for leader, *others in (sorted(group, key=_gravity, reverse=True) for group in groups):
        leader.alike = others
        leaders.append(leader)
    return _without_repeats(sorted(leaders, key=_priority, reverse=True))


def _without_repeats(leaders: list[Place]) -> list[Place]:
    """A reason is listed a second time only for a place that stands out."""
    firsts, listed = dict[str, Place](), []
    for leader in leaders:
        assert leader.reason
        if (first := firsts.setdefault(leader.reason.kind, leader)) is leader or leader.stands_out:
            listed.append(leader)
        else:
            first.alike, leader.alike = [*first.alike, leader, *leader.alike], []
    return listed


def _gravity(place: Place) -> tuple[float, float]:
    """One that was not followed comes after all that do harm, and before those that are known to do none."""
    return LEAST_LOSS if place.harm is None else place.harm, place.loss.size


def _priority(leader: Place) -> tuple[float, float]:
    """A mistake can be mended, so it goes before a somewhat larger cost of rounding, and most of all a rare one."""
    assert leader.reason
    harm, size = _gravity(leader)
    if leader.reason.is_rounding:
        return harm, size
    weight = _MISTAKE if leader.alike and not leader.stands_out else _RARE_MISTAKE
    if leader.harm is None:
        return harm, weight * size
    # What does no harm on these inputs may do some on others.
    return weight * max(harm, _LEAST_HARM * min(leader.loss.overall, 1)), size


def _groups(places: list[Place]) -> list[list[Place]]:
    """Group places by reason. A place that stands out is not hidden among those that lose as much as usual."""
    places = sorted(places, key=lambda place: place.loss.size, reverse=True)
    layers, groups = defaultdict[object, list[Place]](list), defaultdict[object, list[Place]](list)
    for place in places:
        layers[place.ops, re.sub(r"\d+", "", place.original_tensor)].append(place)
    for worst, *others in layers.values():
        worst.stands_out = bool(others) and worst.loss.size > _STANDS_OUT * others[0].loss.size
    for place in places:
        if place.reason:
            groups[place.reason.kind, place.stands_out].append(place)
    return list(groups.values())


@dataclass
class _Follower:
    pair: Pair

    @cached_property
    def _trials(self) -> Trials:
        return Trials(self.pair)

    @cached_property
    def _outputs(self) -> list[str]:
        matches = self.pair.matches
        return [matches[name].original for name in self.pair.converted.outputs if name in matches]

    @cached_property
    def _costs(self) -> dict[int, int]:
        """The cost of each node of the original that the matched outputs need, in order."""
        original, region = self.pair.original, self.pair.original.region
        needed, costs = set(self._outputs), {}
        for at in reversed(range(len(region.nodes))):
            if not needed.isdisjoint(region.nodes[at].output) and original.can_rerun(at):
                needed.update(region.operands[at])
                costs[at] = _ELEMENTS_A_NODE + sum(map(region.values.elements, region.operands[at]))
        return dict(reversed(costs.items()))

    def _after(self, name: str) -> list[int]:
        region, changed, found = self.pair.original.region, {name}, []
        for at in self._costs:
            if not changed.isdisjoint(region.operands[at]):
                changed.update(region.nodes[at].output)
                found.append(at)
        return found

    def affordable(self, places: Iterable[Place]) -> list[Place]:
        """The first that fit in the budget, or none if they are too few to rank by."""
        chosen, left = list[Place](), _BUDGET
        for place in islice(places, _MOST_FOLLOWED if self._outputs else 0):
            left -= sum(self._costs[at] for at in self._after(place.original_tensor))
            if left < 0:
                return chosen if len(chosen) >= _LEAST_FOLLOWED else []
            chosen.append(place)
        return chosen

    def harm(self, place: Place) -> float | None:
        """A relative error, in which each output counts by its number of elements."""
        original, name = self.pair.original, place.original_tensor
        if not (trial := self._trials.run(place.tensor)):
            return None
        true, wanted, got = original.numbers(name), trial.wanted, trial.got
        spoilt = np.where(masked(true) | ~np.isfinite(true + wanted), got, true + (got - wanted))
        spoilt = np.where(agreeing(wanted, got), true, spoilt)
        try:
            run = original.run(self._after(name), {name: original.holding(name, spoilt, False)}, self._outputs)
        except CannotRerun:
            return None
        squares = count = 0.0
        for output in self._outputs:
            before, after = original.numbers(output), original.numbers(output, run.get(output))
            error = relative_error(before, after) if before.shape == after.shape else np.inf
            squares, count = squares + max(before.size, 1) * error * error, count + max(before.size, 1)
        return float(np.sqrt(squares / count))
