"""The shapes and values that every operator of two broadcast inputs is tried on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.operators import inputs
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.drawing import Draw, any_rank
from onnx_conform.operators.factors import broadcasting
from onnx_conform.operators.inputs import Input, integers, lazily, signed, small, values, wide
from onnx_conform.operators.large import PAST_16_BITS
from onnx_conform.operators.shared_axes import BROADCAST_AXES
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, Shape

Data = Callable[..., Input]

BROADCASTS: dict[str, tuple[Shape, Shape]] = {
    "same_shape": ((3, 67), (3, 67)),
    "scalars": ((), ()),
    "scalar_left": ((), (67,)),
    "scalar_right": ((67,), ()),
    "broadcast_left": ((5,), (2, 3, 5)),
    "broadcast_right": ((2, 3, 19), (3, 1)),
    "broadcast_both": ((3, 1, 5), (1, 4, 1)),
    "empty": ((0, 1), (3,)),
}
_FOR_THE_LEAD_TYPE: dict[str, tuple[Shape, Shape]] = {
    "rank_6": ((2, 1, 2, 1, 3, 1), (1, 3, 1, 2, 1, 2)),
    "ones_raise_the_rank": ((1, 1, 1), (3,)),
    "square_by_row": ((4, 4), (4,)),
    "square_by_column": ((4, 1), (4, 4)),
    "long": ((4099,), (4099,)),
    "empty_by_scalar": ((2, 0), ()),
}
# Many kernels are written for at most four axes, or merge those that broadcast alike.
_FOR_THE_NEWEST_VERSION: dict[str, tuple[Shape, Shape]] = {
    "rank_4_left": ((3, 1, 4, 1), (3, 2, 4, 3)),
    "rank_4_right": ((3, 2, 4, 3), (2, 1, 1)),
    "rank_5_left": ((3, 1, 1, 3), (2, 3, 2, 4, 3)),
    "rank_5_right": ((2, 3, 2, 4, 3), (2, 1, 2, 4, 1)),
}


def each_in_turn(count: int) -> Iterator[tuple[str, list[Shape]]]:
    """Shapes at which one input alone is broadcast, or alone has the result's shape."""
    full = (3, 19)
    for at in range(count):
        for name, own, others in (
            ("a_column", (3, 1), full),
            ("a_row", (19,), full),
            ("a_scalar", (), full),
            ("widest", full, (19,)),
            ("adds_an_axis", (2, 1, 1), full),
        ):
            yield f"input_{at}_of_{count}_{name}", [own if other == at else others for other in range(count)]


def ordinary(dtype: DType) -> Data:
    return partial(signed, 0.25, 4) if dtype.is_float else partial(small, limit=11)


def pairs(left: Any, right: Any, keep: Callable[[Array, Array], Any] | None = None) -> tuple[Input, Input]:
    """Every left value beside every right one, as two flat inputs."""

    def side(which: int) -> Array:
        grids = np.meshgrid(np.asarray(left, object), np.asarray(right, object), indexing="ij")
        return grids[which].ravel() if keep is None else grids[which][np.asarray(keep(*grids), bool)]

    return lazily(lambda: side(0)), lazily(lambda: side(1))


@dataclass(frozen=True)
class BinaryCases:
    """
    result: the operator on Python integers, to tell the pairs that overflow from the rest.
    defined: the pairs that have a result at all.
    """

    result: Callable[[Array, Array], Array] | None = None
    defined: Callable[[Array, Array, DType], Any] = lambda a, b, dtype: np.ones(a.shape, bool)
    left: Callable[[DType], Data] = ordinary
    right: Callable[[DType], Data] = ordinary
    attributes: dict[str, Any] = field(default_factory=dict)
    prefix: str = ""

    def __call__(self, t: Target) -> Iterator[Draft]:
        yield from self.shapes(t)
        yield from self.values(t)

    def case(self, name: str, *operands: Input, **options: Any) -> Draft:
        return Draft(self.prefix + name, *operands, **options, **self.attributes)

    def shapes(self, t: Target) -> Iterator[Draft]:
        left, right = self.left(t.dtype), self.right(t.dtype)
        for name, (a, b) in (BROADCASTS | (_FOR_THE_LEAD_TYPE if t.is_lead else {})).items():
            yield self.case(name, left(*a), right(*b))
        yield self.case("constant_right", left(2, 3, 5), right(3, 1).constant())
        if t.is_lead:
            yield self.case("constant_left", left().constant(), right(2, 19))
            reshaped = self.case("reshaped", left(2, 3), right(2, 3)).then(left(5, 1), right(1, 17))
            yield reshaped.then(left(1, 4), right(3, 4)).then(left(2, 3), right(2, 3))
        if t.is_lead and t.is_newest:
            yield from (self.case(name, left(*a), right(*b)) for name, (a, b) in _FOR_THE_NEWEST_VERSION.items())

    def values(self, t: Target) -> Iterator[Draft]:
        dtype, numbers = t.dtype, inputs.landmarks(t.dtype)
        yield self.case("limits", *pairs(numbers, numbers, partial(self._is_settled, dtype)), core=True)
        if dtype.is_float:
            few = [0.0, -0.0, 1.5, -2]
            for name, special in (("nan", [np.nan]), ("infinities", [np.inf, -np.inf])):
                yield self.case(name, *pairs(special + few, special + few), special=True)
            yield self.case("nan_by_scalar", values([np.nan, 1, 6] * 7), values(4), special=True)
            yield self.case(
                "subnormals", *pairs(inputs.subnormals(dtype), [*inputs.subnormals(dtype), 1]), special=True
            )
        elif dtype.is_integer:
            if self.result:
                overflowing = pairs(
                    numbers, numbers, lambda a, b: self.defined(a, b, dtype) & ~self._is_settled(dtype, a, b)
                )
                yield self.case("overflow", *overflowing, special=True)
            if dtype.bits >= 32:  # kernels for a scalar operand are separate code
                yield self.case("wide_by_scalar", wide(dtype.bits - 6, 67), self.right(dtype)())

    def _is_settled(self, dtype: DType, a: Array, b: Array) -> Array:
        settled = np.asarray(self.defined(a, b, dtype), bool)
        if self.result and dtype.is_integer:
            low, high = formats.integer_range(dtype)
            result = self.result(a, b)
            settled = settled & (low <= result) & (result <= high)
        return settled


@any_rank
def binary_drawing(d: Draw) -> Draft:
    operands = [d.x, d.broadcasting()]
    return Draft("", *operands[:: d.pick(1, 1, -1)], fmod=d.maybe("fmod", 0, 1, 1))


BINARY_FACTORS = broadcasting("a_broadcast", "b_broadcast")


# Of large cases. Every operator gets the first few.
LARGE_BROADCASTS = {
    "bias": ((1, 17, 2053), (2053,)),
    "channels": ((2, 67, 13, 19), (67, 1, 1)),
    "same": ((PAST_16_BITS,), (PAST_16_BITS,)),
    "scalar": ((131, 257), ()),
    "rows": ((131, 257), (131, 1)),
    "outer": ((257, 1), (1, 131)),
    "mask": ((2, 3, 65, 67), (2, 1, 1, 67)),
    "short_rows": ((PAST_16_BITS // 4, 3), (3,)),
    "left": ((257,), (131, 257)),
}


def large_operand(dtype: DType) -> Data:
    return partial(signed, 0.5, 4) if dtype.is_float else partial(integers, 1, 11)


@dataclass(frozen=True)
class LargeBinaryCases:
    left: Callable[[DType], Data] = large_operand
    right: Callable[[DType], Data] = large_operand
    counts: tuple[int | None, int | None] = (3, 2)  # of broadcasts, for the lead type and the others. None is all
    has_third: bool = False

    def __call__(self, t: Target) -> Iterator[Draft]:
        left, right = self.left(t.dtype), self.right(t.dtype)
        for name, (a, b) in list(LARGE_BROADCASTS.items())[: self.counts[not t.is_lead]]:
            yield Draft(name, left(*a), right(*b).constant(name in ("bias", "scalar")), *[left(*a)] * self.has_third)


binary_operator = partial(Operator, drawing=binary_drawing, factors=BINARY_FACTORS, shared_axes=BROADCAST_AXES)
