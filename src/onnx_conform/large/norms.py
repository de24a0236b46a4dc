"""Normalisations."""

from collections.abc import Iterator, Sequence
from operator import methodcaller

import numpy as np

from onnx_conform.large.data import by_type, can_count, dense, held, scaled, spiky
from onnx_conform.large.declare import AtSize
from onnx_conform.large.reductions import along_one_axis
from onnx_conform.large.sizes import AWKWARD, FEW, PAST_16_BITS, named
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.inputs import Input, choice, integers, signed, small, uniform
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array

_IMAGES = [(1, 64, 28, 28), (2, 19, 33, 35), (1, 131, 9, 11), (1, 3, 131, 67), (1, 1025, 3, 7), (1, 2, PAST_16_BITS)]


def _outliers(dtype: DType, shape: Sequence[int], axes: Sequence[int], is_stashed: bool = True) -> Input:
    """A few elements make up the variance, so that each one's loss shows in all the results."""
    if is_stashed or dtype.bits > 16:
        return spiky(scaled(small(*shape, limit=1), 64), signed(0.25, 1, *shape), axes, by_type(dtype, 32, 12, 4))

    def balanced(marks: Array) -> Array:
        """The moments may be summed in 16 bits, so the other elements must be zero, and the mean too."""
        rows = marks.reshape(*marks.shape[: axes[0]], -1) if len(axes) > 1 else marks
        return (4 * rows * (-1) ** np.cumsum(rows, axes[0])).reshape(marks.shape)

    return spiky(integers(1, 1, *shape), 0, axes, by_type(dtype, 0, 8, 4)).changed(balanced)


def _gains(*shape: int) -> Input:
    return signed(0.5, 2, *shape)


def _shifts(*shape: int) -> Input:
    return signed(0.002, 0.03, *shape)


def over_the_last_axes(t: Target) -> Iterator[Draft]:
    shapes: list[tuple[int, ...]] = [(16, size) for size in (AWKWARD[2:] if t.has("B") else FEW)]
    shapes += [(1, 64, 768), (1, 1, 4096), (2, PAST_16_BITS), (1025, 37), (4097, 9), (3, 19, 33, 35)]
    for number, shape in enumerate(shapes):
        axis = 1 if len(shape) == 4 else len(shape) - 1
        how, gain = held(_gains(*shape[axis:]), number % 3 > 0)
        shift = [_shifts(*shape[axis:]).constant(gain.is_constant)] * (t.has("B") and number % 4 > 0)
        x = _outliers(t.dtype, shape, range(axis, len(shape)))
        yield Draft(
            f"{named(shape)}_{how}", x, gain, *shift, axis=axis, outputs=3 if t.has("B") and number % 5 == 4 else 1
        )
    if t.is_lead:
        yield Draft("rounding", uniform(-1, 3, 37, 1025), _gains(1025))


def instance(t: Target) -> Iterator[Draft]:
    for shape in (each for each in _IMAGES if can_count(t.dtype, each, range(2, len(each)))):
        x = _outliers(t.dtype, shape, range(2, len(shape)), is_stashed=False)
        yield Draft(named(shape), x, _gains(shape[1]).constant(), _shifts(shape[1]).constant())


def group(t: Target) -> Iterator[Draft]:
    for shape, groups in (((1, 320, 16, 16), 32), ((2, 57, 17, 19), 3), ((1, 1026, 5, 7), 2), ((1, 4, 131, 257), 2)):
        x = _outliers(t.dtype, (shape[0], groups, shape[1] // groups, *shape[2:]), (2, 3, 4))
        parameters = _gains(shape[1]).constant(), _shifts(shape[1]).constant()
        yield Draft(named(shape), x.changed(methodcaller("reshape", shape)), *parameters, num_groups=groups)


def batch(t: Target) -> Iterator[Draft]:
    for number, shape in enumerate([*_IMAGES, (67, 1025)]):
        size = shape[1]
        parameters = _gains(size), _gains(size), dense(t.dtype, size), choice([0.25, 1, 4], size)
        x, is_constant = integers(-9, 9, *shape), number % 3 > 0
        yield Draft(named(shape), x, *(each.constant(is_constant) for each in parameters))


def lp(t: Target) -> Iterator[Draft]:
    for number, (name, shape, axis) in enumerate(along_one_axis()):
        if number % 2 == 0:
            yield Draft(name, _outliers(t.dtype, shape, (axis,), is_stashed=False), axis=axis, p=1 + (number % 4 == 0))


def local_response(t: Target) -> Iterator[Draft]:
    for shape in ((1, 96, 27, 27), (2, 257, 5, 7)):
        yield Draft(named(shape), small(*shape), size=5, alpha=2.5, beta=0.75)


LARGE = [
    AtSize("LayerNormalization", over_the_last_axes),
    AtSize("RMSNormalization", over_the_last_axes),
    AtSize("InstanceNormalization", instance),
    AtSize("GroupNormalization", group, first_opset=21),
    AtSize("BatchNormalization", batch),
    AtSize("LpNormalization", lp),
    AtSize("LRN", local_response),
]
