"""Faults in the tree ensembles. Each operator gets its own copy, since a backend may have a kernel for each."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from faults.call import Call
from faults.common import misreading
from faults.declare import Condition, Kernel, fault
from faults.families.sound_ml_steps import F32, floats, rows_of
from faults.families.sound_ml_trees import (
    ENSEMBLE,
    TREES,
    Branch,
    Forest,
    aggregate_name,
    aggregated,
    goes_true,
    has_one_score,
    read_forest,
)
from onnx_conform.values.tensors import Array

NEWEST, REGRESSOR, CLASSIFIER = TREES.split()


def tree_fault(name: str, ops: str, kernel: Kernel, when: Condition = lambda _: True) -> None:
    for op in ops.split():
        fault(f"ml-{op}-{name}", op, kernel, when)


def with_branches(change: Callable[[Branch, Forest], Branch]) -> Kernel:
    def read(c: Call) -> Forest:
        forest = read_forest(c)
        return replace(forest, branches={place: change(each, forest) for place, each in forest.branches.items()})

    return replace(ENSEMBLE, read=read)


def deciding(mode: str, decide: Callable[[Branch, Array], Array]) -> Kernel:
    return replace(ENSEMBLE, decide=lambda branch, x: (decide if branch.mode == mode else goes_true)(branch, x))


def aggregating(*names: str) -> Condition:
    return lambda c: aggregate_name(c) in names


def modes_of(forest: Forest) -> set[str]:
    return {branch.mode for branch in forest.branches.values()}


def strict_where_all_are_gte(branch: Branch, forest: Forest) -> Branch:
    return replace(branch, mode="GT") if modes_of(forest) == {"GTE"} else branch


def missing_ignored_in_one_mode(branch: Branch, forest: Forest) -> Branch:
    """The loop for an ensemble of one mode is written out for each mode, and one copy lacks the test for NaN."""
    return replace(branch, missing_is_true=False) if modes_of(forest) == {"LT"} else branch


def turned_round(branch: Branch, _: Forest) -> Branch:
    """GT becomes LEQ with its children swapped, but the way of a missing value is not swapped."""
    swapped = replace(branch, mode="LEQ", if_true=branch.if_false, if_false=branch.if_true)
    return swapped if branch.mode == "GT" else branch


def in_a_bit_mask(branch: Branch, x: Array) -> Array:
    """Members from 0 to 31 fit in a word, but the shift by the input wraps."""
    fits = np.isin(branch.split, np.arange(32)).all()
    return goes_true(branch, np.where(x >= 32, x % 32, x) if fits else x)


def root_taken_for_a_leaf(c: Call) -> Forest:
    """Where both children have one index, although only one of them is a leaf."""
    forest = read_forest(c)
    children = [(forest.branches[root].if_true, forest.branches[root].if_false) for root in forest.roots]
    roots = [max(pair) if pair[0][1] == pair[1][1] else root for root, pair in zip(forest.roots, children)]
    return replace(forest, roots=roots)


def with_roots(choose: Callable[[Forest], list[Any]]) -> Kernel:
    return replace(ENSEMBLE, read=lambda c: replace(forest := read_forest(c), roots=choose(forest)))


def shared_child_lost(c: Call) -> Forest:
    """A node with two parents, as converters write a set of categories, is linked to the first only."""
    forest, seen = read_forest(c), set()
    for place, branch in forest.branches.items():
        if branch.if_true in seen:
            forest.branches[place] = replace(branch, if_true=branch.if_false)
        seen.add(branch.if_true)
    return forest


def one_vote_for_each_target(c: Call) -> Forest:
    forest = read_forest(c)
    return replace(forest, votes={leaf: list(dict(votes).items()) for leaf, votes in forest.votes.items()})


def votes_taken_as_grouped(c: Call) -> Forest:
    """Only the first unbroken run of a leaf's votes is read."""
    forest, stem = read_forest(c), "class" if c.op == CLASSIFIER else "target"
    leaves = [*zip(c[f"{stem}_treeids"], c[f"{stem}_nodeids"]), None]
    for leaf, votes in forest.votes.items():
        del votes[next(count for count, other in enumerate(leaves[leaves.index(leaf) :]) if other != leaf) :]
    return forest


def last_block_of_rows_stale(c: Call) -> Array:
    """Rows go in blocks of 128, and a last, partial one reads the first."""
    x = rows_of(c, float)
    if len(x) > 128 and (rest := len(x) % 128):
        x[-rest:] = x[:rest]
    return x


def base_for_each_thread(c: Call, votes: Array, base: Array) -> Array:
    """Above 80 trees, two threads take half each."""
    return aggregated(c, votes, base * 2 if len(votes) > 80 else base)


def is_double(c: Call) -> bool:
    return c.x.dtype == np.float64


tree_fault("all-gte-strict", TREES, with_branches(strict_where_all_are_gte))
tree_fault("all-lt-ignores-missing", TREES, with_branches(missing_ignored_in_one_mode))
tree_fault("gt-as-swapped-leq", TREES, with_branches(turned_round))
tree_fault("nan-is-unequal", TREES, deciding("NEQ", lambda branch, x: x != branch.split))
tree_fault(
    "eq-within-epsilon",
    TREES,
    deciding("EQ", lambda branch, x: goes_true(branch, x) | (np.abs(x - branch.split) < 1e-6)),
)
tree_fault(
    "infinity-is-missing",
    TREES,
    replace(ENSEMBLE, decide=lambda branch, x: goes_true(branch, np.where(np.isinf(x), np.nan, x))),
)
tree_fault(
    "thresholds-in-float32",
    TREES,
    with_branches(lambda branch, _: replace(branch, split=F32(branch.split).astype(float))),
    is_double,
)
tree_fault("features-in-float32", TREES, replace(ENSEMBLE, features=lambda c: rows_of(c).astype(float)), is_double)
tree_fault(
    "thresholds-as-integers",
    f"{REGRESSOR} {CLASSIFIER}",
    with_branches(lambda branch, _: replace(branch, split=np.trunc(branch.split))),
    lambda c: c.x.dtype.kind == "i",
)
tree_fault("feature-in-a-byte", TREES, with_branches(lambda branch, _: replace(branch, feature=branch.feature % 256)))
tree_fault("last-block-of-rows", TREES, replace(ENSEMBLE, features=last_block_of_rows_stale))
tree_fault("shared-child-lost", TREES, replace(ENSEMBLE, read=shared_child_lost))
tree_fault("set-in-a-bit-mask", NEWEST, deciding("MEMBER", in_a_bit_mask))
tree_fault("member-by-whole-part", NEWEST, deciding("MEMBER", lambda branch, x: goes_true(branch, np.trunc(x))))
tree_fault(
    "set-taken-as-sorted",
    NEWEST,
    deciding("MEMBER", lambda branch, x: goes_true(branch, x) & ~(x > branch.split[-1:].sum())),
)
tree_fault("root-taken-for-a-leaf", NEWEST, replace(ENSEMBLE, read=root_taken_for_a_leaf))
tree_fault(
    "lone-leaf-skipped",
    f"{REGRESSOR} {CLASSIFIER}",
    with_roots(lambda forest: [root if root in forest.branches else (-1, -1) for root in forest.roots]),
)
tree_fault("repeated-vote-overwrites", f"{REGRESSOR} {CLASSIFIER}", replace(ENSEMBLE, read=one_vote_for_each_target))
tree_fault("votes-taken-as-grouped", f"{REGRESSOR} {CLASSIFIER}", replace(ENSEMBLE, read=votes_taken_as_grouped))
tree_fault("base-for-each-thread", f"{REGRESSOR} {CLASSIFIER}", replace(ENSEMBLE, aggregate=base_for_each_thread))
tree_fault(
    "base-tensor-ignored", f"{REGRESSOR} {CLASSIFIER}", misreading(ENSEMBLE, base_values_as_tensor=lambda _: None)
)
tree_fault(
    "base-is-averaged",
    REGRESSOR,
    replace(ENSEMBLE, aggregate=lambda c, votes, base: aggregated(c, votes, base / len(votes))),
    aggregating("AVERAGE"),
)
tree_fault(
    "extreme-starts-from-zero",
    f"{NEWEST} {REGRESSOR}",
    replace(ENSEMBLE, aggregate=lambda c, votes, base: aggregated(c, np.concatenate([votes, votes[:1] * 0]), base)),
    aggregating("MAX"),
)
tree_fault(
    "no-vote-counts-as-zero",
    f"{NEWEST} {REGRESSOR}",
    replace(ENSEMBLE, aggregate=lambda c, votes, base: aggregated(c, np.nan_to_num(votes), base)),
    aggregating("MIN", "MAX"),
)
tree_fault(
    "label-before-base",
    CLASSIFIER,
    lambda c: (misreading(ENSEMBLE, base_values=lambda _: None)(c)[0], ENSEMBLE(c)[1]),
)
tree_fault(
    "two-labels-as-indices",
    CLASSIFIER,
    replace(ENSEMBLE, label=lambda _, scores: scores.argmax(1)),
    lambda c: len(c["classlabels_int64s"] or []) == 2,
)
tree_fault(
    "one-probability-negated",
    CLASSIFIER,
    replace(ENSEMBLE, widen=lambda _, score: np.hstack([-score, score])),
    has_one_score,
)
tree_fault(
    "positive-weights-skip-logistic",
    CLASSIFIER,
    misreading(ENSEMBLE, post_transform=lambda _: "NONE"),
    lambda c: has_one_score(c) and floats(c, "class_weights").min() >= 0,
)
