"""What the sound variants of ai.onnx.ml share: attributes as arrays, post-transforms, and the choice of a label."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np

from faults.call import Call
from onnx_conform.values.tensors import Array

F32 = np.float32
Transform: TypeAlias = Callable[[Array], Array]
_TYPES_BY_SUFFIX = {"strings": object, "int64s": np.int64, "ints": np.int64, "floats": F32}
_TRANSFORMS_BY_CODE = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def tensor(c: Call, name: str) -> Any:
    return None if c[name] is None else c[name].to_tensor().to_numpy()


def floats(c: Call, name: str) -> Array:
    """A list of floats, or the tensor that stands in for it."""
    doubles = tensor(c, f"{name}_as_tensor")
    return np.array(c[name] or [], F32) if doubles is None else doubles


def typed_list(c: Call, stem: str) -> Any:
    """Whichever of an attribute's spellings is given, such as keys_floats or keys_tensor."""
    for suffix, dtype in _TYPES_BY_SUFFIX.items():
        if c[f"{stem}_{suffix}"] is not None:
            return np.array(c[f"{stem}_{suffix}"], dtype)
    return tensor(c, f"{stem}_tensor")


def rows_of(c: Call, dtype: Any = F32) -> Array:
    return np.atleast_2d(c.x).astype(dtype)


def softmax(scores: Array, counted: Any = True) -> Array:
    largest = np.max(scores, 1, keepdims=True, where=counted, initial=-np.inf)
    powers = np.where(counted, np.exp(scores - largest), 0)
    return powers / powers.sum(1, keepdims=True)


def probit(p: Array) -> Array:
    inside = (p > 0) & (p < 1)
    quantiles = np.vectorize(NormalDist().inv_cdf, otypes=[float])(np.where(inside, p, 0.5).astype(float))
    return np.select([inside, p == 0, p == 1], [quantiles, -np.inf, np.inf], np.nan).astype(p.dtype)


def probit_by_winitzki(p: Array) -> Array:
    """The closed form for the inverse of erf that onnxruntime and onnx.reference use."""
    centred, fitted = 2 * p - 1, 0.147
    log = np.log((1 - centred) * (1 + centred))
    middle = 2 / (np.pi * fitted) + log / 2
    return np.sign(centred) * np.sqrt(2 * (np.sqrt(middle * middle - log / fitted) - middle))


def logistic_by_symmetry(scores: Array) -> Array:
    upper = 1 / (1 + np.exp(-np.abs(scores)))
    return np.where(scores < 0, 1 - upper, upper)


TRANSFORMS: dict[str, Transform] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": softmax,
    "LOGISTIC": lambda scores: 1 / (1 + np.exp(-scores)),
    "SOFTMAX_ZERO": lambda scores: softmax(scores, scores != 0),
    "PROBIT": probit,
}
QUICK_TRANSFORMS = TRANSFORMS | {"LOGISTIC": logistic_by_symmetry, "PROBIT": probit_by_winitzki}


def transform_name(c: Call) -> str:
    given = c["post_transform"]
    return given if isinstance(given, str) else _TRANSFORMS_BY_CODE[given]


def top_label(c: Call, scores: Array) -> Array:
    return typed_list(c, "classlabels")[scores.argmax(1)]


def class_count(c: Call) -> int:
    return len(typed_list(c, "classlabels"))


def in_turn(terms: Array, start: Any = 0) -> Array:
    """Adds along the first axis, one term at a time."""
    total = np.zeros(terms.shape[1:], terms.dtype) + start
    for term in terms:
        total = total + term
    return total
