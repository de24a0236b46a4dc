"""MaxUnpool and Col2Im, which spread windows back over an image."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from onnx_conform.bounds import sums
from onnx_conform.bounds.rules import BITS, SUMMED
from onnx_conform.bounds.val import Val, combined, filler
from onnx_conform.operators.declare import Draft, LargeCases, Operator, Target
from onnx_conform.operators.factors import presence, ranks, result_ranks
from onnx_conform.operators.inputs import Input, Random, anything, distinct, ints, signed, small, values, wide
from onnx_conform.operators.large import dense
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering, pairwise
from onnx_conform.operators.shared_axes import IMAGE_AXES
from onnx_conform.operators.windows.sliding_windows import (
    EXPLICIT_PADDINGS,
    IMAGES,
    KERNEL_FACTORS,
    KERNELS,
    PADS_FACTOR,
    STEP_FACTORS,
    declared_axes,
    geometry,
    geometry_of,
    kernel_of,
    sliding,
    spacing_factors,
    telling_image,
    trial_node,
)
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType


def _placed(x: Val, targets: Any, shape: Sequence[int]) -> Val:
    """Zeros, but for each element of `x` at its flat target. A target of -1 drops it."""
    sources = np.full(math.prod(shape) + 1, -1)
    sources[targets.ravel()] = np.arange(x.size)
    return combined(lambda array, zero: np.append(array, zero)[sources[:-1]].reshape(shape), x, filler(x))


def max_unpool(node: Node, x: Val, indices: Val, output_shape: Val | None = None) -> Val:
    axes = declared_axes(node, x.shape[2:], node.kernel_shape)
    image = [axis.unpooled_length for axis in axes]
    shape = output_shape.integers() if output_shape else [*x.shape[:2], *image]
    if tuple(shape[:2]) != x.shape[:2]:
        raise ValueError("output_shape has another batch size or other channels than the input")
    if any(not 0 < least <= size for size, least in zip(shape[2:], image)):
        node.may_be_refused("no pool of a tensor of output_shape gives the input's shape")
    targets = node.exact(indices).integer_array()
    is_outside = (targets < 0) | (targets >= math.prod(shape))
    node.undefined("an index outside the output", is_outside)
    targets = np.where(is_outside, -1, targets)
    y = _placed(x, targets, shape)
    kept = np.append(y.floats, 0)[targets]
    may_differ = not (x.is_exact and np.array_equal(kept, x.floats, equal_nan=True))
    node.silent("which of two values for one index is kept", may_differ and np.unique(targets).size < targets.size)
    return y


def _unpool_inputs(planes: tuple[int, int], image: Sequence[int], attributes: dict[str, Any]) -> list[Input]:
    """What a MaxPool of such an image could have given: an index from each window, none twice."""
    windows = sliding(trial_node("MaxPool", 22, attributes), image, attributes["kernel_shape"])

    def draw(random: Random, dtype: DType) -> Any:
        chosen: list[int] = []
        for start in np.arange(math.prod(planes)) * math.prod(image):
            for sources in windows.sources.reshape(windows.taps, -1).T:
                free = np.setdiff1d(start + sources[sources >= 0], chosen)
                chosen.append(free[random.randint(len(free), dtype=np.int64)])
        return np.reshape(chosen, (*planes, *windows.shape))

    return [anything(*planes, *windows.shape), Input(draw, dtypes.I64)]


def _paired_unpool_case(s: Any) -> Draft:
    """Each index is at the same place in its window. The pads are small enough for that place to be in the image."""
    rank = s.rank - 2
    before, after = {"even": ((1, 0, 0), (1, 0, 0)), "uneven": ((2, 0, 1), (0, 1, 0))}.get(s.pads, ((0, 0, 0),) * 2)
    attributes: dict[str, Any] = geometry_of(s) | {
        "kernel_shape": kernel_of(s),
        "pads": (*before[:rank], *after[:rank]),
    }
    pooled = (4, 2, 3)[:rank]
    axes = declared_axes(trial_node("MaxUnpool", 22, attributes), pooled, kernel_of(s))
    image = [axis.unpooled_length for axis in axes]
    image[0] += s.output_shape and axes[0].stride > 1 and s.pads == "none"  # a last row that no window reached
    places = [np.arange(axis.length) * axis.stride + axis.kernel - 1 - axis.before - axis.after for axis in axes]
    indices = np.arange(4 * math.prod(image)).reshape(2, 2, *image)[np.ix_(np.arange(2), np.arange(2), *places)]
    shape = [ints([2, 2, *image])] * s.output_shape
    return Draft(s.name, distinct(2, 2, *pooled), ints(indices).fed(), *shape, **attributes)


def unpool_cases(t: Target) -> Iterator[Draft]:
    halving: dict[str, Any] = {"kernel_shape": (2, 2), "strides": (2, 2)}
    yield Draft("ordinary", *_unpool_inputs((2, 3), (4, 6), halving), **halving)
    for s in pairwise(
        lambda s: s.strided or not s.padded,
        rank=(1, 2, 3) if t.is_lead else (2,),
        strided=(False, True),
        padded=(False, True),
        output_shape=(None, "constant", "fed"),
    ):
        attributes: dict[str, Any] = {
            "kernel_shape": (3, 2, 2)[: s.rank],
            "strides": (2, 3, 2)[: s.rank] if s.strided else None,
            "pads": (1, 0, 1)[: s.rank] + (0, 1, 1)[: s.rank] if s.padded else None,
        }
        axes = declared_axes(trial_node(t.op, t.version, attributes), (3, 2, 2)[: s.rank], attributes["kernel_shape"])
        spare = bool(s.output_shape and s.strided and not s.padded)  # a last row that no window reached
        image = [axis.unpooled_length + spare for axis in axes]
        shape = [ints([2, 2, *image]).constant(s.output_shape == "constant")] if s.output_shape else []
        yield Draft(s.name, *_unpool_inputs((2, 2), image, attributes), *shape, **attributes)
    yield from map(_paired_unpool_case, covering(t))
    if t.is_lead:
        cubes: dict[str, Any] = {"kernel_shape": (2, 2, 2), "strides": (2, 2, 2)}
        yield Draft("odd_volume", *_unpool_inputs((1, 2), (3, 4, 5), cubes), ints([1, 2, 3, 4, 5]), **cubes)
    yield Draft("empty_batch", *_unpool_inputs((0, 2), (4, 4), halving), **halving)
    yield Draft("channels_19", *_unpool_inputs((1, 19), (2, 4), halving), **halving)
    yield Draft("shared_maximum", values([[[5, 5, -2]]]), ints([[[1, 1, 3]]]), kernel_shape=[2], strides=[1])
    reshaped = Draft("reshaped", *_unpool_inputs((1, 2), (4, 4), halving), **halving)
    yield reshaped.then(*_unpool_inputs((2, 3), (2, 6), halving)).then(*_unpool_inputs((1, 1), (2, 2), halving))


def col2im(node: Node, x: Val, image_shape: Val, block_shape: Val) -> Val:
    windows = sliding(node, image_shape.integers(), block_shape.integers())
    planes, plane = (x.shape[0], x.shape[1] // windows.taps), math.prod(windows.image)
    columns = x.reshape(*planes, windows.taps, *windows.shape)
    terms = windows.scatter(np.ones((1, 1, *columns.shape[2:])))
    if x.dtype.kind in ("bool", "string"):
        node.silent(f"how to add values of type {x.dtype.name}", terms > 1)
        node.silent("what a string that no block covers is", x.dtype is dtypes.STRING and (terms == 0).any())
    elif terms.max(initial=0) > 1:
        if x.dtype.kind == "complex":
            return Val(x.dtype, windows.scatter(node.exact(columns).data))
        return sums.summed(windows.scatter, columns, terms)
    targets = np.add.outer(np.arange(math.prod(planes)) * plane, windows.sources)
    return _placed(columns, np.where(windows.sources < 0, -1, targets), (*planes, *windows.image))


def _fold_inputs(
    data: Any, planes: tuple[int, int], image: Sequence[int], block: Sequence[int], fed: bool = False, **attributes: Any
) -> list[Input]:
    windows = sliding(trial_node("Col2Im", 18, attributes), image, block)
    x = data(planes[0], planes[1] * windows.taps, math.prod(windows.shape))
    return [x, ints(image).constant(not fed), ints(block).constant(not fed)]


@cache
def _fold_settings() -> list[Any]:
    either = (False, True)
    return list(pairwise(rank=(2, 3), padding=EXPLICIT_PADDINGS, strided=either, dilated=either, fed=either))


def fold_cases(t: Target) -> Iterator[Draft]:
    yield Draft("tiles", *_fold_inputs(distinct, (2, 2), (4, 6), (2, 3), strides=(2, 3)), strides=(2, 3))
    if t.dtype.kind in ("bool", "string"):
        return
    padded: dict[str, Any] = {"pads": (1, 0, 2, 1)}
    yield Draft("overlapping", *_fold_inputs(small, (2, 2), (4, 5), (3, 2), **padded), core=True, **padded)
    if t.dtype.is_float:
        yield Draft(
            "rounding", *_fold_inputs(lambda *shape: signed(0.25, 4, *shape), (1, 2), (3, 4), (2, 2)), core=True
        )
    elif t.dtype.is_integer:
        bits = t.dtype.bits - 3
        yield Draft("wide", *_fold_inputs(lambda *shape: wide(bits, *shape), (1, 2), (3, 4), (2, 2)), core=True)
    for s in _fold_settings():
        attributes = geometry(s.rank, s.padding, s.strided, s.dilated)
        yield Draft(
            s.name, *_fold_inputs(small, (2, 2), IMAGES[s.rank], KERNELS[s.rank], s.fed, **attributes), **attributes
        )
    for s in covering(t):
        attributes, block = geometry_of(s), (3, 2, 2)[: s.rank - 2]
        image = telling_image(t.op, t.version, attributes, len(block), partial(sliding, kernel=block))
        yield Draft(s.name, *_fold_inputs(small, (1, 2), image, block, **attributes), **attributes)
    yield Draft("long_rows", *_fold_inputs(small, (1, 1), (2, 67), (2, 3)))
    yield Draft("channels_19", *_fold_inputs(small, (1, 19), (3, 3), (2, 2)))
    yield Draft("one_block", *_fold_inputs(small, (2, 2), (3, 4), (3, 4)))
    yield Draft("empty_batch", *_fold_inputs(small, (0, 2), (3, 4), (2, 2)))
    first, second = _fold_inputs(small, (1, 2), (3, 4), (2, 2), True), _fold_inputs(small, (2, 1), (5, 3), (3, 1), True)
    yield Draft("reshaped", *first).then(*second).then(*first)


def large_col2im(t: Target) -> Iterator[Draft]:
    from_windows = {"overlapping": (5, (67, 131), 3), "many_channels": (131, (9, 11), 3), "wide": (2, (4, 4099), 2)}
    for name, (channels, image, kernel) in from_windows.items():
        columns = dense(t.dtype, 1, channels * kernel**2, math.prod(size - kernel + 1 for size in image))
        yield Draft(name, columns, ints(image), ints([kernel] * 2))


DECLARATIONS = [
    Operator(
        "MaxUnpool",
        max_unpool,
        BITS,
        unpool_cases,
        factors=[ranks(3), KERNEL_FACTORS, PADS_FACTOR, spacing_factors("strides"), presence("output_shape")],
        input_shapes=("*X", "*X"),
        shared_axes=f"{IMAGE_AXES}, {IMAGE_AXES}, [batch channels? *_]",
    ),
    Operator(
        "Col2Im",
        col2im,
        SUMMED,
        fold_cases,
        thorough=(dtypes.F32, dtypes.F16, dtypes.I32),
        factors=[result_ranks(4), PADS_FACTOR, STEP_FACTORS],
        shared_axes="batch channels? _",
        large=LargeCases(large_col2im),
    ),
]
