"""Faults in the operators of ai.onnx.ml that prepare features."""

from functools import partial
from typing import Any

import numpy as np

from faults.call import Call
from faults.common import misreading, typed
from faults.declare import Condition, Kernel, fault
from faults.families.sound_ml_features import (
    as_keys,
    binarized,
    cast_map,
    concatenated,
    extracted,
    imputed,
    looked_up,
    norm_of,
    normalized,
    one_hot,
    scaled,
    table_of,
    vectorized,
    zipped,
)
from faults.families.sound_ml_steps import F32, typed_list
from onnx_conform.values.tensors import Array


def feature_fault(op: str, name: str, kernel: Kernel, when: Condition = lambda _: True) -> None:
    fault(f"ml-{op}-{name}", op, kernel, when)


def run_copied_whole(c: Call) -> Array:
    """Indices whose ends are as far apart as those of a slice are taken for one."""
    indices = c.y.ravel()
    is_run = indices.size and indices[-1] - indices[0] == indices.size - 1
    return extracted(c.with_input(1, np.arange(indices[0], indices[-1] + 1)) if is_run else c)


def stale_entries(c: Call) -> Array:
    c.state["entries"] = c.state.get("entries", {}) | c.inputs[0]
    return vectorized(c.with_input(0, c.state["entries"]))


def first_key_wins(c: Call) -> tuple[Array, Array]:
    keys, values = table_of(c)
    return keys[::-1], values[::-1]


def keyed_by(change: Any) -> Kernel:
    return partial(looked_up, keyed=lambda c, x: [change(key) for key in as_keys(c, x)])


def negative_indices_wrap(c: Call) -> Array:
    return looked_up(c.with_input(0, np.where(c.x < 0, c.x + len(c["classes_strings"]), c.x)))


def has_texts(c: Call) -> bool:
    return c.x.dtype.kind == "O"


feature_fault("ArrayFeatureExtractor", "run-copied-whole", run_copied_whole)
feature_fault(
    "ArrayFeatureExtractor",
    "indices-kept",
    lambda c: extracted(c.with_input(1, c.state.setdefault(str(c.x.shape), c.y))),
)
feature_fault("Binarizer", "nan-is-one", lambda c: (~(c.x <= F32(c["threshold"]))).astype(c.x.dtype))
feature_fault(
    "Binarizer",
    "threshold-as-integer",
    misreading(binarized, threshold=lambda c: np.trunc(c["threshold"])),
    typed("i32 i64"),
)
feature_fault(
    "Binarizer", "in-float32", lambda c: binarized(c.with_input(0, c.x.astype(F32))).astype(float), typed("f64")
)
feature_fault("CastMap", "keys-ordered-as-text", partial(cast_map, order=partial(sorted, key=str)))
feature_fault("CastMap", "keys-as-they-come", partial(cast_map, order=list))
feature_fault("DictVectorizer", "stale-entries", stale_entries)
feature_fault(
    "DictVectorizer",
    "vocabulary-sorted",
    misreading(vectorized, int64_vocabulary=lambda c: sorted(c["int64_vocabulary"])),
    lambda c: c["int64_vocabulary"],
)
feature_fault(
    "FeatureVectorizer",
    "integers-through-int32",
    lambda c: concatenated(c.with_input(0, c.x.astype(np.int32))),
    typed("i64"),
)
feature_fault(
    "Imputer", "equal-within-epsilon", partial(imputed, equal=lambda x, y: np.abs(x - y) < 1e-6), typed("f32 f64")
)
feature_fault("Imputer", "nan-always-replaced", partial(imputed, equal=lambda x, y: (x == y) | np.isnan(x)))
feature_fault(
    "Imputer",
    "integers-compared-as-floats",
    partial(imputed, equal=lambda x, y: x.astype(F32) == F32(y)),
    typed("i32 i64"),
)
for op in ("CategoryMapper", "LabelEncoder"):
    feature_fault(op, "keys-in-32-bits", keyed_by(lambda key: key % 2**32), typed("i64"))
    feature_fault(op, "texts-trimmed", keyed_by(str.strip), has_texts)
feature_fault("LabelEncoder", "first-key-wins", partial(looked_up, table=first_key_wins), lambda c: c.version >= 4)
feature_fault(
    "LabelEncoder",
    "nan-by-its-bits",
    partial(looked_up, keyed=lambda _, x: [item.tobytes() if np.isnan(item) else item for item in x.ravel()]),
    lambda c: c.version >= 4 and c.x.dtype.kind == "f",
)
feature_fault(
    "LabelEncoder",
    "default-zero-is-positive",
    misreading(looked_up, default_float=lambda c: c["default_float"] + 0.0),
    lambda c: c.version > 1,
)
feature_fault(
    "LabelEncoder", "negative-indices-wrap", negative_indices_wrap, lambda c: c.version == 1 and not has_texts(c)
)
feature_fault("Normalizer", "max-of-magnitudes", partial(normalized, norm=lambda c, x: norm_of(c, np.abs(x))))
feature_fault(
    "Normalizer",
    "divisor-has-a-floor",
    partial(normalized, norm=lambda c, x: np.maximum(norm_of(c, x), 1e-12)),
    lambda c: c["norm"] != "MAX",
)
feature_fault(
    "Normalizer",
    "zero-divisor-gives-zeros",
    partial(normalized, norm=lambda c, x: np.where(norm_of(c, x) == 0, np.inf, norm_of(c, x))),
)
feature_fault(
    "Normalizer",
    "squares-in-int32",
    partial(normalized, norm=lambda c, _: np.sqrt((c.x * c.x).sum(-1, keepdims=True))),
    lambda c: c["norm"] == "L2" and c.x.dtype == np.int32,
)
feature_fault("OneHotEncoder", "floats-floored", partial(one_hot, whole=np.floor), typed("f32 f64"))
feature_fault("OneHotEncoder", "through-float32", partial(one_hot, whole=lambda x: x.astype(F32)), typed("i32 i64 f64"))
feature_fault(
    "Scaler",
    "offset-as-integer",
    misreading(scaled, offset=lambda c: np.trunc(c["offset"]).tolist()),
    typed("i32 i64"),
)
feature_fault("Scaler", "zero-scale-as-one", misreading(scaled, scale=lambda c: [each or 1 for each in c["scale"]]))
feature_fault(
    "ZipMap",
    "keys-sorted-without-values",
    lambda c: [dict(zip(sorted(row), row.values())) for row in zipped(c)],
    lambda c: typed_list(c, "classlabels").dtype == object,
)
feature_fault("ZipMap", "zeros-left-out", lambda c: [{key: y for key, y in row.items() if y} for row in zipped(c)])
