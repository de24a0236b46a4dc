"""QLinearSoftmax."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.bounds.val import Val, where
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.contrib.quantised.grids import (
    Grid,
    as_set,
    drawn_grid,
    grid_cases,
    levels,
    on_grids,
    real,
    settings,
    share_of,
    stored,
)
from onnx_conform.operators.declare import Draft, LargeCases, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import ALONG_AN_AXIS, classes
from onnx_conform.operators.inputs import Input, values
from onnx_conform.operators.large import BYTES, along_one_axis, any_byte, spiky
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import axis_at, shape_at
from onnx_conform.operators.quantised.convolutions import REQUANTISED

_ALONG_ONE_AXIS, _FLATTENING = 13, 11  # versions of Softmax
# From this scale on, only a row's largest bytes count. A quantised mask gives scales near 1e36, whose own rounding
# would leave no bound.
_DECISIVE_SCALE = 128
_LOGITS, _SHARES = Grid(0.013, 117), Grid(1 / 256, 0)  # the second is what the quantiser writes


def qlinear_softmax(node: Node, x: Val, x_scale: Val, x_zero: Val | None, y_scale: Val, y_zero: Val) -> Val:
    x_scale = where(~(x_scale.low > _DECISIVE_SCALE), x_scale, _DECISIVE_SCALE)
    version = _ALONG_ONE_AXIS if node.opset >= _ALONG_ONE_AXIS else _FLATTENING
    y = node.standard("Softmax", real(node, x, x_scale, x_zero), axis=node.axis, version=version)
    return stored(node, y, y_scale, y_zero, x.dtype)


def softmax_cases(t: Target) -> Iterator[Draft]:
    data, lowest = partial(any_byte, t.dtype), formats.integer_range(t.dtype)[0]

    def on(grids: Sequence[Grid], x: Input | None = None) -> list[Input | None]:
        return on_grids(t.dtype, grids, x or data(7, 5))

    def case(name: str, x: Input, logits: Grid = _LOGITS, shares: Grid = _SHARES, **attributes: Any) -> Draft:
        return Draft(name, *on((logits, shares), x), **{"opset": 13, **attributes})

    yield from grid_cases(t, (_LOGITS, Grid(1 / 200, 9)), on, opset=13)
    for opset in (1, 12, 13, 21):
        yield case(f"opset_{opset}_axis_1", data(2, 3, 3), opset=opset, axis=1)
        yield case(f"opset_{opset}_default_axis", data(2, 3, 3), opset=opset)
    # A share of 1 is one step past the top.
    yield case(
        "one_winner", spiky(levels(t.dtype, 200, 255, 5, 19), levels(t.dtype, 0, 50, 5, 19), (1,), 1), Grid(0.2, 128)
    )
    yield case("one_class", data(5, 1))
    yield case("two_classes", data(19, 2))
    # Each row needs its own shift.
    rows = np.add.outer([2, 100, 126, 253], [0, 1, 2, -1, -2]) + lowest
    yield case("large_logits", values(rows), Grid(0.9, 128))
    yield case("equal_logits", values(np.repeat(rows[:, :1], 7, 1)), Grid(0.9, 128))
    yield case("mask", spiky(levels(t.dtype, 255, 255, 5, 9), lowest, (1,), 3), Grid(1e36, 255))
    yield case("scale_of_1_in_255", data(19, 3), Grid(0.03, 117), Grid(1 / 255, 0))
    yield case("scale_with_no_whole_reciprocal", data(19, 3), Grid(0.03, 117), Grid(0.0043, 2))
    yield case("fine_scale_long_rows", data(3, 131), shares=Grid(1 / 8192, 0))
    yield case("tail_outer", data(35, 19), shares=Grid(1 / 2048, 0), axis=0)
    yield (
        case("reshaped", data(2, 3))
        .then(*on((_LOGITS, _SHARES), data(5, 17)))
        .then(*on((_LOGITS, _SHARES), data(4, 2)))
    )
    for s in settings(t):
        shape, axis = shape_at(s.rank), axis_at(s.axis, s.axis_negative, s.rank)
        is_flattened = s.opset == "flattening"
        shares = Grid(1 / max(256, 32 * np.prod(shape[axis:]) * is_flattened), 0)
        yield case(s.name, data(*shape), *as_set(t, s, (_LOGITS, shares)), axis=axis, opset=11 if is_flattened else 13)


@for_ranks(1)
def softmax_drawing(d: Draw) -> Draft:
    given = on_grids(d.dtype, (drawn_grid(d), d.pick(_SHARES, _SHARES, Grid(0.005, 7))), d.x)
    return Draft("", *given, axis=d.axis() if d.chance(0.8) else None, opset=d.pick(11, 13, 13, 17))


def large_softmax(t: Target) -> Iterator[Draft]:
    """A few elements share the total, so that the loss of one moves the others by several steps."""
    layouts = [("attention", (1, 3, 128, 128), 3), *along_one_axis((257, 4097))]
    for name, shape, axis in share_of(t, layouts):
        x = spiky(levels(t.dtype, 247, 252, *shape), levels(t.dtype, 0, 60, *shape), (axis,), 4)
        yield Draft(name, *on_grids(t.dtype, (Grid(0.11, 128), _SHARES), x), axis=axis, opset=13)


_OPSET = classes("opset", ("one_axis", "flattening"), lambda opset: "one_axis" if opset >= 13 else "flattening")

DECLARATIONS = [
    contrib(
        "QLinearSoftmax",
        qlinear_softmax,
        REQUANTISED,
        softmax_cases,
        drawing=softmax_drawing,
        factors=[ALONG_AN_AXIS, _OPSET],
        large=LargeCases(large_softmax, BYTES),
    )
]
