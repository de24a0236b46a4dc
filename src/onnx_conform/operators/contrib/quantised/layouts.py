"""The attribute channels_last, with which an image's channels are its last axis."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnx_conform.bounds.val import Val
from onnx_conform.operators.contrib.adapting import adapted
from onnx_conform.operators.declare import Draft
from onnx_conform.operators.drawing import Draw
from onnx_conform.operators.inputs import Input
from onnx_conform.operators.node import Node
from onnx_conform.operators.sample import Sample
from onnx_conform.operators.shared_axes import IMAGE_AXES
from onnx_conform.values.tensors import Tensor


def in_layout(node: Node, x: Val, compute: Callable[[Val], Val]) -> Val:
    """`compute` takes and gives an image whose channels come second."""
    if x.ndim < 3:
        raise ValueError(f"an image needs a rank of at least 3, but has {x.ndim}")
    if not node.channels_last:
        return compute(x)
    return compute(x.moved(lambda array: np.moveaxis(array, -1, 1))).moved(lambda array: np.moveaxis(array, 1, -1))


def channels_last(draft: Draft, suffix: str = "channels_last") -> Draft:
    """The same case in the other layout."""

    def operands(x: Input, *rest: Input | None) -> list[Input | None]:
        return [x.changed(lambda array: np.moveaxis(array, 1, -1)), *rest]

    return adapted(draft, operands, suffix, channels_last=1)


def channels_second(sample: Sample) -> Sample:
    """The node's image as the standard operator would have it."""
    x = sample.tensor(0)
    if x is None or not sample.value("channels_last"):
        return sample
    return replace(sample, inputs=sample.inputs | {0: Tensor(x.dtype, np.moveaxis(x.data, -1, 1))})


def image_axes(sample: Sample) -> str:
    return "batch *space! channels?" if sample.value("channels_last") else IMAGE_AXES


def drawn_layout(d: Draw) -> tuple[Draw, int | None]:
    """The draw as the standard operator would have it, and channels_last. Only the given draw has the node's x."""
    is_last = d.maybe("channels_last", 0, 1, 1, 1)
    return replace(d, shape=(d.shape[0], d.shape[-1], *d.shape[1:-1])) if is_last else d, is_last
