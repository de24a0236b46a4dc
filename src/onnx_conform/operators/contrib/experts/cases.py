"""The cases of MoE and QMoE."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onnx_conform.operators.contrib.low_bit.weights import IN_BYTES, WIDTHS, any_codes
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.factors import Factor, Part, classes, flag, forbid, one_of, ranks, unpaired, whether
from onnx_conform.operators.inputs import Input, Random, choice, signed, trimmed, uniform, values
from onnx_conform.operators.large import scaled, shapes_label, spiky
from onnx_conform.operators.pairwise import covering, pairwise
from onnx_conform.values.dtypes import BF16, F32, U8, DType
from onnx_conform.values.tensors import Shape, ceil_div

ACTIVATIONS = ("relu", "swiglu", "silu", "gelu", "identity")
_AS_IN_GPT_OSS = {"activation_alpha": 1.702, "activation_beta": 1, "swiglu_limit": 7}


@dataclass(frozen=True)
class Experts:
    """`bits` has a width for each layer, and none where the weights are floats."""

    hidden: int = 8
    inner: int = 12
    count: int = 4
    k: int = 2
    activation: str = "swiglu"
    fusion: int = 1  # for swiglu
    normalise: bool = True
    biases: tuple[bool, bool] = (True, True)
    bits: tuple[int, ...] = ()
    block_size: int | None = None
    zero_points: tuple[bool, bool] = (False, False)
    router_weights: bool = False
    codes: Sequence[int] = ()  # the bytes to draw from, if not all
    last_bias: int = 1  # a factor on it
    is_sparse: bool = False
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def rounds_to_bytes(self) -> bool:
        return self.options.get("accuracy_level") == IN_BYTES or bool(self.block_size and 8 in self.bits)

    def draft(self, name: str, dtype: DType, tokens: Shape = (5,), is_fed: bool = False, **other: Any) -> Draft:
        """`other` may have the input `x`, the `logits`, and keywords of the draft."""
        fusion = self.fusion if self.activation == "swiglu" else 0
        first = (self.count, self.inner * (2 if fusion else 1), self.hidden)
        shapes = [first, (self.count, self.hidden, self.inner), *[first] * (self.activation == "swiglu" and not fusion)]
        layers = [self._layer(dtype, at % 2, shape) for at, shape in enumerate(shapes)]
        stored = [each and each.constant(not is_fed) for layer in layers for each in layer[: 3 if self.bits else 2]]
        rows, attributes = math.prod(tokens), dict(self.options)
        if self.bits:
            stored += [None] * (9 - len(stored)) + [layer[3] for layer in layers] + [None] * (3 - len(layers))
            stored.append(choice([0.25, 0.5, 1, 2], rows, self.count) if self.router_weights else None)
            own = {"fc2_expert_weight_bits": self.bits[1]} if self.bits[0] != self.bits[1] else {}
            attributes = (
                {"weights_prepacked": 0, "expert_weight_bits": self.bits[0], "block_size": self.block_size}
                | own
                | attributes
            )
        return Draft(
            name,
            other.pop("x", None) or self._tokens(dtype, tokens),
            other.pop("logits", None) or _logits(rows, self.count),
            *trimmed(stored),
            k=self.k,
            activation_type=self.activation,
            swiglu_fusion=fusion or None,
            normalize_routing_weights=int(self.normalise),
            **attributes,
            **other,
        )

    def _is_coarse(self, dtype: DType) -> bool:
        """Then each layer's error is large, and only sums of a few terms that do not cancel keep it narrow."""
        return dtype.bits == 16 or self.rounds_to_bytes or self.is_sparse

    def _tokens(self, dtype: DType, tokens: Shape) -> Input:
        shape = *tokens, self.hidden
        if self._is_coarse(dtype):
            return spiky(values(np.ones(shape)), 0, [-1], 2)
        return signed(0.25, 1, *shape).changed(lambda x: x * math.sqrt(8 / self.hidden))

    def _layer(self, dtype: DType, at: int, shape: Shape) -> list[Input | None]:
        """Weights, and scales if they are quantised; a bias; and then zero points."""
        bias = scaled(choice([0.25, 0.5, -0.25, 1], *shape[:2]), self.last_bias**at) if self.biases[at] else None
        few = 2 if at and self._is_coarse(dtype) else shape[-1]
        if not self.bits:
            weights = choice([1, 2, 0.5, -1], *shape) if self._is_coarse(dtype) else signed(0.25, 1, *shape)
            return [spiky(weights, 0, [-1], few), bias]
        bits = self.bits[at]
        by_block = (*shape[:2], shape[2] // self.block_size) if self.block_size else shape[:2]
        step = 2.0 ** (1 - bits)
        scales = choice([step, 2 * step], *by_block) if dtype.bits == 16 else uniform(step, 2 * step, *by_block)
        zeros = any_codes(*by_block[:-1], ceil_div(by_block[-1] * bits, 8)) if self.zero_points[at] else None
        codes = any_codes(*shape[:2], shape[2] * bits // 8)
        if self.codes:
            codes = choice(self.codes, *shape[:2], shape[2] * bits // 8).of(U8)
        if not zeros:  # most bytes then stand for zeros
            codes = spiky(codes, sum(2 ** (shift + bits - 1) for shift in range(0, 8, bits)), [-1], few).of(U8)
        return [codes, scales, bias, zeros]


def _logits(tokens: int, experts: int) -> Input:
    """No two of a token's are near each other, among the best sixteen."""

    def draw(random: Random, dtype: DType) -> Any:
        ranking = np.argsort(random.uniform(size=(tokens, experts)))
        return 1 - np.minimum(ranking, 16) / 2

    return Input(draw)


def _usual(t: Target) -> Experts:
    if t.op == "MoE":
        return Experts()
    return Experts(hidden=64, inner=32, bits=(4, 4))


def cases(t: Target) -> Iterator[Draft]:
    usual, dtype = _usual(t), t.dtype
    simple = replace(usual, activation="relu", k=1)
    yield simple.draft("default", dtype)
    yield replace(simple, activation="identity", biases=(False, False)).draft("identity_without_bias", dtype, (2, 3))
    for activation in ACTIVATIONS[: 2 if dtype is BF16 else None]:
        yield replace(usual, activation=activation).draft(f"top_2_{activation}", dtype)
    gpt_oss = replace(usual, options=_AS_IN_GPT_OSS)
    yield gpt_oss.draft("as_in_gpt_oss", dtype, (1, 6))
    yield replace(usual, options={"swiglu_limit": 0.75, "activation_beta": 0.5}).draft("clamped", dtype)
    yield usual.draft("large_gates_without_a_limit", dtype, x=spiky(values(np.full((5, usual.hidden), 16)), 0, [-1], 1))
    for name, fusion in {"concatenated": 2, "separate": 0}.items():
        yield replace(usual, fusion=fusion).draft(f"swiglu_{name}", dtype)
    yield simple.draft("fed", dtype, is_fed=True)
    yield replace(simple, count=1).draft("one_expert", dtype)
    yield replace(simple, k=2, hidden=usual.inner).draft("square", dtype)
    prompt, token = (gpt_oss.draft("", dtype, (1, count)).data_sets[0] for count in (3, 1))
    yield gpt_oss.draft("prompt_then_tokens", dtype, (1, 7)).then(*token).then(*token).then(*prompt)
    two = replace(simple, k=2)
    yield two.draft("all_to_the_last_experts", dtype, logits=values([[0, -1, 1, 2]] * 5))
    yield two.draft("large_logits", dtype, logits=_logits(5, 4).changed(lambda logits: logits + 100))
    yield two.draft("negative_logits", dtype, logits=_logits(5, 4).changed(lambda logits: logits - 120))
    if dtype is not BF16:
        yield replace(simple, k=4).draft("all_experts", dtype)
        yield replace(simple, k=3, count=19).draft("19_experts", dtype, (7,))
        yield replace(two, normalise=False).draft("not_normalised", dtype, special=bool(usual.bits))
        yield replace(simple, normalise=False).draft("top_1_not_normalised", dtype, special=bool(usual.bits))
    if usual.bits:
        yield from _quantised(t, usual)
    for s in covering(t, _only_some_have, *[_is_open] * bool(usual.bits)):
        yield _paired(usual, s).draft(s.name, F32, (2, 3)[3 - s.rank :], special=bool(usual.bits))


def _quantised(t: Target, usual: Experts) -> Iterator[Draft]:
    for s in pairwise(
        bits=WIDTHS,
        block=(None, 16, 32),
        zero_points=(False, True) if t.is_lead else (False,),
        level=(None, IN_BYTES),
        token=(False, True),
    ):
        options = {"accuracy_level": s.level} if s.level else {}
        experts = replace(
            usual, bits=(s.bits, s.bits), block_size=s.block, options=options, k=1 + (t.dtype is not BF16)
        )
        experts = replace(
            experts, zero_points=(s.zero_points, s.zero_points), activation=ACTIVATIONS[t.dtype is not BF16]
        )
        yield experts.draft(s.name, t.dtype, (1, 1) if s.token else (1, 6))
    simple = replace(usual, activation="relu", k=1)
    yield replace(usual, hidden=32, inner=16).draft("narrow", t.dtype)
    yield replace(simple, hidden=96, block_size=32, zero_points=(True, False)).draft("odd_blocks", t.dtype)
    # In bfloat16 the two layers may together be 5% off. Where the last bias outweighs them, that shows.
    weighed = replace(simple, inner=2, router_weights=True, normalise=False, last_bias=256)
    yield weighed.draft("large_last_bias", t.dtype)
    for fusion in (0, 1, 2) if t.is_lead else ():  # on these, rounding the activations excuses little
        yield replace(usual, fusion=fusion, block_size=32, is_sparse=True).draft(f"sparse_fusion_{fusion}", t.dtype)
    for block in (None, 32):  # a kernel that quantises the weights anew keeps them only if they span the range
        experts = replace(simple, block_size=block, codes=(0x35, 0xB6, 0x9D, 0x7A), is_sparse=True)
        yield experts.draft(f"codes_short_of_the_range{'_in_blocks' * bool(block)}", t.dtype)
    if t.is_lead:  # the other layer's zero points may send this one to another kernel
        experts = replace(simple, codes=(0x35, 0xB6, 0x9D, 0x7A), is_sparse=True, zero_points=(False, True))
        yield experts.draft("codes_short_of_the_range_beside_zero_points", t.dtype)
    for bits in ((4, 8), (8, 4), (2, 4)):
        yield replace(simple, bits=bits).draft(f"bits_{bits[0]}_then_{bits[1]}", t.dtype)
    for normalise in (False, True):
        experts = replace(simple, k=2, router_weights=True, normalise=normalise)
        yield experts.draft(f"router_weights{'_normalised' * normalise}", t.dtype)
    for block in (None, 32):
        experts = replace(usual, block_size=block, options={"weights_prepacked": None})
        yield experts.draft(f"default_layout{'_in_blocks' * bool(block)}", t.dtype, special=True)


def _only_some_have(swiglu_fusion: int, activation_type: str) -> bool:
    return activation_type == "swiglu" and swiglu_fusion != 1


def _is_open(normalize_routing_weights: int, router_weights: bool) -> bool:
    return not (normalize_routing_weights or router_weights)


def _paired(usual: Experts, s: Any) -> Experts:
    options = {"activation_alpha": 1.702 if s.activation_alpha else None, "activation_beta": s.activation_beta or None}
    options["swiglu_limit"] = 0.75 if s.swiglu_limit else None
    experts = replace(usual, k={"one": 1, "several": 2, "all": 4}[s.k], activation=s.activation_type, options=options)
    experts = replace(experts, fusion=s.swiglu_fusion, normalise=s.normalize_routing_weights)
    experts = replace(experts, biases=(s.fc1_experts_bias, s.fc2_experts_bias))
    if not usual.bits:
        return experts
    experts = replace(experts, bits=(s.expert_weight_bits,) * 2, block_size=16 if s.block_size else None)
    experts = replace(experts, zero_points=(s.fc1_zero_points, s.fc2_zero_points), router_weights=s.router_weights)
    return replace(experts, options=options | {"accuracy_level": s.accuracy_level or None})


def large_cases(t: Target) -> Iterator[Draft]:
    sizes = [(1, 256, 128, 8, 2), (67, 128, 192, 4, 2), (33, 64, 64, 65, 4), (4099, 32, 32, 3, 2), (5, 1056, 64, 4, 1)]
    for number, (tokens, hidden, inner, count, k) in enumerate(sizes):
        experts = Experts(hidden, inner, count, k, ACTIVATIONS[t.is_lead], options=_AS_IN_GPT_OSS if t.is_lead else {})
        name = f"{shapes_label((tokens, hidden, inner))}_top_{k}_of_{count}"
        if t.op == "MoE":
            yield experts.draft(name, t.dtype, (1, tokens))
            continue
        for bits, block in ((4, 32), ((4, None), (8, 32), (8, None))[number % 3]):
            # On dense data, the allowance for rounded activations would excuse almost any answer as imprecise.
            quantised = replace(experts, bits=(bits, bits), block_size=block, is_sparse=bool(block))
            yield quantised.draft(f"{name}_bits_{bits}{'_in_blocks' * bool(block)}", t.dtype, (1, tokens))


@for_ranks(2, 3)
def drawing(d: Draw) -> Draft:
    is_quantised = d.target.op == "QMoE"
    hidden = d.shape[-1] if d.given else d.pick(16, 32) if is_quantised else d.size()
    d.require(hidden and (hidden % 4 == 0 or not is_quantised))
    count = d.between(1, 5)
    experts = Experts(hidden, d.pick(4, 16, 32), count, d.between(1, count), d.pick(*ACTIVATIONS))
    experts = replace(experts, biases=(d.chance(0.5), d.chance(0.5)), normalise=is_quantised or d.chance(0.5))
    if is_quantised:
        block = d.pick(None, 16) if hidden % 16 == experts.inner % 16 == 0 else None
        experts = replace(experts, bits=(d.pick(*WIDTHS),) * 2, block_size=block, zero_points=(d.chance(0.3),) * 2)
    return experts.draft("", d.dtype, d.shape[:-1], x=d.x if d.given else None)


def _how_many(sample: Any) -> str:
    count = sample.value("k")
    return "one" if count == 1 else "all" if count == sample.shape(1)[-1] else "several"


def _is_gated(activation_type: str) -> bool:
    return activation_type == "swiglu"


FACTORS: list[Part] = [
    ranks(2, 3),
    Factor("k", ("several", "one", "all"), _how_many),
    one_of("activation_type", *ACTIVATIONS),
    one_of("swiglu_fusion", 0, 1, 2),
    flag("normalize_routing_weights"),
    whether("activation_alpha", lambda sample: sample.value("activation_alpha") != 1).only_acts_if(_is_gated),
    flag("activation_beta").only_acts_if(_is_gated),
    flag("swiglu_limit").only_acts_if(_is_gated),
    forbid(
        "only swiglu has two halves",
        lambda swiglu_fusion, activation_type: swiglu_fusion and not _is_gated(activation_type),
    ),
    unpaired("swiglu_fusion 0 asks for them", "fc3_experts_weights", "fc3_experts_bias"),
    unpaired("only CUDA has them", "use_sparse_mixer", "swiglu_limit_after_activation"),
]

QUANTISED_FACTORS: list[Part] = [
    FACTORS,
    one_of("expert_weight_bits", *WIDTHS),
    flag("block_size"),
    classes("accuracy_level", (0, IN_BYTES), lambda level: level if level == IN_BYTES else 0),
    unpaired("integer weights need them", "fc1_scales", "fc2_scales", "fc3_scales", "fc3_zero_points"),
    unpaired("a few cases mix widths", *(f"fc{number}_expert_weight_bits" for number in (1, 2, 3))),
    unpaired("other layouts are one provider's own", "weights_prepacked"),
    unpaired(
        "weights in small floats are left out",
        "quant_type",
        *(f"fc{number}_{kind}_scale" for number in (1, 2) for kind in ("global", "act", "act_block")),
    ),
]
