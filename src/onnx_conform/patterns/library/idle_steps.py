"""Nodes that do nothing, or the same as another, and so are dropped. Most rewrites spare one that gives an output."""

from onnx_conform.patterns.operands import (
    END,
    between,
    data,
    flags,
    index,
    ints,
    number,
    numbers,
    truth,
    weights,
    whole,
)
from onnx_conform.patterns.pattern import Pattern, pattern
from onnx_conform.values.dtypes import BOOL, F16, F64, I8, I32, I64, U8, U32, DType

_X = data("A B")


def _neutral(op: str, value: float) -> Pattern:
    # The smallest magnitudes show a constant that is only close to 0.
    x = between(0.5, 2, "A B") if value else numbers("A B", 2.0**-29, -(2.0**-28)).fed()
    near = number(value + (2.0**-17 if value else 2.0**-30))
    return (
        pattern(f"neutral_{op.lower()}", f"m = {op}(x, k); y = Neg(m)", x=_X, k=number(value))
        .near("gives_the_output", f"y = {op}(x, k)")
        .near("full_size", k=number(value, "A B"))
        .near("only_close", "y = Sub(m, x)", x=x, k=near)
    )


def _cast_through(name: str, middle: DType, *values: float, dtype: DType) -> Pattern:
    text = f"m = Cast<to={middle.code}>(x); back = Cast<to=$T>(m); y = Identity(back)"
    return pattern(f"cast_through_{name}", text, x=numbers("A B", *values).fed(), dtype=dtype).near(
        "to_float64", f"back = Cast<to={F64.code}>(m)"
    )


PATTERNS = [
    pattern("identity_dropped", "a = Abs(x); same = Identity(a); y = Neg(same)", x=_X)
    .near("input_to_output", "y = Identity(x)")
    .near("output_to_output", "y = Abs(x); y2 = Identity(y)")
    .near("to_two_outputs", "y = Identity(a); y2 = Identity(a)")
    .near("constant_to_output", "y2 = Identity(k)", k=weights("A")),
    pattern(
        "dropout_dropped", "d = Dropout(x, ratio, trains); y = Neg(d)", x=_X, ratio=number(0.25), trains=truth(False)
    )
    .near("mask_is_an_output", "d, y_mask = Dropout(x, ratio, trains)")
    .near("mask_is_read", "d, mask = Dropout(x, ratio, trains); y = Where(mask, d, ratio)")
    .near("trains_at_ratio_0", ratio=number(0), trains=truth(True))
    .near("input_to_output", "y = Dropout(x, ratio, trains)"),
    _neutral("Add", 0),
    _neutral("Sub", 0),
    _neutral("Mul", 1),
    _neutral("Div", 1),
    _neutral("Pow", 1).near("square", k=number(2)).near("zeroth", k=number(0)),
    pattern("neutral_and", "m = And(x, k); y = Not(m)", x=flags("A B"), k=truth(True)).near("or", "m = Or(x, k)"),
    pattern("times_zero", "m = Mul(x, k); y = Add(m, b)", x=_X, k=number(0), b=data("B")),
    pattern("computed_one", "k = Div(top, bottom); y = Mul(x, k)", x=_X, top=number(1), bottom=number(1))
    .near("after_dropout", "m = Dropout(x); y = Mul(m, k)")
    .near("after_identity", "m = Identity(x); y = Mul(m, k)")
    .near("after_cast", "m = Cast<to=$T>(x); y = Mul(m, k)"),
    pattern(
        "whole_slice",
        "s = Slice(x, starts, ends, axes, steps); y = Neg(s)",
        x=_X,
        starts=ints(0),
        ends=ints(END),
        axes=ints(1),
        steps=ints(1),
    )
    .near("backwards", starts=ints(-1), ends=ints(-END), steps=ints(-1))
    .near("all_but_the_last", ends=ints(-1))
    .near("end_is_the_size", ends=ints(3))
    .near(
        "end_below_an_unstated_size",
        "wide = Tile(x, times); s = Slice(wide, starts, ends, axes, steps)",
        times=ints(1, 90).fed(),
        ends=ints(256),
    ),
    pattern("idle_expand", "e = Expand(x, shape); y = Neg(e)", x=_X, shape=ints("A", "B"))
    .near("adds_rank", shape=ints(1, "A", "B"))
    .near("shrinks_1_to_0", x=data("A 1"), shape=ints("A", 0))
    .near("to_ones", shape=ints(1, 1))
    .near("to_an_empty_shape", shape=ints())
    .near("stretches_an_unstated_1", "r = Reshape(x, to); e = Expand(r, shape)", x=data("B"), to=ints(1, "B").fed()),
    pattern("expand_before_add", "e = Expand(x, shape); y = Add(e, b)", x=data("1 B"), shape=ints("A", "B"), b=_X)
    .near("other_lacks_the_size", b=data("B"))
    .near("both_expanded", "f = Expand(b, shape); y = Add(e, f)", b=data("B")),
    pattern("idle_cast", "a = Abs(x); c = Cast<to=$T>(a); y = Neg(c)", x=_X)
    .near("input_to_output", "y = Cast<to=$T>(x)")
    .near("like", "c = CastLike(a, x)"),
    pattern("cast_before_shape", f"c = Cast<to={I32.code}>(x); y = Shape(c)", x=whole(-9, 9, "A 2 B", None)),
    pattern("idle_reshape", "r = Reshape(x, shape); y = Neg(r)", x=data("A 2"), shape=ints("A", 2)),
    pattern("idle_pad", "p = Pad(x, pads); y = Neg(p)", x=_X, pads=ints(0, 0, 0, 0)).near(
        "pads_sum_to_0", pads=ints(0, 1, 0, -1)
    ),
    pattern("idle_tile", "t = Tile(x, times); y = Neg(t)", x=_X, times=ints(1, 1)),
    pattern("idle_gather", "g = Gather<axis=1>(x, at); y = Neg(g)", x=_X, at=ints(0, 1, 2))
    .near("scalar_index_of_size_1", x=data("A 1"), at=index(0))
    .near("some", at=ints(0, 1)),
    pattern("idle_split", "s = Split<axis=0>(x, sizes); y = Neg(s)", x=_X, sizes=ints("A")).near(
        "other_part_unused", "s, rest = Split<axis=0>(x, sizes)", sizes=ints(2, 1)
    ),
    pattern("idle_reduce", "r = ReduceSum(x, axes); y = Neg(r)", x=data("A 1 B"), axes=ints(1))
    .near("of_squares", "r = ReduceSumSquare(x, axes)")
    .near("l1", "r = ReduceL1(x, axes)")
    .near("no_axes", "r = ReduceSum<noop_with_empty_axes=1>(x, axes)", axes=ints()),
    pattern("idle_pool", "p = MaxPool<kernel_shape=[1, 1]>(x); y = Neg(p)", x=data("1 C H W")).near(
        "average", "p = AveragePool<kernel_shape=[1, 1], strides=[2, 2]>(x)"
    ),
    pattern("done_twice", "a = Relu(x); y = Relu(a)", x=_X)
    .near("negation", "a = Neg(x); y = Neg(a)")
    .near("leaky", "a = LeakyRelu<alpha=0.5>(x); y = LeakyRelu<alpha=0.5>(a)")
    .near("softmax", "a = Softmax(x); y = Softmax(a)")
    .near("floor_then_ceil", "a = Floor(x); y = Ceil(a)")
    .near("root_of_a_square", "a = Mul(x, x); y = Sqrt(a)"),
    _cast_through("int32", I32, 2.25, -7.25, 100, dtype=F64),
    _cast_through("float16", F16, 1e6, 2, -1e6, dtype=F64),
    _cast_through("int8", I8, 200, -200, 5, dtype=I64),
    _cast_through("uint8", U8, -1, 100, 5, dtype=I8),
    _cast_through("uint32", U32, -1, 5, 7, dtype=I64),
    _cast_through("bool", BOOL, 7, 0, 3, dtype=U8),
    pattern(
        "half_between_casts",
        f"h = Cast<to={F16.code}>(x); m = Mul(h, k); a = Add(m, k); y = Cast<to=$T>(a)",
        x=_X,
        k=weights("B").of(F16),
    ).near("overflows", "a = Abs(h)", x=numbers("A B", 1e6, 2, -1e6).fed()),
    pattern(
        "half_weights",
        "c = Conv(x, w, b); y = Relu(c)",
        x=data("1 C 3 3"),
        w=weights("M C 2 2"),
        b=weights("M"),
        dtype=F16,
    ),
    pattern("equal_nodes", "a = LeakyRelu<alpha=0.25>(x); b = LeakyRelu<alpha=0.25>(x); y = Concat<axis=0>(a, b)", x=_X)
    .near("other_operator", "b = Elu<alpha=0.25>(x)")
    .near("both_are_outputs", "y = LeakyRelu<alpha=0.25>(x); y2 = LeakyRelu<alpha=0.25>(x)")
    .near("operands_in_another_order", "a = Sub(x, k); b = Sub(k, x)", k=data("A B"))
    .near(
        "other_tensor_attribute",
        "size = Shape(x); a = ConstantOfShape<value=float[1] {1}>(size);b = ConstantOfShape<value=float[1] {2}>(size)",
    )
    .near(
        "other_subgraph",
        "a = If<then_branch=t () => (o) {o = Neg(x)}, else_branch=e () => (o) {o = Abs(x)}>(c);"
        "b = If<then_branch=t () => (o) {o = Abs(x)}, else_branch=e () => (o) {o = Neg(x)}>(c)",
        c=truth(True).fed(),
    ),
    pattern(
        "equal_pools",
        "a = MaxPool<kernel_shape=[2]>(x); b, y_at = MaxPool<kernel_shape=[2]>(x); y = Add(a, b)",
        x=data("N C W"),
    ),
    pattern(
        "equal_splits",
        "a, b = Split<num_outputs=2>(x); c, d, e = Split<num_outputs=3>(x); y = Concat<axis=0>(a, c)",
        x=data("6 B"),
    ),
    pattern("equal_constants", "a = Add(x, k); y = Mul(a, same)", x=_X, k=number(1.5), same=number(1.5))
    .near("other_rank", "y = Add(x, k); y2 = Mul(x, same)", same=number(1.5, "1 1 1"))
    .near("other_shape", k=numbers("B", 1, 2, 3), same=numbers("B 1", 1, 2, 3))
    .near(
        "other_type",
        f"i = Cast<to={I32.code}>(a); y = Add(i, same)",
        k=number(0),
        same=number(0).of(I32),
        x=whole(-9, 9, "A B", None),
    )
    .near("zeros_of_each_sign", "y = Concat<axis=0>(k, x, same)", k=number(0.0, "1 B"), same=number(-0.0, "1 B"))
    .near("differ_in_the_middle", x=data("40"), k=number(1, "40"), same=numbers("40", *[1] * 20, 2, *[1] * 19)),
]
