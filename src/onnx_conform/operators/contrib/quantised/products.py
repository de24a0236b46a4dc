"""QGemm, MatMulIntegerToFloat and DynamicQuantizeMatMul."""

from collections.abc import Callable
from functools import partial

from onnx_conform.bounds import byte_activations, sums
from onnx_conform.bounds.choices import either, either_method
from onnx_conform.bounds.rules import CARRIED
from onnx_conform.bounds.val import Val
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.contrib.fused.products import GEMM_OF_MATRICES, require_matrices
from onnx_conform.operators.contrib.quantised import product_cases as cases
from onnx_conform.operators.contrib.quantised.grids import note_overflow, real, real_along, real_bias, stored
from onnx_conform.operators.declare import LargeCases, Operator
from onnx_conform.operators.factors import Part, flags, forbid, ranks, together
from onnx_conform.operators.large import BYTES
from onnx_conform.operators.node import Node
from onnx_conform.operators.products.declaring import matrix_product
from onnx_conform.operators.products.matrix_products import C_FACTOR, LEFT_AXES, RIGHT_AXES, product_axes
from onnx_conform.operators.quantised.linear import dequantized
from onnx_conform.operators.quantised.products import several_factor, zero_point_factor
from onnx_conform.operators.sample import Sample
from onnx_conform.operators.shape_rules import require_together
from onnx_conform.values.dtypes import F32


def qgemm(
    node: Node,
    a: Val,
    a_scale: Val,
    a_zero: Val,
    b: Val,
    b_scale: Val,
    b_zero: Val,
    c: Val | None = None,
    y_scale: Val | None = None,
    y_zero: Val | None = None,
) -> Val:
    require_matrices(a, b)
    require_together("y_scale and y_zero_point", y_scale, y_zero)
    if b_scale.shape != b_zero.shape:
        node.may_be_refused("it does not say that the shapes of b_scale and b_zero_point may differ")
    columns = 0 if node.transB else 1
    operands = real(node, a, a_scale, a_zero), real_along(node, columns, b, b_scale, b_zero)
    added = real_bias(node, c, a_scale, b_scale)
    note_overflow(node, b.shape[1 - columns], c)
    # C's scale has alpha in it, and beta cancels.
    y: Val = node.standard("Gemm", *operands, added, version=GEMM_OF_MATRICES, beta=node.alpha, **node.attributes)
    return y if y_scale is None or y_zero is None else stored(node, y, y_scale, y_zero, y_zero.dtype)


def _by_columns(node: Node, parameter: Val, x: Val) -> Val:
    """A scale or zero point that has one element, or one for each column."""
    if parameter.shape in ((), (1,)):
        return parameter.reshape()
    columns = x.shape[-1:] if x.ndim > 1 else ()
    if parameter.shape != columns:
        if not columns or parameter.shape != (*x.shape[:-2], 1, *columns):
            node.not_known("a scale or zero point of several dimensions in this shape", parameter.ndim > 1)
            raise ValueError(f"a scale or zero point of the shape {list(parameter.shape)} does not fit {list(x.shape)}")
        node.by_convention("a parameter of B's rank has a row for each matrix")
    return parameter


def _product(
    node: Node, a: Val, b: Val, scales: tuple[Val, Val], zeros: tuple[Val | None, ...], bias: Val | None
) -> Val:
    """A backend may dequantise first, or scale the sums of the integers."""
    if not (a.ndim and b.ndim):
        raise ValueError("it cannot multiply a scalar")
    if bias and (b.ndim == 1 or bias.shape != b.shape[-1:]):
        raise ValueError(f"its bias has the shape {list(bias.shape)}, but needs one element for each column of B")
    node.by_convention("the result is the product of the dequantised matrices, plus the bias")
    (a_scale, b_scale), (a_zero, b_zero) = scales, zeros
    y = sums.matmul(dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero), bias)
    if y.dtype.bits > 16 or a_scale.size > 1:
        return y
    # In 16 bits, the product of two usual scales is subnormal.
    one = Val.of(F32, 1)
    total = sums.matmul(dequantized(a, one, a_zero), dequantized(b, one, b_zero))
    factor = (a_scale * b_scale).to(F32)
    scaled = (total * (factor[..., 0, :] if a.ndim == 1 < factor.ndim else factor)).to(y.dtype)
    return either_method(y, scaled + bias if bias else scaled)


def matmul_integer_to_float(
    node: Node,
    a: Val,
    b: Val,
    a_scale: Val,
    b_scale: Val,
    a_zero: Val | None = None,
    b_zero: Val | None = None,
    bias: Val | None = None,
) -> Val:
    if a_scale.size > 1 and b_scale.size == 1 and a_scale.shape == b.shape[-1:]:
        is_square = a_scale.shape == a.shape[-1:]
        node.silent("whether a vector as a_scale has A's columns or, as the optimiser writes it, B's", is_square)
        node.by_convention("the two scales may have changed places")
        a_scale, b_scale = b_scale, a_scale
    node.not_known("an a_scale of several dimensions", a_scale.ndim > 1)
    if a_scale.size > 1 or (a_zero and a_zero.size > 1):
        node.may_be_refused("what it says of A's columns repeats the text for B, and no sum of integers can follow it")
    scales = _by_columns(node, a_scale, a), _by_columns(node, b_scale, b)
    zeros = a_zero and _by_columns(node, a_zero, a), b_zero and _by_columns(node, b_zero, b)
    return _product(node, a, b, scales, zeros, bias)


def dynamic_quantize_matmul(
    node: Node, a: Val, b: Val, b_scale: Val, b_zero: Val | None = None, bias: Val | None = None
) -> Val:
    node.by_convention("A is quantised as a whole, as by DynamicQuantizeLinear")
    b_scale, b_zero, one = _by_columns(node, b_scale, b), b_zero and _by_columns(node, b_zero, b), Val.of(a.dtype, 1)
    codes, a_scale, a_zero = node.standard("DynamicQuantizeLinear", a, outputs=3) if a.size else (a, one, None)
    y = _product(node, codes, b, (a_scale, b_scale), (a_zero, b_zero), bias)
    if not (a.size and node.rounds_activations()):
        return y
    # onnxruntime's own kernel for Arm gives each row a grid, and other backends do not round A at all.
    weights = dequantized(b, b_scale, b_zero)
    other = byte_activations.by_blocks(sums.matmul(a, weights, bias), a, weights, block_size=a.shape[-1])
    return either(True, True, y, other)


def _qgemm_axes(sample: Sample) -> str:
    a = "inner rows" if sample.attributes["transA"] else "rows inner"
    b = "columns inner" if sample.attributes["transB"] else "inner columns"
    c = ["_" if size == 1 else word for size, word in zip(sample.shape(6)[::-1], ("columns", "rows"))]
    by_column = "columns" if sample.shape(4) not in ((), (1,)) else ""
    return f"{a}, , , {b}, {by_column}, {by_column}, {' '.join(c[::-1])}"


def _matmul_axes(sample: Sample) -> str:
    """Any other input that has several elements has one for each column."""
    rest = [
        "columns | * _ columns" if sample.shape(at) not in ((), (1,)) else "" for at in range(2, max(sample.inputs) + 1)
    ]
    return product_axes(", ".join([LEFT_AXES, RIGHT_AXES, *rest]), sample)


_QGEMM_FACTORS: list[Part] = [
    ranks(2, 2),
    flags("transA", "transB"),
    C_FACTOR,
    several_factor("b_scale"),
    together("a quantised result has both", "y_scale", "y_zero_point"),
]
_MATMUL_FACTORS: list[Part] = [
    ranks(1, 4),
    ranks(1, 3, "B", "b_rank"),
    several_factor("b_scale"),
    zero_point_factor("b_zero_point"),
    forbid(
        "a vector is one column",
        lambda b_rank, several_b_scales, b_zero_point, bias: (
            b_rank == 1 and (several_b_scales or bias or b_zero_point == "several")
        ),
    ),
]
_matmul: Callable[..., Operator] = partial(
    contrib, drawing=cases.matmul_drawing, factors=_MATMUL_FACTORS, **matrix_product(_matmul_axes)
)

DECLARATIONS = [
    contrib(
        "QGemm",
        qgemm,
        CARRIED,
        cases.qgemm_cases,
        drawing=cases.qgemm_drawing,
        factors=_QGEMM_FACTORS,
        **matrix_product(_qgemm_axes),
        large=LargeCases(cases.large_qgemm, BYTES),
    ),
    _matmul(
        "MatMulIntegerToFloat",
        matmul_integer_to_float,
        CARRIED,
        cases.integer_to_float_cases,
        large=LargeCases(cases.large_matmul, BYTES),
    ),
    _matmul(
        "DynamicQuantizeMatMul",
        dynamic_quantize_matmul,
        CARRIED,
        cases.dynamic_cases,
        large=LargeCases(cases.large_matmul, (F32,)),
    ),
]
