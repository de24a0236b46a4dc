"""TreeEnsemble, and the TreeEnsembleClassifier and TreeEnsembleRegressor that it replaces."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

import numpy as np

from onnx_conform.bounds import sums
from onnx_conform.bounds.choices import rivals, unknown_where
from onnx_conform.bounds.rules import CARRIED, INF, NAN
from onnx_conform.bounds.val import Val, concatenate
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Factor, Part, one_of, presence, ranks, whether
from onnx_conform.operators.inputs import choice
from onnx_conform.operators.ml.operands import as_float, fitted, ml_operator, strings_factor
from onnx_conform.operators.ml.scores import (
    TRANSFORM_FACTOR,
    TRANSFORMS,
    classified,
    labels_of,
    targets_factor,
    transformed,
)
from onnx_conform.operators.ml.trees.encoding import AGGREGATES, Order
from onnx_conform.operators.ml.trees.forest import Forest, floats_of, forest_by_ids, forest_by_positions
from onnx_conform.operators.ml.trees.growing import BY_POSITIONS, CLASSIFIER, Grower, case_of, modes_of, weights_for
from onnx_conform.operators.ml.trees.path_cases import branches, categories, layouts
from onnx_conform.operators.ml.trees.score_cases import classification, combined, one_score, regression, sizes
from onnx_conform.operators.node import Node, within_limit
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array, Shape


@dataclass
class _Ballot:
    """The votes that each example gets for each target."""

    shape: Shape
    cells: Array  # of each vote, flat
    weights: Val
    is_unsure: Array  # by example

    @property
    def counts(self) -> Array:
        return np.bincount(self.cells, minlength=np.prod(self.shape)).reshape(self.shape)

    def total(self, base: Val | None = None) -> Val:
        """The base is one more term, since a backend may start from it."""
        cells, weights, size = self.cells, self.weights, int(np.prod(self.shape))
        if base is not None:
            every = base.moved(lambda row: np.broadcast_to(row, self.shape).ravel())
            cells, weights = np.concatenate([cells, np.arange(size)]), concatenate([weights, every])

        def add_up(terms: Array) -> Array:
            result = np.zeros(size, np.result_type(terms, float))
            np.add.at(result, cells, terms)
            return result.reshape(self.shape)

        return sums.summed(add_up, weights, self.counts + (base is not None))

    def extreme(self, largest: bool) -> Val:
        order, winners = np.argsort(self.weights.floats * (1 if largest else -1)), np.full(self.shape, -1)
        np.maximum.at(winners.reshape(-1), self.cells[order], np.arange(order.size))
        return concatenate([self.weights[order], Val.of(self.weights.dtype, [0])])[winners]


def _ballot(node: Node, forest: Forest, x: Val, weights: Val, targets: int) -> _Ballot:
    if targets < 1 or np.any((forest.vote_targets < 0) | (forest.vote_targets >= targets)):
        raise ValueError(f"a vote is for none of its {targets} targets or classes")
    leaves, is_unsure = forest.leaves_reached(x)
    within_limit(len(leaves) * targets)
    rows, votes = forest.votes_at(leaves)
    node.near_threshold_at(is_unsure[:, None], output=node.outputs - 1)
    return _Ballot((len(leaves), targets), rows * targets + forest.vote_targets[votes], weights[votes], is_unsure)


def _aggregated(node: Node, forest: Forest, ballot: _Ballot, function: str, base: Val | None = None) -> Val:
    if function == "SUM":
        return ballot.total(base)
    if function == "AVERAGE":
        trees = forest.roots.size
        node.silent_at("whether an average is over the trees or the votes", ballot.counts != trees)
        y = ballot.total() / trees
    elif function in AGGREGATES:
        node.silent_at(f"what the {function} of no votes is", ballot.counts == 0)
        y = ballot.extreme(largest=function == "MAX")
    else:
        raise ValueError(f"there is no aggregate_function {function!r}")
    return y if base is None else y + base


def _regressed(node: Node, y: Val, transform: str) -> Val:
    """A doubt about one score reaches the others of its row through a softmax."""
    for gap in node.gaps if transform.startswith("SOFTMAX") else ():
        y = y if gap.elements is None else unknown_where(gap.elements, y)
    return transformed(node, y, transform)


def _targets(node: Node, forest: Forest) -> int:
    node.silent_on_shape("how many targets there are without n_targets", node.n_targets is None)
    return int(forest.vote_targets.max(initial=0) + 1 if node.n_targets is None else node.n_targets)


def _base(node: Node, *sizes: int) -> Val | None:
    base = floats_of(node, "base_values")
    if base is not None and (base.ndim != 1 or base.size not in sizes):
        raise ValueError(f"it has {base.size} base values for {sizes[0]} targets or classes")
    return base and as_float(base)


def tree_ensemble(node: Node, x: Val) -> Val:
    forest = forest_by_positions(node)
    if node.aggregate_function not in range(len(AGGREGATES)) or node.post_transform not in range(len(TRANSFORMS)):
        raise ValueError("there is no such aggregate_function or post_transform")
    ballot = _ballot(node, forest, x, forest.vote_weights.to(x.dtype), _targets(node, forest))
    y = _aggregated(node, forest, ballot, AGGREGATES[node.aggregate_function])
    return _regressed(node, y, TRANSFORMS[node.post_transform])


def tree_ensemble_regressor(node: Node, x: Val) -> Val:
    forest = forest_by_ids(node, "target")
    targets = _targets(node, forest)
    ballot = _ballot(node, forest, x, as_float(forest.vote_weights), targets)
    y = _aggregated(node, forest, ballot, node.aggregate_function, _base(node, targets))
    return _regressed(node, y, node.post_transform)


def tree_ensemble_classifier(node: Node, x: Val) -> tuple[Val, Val]:
    forest, labels = forest_by_ids(node, "class"), labels_of(node, "classlabels_int64s")
    ballot = _ballot(node, forest, x, as_float(forest.vote_weights), labels.size)
    node.near_threshold_at(ballot.is_unsure, output=0)
    node.silent_on_shape("what a classifier of one class gives", labels.size == 1)
    if labels.size == 2 and len(set(forest.vote_targets)) == 1:
        return _by_one_score(node, forest, ballot, labels)
    base = _base(node, labels.size)
    raw = ballot.total(base)
    if base is None:
        may_win_unvoted = (rivals(raw, 1) & (ballot.counts == 0)).any(1)
        node.silent_at("whether a class without votes can win", may_win_unvoted, output=0)
    return classified(node, labels, raw)


def _by_one_score(node: Node, forest: Forest, ballot: _Ballot, labels: Val) -> tuple[Val, Val]:
    """Converters store a two-class model as the second class's score, under the first class's id.

    That binds in the two forms that they write, and on which onnx's evaluator agrees with the libraries' `predict`:
    a probability, and a logit under LOGISTIC.
    """
    base, column = _base(node, 2, 1), int(forest.vote_targets[0])
    score = ballot.total(base)[:, column : column + 1]
    is_probability = node.post_transform == "NONE" and base is None and bool(np.all(forest.vote_weights.floats >= 0))
    is_logit = node.post_transform == "LOGISTIC" and (base is None or base.size == 1)
    about = "how one score stands for two classes"
    node.silent(about, column != 0 or not (is_probability or is_logit))
    node.convention = "one score for two classes is the second's, as converters store it"
    raw = concatenate([1 - score if is_probability or node.post_transform == "PROBIT" else -score, score], 1)
    node.silent(about, is_probability and np.any(score.low > 1 + 2.0**-10))  # shares may round to a little more
    return classified(node, labels, raw)


_RULE = CARRIED.settling(NAN, INF)


def ensemble_cases(t: Target) -> Iterator[Draft]:
    yield case_of(t, "forest", Grower(t, 0, modes=modes_of(t)).forest())
    yield from branches(t)
    yield from combined(t)
    if t.op == CLASSIFIER:
        yield case_of(t, "string_labels", Grower(t, 1).forest(labels="strings", transform="SOFTMAX"), core=True)
        yield from one_score(t)
    if t.is_lead or t.op == BY_POSITIONS:  # the only one that computes in its input's type
        yield from classification(t) if t.op == CLASSIFIER else regression(t)
    if t.version >= 3:
        yield from categories(t)
    if t.is_lead and t.version >= 3:
        yield from layouts(t)
        yield from sizes(t)


@for_ranks(2, 2)
def ensemble_drawing(d: Draw) -> Draft:
    t, has_nan = d.target, d.dtype.is_float and not d.given and d.chance(0.4)
    d.require(d.shape[1])
    x = d.x if d.given else choice([-2, -1, 0, 1, 2, *[np.nan] * has_nan], *d.shape)
    thresholds = [-1, 0, 1, 2, 0.5, -1.5]
    if d.given and d.given[1].is_exact and d.given[1].size:
        thresholds += d.rng.choices(d.given[1].floats.ravel().tolist(), k=6)
    transform = d.maybe("post_transform", *TRANSFORMS)
    aggregate = d.maybe("aggregate_function", *AGGREGATES)
    grower = Grower(
        t,
        d.between(0, 2**31),
        targets=d.between(1 + (t.op == CLASSIFIER), 4),
        features=d.shape[1],
        modes=d.pick(modes_of(t), [d.pick(*modes_of(t))]),
        thresholds=thresholds,
        missing=d.pick((None,), (True, False)),
        weights=d.pick(weights_for(transform, aggregate), (0.02, 0.3)),
        votes=d.pick("all", "all", "own", "any", "first"),
    )
    ensemble = grower.forest(
        d.between(1, 3),
        d.between(1, 3),
        aggregate=aggregate,
        transform=transform,
        base=[d.between(-4, 4) / 8 for _ in range(grower.targets)] if d.maybe("base_values", True) else None,
        labels=d.pick("ints", "indices", "strings"),
        order=d.pick(*get_args(Order)),
        votes_reversed=d.chance(0.3),
        as_tensors=d.dtype is dtypes.F64 and bool(d.maybe("nodes_values_as_tensor", True)),
    )
    return case_of(t, "", ensemble, x)


_NODES = ("nodes_featureids", "nodes_modes", "nodes_truenodeids", "nodes_falsenodeids")


def _in_either_form(name: str) -> Factor:
    return whether(name, lambda sample: sample.has(name) or sample.has(f"{name}_as_tensor"), f"{name}_as_tensor")


def _by_ids(prefix: str) -> list[Part]:
    votes = (f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights"))
    return [
        ranks(2, 2),
        TRANSFORM_FACTOR,
        _in_either_form("base_values"),
        _in_either_form("nodes_hitrates"),
        presence("nodes_missing_value_tracks_true"),
        whether("as_tensors", lambda sample: sample.has("nodes_values_as_tensor"), "nodes_values_as_tensor"),
        fitted(*_NODES, *votes, f"{prefix}_weights_as_tensor", "nodes_treeids", "nodes_nodeids", "nodes_values"),
    ]


_TREE_ENSEMBLE_FACTORS: list[Part] = [
    ranks(2, 2),
    one_of("post_transform", *range(len(TRANSFORMS))),
    one_of("aggregate_function", 1, 0, 2, 3),
    targets_factor("n_targets"),
    [presence(name) for name in ("membership_values", "nodes_hitrates", "nodes_missing_value_tracks_true")],
    fitted(*_NODES, "nodes_splits", "nodes_trueleafs", "nodes_falseleafs", "tree_roots"),
    fitted("leaf_targetids", "leaf_weights"),
]


DECLARATIONS = [
    ml_operator(
        "TreeEnsemble",
        tree_ensemble,
        _RULE,
        ensemble_cases,
        drawing=ensemble_drawing,
        factors=_TREE_ENSEMBLE_FACTORS,
        shared_axes="*batch _",
    ),
    ml_operator(
        "TreeEnsembleClassifier",
        tree_ensemble_classifier,
        _RULE,
        ensemble_cases,
        drawing=ensemble_drawing,
        factors=[_by_ids("class"), strings_factor("classlabels_strings", "classlabels_int64s")],
        shared_axes="*batch _",
    ),
    ml_operator(
        "TreeEnsembleRegressor",
        tree_ensemble_regressor,
        _RULE,
        ensemble_cases,
        drawing=ensemble_drawing,
        factors=[_by_ids("target"), one_of("aggregate_function", *AGGREGATES), targets_factor("n_targets")],
        shared_axes="*batch _",
    ),
]
