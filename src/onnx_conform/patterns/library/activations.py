"""Activations that exporters spell out."""

import math

from onnx_conform.patterns.operands import between, data, ints, number, numbers, weights
from onnx_conform.patterns.pattern import pattern

_X = between(-4, 4, "A B D")
_GELU = "d = Div(x, root_2); e = Erf(d); a = Add(e, one); m = Mul(x, a); y = Mul(m, half)"
_ERF = {"root_2": number(math.sqrt(2)), "one": number(1), "half": number(0.5)}
_TANH_GELU = """cube = Pow(x, three); c = Mul(cube, cubic); s = Add(x, c); z = Mul(s, slope); t = Tanh(z)
    a = Add(t, one); h = Mul(x, half); y = Mul(h, a)"""
_TANH = {
    "three": number(3),
    "cubic": number(0.044715),
    "slope": number(math.sqrt(2 / math.pi)),
    "one": number(1),
    "half": number(0.5),
}
_HARD = {"three": number(3), "zero": number(0), "six": number(6), "divisor": number(6)}

PATTERNS = [
    pattern("gelu_by_erf", _GELU, x=_X, **_ERF)
    .near("halved_first", "m = Mul(x, half); y = Mul(m, a)")
    .near("times_the_reciprocal", "d = Mul(x, inverse)", inverse=number(math.sqrt(0.5)))
    .near("of_two_tensors", "m = Mul(other, a)", other=_X)
    .near("root_is_rough", root_2=number(1.41))
    .near("half_adds_rank", half=number(0.5, "1 1 1 1"))
    .near("in_opset_20", opset=20),
    pattern("gelu_by_tanh", _TANH_GELU, x=_X, **_TANH)
    .near(
        "factored",
        "c = Mul(x, cubic); square = Mul(x, c); s = Add(square, one); sloped = Mul(x, slope); z = Mul(sloped, s)",
    )
    .near("of_two_tensors", "h = Mul(other, half)", other=_X)
    .near("half_adds_rank", half=number(0.5, "1 1 1 1")),
    pattern("bias_then_gelu", f"x = Add(raw, bias); {_GELU}", raw=_X, bias=weights("D"), **_ERF)
    .near("by_the_operator", "y = Gelu(x)", opset=20)
    .near("by_the_tanh_operator", 'y = Gelu<approximate="tanh">(x)', opset=20)
    .near("by_tanh", _TANH_GELU, **_TANH)
    .near("bias_widens", raw=between(-4, 4, "A B 1")),
    pattern("swish_by_sigmoid", "m = Mul(x, a); s = Sigmoid(m); y = Mul(x, s)", x=_X, a=number(1.702))
    .near("unscaled", "s = Sigmoid(x)")
    .near("a_varies", a=numbers("D", 1.702, 1, 0.5))
    .near("a_is_1x1x1x1", a=number(1.702, "1 1 1 1"))
    .near("of_two_tensors", "y = Mul(other, s)", other=_X)
    .near("by_exp", "n = Neg(m); e = Exp(n); s = Add(e, one); y = Div(x, s)", one=number(1)),
    pattern("hard_sigmoid_by_clip", "a = Add(x, three); c = Clip(a, zero, six); y = Div(c, divisor)", x=_X, **_HARD)
    .near("by_relu_and_min", "r = Relu(a); c = Min(r, six)")
    .near("times_a_sixth", "y = Mul(c, sixth)", sixth=number(1 / 6)),
    pattern(
        "hard_swish_by_clip",
        "a = Add(x, three); c = Clip(a, zero, six); m = Mul(c, x); y = Div(m, divisor)",
        x=_X,
        **_HARD,
    ).near("of_two_tensors", "m = Mul(c, other)", other=_X),
    pattern("hard_swish_by_hard_sigmoid", "s = HardSigmoid<alpha=0.16666667, beta=0.5>(x); y = Mul(s, x)", x=_X),
    pattern("softplus_by_log", "e = Exp(x); a = Add(e, one); y = Log(a)", x=_X, one=number(1))
    .near("mish", "l = Log(a); t = Tanh(l); y = Mul(x, t)")
    .near("mish_by_the_operator", "l = Softplus(x); t = Tanh(l); y = Mul(x, t)"),
    pattern("leaky_relu_by_max", "m = Mul(x, slope); y = Max(x, m)", x=_X, slope=number(0.25))
    .near("slope_above_1", slope=number(3))
    .near("by_where", "c = Greater(x, zero); y = Where(c, x, m)", zero=number(0)),
    pattern(
        "prelu_by_relus",
        "p = Relu(x); n = Neg(x); r = Relu(n); m = Mul(r, slope); y = Sub(p, m)",
        x=_X,
        slope=weights("B 1"),
    )
    .near("along_the_last_axis", slope=weights("D"))
    .near("added", "y = Add(p, m)"),
    pattern(
        "softmax_by_exp", "e = Exp(x); total = ReduceSum(e, axes); y = Div(e, total)", x=data("A B D"), axes=ints(-1)
    )
    .near("without_keepdims", "total = ReduceSum<keepdims=0>(e, axes)")
    .near("over_two_axes", axes=ints(1, 2))
    .near("less_the_maximum", "top = ReduceMax(x, axes); d = Sub(x, top); e = Exp(d)"),
    pattern("log_of_softmax", "s = Softmax<axis=1>(x); y = Log(s)", x=data("A B D")),
]
