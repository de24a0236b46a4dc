"""Made-up forests and their nodes, for the cases and the fuzzer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.inputs import Input, Random, integers
from onnx_conform.operators.ml.operands import numbers
from onnx_conform.operators.ml.trees.encoding import Ensemble, Leaf, Split, Tree

BY_POSITIONS, CLASSIFIER = "TreeEnsemble", "TreeEnsembleClassifier"
COMPARISONS = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")


@dataclass
class Grower:
    """
    missing: what a node may do with NaN.
    votes: the targets for which a leaf votes. "own" is one for each tree in turn, as in boosting.
    """

    t: Target
    seed: int
    targets: int = 3
    features: int = 4
    modes: Sequence[str] = COMPARISONS
    thresholds: Sequence[float] = (-1, 0, 1)
    missing: Sequence[bool | None] = (None,)
    weights: tuple[float, float] = (0.1, 1)
    votes: str = "all"
    _trees_grown: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._random = Random(self.seed)
        if self.t.op == BY_POSITIONS and self.votes == "all":
            self.votes = "own"

    def _pick(self, options: Sequence[Any]) -> Any:
        return options[self._random.randint(len(options))]

    def leaf(self) -> Leaf:
        every = range(self.targets)
        chosen = {"all": every, "own": [self._trees_grown % self.targets], "any": [self._pick(every)], "first": [0]}
        targets = chosen[self.votes]
        return Leaf(list(zip(targets, numbers(self._random, len(targets), *self.weights))))

    def split(self, if_true: Tree, if_false: Tree, feature: int) -> Split:
        members = sorted({self._pick(self.thresholds) for _ in range(2)})
        mode, threshold, missing = map(self._pick, (self.modes, self.thresholds, self.missing))
        return Split(feature % self.features, mode, threshold, if_true, if_false, missing, members)

    def tree(self, depth: int, feature: int = 0) -> Tree:
        """Each level reads another feature, so that every leaf can be reached. Some branches end early."""
        if not depth:
            return self.leaf()
        depths = self._pick(
            [(depth - 1, depth - 1), (depth - 1, depth - 1), (depth // 2, depth - 1), (depth - 1, depth // 2)]
        )
        return self.split(self.tree(depths[0], feature + 1), self.tree(depths[1], feature + 1), feature)

    def forest(self, rounds: int = 2, depth: int = 3, **settings: Any) -> Ensemble:
        """In each round, every target gets a vote."""
        trees = []
        for _ in range(rounds * (self.targets if self.votes == "own" else 1)):
            trees.append(self.tree(depth, self._trees_grown))
            self._trees_grown += 1
        return Ensemble(trees, self.targets, **settings)


def case_of(t: Target, name: str, ensemble: Ensemble, x: Input | None = None, **marks: Any) -> Draft:
    """By default, many elements are exactly on a threshold."""
    outputs = 2 if t.op == CLASSIFIER else 1
    return Draft(name, x or integers(-2, 2, 24, 4), outputs=outputs, **marks, **ensemble.attributes(t))


def modes_of(t: Target) -> tuple[str, ...]:
    return (*COMPARISONS, "MEMBER") if t.op == BY_POSITIONS else COMPARISONS


def weights_for(transform: str | None, aggregate: str | None = None) -> tuple[float, float]:
    """The range of weights for two rounds. A softmax needs scores that differ, and PROBIT needs probabilities."""
    return ((0.02, 0.4) if aggregate in (None, "SUM") else (0.05, 0.85)) if transform == "PROBIT" else (-1, 1.5)
