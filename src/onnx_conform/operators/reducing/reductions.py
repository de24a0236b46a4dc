"""The ten Reduce operators."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from onnx_conform.bounds import arithmetic, formats, sums
from onnx_conform.bounds.choices import either_integer, either_method, extreme
from onnx_conform.bounds.functions import log, sqrt
from onnx_conform.bounds.rules import AS_IN_IEEE, CARRIED, EXACT, INF, MULTIPLIED, SUMMED, Rule
from onnx_conform.bounds.softmax import log_sum_exp
from onnx_conform.bounds.val import Val, among, normalised_axes, where
from onnx_conform.operators import inputs, probes
from onnx_conform.operators.declare import ADDS, Draft, LargeCases, Operator, Target, Trait
from onnx_conform.operators.drawing import Draw, any_rank
from onnx_conform.operators.factors import Part, axis_list, flags
from onnx_conform.operators.inputs import Input, Random, choice, distinct, ints, signed, small, uniform, values, wide
from onnx_conform.operators.large import (
    AWKWARD,
    FEW,
    FLOATS_AND_BYTES,
    along_one_axis,
    averaged,
    by_type,
    can_count,
    logits,
    peaks,
    positive,
    spiky,
    summable,
)
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import axes_at, covering, label, shape_at
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, Shape

Reduce = Callable[[Node, Val, tuple[int, ...], bool], Val]
_COMPARING = ("ReduceMax", "ReduceMin", "ReduceLogSumExp")
_FIRST_WITH_BODIES = 18
_SAFE_EXPONENT = 700  # exp overflows float64 from about 709.8


def reducing(reduce: Reduce) -> Callable[..., Val]:
    def oracle(node: Node, x: Val, axes: Val | None = None) -> Val:
        listed = node.axes if axes is None else axes.integers()
        node.negative_axes(listed)
        over = normalised_axes(listed or (() if node.noop_with_empty_axes else None), x.ndim)
        is_unstated = node.version in (11, 12) and (node.op, node.version) not in {("ReduceMax", 11), ("ReduceMin", 11)}
        identity = "an empty set gives the identity" if node.version == 11 else None  # both refuse an empty maximum
        node.silent("what an empty set gives", is_unstated and sums.count(x, over) == 0, usually=identity)
        return reduce(node, x, over, bool(node.keepdims))

    return oracle


def _usually_in_float32(reduce: Reduce) -> Reduce:
    """numpy does that only along the last axis, and not for bfloat16."""

    def widened(node: Node, x: Val, axes: tuple[int, ...], keep: bool) -> Val:
        is_wide = node.wants_usual and x.dtype is dtypes.F16 and axes == (x.ndim - 1,)
        if is_wide and node.takes_usual(
            "float16 is added up in float32", x.finite_size.sum(axes) > 2**x.dtype.precision
        ):
            return reduce(node, x.to(dtypes.F32), axes, keep).to(x.dtype)
        return reduce(node, x, axes, keep)

    return widened


def _as_floats(x: Val) -> Val:
    """Integers have no root, logarithm or exponential. The narrowest type that a function body takes is float32."""
    return x if x.dtype.is_float else x.to(dtypes.F32)


def _in_type(node: Node, dtype: DType, result: Val) -> Val:
    if dtype.is_float:
        return result
    node.undefined_at("a result that no integer holds", ~np.isfinite(result.floats) & ~result.unknown)
    return either_integer(dtype, result)


def _note_overflow(node: Node, total: Val) -> None:
    low, high = formats.integer_range(total.dtype)
    node.silent_at("whether the sum may overflow", (total.low < low) | (total.high > high))


def mean(node: Node, x: Val, axes: tuple[int, ...], keep: bool) -> Val:
    count, total = sums.count(x, axes), sums.total(x, axes, keep)
    node.undefined("the mean of an empty set", count == 0 and total.size)
    if x.dtype.is_float:
        return total / count
    _note_overflow(node, total)
    node.silent_at("how to round the mean of integers", (total.data % max(count, 1) != 0) | (total.spread > 0))
    return total / max(count, 1)


LargeTerms = Callable[[DType, Shape, Shape], Input]


def _large_layouts(sizes: Shape) -> Iterator[tuple[str, Shape, Shape]]:
    yield from ((name, shape, (axis,)) for name, shape, axis in along_one_axis(sizes))
    yield "images", (2, 37, 33, 35), (2, 3)
    yield "all_but_channels", (5, 19, 23, 29), (0, 2, 3)
    yield "everything", (131, 1031), (0, 1)


def large_reduction(terms: LargeTerms, sizes: Shape, t: Target) -> Iterator[Draft]:
    for number, (name, shape, axes) in enumerate(_large_layouts(sizes)):
        if terms is not averaged or can_count(t.dtype, shape, axes):
            yield Draft(name, terms(t.dtype, shape, axes), ints(axes), keepdims=number % 2)


def product(node: Node, x: Val, axes: tuple[int, ...], keep: bool) -> Val:
    return multiplied(node, lambda array: np.prod(array, axes, keepdims=keep), x, sums.count(x, axes))


def _large_factors(dtype: DType, shape: Shape, axes: Shape) -> Input:
    return spiky(choice([2.0, -2.0, 0.5], *shape).changed(lambda x: x.astype(float)), 1, axes, 12)


def multiplied(node: Node, multiply_up: Callable[[Array], Any], x: Val, terms: Any) -> Val:
    if x.dtype.is_integer:  # a zero makes the result fit, but not what comes before it
        largest = multiply_up(np.asarray(np.maximum(np.abs(x.data), 1), object))
        node.silent_at("what an integer overflow gives", largest > formats.integer_range(x.dtype)[1] + 1)
    return sums.multiplied(multiply_up, x, terms)


def norm(node: Node, x: Val, axes: tuple[int, ...], keep: bool) -> Val:
    if x.dtype.is_integer:
        _note_overflow(node, sums.total(x * x, axes, keep))
    terms = _as_floats(x)
    total = sums.total(terms * terms, axes, keep)
    if x.dtype is not dtypes.F64 or node.version < _FIRST_WITH_BODIES:
        return _in_type(node, x.dtype, sqrt(total))
    # The function body casts the sum to float32 for the root, so the result has that type's error and range.
    root, narrow = sqrt(total), sqrt(total.to(dtypes.F32))
    is_outside = np.isinf(narrow.floats + narrow.spread) | formats.is_subnormal(dtypes.F32, total.floats)
    reason = "the function body takes the root in float32, whose range the sum leaves"
    is_outside &= np.isfinite(total.floats + total.spread)
    if node.takes_usual("the root is taken in float64", is_outside):
        return where(is_outside, root, either_method(root, narrow))
    node.beyond_policy_at(reason, is_outside)
    return either_method(root, narrow)


def _before_a_root(dtype: DType, shape: Shape, axes: Shape) -> Input:
    return summable(dtype, shape, axes, by_type(dtype, 32, 32, 6))


def log_sum(node: Node, x: Val, axes: tuple[int, ...], keep: bool) -> Val:
    if x.dtype.is_integer:
        _note_overflow(node, sums.total(x, axes, keep))
    total = sums.total(_as_floats(x), axes, keep)
    is_outside = (total.floats <= 0) & (sums.count(x, axes) > 0)
    node.silent_at("what the logarithm of such a sum is", is_outside, usually="the logarithm is as in IEEE 754")
    return _in_type(node, x.dtype, log(total))


def _before_a_logarithm(dtype: DType, shape: Shape, axes: Shape) -> Input:
    return positive(summable(dtype, shape, axes, by_type(dtype, 32, 16, 3)))


def reduce_log_sum_exp(node: Node, x: Val, axes: tuple[int, ...], keep: bool) -> Val:
    is_huge = (np.abs(x.floats) + x.spread > _SAFE_EXPONENT) & ~x.unknown
    shifted = "the largest term is subtracted before exp" if x.dtype.is_float else None
    node.silent_at("whether exp may overflow float64", is_huge.any(axes, keepdims=keep), usually=shifted)
    result = log_sum_exp(_as_floats(x), axes, keep)
    if node.wants_usual and x.dtype.is_float:  # each exponential is exactly 0, and not merely near it
        result = where(np.any(x.high != -np.inf, axes, keepdims=keep), result, -np.inf)
    # The function body takes the exponentials in float64, which WGSL lacks.
    if node.version < _FIRST_WITH_BODIES or arithmetic.is_fast(x.dtype):
        is_outside = ~formats.is_safe_exponent(result.dtype, result.floats) & np.isfinite(result.floats + result.spread)
        node.silent_at(
            "that the largest term is subtracted before exp, which leaves the type's range", is_outside, usually=shifted
        )
    y = _in_type(node, x.dtype, result)
    if x.dtype.is_float or not x.size:
        return y
    # In the tensor's own type each exponential is truncated, which can leave only the largest, and that a little short.
    peak = extreme(x, axes, keep).low
    if arithmetic.is_fast(dtypes.F32):  # there is no float64 to sum them in
        overflows = result.floats + result.spread >= np.log(float(formats.integer_range(x.dtype)[1]))
        node.silent_at("what comes of an integer sum that is 0 or overflows", overflows | (peak < 0))
    return among(x.dtype, y.data, y.low, y.high, np.where(peak > 0, peak - 1, peak))


# Gives data of this shape whose reduction over so many terms is exact, or well conditioned.
Terms = Callable[[DType, Shape, int], Input]
More = Iterator[tuple[str, Input, dict[str, Any]]]  # names, data to reduce over its last axis, and options

_SHAPES = [(), (5,), (3, 4), (2, 3, 4), (3, 2, 2, 3), (2, 3, 1, 2, 2), (2, 1, 3, 2, 2, 2)]
_SPREAD_OUT = [(), (0,), (1, 0), (1, 2, 0), (2, 0, 3, 1), (3, 0, 4, 1, 2), (4, 2, 0, 5, 3, 1)]


def _terms(dtype: DType, shape: Shape, count: int) -> Input:
    return small(*shape, limit=max(1, min(9, 100 // max(count, 1))))


def _squared_terms(dtype: DType, shape: Shape, count: int) -> Input:
    return small(*shape, limit=9 if dtype.bits > 16 else max(1, math.isqrt(120 // max(count, 1))))


def _mean_terms(dtype: DType, shape: Shape, count: int) -> Input:
    return _terms(dtype, shape, count).changed(lambda numbers: numbers * (1 if dtype.is_float else count))


def _positive_terms(dtype: DType, shape: Shape, count: int) -> Input:
    return _terms(dtype, shape, count).changed(lambda numbers: abs(numbers) * (2 if dtype.is_float else 50))


def _exponents(dtype: DType, shape: Shape, count: int) -> Input:
    if dtype is dtypes.BF16 and math.prod(shape) > count:  # one large result, as only that is held within 5%
        is_first = np.arange(math.prod(shape)).reshape(shape) == 0
        return uniform(-2, 3, *shape).changed(lambda numbers: np.where(is_first, 30, numbers))
    return uniform(-2, 3, *shape) if dtype.is_float else small(*shape, limit=40)


def _factors(dtype: DType, shape: Shape, count: int) -> Input:
    """Mostly ones, so that no partial product leaves the type's range."""

    def draw(random: Random, dtype: DType) -> Any:
        large = random.choice([2, 3] if dtype.bits > 16 else [2, 2, 0.5], shape)
        sizes = np.where(random.uniform(size=shape) < 4 / max(count, 5), large, 1)
        return sizes * small(*shape, limit=1).draw(random, dtype)

    return Input(draw)


def _rivals(dtype: DType, shape: Shape, count: int) -> Input:
    if dtype is not dtypes.BOOL:
        return distinct(*shape)
    return Input(lambda random, _: (random.uniform(size=shape) < 0.7 / max(count, 1)) ^ bool(random.randint(2)))


@dataclass(frozen=True)
class ReduceCases:
    data: Terms
    more: Callable[[DType], More]

    def __call__(self, t: Target) -> Iterator[Draft]:
        yield self._case(t, "axes_0_2", (2, 3, 4), [0, 2], keepdims=0)
        if t.dtype.is_float or not t.op.startswith("ReduceLog"):  # version 28 dropped their integer types
            yield from self._axes(t)
        yield from self._no_axes(t)
        yield from self._lengths(t)
        for s in covering(t):
            axes = axes_at(s.axes, s.axes_negative, s.axes_unsorted, s.rank)
            flags = {"keepdims": s.keepdims, "noop_with_empty_axes": s.noop_with_empty_axes}
            yield self._case(t, s.name, shape_at(s.rank), axes, **flags)
        for name, data, options in self.more(t.dtype):
            yield _with_axes(t, name, data, [1], keepdims=0, **options)
        if t.dtype.is_float:
            for name, special in (("nan", np.nan), ("infinities", np.inf)):
                rows = inputs.one_in_each_row(special, 19)
                yield _with_axes(t, name, values(np.vstack([rows, -rows[:2]])), [1], special=True)
        if t.op in _COMPARING and t.dtype.is_float and t.is_newest:
            yield from _nan_everywhere(t)

    def _case(self, t: Target, name: str, shape: Shape, axes: Sequence[int] | None, **options: Any) -> Draft:
        if axes:
            count = math.prod(shape[axis] for axis in axes)
        else:
            count = 1 if options.get("noop_with_empty_axes") else math.prod(shape)
        return _with_axes(t, name, self.data(t.dtype, shape, count), axes, **options)

    def _axes(self, t: Target) -> Iterator[Draft]:
        """Every number of axes at every rank; signs, keepdims and the way that axes are given take turns."""
        for rank, shape in enumerate(_SHAPES):
            for number in range(1, rank + 1):
                signs = (rank + number) % 3 if t.version >= 11 else 0  # positive, negative, mixed
                axes = [
                    axis - rank * (signs == 1 or (signs == 2 and at % 2 == 0))
                    for at, axis in enumerate(_SPREAD_OUT[rank][:number])
                ]
                name = f"rank_{rank}_axes_{label(axes)}"
                yield self._case(t, name, shape, axes, keepdims=number % 2, fed=(rank + number // 2) % 2 == 0)
        yield self._case(t, "rank_0", (), None, core=True)
        yield self._case(t, "adjacent_axes", (2, 3, 4, 2), [1, 2])
        if not t.has("noop_with_empty_axes"):
            return
        first = self._case(t, "reshaped", (2, 3, 4), [1], fed=True)
        for shape, axis in (((3, 5, 2), 2), ((4, 1, 3), 0), ((2, 3, 4), 1)):
            first.then(self.data(t.dtype, shape, shape[axis]), ints([axis]))
        yield first

    def _no_axes(self, t: Target) -> Iterator[Draft]:
        yield self._case(t, "all_to_0d", (2, 3, 4), None, keepdims=0, core=True)
        yield self._case(t, "all_kept", (2, 3, 4), None)
        if t.has("noop_with_empty_axes"):
            yield self._case(t, "empty_axes", (2, 3), [], keepdims=0)
            yield self._case(t, "empty_axes_fed", (2, 3), [], fed=True)
            yield self._case(t, "noop_no_axes", (2, 3), None, noop_with_empty_axes=1, keepdims=0)
            yield self._case(t, "noop_empty_axes", (2, 3), [], noop_with_empty_axes=1, fed=True)
            yield self._case(t, "noop_with_axes", (2, 3), [1], noop_with_empty_axes=1)
            if t.is_lead:
                yield self._case(t, "noop_with_axes_not_kept", (2, 3), [0], noop_with_empty_axes=1, keepdims=0)

    def _lengths(self, t: Target) -> Iterator[Draft]:
        yield self._case(t, "empty_result", (0, 3), [1], keepdims=0)
        if not (t.op == "ReduceMean" or (t.op.startswith("ReduceLog") and t.dtype.is_integer)):
            yield self._case(t, "empty_set", (2, 0, 3), [1], special=True)
            yield self._case(t, "empty_set_last_axis", (2, 0), [-1 if t.version >= 11 else 1], keepdims=0, special=True)
        # A 16-bit sum of more terms is not exact, and its bound then hides a lost one.
        long = 67 if t.dtype.bits == 16 else 259
        for name, shape, axis in (("inner", (5, long), 1), ("outer", (long, 19), 0), ("middle", (2, 35, 17), 1)):
            yield self._case(t, f"tail_{name}", shape, [axis], keepdims=0)
        yield self._case(t, "tail_all", (3, 37) if t.dtype.bits == 16 else (1031,), None, keepdims=0)


def _nan_everywhere(t: Target) -> Iterator[Draft]:
    """A comparison drops NaN unless the kernel sees to it, and kernels differ by axis and length."""
    rows = inputs.one_in_each_row(np.nan, inputs.WITH_A_TAIL)
    yield _with_axes(t, "nan_inner", values(rows), [1], special=True)
    yield _with_axes(t, "nan_outer", values(rows), [0], special=True)
    whole = _with_axes(t, "nan_all", values(rows[0]), None, special=True)
    yield whole.then(values(rows[37])).then(values(rows[-1])).then(values(np.full(len(rows), np.nan)))


def _with_axes(
    t: Target, name: str, data: Input, axes: Sequence[int] | None, fed: bool = False, **options: Any
) -> Draft:
    if not t.has("noop_with_empty_axes"):
        return Draft(name, data, axes=axes, **options)
    return Draft(name, data, *([] if axes is None else [ints(axes).constant(not fed)]), **options)


def _sum_values(power: int = 1, multiple: int = 1) -> Callable[[DType], More]:
    def more(dtype: DType) -> More:
        if dtype.is_integer:
            data = wide((dtype.bits - 6) // power, 19, 3).changed(lambda numbers: numbers * multiple)
            yield "wide", data, {"core": True}
            yield "overflow", values([[formats.integer_range(dtype)[1], 2, 4]]), {"special": True}
            return
        yield "rounding", signed(0.25, 4, 67, 3), {"core": True}
        yield "positive", uniform(0.25, 4, 19, 7), {}
        scales = np.array([[formats.largest(dtype) / 64], [formats.smallest_normal(dtype) * 64]]) ** (1 / power)
        yield "magnitudes", values(scales * [[1, 1.3, 1.7]]), {}
        top = formats.largest(dtype) / 2
        reason = "the spec does not say that intermediates have a wider range"
        yield "intermediate_overflow", values([[top, top, top, -top, -top]]), {"silent": reason, "careful": True}
        if dtype.bits == 16:
            reason = "the spec does not say that the accumulator is wider than the input"
            yield "long", values(np.ones((2, 4096))), {"silent": reason, "careful": True}

    return more


def _mean_values(dtype: DType) -> More:
    yield from _sum_values(multiple=3)(dtype)
    if dtype.is_integer:
        yield "fractions", small(19, 4, limit=9), {"special": True}


def _norm_values(dtype: DType) -> More:
    if dtype.is_float:
        for name, data, options in _sum_values(2)(dtype):
            yield name, data, options | {"special": name == "magnitudes" and dtype is dtypes.F64}
    else:
        yield "large", wide(14, 19, 3), {}


def _log_sum_values(dtype: DType) -> More:
    if dtype.is_float:
        yield "rounding", uniform(0.25, 4, 67, 3), {"core": True}
        yield "mixed_signs", values([[5, -2, 1], [-7, 1, 20]]), {}
        yield "not_positive", values([[1, -1], [1, -2]]), {"special": True}


def _log_sum_exp_values(dtype: DType) -> More:
    yield "large_logits", values([[120, 119, 3], [3, 95, 90], [500, 2, 500]]), {"core": True, "special": True}
    # Each term shows, even in 16 bits or in integers.
    yield "two_terms", values([[1, 1], [3, 3.5], [7, 6.5]] if dtype.is_float else [[9, 2], [1, 12], [70, 3]]), {}
    if dtype.is_float:
        yield "very_negative", values([[-120, -119, -200], [-500, -501, -500]]), {"special": True}
        yield "beyond_float64", values([[1000, 999], [-1000, -1001]]), {"special": True}
        yield "only_infinities", values([[-np.inf] * 3, [np.inf] * 3, [np.inf, -np.inf, 1]]), {"special": True}


def _product_values(dtype: DType) -> More:
    yield "zero", values([[2, 0, 3], [2, 1, 3]]), {}
    if dtype.is_float:
        yield "rounding", signed(0.5, 2, 67, 3), {"core": True}
    else:
        yield "wide", wide((dtype.bits - 1) // 3, 19, 3), {"core": True}
        yield "overflow", wide(dtype.bits - 2, 3, 3), {"special": True}


def _extreme_values(dtype: DType) -> More:
    yield "limits", values(inputs.close_rivals(dtype)), {"core": True}
    if dtype.is_float:
        yield "only_infinities", values([[-np.inf] * 3, [np.inf] * 3]), {}
        yield "subnormals", values(inputs.subnormals(dtype).reshape(-1, 2)), {"special": True}


@any_rank
def reduction_drawing(d: Draw) -> Draft:
    axes, keepdims = d.axes() if d.rank and d.chance(0.88) else None, d.maybe("keepdims", 0, 0, 1)
    if "axes" in d.target.schema.attributes:
        return Draft("", d.x, axes=axes, keepdims=keepdims)
    given = d.ints(axes or []) if axes or d.chance(0.3) else None
    noop = d.maybe("noop_with_empty_axes", 0, 1) if not axes or d.chance(0.2) else None
    return Draft("", d.x, given, keepdims=keepdims, noop_with_empty_axes=noop)


def _declare(
    name: str, reduce: Reduce, rule: Rule, data: Terms, more: Callable[[DType], More], **fields: Any
) -> Operator:
    factors: list[Part] = [axis_list(without=("absent", "empty")), flags("keepdims", "noop_with_empty_axes")]
    cases = ReduceCases(data, more)
    return Operator(
        name, reducing(reduce), rule.usually(*AS_IN_IEEE), cases, drawing=reduction_drawing, factors=factors, **fields
    )


def _of_one_sign(dtype: DType, shape: Shape, axes: Shape) -> Input:
    """The terms are so few that a lost one moves the sum by several steps."""
    return summable(dtype, shape, axes, by_type(dtype, 2**20, 256, 32))


DECLARATIONS = [
    _declare(
        "ReduceSum",
        _usually_in_float32(lambda node, *how: sums.total(*how, is_result=True)),
        SUMMED,
        _terms,
        _sum_values(),
        linear=ADDS,
        probe=probes.of_sums,
        large=LargeCases(partial(large_reduction, summable, AWKWARD)),
    ),
    _declare(
        "ReduceMean",
        _usually_in_float32(mean),
        SUMMED,
        _mean_terms,
        _mean_values,
        linear=ADDS,
        traits=Trait.KEEPS_THE_GRID,
        probe=probes.of_sums,
        large=LargeCases(partial(large_reduction, averaged, AWKWARD)),
    ),
    _declare(
        "ReduceL1",
        _usually_in_float32(lambda node, x, *how: sums.total(abs(x), *how, is_result=True)),
        SUMMED,
        _terms,
        _sum_values(),
        probe=probes.of_sums,
        large=LargeCases(partial(large_reduction, _of_one_sign, FEW)),
    ),
    _declare(
        "ReduceSumSquare",
        lambda node, x, *how: sums.total(x * x, *how, is_result=True),
        SUMMED,
        _squared_terms,
        _sum_values(2),
        probe=probes.of_sums,
        large=LargeCases(partial(large_reduction, _of_one_sign, FEW)),
    ),
    _declare(
        "ReduceL2",
        norm,
        CARRIED,
        _squared_terms,
        _norm_values,
        probe=probes.of_sums,
        large=LargeCases(partial(large_reduction, _before_a_root, FEW)),
    ),
    _declare(
        "ReduceLogSum",
        log_sum,
        CARRIED,
        _positive_terms,
        _log_sum_values,
        large=LargeCases(partial(large_reduction, _before_a_logarithm, FEW)),
    ),
    _declare(
        "ReduceLogSumExp",
        reduce_log_sum_exp,
        CARRIED,
        _exponents,
        _log_sum_exp_values,
        large=LargeCases(partial(large_reduction, logits, FEW)),
    ),
    _declare(
        "ReduceProd",
        product,
        MULTIPLIED,
        _factors,
        _product_values,
        large=LargeCases(partial(large_reduction, _large_factors, FEW)),
    ),
    _declare(
        "ReduceMax",
        lambda node, *how: extreme(*how),
        EXACT.settling(INF),
        _rivals,
        _extreme_values,
        large=LargeCases(partial(large_reduction, peaks, FEW), FLOATS_AND_BYTES),
    ),
    _declare(
        "ReduceMin",
        lambda node, x, axes, keep: extreme(x, axes, keep, largest=False),
        EXACT.settling(INF),
        _rivals,
        _extreme_values,
        large=LargeCases(partial(large_reduction, partial(peaks, is_largest=False), FEW), FLOATS_AND_BYTES),
    ),
]
