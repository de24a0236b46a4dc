"""Broadcasting, and functions of one element, whose loops threads share."""

from collections.abc import Iterator

from onnx_conform.large.declare import BYTES, FLOATS, AtSize
from onnx_conform.large.sizes import PAST_16_BITS
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.inputs import Input, integers, signed, uniform, values
from onnx_conform.values.dtypes import BOOL, F32

# Every operator gets the first few.
_BROADCASTS = {
    "bias": ((1, 17, 2053), (2053,)),
    "channels": ((2, 67, 13, 19), (67, 1, 1)),
    "same": ((PAST_16_BITS,), (PAST_16_BITS,)),
    "scalar": ((131, 257), ()),
    "rows": ((131, 257), (131, 1)),
    "outer": ((257, 1), (1, 131)),
    "mask": ((2, 3, 65, 67), (2, 1, 1, 67)),
    "short_rows": ((PAST_16_BITS // 4, 3), (3,)),
    "left": ((257,), (131, 257)),
}
_OF_ONE = "Relu LeakyRelu Sigmoid Tanh Erf Gelu HardSwish Softplus Exp Log Sqrt Reciprocal Sin Neg Abs Round Clip"
_OF_POSITIVES = ("Log", "Sqrt")


def _operand(t: Target, position: int, *shape: int) -> Input:
    if t.op == "Pow":
        return uniform(0.5, 2, *shape) if position == 0 else integers(1, 3, *shape)
    if t.dtype.is_float and t.op != "Equal":
        return signed(0.5, 4, *shape)
    return integers(11, 21, *shape) if t.op in ("Sub", "Div") and position == 0 else integers(1, 11, *shape)


def binary(t: Target) -> Iterator[Draft]:
    count = None if t.op in ("Add", "Mul") or (t.is_lead and t.op in ("Sub", "Div")) else 3 if t.is_lead else 2
    for name, (left, right) in list(_BROADCASTS.items())[:count]:
        a, b = _operand(t, 0, *left), _operand(t, 1, *right)
        third = [_operand(t, 2, *left)] * (t.op == "Sum")
        yield Draft(name, a, b.constant(name in ("bias", "scalar")), *third)


def where(t: Target) -> Iterator[Draft]:
    for name in ("mask", "same", "rows"):
        shape, mask = _BROADCASTS[name]
        other = _operand(t, 1, *(() if name == "mask" else shape))
        yield Draft(name, integers(0, 1, *mask).of(BOOL), _operand(t, 0, *shape), other)


def unary(t: Target) -> Iterator[Draft]:
    shapes = {"past_65535": (PAST_16_BITS + 2,)} | ({"activations": (1, 67, 33, 35)} if t.is_lead else {})
    for name, shape in shapes.items():
        x = uniform(0.5, 4, *shape) if t.op in _OF_POSITIVES else signed(0.125, 3, *shape)
        yield Draft(name, x, *[values(bound).constant() for bound in (-1, 2) if t.op == "Clip"])


def cast(t: Target) -> Iterator[Draft]:
    for to in (each for each in FLOATS + BYTES if each is not t.dtype and F32 in (each, t.dtype)):
        yield Draft(f"to_{to.name}", integers(1, 127, PAST_16_BITS + 2), to=to.code)


LARGE = [
    *(AtSize(op, binary, FLOATS + BYTES) for op in ("Add", "Mul", "Sub", "Max", "Min", "Greater", "Equal")),
    *(AtSize(op, binary) for op in ("Div", "Pow", "PRelu", "Sum")),
    *(AtSize(op, unary) for op in _OF_ONE.split()),
    AtSize("Where", where, FLOATS + BYTES),
    AtSize("Cast", cast, FLOATS + BYTES),
]
