"""Faults in the linear models and the support vector machines."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from faults.call import Call
from faults.common import misreading
from faults.declare import fault
from faults.families.sound_ml_models import MODEL, coupled_by_iteration, pairs_of, votes_of
from faults.families.sound_ml_steps import TRANSFORMS, class_count, floats, top_label, typed_list
from onnx_conform.values.tensors import Array


def transposed_if_square(c: Call) -> list[float]:
    """The layout is guessed from the shape."""
    weights = floats(c, "coefficients").reshape(-1, c.x.shape[-1])
    return (weights.T if len(weights) == weights.shape[1] else weights).ravel().tolist()


def unshifted_softmax(scores: Array) -> Array:
    return np.exp(scores) / np.exp(scores).sum(1, keepdims=True)


def best_starts_at_zero(c: Call, scores: Array) -> Array:
    return top_label(c, np.maximum(scores, 0))


def tail_of_features_dropped(x: Array, weights: Array, start: Any = 0) -> Array:
    count = x.shape[1] if x.shape[1] < 16 else x.shape[1] // 16 * 16
    return x[:, :count] @ weights[:, :count].T + start


def pairs_by_second_class(c: Call, decisions: Array) -> Array:
    """(0,1) (0,2) (1,2) (0,3): the same order as the right one up to three classes."""
    pairs = pairs_of(c)
    misordered = sorted(pairs, key=lambda pair: pair[::-1])
    return votes_of(c, decisions[:, [misordered.index(pair) for pair in pairs]])


def summed_margins(c: Call, decisions: Array) -> Array:
    first, second = np.eye(class_count(c))[np.array(pairs_of(c)).T]
    return decisions @ (first - second)


def votes_kept(c: Call, decisions: Array) -> Array:
    votes = votes_of(c, decisions)
    c.state[str(votes.shape)] = total = votes + c.state.get(str(votes.shape), 0)
    return total


def evenly_split(c: Call) -> list[int]:
    return [len(part) for part in np.array_split(np.arange(sum(c["vectors_per_class"])), class_count(c))]


def uses(kernel_type: str) -> Any:
    return lambda c: c["kernel_type"] == kernel_type


for op in ("LinearRegressor", "LinearClassifier"):
    fault(f"ml-{op}-square-weights-transposed", op, misreading(MODEL, coefficients=transposed_if_square))
    fault(f"ml-{op}-softmax-unshifted", op, replace(MODEL, transforms=TRANSFORMS | {"SOFTMAX": unshifted_softmax}))
for op in ("LinearRegressor", "LinearClassifier", "SVMRegressor", "SVMClassifier"):
    fault(f"ml-{op}-tail-of-features-dropped", op, replace(MODEL, product=tail_of_features_dropped))
for op in ("LinearRegressor", "SVMRegressor"):
    fault(
        f"ml-{op}-one-target-not-transformed",
        op,
        misreading(MODEL, post_transform=lambda _: "NONE"),
        lambda c: (c["targets"] or 1) == 1,
    )
for op in ("SVMRegressor", "SVMClassifier"):
    fault(f"ml-{op}-power-by-logarithm", op, replace(MODEL, power=lambda x, degree: np.abs(x) ** degree), uses("POLY"))
    fault(f"ml-{op}-degree-at-most-3", op, replace(MODEL, power=lambda x, degree: x ** min(degree, 3)), uses("POLY"))
    fault(
        f"ml-{op}-linear-kernel-takes-gamma",
        op,
        misreading(MODEL, kernel_type=lambda _: "POLY", kernel_params=lambda c: [c["kernel_params"][0] or 1, 0, 1]),
        lambda c: c["kernel_type"] == "LINEAR" and c["kernel_params"],
    )

fault("ml-LinearClassifier-best-starts-at-zero", "LinearClassifier", replace(MODEL, label=best_starts_at_zero))
fault(
    "ml-LinearClassifier-multinomial-forces-softmax",
    "LinearClassifier",
    misreading(MODEL, post_transform=lambda _: "SOFTMAX"),
    lambda c: c["multi_class"],
)
fault(
    "ml-LinearClassifier-labels-sorted",
    "LinearClassifier",
    replace(MODEL, label=lambda c, scores: np.sort(typed_list(c, "classlabels"))[scores.argmax(1)]),
)
fault(
    "ml-SVMRegressor-one-class-before-rho",
    "SVMRegressor",
    misreading(MODEL, rho=lambda _: [0.0]),
    lambda c: c["one_class"],
)
fault("ml-SVMClassifier-pairs-by-second-class", "SVMClassifier", replace(MODEL, vote=pairs_by_second_class))
fault("ml-SVMClassifier-margins-for-votes", "SVMClassifier", replace(MODEL, vote=summed_margins))
fault("ml-SVMClassifier-votes-kept-between-runs", "SVMClassifier", replace(MODEL, vote=votes_kept))
fault(
    "ml-SVMClassifier-vectors-split-evenly",
    "SVMClassifier",
    misreading(MODEL, vectors_per_class=evenly_split),
    lambda c: c["vectors_per_class"],
)
fault(
    "ml-SVMClassifier-coupling-stops-after-one-round",
    "SVMClassifier",
    replace(MODEL, couple=partial(coupled_by_iteration, rounds=1)),
    lambda c: c["prob_a"],
)
fault(
    "ml-SVMClassifier-probabilities-averaged",
    "SVMClassifier",
    replace(MODEL, couple=lambda wins: wins.sum(1) / wins.sum()),
    lambda c: c["prob_a"],
)
