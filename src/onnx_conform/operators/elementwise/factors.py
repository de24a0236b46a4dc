"""What can vary in an elementwise node."""

from onnx_conform.operators.factors import (
    Described,
    Factor,
    Part,
    broadcasting,
    flag,
    flags,
    forbid,
    kind_of,
    one_of,
    type_kind,
    whether,
)

_BINARY = broadcasting("a_broadcast", "b_broadcast")
_PLAIN_BINARY = (
    *("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
)
_VARIADIC: list[Part] = [
    broadcasting("first_broadcast", "second_broadcast", "later_broadcast"),
    forbid("a lone input is the result", lambda inputs, first_broadcast: inputs == 1 and first_broadcast),
    forbid("there is no second input", lambda inputs, second_broadcast: inputs < 2 and second_broadcast),
    forbid("there is no third input", lambda inputs, later_broadcast: inputs < 3 and later_broadcast),
    forbid(
        "one of two inputs has a vector's length",
        lambda rank, inputs, first_broadcast, second_broadcast: (
            (rank, inputs) == (1, 2) and first_broadcast and second_broadcast
        ),
    ),
]
_CAST_KINDS = ("float", "integer", "bool", "string", "float8", "e8m0", "packed_float", "packed_integer")
_CAST: list[Part] = [
    Factor("to", _CAST_KINDS, lambda seen: kind_of(seen.result_type)),
    flag("saturate").only_acts_if(lambda to: to in ("float8", "e8m0")),
    one_of("round_mode", "up", "down", "nearest").only_acts_if(lambda to: to == "e8m0"),
]
_APPROXIMATE = [one_of("approximate", "none", "tanh")]

FACTORS: Described = {
    **dict.fromkeys(_PLAIN_BINARY, _BINARY),
    **dict.fromkeys(("Max", "Mean", "Min", "Sum"), _VARIADIC),
    "BitCast": [type_kind("to", *(kind for kind in _CAST_KINDS if kind != "string"), "complex")],
    "BitShift": [_BINARY, one_of("direction", "LEFT", "RIGHT")],
    "Cast": _CAST,
    "CastLike": _CAST,
    "GeGLU": _APPROXIMATE,
    "Gelu": _APPROXIMATE,
    "IsInf": flags("detect_negative", "detect_positive"),
    "Mod": [_BINARY, flags("fmod")],
    "PRelu": [
        whether("slope_broadcast", lambda seen: seen.shape(1) != seen.shape(0)),
        forbid("a scalar has a scalar slope", lambda rank, slope_broadcast: rank == 0 and slope_broadcast),
    ],
    "Where": broadcasting("condition_broadcast", "x_broadcast", "y_broadcast"),
}
