"""Made-up parameters of fitted models, for the cases and the fuzzer."""

from typing import Any

from onnx_conform.operators.inputs import Random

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
