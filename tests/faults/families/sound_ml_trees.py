"""The three tree ensembles, as steps that a variant or a fault can replace one at a time."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_ml_steps import (
    F32,
    QUICK_TRANSFORMS,
    TRANSFORMS,
    Transform,
    class_count,
    floats,
    in_turn,
    rows_of,
    tensor,
    top_label,
    transform_name,
)
from onnx_conform.values.tensors import Array

TREES = "TreeEnsemble TreeEnsembleRegressor TreeEnsembleClassifier"
Place: TypeAlias = tuple[int, int]  # a tree's id and a node's; in TreeEnsemble, whether it is a leaf, and an index
_MODES_BY_CODE = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
_AGGREGATES_BY_CODE = ("AVERAGE", "SUM", "MIN", "MAX")
_TESTS: dict[str, Callable[[Array, Any], Array]] = dict(
    zip(_MODES_BY_CODE, (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal, np.isin))
)


@dataclass(frozen=True)
class Branch:
    feature: int
    mode: str
    split: Any  # a threshold, or the members of a set
    missing_is_true: bool
    if_true: Place
    if_false: Place


@dataclass(frozen=True)
class Forest:
    roots: list[Place]
    branches: dict[Place, Branch]
    votes: dict[Place, list[tuple[int, float]]]  # a leaf's targets and weights


def read_forest(c: Call) -> Forest:
    return _indexed_forest(c) if c.op == "TreeEnsemble" else _forest_by_ids(c)


def _branches(c: Call, places: Any, modes: Any, splits: Any, trues: Any, falses: Any) -> dict[Place, Branch]:
    missing = c["nodes_missing_value_tracks_true"] or [0] * len(modes)
    fields = zip(c["nodes_featureids"], modes, splits, map(bool, missing), trues, falses)
    return {place: Branch(*each) for place, mode, each in zip(places, modes, fields) if mode != "LEAF"}


def _indexed_forest(c: Call) -> Forest:
    modes = [_MODES_BY_CODE[code] for code in tensor(c, "nodes_modes")]
    members = np.array(tensor(c, "membership_values") if "MEMBER" in modes else [], float)
    sets = (part[~np.isnan(part)] for part in np.split(members, np.flatnonzero(np.isnan(members))))
    splits = [next(sets) if mode == "MEMBER" else x for mode, x in zip(modes, tensor(c, "nodes_splits").tolist())]
    trues, falses = (zip(c[f"nodes_{side}leafs"], c[f"nodes_{side}nodeids"]) for side in ("true", "false"))
    branches = _branches(c, [(0, index) for index in range(len(modes))], modes, splits, trues, falses)
    votes = {(1, index): [vote] for index, vote in enumerate(zip(c["leaf_targetids"], tensor(c, "leaf_weights")))}
    return Forest([(0, root) for root in c["tree_roots"]], branches, votes)


def _forest_by_ids(c: Call) -> Forest:
    places, trues, falses = (list(zip(c["nodes_treeids"], c[f"nodes_{kind}nodeids"])) for kind in ("", "true", "false"))
    modes = [mode.removeprefix("BRANCH_") for mode in c["nodes_modes"]]
    branches = _branches(c, places, modes, floats(c, "nodes_values").tolist(), trues, falses)
    children = {child for branch in branches.values() for child in (branch.if_true, branch.if_false)}
    stem, votes = "class" if c.op == "TreeEnsembleClassifier" else "target", defaultdict(list)
    leaves = zip(c[f"{stem}_treeids"], c[f"{stem}_nodeids"])
    for leaf, target, weight in zip(leaves, c[f"{stem}_ids"], floats(c, f"{stem}_weights")):
        votes[leaf].append((target, weight))
    return Forest([place for place in places if place not in children], branches, dict(votes))


def goes_true(branch: Branch, x: Array) -> Array:
    return np.where(np.isnan(x), branch.missing_is_true, _TESTS[branch.mode](x, branch.split))


def aggregate_name(c: Call) -> str:
    given = c.attributes.get("aggregate_function", "SUM")
    return given if isinstance(given, str) else _AGGREGATES_BY_CODE[given]


def aggregated(c: Call, votes: Array, base: Array) -> Array:
    """Votes are by tree, row and target, with NaN where a tree gives none."""
    name = aggregate_name(c)
    if name in ("MIN", "MAX"):
        extreme = (np.fmin if name == "MIN" else np.fmax).reduce(votes)
        return np.where(np.isnan(extreme), 0, extreme) + base
    return in_turn(np.where(np.isnan(votes), 0, votes)) / (len(votes) if name == "AVERAGE" else 1) + base


def backwards_from_the_base(c: Call, votes: Array, base: Array) -> Array:
    name = aggregate_name(c)
    if name in ("MIN", "MAX"):
        return aggregated(c, votes, base)
    return in_turn(np.where(np.isnan(votes), 0, votes)[::-1] * (1 / len(votes) if name == "AVERAGE" else 1), base)


def has_one_score(c: Call) -> bool:
    """As converters write a binary classifier: every vote is for class 0, and means class 1."""
    return c.op == "TreeEnsembleClassifier" and class_count(c) == 2 and set(c["class_ids"]) == {0}


def for_both_classes(c: Call, score: Array) -> Array:
    is_probability = transform_name(c) in ("NONE", "PROBIT") and floats(c, "class_weights").min() >= 0
    return np.hstack([1 - score if is_probability else -score, score])


@dataclass(frozen=True)
class Ensemble:
    transforms: dict[str, Transform]
    read: Callable[[Call], Forest] = read_forest
    features: Callable[[Call], Array] = lambda c: rows_of(c, float)
    decide: Callable[[Branch, Array], Array] = goes_true
    aggregate: Callable[[Call, Array, Array], Array] = aggregated
    widen: Callable[[Call, Array], Array] = for_both_classes
    label: Callable[[Call, Array], Array] = top_label

    def __call__(self, c: Call) -> Any:
        output_type = c.x.dtype if c.op == "TreeEnsemble" else F32
        votes = self._votes(c).astype(np.promote_types(output_type, F32))
        base = floats(c, "base_values").astype(votes.dtype)
        scores = self.aggregate(c, votes, base if base.size else np.zeros(1, votes.dtype))
        if has_one_score(c):
            scores = self.widen(c, scores[:, :1])
        y = self.transforms[transform_name(c)](scores).astype(output_type)
        return (self.label(c, scores), y) if c.op == "TreeEnsembleClassifier" else y

    def _votes(self, c: Call) -> Array:
        forest, x = self.read(c), self.features(c)
        targets = class_count(c) if c.op == "TreeEnsembleClassifier" else c["n_targets"] or 1
        votes = np.full((len(forest.roots), len(x), targets), np.nan)
        join = {"MIN": np.fmin, "MAX": np.fmax}.get(aggregate_name(c), lambda a, b: np.where(np.isnan(a), b, a + b))
        pending = [(tree, root, np.arange(len(x))) for tree, root in enumerate(forest.roots)]
        while pending:
            tree, place, rows = pending.pop()
            if rows.size and (branch := forest.branches.get(place)):
                is_true = self.decide(branch, x[rows, branch.feature])
                pending += [(tree, branch.if_true, rows[is_true]), (tree, branch.if_false, rows[~is_true])]
            for target, weight in forest.votes.get(place, []):
                votes[tree, rows, target] = join(votes[tree, rows, target], weight)
        return votes


def integers_as_float32(c: Call) -> Array:
    """As C compares an integer with a float."""
    return rows_of(c, F32 if c.x.dtype.kind == "i" else float).astype(float)


ENSEMBLE = Ensemble(TRANSFORMS)
sound("ml-trees-in-turn", TREES, ENSEMBLE)
sound(
    "ml-trees-backwards-from-the-base",
    TREES,
    replace(ENSEMBLE, transforms=QUICK_TRANSFORMS, features=integers_as_float32, aggregate=backwards_from_the_base),
)
