"""Steps that only move data, and are merged, cancelled or recognised as one operator."""

from onnx_conform.patterns.operands import END, data, index, ints, number, numbers, weights
from onnx_conform.patterns.pattern import pattern
from onnx_conform.values.dtypes import I64

_X = data("A B C")


def _phases(*order: str) -> str:
    slices = [f"p{phase} = Slice(x, from{phase}, ends, axes, steps)" for phase in order]
    return f"{'; '.join(slices)}; y = Concat<axis=1>({', '.join(f'p{phase}' for phase in order)})"


PATTERNS = [
    pattern(
        "two_reshapes",
        "r = Reshape(x, first); y = Reshape(r, second)",
        x=data("2 6 A"),
        first=ints(4, -1),
        second=ints(6, -1),
    )
    .near("0_copies_the_middle_shape", second=ints(0, -1))
    .near(
        "0_is_a_size",
        "r = Reshape<allowzero=1>(x, first); y = Reshape<allowzero=1>(r, second)",
        x=data("2 6 0"),
        first=ints(0, 4),
        second=ints(3, 0, 2),
    )
    .near(
        "0_is_a_size_then_read",
        "r = Reshape<allowzero=1>(x, first); s = Reshape<allowzero=1>(r, second); y = Shape(s)",
        x=data("2 6 0"),
        first=ints(0, 4),
        second=ints(3, 0, 2),
    )
    .near(
        "0_is_a_size_then_unsqueezed",
        "r = Reshape<allowzero=1>(x, first); y = Unsqueeze(r, axes)",
        x=data("2 6 0"),
        first=ints(0, 4),
        axes=ints(0),
    )
    .near("0_is_copied_then_moved", "y = Unsqueeze(r, axes)", x=data("0 6 2"), first=ints(0, 12), axes=ints(0))
    .near("first_is_computed", "first = Shape(other)", other=data("4 3*A"), second=ints(6, 6))
    .near("with_squeezes", "u = Unsqueeze(r, axes); y = Reshape(u, second)", axes=ints(0)),
    pattern(
        "computed_reshape",
        """shape = Shape(x)
        a = Gather(shape, first); a1 = Unsqueeze(a, axes)
        b = Gather(shape, second); b1 = Unsqueeze(b, axes)
        target = Concat<axis=0>(a1, b1, heads, rest)
        y = Reshape(x, target)""",
        x=data("A B 4"),
        first=index(0),
        second=index(1),
        axes=ints(0),
        heads=ints(2),
        rest=ints(-1),
    )
    .near("sizes_swapped", x=data("A 2*B 4"), first=index(1), second=index(0))
    .near("of_another_tensor", "shape = Shape(other)", other=data("2*A 1"))
    .near("size_computed", "ab = Mul(a1, b1); target = Concat<axis=0>(ab, heads, rest)")
    .near("by_slice", "ab = Slice(shape, axes, heads); target = Concat<axis=0>(ab, heads, rest)")
    .near(
        "by_start_and_end",
        "ab = Shape<start=-2, end=2>(x); target = Concat<axis=0>(ab, heads, rest)",
        x=data("A 2*B 4"),
    )
    .near("size_is_fed", heads=ints(2).fed()),
    pattern(
        "gathered_shape",
        "shape = Shape<start=1>(x); size = Gather(shape, at); y = Mul(size, k)",
        x=data("2 A 5 B"),
        at=index(1),
        k=ints(1, 2).fed(),
    )
    .near("from_the_back", at=index(-2))
    .near("after_a_transpose", "t = Transpose<perm=[2, 0, 3, 1]>(x); shape = Shape<start=1, end=-1>(t)")
    .near("size", "size = Size(x)"),
    pattern(
        "two_unsqueezes",
        "u = Unsqueeze(x, first); y = Unsqueeze(u, second)",
        x=data("A 2"),
        first=ints(1),
        second=ints(0),
    )
    .near("negative", first=ints(-1), second=ints(-2))
    .near("first_negative", first=ints(-2), second=ints(3))
    .near("both_last", first=ints(-1), second=ints(-1))
    .near("several", first=ints(3, 0), second=ints(1, -1)),
    pattern(
        "two_squeezes",
        "s = Squeeze(x, first); y = Squeeze(s, second)",
        x=data("1 A 1 B 1"),
        first=ints(0),
        second=ints(1),
    ).near("negative", first=ints(-1), second=ints(-2)),
    pattern(
        "squeeze_undone",
        "s = Squeeze(x, first); u = Unsqueeze(s, second); y = Neg(u)",
        x=data("A 1 B 1"),
        first=ints(1),
        second=ints(1),
    )
    .near("unsqueeze_first", "s = Unsqueeze(x, first); u = Squeeze(s, second)")
    .near("all_ones_squeezed", "s = Unsqueeze(x, first); u = Squeeze(s)"),
    pattern("flatten_as_reshape", "f = Flatten<axis=2>(x); y = Neg(f)", x=_X).near("empty", x=data("A 0 C")),
    pattern(
        "two_slices",
        "s = Slice(x, start, end, axis, step); y = Slice(s, start2, end2, axis2, step2)",
        x=data("A 7"),
        start=ints(1),
        end=ints(6),
        axis=ints(1),
        step=ints(1),
        start2=ints(1),
        end2=ints(3),
        axis2=ints(0),
        step2=ints(1),
    )
    .near("same_axis", axis2=ints(1))
    .near("same_axis_spelt_negative", axis2=ints(-1))
    .near("strided", axis2=ints(1), step=ints(2), end2=ints(END))
    .near("clamped", axis2=ints(1), end=ints(3), end2=ints(5))
    .near("backwards", axis2=ints(1), start2=ints(-1), end2=ints(-END), step2=ints(-2)),
    pattern(
        "slices_as_split",
        "a = Slice(x, zero, middle, axes); b = Slice(x, middle, end, axes); y = Neg(a); y2 = Neg(b)",
        x=data("A 6"),
        zero=ints(0),
        middle=ints(3),
        end=ints(6),
        axes=ints(-1),
    )
    .near("odd_size", x=data("A 7"), end=ints(7))
    .near("gap", "b = Slice(x, later, end, axes)", later=ints(4))
    .near("overlap", "b = Slice(x, earlier, end, axes)", earlier=ints(2))
    .near("stop_early", end=ints(5))
    .near("strided", "b = Slice(x, middle, end, axes, steps)", steps=ints(2)),
    pattern(
        "gathers_as_split",
        """n = Abs(x); a = Gather<axis=1>(n, i); b = Gather<axis=1>(n, j); c = Gather<axis=1>(n, k)
        s = Sub(a, b); y = Mul(s, c)""",
        x=data("A 3 C"),
        i=index(0),
        j=index(1),
        k=index(2),
    )
    .near("scalar_and_vector", j=ints(1))
    .near("negative", k=index(-1))
    .near("repeated", k=index(1))
    .near("with_a_slice", "c = Slice(n, k, end, axes)", k=ints(2), end=ints(3), axes=ints(1)),
    pattern(
        "gather_of_range",
        "at = Range(start, limit, delta); y = Gather<axis=1>(x, at)",
        x=data("A 6"),
        start=index(1),
        limit=index(5).fed(),
        delta=index(1),
    )
    .near("crosses_0", start=index(-2), limit=index(2).fed())
    .near("counts_down_to_0", start=index(4), limit=index(-1).fed(), delta=index(-1))
    .near("constant_and_crosses_0", start=index(-2), limit=index(2))
    .near("constant", limit=index(5), delta=index(2)),
    pattern(
        "slices_as_space_to_depth",
        _phases("00", "01", "10", "11"),
        x=data("N C 4 4"),
        from00=ints(0, 0),
        from01=ints(0, 1),
        from10=ints(1, 0),
        from11=ints(1, 1),
        ends=ints(END, END),
        axes=ints(2, 3),
        steps=ints(2, 2),
    )
    .near("rows_first", _phases("00", "10", "01", "11"))
    .near("one_phase_twice", _phases("00", "01", "10") + "; y = Concat<axis=1>(p00, p01, p10, p00)")
    .near("odd_size", x=data("N C 5 5"), ends=ints(4, 4))
    .near("stop_early", x=data("N C 6 6"), ends=ints(4, 4)),
    pattern(
        "nested_concat",
        "c = Concat<axis=1>(a, b); y = Concat<axis=1>(c, d)",
        a=data("A B"),
        b=data("A B"),
        d=data("A B"),
    )
    .near("axes_differ", "y = Concat<axis=0>(c, d)", d=data("A 2*B"))
    .near("inner_twice", "y = Concat<axis=1>(c, d, c)")
    .near("one_is_empty", b=weights("A 0"))
    .near("all_are_empty", a=data("A 0"), b=weights("A 0"), d=weights("A 0")),
    pattern("concat_of_copies", "c = Concat<axis=1>(x, x, x); y = Neg(c)", x=data("A 1 C"))
    .near("dimension_is_not_1", x=_X)
    .near("one_input", "c = Concat<axis=1>(x)"),
    pattern(
        "split_then_concat",
        "a, b = Split<axis=1, num_outputs=2>(x); c = Concat<axis=1>(a, b); y = Neg(c)",
        x=data("4 4 C"),
    )
    .near("as_nearest_resize", "c = Concat<axis=2>(a, a, b, b)", x=data("1 2 2 C"))
    .near("rows_repeated", "a, b = Split<axis=2, num_outputs=2>(x); c = Concat<axis=2>(a, a, b, b)", x=data("1 C 2 2"))
    .near("copies_apart", "a, b = Split<axis=2, num_outputs=2>(x); c = Concat<axis=2>(a, b, a, b)", x=data("1 C 2 2"))
    .near("unequally_many", "a, b = Split<axis=2, num_outputs=2>(x); c = Concat<axis=2>(a, a, a, b)", x=data("1 C 2 2"))
    .near(
        "wide_parts_repeated",
        "a, b = Split<axis=2, num_outputs=2>(x); c = Concat<axis=2>(a, a, b, b)",
        x=data("1 C 4 2"),
    ),
    pattern(
        "ones_as_resize",
        "r = Reshape(x, apart); m = Mul(r, ones); y = Reshape(m, together)",
        x=data("1 H W C"),
        apart=ints(1, "H", 1, "W", 1, "C"),
        ones=number(1, "1 1 2 1 2 1"),
        together=ints(1, "2*H", "2*W", "C"),
    ).near("copies_apart", apart=ints(1, 1, "H", 1, "W", "C"), ones=number(1, "1 2 1 2 1 1")),
    pattern(
        "depth_to_space_by_hand",
        "r = Reshape(x, apart); t = Transpose<perm=[0, 3, 4, 1, 5, 2]>(r); y = Reshape(t, together)",
        x=data("N 8 2 2"),
        apart=ints("N", 2, 2, 2, 2, 2),
        together=ints("N", 2, 4, 4),
        N=2,
    )
    .near("depth_last", "t = Transpose<perm=[0, 1, 4, 2, 5, 3]>(r)")
    .near("batch_takes_part", "t = Transpose<perm=[3, 0, 4, 1, 5, 2]>(r)"),
    pattern(
        "channel_shuffle",
        "r = Reshape(x, apart); t = Transpose<perm=[0, 2, 1, 3]>(r); y = Reshape(t, together)",
        x=data("N 6 H W"),
        apart=ints("N", 2, 3, "H*W"),
        together=ints("N", 6, "H", "W"),
        N=2,
    ).near("batch_takes_part", apart=ints(1, "2*N", 3, "H*W")),
    pattern(
        "scatter_everywhere",
        "y = ScatterND(x, at, updates)",
        x=data("3 B"),
        at=numbers("3 1", 0, 1, 2).of(I64),
        updates=data("3 B"),
    )
    .near("adds", 'y = ScatterND<reduction="add">(x, at, updates)')
    .near(
        "over_a_range",
        """shape = Shape<start=0>(x); size = Gather<axis=0>(shape, zero); rows = Range(zero, size, one)
          at = Unsqueeze(rows, last); y = ScatterND<reduction="mul">(x, at, updates)""",
        zero=index(0),
        one=index(1),
        last=ints(-1),
    ),
    pattern(
        "scatter_of_slices",
        "at = Expand(rows, shape); y = ScatterElements<axis=0>(x, at, updates)",
        x=data("4 B"),
        rows=numbers("2 1", 3, 1).of(I64).fed(),
        shape=ints(2, "B"),
        updates=data("2 B"),
    )
    .near("adds", 'y = ScatterElements<axis=0, reduction="add">(x, at, updates)')
    .near("spans_part", shape=ints(2, 2), updates=data("2 2")),
    pattern(
        "split_to_sequence",
        "parts = SplitToSequence(x, size); y = SequenceAt(parts, at)",
        x=data("6 B"),
        size=index(3),
        at=index(0),
    )
    .near("uneven", x=data("10 B"), size=index(7))
    .near("uneven_last_part", x=data("10 B"), size=index(4), at=index(-1))
    .near("by_sizes", size=ints(2, 4))
    .near("into_rows", "parts = SplitToSequence<keepdims=0>(x)")
    .near("joined_again", "y = ConcatFromSequence<axis=1, new_axis=1>(parts)"),
    pattern(
        "constructed_sequence",
        "parts = SequenceConstruct(a, b); y = ConcatFromSequence<axis=1>(parts)",
        a=data("A B"),
        b=data("A B"),
    )
    .near("stacked", "y = ConcatFromSequence<axis=-1, new_axis=1>(parts)")
    .near("last_taken", "y = SequenceAt(parts, at)", at=index(-1)),
]
