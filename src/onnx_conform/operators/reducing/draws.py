"""How the fuzzer draws the operators that work along axes."""

from onnx_conform.operators import schemas
from onnx_conform.operators.declare import Draft
from onnx_conform.operators.drawing import Draw, any_rank, for_ranks


@any_rank
def reduction(d: Draw) -> Draft:
    axes, keepdims = d.axes() if d.rank and d.chance(0.88) else None, d.maybe("keepdims", 0, 0, 1)
    if "axes" in schemas.history()[d.target.op][d.target.version].attributes:
        return Draft("", d.x, axes=axes, keepdims=keepdims)
    given = d.ints(axes or []) if axes or d.chance(0.3) else None
    noop = d.maybe("noop_with_empty_axes", 0, 1) if not axes or d.chance(0.2) else None
    return Draft("", d.x, given, keepdims=keepdims, noop_with_empty_axes=noop)


@for_ranks(1)
def position(d: Draw) -> Draft:
    last = d.maybe("select_last_index", 0, 1)
    return Draft("", d.x, axis=d.maybe("axis", d.axis()), keepdims=d.maybe("keepdims", 0, 1), select_last_index=last)


@for_ranks(1)
def running(d: Draw) -> Draft:
    axis = d.ints(d.axis(), d.chance(0.3))
    return Draft("", d.x, axis, exclusive=d.maybe("exclusive", 0, 1, 1), reverse=d.maybe("reverse", 0, 1, 1))


@for_ranks(1)
def along_an_axis(d: Draw) -> Draft:
    return Draft("", d.x, axis=d.axis() if d.chance(0.8) else None)
