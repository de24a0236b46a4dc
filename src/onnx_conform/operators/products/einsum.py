"""Einsum."""

import math
import operator
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from onnx_conform.bounds import sums
from onnx_conform.bounds.rules import SUMMED
from onnx_conform.bounds.val import Val
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.inputs import signed, small, wide
from onnx_conform.operators.node import Node
from onnx_conform.operators.products import draws
from onnx_conform.operators.products.einsum_cases import combined_cases
from onnx_conform.values.tensors import Array

_MANY_PRODUCTS = 1 << 24  # from here on they are not all held at once


def _symbols(term: str, hidden: int) -> list[str]:
    """The dimensions under an ellipsis are numbered from the last."""
    before, ellipsis, after = term.partition("...")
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
    left, arrow, right = node.equation.replace(" ", "").partition("->")
    terms = left.split(",")
    hidden = {x.ndim - len(term) + 3 for term, x in zip(terms, operands) if "..." in term} or {0}
    node.undefined("ellipses of different lengths", len(hidden) > 1)
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    node.silent("whether an ellipsis can be summed over", max(hidden) > 0 and "..." not in right)
    symbols = [_symbols(term, x.ndim - len(term) + 3) for term, x in zip(terms, operands, strict=True)]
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


# The first few are for every type.
_EQUATIONS: dict[str, tuple[str, list[tuple[int, ...]]]] = {
    "matmul": ("ij,jk->ik", [(3, 4), (4, 5)]),
    "transpose": ("ijk->kij", [(2, 3, 4)]),
    "row_sums": ("ij->i", [(3, 5)]),
    "diagonal": ("ii->i", [(4, 4)]),
    "dot": ("i,i", [(7,), (7,)]),
    "broadcast_batch": ("...ij,...jk->...ik", [(2, 1, 3, 2), (1, 3, 2, 2)]),
    "three_operands": ("ij,jk,kl->il", [(2, 3), (3, 2), (2, 3)]),
    "identity": ("ij", [(2, 3)]),
    "implicit_transpose": ("ji", [(3, 3)]),
    "implicit_matmul": ("ij,jk", [(3, 4), (4, 2)]),
    "implicit_sorted": ("kj,ji", [(3, 4), (4, 3)]),
    "implicit_upper_case_first": ("aB", [(3, 3)]),
    "implicit_ellipsis_first": ("i...", [(3, 3, 3)]),
    "implicit_ellipsis_product": ("i...j,j...k", [(2, 2, 3), (3, 2, 2)]),
    "cases_differ": ("aA,Ab->ab", [(3, 3), (3, 3)]),
    "spaces": (" i j , j k -> k i ", [(2, 3), (3, 4)]),
    "trace": ("ii", [(4, 4)]),
    "explicit_trace": ("ii->", [(4, 4)]),
    "batch_trace": ("...ii->...", [(2, 3, 3)]),
    "split_diagonal": ("iji->ji", [(3, 2, 3)]),
    "triple_diagonal": ("iii->i", [(3, 3, 3)]),
    "two_diagonals": ("ijij->ji", [(2, 3, 2, 3)]),
    "diagonal_product": ("ii,ij->j", [(3, 3), (3, 4)]),
    "total": ("ijk->", [(2, 3, 2)]),
    "outer": ("i,j->ij", [(3,), (4,)]),
    "elementwise": ("ij,ij->ij", [(3, 4), (3, 4)]),
    "elementwise_transposed": ("ij,ji->ij", [(3, 3), (3, 3)]),
    "matrix_vector": ("ij,j->i", [(3, 4), (4,)]),
    "summed_in_one_operand": ("ij,kl->ik", [(2, 3), (3, 2)]),
    "two_contractions": ("ijk,kjl->li", [(2, 3, 3), (3, 3, 2)]),
    "attention": ("bqhd,bkhd->bhqk", [(2, 3, 2, 3), (2, 2, 2, 3)]),
    "shared_by_three": ("i,i,i", [(5,), (5,), (5,)]),
    "four_operands": ("ab,bc,cd,da->", [(2, 2)] * 4),
    "scalar": ("->", [()]),
    "scalar_factor": (",ij->ij", [(), (2, 3)]),
    "scalars": (",->", [(), ()]),
    "ellipsis_of_nothing": ("...ij,...jk->...ik", [(2, 3), (3, 2)]),
    "ellipsis_in_one_operand": ("...j,jk->...k", [(2, 2, 3), (3, 4)]),
    "ellipsis_moved": ("i...j->j...i", [(2, 3, 2, 2)]),
    "ellipsis_last": ("...i->i...", [(3, 3, 3)]),
    "ellipsis_only": ("...,...->...", [(2, 1), (1, 3)]),
    "inner_0": ("ij,jk->ik", [(2, 0), (0, 3)]),
    "inner_1": ("ij,jk->ik", [(2, 1), (1, 3)]),
    "sum_of_nothing": ("ij->i", [(2, 0)]),
    "empty_rows": ("ij,jk->ik", [(0, 2), (2, 3)]),
    "empty_in_three_operands": ("a,an,amn", [(0,), (0, 2), (0, 2, 2)]),
    "summed_and_transposed": ("abc->ca", [(2, 3, 4)]),
    "summed_and_transposed_cube": ("abc->cb", [(3, 3, 3)]),
    "trace_around_ellipsis": ("i...i", [(3, 2, 3)]),
    "outer_under_ellipsis": ("...i,...j->...ij", [(2, 3, 3), (2, 3, 4)]),
    "empty_diagonal": ("ii->i", [(0, 0)]),
    "empty_trace": ("ii", [(0, 0)]),
    "empty_trace_around_ellipsis": ("i...i", [(0, 0, 0)]),
    "traces_of_nothing": ("i...i", [(0, 2, 0)]),
    "no_diagonals": ("...ii->...i", [(0, 3, 3)]),
    "empty_diagonal_product": ("ii,ij->j", [(0, 0), (0, 2)]),
    "nothing_summed_and_transposed": ("abc->ca", [(2, 0, 3)]),
    "tails": ("ij,kj->ik", [(3, 35), (19, 35)]),
}
_FOR_EVERY_TYPE = 7


def cases(t: Target) -> Iterator[Draft]:
    for name, (equation, shapes) in list(_EQUATIONS.items())[: None if t.is_lead else _FOR_EVERY_TYPE]:
        if t.is_lead or t.version < 28 or t.dtype.is_float or name in ("matmul", "row_sums"):
            yield Draft(name, *(small(*shape) for shape in shapes), equation=equation)
    if t.dtype.is_float:
        yield Draft("rounding", signed(0.25, 4, 5, 3), signed(0.25, 4, 3, 7), equation="ij,jk->ik")
    elif t.dtype.bits > 8:
        yield Draft("wide", wide(t.dtype.bits - 6, 5, 3), small(3, 5), equation="ij,jk->ik")
        yield Draft("wide_sum", wide(t.dtype.bits - 6, 5, 3), equation="ij->")
    yield from combined_cases(t)
    if t.is_lead:
        yield Draft("constant", small(3, 4), small(5, 4).constant(), equation="ij,kj->ik")
        yield Draft("letter_broadcast", small(2, 3), small(1, 3), equation="ij,ij->i", special=True)
        yield Draft("ellipsis_summed", small(2, 3), equation="...i->i", special=True)
        yield Draft("reshaped", small(2, 3), small(3, 4), equation="ij,jk->ki").then(small(5, 7), small(7, 2))


DECLARATIONS = [Operator("Einsum", einsum, SUMMED, cases, also=(12,), drawing=draws.einsum)]
