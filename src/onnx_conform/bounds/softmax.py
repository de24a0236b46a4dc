"""Softmax and its logarithms, with the largest element taken off before the exponentials."""

import numpy as np

from onnx_conform.bounds import sums
from onnx_conform.bounds.choices import extreme
from onnx_conform.bounds.functions import exp, log
from onnx_conform.bounds.val import Axes, Val, computed, normalised_axes


def _shifted(x: Val, axes: Axes) -> tuple[Val, Val]:
    """Subtract the maximum, which is taken as exact: any shift gives the same softmax."""
    peak = extreme(x, axes, keep=True)
    shift = Val(x.dtype, np.where(np.isfinite(peak.floats), peak.data, 0.0))
    return x - shift, shift


def softmax(x: Val, axes: Axes) -> Val:
    """In 16 bits the divisor gets 2(n - 1) roundings, one step for each of its n - 1 additions.

    The usual 2(n + 1) leaves room for products and a bias, which it lacks, and would let bfloat16 be 5% off.
    """
    exponentials, over = exp(_shifted(x, axes)[0]), normalised_axes(axes, x.ndim)
    terms = max(sums.count(x, over) - 2 * (x.dtype.bits == 16), 0)
    return exponentials / sums.summed(lambda array: np.sum(array, over, keepdims=True), exponentials, terms)


def log_softmax(x: Val, axes: Axes) -> Val:
    shifted, _ = _shifted(x, axes)
    return shifted - log(sums.total(exp(shifted), axes, keep=True))


def log_sum_exp(x: Val, axes: Axes, keep: bool = False) -> Val:
    shifted, shift = _shifted(x, axes)
    result = log(sums.total(exp(shifted), axes, keep=True)) + shift
    result = computed(x.dtype, result.data, result.error, ulps=4)  # unshifted, Log's steps are the result's
    return result if keep else result.moved(lambda array: array.squeeze(normalised_axes(axes, x.ndim)))
