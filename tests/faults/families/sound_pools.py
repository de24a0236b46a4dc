"""Sound ways to take the mean or the norm of each window."""

import math
from typing import Any

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_steps import at_least_float32, constant, rounded_once, running_total
from onnx_conform.operators.windows.pools import pooling_windows
from onnx_conform.operators.windows.sliding_windows import trial_node
from onnx_conform.values.tensors import Array


def taps_and_count(c: Call) -> tuple[Array, Any]:
    """The windows as [batch, channel, tap, *shape], and the number that a mean divides by."""
    if c.op.startswith("Global"):
        count = math.prod(c.x.shape[2:])
        return c.x.reshape(*c.x.shape[:2], count, *[1] * (c.x.ndim - 2)), count
    windows = pooling_windows(trial_node(c.op, c.version, c.attributes), c.x.shape[2:])
    return windows.gather(c.x), windows.taps if c["count_include_pad"] else (windows.sources >= 0).sum(0)


def mean_of_scaled_taps(c: Call) -> Array:
    """As a depthwise convolution with equal weights. A large window needs a wider accumulator."""
    taps, count = taps_and_count(c)
    terms = taps * constant(np.divide(1, count), taps)
    return running_total(terms if taps.shape[2] <= 32 else at_least_float32(terms), 2).astype(c.x.dtype)


def mean_in_float32(c: Call) -> Array:
    taps, count = taps_and_count(c)
    taps = at_least_float32(taps)
    return taps.sum(2) / constant(count, taps)


def native_norm(c: Call) -> Array:
    taps, _ = taps_and_count(c)
    return running_total(np.abs(taps) ** constant(c["p"], taps), 2) ** constant(np.divide(1, c["p"]), taps)


def rescaled_norm(c: Call) -> Array:
    """Dividing by the largest tap first keeps the powers in range, as in BLAS's nrm2."""
    sizes = np.abs(at_least_float32(taps_and_count(c)[0]))
    largest = sizes.max(2, initial=0)
    ratios = sizes / np.where(largest == 0, 1, largest)[:, :, None]
    return largest * (ratios ** c["p"]).sum(2) ** (1 / c["p"])


sound("average-pool-native-scaled-taps", "AveragePool GlobalAveragePool", mean_of_scaled_taps)
sound("average-pool-in-float32", "AveragePool GlobalAveragePool", rounded_once(mean_in_float32))
sound("global-lp-pool-native", "GlobalLpPool", native_norm)
sound("lp-pool-rescaled-in-float32", "LpPool GlobalLpPool", rounded_once(rescaled_norm))
