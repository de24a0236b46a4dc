"""Sound ways to multiply matrices, contract tensors and take determinants."""

import math
from collections import Counter
from functools import partial, reduce
from typing import Any

import numpy as np

from faults.call import Call
from faults.declare import sound
from faults.families.sound_steps import (
    Binary,
    at_least_float32,
    constant,
    is_float,
    padded_inputs,
    rounded_once,
    running_matmul,
    running_total,
)
from onnx_conform.values.tensors import Array

SPLITS = 3


def split_matmul(a: Array, b: Array) -> Array:
    """Split-K: each share is summed in float32 or better, but stored in the operands' type."""
    shares = (at_least_float32(a[..., at::SPLITS]) @ at_least_float32(b[..., at::SPLITS, :]) for at in range(SPLITS))
    return reduce(np.add, (share.astype(a.dtype) for share in shares))


def matmul(c: Call, multiply: Binary) -> Array:
    a, b = c.x, c.y
    y = multiply(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    added_axes = [axis for axis, operand in ((-2, a), (-1, b)) if operand.ndim == 1]
    return y.squeeze(tuple(added_axes))


def grouped_matmul(c: Call, multiply: Binary) -> Array:
    tokens, weights, groups, bias = padded_inputs(c, 4)
    weights = weights.swapaxes(1, 2) if c["transB"] else weights
    y = multiply(tokens[:, None, None, :], weights[groups])[:, :, 0]
    return y if bias is None else y + bias[groups]


def gemm_onto_addend(c: Call) -> Array:
    """As reference BLAS does: beta C comes first, and alpha is folded into A."""
    a, b, addend = padded_inputs(c, 3, at_least_float32)
    a = a.swapaxes(-1, -2) if c["transA"] and a.ndim > 1 else a
    b = b.T if c["transB"] else b
    start = np.zeros((*a.shape[:-1], b.shape[1]), a.dtype)
    if addend is not None and c["beta"]:
        start += constant(c["beta"], a) * addend
    products = (constant(c["alpha"], a) * a)[..., None] * b
    return running_total(np.concatenate([start[..., None, :], products], -2), -2)


def factors_fit_type(c: Call) -> bool:
    return is_float(c.x) or all(constant(c[name], c.x) == c[name] for name in ("alpha", "beta"))


def einsum_labels(c: Call) -> tuple[list[str], str]:
    """The operands' labels and the output's, with digits for the axes of an ellipsis."""
    left, arrow, output = c["equation"].replace(" ", "").partition("->")
    terms = left.split(",")
    covered = max((x.ndim - len(term) + len("...") for term, x in zip(terms, c.inputs) if "..." in term), default=0)
    if not arrow:
        letters = Counter(filter(str.isalpha, left))
        output = "..." + "".join(sorted(letter for letter, count in letters.items() if count == 1))
    digits = "0123456789"[:covered]
    return [term.replace("...", digits) for term in terms], output.replace("...", digits)


def spread_over(labels: list[str], term: str, x: Array) -> Array:
    """An operand with one axis for each label. A repeated label takes the diagonal."""
    lengths = dict(zip(term, x.shape))
    grids = dict(zip(labels, np.ix_(*(np.arange(lengths.get(label, 1)) for label in labels))))
    return np.reshape(x[tuple(grids[label] for label in term)], [lengths.get(label, 1) for label in labels])


def einsum_in_one_loop(c: Call) -> Array:
    terms, output = einsum_labels(c)
    labels = list(dict.fromkeys(output + "".join(terms)))
    products = np.asarray(reduce(np.multiply, (spread_over(labels, term, x) for term, x in zip(terms, c.inputs))))
    kept, summed = products.shape[: len(output)], products.shape[len(output) :]
    return running_total(products.reshape(*kept, math.prod(summed)))


def einsum_by_pairs(c: Call) -> Array:
    """From the right. A label is summed as soon as no other operand has it, and each result is stored."""
    terms, output = einsum_labels(c)
    labels = list(dict.fromkeys(output + "".join(terms)))
    y = constant(1, c.x)
    for at in reversed(range(len(terms))):
        needed = output + "".join(terms[:at])
        finished = tuple(axis for axis, label in enumerate(labels) if label not in needed)
        products = at_least_float32(y) * at_least_float32(spread_over(labels, terms[at], c.inputs[at]))
        y = np.asarray(np.sum(products, finished, keepdims=True)).astype(c.x.dtype)
    return y.reshape(y.shape[: len(output)])


def det_by_elimination(c: Call) -> Array:
    """With partial pivoting, and the pivot's reciprocal as in LAPACK."""
    size, count = c.x.shape[-1], math.prod(c.x.shape[:-2])
    rows, every = c.x.reshape(count, size, size).copy(), np.arange(count)
    det = np.ones(count, c.x.dtype)
    for _ in range(size):
        best = np.abs(rows[:, :, 0]).argmax(1)
        pivot_row = rows[every, best]
        rows[every, best] = rows[:, 0]
        pivot = pivot_row[:, 0]
        det = det * np.where(best == 0, pivot, -pivot)
        inverse = np.where(pivot == 0, pivot, np.reciprocal(pivot))
        rows = rows[:, 1:, 1:] - rows[:, 1:, :1] * inverse[:, None, None] * pivot_row[:, None, 1:]
    return det.reshape(c.x.shape[:-2])


def det_by_cofactors(x: Array) -> Any:
    size = x.shape[-1]
    if not size:
        return np.ones(x.shape[:-2], x.dtype)
    minors = np.stack([np.delete(x[..., 1:, :], column, -1) for column in range(size)], -3)
    return running_total(constant((-1) ** np.arange(size), x) * x[..., 0, :] * det_by_cofactors(minors))


for name, op, layout in (("matmul", "MatMul", matmul), ("grouped-matmul", "GroupedMatMul", grouped_matmul)):
    sound(f"{name}-native", op, partial(layout, multiply=running_matmul))
    sound(f"{name}-split-k", op, partial(layout, multiply=split_matmul))
sound("gemm-onto-addend-in-float32", "Gemm", rounded_once(gemm_onto_addend), factors_fit_type)
sound("einsum-native-in-one-loop", "Einsum", einsum_in_one_loop)
sound("einsum-by-pairs", "Einsum", einsum_by_pairs)
sound("det-native-elimination", "Det", det_by_elimination)
sound("det-native-cofactors", "Det", lambda c: det_by_cofactors(c.x), lambda c: c.x.shape[-1] <= 4)
