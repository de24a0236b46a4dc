"""SVMClassifier and SVMRegressor. The text has no formula: the attributes are those of a libsvm model."""

from itertools import combinations

import numpy as np

from onnx_conform.bounds import formats, functions, sums
from onnx_conform.bounds.choices import either, rivals, unknown_where
from onnx_conform.bounds.rules import CARRIED
from onnx_conform.bounds.val import Val, concatenate
from onnx_conform.operators.declare import Operator
from onnx_conform.operators.ml import svm_cases
from onnx_conform.operators.ml.operands import as_float, rows_of, weights_like
from onnx_conform.operators.ml.scores import classified, labels_of, transformed
from onnx_conform.operators.node import Node, within_limit
from onnx_conform.values.tensors import Array

_CONVENTION = "as libsvm defines it, with rho added, as converters store it"
_LIBSVM_STOPS_AT = 0.005  # over the number of classes: the residual of its iteration for probabilities
_LIBSVM_ROUNDS = 100
_LEAST_PROBABILITY = 1e-7


def _kernel(node: Node, rows: Val, count: int) -> Val:
    """Of each example with each support vector."""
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
    """For each pair of classes; positive for the first. A vector has a coefficient against each class but its own."""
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
    """Where libsvm stops. Each step makes one element of Q p equal to p Q p, and scales the sum back to 1."""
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


DECLARATIONS = [
    Operator("SVMClassifier", svm_classifier, CARRIED, svm_cases.classifier, drawing=svm_cases.classifier_drawing),
    Operator("SVMRegressor", svm_regressor, CARRIED, svm_cases.regressor, drawing=svm_cases.regressor_drawing),
]
