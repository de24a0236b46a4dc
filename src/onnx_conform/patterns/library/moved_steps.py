"""Steps that an optimiser moves past a neighbour, or drops because the neighbour undoes them."""

from onnx_conform.patterns.operands import END, between, data, index, ints, number, numbers, truth, weights, whole
from onnx_conform.patterns.pattern import Pattern, listed
from onnx_conform.values.dtypes import F16, F32, I8, I32, I64, U8

_X = data("A B C")
_OLD_SLICES = "p = Slice<starts=[0], ends=[{0}], axes=[1]>(c); q = Slice<starts=[{0}], ends=[4], axes=[1]>(c)"
_BORDER = ints(0, 0, 1, 1, 0, 0, 1, 0)
_ROWS, _COLUMNS = numbers("4", 1, 1, 2, 1).of(F32), numbers("4", 1, 1, 1, 3).of(F32)


def _batch_first(op: str, gates: int) -> Pattern:
    """A recurrent layer with the batch first, as PyTorch exports it."""
    return listed(
        f"batch_first_{op.lower()}",
        f"""t = Transpose<perm=[1, 0, 2]>(x); steps = {op}<hidden_size=2>(t, w, r); s = Squeeze(steps, axes)
        y = Transpose<perm=[1, 0, 2]>(s)""",
        x=data("B S 2"),
        w=weights(f"1 {2 * gates} 2", 0.1, 0.5),
        r=weights(f"1 {2 * gates} 2", 0.1, 0.5),
        axes=ints(1),
    ).near(
        "both_ways",
        f"""steps = {op}<hidden_size=2, direction="bidirectional">(t, w, r); u = Transpose<perm=[0, 2, 1, 3]>(steps)
        s = Reshape(u, shape)""",
        w=weights(f"2 {2 * gates} 2", 0.1, 0.5),
        r=weights(f"2 {2 * gates} 2", 0.1, 0.5),
        shape=ints(0, 0, -1),
    )


PATTERNS = [
    _batch_first("LSTM", 4),
    _batch_first("GRU", 3),
    _batch_first("RNN", 1),
    listed(
        "transposed_reshape",
        "t = Transpose<perm=[1, 0, 2]>(x); r = Reshape(t, shape); y = Transpose<perm=[3, 0, 2, 1]>(r)",
        x=data("4 B C"),
        shape=ints("B", 2, 2, "C"),
    )
    .near("splits_across_axes", shape=ints(2, "B", 2, "C"))
    .near("moves_a_1", "y = Transpose<perm=[2, 0, 1]>(r)", x=data("1 B C"), shape=ints(1, "B", "C"))
    .near("merges_axes", "y = Transpose(r)", shape=ints("B", -1)),
    listed(
        "transposed_squeeze",
        "t = Transpose<perm=[2, 0, 3, 1]>(x); s = Squeeze(t, axes); y = Transpose<perm=[1, 2, 0]>(s)",
        x=data("A 1 B 1"),
        axes=ints(-1),
    )
    .near("of_all_ones", "s = Squeeze(t); y = Transpose(s)")
    .near("before_opset_13", "s = Squeeze<axes=[2]>(t)", opset=12),
    listed(
        "step_before_a_transpose",
        "t = Transpose<perm=[0, 3, 1, 2]>(x); m = Mul(t, k); y = Transpose<perm=[0, 2, 3, 1]>(m)",
        x=data("1 H W C"),
        k=weights("C 1 1"),
    ).near("of_bytes", "c = Cast<to=$T>(x); t = Transpose<perm=[0, 3, 1, 2]>(c)", x=whole(0, 255, "1 H W C", U8)),
    listed(
        "gather_before_a_transpose",
        "g = Gather<axis=0>(x, at); t = Transpose<perm=[1, 2, 0]>(g); y = Reshape(t, shape)",
        x=data("1 A B C"),
        at=index(0),
        shape=ints("B", -1),
    )
    .near("of_a_batch", x=data("2 A B C"))
    .near("0_copies_a_size", shape=ints(0, -1)),
    listed(
        "slices_of_a_concat",
        "c = Concat<axis=1>(a, b); p = Slice(c, zero, middle, axes); q = Slice(c, middle, end, axes); y = Sub(p, q)",
        a=data("A 2"),
        b=data("A 2"),
        zero=ints(0),
        middle=ints(2),
        end=ints(END),
        axes=ints(1),
    )
    .near("across_the_seam", a=data("A 1"), b=data("A 3"))
    .near("strided", "q = Slice(c, middle, end, axes, steps)", steps=ints(2))
    .near("from_the_back", middle=ints(-2))
    .near("on_another_axis", axes=ints(0), A=4)
    .near("before_opset_10", _OLD_SLICES.format(2), opset=9)
    .near("before_opset_10_from_the_back", _OLD_SLICES.format(-2), opset=9)
    .near("before_opset_10_across_the_seam", _OLD_SLICES.format(2), a=data("A 1"), b=data("A 3"), opset=9)
    .near("of_second_results", "a, b = Split<axis=1, num_outputs=2>(x); c = Concat<axis=1>(b, a)", x=data("A 4")),
    listed(
        "halves_in_reverse",
        "b = Slice(x, middle, end, axes); a = Slice(x, zero, middle, axes); y = Concat<axis=1>(b, a)",
        x=data("A 6"),
        zero=ints(0),
        middle=ints(3),
        end=ints(6),
        axes=ints(-1),
    )
    .near("odd_size", x=data("A 7"), end=ints(7))
    .near("before_opset_18", opset=17),
    listed(
        "unstack_then_stack",
        """a, b = Split<axis=1, num_outputs=2>(x); p = Squeeze(a, old); q = Squeeze(b, old)
        u = Unsqueeze(p, new); v = Unsqueeze(q, new); y = Concat<axis=2>(u, v)""",
        x=data("A 2 C"),
        old=ints(1),
        new=ints(2),
    )
    .near("in_another_order", "y = Concat<axis=2>(v, u)")
    .near("joined_on_an_old_axis", "y = Concat<axis=0>(u, v)")
    .near("joined_at_once", "y = Concat<axis=1>(p, q)")
    .near("joined_at_once_on_the_batch", "y = Concat<axis=0>(p, q)"),
    listed(
        "extreme_of_a_stack",
        "u = Unsqueeze(a, axes); v = Unsqueeze(b, axes); c = Concat<axis=0>(u, v); y = ReduceMax<keepdims=0>(c, axes)",
        a=data("A B"),
        b=data("A B"),
        axes=ints(0),
    )
    .near("minimum", "y = ReduceMin<keepdims=0>(c, axes)")
    .near("of_longer_parts", "c = Concat<axis=0>(a, b)")
    .near("of_a_row_and_a_matrix", "c = Concat<axis=0>(a, b)", a=data("1 B"))
    .near("over_another_axis", "y = ReduceMax<keepdims=0>(c, other)", other=ints(1)),
    listed(
        "cast_before_non_zero", "c = Cast<to=$T>(x); y = NonZero(c)", x=numbers("A B", 0, 3, 256, 0, -1).of(I32).fed()
    )
    .near("wraps", dtype=I8)
    .near("twice", "other = NonZero(c); y2 = Neg(other)"),
    listed(
        "slice_before_gather_elements",
        "s = Slice(x, start, end, axes, steps); y = GatherElements<axis=1>(s, at)",
        x=data("A 5"),
        start=ints(0),
        end=ints(3),
        axes=ints(1),
        steps=ints(1),
        at=whole(0, 2, "A 2"),
    )
    .near("negative_indices", at=whole(-3, -1, "A 2"))
    .near("starts_later", start=ints(1), end=ints(4))
    .near("strided", end=ints(5), steps=ints(2)),
    listed(
        "two_resizes",
        'r = Resize(x, "", rows); y = Resize(r, "", columns)',
        x=data("1 2 H W"),
        rows=_ROWS,
        columns=_COLUMNS,
    )
    .near("on_one_axis", rows=numbers("4", 1, 1, 1, 0.5).of(F32), W=4)
    .near(
        "by_sizes",
        'r = Resize<axes=[2]>(x, "", "", high); y = Resize<axes=[3]>(r, "", "", wide)',
        high=ints(5),
        wide=ints(7),
    )
    .near(
        "by_axes",
        'r = Resize<axes=[2]>(x, "", twice); y = Resize<axes=[3]>(r, "", twice)',
        twice=number(2, "1").of(F32),
    )
    .near(
        "on_one_axis_spelt_twice",
        'r = Resize<axes=[3]>(x, "", twice); y = Resize<axes=[-1]>(r, "", twice)',
        twice=number(2, "1").of(F32),
    ),
    listed(
        "pad_then_grouped_conv",
        "p = Pad(x, pads); y = Conv<group=2>(p, w)",
        x=data("1 4 3 3"),
        pads=_BORDER,
        w=weights("4 2 2 2"),
    )
    .near("on_the_channels", x=data("1 2 3 3"), pads=ints(0, 1, 1, 0, 0, 1, 0, 0))
    .near("with_pads_of_its_own", "y = Conv<group=2, pads=[0, 1, 1, 0], strides=[2, 1]>(p, w)"),
    listed(
        "pad_then_conv_transpose",
        "p = Pad(x, pads); y = ConvTranspose<pads=[1, 1, 1, 1]>(p, w)",
        x=data("1 2 3 3"),
        pads=_BORDER,
        w=weights("2 2 2 2"),
    )
    .near("strided", "y = ConvTranspose<pads=[1, 1, 1, 1], strides=[2, 2]>(p, w)")
    .near("without_pads_of_its_own", "y = ConvTranspose(p, w)")
    .near("groups", "y = ConvTranspose<group=2, pads=[1, 1, 1, 1]>(p, w)")
    .near("strided_groups", "y = ConvTranspose<group=2, pads=[1, 1, 1, 1], strides=[2, 2]>(p, w)"),
    listed(
        "mul_then_conv_transpose",
        "m = Mul(x, k); y = ConvTranspose(m, w)",
        x=data("1 4 4 4"),
        k=weights("4 1 1"),
        w=weights("4 2 2 2"),
    )
    .near("groups", "y = ConvTranspose<group=2>(m, w)")
    .near("by_position", k=weights("4"))
    .near("widens_the_channels", x=data("1 1 4 4")),
    listed(
        "stride_moved_up",
        "c = Conv(x, w); r = Relu(c); y = Conv<strides=[2, 2]>(r, w2)",
        x=data("1 2 6 6"),
        w=weights("2 2 2 2"),
        w2=weights("2 2 1 1"),
    )
    .near("padded", "y = Conv<strides=[2, 2], pads=[1, 1, 0, 0]>(r, w2)")
    .near("past_a_map", "r = Add(c, k)", k=weights("5 5"))
    .near("past_a_residual", "r = Add(c, x)", w=weights("2 2 1 1")),
    listed(
        "conv_transpose_with_zero_bias",
        "y = ConvTranspose(x, w, b)",
        x=data("1 2 2 2"),
        w=weights("2 M 2 2"),
        b=number(0, "M"),
    ),
    listed(
        "integer_conv_with_zero_bias",
        "y = QLinearConv(x, scale, zero, w, w_scale, w_zero, y_scale, zero, b)",
        x=whole(0, 255, "1 2 3 3", U8),
        w=whole(-63, 63, "M 2 2 2", I8).constant(),
        scale=number(0.02),
        zero=number(121).of(U8),
        w_scale=number(0.03),
        w_zero=number(0).of(I8),
        y_scale=number(0.11),
        b=number(0, "M").of(I32),
    ),
    listed(
        "gemm_reshape_add",
        "p = Gemm<transB=1>(x, w, c); r = Reshape(p, shape); y = Add(r, k)",
        x=data("4 K"),
        w=weights("N K"),
        c=weights("N"),
        shape=ints(2, 2, "N"),
        k=weights("N"),
    )
    .near("channels_move", shape=ints("N", 4), k=weights("4"), N=2)
    .near("scaled_column", "y = Mul(r, k)", shape=ints(-1, 1))
    .near("without_a_bias", "p = Gemm<beta=0.5, transB=1>(x, w)"),
    listed(
        "reshapes_that_broadcast",
        "r = Reshape(x, flat); v = Reshape(w, other); p = MatMul(r, v); y = Reshape(p, back)",
        x=data("1 2 M K"),
        w=data("1 2 K N"),
        flat=ints(2, "M", "K"),
        other=ints(2, "K", "N"),
        back=ints(1, 2, "M", "N"),
    ).near(
        "inner_sizes_regrouped",
        x=data("1 2 2 2"),
        w=data("1 2 2 2"),
        flat=ints(1, 2, 4),
        other=ints(1, 4, 2),
        back=ints(1, 1, 2, 2),
    ),
    listed(
        "expand_before_matmul",
        "e = Expand(w, shape); y = MatMul(x, e)",
        x=data("B M K"),
        w=data("1 K N"),
        shape=ints("B", "K", "N"),
    )
    .near("other_lacks_the_batch", x=data("1 M K"))
    .near("along_the_sum", w=data("B 1 N"))
    .near("of_a_constant", "shape = Shape(x)", w=weights("1 K N"), symbolic="B"),
    listed(
        "two_gemms_with_relus",
        "p = MatMul(x, w); a = Add(p, b); r = Relu(a); q = MatMul(r, w2); y = Add(q, b)",
        x=data("M 4"),
        w=weights("4 4"),
        w2=weights("4 4"),
        b=weights("4"),
    ),
    listed(
        "flattened_softmax",
        """scores = MatMul(q, k); r = Reshape(scores, flat); p = Softmax<axis=1>(r); s = Reshape(p, back)
        y = MatMul(s, v)""",
        q=between(-1, 1, "1 H S E"),
        k=between(-1, 1, "1 H E S"),
        v=data("1 H S E"),
        flat=ints(-1, "S"),
        back=ints(1, "H", "S", "S"),
    ).near("over_two_axes", flat=ints("H", -1)),
    listed("dropout_at_ratio_0", "d = Dropout<ratio=0.0>(x); y = Neg(d)", x=_X, opset=10),
    listed(
        "half_through_float32", f"w = Cast<to={F32.code}>(x); h = Cast<to={F16.code}>(w); y = Neg(h)", x=_X, dtype=F16
    ).near("from_integers", x=whole(-2000, 2000, "A B", I64)),
    listed(
        "loop_value_passed_through",
        "y, y2 = Loop<body=b (int64 i, bool go, p, q) => (on, p2, q2) "
        "{on = Identity(go); p2 = Add(p, q); q2 = Identity(q)}>(trips, starts, x, other)",
        x=data("A B"),
        other=data("A B"),
        trips=index(3),
        starts=truth(True),
    )
    .near("of_a_constant", other=weights("A B"))
    .near(
        "values_change_places",
        "y, y2 = Loop<body=b (int64 i, bool go, p, q) => (on, p2, q2) "
        "{on = Identity(go); p2 = Identity(q); q2 = Identity(p)}>(trips, starts, x, other)",
    )
    .near(
        "start_from_one_value",
        "y, y2 = Loop<body=b (int64 i, bool go, p, q) => (on, p2, q2) "
        "{on = Identity(go); p2 = Add(p, q); q2 = Neg(q)}>(trips, starts, x, x)",
    )
    .near(
        "starts_empty",
        "y, y2 = Loop<body=b (int64 i, bool go, p, q) => (on, p2, q2) "
        "{on = Identity(go); p2 = Concat<axis=0>(p, q); q2 = Neg(q)}>(trips, starts, x, other)",
        x=data("0 B"),
    ),
    listed(
        "channels_reversed_before_conv",
        "g = Gather<axis=1>(x, order); m = Sub(g, mean); y = Conv(m, w)",
        x=data("1 3 3 3"),
        order=ints(2, 1, 0),
        mean=weights("3 1 1"),
        w=weights("2 3 2 2"),
    )
    .near("rotated", order=ints(1, 2, 0))
    .near("by_split", "r, gr, b = Split<axis=1, num_outputs=3>(x); g = Concat<axis=1>(b, gr, r)")
    .near("by_position", mean=weights("3"))
    .near("of_the_rows", "g = Gather<axis=2>(x, order)")
    .near("depthwise", "d = Conv<group=3>(m, w2); y = Conv(d, w)", w2=weights("3 1 2 2"))
    .near("channels_last", "last = Gather<axis=3>(x, order); g = Transpose<perm=[0, 3, 1, 2]>(last)")
    .near("padded", "p = Pad(m, pads); y = Conv(p, w)", pads=ints(0, 1, 0, 0, 0, 0, 0, 0), w=weights("2 4 2 2")),
    listed(
        "transposes_around_a_flat_matmul",
        """t = Transpose<perm=[1, 2, 0]>(x); r = Reshape(t, flat); p = MatMul(w, r); s = Reshape(p, back)
        y = Transpose<perm=[2, 0, 1]>(s)""",
        x=data("B K N"),
        w=data("M K"),
        flat=ints("K", "B*N"),
        back=ints("M", "N", "B"),
    ).near("columns_regrouped", back=ints("M", "B", "N"), B=2),
    listed(
        "channels_sliced_before_resize",
        """s = Slice(x, start, end, axes); t = Transpose<perm=[0, 3, 1, 2]>(s); y = Resize(t, "", scales)""",
        x=whole(0, 255, "1 H W 4", U8),
        start=ints(0),
        end=ints(3),
        axes=ints(3),
        scales=_ROWS,
    ).near("rows_sliced", axes=ints(1), start=ints(1)),
    listed(
        "gather_of_kept_boxes",
        """kept = NonMaxSuppression(boxes, scores, most, overlap); column = Slice(kept, start, end, axes)
        at = Squeeze(column, axes); y = Gather<axis=1>(boxes, at)""",
        boxes=numbers("1 3 4", 0, 0, 2, 2, 0, 0.25, 2, 2, 5, 5, 7, 8).of(F32).fed(),
        scores=numbers("1 1 3", 0.5, 0.75, 0.625).of(F32).fed(),
        most=ints(3),
        overlap=number(0.5, "1").of(F32),
        start=ints(2),
        end=ints(3),
        axes=ints(1),
    ),
    listed(
        "sequence_from_a_branch",
        """parts = If<then_branch=t () => (a) {a = SequenceConstruct(x, other)},
        else_branch=e () => (b) {b = SequenceConstruct(other, x)}>(c); y = SequenceAt(parts, at)""",
        x=data("A B"),
        other=data("A B"),
        c=truth(False).fed(),
        at=index(-1),
    ).near("joined", "y = ConcatFromSequence<axis=1>(parts)"),
    listed(
        "fed_conv_add_relu",  # constant weights would move it into the blocked layout
        "c = Conv(x, w, b); a = Add(c, other); y = Relu(a)",
        x=data("2 C 4 4"),
        w=data("M C 2 2"),
        b=weights("M"),
        other=data("2 M 3 3"),
    )
    .near("residual_broadcasts", other=data("1 M 3 3"))
    .near("residual_widens", x=data("2 C 2 2")),
    listed(
        "blocked_resize",  # as PyTorch exports it, which is the form that has a kernel in the blocked layout
        """c = Conv(x, w)
        y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(c, "", scales)""",
        x=data("1 16 2 2"),
        w=weights("16 16 1 1", 0.1, 0.5),
        scales=_ROWS,
    )
    .near("of_the_channels", scales=numbers("4", 1, 2, 1, 1).of(F32))
    .near("on_axes", 'y = Resize<axes=[0, 1, 3, 2], mode="linear">(c, "", scales)'),
    listed(
        "transposed_crop",
        """t = Transpose<perm=[0, 3, 1, 2]>(x)
        u = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(t, roi, "", sizes)
        y = Transpose<perm=[0, 2, 3, 1]>(u)""",
        x=data("1 H W C"),
        roi=numbers("8", 0, 0, 0.125, 0.25, 1, 1, 0.75, 0.875).of(F32),
        sizes=ints(1, "C", 2, 4),
    ),
    listed(
        "reshaped_quantised_weights",
        "wf = DequantizeLinear<axis=0>(w, scale); r = Reshape(wf, shape); y = Gemm<transB=1>(x, r)",
        x=data("M 8"),
        w=whole(-63, 63, "N 2 4", I8).constant(),
        scale=numbers("N", 0.03, 0.02, 0.01),
        shape=ints("N", 8),
    ).near("rows_regrouped", x=data("M 4"), shape=ints("2*N", 4)),
    listed("split_into_one", "s = Split<axis=1, num_outputs=1>(x); y = Neg(s)", x=_X),
    listed(
        "pad_then_same_conv_integer",
        'p = Pad(x, pads); y = ConvInteger<auto_pad="SAME_LOWER", strides=[2, 1]>(p, w)',
        x=whole(0, 255, "1 C 4 4", U8),
        pads=_BORDER,
        w=whole(0, 255, "M C 2 2", U8).constant(),
    ).near("dilated", 'y = ConvInteger<auto_pad="SAME_UPPER", dilations=[2, 2]>(p, w)'),
]
