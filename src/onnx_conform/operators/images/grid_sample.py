"""GridSample."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from onnx_conform.bounds import arithmetic, formats
from onnx_conform.bounds.choices import spreading, unknown_where
from onnx_conform.bounds.val import Val, where
from onnx_conform.operators.declare import Draft, LargeCases, Operator, Target
from onnx_conform.operators.factors import Part, flags, one_of, ranks
from onnx_conform.operators.images import interpolation
from onnx_conform.operators.inputs import Input, anything, choice, distinct, integers, signed, small, values
from onnx_conform.operators.large import scaled
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import covering, pairwise
from onnx_conform.operators.shared_axes import IMAGE_AXES
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, Shape

_CUBIC_A = -0.75  # as in the examples, and in the PyTorch function that the text refers to


def _pixel_coordinates(node: Node, grid: Val, length: int, coarsest: DType) -> tuple[Array, Array]:
    """The coordinates along one axis, and how far off a backend may have them."""
    position, extent = np.nan_to_num(grid.floats, posinf=0, neginf=0), length - node.align_corners
    doubled = (position + 1) * extent
    at = (doubled - 1 + node.align_corners) / 2
    is_exact = interpolation.is_short(position) & interpolation.fits(coarsest, position, position + 1, doubled, at)
    rounding = interpolation.COORDINATE_ROUNDINGS * formats.unit_roundoff(coarsest) * (np.abs(position) + 1)
    return at, (rounding * ~(is_exact & (grid.spread == 0)) + grid.spread) * extent / 2


def _padded(node: Node, indices: Array, length: int) -> Array:
    if node.padding_mode != "reflection":
        return np.clip(indices, 0, length - 1)
    period = max(2 * (length - node.align_corners), 1)
    folded = indices % period
    return np.where(folded < length, folded, period - folded - 1 + node.align_corners)


def _taps(node: Node, at: Array, slack: Array, length: int, blends: bool, shape: Shape) -> tuple[Array, Array]:
    """`shape` lines the points up with the output."""
    is_outside = (at - slack < 0) | (at + slack > length - 1)
    node.beyond_policy_at("a backend may hold a pixel's index in 32 bits", (np.abs(at) >= 2**31).reshape(shape))
    if blends:
        is_cubic = node.mode.endswith("cubic")
        is_open = is_outside & (is_cubic and node.padding_mode == "border")
        node.silent_at("whether the point or each of a cubic's taps is moved to the border", is_open.reshape(shape))
        return interpolation.filter_taps(at, _CUBIC_A if is_cubic else None)
    from_tie = np.abs(at % 1 - 0.5)
    node.near_threshold_at(((slack > 0) & (from_tie <= slack)).reshape(shape))
    is_tie = (from_tie == 0).reshape(shape)
    node.silent_at("which way a tie goes", is_tie & (node.version < 20), usually="a tie goes to the even pixel")
    is_mirrored = node.padding_mode == "reflection" and not node.align_corners
    node.silent_at("whether a tie is rounded before it is reflected", is_tie & is_outside.reshape(shape) & is_mirrored)
    return np.rint(at).astype(np.int64)[..., None], np.ones((*at.shape, 1))


def grid_sample(node: Node, x: Val, grid: Val) -> Val:
    (batch, channels, *lengths), is_number = x.shape, x.dtype.is_float or x.dtype.is_integer
    rank, shape = len(lengths), (batch, channels, *grid.shape[1:-1])
    if 0 in shape:
        return Val.of(x.dtype, np.zeros(shape))
    node.disputed("only images are allowed yet", node.version < 20 and rank != 2)
    node.undefined(f"interpolating {x.dtype.name}", node.mode != "nearest" and not is_number)
    blends = node.mode != "nearest" and is_number
    source = x.to(arithmetic.working(dtypes.F32)) if blends and x.dtype.is_integer else x
    source = spreading(source, range(2, x.ndim)) if blends else source
    coarsest = min(grid.dtype, source.dtype if source.dtype.is_float else dtypes.F32, key=lambda t: t.precision)
    # The taps are laid out as batch, channel, point, and one axis for each spatial one.
    points, ones = grid.reshape(batch, 1, -1, rank), [1] * rank
    index = [np.arange(batch).reshape(-1, 1, 1, *ones), np.arange(channels).reshape(-1, 1, *ones)]
    inside, filters = np.ones((), bool), []
    for axis, length in enumerate(lengths):
        at, slack = _pixel_coordinates(node, points[..., rank - 1 - axis], length, coarsest)
        indices, weights = _taps(node, at, slack, length, blends, (batch, 1, *shape[2:]))
        indices = indices.reshape(*at.shape, *ones[:axis], -1, *ones[axis + 1 :])
        index.append(_padded(node, indices, length))
        inside = inside & ((indices >= 0) & (indices < length) | (node.padding_mode != "zeros"))
        filters.append((weights.reshape(*at.shape, *ones[:axis], -1), slack.reshape(*at.shape, *ones[:axis])))
    node.silent("what a string's zero is", x.dtype is dtypes.STRING and not inside.all())
    y = where(inside, source[tuple(index)], "" if x.dtype is dtypes.STRING else 0)  # type: ignore[arg-type]
    for weights, slack in filters[::-1] if blends else ():
        y = interpolation.blend(y, weights, slack, interpolation.peak_of(source), coarsest)
    y = y.reshape(*shape)
    if y.dtype.is_integer:  # its text has even these computed as floats
        node.silent_at("in which float type integers are computed", np.abs(y.floats) + y.spread > 2**24)
    if blends and not source.is_exact:  # a point outside may be near enough to meet it
        y = unknown_where(source.unknown.any(tuple(range(2, x.ndim)), keepdims=True), y)
    return y if y.dtype is x.dtype else interpolation.as_integers(x.dtype, y)


@cache
def _sample_settings(has_ranks: bool) -> list[Any]:
    settings = pairwise(
        lambda s: s.rank == 2 or s.mode != "cubic",
        mode=("linear", "nearest", "cubic"),
        padding=("zeros", "border", "reflection"),
        align=(0, 1),
        rank=(2, 3) if has_ranks else (2,),
        constant_grid=(False, True),
    )
    return list(settings)


def _is_rarely_run(rank: int, mode: str) -> bool:
    return rank == 3 or (rank == 5 and mode == "cubic")


def sample_cases(t: Target) -> Iterator[Draft]:
    grid_type = t.dtype if t.dtype in t.types("T2") else dtypes.F32

    def eighths(reach: float, *shape: int) -> Input:
        """Odd ones, which no type rounds and which fall on no tie."""
        return choice(np.arange(1 - 8 * reach, 8 * reach, 2) / 8, *shape).of(grid_type)

    def pixels(*shape: int) -> Input:
        return integers(30, 90, *shape) if t.dtype.is_integer else small(*shape, limit=8)

    def case(name: str, x: Input, grid: Input, mode: str = "linear", **options: Any) -> Draft:
        return Draft(name, x, grid, mode=f"bi{mode}" if t.version < 20 and mode != "nearest" else mode, **options)

    any_pixels = distinct if t.dtype.is_integer and t.dtype.bits > 16 else anything
    yield case("nearest", any_pixels(2, 2, 3, 4), eighths(1, 2, 3, 5, 2), "nearest")
    if not (t.dtype.is_float or t.dtype.is_integer):
        return
    yield Draft("default", pixels(2, 2, 3, 4), eighths(1.5, 2, 3, 5, 2), core=t.dtype.is_float)
    if t.is_lead:
        for mode in ("linear", "nearest", "cubic"):
            for padding in ("zeros", "border", "reflection"):
                for align in (0, 1):
                    # A cubic at the border is settled only between the outermost pixels' centres.
                    reach = 0.75 if (mode, padding) == ("cubic", "border") else 4 if padding == "reflection" else 1.5
                    options: dict[str, Any] = {"padding_mode": padding, "align_corners": align}
                    x, grid = distinct(1, 2, 4, 5), eighths(reach, 1, 5, 7, 2)
                    yield case(f"{mode}_{padding}_align_{align}", x, grid, mode, **options)
    for s in _sample_settings(t.version >= 20):
        reach = 0.75 if (s.mode, s.padding) == ("cubic", "border") else 4 if s.padding == "reflection" else 1.25
        x, grid = pixels(2, 2, *(3, 4, 5)[-s.rank :]), eighths(reach, 2, *(2, 2, 3)[-s.rank :], s.rank)
        yield case(s.name, x, grid.constant(s.constant_grid), s.mode, padding_mode=s.padding, align_corners=s.align)
    if t.dtype.is_float and t.dtype.bits > 16:
        yield case("rounding", signed(0.25, 4, 1, 2, 3, 4), signed(0, 1.2, 1, 3, 3, 2).of(grid_type))
    if t.dtype.is_float and t.dtype.bits == 16:  # the bound is that of the largest pixel, which no tap is far below
        yield case("cubic_of_one_sign", integers(7, 8, 1, 2, 4, 4), eighths(0.5, 1, 2, 3, 2), "cubic")
    if not t.is_lead:
        return
    for s in covering(t, _is_rarely_run):
        reach = 0.5 if (s.mode, s.padding_mode) == ("cubic", "border") else 4 if s.padding_mode == "reflection" else 1.5
        x, grid = distinct(2, 2, *(3, 4, 5)[2 - s.rank :]), eighths(reach, 2, *(2, 3, 7)[2 - s.rank :], s.rank - 2)
        yield case(s.name, x, grid, s.mode, padding_mode=s.padding_mode, align_corners=s.align_corners)
    image, near = distinct(1, 2, 4, 5), eighths(1.5, 1, 3, 4, 2)
    for align in (0, 1):
        ticks = np.arange(-4, 5) / 4
        ties = values(np.stack(np.meshgrid(ticks, ticks), -1)[None])
        x = distinct(1, 1, 4 + align, 4 + align)
        yield case(f"ties_align_{align}", x, ties, "nearest", align_corners=align, special=t.version < 20)
        for padding in ("zeros", "border", "reflection"):
            options = {"padding_mode": padding, "align_corners": align}
            yield case(f"one_row_{padding}_align_{align}", small(1, 2, 1, 3), near, **options)
    for padding in ("zeros", "border"):
        far = values([[[[1e10, 0.125], [-1e10, 0.375], [0.125, 3e9], [0.375, 0.125]]]])
        yield case(f"far_{padding}", image, far, padding_mode=padding, special=True)
    yield case("cubic_beyond_the_border", image, near, "cubic", padding_mode="border", special=True)
    yield case("tail", small(1, 19, 3, 4), eighths(1.25, 1, 1, 35, 2))
    yield case("empty_batch", small(0, 2, 3, 4), eighths(1, 0, 2, 2, 2))
    yield case("empty_grid", image, eighths(1, 1, 0, 2, 2))
    yield case("reshaped", image, near).then(small(2, 1, 3, 2), eighths(1, 2, 1, 5, 2))
    for dtype in (dtypes.F16, dtypes.F64):
        yield case(f"grid_{dtype.name}", image, near.of(dtype))
    for mode, rank in (("linear", 1), ("nearest", 1), ("cubic", 1), ("cubic", 3), ("linear", 4)):
        if t.version >= 20:
            x, grid = small(1, 2, *(2, 3, 4, 5)[-rank:]), eighths(1, 1, *(1, 2, 1, 5)[-rank:], rank)
            yield case(f"{mode}_rank_{rank}", x, grid, mode)


_GRID_SAMPLE_FACTORS: list[Part] = [
    ranks(3),
    one_of("mode", "linear", "nearest", "cubic"),
    one_of("padding_mode", "zeros", "border", "reflection"),
    flags("align_corners"),
]


def large_grid_sample(t: Target) -> Iterator[Draft]:
    for name, (channels, side) in {"many_channels": (131, 17), "many_points": (2, 131)}.items():
        grid = scaled(integers(-34, 34, 1, side, side + 2, 2), 1 / 32)
        yield Draft(name, small(1, channels, 16, 16), grid)


DECLARATIONS = [
    Operator(
        "GridSample",
        grid_sample,
        interpolation.INTERPOLATED,
        sample_cases,
        thorough=(*dtypes.FLOATS, dtypes.U8),
        factors=_GRID_SAMPLE_FACTORS,
        shared_axes=f"{IMAGE_AXES}, batch *grid _",
        large=LargeCases(large_grid_sample),
    )
]
