"""Sound ways to split a long sum into blocks, or among threads. Each part is stored in the tensor's type."""

from functools import partial, reduce

import numpy as np

from faults.call import Call
from faults.common import FLOAT, SUMS
from faults.declare import Variant
from faults.families.sound_products import matmul
from faults.families.sound_reductions import forward, reduction
from faults.families.sound_steps import at_least_float32
from onnx_conform.values.tensors import Array

_THREADS, _BLOCK = 7, 64


def in_shares(step: np.ufunc, rows: Array) -> Array:
    """The threads finish in any order."""
    shares = np.stack([forward(step, share) for share in np.array_split(rows, _THREADS, 1)], 1)
    return forward(step, np.random.default_rng(0).permutation(shares, axis=1))


def in_blocks(a: Array, b: Array) -> Array:
    blocks = (slice(start, start + _BLOCK) for start in range(0, a.shape[-1], _BLOCK))
    return reduce(
        np.add, ((at_least_float32(a[..., k]) @ at_least_float32(b[..., k, :])).astype(a.dtype) for k in blocks)
    )


def scan_in_two_levels(c: Call) -> Array:
    x = np.moveaxis(c.x, c.y.item(), 0)
    shares = [np.add.accumulate(share, 0, x.dtype) for share in np.array_split(x, _THREADS)]
    starts = np.add.accumulate(np.stack([np.zeros_like(x[0]), *(share[-1] for share in shares)]), 0, x.dtype)
    return np.moveaxis(np.concatenate([start + share for start, share in zip(starts, shares)]), 0, c.y.item())


SOUND = [
    Variant("reduce-among-threads", frozenset([*SUMS.split(), "ReduceLogSumExp"]), reduction(in_shares), FLOAT, True),
    Variant("matmul-in-blocks", frozenset({"MatMul"}), partial(matmul, multiply=in_blocks), FLOAT, True),
    Variant(
        "scan-in-two-levels",
        frozenset({"CumSum"}),
        scan_in_two_levels,
        lambda c: not (c["reverse"] or c["exclusive"]),
        True,
    ),
]
