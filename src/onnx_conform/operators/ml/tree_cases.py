"""Cases of the three tree operators. They share all that their encodings allow."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, get_args

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.operators.combinations import pairwise
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.inputs import Input, choice, integers, values, with_neighbours
from onnx_conform.operators.ml.scores import TRANSFORMS
from onnx_conform.operators.ml.tree_encoding import AGGREGATES, Ensemble, Leaf, Order, Split, Tree
from onnx_conform.operators.ml.tree_growing import COMPARISONS, Grower
from onnx_conform.values import dtypes

_BY_POSITIONS, _CLASSIFIER = "TreeEnsemble", "TreeEnsembleClassifier"


def _case(t: Target, name: str, ensemble: Ensemble, x: Input | None = None, **marks: Any) -> Draft:
    """By default, many elements are exactly on a threshold."""
    outputs = 2 if t.op == _CLASSIFIER else 1
    return Draft(name, x or integers(-2, 2, 24, 4), outputs=outputs, **marks, **ensemble.attributes(t))


def _modes(t: Target) -> tuple[str, ...]:
    return (*COMPARISONS, "MEMBER") if t.op == _BY_POSITIONS else COMPARISONS


def _leaf(t: Target, number: int) -> Leaf:
    """Its weight and its class both say which it is."""
    return Leaf([(number % 3 if t.op == _CLASSIFIER else 0, 1.5**number)])


def _one_tree(t: Target, tree: Tree, **settings: Any) -> Ensemble:
    return Ensemble([tree], 3 if t.op == _CLASSIFIER else 1, **settings)


def _chain(t: Target, mode: str, thresholds: Sequence[float], missing: Sequence[bool | None] = (None, None)) -> Tree:
    """Two levels of one mode, for which backends keep a loop of their own. Each reads its own feature."""

    def split(level: int, if_true: Tree, if_false: Tree) -> Split:
        return Split(level, mode, thresholds[level], if_true, if_false, missing[level], [thresholds[level], 7])

    return split(0, split(1, _leaf(t, 0), _leaf(t, 1)), split(1, _leaf(t, 2), _leaf(t, 3)))


def _branches(t: Target) -> Iterator[Draft]:
    for mode in _modes(t):
        name = mode.lower()
        if t.dtype.is_float:
            threshold = float(formats.round_to(dtypes.F16 if t.dtype is dtypes.F16 else dtypes.F32, np.array(0.1)))
            rows = product(with_neighbours(t.dtype, [threshold]), [-np.inf, -1, -0.0, 0.0, 1, np.inf])
            tree = _chain(t, mode, (threshold, 0))
            yield _case(t, f"{name}_on_the_threshold", _one_tree(t, tree), values(list(rows)), core=True)
            with_nan = values(list(product([np.nan, 0, 1, 2], repeat=2)))
            for label, missing in {
                "true_false": (True, False),
                "false_true": (False, True),
                "default": (None, None),
            }.items():
                tree = _chain(t, mode, (1, 1), missing)
                yield _case(t, f"{name}_missing_{label}", _one_tree(t, tree), with_nan, core=label == "true_false")
        else:
            whole = values(list(product([2, 3, 4], [-3, -2, 2])))
            yield _case(t, f"{name}_on_the_threshold", _one_tree(t, _chain(t, mode, (3, -2))), whole, core=True)
            yield _case(t, f"{name}_between_integers", _one_tree(t, _chain(t, mode, (3.5, -2.5))), whole)
    if t.dtype.is_float:
        # NEQ has its own cases, as it alone is true of NaN.
        grower = Grower(t, 1, modes=[mode for mode in _modes(t) if mode != "NEQ"], missing=(True, False))
        yield _case(t, "mixed_modes_missing", grower.forest(), choice([-1, 0, 1, np.nan], 32, 4), core=True)
        ends = values(list(product([-np.inf, 1, np.inf], repeat=2)))
        for mode in ("LEQ", "GT"):
            tree = _chain(t, mode, (np.inf, -np.inf))
            yield _case(t, f"{mode.lower()}_infinite_thresholds", _one_tree(t, tree), ends)
    else:
        far = values([[each, each] for each in (*formats.integer_range(t.dtype), 2**24, 0)])
        yield _case(t, "extremes", _one_tree(t, _chain(t, "LEQ", (2**24, -1e9))), far)
    if t.dtype is dtypes.F64 and (t.op == _BY_POSITIONS or t.has("nodes_values_as_tensor")):
        doubles = values(list(product(with_neighbours(t.dtype, [0.1]), [1e300, 2e300, 1])))
        for mode in ("LEQ", "LT", "EQ"):
            ensemble = _one_tree(t, _chain(t, mode, (0.1, 1e300)), as_tensors=True)
            yield _case(t, f"{mode.lower()}_double_thresholds", ensemble, doubles)
        everything = Grower(t, 2).forest(as_tensors=True, has_hitrates=True, base=[0.5, -0.25, 0.125])
        yield _case(t, "all_as_tensors", everything)


def _categories(t: Target) -> Iterator[Draft]:
    """Backends turn a set of small whole numbers into a bit mask, and a chain of EQ into a set."""
    sets: dict[str, list[float]] = {
        "small": [1, 3, 4],
        "with_zero": [0, 2],
        "past_a_word": [31, 32, 33, 64, 65],
        "negative": [-1, 2],
    }
    sets |= {"fractions": [1.5, 3]} if t.dtype.is_float else {}
    numbers = [-1, 0, 1, 2, 3, 4, 5, 30, 31, 32, 33, 34, 35, 63, 64, 65, 67, *[1.5, 3.25, -0.5] * t.dtype.is_float]
    x = values([[number] for number in numbers])
    for name, members in sets.items():
        inside, tree = _leaf(t, 1), _leaf(t, 2)
        chain: Tree = tree
        for member in members:
            chain = Split(0, "EQ", member, inside if t.op == _BY_POSITIONS else _leaf(t, 1), chain)
        yield _case(t, f"eq_chain_{name}", _one_tree(t, chain), x)
        if t.op == _BY_POSITIONS:
            yield _case(t, f"member_{name}", _one_tree(t, Split(0, "MEMBER", 5, inside, tree, members=members)), x)
    unlike = Split(0, "EQ", 1, _leaf(t, 0), Split(0, "EQ", 2, _leaf(t, 1), Split(0, "EQ", 3, _leaf(t, 0), _leaf(t, 2))))
    yield _case(t, "eq_chain_to_other_leaves", _one_tree(t, unlike), x)
    if t.op == _BY_POSITIONS:
        for order in get_args(Order):
            ensemble = Grower(t, 3, modes=["MEMBER", "MEMBER", "LEQ"], thresholds=(-2, -1, 0, 1, 2)).forest(order=order)
            yield _case(t, f"member_sets_{order}", ensemble)
        yield _case(t, "member_last_set_not_ended", Grower(t, 3, modes=["MEMBER"]).forest(last_set_is_ended=False))


def _layouts(t: Target) -> Iterator[Draft]:
    def case(name: str, is_open: bool = False, **layout: Any) -> Draft:
        return _case(t, name, Grower(t, len(name)).forest(3, **layout), special=is_open)

    by_ids = t.op != _BY_POSITIONS
    for order in get_args(Order)[1:]:
        yield case(order, by_ids and order == "root_last", order=order)
    yield case("votes_reversed", votes_reversed=True)
    yield case("trees_alternate", by_ids, trees_alternate=True)
    yield case("hitrates", has_hitrates=True)
    if by_ids:
        yield case("tree_ids_with_gaps", tree_ids=(2, 5, 100))
        yield case("tree_ids_descending", tree_ids=(2, 1, 0))
    if t.op == _CLASSIFIER:
        yield case("node_ids_run_on", ids_run_on=True)
        yield case("node_ids_with_gaps", id_step=3)
    for name, place in {"first": 0, "last": 9}.items():
        grower = Grower(t, 4)
        ensemble = grower.forest()
        ensemble.trees.insert(place, grower.leaf())
        yield _case(t, f"{name}_tree_is_a_leaf", ensemble)
    yield _case(t, "only_a_leaf", _one_tree(t, _leaf(t, 1)))
    deep: Tree = _leaf(t, 0)
    for level in range(70):
        deep = Split(0, "GT", level, Leaf([(level % 3 if t.op == _CLASSIFIER else 0, level + 2)]), deep)
    yield _case(t, "deep", _one_tree(t, deep), values([[0], [1], [5], [6], [37], [38], [69], [70]]))
    yield _case(t, "unread_features", Grower(t, 5).forest(), integers(-2, 2, 24, 9))
    if not by_ids:
        shared = Grower(t, 6).forest()
        yield _case(t, "one_tree_twice", Ensemble([*shared.trees, shared.trees[0]], shared.targets))
    else:
        twice = Split(0, "LEQ", 0, Leaf([(0, 0.25), (1, 0.5), (0, 0.5)]), Leaf([(2, 1), (1, 0.25), (2, 2)]))
        yield _case(t, "two_votes_for_one_target", Ensemble([twice], 3))


def _sizes(t: Target) -> Iterator[Draft]:
    """Backends choose among loops over rows and over trees by how many of each there are."""
    aggregates = [None] if t.op == _CLASSIFIER else AGGREGATES
    for rows, trees, targets, aggregate in product((1, 131), (3, 83), (1, 3), aggregates):
        is_split_among_targets = t.op == _BY_POSITIONS and aggregate == "AVERAGE" and targets > 1
        if not (is_split_among_targets or (t.op == _CLASSIFIER and targets == 1)):
            grower = Grower(t, rows + trees, targets, modes=["LEQ"], weights=(-0.5, 1))
            base = None if t.op == _BY_POSITIONS else [0.5, -0.25, 0.75][:targets]
            name = f"{(aggregate or 'sum').lower()}_{rows}_rows_{trees}_trees_{targets}_targets"
            yield _case(t, name, grower.forest(trees, 2, aggregate=aggregate, base=base), integers(-2, 2, rows, 4))


def _weights_for(transform: str | None, aggregate: str | None = None) -> tuple[float, float]:
    """For two rounds. A softmax needs scores that differ, and PROBIT needs probabilities."""
    return ((0.02, 0.4) if aggregate in (None, "SUM") else (0.05, 0.85)) if transform == "PROBIT" else (-1, 1.5)


def _regression(t: Target) -> Iterator[Draft]:
    def is_settled(s: Any) -> bool:
        is_split_among_targets = t.op == _BY_POSITIONS and s.aggregate == "AVERAGE" and s.targets > 1
        return not is_split_among_targets and (s.targets > 1 or not str(s.transform).startswith("SOFTMAX"))

    bases = [False] if t.op == _BY_POSITIONS else [False, True]
    settings = pairwise(
        is_settled, aggregate=[None, *AGGREGATES], transform=[None, *TRANSFORMS], targets=[1, 3], base=bases
    )
    for seed, s in enumerate(settings):
        grower = Grower(t, seed, s.targets, weights=_weights_for(s.transform, s.aggregate))
        base = [0.1, 0.05, 0.125][: s.targets] if s.base else None
        yield _case(t, s.name, grower.forest(aggregate=s.aggregate, transform=s.transform, base=base))
    for aggregate in AGGREGATES:
        for name, weights in {"negative": (-2, -0.5), "positive": (0.5, 2)}.items():
            ensemble = Grower(t, 7, 1, weights=weights).forest(3, aggregate=aggregate)
            yield _case(t, f"{aggregate.lower()}_of_{name}_weights", ensemble)
        sparse = Grower(t, 8, votes="any").forest(3, aggregate=aggregate)
        yield _case(t, f"{aggregate.lower()}_with_targets_left_out", sparse, special=aggregate != "SUM")
    yield _case(t, "softmax_zero_on_zeros", Grower(t, 8, votes="any").forest(3, transform="SOFTMAX_ZERO"), special=True)
    yield _case(t, "without_n_targets", Grower(t, 9).forest(changed={"n_targets": None}), special=True)


def _classification(t: Target) -> Iterator[Draft]:
    settings = pairwise(
        transform=[None, *TRANSFORMS], labels=["ints", "strings", "indices"], classes=[2, 3, 5], base=[False, True]
    )
    for seed, s in enumerate(settings):
        grower = Grower(t, seed, s.classes, weights=_weights_for(s.transform))
        base = [0.02, 0.17, 0.1, 0.05, 0.125][: s.classes] if s.base else None
        yield _case(t, s.name, grower.forest(transform=s.transform, base=base, labels=s.labels))
    yield _case(
        t, "boosted", Grower(t, 1, votes="own", weights=(-1, 1)).forest(transform="SOFTMAX", base=[0.5, 0, -0.5])
    )
    yield _case(t, "all_scores_negative", Grower(t, 2, weights=(-2, -0.5)).forest())
    yield _case(t, "classes_left_out", Grower(t, 3, 5, votes="any").forest())
    yield _case(t, "two_classes_one_vote_a_leaf", Grower(t, 3, 2, votes="any").forest(3, labels="indices"))
    yield _case(t, "base_decides", Grower(t, 4).forest(base=[0, 3, 0]))
    yield _case(t, "softmax_zero_on_zeros", Grower(t, 8, votes="any").forest(3, transform="SOFTMAX_ZERO"), special=True)
    yield _case(t, "tie", Ensemble([Split(0, "LEQ", 0, Leaf([(1, 0.5), (2, 0.5)]), Leaf([(0, 1)]))], 3), special=True)


def _one_score(t: Target) -> Iterator[Draft]:
    """As converters store a model of two classes."""

    def case(name: str, weights: tuple[float, float], rounds: int = 2, is_open: bool = False, **settings: Any) -> Draft:
        grower = Grower(t, len(name), 2, votes="first", weights=weights)
        return _case(t, f"one_score_{name}", grower.forest(rounds, **settings), special=is_open, core=True)

    for labels in ("indices", "ints", "strings") if t.is_lead else ("indices",):
        yield case(f"probability_{labels}", (0.02, 0.48), labels=labels)
        yield case(f"logit_{labels}", (-1, 1), transform="LOGISTIC", labels=labels)
    if t.is_lead:
        yield case("probability_of_one_tree", (0.05, 0.95), 1, labels="indices")
        yield case("logit_with_base", (-1, 1), transform="LOGISTIC", base=[-0.4], labels="indices")
        yield case("logit_of_positive_weights", (0.02, 0.4), transform="LOGISTIC", labels="indices")
        yield case("logit_of_positive_weights_with_base", (0.1, 1), transform="LOGISTIC", base=[-1.1], labels="indices")
        yield case("raw", (-1, 1), is_open=True, labels="indices")
        yield case("softmax", (-1, 1), is_open=True, transform="SOFTMAX", labels="indices")
        pure = Split(0, "LEQ", 0, Leaf([(0, 0)]), Leaf([(0, 1)]))
        yield _case(t, "one_score_pure_leaves", Ensemble([pure], 2, labels="indices"))


def cases(t: Target) -> Iterator[Draft]:
    yield _case(t, "forest", Grower(t, 0, modes=_modes(t)).forest())
    yield from _branches(t)
    if t.op == _CLASSIFIER:
        yield _case(t, "string_labels", Grower(t, 1).forest(labels="strings", transform="SOFTMAX"), core=True)
        yield from _one_score(t)
    if t.is_lead or t.op == _BY_POSITIONS:  # the only one that computes in its input's type
        yield from _classification(t) if t.op == _CLASSIFIER else _regression(t)
    if t.version >= 3:
        yield from _categories(t)
    if t.is_lead and t.version >= 3:
        yield from _layouts(t)
        yield from _sizes(t)


@for_ranks(2, 2)
def drawing(d: Draw) -> Draft:
    t, has_nan = d.target, d.dtype.is_float and not d.given and d.chance(0.4)
    d.require(d.shape[1])
    x = d.x if d.given else choice([-2, -1, 0, 1, 2, *[np.nan] * has_nan], *d.shape)
    thresholds = [-1, 0, 1, 2, 0.5, -1.5]
    if d.given and d.given[1].is_exact and d.given[1].size:
        thresholds += d.dice.choices(d.given[1].floats.ravel().tolist(), k=6)
    transform = d.maybe("post_transform", *TRANSFORMS)
    aggregate = d.maybe("aggregate_function", *AGGREGATES)
    grower = Grower(
        t,
        d.between(0, 2**31),
        targets=d.between(1 + (t.op == _CLASSIFIER), 4),
        features=d.shape[1],
        modes=d.pick(_modes(t), [d.pick(*_modes(t))]),
        thresholds=thresholds,
        missing=d.pick((None,), (True, False)),
        weights=d.pick(_weights_for(transform, aggregate), (0.02, 0.3)),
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
    return _case(t, "", ensemble, x)
