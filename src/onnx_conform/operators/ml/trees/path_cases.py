"""Cases about which leaf an example reaches."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, get_args

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.inputs import choice, integers, values, with_neighbours
from onnx_conform.operators.ml.trees.encoding import Ensemble, Leaf, Order, Split, Tree
from onnx_conform.operators.ml.trees.growing import BY_POSITIONS, CLASSIFIER, Grower, case_of, modes_of
from onnx_conform.values import dtypes


def _leaf(t: Target, number: int) -> Leaf:
    """A leaf whose weight and class both say which it is."""
    return Leaf([(number % 3 if t.op == CLASSIFIER else 0, 1.5**number)])


def _one_tree(t: Target, tree: Tree, **settings: Any) -> Ensemble:
    return Ensemble([tree], 3 if t.op == CLASSIFIER else 1, **settings)


def _chain(t: Target, mode: str, thresholds: Sequence[float], missing: Sequence[bool | None] = (None, None)) -> Tree:
    """Two levels of one mode, for which backends keep a loop of their own. Each reads its own feature."""

    def split(level: int, if_true: Tree, if_false: Tree) -> Split:
        return Split(level, mode, thresholds[level], if_true, if_false, missing[level], [thresholds[level], 7])

    return split(0, split(1, _leaf(t, 0), _leaf(t, 1)), split(1, _leaf(t, 2), _leaf(t, 3)))


def branches(t: Target) -> Iterator[Draft]:
    for mode in modes_of(t):
        name = mode.lower()
        if t.dtype.is_float:
            threshold = float(formats.round_to(dtypes.F16 if t.dtype is dtypes.F16 else dtypes.F32, np.array(0.1)))
            rows = product(with_neighbours(t.dtype, [threshold]), [-np.inf, -1, -0.0, 0.0, 1, np.inf])
            tree = _chain(t, mode, (threshold, 0))
            yield case_of(t, f"{name}_on_the_threshold", _one_tree(t, tree), values(list(rows)), core=True)
            with_nan = values(list(product([np.nan, 0, 1, 2], repeat=2)))
            for label, missing in {
                "true_false": (True, False),
                "false_true": (False, True),
                "default": (None, None),
            }.items():
                tree = _chain(t, mode, (1, 1), missing)
                yield case_of(t, f"{name}_missing_{label}", _one_tree(t, tree), with_nan, core=label == "true_false")
        else:
            whole = values(list(product([2, 3, 4], [-3, -2, 2])))
            yield case_of(t, f"{name}_on_the_threshold", _one_tree(t, _chain(t, mode, (3, -2))), whole, core=True)
            yield case_of(t, f"{name}_between_integers", _one_tree(t, _chain(t, mode, (3.5, -2.5))), whole)
    if t.dtype.is_float:
        # NEQ has its own cases, as it alone is true of NaN.
        grower = Grower(t, 1, modes=[mode for mode in modes_of(t) if mode != "NEQ"], missing=(True, False))
        yield case_of(t, "mixed_modes_missing", grower.forest(), choice([-1, 0, 1, np.nan], 32, 4), core=True)
        ends = values(list(product([-np.inf, 1, np.inf], repeat=2)))
        for mode in ("LEQ", "GT"):
            tree = _chain(t, mode, (np.inf, -np.inf))
            yield case_of(t, f"{mode.lower()}_infinite_thresholds", _one_tree(t, tree), ends)
    else:
        far = values([[each, each] for each in (*formats.integer_range(t.dtype), 2**24, 0)])
        yield case_of(t, "extremes", _one_tree(t, _chain(t, "LEQ", (2**24, -1e9))), far)
    if t.dtype is dtypes.F64 and (t.op == BY_POSITIONS or t.has("nodes_values_as_tensor")):
        doubles = values(list(product(with_neighbours(t.dtype, [0.1]), [1e300, 2e300, 1])))
        for mode in ("LEQ", "LT", "EQ"):
            ensemble = _one_tree(t, _chain(t, mode, (0.1, 1e300)), as_tensors=True)
            yield case_of(t, f"{mode.lower()}_double_thresholds", ensemble, doubles)
    if t.dtype is dtypes.F64 and t.has("nodes_values_as_tensor"):
        everything = Grower(t, 2).forest(as_tensors=True, has_hitrates=True, base=[0.5, -0.25, 0.125])
        yield case_of(t, "all_as_tensors", everything)


def categories(t: Target) -> Iterator[Draft]:
    """Backends turn a set of small whole numbers into a bit mask, and a chain of EQ into a set."""
    sets: dict[str, list[float]] = {
        "small": [1, 3, 4],
        "with_zero": [0, 2],
        "past_a_word": [31, 32, 33, 64, 65],
        "negative": [-1, 2],
        "unsorted": [4, 33, 1],
    }
    sets |= {"fractions": [1.5, 3], "only_fractions": [-0.5, 1.5], "one_fraction": [1.5]} if t.dtype.is_float else {}
    numbers = [-1, 0, 1, 2, 3, 4, 5, 30, 31, 32, 33, 34, 35, 63, 64, 65, 67, *[1.5, 3.25, -0.5] * t.dtype.is_float]
    x = values([[number] for number in numbers])
    for name, members in sets.items():
        inside, tree = _leaf(t, 1), _leaf(t, 2)
        chain: Tree = tree
        for member in members:
            chain = Split(0, "EQ", member, inside if t.op == BY_POSITIONS or name == "unsorted" else _leaf(t, 1), chain)
        yield case_of(t, f"eq_chain_{name}", _one_tree(t, chain), x)
        if t.op == BY_POSITIONS:
            yield case_of(t, f"member_{name}", _one_tree(t, Split(0, "MEMBER", 5, inside, tree, members=members)), x)
    unlike = Split(0, "EQ", 1, _leaf(t, 0), Split(0, "EQ", 2, _leaf(t, 1), Split(0, "EQ", 3, _leaf(t, 0), _leaf(t, 2))))
    yield case_of(t, "eq_chain_to_other_leaves", _one_tree(t, unlike), x)
    if t.op == BY_POSITIONS:
        for order in get_args(Order):
            ensemble = Grower(t, 3, modes=["MEMBER", "MEMBER", "LEQ"], thresholds=(-2, -1, 0, 1, 2)).forest(order=order)
            yield case_of(t, f"member_sets_{order}", ensemble)
        yield case_of(t, "member_last_set_not_ended", Grower(t, 3, modes=["MEMBER"]).forest(last_set_is_ended=False))


def layouts(t: Target) -> Iterator[Draft]:
    def case(name: str, is_open: bool = False, **layout: Any) -> Draft:
        return case_of(t, name, Grower(t, len(name)).forest(3, **layout), special=is_open)

    by_ids = t.op != BY_POSITIONS
    for order in get_args(Order)[1:]:
        yield case(order, by_ids and order == "root_last", order=order)
    yield case("votes_reversed", votes_reversed=True)
    if by_ids:
        yield case("votes_by_target", votes_by_target=True)
    yield case("trees_alternate", by_ids, trees_alternate=True)
    yield case("hitrates", has_hitrates=True)
    if by_ids:
        yield case("tree_ids_with_gaps", tree_ids=(2, 5, 100))
        yield case("tree_ids_descending", tree_ids=(2, 1, 0))
    if t.op == CLASSIFIER:
        yield case("node_ids_run_on", ids_run_on=True)
        yield case("node_ids_with_gaps", id_step=3)
    for name, place in {"first": 0, "last": 9}.items():
        grower = Grower(t, 4)
        ensemble = grower.forest()
        ensemble.trees.insert(place, grower.leaf())
        yield case_of(t, f"{name}_tree_is_a_leaf", ensemble)
    yield case_of(t, "only_a_leaf", _one_tree(t, _leaf(t, 1)))
    yield case_of(t, "stumps", Grower(t, 1).forest(3, 1))
    deep: Tree = _leaf(t, 0)
    for level in range(70):
        deep = Split(0, "GT", level, Leaf([(level % 3 if t.op == CLASSIFIER else 0, level + 2)]), deep)
    yield case_of(t, "deep", _one_tree(t, deep), values([[0], [1], [5], [6], [37], [38], [69], [70]]))
    yield case_of(t, "unread_features", Grower(t, 5).forest(), integers(-2, 2, 24, 9))
    far = Split(299, "LEQ", 0, _leaf(t, 0), _leaf(t, 1))
    yield case_of(t, "feature_299", _one_tree(t, far), integers(-2, 2, 12, 300))
    if not by_ids:
        below = Split(1, "LEQ", 0, _leaf(t, 0), _leaf(t, 2))  # node 1, and so the root's leaf is leaf 1 too
        same_ids = {"nodes_falsenodeids": [1, 2]}
        root = Split(0, "LEQ", 0, below, _leaf(t, 1))
        yield case_of(t, "node_and_leaf_of_one_id", _one_tree(t, root, changed=same_ids))
        shared = Grower(t, 6).forest()
        yield case_of(t, "one_tree_twice", Ensemble([*shared.trees, shared.trees[0]], shared.targets))
    else:
        twice = Split(0, "LEQ", 0, Leaf([(0, 0.25), (1, 0.5), (0, 0.5)]), Leaf([(2, 1), (1, 0.25), (2, 2)]))
        yield case_of(t, "two_votes_for_one_target", Ensemble([twice], 3))
