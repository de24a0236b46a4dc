"""Convolutions and pools, and what is folded into them. A result is as wide as it is deep, so a wrong axis fits."""

from onnx_conform.patterns.library.products import BATCH_NORM, statistics
from onnx_conform.patterns.operands import Operand, between, data, ints, number, numbers, weights, whole
from onnx_conform.patterns.pattern import Pattern, pattern
from onnx_conform.values.dtypes import F32, U8

CONV: dict[str, Operand] = {"x": data("N C 4 4"), "w": weights("M C 2 2"), "b": weights("M")}
_TRANSPOSED: dict[str, Operand] = {"x": data("N C 2 2"), "w": weights("C M 2 2"), "b": weights("M")}
_BORDER = ints(0, 0, 1, 1, 0, 0, 1, 0)
_NEGATIVE = between(-9, -1, "N C 4 4")  # the zeros of a Pad beat these; a pool's own padding does not
# Channels that fill the blocks of any vector width.
_BLOCKED: dict[str, Operand] = {"x": data("1 16 3 3"), "w": weights("16 16 1 1", 0.1, 0.5)}


def _after(op: str, name: str, step: str, **operands: Operand) -> Pattern:
    conv = CONV if op == "Conv" else _TRANSPOSED
    grouped = {"x": data("N 4 2 2"), "w": weights("4 2 2 2"), "b": weights("4")}
    by_channel = {key: x.shaped("4", *x.dims[1:]) for key, x in operands.items() if x.dims[:1] == ("M",)}
    prefix = "conv" if op == "Conv" else "conv_transpose"
    return (
        pattern(f"{prefix}_then_{name}", f"c = {op}(x, w, b); y = {step}", **conv, **operands, N=2)
        .near("groups", f"c = {op}<group=2>(x, w, b)", **grouped, **by_channel)
        .near("one_dimension", **{key: x.shaped(*x.dims[:-1]) for key, x in (conv | operands).items() if x.dims[1:]})
    )


def _padded(name: str, step: str, **operands: Operand) -> Pattern:
    return (
        pattern(
            f"pad_then_{name}",
            f"p = Pad(x, pads, fill); y = {step}",
            x=_NEGATIVE,
            pads=_BORDER,
            fill=number(0),
            **operands,
            N=2,
        )
        .near("crops", pads=ints(0, 0, -1, 1, 0, 0, 1, 0))
        .near("on_the_batch", pads=ints(1, 0, 1, 1, 0, 0, 1, 0))
        .near("as_wide_as_the_kernel", pads=ints(0, 0, 2, 0, 0, 0, 0, 2))
        .near("on_axes", "p = Pad(x, pads, fill, axes)", pads=ints(1, 0, 0, 2), axes=ints(3, 2))
        .near("through_a_cast", f"q = Pad(x, pads, fill); p = Cast<to={F32.code}>(q)")
    )


PATTERNS = [
    _after("Conv", "add", "Add(c, k)", k=weights("M 1 1"))
    .near("scalar", k=weights(""))
    .near("by_batch", k=weights("N 1 1 1")),
    _after("Conv", "mul", "Mul(c, k)", k=weights("M 1 1"))
    .near("scalar", k=weights(""))
    .near("by_batch", k=weights("N 1 1 1")),
    _after("ConvTranspose", "add", "Add(c, k)", k=weights("M 1 1")),
    _after("ConvTranspose", "mul", "Mul(c, k)", k=weights("M 1 1")),
    _after("Conv", "batch_norm", BATCH_NORM.format("c"), **statistics("M"))
    .near("trains", "y, y_mean, y_variance = BatchNormalization<training_mode=1>(c, scale, shift, mean, variance)")
    .near(
        "trains_with_unused_statistics",
        "y, m, v = BatchNormalization<training_mode=1>(c, scale, shift, mean, variance)",
    )
    .near("weights_used_again", f"n = {BATCH_NORM.format('c')}; d = Conv(n, w, b); y = {BATCH_NORM.format('d')}"),
    _after("ConvTranspose", "batch_norm", BATCH_NORM.format("c"), **statistics("M")),
    pattern(
        "batch_norm_then_mul",
        f"n = {BATCH_NORM.format('x')}; m = Mul(n, k); y = Add(m, b)",
        x=data("N C H W"),
        k=weights("C 1 1"),
        b=weights("C 1 1"),
        **statistics("C"),
    ),
    pattern("mul_then_conv", "m = Mul(x, k); y = Conv(m, w, b)", k=weights("C 1 1"), **CONV, N=2)
    .near("by_position", k=weights("4 4"))
    .near("groups", "y = Conv<group=2>(m, w)", x=data("N 4 3 3"), w=weights("4 2 2 2"), k=weights("4 1 1")),
    pattern("add_then_conv", "m = Add(x, k); y = Conv(m, w, b)", k=weights("C 1 1"), **CONV, N=2)
    .near("conv_pads", "y = Conv<pads=[1, 1, 1, 1]>(m, w, b)")
    .near(
        "batch_norm_and_conv_pads",
        f"m = {BATCH_NORM.format('x')}; y = Conv<pads=[1, 1, 1, 1]>(m, w, b)",
        **statistics("C"),
    ),
    pattern(
        "affine_then_conv",
        "m = Mul(x, k); a = Add(m, shift); y = Conv<pads=[0, 0, 0, 0]>(a, w, b)",
        k=number(1.5),
        shift=number(2),
        **CONV,
        N=2,
    ).near("same_padding", 'y = Conv<auto_pad="SAME_UPPER">(a, w, b)'),
    _after("Conv", "clip", "Clip(c, low, high)", low=number(-1), high=number(2))
    .near("relu", "y = Relu(c)")
    .near("leaky_relu", "y = LeakyRelu(c)")
    .near("hard_sigmoid", "y = HardSigmoid(c)")
    .near("hard_swish", "y = HardSwish(c)")
    .near("tanh", "y = Tanh(c)")
    .near("prelu", "y = PRelu(c, slope)", slope=weights("M")),
    pattern("conv_add_relu", "c = Conv(x, w, b); a = Add(c, other); y = Relu(a)", other=data("N M 3 3"), **CONV, N=2)
    .near("adds_itself", "a = Add(c, c)")
    .near("residual_is_still_needed", "n = Neg(other); a = Add(c, n); r = Relu(a); y = Mul(r, n)")
    .near("residual_widens", x=data("N C 2 2")),
    pattern(
        "residual_block",
        f"""c = Conv<pads=[1, 1, 1, 1]>(x, w); n = {BATCH_NORM.format("c")}; r = Relu(n)
        d = Conv(r, w2, b); a = Add(d, x); y = Relu(a)""",
        x=data("N C 3 3"),
        w=weights("C C 3 3", 0.1, 0.4),
        w2=weights("C C 1 1"),
        b=weights("C"),
        **statistics("C"),
        N=1,
    ).near("projected", "s = Conv(x, w3); a = Add(d, s)", w3=weights("C C 1 1")),
    pattern(
        "squeeze_and_excite",
        """d = Conv<group=4, pads=[1, 1, 1, 1]>(x, w); g = GlobalAveragePool(d)
        e = Conv(g, w2, b); gate = HardSigmoid(e); y = Mul(d, gate)""",
        x=data("N 4 H W"),
        w=weights("4 1 3 3", 0.1, 0.4),
        w2=weights("4 4 1 1"),
        b=weights("4"),
        N=1,
    ),
    pattern("conv_with_zero_bias", "y = Conv(x, w, b)", **CONV | {"b": number(0, "M")}, N=1),
    _padded("conv", "Conv(p, w, b)", w=CONV["w"], b=CONV["b"]),
    _padded("max_pool", "MaxPool<kernel_shape=[2, 2]>(p)")
    .near("with_indices", "y, y_at = MaxPool<kernel_shape=[2, 2]>(p)", x=between(1, 9, "N C 4 4"))
    .near("rounds_up", "y = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(p)", x=between(1, 9, "N C 4 4")),
    _padded("average_pool", "AveragePool<kernel_shape=[2, 2], count_include_pad=1>(p)")
    .near("own_pads_left_out", "y = AveragePool<kernel_shape=[3, 3], pads=[1, 0, 0, 1]>(p)")
    .near("rounds_up", "y = AveragePool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(p)"),
    pattern(
        "pad_then_conv_integer",
        "p = Pad(x, pads); y = ConvInteger(p, w, zero)",
        x=whole(0, 255, "1 C 4 4", U8),
        pads=_BORDER,
        w=whole(0, 255, "M C 2 2", U8).constant(),
        zero=number(0).of(U8),
    ).near("zero_point_is_not_0", zero=number(101).of(U8)),
    pattern(
        "convs_as_groups",
        "a, b = Split<axis=1, num_outputs=2>(x); c = Conv(a, w); d = Conv(b, w2); y = Concat<axis=1>(c, d)",
        x=data("N 4 3 3"),
        w=weights("2 2 2 2"),
        w2=weights("2 2 2 2"),
        N=1,
    )
    .near("other_padding", "c = Conv<pads=[1, 1, 0, 0]>(a, w); d = Conv<pads=[0, 0, 1, 1]>(b, w2)")
    .near("other_size", w2=weights("4 2 2 2"))
    .near("parts_crossed", "c = Conv(b, w); d = Conv(a, w2)"),
    pattern("blocked_add", "c = Conv(x, w); d = Conv(x, w2); a = Add(c, d); y = Relu(a)", w2=_BLOCKED["w"], **_BLOCKED)
    .near("block_not_filled", w=weights("20 16 1 1"), w2=weights("20 16 1 1"))
    .near("broadcast", "g = GlobalAveragePool(d); a = Add(c, g)")
    .near("multiplied", "g = GlobalAveragePool(d); a = Mul(c, g)")
    .near("one_channel", w2=weights("1 16 1 1"))
    .near("by_channel", "a = Mul(c, k)", k=weights("16 1 1"))
    .near("batch_norm", f"s = Add(c, d); a = {BATCH_NORM.format('s')}", **statistics("16")),
    pattern("blocked_concat", "c = Conv(x, w); d = Relu(x); e = Conv(d, w); y = Concat<axis=1>(c, e)", **_BLOCKED)
    .near("block_not_filled", w=weights("12 16 1 1"))
    .near("transposed", "y = Transpose<perm=[0, 2, 3, 1]>(c)")
    .near("resized", 'y = Resize(c, "", scales)', scales=numbers("4", 1, 1, 2, 3).of(F32))
    .near("resized_linearly", 'y = Resize<mode="linear">(c, "", scales)', scales=numbers("4", 1, 1, 2, 2).of(F32)),
    pattern("blocked_pool", "c = Conv(x, w); y = AveragePool<kernel_shape=[2, 2], strides=[2, 2]>(c)", **_BLOCKED)
    .near("rounds_up", "y = AveragePool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(c)")
    .near("dilated", "y = AveragePool<kernel_shape=[2, 2], dilations=[2, 2]>(c)", opset=19)
    .near("maximum", "y = MaxPool<kernel_shape=[2, 2], pads=[1, 0, 0, 1]>(c)")
    .near("with_indices", "y, y_at = MaxPool<kernel_shape=[2, 2]>(c)"),
]
