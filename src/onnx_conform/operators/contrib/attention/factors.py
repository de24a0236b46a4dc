"""What can vary in the attention operators' nodes."""

import numpy as np

from onnx_conform.operators.factors import Factor, Part, flag, forbid, presence, ranks, unpaired, whether
from onnx_conform.operators.sample import Sample

BIAS_FORMS = ("absent", "whole", "for_all_heads", "for_all_entries", "for_all")


def _bias_form(sample: Sample) -> str:
    if not sample.has("attention_bias"):
        return "absent"
    entries, heads = sample.shape("attention_bias")[:2]
    return BIAS_FORMS[1 + (heads < sample.value("num_heads")) + 2 * (entries < sample.shape()[0])]


_BIAS = Factor("attention_bias", BIAS_FORMS, _bias_form)


def _present(*names: str) -> Factor:
    return whether("present", lambda sample: 1 in sample.outputs, *names)


def _head_groups(sample: Sample) -> str:
    heads, key_heads = sample.value("num_heads"), sample.value("kv_num_heads")
    return "equal" if heads == key_heads else "one_shared" if key_heads == 1 else "grouped"


def _step(sample: Sample) -> str:
    total, length = np.array(sample.numbers("seqlens_k")) + 1, sample.shape()[1]
    if np.all(total <= (sample.numbers("query_seqlens") or length)):
        return "prompt"
    return "token" if length == 1 else "continued"


def _cache(sample: Sample) -> str:
    if sample.value("sliding_window_cache"):
        return "windowed"
    if not sample.has("past_key"):
        return "absent"
    return "shared" if sample.shape("past_key")[2] >= sample.numbers("total_sequence_length")[0] else "growing"


def _rotary(sample: Sample) -> str:
    return (
        "absent" if not sample.value("do_rotary") else "interleaved" if sample.value("rotary_interleaved") else "halves"
    )


def _is_partial(sample: Sample) -> bool:
    heads = sample.value("num_heads") + 2 * sample.value("kv_num_heads") * (not sample.has("key"))
    return bool(sample.value("do_rotary")) and 2 * sample.shape("cos_cache")[1] * heads < sample.shape()[2]


def _sink(sample: Sample) -> str:
    return "by_head" if sample.has("head_sink") else "smooth" if sample.value("smooth_softmax") == 1 else "absent"


def _norm(sample: Sample) -> str:
    return "absent" if not sample.has("q_norm_weight") else "two_epsilons" if sample.has("q_norm_epsilon") else "plain"


_NORM = "q_norm_weight", "k_norm_weight", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"
_QUANTISATION = "k_scale", "v_scale", "k_quant_type", "v_quant_type", "kv_cache_bit_width"

GROUP_QUERY_FACTORS: list[Part] = [
    ranks(3, 3),
    Factor("step", ("prompt", "continued", "token"), _step),
    Factor(
        "cache", ("absent", "growing", "shared", "windowed"), _cache, ("past_key", "past_value", "sliding_window_cache")
    ),
    Factor("heads", ("grouped", "equal", "one_shared"), _head_groups, ("num_heads", "kv_num_heads")),
    whether("uneven", lambda sample: len(set(sample.numbers("seqlens_k"))) > 1),
    whether("packed", lambda sample: not sample.has("key"), "key", "value"),
    Factor(
        "rotary",
        ("absent", "halves", "interleaved"),
        _rotary,
        ("do_rotary", "rotary_interleaved", "cos_cache", "sin_cache"),
    ),
    whether("partial", _is_partial),
    presence("position_ids").only_acts_if(lambda rotary: rotary != "absent"),
    whether("window", lambda sample: sample.value("local_window_size") > 0, "local_window_size"),
    whether("bidirectional", lambda sample: not sample.value("causal"), "causal"),
    _BIAS,
    Factor("sink", ("absent", "smooth", "by_head"), _sink, ("smooth_softmax", "head_sink")),
    Factor("norm", ("absent", "plain", "two_epsilons"), _norm, _NORM),
    Factor("bits", (0, 8, 4), lambda sample: sample.value("kv_cache_bit_width") or 0, _QUANTISATION),
    whether("per_channel", lambda sample: sample.value("k_quant_type") == "PER_CHANNEL"),
    Factor("qk_output", (0, 1, 2), lambda sample: sample.value("qk_output"), ("output_qk",)),
    whether("no_present", lambda sample: 1 not in sample.outputs, "present_key", "present_value"),
    forbid("earlier tokens are in a past", lambda step, cache: step != "prompt" and cache == "absent"),
    forbid("a windowed cache needs a window", lambda cache, window: cache == "windowed" and not window),
    forbid("a window needs causal", lambda window, bidirectional: window and bidirectional),
    forbid(
        "query_seqlens needs causal and a past",
        lambda query_seqlens, bidirectional, cache: query_seqlens and (bidirectional or cache == "absent"),
    ),
    forbid(
        "only a batch of one can continue a prompt without query_seqlens",
        lambda step, uneven, query_seqlens: step == "continued" and uneven and not query_seqlens,
    ),
    forbid(
        "a batch of one has no other entries to share a bias with",
        lambda step, query_seqlens, attention_bias: (
            step == "continued" and not query_seqlens and attention_bias in BIAS_FORMS[3:]
        ),
    ),
    forbid("only a rotation can be partial", lambda rotary, partial: partial and rotary == "absent"),
    forbid("the past gives a quantised cache its type", lambda bits, cache: bits and cache == "absent"),
    forbid("only a quantised cache has scales", lambda bits, per_channel: per_channel and not bits),
    forbid(
        "the text does not say which columns output_qk then has",
        lambda qk_output, cache: qk_output and cache == "windowed",
    ),
]


def _mask_form(name: str, *forms: str) -> Factor:
    def read(sample: Sample) -> str:
        shape, batch = sample.shape(name), sample.shape()[0]
        if len(shape) == 1:
            return {3 * batch + 2: "offsets", 2 * batch: "ends_and_starts", batch: "lengths"}[shape[0]]
        return {0: "absent", 2: "by_key", 3: "by_query"}[len(shape)]

    return Factor("mask", ("absent", "lengths", "by_key", "by_query", "offsets", *forms), read, (name,))


def _past(name: str, *covers: str) -> Factor:
    def read(sample: Sample) -> str:
        return "shared" if sample.has("past_sequence_length") else "growing" if sample.has(name) else "absent"

    return Factor("cache", ("absent", "growing", "shared"), read, (name, "past_sequence_length", *covers))


_ONE_TOKEN = whether("one_token", lambda sample: sample.shape()[1] == 1)
_FILTER = presence("mask_filter_value").only_acts_if(lambda mask: mask != "absent")


def _layout(sample: Sample) -> str:
    return {None: "packed_qkv", 3: "separate", 4: "cached", 5: "packed_kv"}[sample.rank("key")]


def _has_other_value_size(sample: Sample) -> bool:
    return sample.rank("value") == 3 and sample.shape("value")[2] != sample.shape()[2]


MULTI_HEAD_FACTORS: list[Part] = [
    Factor("layout", ("separate", "cached", "packed_kv", "packed_qkv"), _layout, ("rank", "key", "value")),
    _past("past_key", "past_value"),
    _ONE_TOKEN,
    _mask_form("key_padding_mask"),
    _FILTER,
    _BIAS,
    flag("unidirectional"),
    whether("value_size", _has_other_value_size),
    _present("present_key", "present_value"),
    unpaired("it only says where the heads lie", "num_heads"),
    forbid("a shared buffer is the present too", lambda cache, present: cache == "shared" and not present),
    forbid("a cached key is a past already", lambda layout, cache: layout == "cached" and cache != "absent"),
    forbid(
        "only a separate value without a past has a head size of its own",
        lambda value_size, layout, cache, present: (
            value_size and (layout != "separate" or cache != "absent" or present)
        ),
    ),
    forbid(
        "beams share a buffer, and advance by one token",
        lambda cache_indirection, cache, one_token: cache_indirection and (cache != "shared" or not one_token),
    ),
]

_ROTARY_LEFT_OUT = "the text does not give the angles"

ATTENTION_FACTORS: list[Part] = [
    ranks(3, 3),
    _past("past", "past_present_share_buffer", "present"),
    _ONE_TOKEN,
    _mask_form("mask_index", "ends_and_starts"),
    _FILTER,
    _BIAS,
    flag("unidirectional"),
    unpaired("it only says where the heads lie", "num_heads"),
    unpaired(_ROTARY_LEFT_OUT, "do_rotary", "rotary_embedding_dim"),
    whether("value_size", lambda sample: len(set(sample.numbers("qkv_hidden_sizes"))) > 1, "qkv_hidden_sizes"),
    forbid("with a past, Q, K and V have one size", lambda value_size, cache: value_size and cache != "absent"),
]


def _signedness(name: str) -> Factor:
    return whether(f"signed_{name}", lambda sample: (x := sample.tensor(name)) and x.dtype.kind == "int")


def _weight_zero_point(sample: Sample) -> str:
    return ("absent", "one", "by_column")[min(len(sample.numbers("weight_zero_point")), 2)]


Q_ATTENTION_FACTORS: list[Part] = [
    ranks(3, 3),
    _signedness("input"),
    _signedness("weight"),
    whether("scale_by_column", lambda sample: len(sample.numbers("weight_scale")) > 1),
    Factor("weight_zero_point", ("absent", "one", "by_column"), _weight_zero_point),
    whether("past", lambda sample: sample.has("past"), "present"),
    _ONE_TOKEN,
    _mask_form("mask_index", "ends_and_starts"),
    _FILTER,
    flag("unidirectional"),
    unpaired("it only says where the heads lie", "num_heads"),
    unpaired(_ROTARY_LEFT_OUT, "do_rotary"),
    unpaired("no input gives the length in use", "past_present_share_buffer"),
]
