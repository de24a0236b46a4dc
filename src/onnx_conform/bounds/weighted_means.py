"""A narrower bound for softmax(scores) @ values, which knows that the weights add up to 1.

Carried step by step, an error in a score counts once above and once below the fraction, at the values' full size.
In truth it only moves weight from one value to another. In 16 bits that is the difference between 50% and 10%.
"""

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.bounds.functions import EXP
from onnx_conform.bounds.val import DIVISION_ULPS, Val
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array

_NEGLIGIBLE = 2.0**-10  # of a weight


def narrowed(y: Val, scores: Val, values: Val, rows: Array) -> Val:
    """`y` is the product, in the values' type. Its bound is narrowed in the rows of this mask."""
    weights, least, most = _weights(scores)
    v, moved = values.floats, np.maximum(most - weights, weights - least)
    # The sum of moved * |v - y| over the keys, by Cauchy-Schwarz, so that no tensor has keys, queries and columns.
    amount = moved.sum(-1, keepdims=True)
    squares = moved @ v**2 - 2 * y.floats * (moved @ v) + y.floats**2 * amount
    error = np.sqrt(amount * np.abs(squares)) + most @ values.spread + _rounding(most, scores, values)
    may_overflow = (np.abs(v) + values.spread).sum(-2, keepdims=True) > formats.largest(y.dtype) / 2
    applies = rows & np.isfinite(error) & ~may_overflow
    assert y.error is not None
    return Val(y.dtype, y.data, np.where(applies, np.minimum(y.error, error), y.error))


def _weights(scores: Val) -> tuple[Array, Array, Array]:
    """The true ones, and the least and the most that each may be if only the exponentials err."""
    step, is_seen = 2 * formats.unit_roundoff(scores.dtype), scores.floats != -np.inf
    shifted = scores.floats - scores.floats.max(-1, keepdims=True)
    widest = scores.spread.max(-1, keepdims=True)
    ulps = EXP.half if scores.dtype.bits == 16 else EXP.count
    doubt = scores.spread + (1 + EXP.nudge) * step * (np.abs(shifted) + 2 * widest) - ulps * np.log1p(-step)
    # A fused kernel turns a score into a power of two in float32, before it takes off the maximum.
    doubt = np.where(is_seen, doubt + 8 * formats.unit_roundoff(dtypes.F32) * np.abs(scores.floats), 0)
    true, low, high = (np.exp(shifted + side * doubt) for side in (0, -1, 1))
    return true / true.sum(-1, keepdims=True), low / (low + _of_the_others(high)), high / (high + _of_the_others(low))


def _of_the_others(terms: Array) -> Array:
    """The sum without each term. A subtraction would cancel beside the largest."""
    padded = np.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(1, 1)])
    return np.asarray(padded.cumsum(-1)[..., :-2] + padded[..., ::-1].cumsum(-1)[..., ::-1][..., 2:])


def _rounding(weights: Array, scores: Val, values: Val) -> Array:
    """The rounding error of both sums and the division, whichever comes first, at a whole step each."""
    keys, sizes = weights.shape[-1], np.abs(values.floats) + values.spread
    size = weights @ sizes
    # Among terms of one sign, adding a small one errs by no more than that term.
    has_one_sign = (values.low >= 0).all(-2, keepdims=True) | (values.high <= 0).all(-2, keepdims=True)
    small = np.where(weights < _NEGLIGIBLE, weights, 0)
    large_terms, all_terms = (np.sum(counts, -1, keepdims=True) for counts in (weights >= _NEGLIGIBLE, weights > 0))
    terms = np.where(has_one_sign, large_terms, all_terms)
    in_softmax, in_product = (-np.log1p(-2 * formats.unit_roundoff(x.dtype)) for x in (scores, values))
    # A backend that divides last does so in the values' type. Each weight is stored once before it is multiplied.
    relative = np.expm1(
        (terms - 1) * in_softmax + DIVISION_ULPS * max(in_softmax, in_product) + (terms + 1) * in_product
    )
    of_small = (2 + keys * max(in_softmax, in_product)) * (small @ sizes + small.sum(-1, keepdims=True) * size)
    tiny = max(formats.smallest_normal(x.dtype) for x in (scores, values))
    flushed = tiny * (sizes.sum(-2, keepdims=True) + keys * (2 + size))
    return np.asarray(relative * size + of_small + flushed)
