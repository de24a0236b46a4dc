"""SVMClassifier and SVMRegressor. The text has no formula: the attributes are those of a libsvm model."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from onnx_conform.bounds import formats, functions, sums
from onnx_conform.bounds.choices import either, rivals, unknown_where
from onnx_conform.bounds.rules import CARRIED
from onnx_conform.bounds.val import Val, concatenate
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Part, flags, one_of, whether
from onnx_conform.operators.inputs import Input, Random, signed, values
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
from onnx_conform.operators.ml.scores import TRANSFORM_FACTOR, TRANSFORMS, classified, labels_of, transformed
from onnx_conform.operators.node import Node, within_limit
from onnx_conform.operators.pairwise import covering
from onnx_conform.values.tensors import Array

_CONVENTION = "as libsvm defines it, with rho added, as converters store it"
_LIBSVM_STOPS_AT = 0.005  # over the number of classes: the residual of its iteration for probabilities
_LIBSVM_ROUNDS = 100
_LEAST_PROBABILITY = 1e-7


def _kernel(node: Node, rows: Val, count: int) -> Val:
    """The kernel function of each example with each support vector."""
    if len(node.support_vectors or ()) != count * rows.shape[1]:
        raise ValueError(f"its support vectors are not {count} of {rows.shape[1]} features")
    within_limit(count * rows.shape[0])
    vectors = weights_like(rows, node.support_vectors, count, rows.shape[1])
    if node.kernel_params is None:
        node.silent("what absent kernel_params stand for", node.kernel_type != "LINEAR")
        node.may_be_refused("kernel_params has three elements, even where they are unused")
    gamma, coef0, degree = node.kernel_params or (0, 0, 0)
    products = sums.matmul(rows, vectors.transpose())
    match node.kernel_type:
        case "LINEAR":
            return products
        case "POLY":
            node.silent("what a degree other than a whole number does", degree % 1 or degree < 0)
            return functions.power(products * gamma + coef0, Val.of(rows.dtype, int(degree)))
        case "SIGMOID":
            return functions.tanh(products * gamma + coef0)
        case "RBF":  # a backend may expand the square so, which errs the most
            squares = sums.total(rows * rows, 1, keep=True) + sums.total(vectors * vectors, 1)
            return functions.exp((squares - products * 2) * -gamma)
    raise ValueError(f"there is no kernel_type {node.kernel_type!r}")


def _without_vectors(node: Node, rows: Val, count: int) -> Val:
    node.silent("what a model without support vectors computes")
    weights = weights_like(rows, node.coefficients, count, rows.shape[1])
    return sums.matmul(rows, weights.transpose(), weights_like(rows, node.rho[:1]))


def svm_regressor(node: Node, x: Val) -> Val:
    rows, node.convention = as_float(rows_of(x)), _CONVENTION
    if len(node.rho or ()) != 1:
        raise ValueError("it needs one rho")
    if node.n_supports:
        weights = weights_like(rows, node.coefficients, node.n_supports, 1)
        y = sums.matmul(_kernel(node, rows, node.n_supports), weights, weights_like(rows, node.rho))
    else:
        y = _without_vectors(node, rows, 1)
    node.may_lack_batch = x.ndim == 1
    if node.one_class:
        node.silent("whether a one-class verdict is transformed", node.post_transform != "NONE")
        return either(y.floats > 0, (y.low <= 0) & (y.high >= 0), Val.of(y.dtype, np.ones(y.shape)), -1)
    return transformed(node, y, node.post_transform)


def svm_classifier(node: Node, x: Val) -> tuple[Val, Val]:
    """A vector is a batch of one, as the text says of LinearClassifier."""
    rows, labels, node.convention = as_float(rows_of(x)), labels_of(node), _CONVENTION
    if not sum(node.vectors_per_class or ()):
        return classified(node, labels, _without_vectors(node, rows, labels.size))
    decisions = _decisions(node, rows, labels.size)
    winners = _by_votes(node, decisions, labels.size)
    if node.prob_a or node.prob_b:
        scores = _probabilities(node, decisions, labels.size)
        may_differ = (rivals(scores, 1) & (np.arange(labels.size) != winners[:, None])).any(1)
        node.silent_at("whether the votes or the probabilities choose the class", may_differ, output=0)
    elif labels.size == 2:
        node.silent_at("how one decision stands for two classes", True, output=1)
        scores = concatenate([-decisions, decisions], 1)
    else:
        scores = decisions
        if labels.size > 3:
            node.disputed_output(1, "it gives a score for each class, but converters expect one for each pair")
    return labels[winners], transformed(node, scores, node.post_transform, output=1)


def _pairs(classes: int) -> tuple[Array, Array]:
    first, second = np.array(list(combinations(range(classes), 2))).T
    return first, second


def _decisions(node: Node, rows: Val, classes: int) -> Val:
    """A score for each pair of classes, positive for the first. A vector has a coefficient against each other class."""
    if classes < 2 or len(node.vectors_per_class) != classes or len(node.rho or ()) != classes * (classes - 1) // 2:
        raise ValueError(f"its vectors_per_class or rho do not fit {classes} classes")
    count = within_limit(sum(node.vectors_per_class) * len(node.rho)) // len(node.rho)
    owners, coefficients = np.repeat(range(classes), node.vectors_per_class), np.reshape(node.coefficients, (-1, count))
    if len(coefficients) != classes - 1:
        raise ValueError(f"its coefficients are not {classes - 1} for each of {count} vectors")
    by_pair = [coefficients[b - 1] * (owners == a) + coefficients[a] * (owners == b) for a, b in zip(*_pairs(classes))]
    weights = weights_like(rows, by_pair).transpose()
    return sums.matmul(_kernel(node, rows, count), weights, weights_like(rows, node.rho))


def _by_votes(node: Node, decisions: Val, classes: int) -> Array:
    first, second = (np.eye(classes)[each] for each in _pairs(classes))
    votes = (decisions.floats > 0) @ first + (decisions.floats <= 0) @ second
    fewest = (decisions.low > 0) @ first + (decisions.high < 0) @ second
    most = (decisions.high >= 0) @ first + (decisions.low <= 0) @ second
    may_win = most >= fewest.max(1, keepdims=True)
    node.silent_at("which class wins where votes tie", may_win.sum(1) > 1, output=0)
    return np.asarray(np.argmax(votes, 1))


def _probabilities(node: Node, decisions: Val, classes: int) -> Val:
    """Platt's sigmoid for each pair, and then the second method of Wu, Lin and Weng (2004).

    That finds the p with sum 1 at which Q p is constant. libsvm iterates until the residual is small, and the inverse
    of the system turns that residual into a bound.
    """
    if not len(node.prob_a or ()) == len(node.prob_b or ()) == decisions.shape[1]:
        raise ValueError("prob_a and prob_b need a value for each pair of classes")
    odds = functions.sigmoid(-(decisions * weights_like(decisions, node.prob_a) + weights_like(decisions, node.prob_b)))
    (first, second), beats = _pairs(classes), np.zeros((odds.shape[0], classes, classes))
    beats[:, first, second] = np.clip(np.nan_to_num(odds.floats), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    beats[:, second, first] = 1 - beats[:, first, second]
    q = np.eye(classes) * (beats**2).sum(1, keepdims=True) - beats * beats.transpose(0, 2, 1)
    system = np.pad(q, ((0, 0), (0, 1), (0, 1)), constant_values=1)
    system[:, -1, -1] = 0
    inverse = np.linalg.inv(system)[:, :-1]
    carried = odds.spread.max(1, keepdims=True) + 8 * formats.unit_roundoff(odds.dtype)
    residual = _LIBSVM_STOPS_AT / classes + 3 * classes * carried
    exact, reach = inverse[..., -1], np.abs(inverse[..., :-1]).sum(2) * residual
    p = _iterated(q)
    error = np.abs(p - exact) + reach
    return unknown_where(odds.unknown.any(1, keepdims=True), Val(odds.dtype, p, error, (exact - reach, exact + reach)))


def _iterated(q: Array) -> Array:
    """The point where libsvm stops. Each step makes one element of Q p equal to p Q p, and scales the sum back to 1."""
    classes = q.shape[1]
    p = np.full(q.shape[:2], 1 / classes)

    def excess() -> Array:
        qp = np.einsum("nij,nj->ni", q, p)
        return np.asarray(qp - (p * qp).sum(1, keepdims=True))

    for _ in range(max(_LIBSVM_ROUNDS, classes)):
        goes_on = np.abs(excess()).max(1) >= _LIBSVM_STOPS_AT / classes
        if not goes_on.any():
            break
        for at in range(classes):
            p[:, at] -= goes_on * excess()[:, at] / q[:, at, at]
            p /= p.sum(1, keepdims=True)
    return p


_PARAMETERS = {"RBF": [0.15, 0, 0], "LINEAR": [0, 0, 0], "POLY": [0.2, 0.75, 3], "SIGMOID": [0.2, -0.3, 0]}
_FEATURES = 4


def _kernel_attributes(kernel: str | None) -> dict[str, Any]:
    return {"kernel_type": kernel, "kernel_params": _PARAMETERS[kernel or "LINEAR"]}


def _regressor(seed: int, kernel: str | None, count: int = 5, features: int = _FEATURES) -> dict[str, Any]:
    random = Random(seed)
    return _kernel_attributes(kernel) | {
        "n_supports": count,
        "support_vectors": numbers(random, count * features, 0.2, 3 / features**0.5, is_signed=True),
        "coefficients": numbers(random, count, 0.3, 1, is_signed=True),
        "rho": numbers(random, 1, 0.05, 0.15, is_signed=True),
    }


def regressor_cases(t: Target) -> Iterator[Draft]:
    def case(name: str, kernel: str | None, shape: Sequence[int] = (8, _FEATURES), **changed: Any) -> Draft:
        fitted = _regressor(len(name), kernel, changed.get("n_supports") or 5, shape[-1])
        return Draft(name, signed(0.2, 2, *shape), **fitted | changed)

    for kernel in _PARAMETERS:
        yield case(kernel.lower(), kernel)
    if not t.is_lead:
        return
    for degree in (0, 1, 2, 4, 5):
        yield case(f"poly_degree_{degree}", "POLY", kernel_params=[0.2, -0.25, degree])
    yield case("unused_parameters_linear", "LINEAR", kernel_params=[0.3, 2, 3])
    yield case("unused_parameters_rbf", "RBF", kernel_params=[0.15, 2, 3])
    yield case("many_vectors", "RBF", (3, 19), n_supports=37, kernel_params=[0.03, 0, 0])
    yield case("as_many_vectors_as_features", "POLY", (5, 5))
    inside_by_rho: dict[str, Any] = {"coefficients": [1, 0.5, 0.75, 0.25, 1], "rho": [-1.2]}
    yield case("one_class_as_fitted", "RBF", (24, _FEATURES), one_class=1, **inside_by_rho)
    yield case("without_parameters", "LINEAR", kernel_params=None)
    yield case("without_vectors", None, (8, 5), n_supports=None, support_vectors=None, special=True)
    yield case("default_kernel", None)
    for s in covering(t, _softmax_of_one, _transformed_verdict):
        is_open = _softmax_of_one(s.post_transform) or _transformed_verdict(s.post_transform, s.one_class)
        settings = {"post_transform": s.post_transform, "one_class": s.one_class, "special": is_open}
        if s.post_transform == "PROBIT":
            settings |= {"coefficients": [0.02, -0.01, 0.015, 0.01, -0.02], "rho": [0.7]}
        yield case(s.name, s.kernel_type, (12, _FEATURES)[-s.rank :], **settings)


def _softmax_of_one(post_transform: str) -> bool:
    return post_transform.startswith("SOFTMAX")


def _transformed_verdict(post_transform: str, one_class: int) -> bool:
    return bool(one_class) and post_transform != "NONE"


def _probit_of_decisions(post_transform: str, prob_a: bool) -> bool:
    return post_transform == "PROBIT" and not prob_a


@for_ranks(1, 2)
def regressor_drawing(d: Draw) -> Draft:
    fitted = _regressor(d.between(0, 2**31), d.maybe("kernel_type", *_PARAMETERS), d.size(), d.shape[-1] or 1)
    return Draft("", d.x, one_class=d.maybe("one_class", 0, 0, 1), **fitted)


_KERNEL_FACTOR = one_of("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
_LIBSVM = ("coefficients", "kernel_params", "rho", "support_vectors")


def _centres(classes: int, features: int) -> Array:
    """Where each class's vectors and examples gather, so that every class wins some, as in a fitted model."""
    return 2 * np.eye(classes, features)


def _classifier(
    seed: int, kernel: str | None, counts: Sequence[int], has_probabilities: bool = False, features: int = _FEATURES
) -> dict[str, Any]:
    random, classes = Random(seed), len(counts)
    owners, pairs = np.repeat(range(classes), counts), classes * (classes - 1) // 2
    vectors = _centres(classes, features)[owners] + random.uniform(-0.4, 0.4, (len(owners), features))
    signs = np.where(np.arange(classes - 1)[:, None] >= owners, 1, -1)
    coefficients = signs * random.uniform(0.6, 1, signs.shape) / np.array(counts)[owners]
    return _kernel_attributes(kernel) | {
        "vectors_per_class": list(counts),
        "support_vectors": vectors.ravel().round(3).tolist(),
        "coefficients": coefficients.ravel().round(3).tolist(),
        "rho": numbers(random, pairs, 0.03, 0.1, is_signed=True),
        "prob_a": numbers(random, pairs, -1.5, -0.7) if has_probabilities else None,
        "prob_b": numbers(random, pairs, 0.08, 0.16, is_signed=True) if has_probabilities else None,
    }


def _examples(classes: int) -> Input:
    centres = np.tile(_centres(classes, _FEATURES), (3, 1))
    return Input(lambda random, dtype: (centres + random.uniform(-0.7, 0.7, centres.shape)).round(3 * dtype.is_float))


def classifier_cases(t: Target) -> Iterator[Draft]:
    def case(
        name: str, kernel: str | None, counts: Sequence[int], labels: str = "ints", proba: bool = False, **more: Any
    ) -> Draft:
        attributes = _classifier(len(name), kernel, counts, proba) | class_labels(len(counts), labels) | more
        return Draft(name, _examples(len(counts)), outputs=2, **attributes)

    for kernel in _PARAMETERS:
        yield case(kernel.lower(), kernel, (2, 3, 1))
    yield case("probabilities", "RBF", (2, 3, 1), "strings", proba=True)
    if not t.is_lead:
        return
    for labels in ("ints", "strings", "indices"):
        yield case(f"two_classes_{labels}", "RBF", (2, 3), labels, special=True)
        yield case(f"two_classes_{labels}_probabilities", "RBF", (2, 3), labels, proba=True)
    positive: dict[str, Any] = {
        "coefficients": [0.5, 0.25],
        "support_vectors": [1, -1, 0, 0, 2, -2, 0, 0],
        "special": True,
    }
    yield case("two_classes_positive_coefficients", "LINEAR", (1, 1), **positive)
    yield case("four_classes", "RBF", (2, 1, 3, 2), special=True)
    yield case("four_classes_probabilities", "RBF", (2, 1, 3, 2), proba=True)
    yield case("poly_degree_2", "POLY", (2, 3, 1), kernel_params=[0.3, 0.5, 2])
    yield case("poly_degree_5", "POLY", (2, 3, 1), kernel_params=[0.3, -0.6, 5])
    yield case("unused_parameters_linear", "LINEAR", (2, 3, 1), kernel_params=[0.3, 2, 3])
    yield case("two_narrow_wins_beat_a_wide_one", "RBF", (2, 3, 1), rho=[1.5, 1.5, 9])
    first, second = (values(_centres(3, _FEATURES)[rows]) for rows in ([0, 1, 2], [2, 0, 1]))
    fitted = _classifier(0, "RBF", (2, 3, 1)) | class_labels(3, "ints")
    yield Draft("other_classes", first, outputs=2, **fitted).then(first).then(second)
    yield case("many_vectors", "RBF", (17, 9, 33))
    yield case("default_kernel", None, (2, 3, 1))
    for s in covering(t, _probit_of_decisions):
        fitted = _classifier(len(s.name), s.kernel_type, (2, 3, 1), s.prob_a)
        fitted |= class_labels(3, "strings" if s.classlabels_strings else "ints")
        x = _examples(3) if s.rank == 2 else _examples(3).changed(lambda rows: rows[1])
        is_open = _probit_of_decisions(s.post_transform, s.prob_a)
        yield Draft(s.name, x, outputs=2, special=is_open, post_transform=s.post_transform, **fitted)
    weights = _centres(3, _FEATURES).ravel().tolist()
    yield case(
        "without_vectors",
        None,
        (1, 1, 1),
        vectors_per_class=None,
        support_vectors=None,
        coefficients=weights,
        special=True,
    )


@for_ranks(2, 2)
def classifier_drawing(d: Draw) -> Draft:
    has_probabilities = d.chance(0.5)
    counts = [d.size() for _ in range(d.between(2, 5) if has_probabilities else 3)]
    kernel, transform = d.maybe("kernel_type", *_PARAMETERS), d.maybe("post_transform", *TRANSFORMS)
    fitted = _classifier(d.between(0, 2**31), kernel, counts, has_probabilities, d.shape[1] or 1)
    labels = class_labels(len(counts), d.pick("ints", "indices", "strings"))
    return Draft("", d.x, outputs=2, post_transform=transform, **fitted, **labels)


_SVM_CLASSIFIER_FACTORS: list[Part] = [
    EXAMPLE_RANKS,
    _KERNEL_FACTOR,
    TRANSFORM_FACTOR,
    strings_factor("classlabels_strings", "classlabels_ints"),
    whether("prob_a", lambda sample: sample.has("prob_a"), "prob_b"),
    fitted(*_LIBSVM, "vectors_per_class"),
]


DECLARATIONS = [
    ml_operator(
        "SVMClassifier",
        svm_classifier,
        CARRIED,
        classifier_cases,
        drawing=classifier_drawing,
        factors=_SVM_CLASSIFIER_FACTORS,
        shared_axes="*batch _",
    ),
    ml_operator(
        "SVMRegressor",
        svm_regressor,
        CARRIED,
        regressor_cases,
        drawing=regressor_drawing,
        factors=[EXAMPLE_RANKS, _KERNEL_FACTOR, TRANSFORM_FACTOR, flags("one_class"), fitted(*_LIBSVM, "n_supports")],
        shared_axes="*batch _",
    ),
]
