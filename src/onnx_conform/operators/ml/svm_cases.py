"""Cases of SVMClassifier and SVMRegressor."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnx_conform.operators.covering import covering
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.inputs import Input, Random, signed, values
from onnx_conform.operators.ml.fitted import class_labels, numbers
from onnx_conform.operators.ml.scores import TRANSFORMS
from onnx_conform.values.tensors import Array

_PARAMETERS = {"RBF": [0.15, 0, 0], "LINEAR": [0, 0, 0], "POLY": [0.2, 0.75, 3], "SIGMOID": [0.2, -0.3, 0]}
_FEATURES = 4


def _kernel(kernel: str | None) -> dict[str, Any]:
    return {"kernel_type": kernel, "kernel_params": _PARAMETERS[kernel or "LINEAR"]}


def _regressor(seed: int, kernel: str | None, count: int = 5, features: int = _FEATURES) -> dict[str, Any]:
    random = Random(seed)
    return _kernel(kernel) | {
        "n_supports": count,
        "support_vectors": numbers(random, count * features, 0.2, 3 / features**0.5, is_signed=True),
        "coefficients": numbers(random, count, 0.3, 1, is_signed=True),
        "rho": numbers(random, 1, 0.05, 0.15, is_signed=True),
    }


def regressor(t: Target) -> Iterator[Draft]:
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
    return _kernel(kernel) | {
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


def classifier(t: Target) -> Iterator[Draft]:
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
