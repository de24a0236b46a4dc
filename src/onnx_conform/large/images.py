"""Pools, Resize and GridSample."""

from collections.abc import Iterator
from typing import Any

from onnx_conform.large.data import by_type, can_count, dense, scaled, summable
from onnx_conform.large.declare import BYTES, FLOATS, AtSize
from onnx_conform.large.reductions import averaged, peaks
from onnx_conform.large.sizes import PAST_16_BITS, named
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.inputs import Input, integers, ints, small, values
from onnx_conform.values.dtypes import F32

# The input's shape, and the kernel, stride and padding of each spatial axis.
_POOLS = {
    "resnet_stem": ((1, 64, 56, 56), 3, 2, 1),
    "halving": ((1, 128, 28, 28), 2, 2, 0),
    "inception": ((1, 67, 17, 19), 3, 1, 1),
    "many_channels": ((2, 1025, 5, 7), 3, 2, 1),
    "large_image": ((1, 3, 131, 257), 3, 2, 1),
    "wide_window": ((1, 19, 33, 35), 13, 4, 0),
    "past_65535": ((1, 2, PAST_16_BITS), 3, 2, 1),
    "volume": ((1, 17, 9, 19, 21), 2, 2, 0),
}
_GLOBAL = [(1, 2048, 7, 7), (2, 67, 33, 35), (1, 32, 56, 56), (1, 24, 67, 131), (1, 3, 257, 257), (1, 1025, 3, 3)]


def _any_numbers(t: Target, *shape: int) -> Input:
    return integers(*((0, 255) if t.dtype.kind == "uint" else (-128, 127)), *shape)


def pool(t: Target) -> Iterator[Draft]:
    for name, (shape, kernel, stride, pad) in _POOLS.items():
        rank = len(shape) - 2
        window: dict[str, Any] = {"kernel_shape": [kernel] * rank, "strides": [stride] * rank, "pads": [pad] * 2 * rank}
        if t.op == "MaxPool":
            yield Draft(name, _any_numbers(t, *shape), **window)
            if t.is_lead and stride > 1:
                yield Draft(f"{name}_indices", integers(-(2**23), 2**23, *shape), outputs=2, special=True, **window)
        elif kernel <= 3:
            yield Draft(name, dense(t.dtype, *shape), **window)
        else:
            yield Draft(
                name, summable(t.dtype, shape, range(2, len(shape)), by_type(t.dtype, 2**20, 200, 24)), **window
            )


def global_pool(t: Target) -> Iterator[Draft]:
    for shape in _GLOBAL:
        if t.op == "GlobalLpPool":
            yield Draft(named(shape), summable(t.dtype, shape, (2, 3), by_type(t.dtype, 32, 16, 4)))
        elif t.op == "GlobalMaxPool" or can_count(t.dtype, shape, (2, 3)):
            yield Draft(named(shape), (peaks if t.op == "GlobalMaxPool" else averaged)(t.dtype, shape, (2, 3)))


def resize(t: Target) -> Iterator[Draft]:
    doubled = [(1, 67, 13, 15), (1, 3, 65, 131), (1, 2, 9, 1025), (1, 1025, 3, 5), (1, 1, 1, PAST_16_BITS // 2 + 1)]
    for mode in ("nearest", "linear") if t.dtype.is_float else ("nearest",):
        for shape in doubled:
            x = _any_numbers(t, *shape) if mode == "nearest" else small(*shape)
            scales = values([1, 1, 2 if shape[2] > 1 else 1, 2]).of(F32).constant()
            yield Draft(f"{mode}_doubled_{named(shape)}", x, None, scales, mode=mode)
        yield Draft(f"{mode}_halved", small(1, 19, 66, 130), None, None, ints([1, 19, 33, 65]), mode=mode)
    if t.dtype.is_float:
        photo, to = small(1, 3, 131, 257), ints([1, 3, 112, 112])
        yield Draft("linear_photo", photo, None, None, to, mode="linear")
        yield Draft(
            "linear_corners",
            small(1, 21, 17, 17),
            None,
            None,
            ints([1, 21, 65, 65]),
            mode="linear",
            coordinate_transformation_mode="align_corners",
        )
    if t.is_lead:
        yield Draft("cubic_photo", photo, None, None, to, mode="cubic")
        yield Draft("antialiased_photo", photo, None, None, ints([1, 3, 48, 48]), mode="linear", antialias=1)


def grid_sample(t: Target) -> Iterator[Draft]:
    for name, (channels, side) in {"many_channels": (131, 17), "many_points": (2, 131)}.items():
        grid = scaled(integers(-34, 34, 1, side, side + 2, 2), 1 / 32)
        yield Draft(name, small(1, channels, 16, 16), grid)


LARGE = [
    AtSize("Resize", resize, FLOATS + BYTES),
    AtSize("MaxPool", pool, FLOATS + BYTES),
    AtSize("AveragePool", pool),
    AtSize("LpPool", pool),
    *(AtSize(f"Global{kind}Pool", global_pool) for kind in ("Average", "Max", "Lp")),
    AtSize("GridSample", grid_sample),
]
