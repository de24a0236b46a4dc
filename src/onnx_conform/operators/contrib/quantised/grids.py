"""Scales and zero points: reading them in an oracle, and choosing them for cases."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np
from onnx.defs import OpSchema

from onnx_conform.bounds import formats
from onnx_conform.bounds.val import Val
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.drawing import Draw
from onnx_conform.operators.factors import Condition
from onnx_conform.operators.inputs import Input, integers, trimmed, values
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering
from onnx_conform.values.dtypes import F32, DType
from onnx_conform.values.tensors import Shape

T = TypeVar("T")
_QUANTISER = 21  # a version of QuantizeLinear and DequantizeLinear that has all that is needed here
_LARGEST_PRODUCT = 255**2
_OPTIONAL = OpSchema.FormalParameterOption.Optional


def scalar(node: Node, parameter: Val) -> Val:
    if parameter.shape not in ((), (1,)):
        raise ValueError(f"a scale or zero point that must be a scalar has the shape {list(parameter.shape)}")
    if parameter.ndim:
        node.by_convention("a vector of one element is a scalar")
        node.may_be_refused("a scale or zero point for a whole tensor is a scalar")
    return parameter.reshape()


def scalar_or_vector(node: Node, parameter: Val, length: int) -> Val:
    """The parameter as a vector of that length."""
    if parameter.shape == (length,):
        return parameter
    return scalar(node, parameter).moved(lambda array: np.broadcast_to(array, length))


def real(node: Node, x: Val, scale: Val, zero: Val | None) -> Val:
    """The numbers that the bytes stand for."""
    y: Val = node.standard("DequantizeLinear", x, scalar(node, scale), zero and scalar(node, zero), version=_QUANTISER)
    return y


def real_along(node: Node, axis: int, x: Val, scale: Val, zero: Val) -> Val:
    """Like `real`, but the scale, the zero point or both may have an element for each place on the axis."""
    parameters = [scalar_or_vector(node, each, x.shape[axis]) for each in (scale, zero)]
    y: Val = node.standard("DequantizeLinear", x, *parameters, axis=axis, version=_QUANTISER)
    return y


def note_overflow(node: Node, terms: int, bias: Val | None) -> None:
    """A kernel adds so many products and the bias in int32. The bias broadcasts to the result."""
    size = terms * _LARGEST_PRODUCT + (np.abs(bias.floats) + bias.spread if bias else 0)
    node.silent_at("what an accumulator beyond 32 bits gives", size >= 2**31)


def real_bias(node: Node, bias: Val | None, x_scale: Val, w_scale: Val) -> Val | None:
    """The numbers that an int32 bias stands for."""
    step = scalar(node, x_scale) * (w_scale.reshape() if w_scale.size == 1 else w_scale)
    return bias and bias.to(step.dtype) * step


def stored(node: Node, y: Val, scale: Val, zero: Val | None, dtype: DType) -> Val:
    """The bytes for numbers that come from `real` through standard operators. One step off is then `imprecise`."""
    node.by_convention("the result is rounded to the nearest integer, and saturates")
    zero = Val.of(dtype, 0) if zero is None else scalar(node, zero)
    result: Val = node.standard("QuantizeLinear", y, scalar(node, scale), zero, version=_QUANTISER)
    return result


@dataclass(frozen=True)
class Grid:
    """A scale and a zero point. The level is the zero point as uint8 would have it, and None leaves it out."""

    scale: float
    level: int | None
    is_constant: bool = True
    shape: Shape = ()

    def inputs(self, dtype: DType) -> tuple[Input, Input | None]:
        scale = values(np.full(self.shape, self.scale)).of(F32).constant(self.is_constant)
        if self.level is None:
            return scale, None
        zero = values(np.full(self.shape, self.level + formats.integer_range(dtype)[0]))
        return scale, zero.of(dtype).constant(self.is_constant)

    def times(self, factor: float) -> "Grid":
        return replace(self, scale=self.scale * factor)

    def at(self, level: int | None) -> "Grid":
        return replace(self, level=level)


def levels(dtype: DType, low: int, high: int, *shape: int) -> Input:
    """Random bytes between two levels."""
    lowest = formats.integer_range(dtype)[0]
    return integers(low + lowest, high + lowest, *shape).of(dtype)


def every_byte(dtype: DType) -> Input:
    return values(formats.all_values(dtype)).of(dtype)


def on_grids(dtype: DType, grids: Sequence[Grid], *data: Input) -> list[Input | None]:
    """Each operand with its scale and zero point, and then the result's, which are the last of the grids."""
    operands = [given for x, grid in zip(data, grids[:-1], strict=True) for given in (x, *grid.inputs(dtype))]
    return trimmed([*operands, *grids[-1].inputs(dtype)])


def _zero_points(t: Target) -> list[OpSchema.FormalParameter]:
    return [parameter for parameter in t.schema.inputs if parameter.name.endswith("zero_point")]


def as_set(t: Target, s: Any, grids: Sequence[Grid]) -> list[Grid]:
    """The grids without the zero points that a setting of the factors leaves out."""
    are_given = [getattr(s, parameter.name, True) for parameter in _zero_points(t)]
    return [grid if is_given else grid.at(None) for is_given, grid in zip(are_given, grids, strict=True)]


def settings(t: Target) -> list[Any]:
    """The settings that cover the pairs. Few backends run a node without a zero point, so those are kept apart."""
    assert t.operator
    return covering(t, _lacking_a_zero_point(t.operator))


@cache
def _lacking_a_zero_point(operator: Operator) -> Condition:
    names = [each.name for each in _zero_points(operator.target(1)) if each.option == _OPTIONAL]
    return Condition(lambda *are_given: not all(are_given), tuple(names))


def _variations(grids: Sequence[Grid]) -> Iterator[tuple[str, list[Grid]]]:
    *sources, result = grids
    first = sources[0]
    # A kernel may take a short cut where grids agree, and must then compare both parts.
    yield "same_grids", [first] * len(grids)
    yield "same_scales", [replace(grid, scale=first.scale) for grid in grids]
    yield "same_zero_points", [grid.at(first.level) for grid in grids]
    yield "zero_points_lowest", [grid.at(0) for grid in grids]
    yield "zero_points_highest", [grid.at(255) for grid in grids]
    yield "zero_points_opposite", [*(grid.at(255) for grid in sources), result.at(0)]
    yield "saturated", [*sources, result.times(1 / 5)]
    yield "far_out_of_range", [*sources, result.times(2.0**-12)]
    yield "parameters_of_shape_1", [replace(grid, shape=(1,)) for grid in grids]


def grid_cases(
    t: Target, grids: Sequence[Grid], operands: Callable[[Sequence[Grid]], list[Input | None]], **attributes: Any
) -> Iterator[Draft]:
    """One node on these grids, and on others that kernels treat apart. `operands` gives its inputs."""
    yield Draft("ordinary", *operands(grids), **attributes)
    for name, varied in _variations(grids):
        yield Draft(name, *operands(varied), **attributes)
    # A table or a multiplier that is kept from the first run is stale in the second.
    fed = [replace(grid, is_constant=False) for grid in grids]
    draft = Draft("parameters_change", *operands(fed), **attributes)
    for at, grid in enumerate(fed):
        fed[at] = grid.times(1.3).at(((grid.level or 0) + 19) % 256)
        draft.then(*operands(fed))
    yield draft
    bare = [grid.at(None) if each.option == _OPTIONAL else grid for each, grid in zip(_zero_points(t), grids)]
    if bare != list(grids[: len(bare)]):
        yield Draft("no_zero_points", *operands(bare), **attributes)


def share_of(t: Target, layouts: Iterable[T]) -> list[T]:
    """To save time, the two types of byte take the large cases in turns."""
    return list(layouts)[0 if t.is_lead else 1 :: 2]


def drawn_grid(d: Draw, may_lack_zero: bool = True, times: float = 1) -> Grid:
    level = None if may_lack_zero and d.chance(0.02) else d.pick(128, 128, 127, 0, 131, 3, d.between(0, 255))
    return Grid(
        times * d.pick(0.03125, 0.0625, 0.25, 0.023, 0.11), level, d.chance(0.9), (1,) if d.chance(0.02) else ()
    )
