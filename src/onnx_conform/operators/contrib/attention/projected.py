"""Attention and QAttention, which project their input to Q, K and V themselves."""

from collections.abc import Iterator

import numpy as np

from onnx_conform.bounds import sums
from onnx_conform.bounds.rules import CARRIED, INF
from onnx_conform.bounds.val import Val, stack
from onnx_conform.operators.contrib.attention import projected_cases
from onnx_conform.operators.contrib.attention.factors import ATTENTION_FACTORS, Q_ATTENTION_FACTORS
from onnx_conform.operators.contrib.attention.key_masks import appended, masked_attention
from onnx_conform.operators.contrib.attention.scoring import into_heads, is_set
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.declare import LargeCases
from onnx_conform.operators.input_roles import Attributes, Implied, ImpliedSizes, Role, Sizes, head_size, size_at
from onnx_conform.operators.node import Node
from onnx_conform.operators.probes import Numbers, Probing
from onnx_conform.operators.sample import Sample
from onnx_conform.operators.shape_rules import require, require_rank, require_shape
from onnx_conform.values.dtypes import F16, F32

_MASK, _ATTENTION_BIAS = 3, 5  # positions among the inputs


def _projected(node: Node, x: Val, weights: Val, bias: Val | None) -> list[Val]:
    """Q, K and V as (batch, heads, sequence, size)."""
    require_rank("input", x, 3)
    require_rank("weights", weights, 2)
    require(len(weights.data) == x.shape[2], "its weights do not have a row for each column of its input")
    require_shape("bias", bias, weights.shape[1:])
    widths = node.get("qkv_hidden_sizes") or [weights.shape[1] // 3] * 3
    require(len(widths) == 3 and widths[0] == widths[1], "its qkv_hidden_sizes must be three, the first two equal")
    require(min(widths) > 0 and sum(widths) == weights.shape[1], "its weights are not as wide as Q, K and V together")
    merged, ends = sums.matmul(x, weights, bias), np.cumsum(widths)
    return [into_heads(name, merged[..., a:b], node.num_heads) for name, a, b in zip("QKV", (0, *ends), ends)]


def attention(
    node: Node,
    x: Val,
    weights: Val,
    bias: Val | None = None,
    mask: Val | None = None,
    past: Val | None = None,
    attention_bias: Val | None = None,
    past_length: Val | None = None,
) -> tuple[Val, ...]:
    node.not_known("do_rotary, whose angles the text does not give", node.do_rotary)
    is_shared = is_set(node, "past_present_share_buffer") and past is not None
    require(past_length is not None or not is_shared, "past_present_share_buffer needs past_sequence_length")
    require(past is None or node.outputs > 1, "it has a past but no present")
    q, k, v = _projected(node, x, weights, bias)
    present: list[Val] = []
    if node.outputs > 1:
        require(k.shape == v.shape, "with a past or a present, K and V must have one head size")
        if past is None:
            node.may_be_refused("the past and the present are to be used together")
        cached = appended(node, past, stack([k, v]), past_length if is_shared else None, 1)
        k, v, present = cached.read[0], cached.read[1], [cached.present]
    return masked_attention(node, q, k, v, mask, attention_bias)[0], *present


def _dequantised(node: Node, name: str, x: Val, scale: Val, zero: Val | None, *shapes: tuple[int, ...]) -> Val:
    """The scale and the zero point are for the tensor, or have one of the `shapes`."""
    require_shape(f"{name}_scale", scale, (), (1,), *shapes)
    require_shape(f"{name}_zero_point", zero, (), (1,), *shapes)
    levels = x.to(F32) if zero is None else x.to(F32) - zero.to(F32)
    return (levels * scale.to(F32)).to(scale.dtype)


def q_attention(
    node: Node,
    x: Val,
    weight: Val,
    bias: Val,
    x_scale: Val,
    weight_scale: Val,
    mask: Val | None = None,
    x_zero: Val | None = None,
    weight_zero: Val | None = None,
    past: Val | None = None,
) -> tuple[Val, ...]:
    node.not_known("past_present_share_buffer, for which no input gives a length", node.past_present_share_buffer)
    node.by_convention("it is Attention on the dequantised input and weight")
    node.by_convention("mask_index may have Attention's forms", mask is not None and mask.shape != x.shape[:1])
    x = _dequantised(node, "input", x, x_scale, x_zero)
    weight = _dequantised(node, "weight", weight, weight_scale, weight_zero, weight.shape[1:])
    return attention(node, x, weight, bias, mask, past)


def _sizes_by_the_weights(past: int) -> ImpliedSizes:
    def implied(attributes: Attributes, sizes: Sizes) -> Implied:
        heads, widths = attributes.get("num_heads"), attributes.get("qkv_hidden_sizes")
        size = head_size(widths[-1] if widths else head_size(size_at(sizes, 1, 1), 3), heads)
        yield from ((0, 2, size_at(sizes, 1, 0)), (past, 1, size_at(sizes, 0, 0)), (past, 2, heads), (past, 4, size))

    return implied


_SHARED_AXES = "batch? steps? _"


def _terms(sample: Sample) -> int:
    """The terms of the three projections, and of attention to the new keys."""
    _, keys, width = sample.shape()
    return 3 * width + 2 * keys


def _probe(p: Probing) -> Iterator[Numbers]:
    """Each token picks a row of the weights. The mask leaves two keys; and for equal tokens, no weight matters."""
    shape, mask = p.sample.shape(), p.sample.shape(_MASK)
    masks: Numbers = {}
    if mask == shape[:1]:
        masks[_MASK] = np.full(mask, min(shape[1], 2))
    elif len(mask) > 1:
        masks[_MASK] = np.broadcast_to(np.arange(mask[-1]) < 2, mask)
    yield masks | {0: np.broadcast_to(p.spikes((shape[0], 1, shape[2]), [2], 1, size=4), shape)}
    yield masks | {0: p.spikes(shape, [2], p.counts(3, 3)[0], size=4)}


DECLARATIONS = [
    contrib(
        "Attention",
        attention,
        CARRIED.settling(INF, only_in=_ATTENTION_BIAS),
        projected_cases.cases,
        drawing=projected_cases.drawing,
        factors=ATTENTION_FACTORS,
        shared_axes=_SHARED_AXES,
        terms=_terms,
        probe=_probe,
        large=LargeCases(projected_cases.large_cases, (F32, F16)),
        implied_sizes=_sizes_by_the_weights(past=4),
        roles={4: Role.PAST, _ATTENTION_BIAS: Role.BIAS, 6: Role.PAST_LENGTH},
    ),
    contrib(
        "QAttention",
        q_attention,
        CARRIED,
        projected_cases.quantised_cases,
        typed_by="T3",
        factors=Q_ATTENTION_FACTORS,
        shared_axes=_SHARED_AXES,
        terms=_terms,
        large=LargeCases(projected_cases.large_quantised_cases, (F32,)),
        implied_sizes=_sizes_by_the_weights(past=8),
        roles={8: Role.PAST},
    ),
]
