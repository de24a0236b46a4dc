"""Conv and ConvTranspose."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from onnx_conform.bounds import long_sums, sums
from onnx_conform.bounds.choices import spreading
from onnx_conform.bounds.rules import SUMMED
from onnx_conform.bounds.val import Val
from onnx_conform.operators.declare import Draft, Linear, Operator, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.inputs import Input, signed, small, values
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering, pairwise
from onnx_conform.operators.windows.sliding_windows import (
    IMAGES,
    KERNELS,
    PADDINGS,
    SAME,
    Windows,
    declared_axes,
    dispute_early_same,
    drawn_geometry,
    geometry,
    geometry_of,
    kernel_of,
    sliding,
    split_padding,
    telling_image,
    trial_node,
)
from onnx_conform.values.tensors import Array

WINOGRAD_TERMS = 64  # see `_transform_terms`


def weighted(columns: Array, w: Array, group: int) -> Array:
    """From [batch, channel, tap, *shape] to [batch, feature, *shape]."""
    batch, shape, terms = len(columns), columns.shape[3:], math.prod(w.shape[1:])
    product = w.reshape(group, len(w) // group, terms) @ columns.reshape(batch, group, terms, math.prod(shape))
    return np.asarray(product.reshape(batch, len(w), *shape))


def convolved(node: Node, windows: Windows, x: Array, w: Array) -> Array:
    return weighted(windows.gather(x), w, node.group)


def by_channel(bias: Val | None, rank: int) -> Val | None:
    return None if bias is None else bias.reshape(bias.size, *[1] * (rank - 2))


def _transform_terms(w: Val) -> int:
    """Winograd's transforms err as this many more terms would: F(2, 3)'s in 16 bits, and F(4, 3)'s in more."""
    return 0 if math.prod(w.shape[2:]) == 1 else 8 if w.dtype.bits == 16 else WINOGRAD_TERMS


def _tf32_cuts(w: Val) -> int:
    """Winograd's transforms make the factors larger before they are cut."""
    return 4 if _transform_terms(w) else 2


def _with_every_weight(x: Array, w: Array) -> Array:
    """A transform mixes in even the weights that meet only padding."""
    return x.max(initial=0) * w.sum(tuple(range(1, w.ndim))).reshape(len(w), *[1] * (x.ndim - 2))


def _with_each_channels_largest(group: int, x: Array, w: Array) -> Array:
    """No transform mixes channels, and in a trained model their sizes differ a hundredfold."""
    image = tuple(range(2, x.ndim))
    largest = x.max(image, keepdims=True, initial=0, where=np.isfinite(x))
    return weighted(largest[:, :, None], w.sum(image), group)


def conv(node: Node, x: Val, w: Val, bias: Val | None = None) -> Val:
    multiply = partial(convolved, node, sliding(node, x.shape[2:], w.shape[2:]))
    x, transforms = spreading(x, range(2, x.ndim)), _transform_terms(w)
    terms = math.prod(w.shape[1:])
    mixing: sums.Bilinear
    if long_sums.applies_to(terms):
        mixing = partial(_with_each_channels_largest, node.group) if transforms else multiply
    else:
        mixing = sums.at_largest(_with_every_weight if transforms else multiply)
    return sums.contracted(multiply, x, w, terms, by_channel(bias, x.ndim), mixing, _tf32_cuts(w), transforms)


def transposed_windows(node: Node, image: Sequence[int], kernel: Sequence[int]) -> Windows:
    """Each element of the input is a window on the output."""
    axes = []
    for at, axis in enumerate(declared_axes(node, image, kernel)):
        extra = node.output_padding[at] if node.output_padding else 0
        if extra >= axis.stride:
            node.may_be_refused("output_padding must be less than the 'stride/dilation', which may mean both")
        full = axis.stride * (axis.length - 1) + extra + axis.extent
        length = node.output_shape[at] if node.output_shape else full - axis.before - axis.after
        if node.auto_pad in SAME:
            dispute_early_same(node, axis)
            if node.output_shape:
                node.disputed("SAME and output_shape give different sizes", length != axis.length * axis.stride)
            else:
                node.disputed("output_padding enlarges SAME in shape inference, not in the text", extra)
                length = axis.length * axis.stride
        if node.output_shape or node.auto_pad in SAME:
            total = full - length
            node.disputed("the formula gives negative padding", total < 0)
            node.disputed("the formula and auto_pad put odd padding on opposite sides", node.version < 11 and total % 2)
            axis = axis.padded(*split_padding(node, max(total, 0)))
        node.silent_on_shape("what pads that leave no element give", length <= 0 < axis.length)
        axes.append(replace(axis, length=length, windows=axis.length))
    return Windows(axes)


def conv_transpose(node: Node, x: Val, w: Val, bias: Val | None = None) -> Val:
    windows, batch, depth = transposed_windows(node, x.shape[2:], w.shape[2:]), x.shape[0], x.shape[1] // node.group

    def multiply(a: Array, b: Array) -> Array:
        filters = b.reshape(node.group, depth, math.prod(b.shape[1:])).swapaxes(1, 2)
        columns = filters @ a.reshape(batch, node.group, depth, math.prod(windows.shape))
        return windows.scatter(columns.reshape(batch, node.group * b.shape[1], windows.taps, *windows.shape))

    x, terms = spreading(x, range(2, x.ndim)), depth * windows.taps
    mixing = multiply if long_sums.applies_to(terms) else sums.at_largest(multiply)
    return sums.contracted(multiply, x, w, terms, by_channel(bias, x.ndim), mixing, _tf32_cuts(w))


# Input channels, output channels and groups.
GROUPINGS = {"dense": (2, 3, 1), "grouped": (4, 6, 2), "depthwise": (3, 3, 3), "multiplier": (2, 4, 2)}
_PADDED = {"pads": (1, 1, 1, 1)}
# Shapes that reach blocked, pointwise, depthwise and Winograd kernels: grouping, image, kernel, attributes.
LAYERS: dict[str, tuple[tuple[int, int, int], tuple[int, ...], tuple[int, ...], dict[str, Any]]] = {
    "channels_19": ((19, 19, 1), (4, 5), (3, 3), _PADDED),
    "depthwise_19": ((19, 19, 19), (4, 5), (3, 3), _PADDED),
    "pointwise": ((19, 8, 1), (3, 7), (1, 1), {}),
    "channels_8": ((8, 8, 1), (6, 7), (3, 3), {"pads": (0, 1, 2, 0), "strides": (2, 1)}),
    "channels_16": ((16, 16, 1), (7, 9), (3, 3), _PADDED),
    "channels_16_dilated": ((16, 32, 1), (6, 7), (3, 2), {"dilations": (2, 3), "pads": (2, 0, 1, 1)}),
    "first_layer": ((3, 16, 1), (9, 9), (5, 5), {"strides": (2, 2), "pads": (2, 2, 2, 2)}),
    "groups_of_16": ((32, 32, 2), (3, 4), (2, 2), {}),
    "depthwise_16_strided": ((16, 16, 16), (7, 8), (3, 3), {"strides": (2, 2), "pads": (0, 0, 1, 1)}),
    "depthwise_5x5": ((16, 16, 16), (6, 7), (5, 5), {"pads": (2, 2, 2, 2)}),
    "pointwise_strided": ((16, 16, 1), (5, 6), (1, 1), {"strides": (2, 2)}),
    "pointwise_padded": ((8, 3, 1), (4, 4), (1, 1), {"pads": (1, 0, 0, 2)}),
    "long_rows": ((1, 1, 1), (3, 67), (3, 3), _PADDED),
    "one_column": ((1, 1, 1), (4, 1), (3, 3), _PADDED),
    "whole_image": ((2, 3, 1), (3, 4), (3, 4), {}),
    "whole_rows": ((1, 3, 1), (5, 4), (2, 4), {}),
}


def _operands(t: Target, batch: int, grouping: Sequence[int], image: Any, kernel: Any) -> tuple[Input, Input, Input]:
    channels, features, group = grouping
    terms = channels // group * math.prod(kernel)
    limit = 3 if t.dtype.bits > 16 or terms <= 28 else 1  # keeps every partial sum exact in bfloat16
    filters = (features, channels // group) if t.op == "Conv" else (channels, features // group)
    return small(batch, channels, *image, limit=limit), small(*filters, *kernel, limit=limit), small(features)


def _attributes(rank: int, padding: str | None, strided: bool, dilated: bool, sizing: str | None) -> dict[str, Any]:
    attributes = geometry(rank, padding, strided, dilated)
    if sizing in ("output_padding", "output_padding_and_shape"):
        attributes["output_padding"] = [stride - 1 for stride in attributes["strides"]]
    if sizing in ("output_shape", "output_padding_and_shape"):
        node = trial_node("ConvTranspose", 22, attributes)
        natural = transposed_windows(node, _image(node.op, rank), KERNELS[rank]).image
        cropped = [size - cut * (padding is None) for size, cut in zip(natural, (3, 2, 1))]
        # Shape inference rejects an output_shape smaller than the input.
        attributes["output_shape"] = list(map(max, cropped, _image(node.op, rank)))
    return attributes


def _image(op: str, rank: int) -> tuple[int, ...]:
    return tuple(size // 2 + 1 for size in IMAGES[rank]) if op == "ConvTranspose" else IMAGES[rank]


@cache
def _settings(op: str, version: int, is_lead: bool) -> list[Any]:
    @cache
    def is_settled(rank: int, padding: str | None, strided: bool, dilated: bool, sizing: str | None) -> bool:
        if sizing in ("output_padding", "output_padding_and_shape") and not strided:
            return False
        if sizing in ("output_shape", "output_padding_and_shape") and padding not in (None, *SAME):
            return False
        node = trial_node(op, version, _attributes(rank, padding, strided, dilated, sizing))
        (sliding if op == "Conv" else transposed_windows)(node, _image(op, rank), KERNELS[rank])
        return not node.gaps

    sizings = ("output_padding", "output_shape", "output_padding_and_shape") if is_lead else ("output_padding",)
    return list(
        pairwise(
            lambda s: is_settled(s.rank, s.padding, s.strided, s.dilated, s.sizing),
            rank=(1, 2, 3),
            padding=PADDINGS if is_lead else ("uneven", "SAME_LOWER"),
            strided=(False, True),
            dilated=(False, True),
            sizing=(None,) if op == "Conv" else (None, *sizings),
            grouping=tuple(GROUPINGS) if is_lead else ("dense", "grouped", "depthwise"),
            bias=(False, True),
            fed=(False, True),
        )
    )


def _is_rarely_run(output_padding: bool, strides: str, auto_pad: str, output_shape: bool) -> bool:
    """Some backends want output_padding below the stride. With SAME, only output_shape settles it."""
    return output_padding and (strides == "default" or (auto_pad in SAME and not output_shape))


def _transposed_sizing(s: Any, attributes: dict[str, Any], image: Sequence[int]) -> dict[str, Any]:
    strides, dilations = (attributes.get(name, [1] * len(image)) for name in ("strides", "dilations"))
    limits = dilations if s.strides == "default" else strides
    sizing = {"output_padding": [int(limit > 1) for limit in limits]} if s.output_padding else {}
    if s.output_shape and s.auto_pad in SAME:
        sizing["output_shape"] = [length * stride for length, stride in zip(image, strides)]
    elif s.output_shape:
        node = trial_node("ConvTranspose", 22, attributes | sizing | {"pads": None})
        whole = transposed_windows(node, image, kernel_of(s)).image
        sizing["output_shape"] = [length - cut * (s.auto_pad == "NOTSET") for length, cut in zip(whole, (2, 0, 1))]
    return sizing


def grouping_of(s: Any) -> tuple[int, int, int]:
    return GROUPINGS[{"one": "dense", "several": "grouped"}.get(s.group, s.group)]


def _paired_case(t: Target, s: Any) -> Draft:
    attributes, kernel = geometry_of(s), kernel_of(s)
    if t.op == "Conv":
        image = telling_image(t.op, t.version, attributes, len(kernel), partial(sliding, kernel=kernel))
    else:
        image = [4, 3, 2][: len(kernel)]
        attributes |= _transposed_sizing(s, attributes, image)
    grouping = grouping_of(s)
    x, *weights = _operands(t, 1 + (s.rank < 5), grouping, image, kernel)[: 2 + s.B]
    return Draft(
        s.name,
        x,
        *(given.constant() for given in weights),
        group=grouping[2],
        kernel_shape=kernel if s.kernel_shape else None,
        special=t.op == "ConvTranspose" and s.auto_pad in SAME and s.output_padding > s.output_shape,
        **attributes,
    )


def conv_cases(t: Target) -> Iterator[Draft]:
    operands, dense = partial(_operands, t), GROUPINGS["dense"]
    yield Draft("ordinary", *operands(2, dense, (5, 6), (3, 2)), pads=(1, 0, 2, 1), strides=(2, 1))
    for at, s in enumerate(_settings(t.op, t.version, t.is_lead)):
        grouping = GROUPINGS[s.grouping]
        x, w, bias = operands(1 + (s.rank < 3), grouping, _image(t.op, s.rank), KERNELS[s.rank])
        attributes = _attributes(s.rank, s.padding, s.strided, s.dilated, s.sizing)
        attributes["kernel_shape"] = KERNELS[s.rank] if at % 2 else None
        yield Draft(
            s.name,
            x,
            *(given.constant(not s.fed) for given in (w, bias)[: 1 + s.bias]),
            group=grouping[2],
            **attributes,
        )
    for name, (grouping, image, kernel, attributes) in list(LAYERS.items())[: None if t.is_lead else 3]:
        x, w, bias = operands(1, grouping, image, kernel)
        yield Draft(name, x, w.constant(), bias.constant(), group=grouping[2], **attributes)
    filters = (3, 1) if t.op == "Conv" else (1, 3)
    yield Draft("rounding", signed(0.25, 4, 2, 1, 4, 5), signed(0.25, 4, *filters, 2, 2), signed(0.25, 4, 3), core=True)
    yield Draft("empty_batch", *operands(0, dense, (4, 4), (2, 2)))
    if not t.is_lead:
        return
    for s in covering(t) if t.op == "Conv" else covering(t, _is_rarely_run):
        yield _paired_case(t, s)
    yield Draft("channels_19_fed", *operands(2, (19, 19, 1), (3, 4), (2, 3)))
    x, w, bias = operands(1, dense, (4, 5), (3, 3))
    yield Draft("constant_weights_fed_bias", x, w.constant(), bias)
    yield Draft("reshaped", x, w, bias).then(*operands(2, (3, 5, 1), (6, 3), (2, 1))).then(x, w, bias)
    same = Draft("reshaped_same", x, w.constant(), auto_pad="SAME_UPPER", strides=(2, 2) if t.version > 1 else None)
    yield same.then(small(2, 2, 7, 4), w.constant()).then(small(1, 2, 3, 3), w.constant())
    x, w, _ = operands(1, dense, (8,), (2,))
    yield Draft("same_with_stride_beyond_kernel", x, w, auto_pad="SAME_UPPER", strides=[4], special=True)
    yield Draft("special_values", values([[[1, np.inf, 2, 3, np.nan, 4]]]), values([[[1, 2]]]), special=True)
    if t.op == "ConvTranspose":
        yield Draft("output_shape_overrides_pads", x, w, strides=[2], pads=[3, 0], output_shape=[14])
        yield Draft("output_shape_odd_padding", x, w, strides=[2], output_shape=[15], special=True)
        yield Draft("output_shape_beyond_input", x, w, strides=[2], output_shape=[17], special=True)
        yield Draft("same_output_padding", x, w, strides=[2], output_padding=[1], auto_pad="SAME_UPPER", special=True)


@for_ranks(3, 5)
def convolution_drawing(d: Draw) -> Draft:
    is_transposed, channels = d.target.op == "ConvTranspose", d.shape[1]
    kernel, attributes = drawn_geometry(d, must_fit=not is_transposed)
    group = d.pick(1, 1, 1, channels, *(count for count in (2, 3) if channels % count == 0))
    each = d.pick(1, 1, 2) if group > 1 else d.pick(1, 2, 3, 4, channels, 8 if channels > 4 else 2)
    if is_transposed and attributes["strides"] and d.chance(0.4):
        attributes["output_padding"] = [d.between(0, stride - 1) for stride in attributes["strides"]]
    filters = (channels, each) if is_transposed else (each * group, channels // group)
    bias = d.weights(each * group) if d.chance(0.6) else None
    attributes |= {"group": group if group > 1 else None, "kernel_shape": d.maybe("kernel_shape", kernel)}
    return Draft("", d.x, d.weights(*filters, *kernel), bias, **attributes)


_CONVOLVES = Linear(factors=(0, 1), terms=lambda inputs, y: inputs[1].size // max(y.shape[1], 1))
DECLARATIONS = [
    Operator("Conv", conv, SUMMED, conv_cases, changes=(11,), linear=_CONVOLVES, drawing=convolution_drawing),
    Operator(
        "ConvTranspose",
        conv_transpose,
        SUMMED,
        conv_cases,
        changes=(11,),
        linear=_CONVOLVES,
        drawing=convolution_drawing,
    ),
]
