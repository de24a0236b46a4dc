"""Norms that exporters spell out, and the sums in front of them."""

from onnx_conform.patterns.operands import Operand, data, ints, number, numbers, weights, whole
from onnx_conform.patterns.pattern import pattern
from onnx_conform.values.dtypes import F16, F32, I64

# An epsilon this large shows if it is lost.
_SETTINGS: dict[str, Operand] = {"axes": ints(-1), "two": number(2), "epsilon": number(0.125), "scale": weights("D")}
_X = data("B S D")
_VECTOR = numbers("D", 0.125, 1, 3)
_AFFINE: dict[str, Operand] = {"scale": weights("D"), "bias": weights("D")}


def _without_keepdims(*means: str) -> str:
    return "; ".join(mean.replace("(", "<keepdims=0>(") for mean in means)


_MEAN, _VARIANCE = "mean = ReduceMean(x, axes)", "variance = ReduceMean(square, axes)"

PATTERNS = [
    pattern(
        "spelt_layer_norm",
        f"""{_MEAN}; d = Sub(x, mean); square = Pow(d, two); {_VARIANCE}
        padded = Add(variance, epsilon); root = Sqrt(padded); n = Div(d, root)
        scaled = Mul(n, scale); y = Add(scaled, bias)""",
        x=_X,
        bias=weights("D"),
        **_SETTINGS,
    )
    .near("fourth_power", two=number(4))
    .near("subtracted_from_the_mean", "d = Sub(mean, x)")
    .near("root_divided", "n = Div(root, d)")
    .near("without_keepdims", _without_keepdims(_MEAN, _VARIANCE))
    .near("matrix_without_keepdims", _without_keepdims(_MEAN, _VARIANCE), x=data("S D"))
    .near("epsilon_varies", epsilon=_VECTOR)
    .near("epsilon_varies_by_row", epsilon=_VECTOR.shaped("S", "1"))
    .near("epsilon_is_fed", epsilon=number(0.125).fed())
    .near("axes_differ", "variance = ReduceMean(square, other)", other=ints(1))
    .near("over_two_axes", axes=ints(-2, -1), scale=weights("S D"), bias=weights("S D"))
    .near("over_the_middle_axis", axes=ints(1))
    .near("scale_widens", x=data("B S 1"))
    .near("scalar_scale", scale=weights(""), bias=weights(""))
    .near("two_subtractions", "d2 = Sub(x, mean); n = Div(d2, root)")
    .near("squared_by_mul", "square = Mul(d, d)")
    .near(
        "computed_in_float32",
        f"x = Cast<to={F32.code}>(half); h = Cast<to={F16.code}>(n); scaled = Mul(h, scale)",
        half=_X,
        two=number(2).of(F32),
        epsilon=number(0.125).of(F32),
        dtype=F16,
    ),
    pattern(
        "spelt_rms_norm",
        f"""square = Pow(x, two); {_VARIANCE}; padded = Add(variance, epsilon); root = Sqrt(padded)
        n = Div(x, root); y = Mul(n, scale)""",
        x=_X,
        **_SETTINGS,
    )
    .near("fourth_power", two=number(4))
    .near("root_divided", "n = Div(root, x)")
    .near("without_keepdims", _without_keepdims(_VARIANCE))
    .near("epsilon_varies", epsilon=_VECTOR)
    .near("epsilon_varies_by_row", epsilon=_VECTOR.shaped("S", "1"))
    .near("over_the_middle_axis", axes=ints(1))
    .near("of_another_tensor", "n = Div(other, root)", other=_X)
    .near("scale_widens", x=data("B S 1")),
    pattern(
        "rms_norm_by_reciprocal",
        f"""square = Pow(x, two); {_VARIANCE}; padded = Add(variance, epsilon); root = Sqrt(padded)
        inverse = Reciprocal(root); n = Mul(x, inverse); y = Mul(n, scale)""",
        x=_X,
        **_SETTINGS,
    )
    .near("by_div", "inverse = Div(one, root)", one=number(1))
    .near("without_keepdims", _without_keepdims(_VARIANCE))
    .near("by_div_without_keepdims", _without_keepdims(_VARIANCE) + "; inverse = Div(one, root)", one=number(1))
    .near("epsilon_varies", epsilon=_VECTOR)
    .near("epsilon_varies_by_row", epsilon=_VECTOR.shaped("S", "1"))
    .near("by_div_and_epsilon_varies", "inverse = Div(one, root)", one=number(1), epsilon=_VECTOR),
    pattern(
        "spelt_l2_norm",
        """square = Pow(x, two); total = ReduceSum(square, axes); padded = Add(total, epsilon); root = Sqrt(padded)
        y = Div(x, root)""",
        x=_X,
        two=number(2),
        axes=ints(-1),
        epsilon=number(0.125),
    )
    .near("without_keepdims", "total = ReduceSum<keepdims=0>(square, axes)")
    .near("by_max", "padded = Max(total, epsilon)", epsilon=number(4))
    .near("by_reduce_l2", "length = ReduceL2(x, axes); root = Clip(length, epsilon)", epsilon=number(2)),
    pattern(
        "add_then_layer_norm",
        "a = Add(x, skip); y = LayerNormalization<epsilon=0.125>(a, scale, bias)",
        x=_X,
        skip=_X,
        **_AFFINE,
    )
    .near("over_two_axes", "y = LayerNormalization<axis=1>(a, scale, bias)")
    .near("mean_is_an_output", "y, y_mean = LayerNormalization(a, scale, bias)")
    .near(
        "default_epsilon_shows",
        "y = LayerNormalization(a, scale, bias)",
        x=data("B S D", 1e-3, 3e-3),
        skip=data("B S D", 1e-3, 3e-3),
    )
    .near("scale_varies_by_row", scale=weights("S D"))
    .near("skip_lacks_the_batch", skip=data("S D")),
    pattern(
        "bias_and_skip_then_layer_norm",
        """p = MatMul(x, w); biased = Add(p, b); a = Add(biased, skip)
        y = LayerNormalization<epsilon=0.125>(a, scale, bias)""",
        x=_X,
        w=weights("D D"),
        b=weights("D"),
        skip=_X,
        **_AFFINE,
    )
    .near("without_the_product", "biased = Add(x, b)")
    .near("batch_is_symbolic", symbolic="B S")
    .near(
        "bias_after_a_cast",
        "h = MatMul(half, w); p = Cast<to=$T>(h)",
        half=_X.of(F16),
        w=weights("D D").of(F16),
        symbolic="B S",
    )
    .near("scalar_bias", b=weights("1")),
    pattern(
        "layer_norm_then_affine",
        "n = LayerNormalization(x, scale); m = Mul(n, k); y = Add(m, bias)",
        x=_X,
        k=weights("D"),
        **_AFFINE,
    ),
    pattern(
        "group_norm_by_instance_norm",
        """r = Reshape(x, groups); n = InstanceNormalization(r, ones, zeros); shape = Shape(x); back = Reshape(n, shape)
        m = Mul(back, scale); y = Add(m, bias)""",
        x=data("N 4 4 4"),
        groups=ints(0, 2, -1),
        ones=number(1, "2"),
        zeros=number(0, "2"),
        scale=weights("4 1 1"),
        bias=weights("4 1 1"),
        N=2,
    ),
    pattern(
        "embeddings_then_layer_norm",
        """word = Gather(words, ids); place = Gather(places, positions); segment = Gather(segments, kinds)
        a = Add(word, place); total = Add(a, segment); y = LayerNormalization<epsilon=0.125>(total, scale, bias)""",
        ids=whole(0, 6, "B 3"),
        positions=numbers("B 3", 0, 1, 2).of(I64),
        kinds=whole(0, 1, "B 3"),
        words=weights("7 D"),
        places=weights("5 D"),
        segments=weights("2 D"),
        **_AFFINE,
    )
    .near("positions_start_at_2", positions=numbers("B 3", 2, 3, 4).of(I64))
    .near("negative_ids", ids=whole(-7, -1, "B 3"))
    .near("without_segments", "total = Add(word, place)")
    .near("over_two_axes", "y = LayerNormalization<axis=1>(total, scale, bias)"),
]
