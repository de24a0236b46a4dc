"""Linear models and support vector machines in float32, as steps that a variant or a fault can replace."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_ml_steps import (
    F32,
    QUICK_TRANSFORMS,
    TRANSFORMS,
    Transform,
    class_count,
    floats,
    in_turn,
    rows_of,
    top_label,
    transform_name,
)
from onnx_conform.values.tensors import Array

MODELS = "LinearRegressor LinearClassifier SVMRegressor SVMClassifier"


def by_matrix_product(x: Array, weights: Array, start: Any = 0) -> Array:
    return x @ weights.T + start


def backwards_from_the_start(x: Array, weights: Array, start: Any = 0) -> Array:
    return in_turn((x.T[:, :, None] * weights.T[:, None, :])[::-1], start)


def distances_by_differences(x: Array, vectors: Array) -> Array:
    return np.square(x[:, None] - vectors).sum(2)


def distances_by_expansion(x: Array, vectors: Array) -> Array:
    return np.square(x).sum(1, keepdims=True) + np.square(vectors).sum(1) - 2 * x @ vectors.T


def pairs_of(c: Call) -> list[tuple[int, int]]:
    return list(combinations(range(class_count(c)), 2))


def votes_of(c: Call, decisions: Array) -> Array:
    winners = np.where(decisions > 0, *np.array(pairs_of(c)).T)
    return (winners[:, :, None] == np.arange(class_count(c))).sum(1)


def _coupling_matrix(wins: Array) -> Array:
    """Wu, Lin and Weng's second method looks for the p of sum 1 that minimises p'Qp. This is Q."""
    return np.diag(np.square(wins).sum(0)) - wins * wins.T


def coupled_by_solving(wins: Array) -> Array:
    ones = np.ones((len(wins), 1))
    system = np.block([[_coupling_matrix(wins), ones], [ones.T, np.zeros((1, 1))]])
    return np.linalg.solve(system, np.eye(len(system))[-1])[:-1]


def coupled_by_iteration(wins: Array, rounds: int = 100) -> Array:
    """With libsvm's rule for when to stop."""
    count, matrix = len(wins), _coupling_matrix(wins)
    p = np.full(count, 1 / count, F32)
    for _ in range(rounds):
        if np.abs(matrix @ p - p @ matrix @ p).max() < 0.005 / count:
            break
        for index in range(count):
            p[index] += (p @ matrix @ p - matrix[index] @ p) / matrix[index, index]
            p /= p.sum()
    return p


@dataclass(frozen=True)
class Model:
    transforms: dict[str, Transform]
    product: Callable[..., Array] = by_matrix_product
    distances: Callable[[Array, Array], Array] = distances_by_differences
    power: Callable[[Array, Any], Array] = np.power
    vote: Callable[[Call, Array], Array] = votes_of
    couple: Callable[[Array], Array] = coupled_by_iteration
    label: Callable[[Call, Array], Array] = top_label

    def __call__(self, c: Call) -> Any:
        scores = self._by_vectors(c) if c["support_vectors"] else self._linear(c)
        if c["one_class"]:
            scores = np.where(scores > 0, F32(1), F32(-1))
        transform = self.transforms[transform_name(c)]
        if c.op.endswith("Regressor"):
            return transform(scores)
        votes = self.vote(c, scores) if c["support_vectors"] else None
        if votes is not None and c["prob_a"]:
            scores = self._probabilities(c, scores)
        elif scores.shape[1] == 1 and class_count(c) == 2:
            scores = np.hstack([-scores, scores])
        return self.label(c, scores if votes is None else votes), transform(scores)

    def _linear(self, c: Call) -> Array:
        x, start = rows_of(c), np.array(c["intercepts"] or c["rho"] or 0, F32)
        return self.product(x, floats(c, "coefficients").reshape(-1, x.shape[1]), start)

    def _by_vectors(self, c: Call) -> Array:
        kernels = self._kernels(c)
        weights = floats(c, "coefficients").reshape(-1, kernels.shape[1])
        if c.op == "SVMClassifier":
            owners = np.repeat(np.arange(class_count(c)), c["vectors_per_class"])
            weights = np.array([weights[j - 1] * (owners == i) + weights[i] * (owners == j) for i, j in pairs_of(c)])
        return self.product(kernels, weights, floats(c, "rho"))

    def _kernels(self, c: Call) -> Array:
        x = rows_of(c)
        vectors = floats(c, "support_vectors").reshape(-1, x.shape[1])
        gamma, constant, degree = np.array(c["kernel_params"] or [0, 0, 0], F32)
        if c["kernel_type"] == "RBF":
            return np.exp(-gamma * self.distances(x, vectors))
        products = self.product(x, vectors)
        if c["kernel_type"] == "LINEAR":
            return products
        inner = gamma * products + constant
        return self.power(inner, degree) if c["kernel_type"] == "POLY" else np.tanh(inner)

    def _probabilities(self, c: Call, decisions: Array) -> Array:
        count, (first, second) = class_count(c), np.array(pairs_of(c)).T
        chances = np.clip(1 / (1 + np.exp(decisions * floats(c, "prob_a") + floats(c, "prob_b"))), 1e-7, 1 - 1e-7)
        wins = np.zeros((len(decisions), count, count), F32)
        wins[:, first, second], wins[:, second, first] = chances, 1 - chances
        return np.array([self.couple(each) for each in wins], F32).reshape(-1, count)


MODEL = Model(TRANSFORMS)
sound("ml-models-as-libsvm", MODELS, MODEL)
sound(
    "ml-models-backwards-and-expanded",
    MODELS,
    Model(QUICK_TRANSFORMS, backwards_from_the_start, distances_by_expansion, couple=coupled_by_solving),
)
