"""The cases of MatMulNBits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnx_conform.operators.contrib.low_bit.weights import (
    IN_BYTES,
    WIDTHS,
    any_codes,
    any_scales,
    exact_terms,
    float_zero_points,
)
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.inputs import Input, choice, signed, small, trimmed, uniform, values
from onnx_conform.operators.large import PAST_16_BITS, scaled, shapes_label, spiky
from onnx_conform.operators.pairwise import covering, pairwise
from onnx_conform.values.dtypes import BF16, I32, U8, DType
from onnx_conform.values.tensors import Array, Shape, ceil_div

_ZERO_POINTS = ("absent", "packed", "float")
_MOST_ROUNDED_TERMS = 48  # with more, rounding the activations could hide a lost one


@dataclass(frozen=True)
class Layer:
    depth: int
    width: int
    bits: int = 4
    block_size: int = 32
    zero_points: str = "absent"
    level: int | None = None
    bias: bool = False
    g_idx: bool = False

    @property
    def blocks(self) -> int:
        return ceil_div(self.depth, self.block_size)

    def weights(self, dtype: DType) -> dict[str, Input | None]:
        """The codes that pad a last block, and the zero points that pad a byte, are random too."""
        shape = self.width, self.blocks
        zeros = {
            "absent": None,
            "packed": any_codes(self.width, ceil_div(self.blocks * self.bits, 8)),
            "float": float_zero_points(self.bits, *shape),
        }
        in_order = np.arange(self.depth) // self.block_size
        return {
            "b": any_codes(*shape, self.block_size * self.bits // 8),
            "scales": any_scales(dtype, *shape, is_signed=self.zero_points == "absent"),
            "zeros": zeros[self.zero_points],
            "g_idx": Input(lambda random, _: random.permutation(in_order), I32, True) if self.g_idx else None,
            "bias": small(self.width).constant() if self.bias else None,
        }

    def activations(self, dtype: DType, *rows: int) -> Input:
        """Every term shows. Where the sum is rounded much, only some of each row are other than zero."""
        shape = *rows, self.depth
        if dtype.bits == 16:
            return spiky(small(*shape, limit=1), 0, [-1], min(exact_terms(dtype, self.bits), _MOST_ROUNDED_TERMS))
        return spiky(signed(1, 2, *shape), 0, [-1], _MOST_ROUNDED_TERMS if (self.level or 0) > 1 else self.depth)

    def draft(self, name: str, dtype: DType, a: Input | Shape = (3,), is_fed: bool = False, **other: Any) -> Draft:
        """`a` is the activations, or their shape without the last axis. `other` replaces weights."""
        given = (self.weights(dtype) | other).values()
        return Draft(
            name,
            a if isinstance(a, Input) else self.activations(dtype, *a),
            *trimmed(each and each.constant(not is_fed) for each in given),
            K=self.depth,
            N=self.width,
            bits=self.bits,
            block_size=self.block_size,
            accuracy_level=self.level,
        )


def cases(t: Target) -> Iterator[Draft]:
    yield Layer(64, 5).draft("default", t.dtype, (2, 3))
    yield from _layouts(t)
    yield from _special_weights(t)
    yield from _activations(t)
    for s in covering(t, _has_g_idx):
        depth = {"one": 1, "even": 2, "odd": 3}[s.blocks] * s.block_size - 5 * s.short
        layer = Layer(depth, 1 if s.N == "one" else 5, s.bits, s.block_size, s.zero_points, s.accuracy_level or None)
        yield replace(layer, bias=s.bias, g_idx=s.g_idx).draft(s.name, t.dtype, (2, 2, 3)[4 - s.rank :])


def _has_g_idx(g_idx: bool) -> bool:
    return g_idx


def _layouts(t: Target) -> Iterator[Draft]:
    """Backends have a kernel for each width, block size and accuracy, and others for a single row."""
    for bits in WIDTHS if t.dtype is not BF16 else WIDTHS[:2]:
        for level in (None, IN_BYTES) if t.dtype is not BF16 else (None,):
            for s in pairwise(
                block=(16, 32, 64, 128, 256, 512) if t.dtype is not BF16 else (16, 32, 128),
                zero_points=_ZERO_POINTS,
                token=(False, True),
                short=(False, True),
            ):
                layer = Layer(
                    s.block * 3 - 7 * s.short, 9, bits, s.block, s.zero_points, level, bias=s.token == s.short
                )
                name = f"bits_{bits}{'_level_4' * bool(level)}_{s.name}"
                yield layer.draft(name, t.dtype, (1, 1) if s.token else (1, 5))
        yield Layer(96, 5, bits, zero_points="packed").draft(f"bits_{bits}_fed", t.dtype, is_fed=True)
        yield Layer(1024, 3, bits, 1024).draft(f"bits_{bits}_block_1024", t.dtype)
        for depth in (1, 3, 17, 33):
            yield Layer(depth, 3, bits, 16, "packed").draft(f"bits_{bits}_k_{depth}", t.dtype)
    for form in _ZERO_POINTS:
        yield Layer(80, 5, 4, 16, form, g_idx=True).draft(f"g_idx_zero_points_{form}", t.dtype)
    in_order = values(np.arange(64) // 32).of(I32)
    yield Layer(64, 5, zero_points="packed").draft("g_idx_in_order", t.dtype, g_idx=in_order)
    for level in (None, IN_BYTES):
        yield Layer(64, 5, level=level).draft(f"batch_of_single_tokens{'_level_4' * bool(level)}", t.dtype, (3, 1))
    for level in (1, 2, 3):
        yield Layer(64, 5, level=level, bias=True).draft(f"level_{level}", t.dtype)


def _special_weights(t: Target) -> Iterator[Draft]:
    for level, at_level in ((None, ""), (IN_BYTES, "_level_4")):
        layer = Layer(96, 5, zero_points="packed", level=level, bias=True)
        weights = layer.weights(t.dtype)
        flat: dict[str, Any] = {name: x.changed(np.ravel) for name in ("scales", "zeros") if (x := weights[name])}
        yield layer.draft(f"flat_scales_and_zero_points{at_level}", t.dtype, **flat)
        # A kernel packs what is constant ahead of time, and must still read the rest.
        for at, name in enumerate(("b", "scales", "zero_points", "", "bias"), 1):
            if name:
                draft = layer.draft(f"only_{name}_fed{at_level}", t.dtype)
                given = tuple(x and x.fed() if place == at else x for place, x in enumerate(draft.data_sets[0]))
                draft.data_sets = [given, given]
                yield draft
        prompt, token = (layer.draft("", t.dtype, (1, rows)).data_sets[0] for rows in (4, 1))
        yield layer.draft(f"prompt_then_tokens{at_level}", t.dtype, (1, 7)).then(*token).then(*token).then(*prompt)
        yield layer.draft(f"some_scales_zero{at_level}", t.dtype, scales=choice([0, 1 / 4, 1 / 2], 5, 3))
    for bits in WIDTHS if t.is_lead else ():
        for level in (None, IN_BYTES):
            # Pairs of such products saturate a 16-bit integer.
            layer, shape = Layer(128, 4, bits, 64, "packed", level), (4, 2, 8 * bits)
            extremes: dict[str, Any] = {
                "b": _rows_of([255, 0, 255, 0], shape),
                "zeros": _rows_of([0, 255, 128, 128], (4, 1 + (bits == 8))),
            }
            a = values(np.outer([1, -1, 3], np.ones(128)))
            yield layer.draft(f"bits_{bits}{'_level_4' * bool(level)}_extremes", t.dtype, a, **extremes)
    if t.is_lead:
        yield Layer(64, 5, bias=True).draft("omitted_weights", t.dtype, b=any_codes(5, 0, 16))


def _rows_of(codes: list[int], shape: Shape) -> Input:
    return values(np.broadcast_to(np.reshape(codes, (-1, *[1] * (len(shape) - 1))), shape)).of(U8)


def _activations(t: Target) -> Iterator[Draft]:
    if t.dtype is BF16:
        return
    plain, in_bytes = Layer(32, 7, block_size=16, zero_points="packed"), Layer(64, 7, level=IN_BYTES)
    for level in (None, 1):  # which must not round them
        scales = uniform(0.02, 0.3, 7, 2)
        yield replace(plain, level=level).draft(
            f"rounding_level_{level or 0}", t.dtype, uniform(0, 4, 3, 32), scales=scales
        )
    yield in_bytes.draft("level_4_rounding", t.dtype, signed(0.25, 4, 5, 64))
    for name, sizes in {"a_block_of_zeros": (0, 1), "blocks_of_two_sizes": (1 / 8, 32)}.items():
        factors = np.repeat([sizes, sizes[::-1], (sizes[0], sizes[0])], 32, axis=1)
        a = spiky(small(3, 64, limit=1), 0, [-1], 8).changed(factors.__mul__)
        yield in_bytes.draft(f"level_4_{name}", t.dtype, a)
    for rows in (1, 5):
        yield replace(in_bytes, depth=256).draft(
            f"level_4_one_sign_{rows}_rows", t.dtype, _of_one_sign(t.dtype, (rows, 256))
        )
    if t.is_lead:
        for level in (2, 3):  # beside an outlier, 8 bits keep much less of the others than 16 do
            a = spiky(signed(60, 64, 9, 32), signed(0.1, 0.25, 9, 32), [-1], 1)
            yield Layer(32, 16, level=level).draft(f"level_{level}_outliers", t.dtype, a)
        for name, factor in {"beyond_f16": 2.0**17, "tiny": 2.0**-30}.items():
            for layer in (replace(in_bytes, level=None), in_bytes):
                a = scaled(layer.activations(t.dtype, 3), factor)
                yield layer.draft(f"level_{layer.level or 0}_{name}", t.dtype, a)


def _of_one_sign(dtype: DType, shape: Shape) -> Input:
    """Each row has zeros and one other value, so it survives any rounding to 8 bits. In 16 bits its sums are short."""

    def with_a_sign_for_each_row(marks: Array) -> Array:
        return marks * np.resize([1, -2, 0.5], (*shape[:-1], 1))

    count = 2 if dtype.bits == 16 else ceil_div(shape[-1], 8)
    return spiky(values(np.ones(shape)), 0, [-1], count).changed(with_a_sign_for_each_row)


# Rows, depth and width: of small language models, and beside the sizes at which kernels tile.
_LARGE = [
    (1, 576, 192),
    (33, 576, 65),
    (1, 4096, 67),
    (5, 1536, 131),
    (65, 384, 128),
    (129, 128, 257),
    (1, 256, 1025),
    (4, 4304, 33),
    (17, 1000, 37),
    (257, 96, 48),
    (2, 11008, 16),
    (32, 1024, 64),
]


def large_cases(t: Target) -> Iterator[Draft]:
    for number, (rows, depth, width) in enumerate(_LARGE):
        for turn, (bits, level) in enumerate(
            ((4, None), (4, IN_BYTES), (8, IN_BYTES), (8, None), (2, IN_BYTES), (2, None))
        ):
            if turn < 2 or (number + turn) % (2 if t.is_lead else 4) == 0:
                size, form = (32, 128, 32, 64, 256)[(number + turn) % 5], _ZERO_POINTS[(number // 2 + turn) % 5 % 3]
                layer = Layer(depth, width, bits, size, form, level, bias=(number + turn) % 3 == 0)
                name = f"{shapes_label((rows, depth, width))}_bits_{bits}_block_{size}{'_level_4' * bool(level)}"
                yield layer.draft(name, t.dtype, (1, rows))
    if t.is_lead:
        for level in (None, IN_BYTES):  # as wide as a vocabulary
            layer = Layer(32, PAST_16_BITS, zero_points="packed", level=level)
            yield layer.draft(f"1x32x{PAST_16_BITS}{'_level_4' * bool(level)}", t.dtype, (1, 1))
        for rows in (1, 37):
            a = uniform(-2, 2, 1, rows, 1536)
            yield Layer(1536, 192, level=IN_BYTES).draft(f"{rows}x1536x192_level_4_rounding", t.dtype, a)


@for_ranks(1, 4)
def drawing(d: Draw) -> Draft:
    shape = d.shape if d.given else (*d.shape[:-1], d.pick(16, 24, 32, 40, 64, 96, 130))
    d.require(shape[-1])
    sizes = d.pick(*WIDTHS, 4), d.pick(16, 16, 32, 64, 128)
    layer = Layer(shape[-1], d.size(), *sizes, d.pick(*_ZERO_POINTS), d.pick(None, None, 1, IN_BYTES), d.chance(0.3))
    return layer.draft("", d.dtype, d.x if d.given else shape[:-1], is_fed=d.chance(0.1))
