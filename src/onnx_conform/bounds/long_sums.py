"""A bound for long sums that grows with the square root of their length. docs/accuracy.md derives it.

It holds with a probability, and not for certain, so only a model that asks for it gets it.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx_conform.bounds.arithmetic import set_for_a_block
from onnx_conform.bounds.arrays import some
from onnx_conform.values.tensors import Array

if TYPE_CHECKING:
    import onnx

_METADATA = "onnx-conform.sums", "probable"
RULE = "that of a sum; past 25 terms the probable one, which rounding breaks once in 10^16 elements"
_DEVIATIONS = 5  # exceeded with a probability of 2 exp(-1.5 * 5^2)
SHORT = _DEVIATIONS**2  # up to this many terms, the certain bound is as narrow
_RARE = 2.0**-8  # a value's share of its tensor
_NEGLIGIBLE = 2.0**-30  # of a tensor's largest. To add such a term errs by no more than the term
_UNSEEN_BITS = 13  # of a float32: terms that differ only there round alike in a much larger sum
_IN_FORCE = ContextVar("long_sums", default=False)


def in_force(is_wanted: bool) -> AbstractContextManager[None]:
    return set_for_a_block(_IN_FORCE, is_wanted)


def is_asked_for(model: "onnx.ModelProto") -> bool:
    return any((entry.key, entry.value) == _METADATA for entry in model.metadata_props)


def ask_for(model: "onnx.ModelProto") -> None:
    if all(entry.key != _METADATA[0] for entry in model.metadata_props):
        model.metadata_props.add(key=_METADATA[0], value=_METADATA[1])


def applies_to(terms: Any) -> bool:
    return _IN_FORCE.get() and some(terms > SHORT)


@dataclass(frozen=True)
class Terms:
    """What the bound needs to know of each sum's terms, besides their number and total magnitude."""

    norm: Any  # Euclidean
    repeats: Any  # how many of the others a term equals, on average
    are_unscaled: bool = False  # no backend scales them before it adds, as one may for a mean
    significant: Any = None  # how many can cause a rounding. Only counted in 16 bits
    rest: Any = 0  # the others' total magnitude


def terms_of(combine: Callable[..., Any], *magnitudes: Array) -> Terms:
    """`combine` sums one operand's elements, or products of two operands' elements."""
    shares = []
    for operand in magnitudes:
        shares.append(_shares(operand))
        if not some(shares[-1]):
            break
    norm = np.sqrt(np.abs(combine(*map(np.square, magnitudes))))
    return Terms(norm, combine(*shares) if some(shares[-1]) else 0)


def significant_terms(combine: Callable[..., Any], values: Sequence[Array], sizes: Sequence[Array]) -> tuple[Any, Any]:
    """How many terms of each sum are not negligible, and the most that the others may add up to."""
    counts = [np.abs(x) > _NEGLIGIBLE * np.abs(x).max(initial=0, where=np.isfinite(x)) for x in values]
    rest: Any = 0
    for at, (size, is_counted) in enumerate(zip(sizes, counts)):
        if some(negligible := size * ~is_counted):
            rest = rest + combine(*sizes[:at], negligible, *sizes[at + 1 :])
    return combine(*(each.astype(np.float64) for each in counts)), rest


def _shares(magnitudes: Array) -> Array:
    """For each element, the chance that another term of its sum has the same value. Zeros never round."""
    keys = np.ravel(magnitudes).astype(np.float32).view(np.uint32) >> _UNSEEN_BITS
    counts = np.bincount(keys, minlength=1)
    counts[0] = 0
    shares = np.zeros(keys.size)
    if (counts.max() - 1) / max(keys.size, 1) > _RARE:
        frequency = (counts[keys] - 1) / keys.size
        shares = np.where(frequency > _RARE, frequency, 0)
    in_a_run = np.flatnonzero((keys[:-2] == keys[1:-1]) & (keys[1:-1] == keys[2:]) & (keys[2:] != 0))
    for offset in range(3):  # a row of one value may be rare in the whole tensor
        shares[in_a_run + offset] = 1
    return np.asarray(shares.reshape(np.shape(magnitudes)))


def error_in_roundings(count: Any, size: Any, result: Any, terms: Terms) -> Any:
    """Times the unit roundoff, it bounds the error of a sum of `count` terms whose magnitudes add up to `size`."""
    largest_partial_sum = (size + result) / 2  # in any order
    by_chance = _DEVIATIONS * np.sqrt(count * (1 + terms.repeats)) * largest_partial_sum
    by_drift = count * (result + terms.norm)  # errors of one sign, as when small terms vanish in a large sum
    return 2 * size + np.minimum(count * largest_partial_sum, by_chance + by_drift)


def by_chance(norm: Any) -> Any:
    """The probable sum of independent errors, from the Euclidean norm of their bounds."""
    return _DEVIATIONS * norm


def regrouping_in_roundings(count: int, size: Any, result: Any) -> Any:
    """The probable error, in roundings, of a chain of nodes whose terms are not at hand."""
    return np.minimum(count * size, _DEVIATIONS * np.sqrt(count) * size + count * result)
