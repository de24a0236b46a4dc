"""GroupQueryAttention's cache in 8 or 4 bits."""

from dataclasses import dataclass, replace

import numpy as np

from onnx_conform.bounds.val import Val, widened
from onnx_conform.operators.contrib.low_bit.weights import unpacked
from onnx_conform.operators.node import Node
from onnx_conform.operators.quantised.linear import quantized
from onnx_conform.operators.shape_rules import require, require_shape
from onnx_conform.values.dtypes import F32, I8, U4, U8

NIBBLE_ZERO = 8


@dataclass(frozen=True)
class CachePart:
    """Keys or values, as attention reads them and as the present stores them."""

    past_read: Val | None
    new_read: Val
    new_stored: Val


def _packed(nibbles: Val) -> Val:
    wide = replace(nibbles, dtype=U8)
    return wide[..., 0::2] + wide[..., 1::2] * 16


def _scale_of(node: Node, name: str, mode: str, scale: Val | None, new: Val) -> Val:
    _, heads, _, size = new.shape
    require(mode in ("PER_TENSOR", "PER_CHANNEL"), f"its past is quantised, but its {name}_quant_type is {mode}")
    if scale is None:
        raise ValueError(f"its past is quantised, but it has no {name}_scale")
    node.silent("what a scale that is not positive means", scale.low <= 0)
    if mode == "PER_TENSOR":
        require(scale.size == 1, f"its {name}_scale must be one number")
        return scale.reshape()
    node.not_known("a scale that some channels share", scale.size != heads * size)
    require_shape(f"{name}_scale", scale, (1, heads, 1, size), (heads, 1, size), (heads * size,))
    return scale.reshape(heads, 1, size)


def cache_part(node: Node, name: str, past: Val | None, new: Val, scale: Val | None) -> CachePart:
    """`name` is k or v."""
    mode, (batch, heads, _, size) = node.get(f"{name}_quant_type"), new.shape
    if past is None or past.dtype is new.dtype:
        node.not_known("a quantised cache and no past", past is None and mode != "NONE")
        require(mode == "NONE", f"its {name}_quant_type is {mode}, but its past is not quantised")
        require_shape("past", past, (batch, heads, past.shape[2] if past else 0, size))
        return CachePart(past, new, new)
    bits = node.kv_cache_bit_width or 8
    node.not_known(f"a cache of {bits} bits in {past.dtype.name}", (past.dtype, bits) not in ((I8, 8), (U8, 4)))
    require(size * bits % 8 == 0, "its heads do not fill whole bytes")
    require_shape("past", past, (batch, heads, past.shape[2], size * bits // 8))
    if node.kv_cache_bit_width is None or node.k_quant_type != node.v_quant_type:
        node.may_be_refused("it does not say that kv_cache_bit_width has a default, or that two modes can be mixed")
    node.by_convention("a cached number is the nearest multiple of its scale, as far as the signed range goes")
    node.by_convention("4 bits hold that multiple plus 8, the first of two in the low half of a byte", bits == 4)
    scale = _scale_of(node, name, mode, scale, new)
    zero = Val.of(I8, 0) if bits == 8 else Val.of(U4, NIBBLE_ZERO)

    def dequantised(levels: Val) -> Val:
        return ((levels.to(F32) - zero.to(F32)) * scale).to(new.dtype)

    levels = quantized(node, new.to(F32) / scale, zero)
    rounded = dequantised(levels)
    # The text lets a backend attend to the new tokens as they were before it stored them.
    new_read = widened(rounded, np.abs(rounded.floats - new.floats) + new.spread)
    if bits == 8:
        return CachePart(dequantised(past), new_read, levels)
    return CachePart(dequantised(Val.of(F32, unpacked(node, past, bits))), new_read, _packed(levels))
