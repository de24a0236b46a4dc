"""How the fuzzer draws the operators that work element by element."""

from onnx_conform.operators import inputs
from onnx_conform.operators.declare import Draft
from onnx_conform.operators.drawing import Draw, any_rank
from onnx_conform.values import dtypes


@any_rank
def one_operand(d: Draw) -> Draft:
    return Draft("", d.x)


@any_rank
def two_operands(d: Draw) -> Draft:
    operands = [d.x, d.broadcasting()]
    return Draft("", *operands[:: d.pick(1, 1, -1)], fmod=d.maybe("fmod", 0, 1, 1))


@any_rank
def any_operands(d: Draw) -> Draft:
    operands = [d.x, *(d.broadcasting() for _ in range(d.pick(0, 1, 1, 1, 2, 3)))]
    d.dice.shuffle(operands)
    return Draft("", *operands)


@any_rank
def power(d: Draw) -> Draft:
    dtype = d.dtype if d.chance(0.7) else d.pick(dtypes.F32, dtypes.I64, dtypes.I32)
    exponents = [0, 1, 2, 2, 3, *([-1, 0.5, -0.5, 1.5] if dtype.is_float and d.dtype.is_float else [])]
    if d.chance(0.25):
        return Draft("", d.positive(*d.broadcast_shape(True)), d.x)
    exponent = inputs.choice(d.dice.sample(exponents, 3), *d.broadcast_shape(True))
    return Draft("", d.x, exponent.of(dtype).constant(d.chance(0.7)))


@any_rank
def prelu(d: Draw) -> Draft:
    return Draft("", d.x, d.broadcasting(may_widen=False))


@any_rank
def clip(d: Draw) -> Draft:
    low, high = d.pick((0, 6), (-1, 1), (0, 1), (1, 2), (-2, -1), (-0.5, 0.75), (2, 2))
    d.require(d.dtype.is_float or (low % 1 == 0 and (low >= 0 or d.dtype.kind == "int")))
    ends = [end if d.chance(0.8) else None for end in (low, high)]
    if d.target.version < 11:
        return Draft("", d.x, min=ends[0], max=ends[1])
    return Draft("", d.x, *(None if end is None else inputs.values(end).constant(d.chance(0.8)) for end in ends))


@any_rank
def where(d: Draw) -> Draft:
    if d.given and d.dtype is dtypes.BOOL and d.chance(0.8):
        dtype = d.pick(dtypes.F32, dtypes.F32, *d.target.types("T"))
        return Draft("", d.x, d.broadcasting(dtype=dtype), d.broadcasting(dtype=dtype))
    return Draft("", d.broadcasting(dtype=dtypes.BOOL), *[d.x, d.broadcasting()][:: d.pick(1, -1)])


@any_rank
def cast(d: Draw) -> Draft:
    usual = (dtypes.F32, dtypes.F32, dtypes.F32, dtypes.F16, dtypes.F64, dtypes.I32, dtypes.I64, dtypes.BOOL, dtypes.U8)
    to = d.pick(*(usual if d.chance(0.7) else d.target.types("T2")))
    saturate = d.maybe("saturate", 0, 1) if to.is_float and to.bits == 8 else None
    if d.target.op == "CastLike":
        return Draft("", d.x, d.operand(*d.pick((), (2,), d.shape), dtype=to), saturate=saturate)
    return Draft("", d.x, to=to.code, saturate=saturate)
