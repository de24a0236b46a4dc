"""What the operators of ai.onnx.ml do alike with their input and attributes, and made-up parameters for them."""

from functools import partial
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.bounds.val import Val, computed
from onnx_conform.operators.declare import Operator, Trait
from onnx_conform.operators.factors import Factor, Part, ranks, unpaired, whether
from onnx_conform.operators.inputs import Random
from onnx_conform.operators.node import Node
from onnx_conform.values import dtypes
from onnx_conform.values.models import ML_DOMAIN
from onnx_conform.values.tensors import Array


def rows_of(x: Val) -> Val:
    """A vector is one example."""
    if x.ndim not in (1, 2):
        raise ValueError(f"its input has the shape {list(x.shape)}, not [N, C] or [C]")
    return x.reshape(1, x.size) if x.ndim == 1 else x


def as_float(x: Val) -> Val:
    """Most give float32 whatever they take, so a backend may convert first."""
    return x.to(dtypes.F32)


def weights_like(x: Val, numbers: Any, *shape: int) -> Val:
    """An attribute's floats, in the type that `x` is worked on in."""
    array = np.asarray([] if numbers is None else numbers, np.float64)
    return computed(x.dtype, array.reshape(shape or array.shape), 0, exact_if_possible=True)


def only_one_of(node: Node, *names: str) -> tuple[str, Any]:
    given = [(name, node.get(name)) for name in names if node.get(name) is not None]
    if len(given) != 1:
        raise ValueError(f"it needs exactly one of {', '.join(names)}")
    return given[0]


def listed(items: Val | list[Any]) -> Val:
    """An attribute's strings, integers or floats."""
    if isinstance(items, Val):
        return items
    kind = type(items[0]) if items else int
    return Val.of({str: dtypes.STRING, int: dtypes.I64, float: dtypes.F32}[kind], items)


def compared(x: Val, threshold: Any) -> tuple[Array, Array]:
    """-1, 0 or 1 as it is below, on or above the threshold, or NaN; and where a backend may find otherwise.

    The text does not say in which type an integer or a float32 meets a threshold, so both may be made float32.
    """
    numbers, threshold = x.floats, np.asarray(threshold, np.float64)
    side = np.where(numbers == threshold, 0, np.sign(numbers - threshold))
    low, high = x.low.astype(np.float64), x.high.astype(np.float64)
    is_unsure = x.unknown | ((x.spread > 0) & (low <= threshold) & (threshold <= high))
    if x.dtype is not dtypes.F64:
        low, high, narrow = (formats.round_to(dtypes.F32, each) for each in (low, high, threshold))
        is_unsure = is_unsure | ((low <= narrow) & (narrow <= high) & (x.data != threshold))
    return np.asarray(side), np.asarray(is_unsure)


# In no order, and none is its own index.
_INTEGER_LABELS, _STRING_LABELS = (7, -2, 2**40, 0, 3, 11), ("pear", "", "Apple", "日本", "fig", "1")


def class_labels(count: int, kind: str, ints: str = "classlabels_ints") -> dict[str, Any]:
    """`kind` is "strings", "ints", or "indices" for 0, 1 and so on."""
    if kind == "strings":
        return {"classlabels_strings": list(_STRING_LABELS[:count])}
    return {ints: list(range(count) if kind == "indices" else _INTEGER_LABELS[:count])}


def numbers(random: Random, count: int, low: float, high: float, is_signed: bool = False) -> list[float]:
    signs = random.choice([-1, 1], count) if is_signed else 1
    return [float(number) for number in (random.uniform(low, high, count) * signs).round(4)]


EXAMPLE_RANKS = ranks(1, 2)


def fitted(*names: str) -> Part:
    return unpaired("they hold the fitted model", *names)


def strings_factor(name: str, *others: str) -> Factor:
    """Whether strings are given in place of integers."""
    return whether(name, lambda sample: sample.has(name), *others)


ml_operator = partial(Operator, domain=ML_DOMAIN, traits=Trait.IGNORES_BATCH_AXIS)
