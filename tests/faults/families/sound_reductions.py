"""Sound ways to reduce, scan and normalise, in plain numpy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from faults.call import Call
from faults.common import FLOAT, SUMS, both, reduced_axes
from faults.declare import Kernel, sound
from onnx_conform.values.tensors import Array

Fold = Callable[[np.ufunc, Array], Array]


def forward(step: np.ufunc, rows: Array) -> Array:
    if not rows.shape[1]:
        return np.full(len(rows), step.identity, rows.dtype)
    return step.accumulate(rows, 1, rows.dtype)[:, -1]


def backward(step: np.ufunc, rows: Array) -> Array:
    return forward(step, rows[:, ::-1])


def pairwise(step: np.ufunc, rows: Array) -> Array:
    while rows.shape[1] > 1:
        even = rows.shape[1] // 2 * 2
        rows = np.concatenate([step(rows[:, :even:2], rows[:, 1:even:2]), rows[:, even:]], 1)
    return forward(step, rows)


def strided(step: np.ufunc, rows: Array) -> Array:
    return forward(step, np.stack([forward(step, rows[:, lane::4]) for lane in range(4)], 1))


def widened(x: Array, least: str | None) -> Array:
    return x if least is None or x.itemsize > np.dtype(least).itemsize else x.astype(least)


def reduction(fold: Fold, least: str | None = None, by_reciprocal: bool = False) -> Kernel:
    def kernel(c: Call) -> Any:
        axes, x = reduced_axes(c), widened(c.x, least)
        count = math.prod(x.shape[axis] for axis in axes)
        shape = [1 if axis in axes else n for axis, n in enumerate(x.shape) if c["keepdims"] or axis not in axes]
        rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(shape), count)
        if c.op == "ReduceLogSumExp":
            top = rows.max(1, initial=-np.inf)
            top = np.where(np.isfinite(top), top, np.zeros_like(top))
            out = np.log(fold(np.add, np.exp(rows - top[:, None]))) + top
        else:
            terms = rows * rows if c.op in ("ReduceL2", "ReduceSumSquare") else rows
            out = fold(np.multiply if c.op == "ReduceProd" else np.add, np.abs(terms) if c.op == "ReduceL1" else terms)
        if c.op == "ReduceMean":
            out = out * np.reciprocal(np.float64(count)).astype(x.dtype) if by_reciprocal else out / np.float64(count)
        out = np.sqrt(out) if c.op == "ReduceL2" else np.log(out) if c.op == "ReduceLogSum" else out
        return out.astype(c.x.dtype).reshape(shape)

    return kernel


def scan(least: str | None) -> Kernel:
    def kernel(c: Call) -> Any:
        step: np.ufunc = np.add if c.op == "CumSum" else np.multiply
        order = slice(None, None, -1 if c["reverse"] else 1)
        x = np.moveaxis(widened(c.x, least), c.y.item(), 0)[order]
        if c["exclusive"]:
            x = np.concatenate([np.full_like(x[:1], step.identity), x[:-1]])
        return np.moveaxis(step.accumulate(x, 0, x.dtype)[order], 0, c.y.item()).astype(c.x.dtype)

    return kernel


def softmax(least: str | None, by_reciprocal: bool = False) -> Kernel:
    def kernel(c: Call) -> Any:
        x, axis = widened(c.x, least), c["axis"]
        if c.version < 13:
            x, axis = x.reshape(math.prod(x.shape[:axis]), -1), 1
        shifted = x - x.max(axis, keepdims=True)
        powers = np.exp(shifted)
        total = powers.sum(axis, keepdims=True)
        out = (
            shifted - np.log(total)
            if c.op == "LogSoftmax"
            else powers * np.reciprocal(total)
            if by_reciprocal
            else powers / total
        )
        return out.astype(c.x.dtype).reshape(c.x.shape)

    return kernel


def loss(c: Call) -> Any:
    log_prob = c.x
    if c.op == "SoftmaxCrossEntropyLoss":
        shifted = c.x - c.x.max(1, keepdims=True)
        log_prob = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    kept = c.y != c["ignore_index"]
    labels, zero = np.where(kept, c.y, 0), np.zeros((), c.x.dtype)
    weights = np.where(kept, np.ones_like(zero) if c.input(2) is None else c.inputs[2][labels], zero)
    out = np.where(kept, -np.take_along_axis(log_prob, labels[:, None], 1)[:, 0] * weights, zero)
    if c["reduction"] != "none":
        out = out.sum() / weights.sum() if c["reduction"] == "mean" else out.sum()
    return out, log_prob


FOLDED = f"{SUMS} ReduceProd ReduceLogSumExp"
FILLED = both(FLOAT, lambda c: c.x.size)
for fold in (forward, backward, pairwise, strided):
    sound(f"reduce-{fold.__name__}-native", FOLDED, reduction(fold), FLOAT)
for least in ("float32", "float64"):
    sound(f"reduce-in-{least}", FOLDED, reduction(forward, least), FLOAT)
sound("mean-as-sum-times-reciprocal", "ReduceMean", reduction(pairwise, by_reciprocal=True), FLOAT)
for width in (None, "float32", "float64"):
    sound(f"scan-in-{width or 'native'}", "CumSum CumProd", scan(width), FLOAT)
    sound(f"softmax-in-{width or 'native'}", "Softmax LogSoftmax", softmax(width), FILLED)
sound("softmax-by-reciprocal", "Softmax", softmax(None, by_reciprocal=True), FILLED)
sound("loss-native", "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", loss, FILLED)
