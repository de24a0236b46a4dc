"""Cases at production sizes, where kernels begin to tile, pack and use threads. See docs/large.md."""

from onnx_conform.large import (
    attention,
    convolutions,
    elementwise,
    images,
    indexing,
    movement,
    norms,
    products,
    quantised,
    recurrent,
    reductions,
)

# The slowest first.
_FAMILIES = (
    convolutions, products, attention, quantised, norms, images, recurrent, reductions, elementwise, indexing, movement,
)  # fmt: skip
LARGE = {each.name: each for family in _FAMILIES for each in family.LARGE}
