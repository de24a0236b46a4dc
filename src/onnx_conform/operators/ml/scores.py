"""From a model's raw scores to its outputs: the post-transforms, and the top class."""

from statistics import NormalDist

import numpy as np

from onnx_conform.bounds import functions
from onnx_conform.bounds.choices import rivals, unknown_where
from onnx_conform.bounds.softmax import softmax
from onnx_conform.bounds.val import Val, computed
from onnx_conform.operators.factors import Factor, classes, one_of
from onnx_conform.operators.ml.operands import listed, only_one_of
from onnx_conform.operators.node import Node
from onnx_conform.values.tensors import Array

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # as TreeEnsemble numbers them
_ZERO_BELOW = 2e-7  # implementations of SOFTMAX_ZERO take up to 1e-7 for zero
# onnx's own evaluator uses Winitzki's formula, which is up to 0.2% off, and loses half its digits near p = 1/2.
_PROBIT_SHARE, _PROBIT_FLOOR = 2.5e-3, 2e-3
_quantile = np.vectorize(NormalDist().inv_cdf, otypes=[float])


def transformed(node: Node, scores: Val, transform: str, output: int = 0) -> Val:
    """`scores` has a row for each example, and is that output of the node."""
    if transform not in TRANSFORMS:
        raise ValueError(f"there is no post_transform {transform!r}")
    if transform == "NONE" or not scores.size:
        return scores
    if transform == "LOGISTIC":
        return functions.sigmoid(scores)
    if transform == "PROBIT":
        return _probit(node, scores, output)
    node.silent_at(f"what {transform} does to a single score", scores.shape[1] == 1, output)
    return softmax(scores, 1) if transform == "SOFTMAX" else _softmax_of_the_others(node, scores, output)


def _softmax_of_the_others(node: Node, scores: Val, output: int) -> Val:
    """Only implementations say that a score of zero stays zero."""
    may_be_zero = (scores.low <= _ZERO_BELOW) & (scores.high >= -_ZERO_BELOW)
    node.silent_at("what SOFTMAX_ZERO does with a score of zero", may_be_zero.any(1, keepdims=True), output)
    is_left_out = (scores.floats == 0) & scores.floats.any(1, keepdims=True)
    return softmax(scores + Val.of(scores.dtype, np.where(is_left_out, -np.inf, 0)), 1)


def _probit(node: Node, p: Val, output: int) -> Val:
    """A backend works from 2p - 1, which rounds p by up to a step of 1."""
    step = 2.0 ** -min(p.dtype.precision - 1, 23)
    low, high = p.low - step, p.high + step
    is_inside = (low > 0) & (high < 1)
    node.silent_at("what PROBIT gives unless a score is between 0 and 1", ~is_inside & ~p.unknown, output)
    least, centre, most = (_quantile(np.where(is_inside, each, 0.5)) for each in (low, p.floats, high))
    error = np.maximum(most - centre, centre - least) + _PROBIT_SHARE * np.maximum(-least, most) + _PROBIT_FLOOR
    return unknown_where(~is_inside, computed(p.dtype, centre, error, ulps=4))


def labels_of(node: Node, ints: str = "classlabels_ints") -> Val:
    labels = listed(only_one_of(node, ints, "classlabels_strings")[1])
    if not labels.size:
        raise ValueError("it has no class labels")
    return labels


def top_class(node: Node, *rankings: Val) -> Array:
    """The first ranking decides. A backend may go by any, such as the scores before or after their transform."""
    contenders = np.logical_or.reduce([rivals(each, 1) for each in rankings])
    node.silent_at("which class wins where scores tie, or all but tie", contenders.sum(1) > 1, output=0)
    return np.asarray(np.argmax(rankings[0].floats, 1))


def classified(node: Node, labels: Val, raw: Val) -> tuple[Val, Val]:
    """SOFTMAX and LOGISTIC keep the order of the scores, but may round two to the same."""
    scores = transformed(node, raw, node.post_transform, output=1)
    if node.post_transform == "SOFTMAX_ZERO":
        top_is_zero = (rivals(raw, 1) & (raw.low <= _ZERO_BELOW) & (raw.high >= -_ZERO_BELOW)).any(1)
        node.silent_at("whether a score of zero can win under SOFTMAX_ZERO", top_is_zero, output=0)
        return labels[top_class(node, raw)], scores
    return labels[top_class(node, raw, scores)], scores


TRANSFORM_FACTOR = one_of("post_transform", *TRANSFORMS)


def targets_factor(name: str) -> Factor:
    return classes(name, ("one", "several"), lambda count: "one" if count == 1 else count and "several")
