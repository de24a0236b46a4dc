"""QLinearConv, which is the standard operator with a choice of layout."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from onnx_conform.bounds.val import Val
from onnx_conform.operators.contrib.adapting import adapted, reading_through
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.contrib.quantised.grids import (
    Grid,
    drawn_grid,
    grid_cases,
    note_overflow,
    on_grids,
    real,
    real_along,
    real_bias,
    share_of,
    stored,
)
from onnx_conform.operators.contrib.quantised.layouts import (
    channels_last,
    channels_second,
    drawn_layout,
    image_axes,
    in_layout,
)
from onnx_conform.operators.declare import Draft, LargeCases, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import flag
from onnx_conform.operators.inputs import Input, choice, integers, small, values
from onnx_conform.operators.large import BYTES, any_byte, held
from onnx_conform.operators.node import Node
from onnx_conform.operators.quantised.convolutions import QLINEAR_CONV, REQUANTISED
from onnx_conform.operators.quantised.products import around_zero, large_grid, short_weights, triple_terms
from onnx_conform.operators.shape_rules import require_shape
from onnx_conform.operators.windows.convolutions import LargeLayer, by_channel, convolution_drawing, large_layers
from onnx_conform.operators.windows.sliding_windows import window_attributes
from onnx_conform.values.dtypes import F32, I8, I32


def qlinear_conv(
    node: Node,
    x: Val,
    x_scale: Val,
    x_zero: Val,
    w: Val,
    w_scale: Val,
    w_zero: Val,
    y_scale: Val,
    y_zero: Val,
    bias: Val | None = None,
) -> Val:
    node.by_convention("it is the standard QLinearConv, and channels_last leaves the filters' layout as it is")
    attributes = window_attributes(node, x.ndim, w.ndim)
    require_shape("B", bias, w.shape[:1])
    note_overflow(node, math.prod(w.shape[1:]), bias if node.channels_last else by_channel(bias, x.ndim))

    def compute(image: Val) -> Val:
        operands = real(node, image, x_scale, x_zero), real_along(node, 0, w, w_scale, w_zero)
        y = node.standard("Conv", *operands, real_bias(node, bias, x_scale, w_scale), group=node.group, **attributes)
        return stored(node, y, y_scale, y_zero, y_zero.dtype)

    return in_layout(node, x, compute)


def conv_cases(t: Target) -> Iterator[Draft]:
    """Optimisers write it only for the sake of channels_last, so that gets the most cases."""
    for number, draft in enumerate(QLINEAR_CONV.cases(QLINEAR_CONV.target(QLINEAR_CONV.versions[0], t.dtype))):
        yield channels_last(draft)
        if t.is_lead or number % 4 == 0:
            yield draft
    x, w = any_byte(t.dtype, 1, 4, 5, 3), short_weights(I8, 4, 3, 2, 2).constant()
    weights = w, values(0.01).of(F32).constant(), values(0).of(I8).constant()

    def operands(grids: Sequence[Grid]) -> list[Input | None]:
        given = on_grids(t.dtype, grids, x)
        return [*given[:3], *weights, *given[3:]]

    for draft in grid_cases(t, (Grid(0.037, 117), Grid(0.11, 123)), operands, pads=(1, 1, 1, 1)):
        yield adapted(draft, suffix="padded_channels_last", channels_last=1)


@for_ranks(3, 5)
def conv_drawing(d: Draw) -> Draft:
    upright, is_last = drawn_layout(d)

    def operands(x: Input, w: Input, bias: Input | None) -> list[Input | None]:
        grids = [drawn_grid(d, False), Grid(0.125, 128 * (d.dtype is I8) + d.pick(0, 0, 1)), drawn_grid(d, False)]
        return [*on_grids(d.dtype, grids, d.x, w), bias and bias.of(I32)]

    return adapted(convolution_drawing.draft(upright), operands, channels_last=is_last)


def large_conv(t: Target) -> Iterator[Draft]:
    known = large_layers()
    names = ("resnet_stage_3", "resnet_expand", "depthwise_strided", "depthwise_5x5", "resnext_groups", "squeeze")
    layers = {name: known[name] for name in names}
    layers |= {
        "ragged": LargeLayer(67, 35, (31, 33), 3, 2),
        "ragged_depthwise": LargeLayer(131, 131, (7, 9), group=131),
    }
    for number, (name, layer) in enumerate(share_of(t, layers.items())):
        how, w = held(triple_terms(layer.w, range(1, len(layer.w))), number < 3)
        shape = [layer.filters] * (number % 2)
        grid = (
            choice([0.25, 0.5][: 1 + len(shape)], *shape).of(F32).constant(),
            values(np.zeros(shape)).of(I8).constant(),
        )
        x, bias = around_zero(t.dtype, small(*layer.x, limit=1)), integers(-9, 9, layer.filters).of(I32).constant()
        given = x, *large_grid(t.dtype, 0.5), w, *grid, *large_grid(t.dtype, 0.125), bias
        yield channels_last(Draft(f"{name}_{how}", *given, **layer.attributes))


DECLARATIONS = [
    contrib(
        "QLinearConv",
        qlinear_conv,
        REQUANTISED,
        conv_cases,
        drawing=conv_drawing,
        factors=[reading_through(channels_second, QLINEAR_CONV.factors), flag("channels_last")],
        shared_axes=lambda sample: f"{image_axes(sample)}, , , filters? channels? *_, filters?, filters?, , , filters?",
        terms=QLINEAR_CONV.terms,
        large=LargeCases(large_conv, BYTES),
    )
]
