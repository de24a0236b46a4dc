"""What Conv and ConvTranspose compute."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from onnx_conform.bounds import long_sums, sums
from onnx_conform.bounds.choices import spreading
from onnx_conform.bounds.val import Val
from onnx_conform.operators.node import Node
from onnx_conform.operators.windows.sliding_windows import (
    SAME,
    Windows,
    declared_axes,
    dispute_early_same,
    sliding,
    split_padding,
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
