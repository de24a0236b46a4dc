"""Ordinary nodes that go wrong side by side, although no rewrite is known for them."""

from onnx_conform.patterns.operands import data, flags, index, ints, number, numbers, truth, weights, whole
from onnx_conform.patterns.pattern import Pattern, listed
from onnx_conform.values.dtypes import F32, I32, I64, U4


def _on_every_axis(reduction: Pattern) -> Pattern:
    for new, axis, keep in ((new, axis, keep) for new in (0, 2, -1) for axis in range(-4, 4) for keep in (0, 1)):
        name = f"new_{new}_reduced_{axis}_keepdims_{keep}".replace("-", "m")
        reduction = reduction.near(name, f"y = ReduceMax<keepdims={keep}>(u, axes)", new=ints(new), axes=ints(axis))
    return reduction


_UNEVEN = "pads=[0, 1, 0, 2], kernel_shape=[2, 3]"

PATTERNS = [
    _on_every_axis(
        listed(
            "unsqueeze_then_reduce",
            "u = Unsqueeze(x, new); y = ReduceSum(u, axes)",
            x=data("2 3 4"),
            new=ints(2),
            axes=ints(-2),
        )
    ),
    listed("pool_then_channel_step", "p = GlobalMaxPool(x); y = Add(p, k)", x=data("2 2 5"), k=weights("1 2 1"))
    .near("of_length_1", x=data("2 2 1"))
    .near("of_an_image", x=data("2 3 4 4"), k=weights("1 3 1 1"))
    .near("of_one_pixel", x=data("2 3 1 1"), k=weights("1 3 1 1"))
    .near("scaled", "y = Mul(p, k)", x=data("2 2 1"))
    .near("averaged", "p = GlobalAveragePool(x)", x=data("2 2 1")),
    listed(
        "norm_then_broadcast",
        "n = GroupNormalization<num_groups=8>(x, scale, bias); y = Sub(n, other)",
        x=data("1 24 1 1"),
        scale=weights("24"),
        bias=weights("24"),
        other=data("1 1 1 1"),
        opset=21,
    )
    .near("of_an_image", x=data("1 24 2 3"))
    .near("by_instance", "n = InstanceNormalization(x, scale, bias)", x=data("1 24 2 3"))
    .near("by_layer", "n = LayerNormalization(x, scale, bias)", x=data("1 2 1 24")),
    listed(
        "pool_then_resized_channels",
        'p = LpPool<kernel_shape=[2, 3]>(x); y = Resize(p, "", scales)',
        x=data("1 3 3 3"),
        scales=numbers("4", 1, 2, 1, 1).of(F32),
    )
    .near("fewer", 'y = Resize(p, "", "", sizes)', x=data("6 2 2 3"), sizes=ints(6, 1, 1, 2))
    .near("of_an_average", "p = AveragePool<kernel_shape=[2, 3]>(x)")
    .near("of_a_maximum", "p = MaxPool<kernel_shape=[2, 3]>(x)"),
    listed(
        "conv_of_one_part",
        "y0, b = Split(x, sizes); c = Conv(b, w); y = Concat<axis=2>(c, k)",
        x=data("2 1 3"),
        sizes=ints(1, 1),
        w=data("1 1 1"),
        k=weights("1 1 2"),
    ).near("of_channels", "y0, b = Split<axis=1>(x, sizes); y = Concat<axis=1>(c, k)", x=data("1 2 2")),
    listed("idle_after_one_result", "a, y1 = TopK(x, k); y = Identity(a)", x=data("2 5"), k=ints(3))
    .near("of_a_constant", x=weights("2 5"))
    .near("as_einsum", 'y = Einsum<equation="...b">(a)')
    .near("of_split", "a, y1 = Split(x, sizes)", x=weights("3 2"), sizes=ints(2, 1))
    .near("of_max_pool", "a, y1 = MaxPool<kernel_shape=[2]>(x)", x=weights("1 1 5")),
    listed("output_beside_an_empty_reader", "y = Neg(x); y1 = Less(other, y)", x=data("1 1"), other=data("1 0"))
    .near("added", "y1 = Add(other, y)")
    .near("of_a_row", x=data("1 5"), other=data("0 1")),
    listed("size_after_padding", f"p = MaxPool<{_UNEVEN}>(x); y = Size(p)", x=data("1 2 3 4"))
    .near("as_shape", "y = Shape(p)")
    .near("of_an_average", f"p = AveragePool<{_UNEVEN}>(x)")
    .near("of_a_conv", f"p = Conv<{_UNEVEN}>(x, w)", w=weights("3 2 2 3"))
    .near("by_auto_pad", 'p = MaxPool<auto_pad="SAME_UPPER", kernel_shape=[3, 2]>(x)'),
    listed(
        "scatter_then_idle",
        "s = ScatterND(x, at, updates); y = Identity(s)",
        x=data("1 2"),
        at=numbers("1 2", 0, 1).of(I64),
        updates=weights("1"),
    ).near("of_fed_updates", updates=data("1")),
    listed("folded_node", "f = ReduceSumSquare(k); y = Add(x, f)", x=data("1 1"), k=weights("2 2"))
    .near("of_integers", dtype=I32)
    .near(
        "of_groups", "f = ConvTranspose<group=2>(k, w, b)", k=weights("1 2 1 1"), w=weights("2 1 1 1"), b=weights("2")
    )
    .near("of_an_old_softmax", "f = LogSoftmax(k)", k=weights("1 2 1"), opset=11),
    listed(
        "constant_signal",
        "s = STFT(signal, step, window); y = Neg(s)",
        signal=weights("1 8 1"),
        step=index(3),
        window=data("8"),
    ),
    listed(
        "old_softmax_in_a_branch",
        """s = Softmax(x)
        y = If<then_branch = yes () => (a) { a = Neg(s) }, else_branch = no () => (b) { b = Abs(s) }>(which)""",
        x=data("A B C"),
        which=truth(True).fed(),
        opset=12,
    ),
    listed(
        "indices_of_an_unsized_pool",
        'y, y1 = MaxPool<auto_pad="SAME_LOWER", kernel_shape=[2]>(x)',
        x=data("N C W"),
        W=6,
        symbolic="N C W",
    ),
    listed(
        "packed_requantisation",
        "d = DequantizeLinear(x, scale, zero); y = QuantizeLinear(d, scale, zero)",
        x=whole(0, 15, "A B", U4),
        scale=number(0.25),
        zero=number(7).of(U4),
        opset=21,
    ),
    listed("log_sum_exp_on_a_fed_axis", "y = ReduceLogSumExp(x, axes)", x=data("1 1 1"), axes=ints(2).fed()),
    listed("extremes_of_one_operand", "m = Min(x); y = Max(m)", x=data("A B"))
    .near("then_bounded", "y = Max(m, low)", low=number(-1))
    .near("after_a_bound", "m = Min(x, high)", high=number(1)),
    listed(
        "reduce_after_a_noop",
        "n = ReduceL2<keepdims=0, noop_with_empty_axes=1>(x); y = ReduceL2(n, axes)",
        x=data("A B"),
        axes=ints(-1),
    ),
    listed(
        "data_dependent_size_broadcast",
        "y = Compress(x, kept); y1 = Where(c, other, y)",
        x=data("1"),
        kept=flags("1").constant(),
        c=flags("1 2"),
        other=data("1 2"),
    ).near("of_a_fed_condition", kept=flags("1")),
]
