"""The cases of MultiHeadAttention."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from onnx_conform.operators.contrib.attention.factors import BIAS_FORMS
from onnx_conform.operators.contrib.attention.padded_scene import (
    CONTINUED,
    MASK_FORMS,
    PROMPT,
    TOKEN,
    PaddedScene,
    biased_cases,
    drawn_options,
    large_score_cases,
    masked_cases,
    paired_options,
)
from onnx_conform.operators.contrib.attention.scenes import Step, at_positions, decoding, int32, shuffled, step
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.inputs import Input, values
from onnx_conform.operators.pairwise import covering
from onnx_conform.operators.temporal.attention import join_heads
from onnx_conform.support.caching import cached_property
from onnx_conform.values.tensors import Array

_MASK_FORMS = MASK_FORMS[:4]


@dataclass
class MultiHeadScene(PaddedScene):
    """`layout` is a level of that factor. A step whose `new` is not its length is cross attention."""

    layout: str = "separate"
    has_bias: bool = False
    is_bias_fed: bool = False
    has_present: bool | None = None  # by default, if it has a past
    has_qk: bool = False
    beams: int = 0

    def options(self) -> dict[str, Any]:
        has_present = self.cache != "absent" if self.has_present is None else self.has_present
        options = super().options() | {"outputs": (True, has_present, has_present, self.has_qk)}
        return options | {"special": options["special"] or self.has_qk}

    @cached_property
    def _biases(self) -> list[Array]:
        """The biases of Q, K and V. A cached key and value have theirs already."""
        sizes = self.size, self.size, self.value_size or self.size
        gets_one = [self.has_bias, *[self.has_bias and self.layout != "cached"] * 2]
        return [self.ordinary(self.heads, 1, size) * gets for size, gets in zip(sizes, gets_one)]

    def inputs(self, step: Step) -> dict[str, Input | None]:
        mask, visible = self.masking(step)
        positions = step.held + np.arange(step.new.max())
        parts = self.queries(visible), at_positions(self.k, positions), at_positions(self.v, positions)
        bias = values(np.concatenate([each.ravel() for each in self._biases])).constant(not self.is_bias_fed)
        given: dict[str, Input | None] = {
            **dict(zip(("query", "key", "value"), self._laid_out(*(x - own for x, own in zip(parts, self._biases))))),
            "bias": bias if self.has_bias else None,
            "key_padding_mask": mask,
            "attention_bias": self.bias_for(step.length, visible.shape[2]),
        }
        if self.cache != "absent":
            pasts = {"past_key": self.past(self.k, step), "past_value": self.past(self.v, step)}
            given |= {name: self.as_past(values(x), x.shape) for name, x in pasts.items()}
        if self.cache == "shared":
            given["past_sequence_length"] = int32(step.held[0])
        if self.beams:
            shape = (self.batch // self.beams, self.beams, self.capacity)
            given["cache_indirection"] = int32(self.random.randint(0, self.beams, shape))
        return given

    def _laid_out(self, q: Array, k: Array, v: Array) -> list[Input]:
        if self.layout == "packed_qkv":
            return [values(np.stack([q, k, v], 3).swapaxes(1, 2))]
        if self.layout == "packed_kv":
            return [values(join_heads(q)), values(np.stack([k, v], 3).swapaxes(1, 2))]
        return [values(join_heads(q)), *(values(x if self.layout == "cached" else join_heads(x)) for x in (k, v))]


def _scene(t: Target, name: str, *steps: Step, **options: Any) -> MultiHeadScene:
    return MultiHeadScene(t, name, steps, **options)


def _cross(queries: int, keys: int, batch: int = 2) -> Step:
    return step(queries, new=[keys] * batch)


def _paired(t: Target, s: Any) -> Draft:
    taken, options = paired_options(t, s, s.cache)
    if s.cache == "absent" and s.layout != "packed_qkv" and not s.unidirectional:
        taken = _cross(taken.length, 6)
    return _scene(
        t,
        s.name,
        taken,
        **options,
        layout=s.layout,
        attention_bias=s.attention_bias,
        value_size=8 if s.value_size else None,
        has_bias=s.bias,
        has_present=s.present,
        has_qk=s.qk,
        beams=2 * s.cache_indirection,
    ).draft()


_RARELY_RUN = (
    lambda qk: qk,
    lambda cache: cache == "shared",
    lambda cache_indirection: cache_indirection,
    lambda layout: layout.startswith("packed"),
    lambda cache, present: cache != "absent" and not present,
)


def cases(t: Target) -> Iterator[Draft]:
    make = partial(_scene, t)
    yield shuffled(make("default", PROMPT).draft(), 3)
    yield make("bias", CONTINUED, has_bias=True, cache="growing").draft()
    yield make("cross_attention", _cross(3, 6)).draft()
    yield make("present_without_past", PROMPT, has_present=True, has_bias=True).draft()
    yield make("qk", CONTINUED, has_qk=True, cache="growing").draft()
    for layout in ("cached", "packed_kv", "packed_qkv"):
        yield make(layout, PROMPT if layout == "packed_qkv" else _cross(3, 6), layout=layout).draft()
    yield from masked_cases(t, make, _MASK_FORMS)
    yield from biased_cases(t, make)
    yield from large_score_cases(t, make, _MASK_FORMS)
    if t.is_lead:
        yield make("fed_bias", TOKEN, has_bias=True, is_bias_fed=True, cache="growing").draft()
        yield make("more_queries_than_keys", _cross(5, 2), has_bias=True, value_size=24).draft()
        yield make("cached_with_bias_for_one_query", _cross(1, 6), layout="cached", has_bias=True).draft()
        yield make("unidirectional_cross_attention", _cross(3, 6), is_causal=True).draft(special=True)
        yield make("decoding_beams", *decoding(step(1, 3, batch=6), 1, 1), cache="shared", beams=3).draft()
        for form in _MASK_FORMS[:3]:
            yield make(f"beams_mask_{form}", TOKEN, cache="shared", beams=2, mask=form).draft()
        for form in BIAS_FORMS[3:]:
            yield make(f"beams_attention_bias_{form}", TOKEN, cache="shared", beams=2, attention_bias=form).draft()
        yield make("beams_bias_and_scale", TOKEN, cache="shared", beams=2, has_bias=True, scale=0.37).draft()
        yield make("past_without_present", TOKEN, cache="growing", has_present=False).draft()
        yield make("reshaped", PROMPT, _cross(2, 4), _cross(1, 7), mask="by_key").draft()
    yield from (_paired(t, s) for s in covering(t, *_RARELY_RUN))


def large_cases(t: Target) -> Iterator[Draft]:
    def case(name: str, heads: int, size: int, *steps: Step, **options: Any) -> Draft:
        return _scene(t, name, *steps, heads=heads, size=size, is_long=True, **options).draft()

    yield case("encoder_131", 3, 64, step(131, batch=1), has_bias=True)
    yield case("token_after_520", 4, 64, step(1, 520, batch=1), cache="growing", is_causal=True)
    yield case("cross_65_by_77", 4, 40, _cross(65, 77, 1))
    if t.is_lead:
        yield case("cross_19_by_1500_cached", 1, 64, _cross(19, 1500, 1), layout="cached")
        yield case("cross_300_by_521", 1, 32, _cross(300, 521, 1))
        yield case("padded_encoder_70", 2, 80, step(70), mask="lengths")
        yield case("encoder_67_bias_and_mask", 2, 64, step(67), mask="by_key", attention_bias="for_all_heads")
        yield case("encoder_65_attention_bias", 3, 64, step(65), attention_bias="for_all_entries")
        yield case("prompt_131", 2, 96, step(131, batch=1), is_causal=True, has_present=True)
        yield case("continued_33_after_230", 2, 128, step(33, 230, batch=1), is_causal=True, cache="growing")


@for_ranks(3, 3)
def drawing(d: Draw) -> Draft:
    taken, options = drawn_options(d, _MASK_FORMS)
    width = d.shape[2] * (1 if d.given else d.pick(1, 4))
    heads = d.pick(*(count for count in (1, 2, 3, 4) if width % count == 0))
    if options["cache"] == "absent" and not options["is_causal"]:
        taken = _cross(taken.length, d.size(), d.shape[0])
        options |= d.pick({}, {"layout": "cached"}, {"value_size": d.size()})
    name = str(d.between(0, 2**32))
    return _scene(d.target, name, taken, heads=heads, size=width // heads, has_bias=d.chance(0.4), **options).drawn_on(
        d
    )
