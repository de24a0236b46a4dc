"""Which cases each tree operator gets, and how the fuzzer draws one. They share all that their encodings allow."""

from collections.abc import Iterator
from typing import get_args

import numpy as np

from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.inputs import choice
from onnx_conform.operators.ml.scores import TRANSFORMS
from onnx_conform.operators.ml.trees.encoding import AGGREGATES, Order
from onnx_conform.operators.ml.trees.growing import BY_POSITIONS, CLASSIFIER, Grower, case_of, modes_of, weights_for
from onnx_conform.operators.ml.trees.path_cases import branches, categories, layouts
from onnx_conform.operators.ml.trees.score_cases import classification, combined, one_score, regression, sizes
from onnx_conform.values import dtypes


def declared(t: Target) -> Iterator[Draft]:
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
