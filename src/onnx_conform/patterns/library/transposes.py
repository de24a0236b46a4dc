"""Transposes, which are merged, cancelled, or pushed through the step between them."""

from onnx_conform.patterns.operands import data, index, ints, numbers, weights
from onnx_conform.patterns.pattern import Pattern, Setting, pattern
from onnx_conform.values.dtypes import F32

_X = data("A B C")


def _between_transposes(name: str, step: str, **settings: Setting) -> Pattern:
    text = f"t = Transpose<perm=[1, 2, 0]>(x); u = {step}; y = Transpose<perm=[2, 0, 1]>(u)"
    return pattern(f"transposed_{name}", text, x=_X, **settings)


PATTERNS = [
    pattern("two_transposes", "t = Transpose<perm=[1, 2, 0]>(x); u = Transpose<perm=[2, 0, 1]>(t); y = Neg(u)", x=_X)
    .near("give_the_output", "y = Transpose<perm=[2, 0, 1]>(t)")
    .near("both_by_default", "t = Transpose(x); u = Transpose(t)"),
    pattern(
        "transpose_as_reshape",
        "t = Transpose<perm=[0, 2, 1, 3]>(x); y = Reshape(t, shape)",
        x=data("A 1 B C"),
        shape=ints("A", -1),
    ).near("order_changes", x=data("A 2 B C")),
    _between_transposes("add", "Add(t, k)", k=weights("A"))
    .near("where", "c = Less(t, k); u = Where(c, t, k)")
    .near("prelu", "u = PRelu(t, k)")
    .near("transposed_otherwise", "other = Transpose<perm=[2, 1, 0]>(x); u = Add(t, other)"),
    _between_transposes("concat", "Concat<axis=-1>(t, k)", k=weights("B C 1"))
    .near("split", "u, y2 = Split<axis=1>(t, sizes)", sizes=ints(1, 2))
    .near("gather", "u = Gather<axis=1>(t, at)", at=ints(2, 0))
    .near("tile", "u = Tile(t, times)", times=ints(2, 1, 1))
    .near("cumulative_sum", "u = CumSum(t, axis)", axis=index(0)),
    _between_transposes("reduce", "ReduceMax(t, axes)", axes=ints(-1))
    .near("axis_dropped", "u = ReduceSum<keepdims=0>(t, axes); y = Transpose(u)")
    .near("first_axis_dropped", "u = ReduceSum<keepdims=0>(t, axes); y = Neg(u)", axes=ints(0))
    .near("no_axes", "u = ReduceSum<noop_with_empty_axes=1>(t)")
    .near("argmax", "u = ArgMax<axis=1, keepdims=0>(t); y = Transpose(u)")
    .near("squeeze", "r = ReduceMax(t, axes); u = Squeeze(r, axes); y = Transpose(u)")
    .near("unsqueeze", "u = Unsqueeze(t, axes); y = Transpose<perm=[2, 0, 1, 3]>(u)"),
    _between_transposes("pad", "Pad(t, pads)", pads=ints(1, 0, 0, 0, 2, 0)).near(
        "on_axes", 'u = Pad(t, pads, "", axes)', pads=ints(1, 2), axes=ints(-1)
    ),
    _between_transposes("slice", "Slice(t, starts, ends, axes)", starts=ints(1), ends=ints(3), axes=ints(0)),
    _between_transposes("softmax", "Softmax<axis=1>(t)")
    .near("before_opset_13", opset=12)
    .near("layer_norm", "u = LayerNormalization(t, scale)", scale=weights("A")),
    pattern(
        "transposed_resize",
        """t = Transpose<perm=[0, 3, 1, 2]>(x); u = Resize<mode="nearest">(t, "", scales)
        y = Transpose<perm=[0, 2, 3, 1]>(u)""",
        x=data("1 H W C"),
        scales=numbers("4", 1, 1, 2, 1).of(F32),
    )
    .near("linear", 'u = Resize<mode="linear">(t, "", scales)')
    .near("on_axes", 'u = Resize<axes=[3]>(t, "", "", sizes)', sizes=ints(6))
    .near("max_pool", "u = MaxPool<kernel_shape=[2, 1]>(t)"),
    pattern("einsum_as_transpose", 'y = Einsum<equation="abc->cab">(x)', x=data("A 2 5"))
    .near("also_sums", 'y = Einsum<equation="abc->ca">(x)')
    .near("also_sums_the_first", 'y = Einsum<equation="abc->cb">(x)')
    .near("diagonal", 'y = Einsum<equation="aba->ba">(x)', x=data("A 2 A")),
]
