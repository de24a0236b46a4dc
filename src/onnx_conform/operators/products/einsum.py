"""What Einsum computes."""

import math
import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from onnx_conform.bounds import sums
from onnx_conform.bounds.val import Val
from onnx_conform.operators.node import Node
from onnx_conform.operators.products.equations import ELLIPSIS, Equation
from onnx_conform.values.tensors import Array

_MANY_PRODUCTS = 1 << 24  # from here on they are not all held at once


def _hidden_rank(term: str, x: Val) -> int:
    """How many dimensions the term's ellipsis stands for, if it has one."""
    return x.ndim - len(term) + len(ELLIPSIS)


def _symbols(term: str, hidden: int) -> list[str]:
    """The dimensions under an ellipsis are numbered from the last."""
    before, ellipsis, after = term.partition(ELLIPSIS)
    return [*before, *(str(at) for at in range(-hidden, 0) if ellipsis), *after]


def _aligned(x: Val, symbols: list[str], order: list[str]) -> Val:
    """With one axis for each symbol in `order`. A repeated symbol takes the diagonal."""
    if not symbols:
        return x.reshape(*[1] * len(order))
    return x[
        tuple(
            np.arange(size).reshape([size if other == symbol else 1 for other in order])
            for symbol, size in zip(symbols, x.shape, strict=True)
        )
    ]


def einsum(node: Node, *operands: Val) -> Val:
    equation = Equation(node.equation)
    terms, right = equation.terms, equation.output
    hidden = {_hidden_rank(term, x) for term, x in zip(terms, operands) if ELLIPSIS in term} or {0}
    node.undefined("ellipses of different lengths", len(hidden) > 1)
    node.silent("whether an ellipsis can be summed over", max(hidden) > 0 and ELLIPSIS not in right)
    symbols = [_symbols(term, _hidden_rank(term, x)) for term, x in zip(terms, operands, strict=True)]
    kept = _symbols(right, max(hidden))
    order = kept + sorted({symbol for each in symbols for symbol in each} - set(kept))
    factors = [_aligned(x, each, order) for x, each in zip(operands, symbols)]
    sizes = dict(zip(order, np.broadcast_shapes(*(factor.shape for factor in factors))))
    for x, each in zip(operands, symbols):
        is_stretched = [symbol.isalpha() and size != sizes[symbol] for symbol, size in zip(each, x.shape)]
        node.silent("whether a lettered dimension of size 1 broadcasts", is_stretched)
    axes = tuple(range(len(kept), len(order)))
    if len(factors) == 1:
        return sums.total(factors[0], axes) if axes else factors[0]
    count = math.prod(sizes[symbol] for symbol in order[len(kept) :]) + len(factors) - 2
    left, cuts = reduce(operator.mul, factors[:-1]), 2 * (len(factors) - 1)  # it may be run as a product of each pair
    return sums.contracted(partial(_summed_products, axes), left, factors[-1], count, tf32_cuts=cuts)


def _summed_products(axes: tuple[int, ...], a: Array, b: Array) -> Any:
    """`axes` are the last ones."""
    if a.dtype != np.float64 or b.dtype != np.float64 or a.size * b.size < _MANY_PRODUCTS:
        return np.sum(a * b, axes)
    every = list(range(a.ndim))
    return np.einsum(a, every, b, every, every[: a.ndim - len(axes)], optimize=True)
