"""How much of a tensor is lost. Unlike a `Distance`, it weighs all the elements and not just the worst one."""

from dataclasses import dataclass

import numpy as np

from onnx_conform.values.tensors import Array

MASKED = -9e3  # exporters hide a score by adding -1e4 or less
_BELOW_ANY_SCORE = -1e3
_OUTLIERS = 0.01


@dataclass(frozen=True)
class Loss:
    overall: float  # the norm of the error over that of the wanted values; infinite for a new NaN or infinity
    in_bulk: float = 0  # the same without the largest 1% of them, whose size can hide the loss of all the rest

    @property
    def size(self) -> float:
        return max(self.overall, self.in_bulk)


def masked(numbers: Array) -> Array:
    """The elements that a mask hides. They lie far below all others, and how far does not matter."""
    is_low = np.asarray(numbers <= MASKED)
    return is_low & (np.count_nonzero(numbers < _BELOW_ANY_SCORE) == np.count_nonzero(is_low))


def agreeing(wanted: Array, got: Array) -> Array:
    return np.asarray((wanted == got) | (np.isnan(wanted) & np.isnan(got)) | (masked(wanted) & (got <= MASKED)))


def typical(numbers: Array, share: float = 0.5) -> float:
    """The size that this share of the elements stay below. Zeros do not count, as a Relu makes many."""
    sizes = np.abs(numbers[numbers != 0])
    return float(np.quantile(sizes, share)) if sizes.size else 0


def relative_error(wanted: Array, got: Array) -> float:
    return _ratio(*_counted(wanted, got))


def loss(wanted: Array, got: Array) -> Loss:
    wanted, got = _counted(wanted, got)
    overall = _ratio(wanted, got)
    if not (outliers := int(wanted.size * _OUTLIERS)) or overall in (0, np.inf):
        return Loss(overall)
    sizes = np.abs(wanted)
    in_bulk = sizes <= np.partition(sizes, -outliers - 1)[-outliers - 1]
    return Loss(overall, min(_ratio(wanted[in_bulk], got[in_bulk]), 1) if sizes[in_bulk].any() else 0)


def cosine(wanted: Array, got: Array) -> float | None:
    """None if either is all zeros, or they differ by a NaN or an infinity."""
    wanted, got = _counted(wanted, got)
    norms = float(np.linalg.norm(wanted) * np.linalg.norm(got))
    return float(wanted @ got) / norms if 0 < norms < np.inf else None


def _counted(wanted: Array, got: Array) -> tuple[Array, Array]:
    """Flatten both arrays, and drop the masked or special elements on which they agree."""
    wanted, got = wanted.ravel(), got.ravel()
    if (is_special := masked(wanted) | ~np.isfinite(wanted)).any():
        counts = ~(is_special & agreeing(wanted, got))
        return wanted[counts], got[counts]
    return wanted, got


def _ratio(wanted: Array, got: Array) -> float:
    if not np.isfinite(error := float(np.linalg.norm(got - wanted))):
        return np.inf
    return error and error / (float(np.linalg.norm(wanted)) or error)
