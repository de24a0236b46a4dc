"""An optimiser folds a matrix product's neighbours into it."""

from typing import Any

import numpy as np

from faults.call import Call
from faults.optimiser.graph import Step
from faults.optimiser.match import Match, Nodes, fits
from faults.optimiser.operands import permutation
from faults.optimiser.rules import rule
from onnx_conform.values.tensors import Array


def strict_gemm(c: Call) -> Array:
    """The oracle assumes a valid node, where a real kernel checks."""
    if c.x.ndim != 2 or c.y.ndim != 2:
        raise ValueError("Gemm needs matrices")
    if c.input(2) is not None:
        np.broadcast_to(c.input(2), (c.x.shape[bool(c["transA"])], c.y.shape[not c["transB"]]))
    return c.right()


@rule("Add", "MatMul", flaws="not-matrices bias-enlarges inner-read-twice", Gemm=strict_gemm)
def matmul_add_to_gemm(m: Match, add: Step) -> Nodes:
    product, bias = m.absorb_operand(add, "MatMul")
    m.need(m.is_float(bias))
    m.need(all(m.rank(x) == 2 for x in product.inputs), "not-matrices")
    m.need(fits(m.shape(bias), m.shape(product.y)), "bias-enlarges")
    return [m.node("Gemm", [*product.inputs, bias])]


@rule("Add Sum", "Gemm", flaws="own-bias-lost beta-kept", Gemm=strict_gemm)
def add_into_gemm(m: Match, add: Step) -> Nodes:
    gemm, bias = m.absorb_operand(add, "Gemm")
    m.need(m.is_float(bias) and fits(m.shape(bias), m.shape(gemm.y)))
    m.need(not gemm.input(2), "own-bias-lost")
    return [m.like(gemm, [*gemm.inputs[:2], bias], beta=gemm["beta"] if m.has_flaw("beta-kept") else 1.0)]


@rule("MatMul Gemm", "Transpose", flaws="moves-nothing flag-not-toggled", Gemm=strict_gemm)
def transpose_into_gemm(m: Match, product: Step) -> Nodes:
    m.need(m.is_float(product.x) and all(m.rank(x) == 2 for x in product.inputs[:2]))
    position = int(not m.is_made_by(product.x, "Transpose"))
    transpose = m.absorb(product.inputs[position], "Transpose")
    m.need(permutation(m, transpose) == [1, 0], "moves-nothing")
    inputs, flag = list(product.inputs), ("transA", "transB")[position]
    inputs[position] = transpose.x
    changes: dict[str, Any] = {flag: int(not product[flag] or m.has_flaw("flag-not-toggled"))}
    return [m.like(product, inputs, **changes) if product.op == "Gemm" else m.node("Gemm", inputs, **changes)]


@rule("Mul Div", "MatMul", flaws="operand-order integer-division constant-adds-rank edits-shared-constant")
def scale_into_matmul(m: Match, step: Step) -> Nodes:
    x, constant = m.with_constant(step)
    product = m.absorb(x, "MatMul")
    a, b = product.inputs
    m.need(m.is_float(b), "integer-division" if step.op == "Div" else "")
    weights, factor = m.constant(b).astype(float), m.number(constant, x)
    m.need(factor != 0)
    return [m.like(product, [a, m.folded(weights * factor if step.op == "Mul" else weights / factor, b, b)])]
