"""The cases of QGemm, MatMulIntegerToFloat and DynamicQuantizeMatMul.

Weights have 7 bits, except in the cases named `extremes`, which show a sum of two products that saturates at 16 bits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.operators.contrib.quantised.grids import Grid, drawn_grid, grid_cases, levels, share_of
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.inputs import Input, choice, integers, signed, small, trimmed, uniform, values
from onnx_conform.operators.large import any_byte, held, scaled, spiky
from onnx_conform.operators.pairwise import covering, pairwise
from onnx_conform.operators.products.matrix_products import SHAPES
from onnx_conform.operators.quantised.linear_cases import in_turn
from onnx_conform.operators.quantised.products import (
    around_zero,
    at_limits,
    large_grid,
    short_weights,
    triple_terms,
)
from onnx_conform.values.dtypes import F16, F32, I8, I32, U8, DType
from onnx_conform.values.tensors import Array, Shape

_A = Grid(0.037, 117)


@dataclass(frozen=True)
class _Weights:
    """B with its scale and zero point, each of which has the given shape. None leaves the zero point out."""

    shape: Shape
    dtype: DType = I8
    scales: Shape = ()
    zeros: Shape | None = ()
    is_constant: bool = True

    def inputs(self) -> tuple[Input, Input, Input | None]:
        scale = in_turn([0.011, 0.007, 0.013, 0.017, 0.009], *self.scales).of(F32)
        points = [3, -7, 11, -2, 5] if self.dtype is I8 else [35, 25, 43, 30, 37]
        zero = None if self.zeros is None else in_turn(points, *self.zeros).of(self.dtype).constant(self.is_constant)
        return short_weights(self.dtype, *self.shape).constant(self.is_constant), scale.constant(self.is_constant), zero


def _qgemm_operands(
    dtype: DType, a: Shape, b: _Weights, c: Shape | None, grids: Sequence[Grid] = (_A, Grid(0.071, 123))
) -> list[Input | None]:
    """With one grid, the result is float."""
    bias = None if c is None else integers(-6000, 6000, *c).of(I32).constant(b.is_constant)
    result = [given for grid in grids[1:] for given in grid.inputs(dtype)]
    return trimmed([any_byte(dtype, *a), *grids[0].inputs(dtype), *b.inputs(), bias, *result])


def _paired_qgemm_case(t: Target, s: Any) -> Draft:
    """B is square, so that scales along its wrong axis give wrong values."""
    each = (4,) * s.several_b_scales
    c = {"absent": None, "one_element": (1,), "row": (4,), "column": (3, 1), "full": (3, 4)}[s.C]
    grids = (_A, Grid(0.071, 123))[: 1 + s.y_scale]
    given = _qgemm_operands(t.dtype, (4, 3) if s.transA else (3, 4), _Weights((4, 4), I8, each, each), c, grids)
    return Draft(s.name, *given, transA=s.transA, transB=s.transB, alpha=-0.7 if s.alpha else None)


def qgemm_cases(t: Target) -> Iterator[Draft]:
    on, layer = partial(_qgemm_operands, t.dtype), _Weights((19, 7))
    yield from grid_cases(t, (_A, Grid(0.071, 123)), partial(on, (5, 7), layer, (19,)), transB=1)
    for s in pairwise(
        b=("b_i8", "b_u8"), to=("to_float", "to_bytes"), transB=(False, True), columns=(False, True), fed=(False, True)
    ):
        each = (19,) * s.columns
        b = _Weights((19, 7) if s.transB else (7, 19), I8 if s.b == "b_i8" else U8, each, each, not s.fed)
        given = on((5, 7), b, (19,), (_A, Grid(0.071, 123))[: 1 + (s.to == "to_bytes")])
        yield Draft(s.name, *given, transB=int(s.transB), alpha=1.3)
    for name, grids in (("float", (_A,)), ("bytes", (_A, Grid(0.071, 123)))):
        yield Draft(f"inner_0_to_{name}", *on((3, 0), _Weights((0, 5)), (5,), grids), alpha=1.3)
        yield Draft(f"inner_0_without_c_to_{name}", *on((3, 0), _Weights((0, 5)), None, grids))
        yield Draft(f"one_row_to_{name}", *on((1, 9), _Weights((9, 35)), (1, 35), grids))
        yield Draft(f"scalar_c_to_{name}", *on((3, 4), _Weights((4, 1)), (), grids))
    yield Draft("column_c_with_column_scales", *on((4, 4), _Weights((4, 4), I8, (4,), (4,)), (4, 1), (_A,)))
    yield Draft("one_zero_point_for_the_scales", *on((3, 4), _Weights((4, 5), I8, (5,)), (5,)), special=True)
    yield Draft("inner_131", *on((3, 131), _Weights((131, 19)), (19,), (_A, Grid(0.3, 123))))
    other = U8 if t.dtype is I8 else I8
    yield Draft(f"to_{other.name}", *on((5, 7), layer, (19,), (_A,)), *Grid(0.071, 123).inputs(other), transB=1)
    *product, _, y_scale, y_zero = on((5, 7), layer, (19,), (_A, Grid(400, 123)))
    yield Draft("large_c", *product, integers(-(10**8), 10**8, 19).of(I32), y_scale, y_zero, transB=1)
    for b_type in (I8, U8)[: 1 + (t.dtype is U8)]:
        lowest = values(formats.integer_range(b_type)[0]).of(b_type)
        right = at_limits(b_type, 19, 5), values(0.25).of(F32), lowest
        yield Draft(f"extremes_b_{b_type.name}", at_limits(t.dtype, 5, 19), *Grid(0.5, 255).inputs(t.dtype), *right)
    yield Draft("reshaped", *on((2, 7), layer, (19,)), transB=1).then(*on((17, 7), layer, (19,)))
    yield from (_paired_qgemm_case(t, s) for s in covering(t))


@for_ranks(2, 2)
def qgemm_drawing(d: Draw) -> Draft:
    flips_a, flips_b, columns = d.maybe("transA", 0, 1), d.maybe("transB", 0, 1, 1), d.size()
    rows, inner = d.shape[:: -1 if flips_a else 1]
    each = d.pick((), (), (columns,))
    b = _Weights((inner, columns)[:: -1 if flips_b else 1], d.pick(I8, d.dtype), each, each, d.chance(0.8))
    c = d.pick(None, (columns,), (columns,), (rows, columns), (rows, 1), (1, columns), ())
    grids = [drawn_grid(d, may_lack_zero=False) for _ in range(d.pick(1, 2, 2))]
    given = _qgemm_operands(d.dtype, d.shape, b, c, grids)[1:]
    return Draft("", d.x, *given, transA=flips_a, transB=flips_b, alpha=d.maybe("alpha", 0.5, 2, -1))


# Rows, terms and columns.
_LARGE_PRODUCTS = {
    "projection": (32, 384, 384),
    "decoding_step": (1, 1025, 257),
    "ragged": (127, 129, 131),
    "deep": (5, 4099, 33),
    "tall": (2053, 9, 17),
    "wide": (3, 17, 4097),
}


def large_qgemm(t: Target) -> Iterator[Draft]:
    for number, (name, (m, k, n)) in enumerate(share_of(t, _LARGE_PRODUCTS.items())):
        is_turned, each = int(number < 2), [n] * (number > 0)
        how, b = held(triple_terms((n, k) if is_turned else (k, n), range(is_turned, is_turned + 1)), number != 1)
        grid = choice([0.25, 0.5][: 1 + len(each)], *each).of(F32), values(np.zeros(each)).of(I8)
        a, c = around_zero(t.dtype, small(m, k, limit=1)), integers(-9, 9, n).of(I32)
        given = a, *large_grid(t.dtype, 0.5), b, *(x.constant() for x in (*grid, c)), *large_grid(t.dtype, 0.125)
        yield Draft(f"{name}_{how}", *given, transB=is_turned)


def _on_a_grid(*shape: int) -> Input:
    """Floats that are clear of every tie once they are quantised, and yet are moved by it."""

    def with_ends(numbers: Array) -> Array:
        if numbers.size > 1:
            numbers.flat[[0, -1]] = -100, 155
        return numbers * 0.037

    return integers(-99, 154, *shape).changed(lambda numbers: with_ends(numbers + 0.3))


def _matmul_operands(
    t: Target, a: Shape | Input, b: _Weights, has_bias: bool = True, grid: Grid = _A
) -> list[Input | None]:
    weights, b_scale, b_zero = b.inputs()
    bias = signed(0.5, 4, b.shape[-1]).of(F32).constant(b.is_constant) if has_bias and len(b.shape) > 1 else None
    if t.op == "DynamicQuantizeMatMul":
        return trimmed([a if isinstance(a, Input) else _on_a_grid(*a), weights, b_scale, b_zero, bias])
    a_scale, a_zero = replace(grid, is_constant=False).inputs(t.dtype)  # as DynamicQuantizeLinear gives them
    return trimmed(
        [a if isinstance(a, Input) else any_byte(t.dtype, *a), weights, a_scale, b_scale, a_zero, b_zero, bias]
    )


def _paired_matmul_case(t: Target, s: Any) -> Draft:
    a, b = (2, 2, 3, 4)[-s.rank :], (2, 4, 4)[-s.b_rank :]
    each = (2, 1, 4) if s.b_rank > 2 else (4,)
    zeros = {"absent": None, "one": (), "several": each}[s.b_zero_point]
    grid = _A if getattr(s, "a_zero_point", True) else _A.at(None)
    return Draft(s.name, *_matmul_operands(t, a, _Weights(b, I8, each * s.several_b_scales, zeros), s.bias, grid))


def _matmul_cases(t: Target) -> Iterator[Draft]:
    on, layer = partial(_matmul_operands, t), _Weights((7, 19))
    yield Draft("ordinary", *on((2, 3, 7), layer))
    for s in pairwise(
        b=("b_i8", "b_u8"),
        scales=(False, True),
        zeros=(None, "zero_point", "zero_points"),
        bias=(False, True),
        fed=(False, True),
    ):
        zeros = {"zero_point": (), "zero_points": (19,)}.get(s.zeros)
        b = _Weights((7, 19), I8 if s.b == "b_i8" else U8, (19,) * s.scales, zeros, not s.fed)
        yield Draft(s.name, *on((5, 7), b, s.bias))
    for name, (left, right) in SHAPES.items():
        yield Draft(name, *on(left, _Weights(right, is_constant=False)))
    # The text allows only a vector, whatever B's rank.
    yield Draft("batch_with_vectors", *on((2, 3, 4), _Weights((2, 4, 5), I8, (5,), None)))
    yield Draft("batch_with_vectors_without_bias", *on((2, 3, 4), _Weights((2, 4, 5), I8, (5,), None), False))
    yield Draft("batch_with_vector_of_zero_points", *on((2, 3, 4), _Weights((2, 4, 5), I8, (), (5,))), special=True)
    yield Draft("parameters_of_shape_1", *on((3, 7), _Weights((7, 19), I8, (1,), (1,)), True, replace(_A, shape=(1,))))
    yield Draft("parameters_as_a_row", *on((3, 7), _Weights((7, 19), I8, (1, 19), (1, 19))))
    yield Draft("one_row", *on((1, 9), _Weights((9, 35), I8, (35,), None)))
    yield Draft("inner_131", *on((3, 131), _Weights((131, 19))))
    yield Draft("reshaped", *on((2, 7), layer)).then(*on((17, 7), layer, True, Grid(0.11, 30)))
    for b_type in (I8, U8):
        a = at_limits(t.dtype, 5, 19) if t.dtype.is_integer else choice([0.0, 255.0], 5, 19)
        first, _, *rest = on(a, _Weights((19, 5), b_type), False)
        yield Draft(f"extremes_b_{b_type.name}", first, at_limits(b_type, 19, 5).constant(), *rest)
    yield from (_paired_matmul_case(t, s) for s in covering(t))


def integer_to_float_cases(t: Target) -> Iterator[Draft]:
    on, layer = partial(_matmul_operands, t), _Weights((7, 19), I8, (19,))
    yield from _matmul_cases(t)
    for name, level in (("absent", None), ("lowest", 0), ("highest", 255)):
        yield Draft(f"a_zero_point_{name}", *on((5, 7), layer, True, _A.at(level)))
    a, b, a_scale, b_scale, a_zero, b_zero, bias = on((5, 7), layer)
    yield Draft("scales_swapped", a, b, b_scale, a_scale, a_zero, b_zero, bias)
    by_column = uniform(0.01, 0.05, 7).of(F32), values(0.011).of(F32)
    yield Draft("a_scale_by_column", a, b, *by_column, a_zero, b_zero, special=True)
    # In 16 bits, a sum of few terms has a bound that shows something.
    for name, a_step, b_steps in (("f16", 0.25, [0.5, 0.125, 0.25]), ("f16_rounding", 0.037, [0.11, 0.07, 0.13])):
        scales = values(a_step).of(F16), in_turn(b_steps, 5).of(F16).constant()
        codes = levels(t.dtype, 110, 125, 4, 3), small(3, 5, limit=9).of(I8).constant()
        yield Draft(name, *codes, *scales, a_zero, None, scaled(small(5), 0.25).of(F16).constant())
    codes = levels(t.dtype, 230, 255, 3, 19), integers(50, 63, 19, 5).of(I8).constant()
    yield Draft("f16_sum_beyond_f16", *codes, values(1 / 16).of(F16), values(1 / 32).of(F16), a_zero)


def dynamic_cases(t: Target) -> Iterator[Draft]:
    on, layer = partial(_matmul_operands, t), _Weights((7, 19), I8, (19,), None)
    yield from _matmul_cases(t)
    inputs = {
        "any_floats": uniform(-3, 5, 5, 7),
        "positive": uniform(1, 5, 5, 7),
        "negative": uniform(-5, -1, 5, 7),
        "zeros": values(np.zeros((2, 7))),
        "all_equal": values(np.full((2, 7), 2.5)),
        "ties": values(np.append([-5, 250], np.arange(-3, 9) + 0.5).reshape(2, 7)),
        # One range serves all rows and all batches, so the small ones lose most digits.
        "rows_of_other_sizes": uniform(-3, 5, 3, 7).changed(lambda x: x * [[1], [30], [0.2]]),
        "batches_of_other_sizes": uniform(-3, 5, 2, 2, 7).changed(lambda x: x * [[[1]], [[30]]]),
    }
    for name, a in inputs.items():
        yield Draft(name, *on(a, layer))
    for name, size in (("tiny", 1e-12), ("huge", 1e20)):
        yield Draft(name, *on(scaled(_on_a_grid(5, 7), size), layer, False))
    yield Draft("range_changes", *on(uniform(-9, 9, 2, 7), layer)).then(*on(uniform(0, 1, 2, 7), layer))


@for_ranks(1, 4)
def matmul_drawing(d: Draw) -> Draft:
    columns, batch = d.size(), d.pick((), (), d.shape[:-2])
    each = (*batch, 1, columns) if batch else (columns,)
    b_type = I8 if d.dtype is I8 else d.pick(I8, U8)
    b = _Weights((*batch, d.shape[-1], columns), b_type, d.pick((), each), d.pick(None, (), each), d.chance(0.8))
    return Draft("", *_matmul_operands(d.target, d.x, b, d.chance(0.5), drawn_grid(d)))


def large_matmul(t: Target) -> Iterator[Draft]:
    """So few terms are other than zero that their sum is exact, and that one outweighs what another grid changes."""
    is_dynamic = t.dtype.is_float
    sizes = list(_LARGE_PRODUCTS.items())
    for number, (name, (m, k, n)) in enumerate(sizes if is_dynamic else share_of(t, sizes)):
        b_type = U8 if t.dtype is not I8 and number % 3 == 2 else I8
        how, b = held(
            around_zero(b_type, spiky(small(k, n, limit=1), 0, (0,), 64 if is_dynamic else 1024)), number % 4 != 1
        )
        b_scale, b_zero = choice([0.25, 0.5], n).of(F32).constant(), large_grid(b_type, 1)[1]
        bias = small(n).of(F32).constant()
        if is_dynamic:
            a = integers(100, 150, m, k).changed(_with_range)
            yield Draft(f"{name}_{b_type.name}_{how}", a, b, b_scale, b_zero, bias)
        else:
            a, (a_scale, a_zero) = around_zero(t.dtype, small(m, k, limit=9)), large_grid(t.dtype, 0.5)
            yield Draft(f"{name}_{b_type.name}_{how}", a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _with_range(numbers: Array) -> Array:
    """Two elements set the range, which a thread's share may miss."""
    numbers.flat[[numbers.size // 2, -1]] = -100, 155
    return numbers
