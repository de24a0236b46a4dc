"""Arithmetic and selection that is regrouped, merged or worked out ahead of time."""

from onnx_conform.patterns.operands import between, data, flags, index, ints, number, numbers, truth, weights
from onnx_conform.patterns.pattern import pattern
from onnx_conform.values.dtypes import F16, I32

_X, _WIDE = data("A B"), between(-4, 4, "A B 4")
_ENDS = {"low": number(-1), "high": number(1.25)}

PATTERNS = [
    pattern("folded_constants", "k = Div(a, b); y = Add(x, k)", x=_X, a=weights("B"), b=weights("B"))
    .near("negative_integers", a=numbers("B", -7, 7, -8), b=numbers("B", 2, -2, -3), dtype=I32)
    .near("remainder", "k = Mod(a, b)", a=numbers("B", -7, 7, -8), b=numbers("B", 2, -2, -3), dtype=I32)
    .near("round", "k = Round(a)", a=numbers("B", 0.5, 1.5, -2.5))
    .near("unsqueezed", "k = Unsqueeze(a, axes)", axes=ints(-1))
    .near("unsqueezed_on_unsorted_axes", "k = Unsqueeze(a, axes)", axes=ints(2, 0)),
    pattern("folded_unsqueeze", "k = Unsqueeze<axes=[1]>(a); y = Add(x, k)", x=_X, a=weights("B"), opset=11).near(
        "negative_axes", "k = Unsqueeze<axes=[-1, -3]>(a)"
    ),
    pattern("reciprocal_times", "r = Div(one, x); y = Mul(r, b)", x=_X, one=number(1), b=data("A B"))
    .near("by_the_operator", "r = Reciprocal(x)")
    .near("integers", x=numbers("A B", 1, 2, -3).fed(), b=numbers("A B", 7, 8, 9).fed(), dtype=I32),
    pattern("divided_by_a_constant", "y = Div(x, k)", x=_X, k=number(3)).near(
        "reciprocal_overflows", x=number(2.0**-10, "A B").fed(), k=number(2.0**-13), dtype=F16
    ),
    pattern("two_additions", "a = Add(x, k); y = Add(a, m)", x=_X, k=weights("B"), m=number(2))
    .near("subtractions", "a = Sub(x, k); y = Sub(a, m)")
    .near("merged_constant_overflows", x=number(-2e38, "A B").fed(), k=number(2e38), m=number(2e38)),
    pattern("two_factors", "a = Mul(x, k); y = Mul(a, m)", x=_X, k=weights("B"), m=number(3))
    .near("divisions", "a = Div(x, k); y = Div(a, m)")
    .near("divided_then_multiplied_integers", "a = Div(x, m)", dtype=I32)
    .near("merged_constant_overflows", x=number(1e-30, "A B").fed(), k=number(1e25), m=number(1e25)),
    pattern("sum_then_factor", "a = Add(x, k); y = Mul(a, m)", x=_X, k=weights("B"), m=number(3)),
    pattern("two_powers", "a = Pow(x, two); y = Pow(a, half)", x=_X, two=number(2), half=number(0.5)).near(
        "over_a_root", "a = Abs(x); r = Sqrt(a); y = Div(x, r)"
    ),
    pattern("negated_condition", "n = Not(c); y = Where(n, a, b)", c=flags("A B"), a=_X, b=data("A B"))
    .near("feeds_a_value", "y = Where(c, n, d)", d=flags("A B"))
    .near("feeds_both", "y = Where(n, n, d)", d=flags("A B"))
    .near("two_wheres", "y2 = Where(n, b, a)")
    .near("of_a_comparison", "c = Less(a, b)"),
    pattern("constant_condition", "w = Where(c, a, b); y = Neg(w)", c=truth(True), a=_X, b=data("A B"))
    .near("other_branch_sets_the_shape", a=data("B"))
    .near("mixed", c=flags("A B").constant()),
    pattern("relu_then_clip", "r = Relu(x); y = Clip(r, low, high)", x=_WIDE, **_ENDS)
    .near("high_below_0", low=number(-3), high=number(-1))
    .near("low_above_0", low=number(0.5)),
    pattern("clip_then_relu", "c = Clip(x, low, high); y = Relu(c)", x=_WIDE, **_ENDS).near(
        "high_below_0", low=number(-3), high=number(-1)
    ),
    pattern(
        "two_clips",
        "c = Clip(x, low, high); y = Clip(c, least, most)",
        x=_WIDE,
        least=number(0),
        most=number(3),
        **_ENDS,
    )
    .near("second_above", least=number(2))
    .near("second_below", least=number(-3), most=number(-2)),
    pattern("min_then_max", "m = Min(x, high); y = Max(m, low)", x=_WIDE, **_ENDS).near("bounds_cross", low=number(2)),
    pattern("max_then_min", "m = Max(x, low); y = Min(m, high)", x=_WIDE, **_ENDS)
    .near("bounds_cross", low=number(2))
    .near("three_operands", "m = Max(x, low, b)", b=data("4"))
    .near("max_twice", "y = Max(m, high)"),
    pattern("argmax_of_monotonic", "e = Exp(x); y = ArgMax<axis=1>(e)", x=data("A B C"))
    .near("falling", "e = Neg(x)")
    .near("softmax", "e = Softmax<axis=1>(x)")
    .near("softmax_on_another_axis", "e = Softmax<axis=2>(x)")
    .near("flat_in_part", "e = Relu(x)", x=numbers("A B 1", -3, -1, -2).fed()),
    pattern(
        "two_reductions",
        "a = ReduceSum<keepdims=0>(x, axes); y = ReduceSum<keepdims=0>(a, axes)",
        x=data("A B C D"),
        axes=ints(-1),
    )
    .near("kept", "a = ReduceSum(x, axes); y = ReduceSum(a, first)", first=ints(0))
    .near("means", "a = ReduceMean<keepdims=0>(x, axes); y = ReduceMean<keepdims=0>(a, axes)")
    .near("maxima", "a = ReduceMax<keepdims=0>(x, axes); y = ReduceMax<keepdims=0>(a, axes)")
    .near("of_squares", "a = ReduceSumSquare<keepdims=0>(x, axes); y = ReduceSumSquare<keepdims=0>(a, axes)"),
    pattern(
        "reduce_then_unsqueeze",
        "r = ReduceSum<keepdims=0>(x, axes); y = Unsqueeze(r, axes)",
        x=data("A B C"),
        axes=ints(1),
    )
    .near("another_axis_back", "y = Unsqueeze(r, other)", other=ints(0))
    .near("all_axes", "r = ReduceSum<keepdims=0>(x)", axes=ints(0))
    .near("maximum", "r = ReduceMax<keepdims=0>(x, axes)")
    .near("by_reshape", "y = Reshape(r, shape)", shape=ints("A", 1, "C"))
    .near("by_reshape_elsewhere", "y = Reshape(r, shape)", shape=ints("A", "C", 1)),
    pattern("spatial_mean", "y = ReduceMean(x, axes)", x=data("N C H W"), axes=ints(2, 3)).near(
        "after_a_pad", "p = Pad(x, pads); y = ReduceMean(p, axes)", pads=ints(0, 0, 1, 0, 0, 0, 0, 1)
    ),
    pattern(
        "constant_if",
        "y = If<then_branch=t () => (a) {a = Add(x, k)}, else_branch=e () => (a) {a = Sub(x, k)}>(c)",
        x=_X,
        k=weights("B"),
        c=truth(True),
    )
    .near(
        "returns_an_outer_value",
        "y = If<then_branch=t () => (a) {a = Identity(x)}, else_branch=e () => (a) {a = Identity(x)}>(c)",
    )
    .near(
        "returns_its_constant",
        "y = If<then_branch=t () => (float[3] w) <float[3] w = {1, 2, 3}> {}, else_branch=e () => (a) {a = Neg(k)}>(c)",
    )
    .near(
        "returns_a_value_twice",
        "y, y2 = If<then_branch=t () => (float[3, 3] a, float[3, 3] a) {a = Neg(x)},"
        "else_branch=e () => (a, b) {a = Abs(x); b = Neg(x)}>(c)",
    )
    .near(
        "has_its_own_constant",
        "y = If<then_branch=t () => (a) <float[3] w = {1, 2, 3}> {a = Add(x, w)},"
        "else_branch=e () => (a) {a = Neg(x)}>(c)",
    )
    .near(
        "inner_names_recur",
        "i = If<then_branch=t () => (a) {m = Abs(x); a = Add(m, k)}, "
        "else_branch=e () => (a) {a = Neg(x)}>(c); y = If<then_branch=t () => (a) {m = Neg(i); a = Mul(m, k)},"
        "else_branch=e () => (a) {a = Neg(i)}>(c)",
    )
    .near(
        "on_a_shape", "shape = Shape(x); size = Gather(shape, at); c = Equal(size, three)", at=index(0), three=index(3)
    ),
    pattern(
        "unused_loop_value",
        "y, unused = Loop<body=b (int64 i, bool go, p, q) => (on, p2, q2) "
        "{on = Identity(go); p2 = Add(p, q); q2 = Mul(q, k)}>(trips, starts, x, other)",
        x=_X,
        other=data("A B"),
        k=number(1.5),
        trips=index(3),
        starts=truth(True),
    )
    .near("no_trips", trips=index(0))
    .near("one_trip", trips=index(1)),
]
