"""The operators of ai.onnx.ml that prepare features: scaling, look-ups, and to and from maps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from faults.call import Call
from faults.declare import Kernel, sound
from faults.families.sound_ml_steps import F32, floats, in_turn, tensor, typed_list
from onnx_conform.values.tensors import Array


def extracted(c: Call) -> Array:
    return c.x[..., c.y.ravel()]


def binarized(c: Call) -> Array:
    return (c.x > F32(c["threshold"])).astype(c.x.dtype)


def imputed(c: Call, equal: Callable[[Array, Any], Array] = np.equal) -> Array:
    replaced = c["replaced_value_float" if c.x.dtype.kind == "f" else "replaced_value_int64"]
    is_missing = np.isnan(c.x) if np.isnan(replaced) else equal(c.x, replaced)
    return np.where(is_missing, typed_list(c, "imputed_value").astype(c.x.dtype), c.x).reshape(c.x.shape)


def scaled(c: Call) -> Array:
    """Doubles and integers meet the offset in float64."""
    return ((c.x - floats(c, "offset")) * floats(c, "scale")).astype(F32).reshape(c.x.shape)


def scaled_by_one_multiply_add(c: Call) -> Array:
    scale = floats(c, "scale")
    return (c.x.astype(F32) * scale - floats(c, "offset") * scale).reshape(c.x.shape)


def norm_of(c: Call, x: Array) -> Array:
    if c["norm"] == "MAX":
        return x.max(-1, keepdims=True, initial=-np.inf)
    total = in_turn(np.moveaxis(np.abs(x) if c["norm"] == "L1" else x * x, -1, 0))[..., None]
    return total if c["norm"] == "L1" else np.sqrt(total)


def normalized(c: Call, norm: Callable[[Call, Array], Array] = norm_of) -> Array:
    x = c.x.astype(F32)
    divisor = norm(c, x)
    return np.where(divisor == 0, x, x / divisor).astype(F32)


def normalized_by_reciprocal(c: Call) -> Array:
    x = c.x.astype(np.promote_types(c.x.dtype, F32))
    divisor = norm_of(c, x[..., ::-1])
    return (x * (1 / np.where(divisor == 0, 1, divisor))).astype(F32)


def concatenated(c: Call) -> Array:
    return np.hstack([np.atleast_2d(x).astype(F32) for x in c.inputs])


def one_hot(c: Call, whole: Callable[[Array], Array] = lambda x: x) -> Array:
    x = c.x if c.x.dtype == object else np.asarray(whole(c.x)).astype(np.int64)
    return (x[..., None] == typed_list(c, "cats")).astype(F32)


def table_of(c: Call) -> tuple[Array, Array]:
    """Keys and values."""
    if c.op == "LabelEncoder" and c.version > 1:
        return typed_list(c, "keys"), typed_list(c, "values")
    texts = np.array(c["cats_strings"] or c["classes_strings"] or [], object)
    numbers = np.array(c["cats_int64s"] or range(len(texts)), np.int64)
    return (texts, numbers) if c.x.dtype == object else (numbers, texts)


def default_of(c: Call, values: Array) -> Any:
    if c["default_tensor"] is not None:
        return tensor(c, "default_tensor").item()
    return c[{"O": "default_string", "i": "default_int64", "f": "default_float"}[values.dtype.kind]]


def as_keys(c: Call, x: Array) -> list[Any]:
    if x.dtype.kind == "f" and c.version == 2:
        return x.ravel().view(np.uint32).tolist()
    return ["NaN" if item != item else item for item in x.ravel().tolist()]


def looked_up(
    c: Call,
    table: Callable[[Call], tuple[Array, Array]] = table_of,
    keyed: Callable[[Call, Array], list[Any]] = as_keys,
) -> Array:
    keys, values = table(c)
    known, default = dict(zip(keyed(c, keys), values)), default_of(c, values)
    return np.array([known.get(key, default) for key in keyed(c, c.x)], values.dtype).reshape(c.x.shape)


def cast_map(c: Call, order: Callable[[Any], Any] = sorted) -> Array:
    keys = order(c.x) if c["map_form"] == "DENSE" else range(c["max_map"])
    items = [c.inputs[0].get(key, 0) for key in keys]
    if c["cast_to"] == "TO_STRING":
        return np.array([str(item) for item in items], object)
    if c["cast_to"] == "TO_FLOAT":
        return np.array([float(item) for item in items], F32)
    return np.array([int(float(item) if "." in str(item) else item) for item in items], np.int64)


def vectorized(c: Call) -> Array:
    given = c.inputs[0]
    if not given:  # an empty dict does not tell the type of its values
        return c.right()
    sample = next(iter(given.values()))
    zero, dtype = ("", object) if isinstance(sample, str) else (0, sample.dtype)
    return np.array([[given.get(key, zero) for key in c["string_vocabulary"] or c["int64_vocabulary"]]], dtype)


def zipped(c: Call) -> list[dict[Any, Any]]:
    return [dict(zip(typed_list(c, "classlabels").tolist(), row)) for row in np.atleast_2d(c.x)]


KERNELS: dict[str, Kernel] = {
    "ArrayFeatureExtractor": extracted,
    "Binarizer": binarized,
    "CastMap": cast_map,
    "CategoryMapper": looked_up,
    "DictVectorizer": vectorized,
    "FeatureVectorizer": concatenated,
    "Imputer": imputed,
    "LabelEncoder": looked_up,
    "Normalizer": normalized,
    "OneHotEncoder": one_hot,
    "Scaler": scaled,
    "ZipMap": zipped,
}
sound("ml-features-plain", " ".join(KERNELS), lambda c: KERNELS[c.op](c))
sound("ml-vector-as-one-row", "ArrayFeatureExtractor CastMap", lambda c: np.atleast_2d(KERNELS[c.op](c)))
sound("ml-DictVectorizer-as-a-vector", "DictVectorizer", lambda c: vectorized(c).ravel())
sound("ml-Scaler-folded", "Scaler", scaled_by_one_multiply_add)
sound("ml-Normalizer-by-reciprocal", "Normalizer", normalized_by_reciprocal)
sound("ml-ZipMap-keys-in-reverse", "ZipMap", lambda c: [dict(reversed(row.items())) for row in zipped(c)])
