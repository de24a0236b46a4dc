"""Smaller versions of a case's tree ensembles: fewer trees, and then a subtree in place of its parent."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx

from onnx_conform.operators import OPERATORS
from onnx_conform.operators.building import attribute_of
from onnx_conform.operators.ml.trees.encoding import Ensemble, Leaf, Split, Tree
from onnx_conform.operators.ml.trees.forest import MODES, Forest, forest_by_ids, forest_by_positions
from onnx_conform.operators.node import Node
from onnx_conform.oracle.nodes import opsets_of, version_and_attributes
from onnx_conform.reduce.candidates import Edit, fed_values
from onnx_conform.reduce.trials import Trial
from onnx_conform.values import models

_VOTES = {"TreeEnsembleClassifier": "class", "TreeEnsembleRegressor": "target", "TreeEnsemble": "leaf"}
_OF_THE_TREES = ("nodes_", "class_", "target_", "leaf_", "tree_roots", "membership_values")
_DEEPEST = 200  # these trees are walked by recursion


def smaller_forests(trial: Trial) -> Iterator[Edit]:
    """Each is written depth first, so a fault that needs another order of nodes stays as it is."""
    case = trial.case
    for position, proto in enumerate(case.model.graph.node):
        if proto.domain == models.ML_DOMAIN and proto.op_type in _VOTES:
            node = Node(proto.op_type, *version_and_attributes(proto, opsets_of(case.model)), domain=proto.domain)
            for trees in _smaller(_trees_of(node)):
                model = copy.deepcopy(case.model)
                _write(model.graph.node[position], node, trees)
                yield Edit(model, fed_values(case))


def tree_nodes(model: onnx.ModelProto) -> int:
    return sum(
        len(each.ints) for node in model.graph.node for each in node.attribute if each.name == "nodes_featureids"
    )


def _trees_of(node: Node) -> list[Tree]:
    """The node's trees. There are none if the oracle refuses them or they are too deep."""
    try:
        forest = forest_by_positions(node) if node.op == "TreeEnsemble" else forest_by_ids(node, _VOTES[node.op])
        return _decoded(forest, has_missing=node.nodes_missing_value_tracks_true is not None)
    except (ValueError, TypeError):
        return []


def _decoded(forest: Forest, has_missing: bool) -> list[Tree]:
    votes: dict[int, list[tuple[int, float]]] = {}
    for leaf, target, weight in zip(forest.vote_leaves, forest.vote_targets, forest.vote_weights.floats):
        votes.setdefault(int(leaf), []).append((int(target), weight))
    decoded: dict[int, Tree] = {}  # two branches may lead to one node

    def tree(at: int, depth: int) -> Tree:
        if depth > _DEEPEST:
            raise ValueError("too deep")
        if at not in decoded:
            decoded[at] = Leaf(votes.get(~at, [])) if at < 0 else split(at, depth + 1)
        return decoded[at]

    def split(at: int, depth: int) -> Split:
        mode = MODES[forest.modes[at]].removeprefix("BRANCH_")
        if_true, if_false = (tree(int(each[at]), depth) for each in (forest.if_true, forest.if_false))
        missing = bool(forest.missing_is_true[at]) if has_missing else None
        members = forest.members.get(at, np.zeros(0))
        return Split(int(forest.features[at]), mode, forest.thresholds[at], if_true, if_false, missing, list(members))

    return [tree(root, 0) for root in forest.roots.tolist()]


def _smaller(trees: list[Tree]) -> Iterator[list[Tree]]:
    """Drop a half of the trees, then a quarter, and so on. Then prune each tree."""
    size = len(trees) // 2
    while size:
        yield from (trees[:start] + trees[start + size :] for start in range(0, len(trees), size))
        size //= 2
    for at, tree in enumerate(trees):
        yield from ([*trees[:at], pruned, *trees[at + 1 :]] for pruned in _pruned(tree))


def _pruned(tree: Tree) -> Iterator[Tree]:
    """The largest cuts come first. A root stays a split, since backends treat a lone leaf apart."""
    if isinstance(tree, Split):
        yield from (child for child in (tree.if_true, tree.if_false) if isinstance(child, Split))
        if isinstance(tree.if_true, Split):
            yield replace(tree, if_true=_first_leaf(tree.if_true))
        if isinstance(tree.if_false, Split):
            yield replace(tree, if_false=_first_leaf(tree.if_false))
        yield from (replace(tree, if_true=pruned) for pruned in _pruned(tree.if_true))
        yield from (replace(tree, if_false=pruned) for pruned in _pruned(tree.if_false))


def _first_leaf(tree: Tree) -> Leaf:
    return tree if isinstance(tree, Leaf) else _first_leaf(tree.if_true)


def _write(proto: onnx.NodeProto, node: Node, trees: list[Tree]) -> None:
    thresholds = node.get("nodes_splits") or node.get("nodes_values_as_tensor")
    has_hitrates = any(each.name.startswith("nodes_hitrates") for each in proto.attribute)
    ensemble = Ensemble(trees, as_tensors=thresholds is not None, has_hitrates=has_hitrates)
    target = OPERATORS[node.domain, node.op].target(node.version, thresholds.dtype if thresholds else None)
    kept = [each for each in proto.attribute if not each.name.startswith(_OF_THE_TREES)]
    written = {name: value for name, value in ensemble.attributes(target).items() if name.startswith(_OF_THE_TREES)}
    proto.ClearField("attribute")
    proto.attribute.extend([*kept, *(attribute_of(target, *item) for item in written.items() if item[1] is not None)])
