"""How the fuzzer draws QuantizeLinear and DequantizeLinear."""

from onnx_conform.operators import inputs
from onnx_conform.operators.declare import Draft
from onnx_conform.operators.drawing import Draw, any_rank
from onnx_conform.values import dtypes


@any_rank
def quantiser(d: Draw) -> Draft:
    is_forward = d.target.op == "QuantizeLinear"
    stored = d.pick(dtypes.U8, dtypes.I8, dtypes.U8, dtypes.I8, dtypes.I16, dtypes.U16) if is_forward else d.dtype
    d.require(stored.is_integer and (d.dtype.is_float or not is_forward))
    axis = d.axis() if d.rank and d.target.has("axis") and d.chance(0.25) else None
    shape = () if axis is None else (d.shape[axis],)
    scale = inputs.choice([0.03125, 0.0625, 0.25, 0.5, 0.023, 0.11], *shape).of(d.dtype if is_forward else dtypes.F32)
    middle = 2 ** (stored.bits - 1) * (stored.kind == "uint")
    zero = inputs.choice([middle, middle - 1, 0] if stored.bits < 32 else [0], *shape).of(stored)
    is_constant = d.chance(0.9)
    return Draft("", d.x, scale.constant(is_constant), zero.constant(is_constant) if d.chance(0.8) else None, axis=axis)
