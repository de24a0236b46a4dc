"""How the fuzzer draws Resize."""

from typing import Any

from onnx_conform.operators import inputs
from onnx_conform.operators.declare import Draft
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.values import dtypes

_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


@for_ranks(2, 5)
def resize(d: Draw) -> Draft:
    d.require(d.target.version >= 11 and all(d.shape))
    resized = range(2 if d.rank > 2 else 0, d.rank) if d.chance(0.9) else [d.between(0, d.rank - 1)]
    axes = [d.spelt(axis) for axis in resized] if d.target.has("axes") and d.chance(0.25) else None
    listed = resized if axes else range(d.rank)
    mode = d.maybe("mode", "nearest", "linear", "linear", "linear", "cubic")
    attributes: dict[str, Any] = {
        "coordinate_transformation_mode": d.maybe(
            "mode", *_COORDINATES, *["half_pixel_symmetric"] * (d.target.version >= 19)
        ),
        "nearest_mode": d.maybe("mode", "floor", "ceil", "round_prefer_ceil") if mode in (None, "nearest") else None,
        "antialias": d.maybe("antialias", 0, 1) if mode in ("linear", "cubic") and d.chance(0.4) else None,
        "exclude_outside": d.maybe("exclude_outside", 0, 1) if mode == "cubic" else None,
        "cubic_coeff_a": d.maybe("cubic_coeff_a", -0.5) if mode == "cubic" else None,
    }
    absent = inputs.values([]).of(dtypes.F32).constant() if d.target.version < 13 else None
    if d.chance(0.5):
        scales = [d.pick(2, 2, 1, 1.5, 0.5, 0.75, 3) if axis in resized else 1 for axis in listed]
        return Draft("", d.x, absent, d.ints(scales).of(dtypes.F32), mode=mode, axes=axes, **attributes)
    sizes = [d.between(1, d.shape[axis] + 3) if axis in resized else d.shape[axis] for axis in listed]
    return Draft("", d.x, absent, absent, d.ints(sizes), mode=mode, axes=axes, **attributes)
