"""MoE and QMoE: each token goes through the two layers of a few experts, whose results are weighed and added."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onnx_conform.bounds import formats, sums
from onnx_conform.bounds.choices import either, maximum, minimum
from onnx_conform.bounds.rules import CARRIED
from onnx_conform.bounds.softmax import softmax
from onnx_conform.bounds.val import DIVISION_ULPS, Val, concatenate, widened
from onnx_conform.operators.contrib.declaring import contrib
from onnx_conform.operators.contrib.experts import cases
from onnx_conform.operators.contrib.low_bit.weights import IN_BYTES, WIDTHS, Matrix, require_block_size, unpacked
from onnx_conform.operators.declare import LargeCases
from onnx_conform.operators.node import Node
from onnx_conform.operators.sample import Sample
from onnx_conform.values.dtypes import F16, F32, U8
from onnx_conform.values.tensors import Array, ceil_div

_RAW = 0  # as weights_prepacked


@dataclass(frozen=True)
class _Layer:
    """One projection of every expert."""

    shape: tuple[int, ...]  # experts, outputs and inputs
    bias: Val | None
    product: Callable[[int, Val, Val | None], Val]  # of an expert's weights with tokens, plus a bias

    def __call__(self, expert: int, tokens: Val) -> Val:
        return self.product(expert, tokens, self.bias and self.bias[expert]).rounded()


def moe(node: Node, x: Val, logits: Val, *parameters: Val | None) -> Val:
    def layer(weights: Val, bias: Val | None) -> _Layer:
        return _Layer(weights.shape, bias, lambda expert, a, b: sums.sparse_matmul(a, weights[expert].transpose(), b))

    given = [*parameters, None, None, None]
    return _mixture(node, x, logits, [layer(w, b) for w, b in zip(given[0:6:2], given[1:6:2]) if w])


def quantised_moe(node: Node, x: Val, logits: Val, *parameters: Val | None) -> Val:
    given = [*parameters, *[None] * 13]
    triples, zeros, router_weights = (given[0:3], given[3:6], given[6:9]), given[9:12], given[12]
    node.not_known(f"the quant_type {node.quant_type}", node.quant_type != "int" or any(given[13:]))
    node.silent("how weights are laid out, unless weights_prepacked is 0", node.weights_prepacked != _RAW)
    if not (node.normalize_routing_weights or router_weights):
        node.silent("what the weights are unnormalised: MoE's kernel takes the softmax, and QMoE's normalises anyway")
    layers = [
        _quantised_layer(node, x, node.get(f"fc{number}_expert_weight_bits"), weights, scales, bias, zero_points)
        for number, ((weights, scales, bias), zero_points) in enumerate(zip(triples, zeros), 1)
        if weights
    ]
    return _mixture(node, x, logits, layers, router_weights)


def _quantised_layer(
    node: Node, x: Val, bits: int | None, weights: Val, scales: Val | None, bias: Val | None, zeros: Val | None
) -> _Layer:
    bits = bits or node.expert_weight_bits
    node.not_known(f"{bits} bits", bits not in WIDTHS or weights.dtype is not U8)
    if weights.ndim != 3 or scales is None:
        raise ValueError("its weights must have 3 axes, and scales")
    codes = unpacked(node, weights, bits)
    experts, rows, depth = codes.shape
    if is_blocked := bool(node.block_size):
        require_block_size(node.block_size)
    block_size = node.block_size or max(depth, 1)
    by_block = (experts, rows, depth // block_size)
    node.not_known("scales for blocks, but no block_size", scales.ndim == 3 and not is_blocked)
    shape = by_block[: 2 + is_blocked]
    if depth % block_size or scales.shape != shape:
        raise ValueError(f"its scales have the shape {list(scales.shape)}, which does not fit its weights")
    if zeros and zeros.shape != (*shape[:-1], ceil_div(shape[-1] * bits, 8)):
        raise ValueError(f"its zero points have the shape {list(zeros.shape)}, which does not fit its weights")
    zero_codes = unpacked(node, zeros, bits, shape[-1]) if zeros else np.full(shape, 2 ** (bits - 1))
    factors, centres = scales.to(x.dtype).reshape(*by_block), Val.of(x.dtype, zero_codes.reshape(by_block))
    # The text gives these levels for the CPU alone, so another kernel that rounds the activations is only imprecise.
    level = IN_BYTES if node.accuracy_level == IN_BYTES or (is_blocked and bits == 8) else 0

    def product(expert: int, a: Val, b: Val | None) -> Val:
        matrix = Matrix(codes[expert], factors[expert], centres[expert], block_size)
        return matrix.times(node, a, b, level, may_round_unasked=True)

    return _Layer(codes.shape, bias, product)


def _mixture(node: Node, x: Val, logits: Val, layers: Sequence[_Layer], router_weights: Val | None = None) -> Val:
    _require_known(node, layers)
    _require_fit(node, x, logits, layers, router_weights)
    if not x.size:
        return x
    tokens = x.reshape(logits.shape[0], x.shape[-1])
    chosen, is_tied = _top_experts(logits, node.k)
    node.near_threshold_at(is_tied.reshape(*x.shape[:-1], 1))
    routes = np.argsort(chosen.ravel(), kind="stable")  # each a token and a rank, in order of their experts
    results = [
        _through(node, expert, tokens[routes[chosen.flat[routes] == expert] // node.k], layers)
        for expert in np.unique(chosen)
    ]
    by_token = concatenate(results)[np.argsort(routes)].reshape(*chosen.shape, x.shape[-1])
    weighed = by_token * _gates(node, logits, router_weights, chosen).reshape(*chosen.shape, 1)
    return (sums.total(weighed, 1) if node.k > 1 else weighed).reshape(*x.shape)


def _require_known(node: Node, layers: Sequence[_Layer]) -> None:
    """What is left out only CUDA has."""
    is_gated, is_fused = node.activation_type == "swiglu", node.swiglu_fusion != 0
    node.not_known("use_sparse_mixer", node.use_sparse_mixer)
    node.not_known("swiglu_limit_after_activation", node.swiglu_limit_after_activation)
    node.not_known(f"the activation {node.activation_type}", node.activation_type not in cases.ACTIVATIONS)
    node.not_known("this choice of FC3 and swiglu_fusion", (len(layers) > 2) != (is_gated and not is_fused))
    node.not_known(
        f"the swiglu_fusion {node.swiglu_fusion}", node.swiglu_fusion not in ((0, 1, 2) if is_gated else (0,))
    )


def _require_fit(node: Node, x: Val, logits: Val, layers: Sequence[_Layer], router_weights: Val | None) -> None:
    if x.ndim not in (2, 3) or logits.ndim != 2 or logits.shape[0] != math.prod(x.shape[:-1]):
        raise ValueError("its input must have 2 or 3 axes, and its router_probs a row for each token")
    experts, hidden, inner = logits.shape[1], x.shape[-1], layers[1].shape[-1]
    if not 1 <= node.k <= experts or (router_weights and router_weights.shape != logits.shape):
        raise ValueError(f"its k or router_weights does not fit {experts} experts")
    first = (experts, inner * (2 if node.swiglu_fusion else 1), hidden)
    for layer, shape in zip(layers, (first, (experts, hidden, inner), first)):
        node.not_known("weights in the layout of earlier releases", layer.shape != shape and _fills(layer, logits, x))
        if layer.shape != shape or (layer.bias and layer.bias.shape != shape[:2]):
            raise ValueError(f"it has weights of the shape {list(layer.shape)}, which it or its bias does not fit")


def _fills(layer: _Layer, logits: Val, x: Val) -> bool:
    """Whether the weights have the right experts and hidden size, but on the other axis."""
    return len(layer.shape) == 3 and layer.shape[0] == logits.shape[1] and x.shape[-1] in layer.shape[1:]


def _top_experts(logits: Val, count: int) -> tuple[Array, Array]:
    """Each token's experts, and the tokens for which a backend's rounded probabilities could choose others."""
    order, probabilities = np.argsort(-logits.floats, -1, kind="stable"), softmax(logits, -1)
    low, high = (np.take_along_axis(end, order, -1) for end in (probabilities.low, probabilities.high))
    return order[:, :count], ~(low[:, :count].min(-1) > high[:, count:].max(-1, initial=-np.inf))


def _gates(node: Node, logits: Val, router_weights: Val | None, chosen: Array) -> Val:
    def of_the_chosen(x: Val) -> Val:
        return x.moved(lambda array: np.take_along_axis(array, chosen, -1))

    if router_weights:
        weights = of_the_chosen(router_weights)
        return weights / sums.total(weights, -1, keep=True) if node.normalize_routing_weights else weights
    node.by_convention("router_probs are logits, of which it takes the softmax")
    if not node.normalize_routing_weights:
        return of_the_chosen(softmax(logits, -1))
    if node.k == 1:
        one = Val.of(logits.dtype, np.ones(chosen.shape))
        return one / one
    # A backend may take the softmax of all first. Its divisor cancels, but not the division's error.
    gates = softmax(of_the_chosen(logits), -1)
    return widened(gates, 2 * DIVISION_ULPS * formats.step(gates.dtype, gates.floats))


def _through(node: Node, expert: int, tokens: Val, layers: Sequence[_Layer]) -> Val:
    inner = layers[0](expert, tokens)
    if node.activation_type != "swiglu":
        inner = _activated(node, inner)
    elif node.swiglu_fusion == 1:
        inner = _swiglu(node, inner[:, 0::2], inner[:, 1::2])
    elif node.swiglu_fusion == 2:
        inner = _swiglu(node, inner[:, : inner.shape[1] // 2], inner[:, inner.shape[1] // 2 :])
    else:
        inner = _swiglu(node, inner, layers[2](expert, tokens))
    return layers[1](expert, inner.rounded())


def _activated(node: Node, x: Val) -> Val:
    match node.activation_type:
        case "relu":
            return node.standard("Relu", x)
        case "silu":
            return x * node.standard("Sigmoid", x)
        case "gelu":  # the text does not say which
            return either(True, True, node.standard("Gelu", x, approximate="tanh"), node.standard("Gelu", x))
    return x


def _swiglu(node: Node, gate: Val, linear: Val) -> Val:
    if node.swiglu_limit is not None:
        limit = gate.like(node.swiglu_limit)
        gate, linear = minimum(gate, limit), maximum(minimum(linear, limit), -limit)
    scaled = gate if node.activation_alpha == 1 else gate * node.activation_alpha
    return gate * node.standard("Sigmoid", scaled) * (linear + node.activation_beta if node.activation_beta else linear)


_TOKEN_AXES = "tokens _ | tokens _ _, tokens _"


def _terms(sample: Sample) -> float:
    """A token meets every weight of each of its experts."""
    matrices = [sample.shape(at) for at in sample.inputs if "experts_weights" in sample.input_name(at)]
    per_byte = 8 / (sample.get("expert_weight_bits") or 8)
    return float(sample.value("k") * per_byte * sum(math.prod(shape[1:]) for shape in matrices) / sample.shape()[-1])


DECLARATIONS = [
    contrib(
        "MoE",
        moe,
        CARRIED,
        cases.cases,
        drawing=cases.drawing,
        factors=cases.FACTORS,
        shared_axes=_TOKEN_AXES,
        terms=_terms,
        large=LargeCases(cases.large_cases, (F32, F16)),
    ),
    contrib(
        "QMoE",
        quantised_moe,
        CARRIED,
        cases.cases,
        drawing=cases.drawing,
        factors=cases.QUANTISED_FACTORS,
        shared_axes=f"{_TOKEN_AXES}{', *_' * 12}, tokens _",
        terms=_terms,
        large=LargeCases(cases.large_cases, (F32, F16)),
    ),
]
