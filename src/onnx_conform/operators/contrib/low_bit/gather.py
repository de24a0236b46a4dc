"""GatherBlockQuantized."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.bounds.rules import Rule
from onnx_conform.bounds.val import Val, normalised_axes, where
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.contrib.low_bit.weights import WIDTHS, any_codes, dequantised, require_block_size, unpacked
from onnx_conform.operators.declare import Draft, LargeCases, Target
from onnx_conform.operators.drawing import Draw, any_rank
from onnx_conform.operators.factors import Factor, Part, axis_place, one_of, ranks, unpaired, whether
from onnx_conform.operators.input_roles import Lookup
from onnx_conform.operators.inputs import Input, choice, distinct, integers, signed, trimmed, values
from onnx_conform.operators.node import Node
from onnx_conform.operators.pairwise import axis_at, covering, pairwise
from onnx_conform.operators.sample import Sample
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import BF16, F16, F32, I32, I64, U4, U8, DType
from onnx_conform.values.tensors import Shape, ceil_div

RULE = Rule("a rounding of the code, of the zero point and of their difference, each times the scale")


def gather(node: Node, data: Val, indices: Val, scales: Val, zeros: Val | None = None) -> Val:
    along, across = (normalised_axes(axis, data.ndim)[0] for axis in (node.gather_axis, node.quantize_axis))
    per_byte = _codes_per_element(node, data, along, across)
    shape = (*data.shape[:-1], data.shape[-1] * per_byte)
    if node.block_size or data.dtype.is_integer:
        require_block_size(node.block_size)
    block_size = node.block_size or max(shape[across], 1)
    by_block = (*shape[:across], ceil_div(shape[across], block_size), *shape[across + 1 :])
    _require_fit(data, scales, zeros, by_block, across, per_byte)
    wanted = node.exact(indices).integer_array()
    is_inside = (wanted >= -shape[along]) & (wanted < shape[along])
    if not is_inside.all():
        node.may_be_refused("earlier releases' text does not allow an index out of range")
    if not shape[along]:
        return Val.of(scales.dtype, np.zeros((*shape[:along], *wanted.shape, *shape[along + 1 :])))
    # Only the rows that are asked for are dequantised, since a table may hold a whole vocabulary.
    rows = np.where(is_inside, wanted % shape[along], 0).ravel()
    places = [rows if axis == along else np.arange(size) for axis, size in enumerate(shape)]
    places[across] = places[across] // block_size
    by_element = np.ix_(*places)
    codes = data.moved(lambda array: array.take(rows, along))
    scales = scales.moved(lambda array: np.broadcast_to(array, by_block)[by_element])
    if data.dtype.is_float:
        y = codes.to(scales.dtype) * scales
    else:
        zero_points = Val.of(scales.dtype, _zero_points(node, data, zeros, by_block)[by_element])
        y = dequantised(
            unpacked(node, codes, node.bits) if per_byte > 1 else node.exact(codes).floats, zero_points, scales
        )
    y = where(is_inside.reshape(-1, *[1] * (data.ndim - along - 1)), y, 0)
    return y.reshape(*shape[:along], *wanted.shape, *shape[along + 1 :])


def _codes_per_element(node: Node, data: Val, along: int, across: int) -> int:
    if data.dtype is not U8:
        if data.dtype.is_integer and node.bits != data.dtype.bits:
            raise ValueError(f"its data has {data.dtype.bits} bits, not {node.bits}")
        return 1
    if node.bits not in WIDTHS or along != 0 or (along == across and node.bits < 8):
        raise ValueError("uint8 data needs 2, 4 or 8 bits, and the gather_axis 0, which packed data cannot quantise")
    node.not_known(
        "uint8 data that is not quantised along the last of several axes", across == 0 or across < data.ndim - 1
    )
    return int(8 // node.bits)


def _require_fit(data: Val, scales: Val, zeros: Val | None, by_block: Shape, across: int, per_byte: int) -> None:
    allowed = [(size, 1) if data.dtype.is_float and axis != across else (size,) for axis, size in enumerate(by_block)]
    if scales.ndim != data.ndim or any(size not in sizes for size, sizes in zip(scales.shape, allowed)):
        raise ValueError(f"its scales have the shape {list(scales.shape)}, but need {list(by_block)}")
    if zeros and (data.dtype.is_float or zeros.shape != (*by_block[:-1], ceil_div(by_block[-1], per_byte))):
        raise ValueError(f"zero points of the shape {list(zeros.shape)} do not fit its data")


def _zero_points(node: Node, data: Val, zeros: Val | None, by_block: Shape) -> Any:
    if zeros is None:
        return np.broadcast_to(2 ** (node.bits - 1) if data.dtype is U8 else 0, by_block)
    if data.dtype is not U8:
        return node.exact(zeros).floats
    node.by_convention("zero points are packed as the data is, each row from a new byte on", node.bits < 8)
    return unpacked(node, zeros, node.bits, by_block[-1])


def _table(
    name: str,
    t: Target,
    shape: Shape,
    indices: Input,
    to: DType = F32,
    has_zeros: bool = False,
    scales: Shape | None = None,
    **options: Any,
) -> Draft:
    """`shape` counts codes. `scales` is their shape, where they broadcast."""
    across, size = options.get("quantize_axis", 1) % len(shape), options.get("block_size", 128)
    per_byte = 8 // options.get("bits", 4) if t.dtype is U8 else 1
    by_block = (*shape[:across], ceil_div(shape[across], size or shape[across]), *shape[across + 1 :])

    def codes(*sizes: int) -> Input:
        if t.dtype is U8:
            return any_codes(*sizes[:-1], ceil_div(sizes[-1], per_byte))
        if t.dtype.is_float:
            return distinct(*sizes).constant()
        return integers(*formats.integer_range(t.dtype), *sizes).constant()

    # The largest 8-bit floats need a small scale to stay in float16's range.
    factors = choice([1 / 4, 1 / 2, -1], *scales or by_block) if to is BF16 else signed(0.05, 1, *scales or by_block)
    zeros = codes(*by_block) if has_zeros and t.dtype.is_integer else None
    indices = indices if indices.dtype else indices.of(I64)
    return Draft(name, *trimmed([codes(*shape), indices, factors.of(to).constant(), zeros]), **options)


def cases(t: Target) -> Iterator[Draft]:
    tokens = values([[4, 0, 2], [2, 5, 1]])
    yield _table("default", t, (6, 256), tokens)
    for s in pairwise(
        bits=WIDTHS if t.dtype is U8 else (None,),
        block=(16, 32, 64, 128) if t.dtype.is_integer else (0, 16, 32),
        zero_points=(False, True) if t.dtype.is_integer else (False,),
        to=("f32", "f16", "bf16"),
        indices=("i64", "i32"),
        short=(False, True),
    ):
        options: dict[str, Any] = {"block_size": s.block} | ({"bits": s.bits} if s.bits else {})
        shape, indices = (6, 3 * (s.block or 8) - 4 * s.short), tokens.of(dtypes.by_name(s.indices))
        yield _table(s.name, t, shape, indices, dtypes.by_name(s.to), s.zero_points, **options)
    usual: dict[str, Any] = {"has_zeros": True, "block_size": 16}
    picks = {
        "scalar": 3,
        "negative": [-1, -6, 0, 5],
        "repeated": [3, 3, 1, 3, -3, 1],
        "out_of_range": [6, 1, -7, 2**31 - 1],
    }
    for name, picked in picks.items():
        for dtype in (I64, I32):
            yield _table(f"{name}_indices_{dtype.name}", t, (6, 64), values(picked).of(dtype), **usual)
    yield _table("index_beyond_i32", t, (6, 32), values([2**32 + 1, 1]), **usual)
    yield _table("constant_indices", t, (6, 32), tokens.constant(), **usual)
    yield _table("rank_3", t, (6, 3, 32), tokens, quantize_axis=2, **usual)
    steps = [_table("prompt_then_tokens", t, (6, 64), integers(0, 5, 1, count), **usual) for count in (5, 1, 1)]
    yield steps[0].then(*steps[1].data_sets[0]).then(*steps[2].data_sets[0])
    if t.dtype is not U8:
        yield _table("odd_row_length", t, (6, 17), tokens, **usual)  # rows start in the middle of a byte
        yield _table("along_the_blocks", t, (35, 3), values([34, 15, 16, 0]), quantize_axis=0, **usual)
        yield _table("columns", t, (35, 6), tokens, gather_axis=1, quantize_axis=0, **usual)
        yield _table("inner_axes", t, (2, 19, 6, 3), tokens, gather_axis=-2, quantize_axis=1, **usual)
    if t.dtype.is_float:
        yield _table("one_scale", t, (6, 24), tokens, scales=(1, 1), block_size=0)
        yield _table("scales_shared_by_rows", t, (6, 40), tokens, F16, scales=(1, 3), block_size=16)
    if t.dtype is U4:  # which allows any axes
        yield from (_paired_case(t, s) for s in covering(replace(t, is_lead=True)))


def _paired_case(t: Target, s: Any) -> Draft:
    along = axis_at(s.gather_axis, s.gather_axis_negative, s.rank) or 0
    across = axis_at(s.quantize_axis, s.quantize_axis_negative, s.rank) or 0
    shape = [3, 2, 3, 2][: s.rank]
    shape[across] = s.block_size * 2 + 3 * s.short
    indices = integers(-2, 1, *(2, 3)[: s.indices_rank])
    options = {"gather_axis": along, "quantize_axis": across, "block_size": s.block_size}
    return _table(s.name, t, tuple(shape), indices, F32, s.zero_points, **options)


def large_cases(t: Target) -> Iterator[Draft]:
    for bits in WIDTHS if t.dtype is U8 else (4,):
        for to, (rows, width, count) in ((F32, (1031, 576, 67)), (F16, (37, 4096, 9)), (F32, (65_539, 16, 521))):
            indices = integers(0, rows - 1, 1, count).changed(lambda picked: np.append(picked[:, 1:], [[-1]], 1))
            options: dict[str, Any] = {"bits": bits, "block_size": min(32, width)}
            yield _table(f"{rows}x{width}_bits_{bits}", t, (rows, width), indices, to, width != 576, **options)


@any_rank
def drawing(d: Draw) -> Draft:
    """The table is a constant, so no other node feeds it."""
    d.require(not d.given)
    options: dict[str, Any] = {"block_size": d.pick(16, 32)} | ({"bits": d.pick(*WIDTHS)} if d.dtype is U8 else {})
    rows, width = d.between(1, 7), d.pick(4, 16, 20, 48)
    indices = d.indices(rows, *d.shape[:2]).fed()
    return _table("", d.target, (rows, width), indices, d.pick(F32, F32, F16), d.chance(0.5), **options)


def _is_short(sample: Sample) -> bool:
    return bool(sample.shape()[sample.value("quantize_axis")] % (sample.value("block_size") or 1))


_FACTORS: list[Part] = [
    ranks(1, 4),
    axis_place("gather_axis"),
    axis_place("quantize_axis"),
    one_of("block_size", 16, 32, 128),
    whether("short", _is_short),
    Factor("indices_rank", (1, 0, 2), lambda sample: sample.rank(1)),
    unpaired("it goes with the data's type", "bits"),
]

DECLARATIONS = [
    contrib(
        "GatherBlockQuantized",
        gather,
        RULE,
        cases,
        drawing=drawing,
        factors=_FACTORS,
        shared_axes="*_, *indices",
        large=LargeCases(large_cases, (U8, U4)),
        lookups=(Lookup(0, 1, "gather_axis"),),
    )
]
