"""The cases of GroupQueryAttention."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_conform.bounds import formats
from onnx_conform.operators.contrib.attention.factors import BIAS_FORMS
from onnx_conform.operators.contrib.attention.group_query_scene import GroupQueryScene
from onnx_conform.operators.contrib.attention.scenes import (
    Step,
    decoding,
    offsets,
    shuffled,
    step,
    strongest_lure,
    unusual_scale,
)
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import Draw, for_ranks
from onnx_conform.operators.inputs import values
from onnx_conform.operators.pairwise import covering
from onnx_conform.values.dtypes import BF16, I64

_PROMPT, _CONTINUED, _TOKEN = step(5), step(3, 4, batch=1), step(1, 6)
_UNEVEN_PROMPT, _UNEVEN_TOKEN = step(5, new=(3, 5, 1)), step(1, (2, 6, 4))
_STEPS = {"prompt": _PROMPT, "continued": _CONTINUED, "token": _TOKEN}
_POSITION_IDS = 9  # its position among the inputs


def _scene(t: Target, name: str, *steps: Step, cache: str = "growing", **options: Any) -> GroupQueryScene:
    return GroupQueryScene(t, name, steps, cache=cache, **options)


def _case(t: Target, name: str, *steps: Step, **options: Any) -> Draft:
    return _scene(t, name, *steps, **options).draft()


def _exact_scale(t: Target) -> float | None:
    """A scale for a head size whose default would round the scores of 16 bits."""
    return None if t.is_lead else 0.25


def _features(t: Target) -> dict[str, dict[str, Any]]:
    return {
        "plain": {},
        "packed": {"is_packed": True},
        "rotary": {"rotary": "halves"},
        "window": {"window": 3},
        "attention_bias": {"attention_bias": "whole"},
        "head_sink": {"sink": "by_head"},
        "softcap": {"softcap": 1.5},
        "scale": {"scale": unusual_scale(t)},
        "interleaved": {"rotary": "interleaved"},
        "partial_rotary": {"rotary": "halves", "size": 32, "rotary_size": 16, "scale": _exact_scale(t)},
        "position_ids": {"rotary": "halves", "has_position_ids": True},
        "smooth_softmax": {"sink": "smooth"},
        "bidirectional": {"is_causal": False},
        "qk_before_softmax": {"qk_output": 1},
        "qk_after_softmax": {"qk_output": 2},
        "8_bits": {"bits": 8},
        "4_bits_per_channel": {"bits": 4, "is_per_channel": True},
        **({} if t.dtype is BF16 else {"norm": {"norm": "plain", "rotary": "halves"}}),
    }


def _each_feature(t: Target) -> Iterator[Draft]:
    """Each feature comes alone, so that a backend which lacks one still meets the others.

    Kernels take other paths for a prompt and a token. A batch of one with a shared buffer is what most backends run.
    """
    for name, options in _features(t).items():
        yield _case(t, f"prompt_{name}", _PROMPT, **options)
        if t.dtype is not BF16:
            yield _case(t, f"uneven_token_{name}", _UNEVEN_TOKEN, **options)
        if t.is_lead:
            yield _case(t, f"decoding_shared_{name}", *decoding(step(4, batch=1), 1, 2, 1), cache="shared", **options)


def _decoding(t: Target) -> Iterator[Draft]:
    one, real = step(4, batch=1), {"rotary": "halves", "heads": 9, "key_heads": 3}
    yield _case(t, "decoding_growing", *decoding(one, 1, 1, 1), **real)
    yield _case(t, "decoding_shared", *decoding(one, 1, 1, 1), cache="shared", **real)
    if t.dtype is BF16:
        return
    for cache in ("growing", "shared"):
        steps = decoding(_UNEVEN_PROMPT, 1, 1, 1)
        yield _case(t, f"decoding_{cache}_uneven", *steps, cache=cache, rotary="halves", is_packed=True)
    windowed = {"cache": "windowed", "window": 3, "rotary": "halves"}
    yield _case(t, "decoding_windowed", *decoding(step(2, batch=1), 1, 1, 1, 1, 7, 1), **windowed)
    chunks = step(3, new=(3, 2)), step(3, (3, 2), (1, 3)), step(3, (4, 5), (0, 2)), step(1, (4, 7), (1, 0))
    yield _case(t, "decoding_padded_chunks", *chunks, cache="shared", is_counted=True, rotary="halves")
    if t.is_lead:
        yield _case(t, "decoding_from_one_token", *decoding(step(1), 1, 1), rotary="halves")
        yield _case(t, "decoding_two_prompts", *decoding(one, 1), *decoding(step(2, batch=1), 1), cache="shared")
        yield _case(t, "decoding_rolled_back", *decoding(one, 3), step(1, 5, batch=1), cache="shared", rotary="halves")
        yield _case(t, "decoding_windowed_without_slack", *decoding(step(5, batch=1), 1, 2, 1), **windowed, slack=0)
        yield _case(t, "decoding_windowed_uneven", *decoding(step(1, (2, 7, 4)), 1, 1, 1), **windowed)
        yield _case(t, "decoding_windowed_padded_chunks", *chunks, **windowed, is_counted=True)
        yield _case(t, "decoding_windowed_bias", *decoding(one, 3, 1, 1), **windowed, attention_bias="whole")
        yield _case(t, "decoding_growing_8_bits", *decoding(one, 1, 1), bits=8, is_per_channel=True)


def _hard_numbers(t: Target) -> Iterator[Draft]:
    lured: dict[str, Any] = {"lure": strongest_lure(t)}
    yield _case(t, "large_hidden_scores", step(5, batch=1), **lured)
    yield _case(t, "large_hidden_scores_window", step(3, 4, batch=1), window=2, **lured)
    for name, offset in offsets(t).items():
        yield _case(t, f"prompt_{name}", step(5, batch=1), offset=offset)
        if t.is_lead:
            yield _case(t, f"uneven_token_{name}_window", _UNEVEN_TOKEN, offset=offset, window=4)
    if t.dtype is BF16:
        return
    yield _case(t, "high_scores_softcap", _PROMPT, offset=64, softcap=8)
    yield _case(t, "saturated_softcap", _PROMPT, offset=1024, softcap=2)
    yield _case(t, "low_scores_smooth_softmax", _PROMPT, offset=-24, sink="smooth")
    yield _case(t, "extreme_head_sinks", _PROMPT, sink="by_head", sink_size=100)
    for name, value in {"infinity": -np.inf, "lowest": -formats.largest(t.dtype)}.items():
        yield _case(t, f"bias_of_{name}", _CONTINUED, attention_bias="for_all_heads", bias_hides=value)
    for bits in (8, 4):
        yield _case(t, f"{bits}_bits_rounding_and_saturation", _TOKEN, bits=bits, is_off_grid=True)


def _edges(t: Target) -> Iterator[Draft]:
    for name, each in _STEPS.items():
        yield _case(t, f"{name}_without_new_keys", each, has_new_keys=False, rotary="halves")
    yield _case(t, "token_without_new_keys_window", _UNEVEN_TOKEN, has_new_keys=False, cache="shared", window=3)
    yield _case(t, "cross_attention", _CONTINUED, has_new_keys=False, is_causal=False)
    yield _case(t, "uneven_prompt_rotary", _UNEVEN_PROMPT, rotary="halves")
    yield _case(t, "uneven_prompt_window", _UNEVEN_PROMPT, window=2, cache="absent")
    yield _case(t, "padded_prompt_of_one", step(5, new=(3,)), cache="shared")
    yield _case(t, "past_without_present", _TOKEN, has_present=False)
    yield _case(t, "as_many_heads_as_tokens", step(3), heads=3, key_heads=1, rotary="halves", cache="absent")
    yield _case(t, "entry_without_a_past", step(1, (0, 3)))
    yield _case(t, "fed_parameters", _TOKEN, rotary="halves", sink="by_head", are_parameters_fed=True)
    for window in (1, 5, 6, 7, 100):  # around the 6 tokens that come before the last query
        yield _case(t, f"window_{window}", step(2, 5, batch=1), window=window)
    for size in (24, 40, 6):
        yield _case(t, f"head_size_{size}", _CONTINUED, size=size)
    for form in BIAS_FORMS[2:]:
        yield _case(t, f"bias_{form}", _PROMPT, attention_bias=form, cache="shared")
    defaults = {"do_rotary": 0, "rotary_interleaved": 0, "local_window_size": -1, "softcap": 0, "smooth_softmax": 0}
    yield _scene(t, "stated_defaults", _TOKEN).draft(**defaults)
    yield _scene(t, "tables_without_do_rotary", _PROMPT, rotary="halves").draft(do_rotary=None)
    yield _scene(t, "head_sink_and_smooth_softmax", _PROMPT, sink="by_head").draft(smooth_softmax=1)
    yield _scene(t, "norm_default_epsilon", _PROMPT, norm="plain", shrink=2.0**-10).draft(qk_norm_epsilon=None)
    yield _scene(t, "norm_epsilon_for_k", _TOKEN, norm="plain").draft(k_norm_epsilon=3)
    yield _case(t, "negative_scale", _PROMPT, scale=-0.37)
    yield _scene(t, "scale_0", _PROMPT, scale=0).draft(special=True)
    yield _scene(t, "window_0", _PROMPT, window=0).draft(special=True)
    first_only = _scene(t, "prompt_uses_first_position_id", step(3), rotary="halves", has_position_ids=True).draft(
        special=True
    )
    first_only.data_sets = [(*first_only.data_sets[0][:_POSITION_IDS], values([[2, 0, 7], [4, 4, 1]]).of(I64))]
    yield first_only


def _paired(t: Target, s: Any) -> Draft:
    if s.step == "continued" and s.query_seqlens:
        taken = step(3, (4, 1, 6), (3, 2, 1)) if s.uneven else step(3, 4, (2, 2))
    elif s.uneven:
        taken = _UNEVEN_PROMPT if s.step == "prompt" else _UNEVEN_TOKEN
    else:
        taken = _STEPS[s.step]
    heads, key_heads = {"grouped": (4, 2), "equal": (2, 2), "one_shared": (3, 1)}[s.heads]
    return GroupQueryScene(
        t,
        s.name,
        [taken],
        heads=heads,
        key_heads=key_heads,
        size=32 if s.partial else 16,
        cache=s.cache,
        is_causal=not s.bidirectional,
        scale=unusual_scale(t) if s.scale else _exact_scale(t) if s.partial else None,
        attention_bias=s.attention_bias,
        is_packed=s.packed,
        is_counted=s.query_seqlens,
        rotary=s.rotary,
        rotary_size=16,
        has_position_ids=s.position_ids,
        window=3 if s.window else None,
        softcap=1.5 if s.softcap else None,
        sink=s.sink,
        norm=s.norm,
        bits=s.bits,
        is_per_channel=s.per_channel,
        qk_output=s.qk_output,
        has_present=not s.no_present,
    ).draft()


# What only a few backends have, or only recent releases.
_RARELY_RUN = (
    lambda qk_output: qk_output,
    lambda bits: bits,
    lambda cache, bidirectional, query_seqlens: cache == "windowed" or bidirectional or query_seqlens,
    lambda norm: norm != "absent",
    lambda no_present: no_present,
)


def cases(t: Target) -> Iterator[Draft]:
    yield shuffled(_case(t, "default", _PROMPT, cache="absent"), 3)
    yield _case(t, "head_size_8_sparse_keys", step(1, 2), size=8, is_sparse=True)
    yield _case(t, "continued", _CONTINUED)
    yield from _each_feature(t)
    yield from _decoding(t)
    yield from _hard_numbers(t)
    if t.is_lead:
        yield from _edges(t)
    if t.operator and t.dtype is not BF16:  # models for a GPU are in float16, and its kernels are their own
        yield from (_paired(t, s) for s in covering(t.operator.target(t.version), *_RARELY_RUN))


def large_cases(t: Target) -> Iterator[Draft]:
    """The heads are those of the models named, or a few groups of them."""

    def case(name: str, heads: int, key_heads: int, size: int, *steps: Step, **options: Any) -> Draft:
        return _case(t, name, *steps, heads=heads, key_heads=key_heads, size=size, is_long=True, **options)

    def alone(length: int, held: int = 0) -> Step:
        return step(length, held, batch=1)

    yield case("smollm_prompt_67", 9, 3, 64, alone(67), rotary="halves", is_packed=True)
    yield case("token_after_1030", 8, 1, 64, alone(1, 1030), cache="shared")
    if t.dtype is BF16:
        return
    yield case("llama_token_after_520", 8, 2, 128, alone(1, 520), rotary="halves")
    yield case("phi3_continued_33_after_230", 2, 2, 96, alone(33, 230), rotary="halves", cache="shared")
    yield case("mistral_prompt_131_window_64", 4, 1, 128, alone(131), window=64)
    yield case("uneven_token_after_300", 4, 1, 64, step(1, (300, 63, 128)), cache="shared", rotary="interleaved")
    yield case("token_after_2100_rotary", 2, 1, 32, alone(1, 2100), rotary="halves")
    if not t.is_lead:
        return
    yield case("llama_prompt_9_all_heads", 32, 8, 64, alone(9), rotary="halves")
    yield case("token_for_17_entries", 2, 1, 32, step(1, range(3, 88, 5)), rotary="halves")
    yield case("smollm_decoding_across_64", 9, 3, 64, *decoding(alone(62), 1, 1, 1), rotary="halves", cache="shared")
    yield case("phi2_prompt_65_partial_rotary", 2, 2, 80, alone(65), rotary="halves", rotary_size=32, is_packed=True)
    yield case("qwen_token_after_255", 14, 2, 64, alone(1, 255), rotary="halves", is_packed=True)
    yield case("gemma_continued_17_after_120_softcap", 2, 1, 256, alone(17, 120), softcap=10, window=100)
    yield case("gpt_oss_prompt_70_head_sink", 8, 1, 64, alone(70), sink="by_head", window=32, sink_size=3)
    yield case("gpt_oss_token_after_600_head_sink", 8, 1, 64, alone(1, 600), sink="by_head", sink_size=3)
    yield case("token_after_1100_window_513", 4, 1, 32, alone(1, 1100), window=513, cache="shared")
    yield case("token_after_8200", 4, 1, 16, alone(1, 8200))
    yield case("prompt_521", 1, 1, 32, alone(521), cache="absent")
    yield case("continued_16_after_2050", 2, 1, 32, alone(16, 2050))
    yield case("uneven_prompt_130", 2, 1, 64, step(130, new=(130, 37)), rotary="halves")
    yield case("continued_40_after_90_bias", 4, 2, 64, alone(40, 90), attention_bias="whole")
    yield case("uneven_token_after_270_bias", 4, 2, 64, step(1, (70, 270)), attention_bias="for_all_heads")
    yield case("bidirectional_prompt_70", 2, 1, 64, step(70, new=(33, 70)), is_causal=False)
    yield case("qwen3_prompt_35_norm", 4, 2, 128, alone(35), norm="plain", rotary="halves")
    yield case("token_after_520_8_bits", 4, 2, 64, alone(1, 520), bits=8, is_per_channel=True, cache="shared")
    yield case("continued_33_after_270_4_bits", 2, 1, 128, alone(33, 270), bits=4)
    yield case("windowed_chunks_of_70", 2, 1, 64, *decoding(alone(70), 70, 1), cache="windowed", window=64, slack=16)


@for_ranks(3, 3)
def drawing(d: Draw) -> Draft:
    batch, length, width = d.shape
    d.require(batch and length and (not d.given or width % 8 == 0))
    size = d.pick(8, 16, 16, 32)
    key_heads, group = d.pick((1, 1), (1, 2), (2, 1), (2, 2), (1, 3))
    if d.given:
        size, key_heads, group = 8, 1, width // 8
    held = [d.between(0, 9) for _ in range(batch)] if (length == 1 or batch == 1) and d.chance(0.7) else [0] * batch
    scene = GroupQueryScene(
        d.target,
        str(d.between(0, 2**32)),
        [step(length, held)],
        heads=key_heads * group,
        key_heads=key_heads,
        size=size,
        cache=d.pick("shared", "growing" if any(held) else "absent"),
        scale=d.pick(None, None, 1, 0.37),
        attention_bias=d.pick(*BIAS_FORMS) if d.chance(0.3) else "absent",
        is_packed=not d.given and d.chance(0.3),
        window=d.between(1, 6) if d.chance(0.3) else None,
        softcap=d.pick(None, None, None, 1.5),
        sink=d.pick("absent", "absent", "absent", "smooth", "by_head"),
        are_parameters_fed=d.chance(0.2),
    )
    if size % 16 == 0 and d.chance(0.6):
        rotary = d.pick("halves", "interleaved")
        scene = replace(scene, rotary=rotary, rotary_size=d.pick(16, size), has_position_ids=d.chance(0.2))
    if scene.cache != "absent" and d.chance(0.15):
        scene = replace(scene, bits=d.pick(4, 8), is_per_channel=d.chance(0.5))
    return scene.drawn_on(d)
