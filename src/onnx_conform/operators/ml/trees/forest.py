"""An ensemble of trees, read from either of its encodings, and the votes that examples get from it."""

from dataclasses import dataclass, field

import numpy as np

from onnx_conform.bounds.val import Val
from onnx_conform.operators.ml.operands import compared
from onnx_conform.operators.node import Node, within_limit
from onnx_conform.support import limits
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array

MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")
_MEMBER = MODES.index("BRANCH_MEMBER")
# For each mode, whether it is true below, on and above the threshold.
_IS_TRUE = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1], [0, 1, 0], [1, 0, 1], [0, 0, 0]], bool)


@dataclass
class Forest:
    """A root or branch leads to the node of that index, or, where it is negative, to the leaf of its complement."""

    roots: Array
    modes: Array
    features: Array
    thresholds: Array
    missing_is_true: Array
    if_true: Array
    if_false: Array
    vote_leaves: Array
    vote_targets: Array
    vote_weights: Val
    members: dict[int, Array] = field(default_factory=dict)  # by node

    def __post_init__(self) -> None:
        columns = (self.modes, self.features, self.thresholds, self.missing_is_true, self.if_true, self.if_false)
        if len({each.shape for each in columns}) != 1:
            raise ValueError("its nodes_* attributes differ in length")
        if not self.vote_leaves.shape == self.vote_targets.shape == self.vote_weights.shape:
            raise ValueError("the attributes of its leaves differ in length")
        if not self.roots.size:
            raise ValueError("it has no tree")

    def leaves_reached(self, x: Val) -> tuple[Array, Array]:
        """The leaf of each example in each tree; and the examples on which a backend may branch otherwise."""
        if x.ndim != 2 or np.any((self.features < 0) | (self.features >= x.shape[1])):
            raise ValueError(f"its features do not fit the shape {list(x.shape)}")
        within_limit(x.shape[0] * self.roots.size)
        at, is_unsure = np.tile(self.roots, (x.shape[0], 1)), np.zeros(x.shape[0], bool)
        for _ in range(min(self.modes.size, limits.TREE_DEPTH) + 1):
            rows, trees = np.nonzero(at >= 0)
            if not rows.size:
                return ~at, is_unsure
            nodes = at[rows, trees]
            is_true, may_differ = self._decisions(nodes, x[rows, self.features[nodes]])
            is_unsure[rows[may_differ]] = True
            at[rows, trees] = np.where(is_true, self.if_true[nodes], self.if_false[nodes])
        raise ValueError(f"a tree has a cycle, or is past the limit of {limits.TREE_DEPTH} levels")

    def _decisions(self, nodes: Array, x: Val) -> tuple[Array, Array]:
        side, is_unsure = compared(x, self.thresholds[nodes])
        is_true = _IS_TRUE[self.modes[nodes], np.nan_to_num(side).astype(int) + 1]
        # Any number differs from a NaN threshold, and is neither below nor above it.
        is_true = np.where(np.isnan(side), self.modes[nodes] == MODES.index("BRANCH_NEQ"), is_true)
        for node in np.unique(nodes[self.modes[nodes] == _MEMBER]):
            here = nodes == node
            sides, doubts = compared(x[here, None], self.members[node])
            is_true[here], is_unsure[here] = (sides == 0).any(1), doubts.any(1)
        return np.where(np.isnan(x.floats), self.missing_is_true[nodes], is_true), is_unsure

    def votes_at(self, leaves: Array) -> tuple[Array, Array]:
        """For each vote that is cast: the example, and the index of the vote."""
        order = np.argsort(self.vote_leaves, kind="stable")
        starts, ends = (np.searchsorted(self.vote_leaves[order], leaves.ravel(), side) for side in ("left", "right"))
        counts = ends - starts
        offsets = np.arange(within_limit(int(counts.sum()))) - np.repeat(counts.cumsum() - counts, counts)
        return np.repeat(np.arange(leaves.size) // self.roots.size, counts), order[np.repeat(starts, counts) + offsets]


def _note_hitrates(node: Node, nodes: int) -> None:
    """Hit rates change no result, so a backend may also ignore ones that do not fit."""
    rates = node.get("nodes_hitrates") or node.get("nodes_hitrates_as_tensor")
    if rates and (rates.size if isinstance(rates, Val) else len(rates)) != nodes:
        node.may_be_refused("its nodes_hitrates are not one for each node")


def floats_of(node: Node, name: str) -> Val | None:
    """An attribute that version 3 also takes as a tensor."""
    plain, tensor = node.get(name), node.get(f"{name}_as_tensor")
    if plain and tensor is not None:
        raise ValueError(f"it has both {name} and {name}_as_tensor")
    return Val.of(dtypes.F32, plain) if plain else tensor


def _integers(numbers: list[int] | None) -> Array:
    return np.array(numbers or [], np.int64)


def _missing_is_true(node: Node) -> Array:
    return _integers(node.nodes_missing_value_tracks_true or [0] * len(node.nodes_featureids or ())) != 0


def forest_by_ids(node: Node, prefix: str) -> Forest:
    """Read a TreeEnsembleClassifier or TreeEnsembleRegressor. The attributes of its votes start with `prefix`."""
    ids = list(zip(node.nodes_treeids or (), node.nodes_nodeids or (), strict=True))
    names = node.nodes_modes or []
    if unknown := set(names) - {*MODES[:_MEMBER], "LEAF"}:
        raise ValueError(f"there is no mode {min(unknown)!r}")
    is_leaf = np.array([name == "LEAF" for name in names], bool)
    places = {key: ~at if leaf else at for at, (key, leaf) in enumerate(zip(ids, is_leaf, strict=True))}
    if len(places) != len(ids):
        raise ValueError("a node id occurs twice in a tree")
    _note_hitrates(node, len(ids))

    def place_of(tree: int, node_id: int) -> int:
        if (tree, node_id) not in places:
            raise ValueError(f"tree {tree} has no node {node_id}")
        return places[tree, node_id]

    if_true, if_false = (
        [~at if is_leaf[at] else place_of(ids[at][0], child) for at, child in enumerate(children or ())]
        for children in (node.nodes_truenodeids, node.nodes_falsenodeids)
    )
    children = {branches[at] for branches in (if_true, if_false) for at in np.flatnonzero(~is_leaf)}
    voters = [place_of(*key) for key in zip(node.get(f"{prefix}_treeids"), node.get(f"{prefix}_nodeids"), strict=True)]
    node.silent("what a vote at an inner node does", max(voters, default=-1) >= 0)
    thresholds, weights = floats_of(node, "nodes_values"), floats_of(node, f"{prefix}_weights")
    if thresholds is None or weights is None:
        raise ValueError(f"it needs nodes_values and {prefix}_weights")
    return Forest(
        roots=_integers(_roots(node, places, children)),
        modes=_integers([0 if name == "LEAF" else MODES.index(name) for name in names]),
        features=np.where(is_leaf, 0, _integers(node.nodes_featureids)),
        thresholds=thresholds.floats,
        missing_is_true=_missing_is_true(node),
        if_true=_integers(if_true),
        if_false=_integers(if_false),
        vote_leaves=~_integers(voters),
        vote_targets=_integers(node.get(f"{prefix}_ids")),
        vote_weights=weights,
    )


def _roots(node: Node, places: dict[tuple[int, int], int], children: set[int]) -> list[int]:
    """The text never says which node is the root. It binds where the first, the lowest and the parentless agree."""
    trees: dict[int, list[int]] = {}
    for tree, node_id in places:
        trees.setdefault(tree, []).append(node_id)
    roots = []
    for tree, node_ids in trees.items():
        root = next((each for each in node_ids if places[tree, each] not in children), None)
        if root is None:
            raise ValueError(f"tree {tree} has a cycle")
        node.silent("which node of a tree is its root", not root == node_ids[0] == min(node_ids))
        if node.op == "TreeEnsembleRegressor":
            node.disputed("a tree's node ids must start at 0 and increase by 1", node_ids != list(range(len(node_ids))))
        roots.append(places[tree, root])
    runs = 1 + np.count_nonzero(np.diff(node.nodes_treeids or []))
    node.silent("whether the nodes of two trees may alternate", runs > len(trees))
    return roots


def forest_by_positions(node: Node) -> Forest:
    """Read a TreeEnsemble node."""
    modes, leaves = node.nodes_modes.data.astype(np.int64), len(node.leaf_targetids)
    if np.any(modes > _MEMBER):
        raise ValueError(f"there is no mode {modes.max()}")
    _note_hitrates(node, modes.size)

    def branches(ids: list[int], are_leaves: list[int]) -> Array:
        at, is_leaf = _integers(ids), _integers(are_leaves) != 0
        if at.shape != is_leaf.shape or np.any((at < 0) | (at >= np.where(is_leaf, leaves, modes.size))):
            raise ValueError("a branch or root leads nowhere")
        return np.where(is_leaf, ~at, at)

    return Forest(
        roots=branches(node.tree_roots, [0] * len(node.tree_roots)),
        modes=modes,
        features=_integers(node.nodes_featureids),
        thresholds=node.nodes_splits.floats,
        missing_is_true=_missing_is_true(node),
        if_true=branches(node.nodes_truenodeids, node.nodes_trueleafs),
        if_false=branches(node.nodes_falsenodeids, node.nodes_falseleafs),
        vote_leaves=np.arange(leaves),
        vote_targets=_integers(node.leaf_targetids),
        vote_weights=node.leaf_weights,
        members=_members(node, np.flatnonzero(modes == _MEMBER)),
    )


def _members(node: Node, owners: Array) -> dict[int, Array]:
    """A NaN ends each set, though the last needs none."""
    numbers = np.zeros(0) if node.membership_values is None else node.membership_values.floats
    sets = [each[~np.isnan(each)] for each in np.split(numbers, np.flatnonzero(np.isnan(numbers)) + 1) if each.size]
    if len(sets) != len(owners):
        raise ValueError(f"it has {len(sets)} sets of members for {len(owners)} nodes")
    return dict(zip(owners.tolist(), sets))
