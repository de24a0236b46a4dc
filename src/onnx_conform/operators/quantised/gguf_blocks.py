"""The block formats of DequantizePacked, from onnx's docs/DequantizePacked.md. Those that need a codebook are left out.

Each decoder takes one record for each block, and gives a row for each. All arithmetic is in float32, as the spec says.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_conform.support.caching import cached_property
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array, float_table

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_DOUBLED_FLOAT4 = (2 * float_table(dtypes.by_name("f4e2m1"))).astype(np.int64)


@dataclass(frozen=True)
class BlockFormat:
    elements: int
    fields: str  # in order, each as name:type, where the type is numpy's and may start with a count
    decode: Callable[[Array], Array]

    @cached_property
    def record(self) -> np.dtype[Any]:
        return np.dtype([tuple(field.split(":")) for field in self.fields.split()]).newbyteorder("<")


def _codes(packed: Array, bits: int, run: int) -> Array:
    """Each run of bytes gives the lowest bits of all its bytes, and then the next."""
    runs = packed.reshape(len(packed), -1, 1, run).astype(np.int64)
    return ((runs >> np.arange(0, 8, bits)[:, None]) % 2**bits).reshape(len(packed), -1)


def _times(scales: Array, codes: Array) -> Array:
    """A block's scales share its codes equally."""
    scales = scales.astype(np.float32).reshape(len(scales), -1)
    return np.repeat(scales, codes.shape[1] // scales.shape[1], 1) * codes.astype(np.float32)


def _plus(values: Array, offsets: Array) -> Array:
    return values + _times(offsets, np.ones(values.shape))


def _nibbles(blocks: Array) -> Array:
    return _codes(blocks["q"], 4, 16)


def _five_bits(blocks: Array) -> Array:
    return _nibbles(blocks) + 16 * _codes(blocks["high"], 1, 1)


def _eight_bits(blocks: Array) -> Array:
    return _times(blocks["d"], blocks["q"])


def _in_groups(blocks: Array, scales: Array, codes: Array, minima: Array | None = None) -> Array:
    values = _times(_times(blocks["d"], scales), codes)
    return values if minima is None else _plus(values, -_times(blocks["dmin"], minima))


def _q2_k(blocks: Array) -> Array:
    minima, scales = np.divmod(blocks["scales"], 16)
    return _in_groups(blocks, scales, _codes(blocks["q"], 2, 32), minima)


def _q3_k(blocks: Array) -> Array:
    scales = _codes(blocks["scales"], 4, 8) + 16 * _codes(blocks["scales_high"], 2, 4) - 32
    return _in_groups(blocks, scales, _codes(blocks["q"], 2, 32) + 4 * _codes(blocks["high"], 1, 32) - 4)


def _q4_k(blocks: Array, fifth_bits: Array | int = 0) -> Array:
    """The last four scales and minima keep their two high bits in the bytes of the first four."""
    first_scales, first_minima, last = np.split(blocks["scales"].astype(np.int64), 3, 1)
    scales = np.hstack([first_scales % 64, last % 16 + first_scales // 64 * 16])
    minima = np.hstack([first_minima % 64, last // 16 + first_minima // 64 * 16])
    return _in_groups(blocks, scales, _codes(blocks["q"], 4, 32) + 16 * fifth_bits, minima)


def _q6_k(blocks: Array) -> Array:
    return _in_groups(blocks, blocks["scales"], _codes(blocks["q"], 4, 64) + 16 * _codes(blocks["high"], 2, 32) - 32)


def _iq4_xs(blocks: Array) -> Array:
    scales = _codes(blocks["scales"], 4, 1) + 16 * _codes(blocks["scales_high"], 2, 1) - 32
    return _in_groups(blocks, scales, _NONLINEAR[_nibbles(blocks)])


def _tq1_0(blocks: Array) -> Array:
    """A byte is a fraction of 256, whose digits in base 3 are the codes."""
    digits = [
        blocks[run].astype(np.int64) * 3 ** (place + 1) // 256 % 3
        for run, places in (("first", 5), ("second", 5), ("last", 4))
        for place in range(places)
    ]
    return _times(blocks["d"], np.hstack(digits) - 1)


def _mxfp4(blocks: Array) -> Array:
    halved_scales = np.ldexp(0.5, blocks["exponent"].astype(np.int64) - 127)
    return _times(halved_scales, _DOUBLED_FLOAT4[_nibbles(blocks)])


def _nvfp4(blocks: Array) -> Array:
    """A scale is a float8e4m3fn whose sign is ignored. The code of NaN means 0, and with the sign set, 480."""
    stored = blocks["scales"]
    sizes = np.nan_to_num(np.abs(float_table(dtypes.by_name("f8e4m3fn")))[stored], nan=480)
    return _times(np.where(stored == 127, 0, sizes / 2), _DOUBLED_FLOAT4[_codes(blocks["q"], 4, 8)])


FORMATS = {
    "gguf:q4_0": BlockFormat(32, "d:f2 q:16u1", lambda b: _times(b["d"], _nibbles(b) - 8)),
    "gguf:q4_1": BlockFormat(32, "d:f2 m:f2 q:16u1", lambda b: _plus(_times(b["d"], _nibbles(b)), b["m"])),
    "gguf:q5_0": BlockFormat(32, "d:f2 high:4u1 q:16u1", lambda b: _times(b["d"], _five_bits(b) - 16)),
    "gguf:q5_1": BlockFormat(32, "d:f2 m:f2 high:4u1 q:16u1", lambda b: _plus(_times(b["d"], _five_bits(b)), b["m"])),
    "gguf:q8_0": BlockFormat(32, "d:f2 q:32i1", _eight_bits),
    "gguf:q8_1": BlockFormat(32, "d:f2 sum:f2 q:32i1", _eight_bits),
    "gguf:q2_k": BlockFormat(256, "scales:16u1 q:64u1 d:f2 dmin:f2", _q2_k),
    "gguf:q3_k": BlockFormat(256, "high:32u1 q:64u1 scales:8u1 scales_high:4u1 d:f2", _q3_k),
    "gguf:q4_k": BlockFormat(256, "d:f2 dmin:f2 scales:12u1 q:128u1", _q4_k),
    "gguf:q5_k": BlockFormat(
        256, "d:f2 dmin:f2 scales:12u1 high:32u1 q:128u1", lambda b: _q4_k(b, _codes(b["high"], 1, 32))
    ),
    "gguf:q6_k": BlockFormat(256, "q:128u1 high:64u1 scales:16i1 d:f2", _q6_k),
    "gguf:q8_k": BlockFormat(256, "d:f4 q:256i1 sums:16i2", _eight_bits),
    "gguf:iq4_nl": BlockFormat(32, "d:f2 q:16u1", lambda b: _times(b["d"], _NONLINEAR[_nibbles(b)])),
    "gguf:iq4_xs": BlockFormat(256, "d:f2 scales_high:2u1 scales:4u1 q:128u1", _iq4_xs),
    "gguf:tq1_0": BlockFormat(256, "first:32u1 second:16u1 last:4u1 d:f2", _tq1_0),
    "gguf:tq2_0": BlockFormat(256, "q:64u1 d:f2", lambda b: _times(b["d"], _codes(b["q"], 2, 32) - 1)),
    "gguf:mxfp4": BlockFormat(32, "exponent:u1 q:16u1", _mxfp4),
    "gguf:nvfp4": BlockFormat(64, "scales:4u1 q:32u1", _nvfp4),
    "gguf:q1_0": BlockFormat(128, "d:f2 q:16u1", lambda b: _times(b["d"], 2 * _codes(b["q"], 1, 1) - 1)),
    "gguf:q2_0": BlockFormat(64, "d:f2 q:16u1", lambda b: _times(b["d"], _codes(b["q"], 2, 1) - 1)),
}
