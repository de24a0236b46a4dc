"""Matrix products, and what is folded into them."""

from onnx_conform.patterns.operands import Operand, between, data, ints, number, weights
from onnx_conform.patterns.pattern import pattern
from onnx_conform.values.dtypes import F64, I32

_X, _W = data("M K"), weights("K N")
BATCH_NORM = "BatchNormalization<epsilon=0.125>({}, scale, shift, mean, variance)"


def statistics(channels: str) -> dict[str, Operand]:
    return dict.fromkeys(("scale", "shift", "mean"), weights(channels)) | {
        "variance": between(0.5, 2, channels).constant()
    }


PATTERNS = [
    pattern(
        "transpose_then_matmul", "t = Transpose<perm=[0, 2, 1]>(x); y = MatMul(t, w)", x=data("B K M"), w=data("B K N")
    )
    .near("by_a_vector", w=data("K"))
    .near("vector_by", "y = MatMul(w, t)", w=data("M"))
    .near("matrices", "t = Transpose<perm=[1, 0]>(x)", x=data("K M"), w=_W)
    .near("matrix_unmoved", "t = Transpose<perm=[0, 1]>(x)", x=_X, w=_W)
    .near("batch_axes", "t = Transpose<perm=[1, 0, 2]>(x)")
    .near("batch_rotated", "t = Transpose<perm=[1, 2, 0]>(x)")
    .near("both", "u = Transpose<perm=[0, 2, 1]>(w); y = MatMul(t, u)")
    .near("through_a_cast", "c = Cast<to=$T>(t); y = MatMul(c, w)", x=data("B K M").of(F64))
    .near("of_the_result", "p = MatMul(x, w); y = Transpose<perm=[0, 2, 1]>(p)"),
    pattern(
        "transpose_then_gemm",
        "t = Transpose<perm=[1, 0]>(x); y = Gemm<alpha=2.0>(t, w, b)",
        x=data("K M"),
        w=_W,
        b=weights("N"),
    )
    .near("unmoved", "t = Transpose<perm=[0, 1]>(x)")
    .near("of_the_result", "p = Gemm(x, w); y = Transpose<perm=[1, 0]>(p)")
    .near("of_the_result_with_a_bias", "p = Gemm(x, w, b); y = Transpose<perm=[1, 0]>(p)")
    .near("both_operands_are_one", "y = Gemm(t, t)"),
    pattern("matmul_then_add", "p = MatMul(x, w); y = Add(p, b)", x=_X, w=_W, b=weights("N"))
    .near("batched", x=data("B M K"))
    .near("bias_varies_by_batch", x=data("B M K"), b=weights("B 1 N"))
    .near("bias_varies_by_row", x=data("B M K"), b=weights("M N"))
    .near("bias_adds_rows", x=data("1 K"), b=weights("M N"))
    .near("by_a_vector", w=weights("K"))
    .near("then_relu", "a = Add(p, b); y = Relu(a)", x=data("B M K")),
    pattern("gemm_then_sum", "p = Gemm<beta=0.5>(x, w); y = Sum(p, b)", x=_X, w=_W, b=weights("N"))
    .near("has_a_bias", "p = Gemm<beta=0.5>(x, w, c)", c=weights("N"))
    .near("three_terms", "y = Sum(p, b, c)", c=weights("M 1"))
    .near("adds_rows", x=data("1 K"), b=weights("M N")),
    pattern(
        "gemm_then_add",
        "p = Gemm<alpha=2.0, beta=0.5>(x, w, c); y = Add(p, b)",
        x=_X,
        w=_W,
        c=weights("N"),
        b=weights("N"),
    ).near("through_a_reshape", "r = Reshape(p, shape); y = Add(r, b)", shape=ints(1, "M", "N")),
    pattern(
        "gemm_then_mul",
        "p = Gemm<transB=1>(x, w, c); y = Mul(p, k)",
        x=_X,
        w=weights("N K"),
        c=weights("N"),
        k=weights("N"),
    ).near("through_a_reshape", "r = Reshape(p, shape); y = Mul(r, k)", shape=ints(1, "M", "N")),
    pattern("gemm_then_activation", "p = Gemm(x, w, b); y = LeakyRelu<alpha=0.25>(p)", x=_X, w=_W, b=weights("N"))
    .near("hard_sigmoid", "y = HardSigmoid(p)")
    .near("elu", "y = Elu(p)")
    .near("selu", "y = Selu<gamma=2.0>(p)")
    .near("softplus", "y = Softplus(p)")
    .near("thresholded_relu", "y = ThresholdedRelu(p)"),
    pattern("gemm_with_zero_bias", "y = Gemm(x, w, b)", x=_X, w=_W, b=number(0, "N")).near("before_opset_11", opset=9),
    pattern("scale_then_matmul", "s = Mul(x, k); y = MatMul(s, w)", x=_X, w=data("K N"), k=number(1.5))
    .near("divided", "s = Div(x, k)")
    .near("dividend", "s = Div(k, x)")
    .near("divided_integers", "s = Div(x, k)", k=number(2), dtype=I32)
    .near("vector_gains_rank", x=data("K"), k=number(1.5, "1 1"))
    .near("varies_along_the_sum", k=weights("K"), w=_W),
    pattern(
        "matmul_then_scale",
        "p = MatMul(x, w); y = Div(p, k)",
        x=between(0.5, 2, "M K"),
        w=between(0.5, 2, "K N").constant(),
        k=number(3),
    )
    .near("by_row", "y = Mul(p, k)", k=weights("M 1"))
    .near("by_column", "y = Mul(p, k)", k=weights("N"))
    .near("needs_float64", "y = Mul(p, k)", k=number(0.1), dtype=F64),
    pattern(
        "reshapes_around_matmul",
        "r = Reshape(x, flat); p = MatMul(r, w); y = Reshape(p, back)",
        x=data("B M K"),
        flat=ints("B*M", "K"),
        w=_W,
        back=ints("B", "M", "N"),
    )
    .near(
        "batches_regrouped",
        "v = Reshape(w, flat); p = MatMul(r, v)",
        x=data("2 1 2 2 2"),
        w=data("1 2 2 2 2"),
        flat=ints(4, 2, 2),
        back=ints(2, 1, 2, 2, 2),
    )
    .near(
        "rows_regrouped",
        "v = Reshape(w, other); p = MatMul(r, v)",
        x=data("2 2 2"),
        w=data("2 2"),
        flat=ints(2, 4),
        other=ints(4, 1),
        back=ints(2, 1, 1),
    )
    .near(
        "batches_cross",
        "v = Reshape(w, other); p = MatMul(r, v)",
        x=data("2 1 2 2"),
        w=data("2 2 2"),
        flat=ints(1, 2, 2, 2),
        other=ints(2, 1, 2, 2),
        back=ints(2, 2, 2, 2),
    ),
    pattern("matmul_then_batch_norm", f"p = MatMul(x, w); y = {BATCH_NORM.format('p')}", x=_X, w=_W, **statistics("N"))
    .near("through_a_transpose", f"t = Transpose(p); y = {BATCH_NORM.format('t')}")
    .near("through_a_reshape", f"t = Reshape(p, shape); y = {BATCH_NORM.format('t')}", shape=ints(1, "M", "N"))
    .near("batched", x=data("B M K")),
    pattern(
        "gemm_then_batch_norm",
        f"p = Gemm(x, w, b); y = {BATCH_NORM.format('p')}",
        x=_X,
        w=_W,
        b=weights("N"),
        **statistics("N"),
    ).near("scaled", "p = Gemm<alpha=2.0, beta=0.5>(x, w, b)"),
    pattern("einsum_as_matmul", 'y = Einsum<equation="bij,bjk->bik">(x, w)', x=data("B M K"), w=data("B K N"))
    .near("second_transposed", 'y = Einsum<equation="bij,bkj->bik">(x, w)')
    .near("result_transposed", 'y = Einsum<equation="bij,bjk->bki">(x, w)')
    .near("batch_summed", 'y = Einsum<equation="bij,bjk->ik">(x, w)'),
    pattern(
        "parallel_matmuls",
        "q = MatMul(x, wq); k = MatMul(x, wk); v = MatMul(x, wv); s = Sub(q, k); y = Mul(s, v)",
        x=data("B M K"),
        wq=_W,
        wk=_W,
        wv=_W,
    ),
    pattern(
        "slice_then_matmul",
        "s = Slice(x, start, end, axes); y = MatMul(s, w)",
        x=data("4 M K"),
        w=_W,
        start=ints(1),
        end=ints(4),
        axes=ints(0),
    ),
]
