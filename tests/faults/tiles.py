"""Faults that show only past a tile, a block or a thread's share, at thresholds from 16 to 4096 and past 65,535."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from faults.call import Call
from faults.common import FLOAT, on_first, reduced_axes, rounded_through, typed
from faults.declare import Condition, Kernel, Variant
from onnx_conform.values.tensors import Array

FAULTS: list[Variant] = []
Axis = int | Callable[[Call], int]
Where = Callable[[int], Any]  # from an axis's length to an index into it


def fault(name: str, ops: str, kernel: Kernel, when: Condition) -> None:
    FAULTS.append(Variant(name, frozenset(ops.split()), kernel, when, is_sound=False))


def axis_of(c: Call, axis: Axis) -> int:
    return axis if isinstance(axis, int) else axis(c)


def along(x: Array, axis: int, index: Any) -> Any:
    return (*[slice(None)] * (axis % x.ndim), index)


def past(size: int, axis: Axis, position: int = 0, ragged: int = 0) -> Condition:
    """An input is longer than `size` on an axis; with `ragged`, not by whole blocks of that many."""

    def condition(c: Call) -> bool:
        x, at = c.input(position), axis_of(c, axis)
        if x is None or not -x.ndim <= at < x.ndim:
            return False
        return bool(x.shape[at] > size and (not ragged or x.shape[at] % ragged))

    return condition


def every(*conditions: Condition) -> Condition:
    return lambda c: all(condition(c) for condition in conditions)


def at(index: int) -> Where:
    return lambda _: index


def tail(block: int) -> Where:
    return lambda length: slice(length - length % block, None)


def middle(length: int) -> int:
    return length // 2


def with_terms(c: Call, position: int, axis: Axis, where: Where, change: Callable[[Array], Any]) -> Call:
    x, dimension = c.inputs[position].copy(), axis_of(c, axis)
    index = along(x, dimension, where(x.shape[dimension]))
    x[index] = change(x[index])
    return c.with_input(position, x)


def terms(axis: Axis, where: Where, change: Callable[[Array], Any] = np.zeros_like, position: int = 0) -> Kernel:
    """Some of an input is lost, or otherwise misread."""
    return lambda c: with_terms(c, position, axis, where, change).right()


def doubled(x: Array) -> Array:
    return x + x


def lowest(x: Array) -> Array:
    return np.full(np.shape(x), -128 if x.dtype.kind == "i" else 0 if x.dtype.kind == "u" else -60_000).astype(x.dtype)


def only_in(region: Callable[[Array], Any], kernel: Kernel) -> Kernel:
    """The faulty kernel serves only part of the first output."""

    def mixed(c: Call) -> Any:
        faulty = kernel(c)

        def mix(right: Array) -> Array:
            right = right.copy()
            right[region(right)] = (faulty[0] if isinstance(faulty, tuple) else faulty)[region(right)]
            return right

        return on_first(c.right(), mix)

    return mixed


def edited(edit: Callable[[Array], None]) -> Kernel:
    def change(y: Array) -> Array:
        edit(y := y.copy())
        return y

    return lambda c: on_first(c.right(), change)


def stale(axis: int, index: int) -> Kernel:
    """One slice of the output is that of the tile before."""

    def edit(y: Array) -> None:
        if y.ndim > max(axis, -axis - 1) and y.shape[axis] > index:
            y[along(y, axis, index)] = y[along(y, axis, 0)]

    return edited(edit)


def unwritten(axis: int, where: Where) -> Kernel:
    return edited(lambda y: y.__setitem__(along(y, axis, where(y.shape[axis])), 0))


def corner(row: int, column: int) -> Kernel:
    """One element is left as zero."""

    def edit(y: Array) -> None:
        if y.ndim > 1 and y.shape[-2] > row and y.shape[-1] > column:
            y[(*[0] * (y.ndim - 2), row, column)] = 0

    return edited(edit)


def flat(index: Callable[[int], int]) -> Kernel:
    """One element gets its neighbour's value."""

    def edit(y: Array) -> None:
        if y.size > 2 and 0 < (position := index(y.size)) < y.size:
            y.flat[position] = y.flat[position - 1]

    return edited(edit)


def in_tiles(axis: Axis, size: int) -> Kernel:
    """Each tile is worked on as if it were the whole."""

    def kernel(c: Call) -> Array:
        dimension = axis_of(c, axis)
        tiles = np.split(c.x, range(size, c.x.shape[dimension], size), dimension)
        return np.concatenate([c.with_input(0, tile).right() for tile in tiles], dimension)

    return kernel


def given_axis(c: Call) -> int:
    return int(c.y) if c.op == "CumSum" else -1 if c["axis"] is None else c["axis"]


def reduced(c: Call) -> int:
    return max(reduced_axes(c), key=lambda axis: c.x.shape[axis])


def depth(c: Call) -> int:
    return 0 if c["transA"] else -1


def matrices(c: Call) -> bool:
    return c.x.ndim > 1 and c.y.ndim > 1


def is_unstrided_3x3(c: Call) -> bool:
    return c.y.shape[2:] == (3, 3) and c["group"] == 1 and set(c["strides"] or [1]) == {1}


def is_depthwise(c: Call) -> bool:
    return bool(c["group"] > 1 and c.y.shape[1] == 1)


def keeps_the_image(c: Call) -> bool:
    return c.x.ndim == 4 and is_unstrided_3x3(c) and c["pads"] == [1] * 4 and set(c["dilations"] or [1]) == {1}


def at_zero_point(position: int, axis: int, where: Where) -> Kernel:
    def kernel(c: Call) -> Any:
        zero = c.input(position)
        return terms(axis, where, lambda x: np.full_like(x, 0 if zero is None else zero.flat[0]))(c)

    return kernel


def repeats_after(count: int, position: int, axis: int = 0) -> Kernel:
    """A parameter's index starts again in each block."""
    return terms(axis, lambda _: slice(None), lambda x: x.take(np.arange(x.shape[axis]) % count, axis), position)


def wrapped(position: int, limit: int) -> Kernel:
    return lambda c: c.with_input(
        position, np.where(c.inputs[position] < 0, c.inputs[position], c.inputs[position] % limit)
    ).right()


def without_updates(where: Where) -> Kernel:
    return terms(0, where, position=2)


def elements(count: int, position: int = 0) -> Condition:
    return lambda c: c.inputs[position].size > count


def image_flattened(kernel: Kernel) -> Kernel:
    """Of a norm or a global pool, which sees no difference."""

    def on_rows(c: Call) -> Any:
        y = kernel(c.with_input(0, c.x.reshape(*c.x.shape[:2], -1)))
        return y.reshape(c.x.shape if y.size == c.x.size else (*y.shape[:2], *[1] * (c.x.ndim - 2)))

    return on_rows


def image_past(count: int, ragged: int = 0) -> Condition:
    return lambda c: (size := math.prod(c.x.shape[2:])) > count and (not ragged or size % ragged)


def all_but_the_last(y: Array) -> Any:
    return (..., slice(-1))


def first_16(y: Array) -> Any:
    return (..., slice(16))


def last_element(y: Array) -> Any:
    return (-1,) * y.ndim


fault("matmul-k-tail-256", "MatMul", terms(-1, tail(256)), past(256, -1, ragged=256))
fault("matmul-term-1024-doubled", "MatMul", terms(-1, at(1024), doubled), past(1024, -1))
fault("matmul-term-4095-lost", "MatMul", terms(-1, at(4095)), past(4095, -1))
fault("matmul-corner-63", "MatMul", corner(63, 63), every(matrices, past(64, -2), past(64, -1, 1)))
fault(
    "matmul-corner-loses-a-term",
    "MatMul",
    only_in(last_element, terms(-1, at(-1))),
    every(matrices, past(128, -2), past(128, -1, 1), past(128, -1)),
)
fault("matmul-packed-panel-16", "MatMul", unwritten(-1, tail(16)), every(matrices, past(512, -1, 1, ragged=16)))
fault("matmul-row-256-stale", "MatMul", stale(-2, 256), every(matrices, past(256, -2)))
fault("gemv-split-k-seam", "MatMul", terms(-1, middle), every(lambda c: c.x.size == c.x.shape[-1], past(2048, -1)))
fault("matmul-batch-32", "MatMul", stale(0, 32), every(lambda c: c.x.ndim > 2, past(32, 0)))
fault(
    "matmul-large-in-bf16", "MatMul", rounded_through("bfloat16"), every(typed("f32"), past(512, -1), elements(16_384))
)
fault("matmul-rows-past-65535", "MatMul", stale(-2, 65_536), every(matrices, past(65_536, -2)))
fault(
    "gemm-bias-each-k-block",
    "Gemm",
    lambda c: c.with_input(2, doubled(c.inputs[2])).right(),
    every(lambda c: c.input(2) is not None, past(256, depth)),
)
fault(
    "gemm-transposed-pack",
    "Gemm",
    terms(1, at(127), position=1),
    every(lambda c: c["transB"], past(128, 1, 1), past(64, 0, 1)),
)
fault("einsum-tile-128", "Einsum", terms(-1, at(128)), past(128, -1))
fault("conv-channel-tail-16", "Conv", terms(1, tail(16)), every(lambda c: c["group"] == 1, past(32, 1, ragged=16)))
fault("conv-channel-255-lost", "Conv", terms(1, at(255)), every(is_unstrided_3x3, past(255, 1)))
fault("conv-filter-64-stale", "Conv", stale(1, 64), past(64, 0, 1, ragged=8))
fault("conv-halo-32", "Conv", in_tiles(2, 32), every(keeps_the_image, past(32, 2)))
fault("winograd-ragged-tile", "Conv", unwritten(3, tail(4)), every(keeps_the_image, past(16, 3, ragged=4), past(31, 1)))
fault("depthwise-channel-tail", "Conv", unwritten(1, tail(32)), every(is_depthwise, past(64, 1, ragged=32)))
fault(
    "pointwise-pixel-1024", "Conv", flat(lambda _: 1024), every(lambda c: set(c.y.shape[2:]) == {1}, image_past(1024))
)
fault("conv1d-past-65535", "Conv", stale(2, 65_536), every(lambda c: c.x.ndim == 3, past(65_536, 2)))
fault("conv-transpose-channel-128", "ConvTranspose", terms(1, at(128)), past(128, 1))
fault("conv-transpose-seam", "ConvTranspose", terms(2, at(256), doubled), past(256, 2))
fault("max-pool-column-64", "MaxPool", terms(-1, at(64), lowest), past(64, -1))
fault("max-pool-channel-tail", "MaxPool", unwritten(1, tail(16)), past(64, 1, ragged=16))
fault("average-pool-row-32", "AveragePool", terms(2, at(32)), past(32, 2))
fault("global-average-tail", "GlobalAveragePool", image_flattened(terms(2, tail(64))), image_past(1024, ragged=64))
fault(
    "global-max-first-4096",
    "GlobalMaxPool",
    image_flattened(terms(2, lambda _: slice(4096, None), lowest)),
    image_past(4096),
)
fault("layer-norm-tail-64", "LayerNormalization", only_in(first_16, terms(-1, tail(64))), past(512, -1, ragged=64))
fault("layer-norm-scale-1024", "LayerNormalization", repeats_after(1024, 1, -1), past(1024, -1, 1))
fault("rms-norm-last-term", "RMSNormalization", only_in(all_but_the_last, terms(-1, at(-1))), past(2048, -1))
fault("instance-norm-in-tiles", "InstanceNormalization", image_flattened(in_tiles(2, 4096)), image_past(4096))
fault("group-norm-channel-256", "GroupNormalization", repeats_after(256, 2), past(256, 1))
fault("batch-norm-channel-128", "BatchNormalization", repeats_after(128, 3), past(128, 1))
fault("softmax-in-tiles-1024", "Softmax", in_tiles(given_axis, 1024), past(1024, given_axis))
fault(
    "softmax-last-term",
    "Softmax LogSoftmax",
    only_in(all_but_the_last, terms(-1, at(-1), lowest)),
    every(lambda c: c["axis"] == -1, past(256, -1, ragged=16)),
)
fault(
    "softmax-strided-column-64",
    "Softmax",
    stale(-1, 64),
    every(lambda c: c["axis"] % c.x.ndim < c.x.ndim - 1, past(64, -1)),
)
fault("attention-value-512-lost", "Attention", terms(-2, at(512), position=2), past(512, -2, 2))
fault("attention-key-tail-64", "Attention", terms(-2, tail(64), position=1), past(128, -2, 1, ragged=64))
fault(
    "attention-causal-diagonal",
    "Attention",
    only_in(lambda y: (..., 128, slice(None)), terms(-2, at(128), position=2)),
    every(lambda c: c["is_causal"], past(128, -2), past(128, -2, 2)),
)
fault("attention-past-2048", "Attention", terms(-2, at(2047), position=5), past(2047, -2, 5))
fault("reduce-sum-thread-seam", "ReduceSum", terms(reduced, middle), past(4096, reduced))
fault("reduce-mean-tail", "ReduceMean", terms(reduced, tail(128)), past(1024, reduced, ragged=128))
fault(
    "reduce-sum-outer-64",
    "ReduceSum",
    terms(0, at(64), doubled),
    every(lambda c: reduced_axes(c) == (0,) and c.x.ndim > 1, past(64, 0), past(64, -1)),
)
fault("reduce-l2-term-512", "ReduceL2", terms(reduced, at(512)), past(512, reduced))
fault("reduce-max-tail", "ReduceMax", terms(reduced, tail(32), lowest), past(256, reduced, ragged=32))
fault("arg-max-in-16-bits", "ArgMax ArgMin", lambda c: c.right() % 65_536, past(65_536, given_axis))
fault(
    "arg-max-tie-across-tiles",
    "ArgMax",
    lambda c: c.right(select_last_index=1 - c["select_last_index"]),
    past(1024, given_axis),
)
fault("cum-sum-carry-2048", "CumSum", in_tiles(given_axis, 2048), past(2048, given_axis))
fault("lstm-hidden-tail", "LSTM", terms(2, tail(32), position=2), past(64, 2, 2, ragged=32))
fault("gru-batch-32", "GRU", terms(1, at(32)), past(32, 1))
fault("rnn-step-64", "RNN LSTM GRU", terms(0, at(64)), past(64, 0))
fault("resize-column-256", "Resize", terms(-1, at(255)), past(256, -1))
fault("resize-channel-tail", "Resize", unwritten(1, tail(8)), past(16, 1, ragged=8))
fault(
    "top-k-first-4096",
    "TopK",
    terms(given_axis, lambda _: slice(4096, None), lowest),
    every(lambda c: c["largest"], past(4096, given_axis)),
)
fault("top-k-heap-128", "TopK", stale(-1, 128), lambda c: c.y.item() > 128)
fault("gather-index-16-bits", "Gather GatherElements", wrapped(1, 65_536), past(65_536, given_axis))
fault(
    "gather-row-tail",
    "Gather",
    unwritten(-1, tail(256)),
    every(lambda c: c["axis"] == 0 and c.x.ndim > 1, past(256, -1, ragged=256)),
)
fault(
    "scatter-add-lost-update",
    "ScatterND ScatterElements",
    without_updates(middle),
    every(lambda c: c["reduction"] == "add", past(2048, 0, 2)),
)
fault("transpose-corner-32", "Transpose", corner(32, 32), every(past(32, -1), past(32, -2)))
fault("concat-copy-4096", "Concat", flat(lambda _: 4096), elements(4096))
fault("pad-row-128", "Pad", stale(-2, 128), past(128, -2))
fault("slice-thread-seam", "Slice", flat(middle), elements(32_768))
fault(
    "broadcast-row-1024",
    "Add Mul",
    repeats_after(1024, 1, -1),
    every(lambda c: c.y.ndim == 1 < c.x.ndim, past(1024, -1, 1)),
)
fault(
    "broadcast-channel-tail",
    "Add Mul",
    unwritten(1, tail(16)),
    every(lambda c: c.x.ndim == 4 and c.y.shape[-2:] == (1, 1), past(16, 1, ragged=16)),
)
fault("activation-last-share", "Gelu Sigmoid Relu", flat(lambda size: size - 1), every(FLOAT, elements(65_536)))
fault("integer-matmul-k-tail", "MatMulInteger", at_zero_point(2, -1, tail(4)), past(128, -1, ragged=4))
fault("integer-matmul-zero-points-256", "MatMulInteger", repeats_after(256, 3), past(256, 0, 3))
fault("qlinear-matmul-term-512", "QLinearMatMul", at_zero_point(2, -1, at(512)), past(512, -1))
fault("qlinear-conv-channel-64", "QLinearConv", at_zero_point(2, 1, at(64)), past(64, 1))
fault("conv-integer-filter-32", "ConvInteger", stale(1, 32), past(32, 0, 1))
fault("dequantise-scales-64", "DequantizeLinear QuantizeLinear", repeats_after(64, 1), past(64, 0, 1))
fault(
    "dynamic-range-first-share",
    "DynamicQuantizeLinear",
    lambda c: (c.right()[0], *c.right(c.x.ravel()[: c.x.size // 2])[1:]),
    elements(4096),
)
