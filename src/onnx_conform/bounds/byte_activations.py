"""What a product loses when a kernel rounds its activations to 8 bits, so that it can multiply integers.

The kernel takes a block of a row at a time, and lays 255 or 256 levels over it. One of them is zero.
"""

import numpy as np

from onnx_conform.bounds import formats, long_sums
from onnx_conform.bounds.arrays import finite
from onnx_conform.bounds.val import Val, widened
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array

_STEPS = 127  # from zero to a block's largest magnitude
_ROUNDINGS_OF_A_STEP = 4  # the step, its reciprocal, and a product with each


def by_blocks(y: Val, a: Val, weights: Val, block_size: int) -> Val:
    """`y` is a @ weights, with any bias. Each activation goes to the nearest level of its block."""
    return _widened(y, a, weights, block_size, levels_off=0.5, unit=formats.unit_roundoff(a.dtype))


def at_worst(y: Val, a: Val, weights: Val) -> Val:
    """`by_blocks` for the coarsest kernels: one grid for a row, either neighbour on it, and scales in bfloat16."""
    unit = max(formats.unit_roundoff(a.dtype), formats.unit_roundoff(dtypes.BF16) / 2)
    return _widened(y, a, weights, a.shape[-1], levels_off=1, unit=unit)


def _widened(y: Val, a: Val, weights: Val, block_size: int, levels_off: float, unit: float) -> Val:
    if not (a.size and y.size):
        return y
    sizes, reach = weights.finite_size, _reach(a, block_size, levels_off)
    error = np.matmul(reach, sizes)
    if long_sums.applies_to(a.shape[-1]):
        # Equal activations err alike, and those that vanish all err towards zero.
        vanishing = np.where(reach >= a.finite_size, finite(a.floats), 0)
        norm = np.sqrt(np.matmul(reach**2 * _equal_in_its_row(a), sizes**2))
        error = np.fmin(error, long_sums.by_chance(norm) + np.abs(np.matmul(vanishing, weights.floats)))
    return widened(y, np.nan_to_num(error + _ROUNDINGS_OF_A_STEP * unit * np.matmul(a.finite_size, sizes), nan=np.inf))


def _reach(a: Val, block_size: int, levels_off: float) -> Array:
    """How far each activation may move."""
    starts, block = np.arange(0, a.shape[-1], block_size), np.arange(a.shape[-1]) // block_size
    size, low, high = a.finite_size, np.minimum.reduceat(a.low, starts, -1), np.maximum.reduceat(a.high, starts, -1)
    largest = np.maximum.reduceat(size, starts, -1)[..., block]
    step = largest / _STEPS
    # Where a block has one sign, its largest element is a level, whether or not the grid is symmetric.
    is_a_level = ((low >= 0) | (high <= 0))[..., block] & (size == largest) & (a.spread == 0) | (size == 0)
    reach = np.where(is_a_level, 0, levels_off * step)
    reach = np.minimum(reach, size) if levels_off < 1 else reach
    return np.where(step < formats.smallest_normal(a.dtype), size, reach)  # the step may be flushed


def _equal_in_its_row(a: Val) -> Array:
    rows = np.abs(a.floats).reshape(-1, a.shape[-1])
    keys = np.arange(len(rows))[:, None] + 1j * finite(rows)
    _, place, counts = np.unique(keys.ravel(), return_inverse=True, return_counts=True)
    return np.asarray(counts[place].reshape(a.shape))
