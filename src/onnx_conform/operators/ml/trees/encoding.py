"""Trees as they are written in a case, and as the attributes of each of the three operators."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from onnx_conform.bounds.val import Val
from onnx_conform.operators.declare import Target
from onnx_conform.operators.ml.operands import class_labels
from onnx_conform.operators.ml.scores import TRANSFORMS
from onnx_conform.operators.ml.trees.forest import MODES
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Tensor

AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")  # as TreeEnsemble numbers them
Order = Literal["depth_first", "breadth_first", "false_first", "children_first", "root_last"]


@dataclass(eq=False)
class Leaf:
    votes: list[tuple[int, float]]  # target and weight


@dataclass(eq=False)
class Split:
    feature: int
    mode: str  # without BRANCH_
    threshold: float
    if_true: "Tree"
    if_false: "Tree"
    missing_is_true: bool | None = None  # with None throughout, the attribute is left out
    members: Sequence[float] = ()


Tree: TypeAlias = Leaf | Split


@dataclass
class Ensemble:
    trees: list[Tree]
    targets: int = 1
    aggregate: str | None = None
    transform: str | None = None
    base: list[float] | None = None
    labels: str = "ints"
    order: Order = "depth_first"
    tree_ids: Sequence[int] = ()  # by default 0, 1 and so on
    id_step: int = 1
    ids_run_on: bool = False  # from one tree into the next
    trees_alternate: bool = False
    votes_reversed: bool = False
    votes_by_target: bool = False
    has_hitrates: bool = False
    as_tensors: bool = False
    last_set_is_ended: bool = True
    changed: dict[str, Any] = field(default_factory=dict)  # attributes, in the end

    def attributes(self, t: Target) -> dict[str, Any]:
        return (_by_positions(self, t.dtype) if t.op == "TreeEnsemble" else _by_ids(self, t)) | self.changed


def _walk(tree: Tree, false_first: bool, depth: int = 0) -> Iterator[tuple[int, Tree]]:
    yield depth, tree
    if isinstance(tree, Split):
        for child in (tree.if_false, tree.if_true) if false_first else (tree.if_true, tree.if_false):
            yield from _walk(child, false_first, depth + 1)


def _listed(tree: Tree, order: Order) -> list[Tree]:
    """Once each, although two branches may lead to one leaf."""
    found = list(_walk(tree, false_first=order == "false_first"))
    if order == "breadth_first":
        found.sort(key=lambda each: each[0])
    root, *others = dict.fromkeys(node for _, node in found)
    return {"children_first": [root, *others[::-1]], "root_last": [*others[::-1], root]}.get(order, [root, *others])


def _tensor(dtype: DType, numbers: Sequence[float]) -> Tensor:
    return Val.of(dtype, numbers).to_tensor()


def _missing(nodes: Sequence[Tree]) -> list[int] | None:
    flags = [node.missing_is_true if isinstance(node, Split) else None for node in nodes]
    return None if set(flags) == {None} else [int(bool(flag)) for flag in flags]


def _hitrates(count: int) -> list[float]:
    """The hit rates favour each branch in turn, and must change no result."""
    return [(0.1, 0.9, 0.5)[at % 3] for at in range(count)]


def _by_ids(ensemble: Ensemble, t: Target) -> dict[str, Any]:
    ids: dict[Tree, tuple[int, int]] = {}
    for tree_id, tree in zip(ensemble.tree_ids or range(len(ensemble.trees)), ensemble.trees):
        first = len(ids) * ensemble.ids_run_on
        ids |= {
            node: (tree_id, (first + at) * ensemble.id_step) for at, node in enumerate(_listed(tree, ensemble.order))
        }
    nodes = sorted(ids, key=lambda node: ids[node][1]) if ensemble.trees_alternate else list(ids)
    splits = [node if isinstance(node, Split) else None for node in nodes]
    votes = [(*ids[node], *vote) for node in nodes if isinstance(node, Leaf) for vote in node.votes]
    if ensemble.votes_by_target:
        votes.sort(key=lambda vote: vote[2])
    prefix = "class" if t.op == "TreeEnsembleClassifier" else "target"
    columns = zip(*(votes[::-1] if ensemble.votes_reversed else votes))
    attributes = {
        f"{prefix}_{name}": list(each) for name, each in zip(("treeids", "nodeids", "ids", "weights"), columns)
    }
    found: dict[str, Any] = attributes | {
        "nodes_treeids": [ids[node][0] for node in nodes],
        "nodes_nodeids": [ids[node][1] for node in nodes],
        "nodes_modes": [f"BRANCH_{split.mode}" if split else "LEAF" for split in splits],
        "nodes_featureids": [split.feature if split else 0 for split in splits],
        "nodes_values": [split.threshold if split else 0 for split in splits],
        "nodes_truenodeids": [ids[split.if_true][1] if split else 0 for split in splits],
        "nodes_falsenodeids": [ids[split.if_false][1] if split else 0 for split in splits],
        "nodes_missing_value_tracks_true": _missing(nodes),
        "nodes_hitrates": _hitrates(len(nodes)) if ensemble.has_hitrates else None,
        "base_values": ensemble.base,
        "post_transform": ensemble.transform,
    }
    for name in ("nodes_values", "nodes_hitrates", "base_values", f"{prefix}_weights") if ensemble.as_tensors else ():
        if numbers := found.pop(name):
            found[f"{name}_as_tensor"] = _tensor(dtypes.F64, numbers)
    if prefix == "class":
        return found | class_labels(ensemble.targets, ensemble.labels, "classlabels_int64s")
    return found | {"n_targets": ensemble.targets, "aggregate_function": ensemble.aggregate}


def _by_positions(ensemble: Ensemble, dtype: DType) -> dict[str, Any]:
    """A leaf has one vote here, and a tree that is only a leaf needs a node that leads to it both ways."""
    trees = [tree if isinstance(tree, Split) else Split(0, "LEQ", 0, tree, tree) for tree in ensemble.trees]
    ranked = [(at, node) for tree in trees for at, node in enumerate(_listed(tree, ensemble.order))]
    if ensemble.trees_alternate:
        ranked.sort(key=lambda each: each[0])
    listed = list(dict.fromkeys(node for _, node in ranked))
    splits = [node for node in listed if isinstance(node, Split)]
    leaves = [node for node in (listed[::-1] if ensemble.votes_reversed else listed) if isinstance(node, Leaf)]
    places: dict[Tree, int] = {split: at for at, split in enumerate(splits)}
    places |= {leaf: at for at, leaf in enumerate(leaves)}
    members = [member for split in splits if split.mode == "MEMBER" for member in (*split.members, np.nan)]
    members = members if ensemble.last_set_is_ended else members[:-1]
    return {
        "tree_roots": [places[tree] for tree in trees],
        "nodes_modes": _tensor(dtypes.U8, [MODES.index(f"BRANCH_{split.mode}") for split in splits]),
        "nodes_featureids": [split.feature for split in splits],
        "nodes_splits": _tensor(dtype, [split.threshold for split in splits]),
        "nodes_truenodeids": [places[split.if_true] for split in splits],
        "nodes_trueleafs": [int(isinstance(split.if_true, Leaf)) for split in splits],
        "nodes_falsenodeids": [places[split.if_false] for split in splits],
        "nodes_falseleafs": [int(isinstance(split.if_false, Leaf)) for split in splits],
        "nodes_missing_value_tracks_true": _missing(splits),
        "nodes_hitrates": _tensor(dtypes.F32, _hitrates(len(splits))) if ensemble.has_hitrates else None,
        "membership_values": _tensor(dtype, members) if members else None,
        "leaf_targetids": [leaf.votes[0][0] for leaf in leaves],
        "leaf_weights": _tensor(dtype, [leaf.votes[0][1] for leaf in leaves]),
        "n_targets": ensemble.targets,
        "aggregate_function": ensemble.aggregate and AGGREGATES.index(ensemble.aggregate),
        "post_transform": ensemble.transform and TRANSFORMS.index(ensemble.transform),
    }
