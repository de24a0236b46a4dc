"""LinearClassifier and LinearRegressor."""

from collections.abc import Iterator
from typing import Any

from onnx_conform.bounds import sums
from onnx_conform.bounds.rules import CARRIED
from onnx_conform.bounds.val import Val, concatenate
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Part, flags, presence
from onnx_conform.operators.inputs import Input, Random, signed, uniform, values
from onnx_conform.operators.ml.operands import (
    EXAMPLE_RANKS,
    as_float,
    class_labels,
    fitted,
    ml_operator,
    numbers,
    rows_of,
    strings_factor,
    weights_like,
)
from onnx_conform.operators.ml.scores import (
    TRANSFORM_FACTOR,
    TRANSFORMS,
    classified,
    labels_of,
    targets_factor,
    transformed,
)
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import pairwise


def _scores(node: Node, x: Val, count: int) -> Val:
    rows = as_float(rows_of(x))
    if count < 1 or len(node.coefficients or ()) != count * rows.shape[1]:
        raise ValueError(f"its coefficients are not {count} sets of {rows.shape[1]}")
    if node.intercepts and len(node.intercepts) != count:
        raise ValueError(f"it has {len(node.intercepts)} intercepts for {count} sets of coefficients")
    weights = weights_like(rows, node.coefficients, count, rows.shape[1])
    return sums.matmul(rows, weights.transpose(), weights_like(rows, node.intercepts) if node.intercepts else None)


def linear_regressor(node: Node, x: Val) -> Val:
    node.may_lack_batch = x.ndim == 1
    return transformed(node, _scores(node, x, node.targets), node.post_transform)


def linear_classifier(node: Node, x: Val) -> tuple[Val, Val]:
    labels = labels_of(node)
    node.convention = (
        "each class's coefficients are contiguous, and multi_class changes no score, as converters have it"
    )
    node.silent("what a classifier of one class gives", labels.size == 1)
    if not node.intercepts:
        node.disputed_output(1, "without intercepts, onnx's shape inference finds no classes")
        node.may_be_refused("onnx's shape inference counts the classes by their intercepts")
    if labels.size == 2 and len(node.coefficients) == x.shape[-1]:
        node.silent("how one score stands for two classes")
        score = _scores(node, x, 1)
        return classified(node, labels, concatenate([-score, score], 1))
    return classified(node, labels, _scores(node, x, labels.size))


def _fitted(seed: int, count: int, features: int, transform: str | None, has_intercepts: bool = True) -> dict[str, Any]:
    """On the inputs of `_examples`, the scores for PROBIT are between 0 and 1, and the others tell classes apart."""
    random, is_probit = Random(seed), transform == "PROBIT"
    most = 0.2 / features if is_probit else 1.2 / features**0.5
    return {
        "coefficients": numbers(random, count * features, most / 8, most, is_signed=not is_probit),
        "intercepts": numbers(random, count, 0.05, 0.2, is_signed=not is_probit) if has_intercepts else None,
        "post_transform": transform,
    }


def _examples(transform: str | None, *shape: int) -> Input:
    return uniform(0.6, 3, *shape) if transform == "PROBIT" else signed(0.6, 3, *shape)


def linear_regressor_cases(t: Target) -> Iterator[Draft]:
    yield Draft("three_targets", signed(1, 3, 5, 4), targets=3, **_fitted(0, 3, 4, None))
    yield Draft("square", signed(1, 3, 4, 4), targets=4, **_fitted(1, 4, 4, None))
    yield Draft("many_features", uniform(0.6, 3, 3, 67), targets=2, **_fitted(2, 2, 67, None))
    yield Draft("one_feature", signed(1, 3, 5, 1), targets=2, **_fitted(3, 2, 1, None))
    large: dict[str, Any] = _fitted(4, 3, 4, "SOFTMAX") | {"intercepts": [100, 101, 99.5]}
    yield Draft("softmax_of_large_scores", signed(1, 3, 5, 4), targets=3, **large)
    settings = pairwise(
        lambda s: s.targets == 3 or not str(s.transform).startswith("SOFTMAX"),
        transform=[None, *TRANSFORMS],
        targets=[None, 1, 3],
        intercepts=[True, False],
        vector=[False, True],
    )
    for seed, s in enumerate(settings if t.is_lead else ()):
        fitted = _fitted(seed, s.targets or 1, 4, s.transform, s.intercepts)
        yield Draft(s.name, _examples(s.transform, *[5] * (not s.vector), 4), targets=s.targets, **fitted)
    if t.is_lead:
        for transform in ("SOFTMAX", "SOFTMAX_ZERO"):
            yield Draft(f"{transform.lower()}_of_one", signed(1, 3, 5, 4), special=True, **_fitted(0, 1, 4, transform))
        zeros: dict[str, Any] = {"coefficients": [1, 0, 0, 1, 1, 1], "post_transform": "SOFTMAX_ZERO"}
        yield Draft("softmax_zero_on_zeros", values([[0, 1], [2, 0], [1, 2]]), targets=3, special=True, **zeros)


@for_ranks(1, 2)
def linear_regressor_drawing(d: Draw) -> Draft:
    targets, transform = d.maybe("targets", 1, 2, 3, 5), d.maybe("post_transform", *TRANSFORMS)
    fitted = _fitted(d.between(0, 2**31), targets or 1, d.shape[-1] or 1, transform, d.chance(0.7))
    return Draft("", d.x, targets=targets, **fitted)


def _classifier(
    name: str, shape: tuple[int, ...], classes: int, kind: str, transform: str | None, seed: int = 0, **more: Any
) -> Draft:
    attributes = _fitted(seed, classes, shape[-1], transform) | class_labels(classes, kind) | more
    return Draft(name, _examples(transform, *shape), outputs=2, **attributes)


def linear_classifier_cases(t: Target) -> Iterator[Draft]:
    yield _classifier("three_classes", (12, 4), 3, "ints", None)
    yield _classifier("string_labels", (12, 4), 4, "strings", "SOFTMAX", core=True)
    yield _classifier("two_classes", (12, 4), 2, "ints", "LOGISTIC", core=True)
    yield _classifier("many_features", (6, 67), 5, "indices", None)
    yield _classifier("all_scores_negative", (12, 4), 3, "ints", None, intercepts=[-9, -9.25, -8.75])
    yield _classifier("softmax_of_large_scores", (12, 4), 3, "ints", "SOFTMAX", intercepts=[100, 101, 99.5])
    if not t.is_lead:
        return
    settings = pairwise(
        transform=[None, *TRANSFORMS], labels=["ints", "strings"], multi_class=[None, 0, 1], vector=[False, True]
    )
    for seed, s in enumerate(settings):
        shape = (4,) if s.vector else (12, 4)
        yield _classifier(s.name, shape, 2 + seed % 3, s.labels, s.transform, seed, multi_class=s.multi_class)
    yield _classifier("without_intercepts", (12, 4), 3, "ints", None, intercepts=None, special=True)
    for transform in ("NONE", "LOGISTIC"):
        one_score = _fitted(0, 1, 4, transform) | class_labels(2, "ints")
        yield Draft(f"one_score_{transform.lower()}", signed(1, 3, 8, 4), outputs=2, special=True, **one_score)
    tied: dict[str, Any] = {"coefficients": [1, 0, 0, 1, 1, -1], "intercepts": [0, 0, 0], **class_labels(3, "ints")}
    yield Draft("tie", values([[2, 2], [3, 1], [1, 3]]), outputs=2, special=True, **tied)


@for_ranks(1, 2)
def linear_classifier_drawing(d: Draw) -> Draft:
    classes, transform = d.between(2, 6), d.maybe("post_transform", *TRANSFORMS)
    fitted = _fitted(d.between(0, 2**31), classes, d.shape[-1] or 1, transform)
    labels = class_labels(classes, d.pick("ints", "indices", "strings"))
    return Draft("", d.x, outputs=2, multi_class=d.maybe("multi_class", 0, 1), **fitted, **labels)


_LINEAR_CLASSIFIER_FACTORS: list[Part] = [
    EXAMPLE_RANKS,
    TRANSFORM_FACTOR,
    flags("multi_class"),
    strings_factor("classlabels_strings", "classlabels_ints"),
    fitted("coefficients", "intercepts"),
]


DECLARATIONS = [
    ml_operator(
        "LinearClassifier",
        linear_classifier,
        CARRIED,
        linear_classifier_cases,
        drawing=linear_classifier_drawing,
        factors=_LINEAR_CLASSIFIER_FACTORS,
        shared_axes="*batch _",
    ),
    ml_operator(
        "LinearRegressor",
        linear_regressor,
        CARRIED,
        linear_regressor_cases,
        drawing=linear_regressor_drawing,
        factors=[
            EXAMPLE_RANKS,
            TRANSFORM_FACTOR,
            targets_factor("targets"),
            presence("intercepts"),
            fitted("coefficients"),
        ],
        shared_axes="*batch _",
    ),
]
