"""What can vary in a node of attention, recurrence or signals."""

from onnx_conform.operators.factors import (
    Described,
    Factor,
    Part,
    axis_place,
    classes,
    flags,
    forbid,
    one_of,
    presence,
    ranks,
    type_among,
    type_kind,
    whether,
)
from onnx_conform.operators.sample import Sighting
from onnx_conform.values import dtypes


def _heads(seen: Sighting) -> str:
    is_packed = seen.rank() == 3
    queries, keys = (
        (seen.value("q_num_heads"), seen.value("kv_num_heads")) if is_packed else (seen.shape(0)[1], seen.shape(1)[1])
    )
    return "equal" if queries == keys else "one_shared" if keys == 1 else "grouped"


def _mask(seen: Sighting) -> str:
    mask = seen.tensor("attn_mask")
    return "absent" if mask is None else "bool" if mask.dtype is dtypes.BOOL else "added"


def _window(name: str) -> Factor:
    return classes(
        name, ("unbounded", "zero", "positive"), lambda size: ("unbounded", "zero", "positive")[min(size, 1) + 1]
    )


_HEADS = Factor("heads", ("equal", "grouped", "one_shared"), _heads, ("q_num_heads", "kv_num_heads"))
_COMPLEX = whether("complex", lambda seen: seen.shape()[-1:] == (2,))
_RESULT_TYPE = type_kind("output_datatype", "float", "integer")
_WINDOW: list[Part] = [ranks(0, 0), flags("periodic"), _RESULT_TYPE]
_RECURRENT: list[Part] = [
    ranks(3, 3),
    one_of("direction", "forward", "reverse", "bidirectional"),
    flags("layout"),
    whether("activations", lambda seen: set(seen.numbers("activations")) - {"Sigmoid", "Tanh"}),
    forbid(
        "the usual activations take no parameter",
        lambda activations, activation_alpha, activation_beta: (
            not activations and (activation_alpha or activation_beta)
        ),
    ),
]
_SOME_OUTPUT = forbid("a node has an output", lambda Y, Y_h: not (Y or Y_h))

FACTORS: Described = {
    "Attention": [
        ranks(3, 4),
        _HEADS,
        Factor("attn_mask", ("absent", "bool", "added"), _mask),
        flags("is_causal"),
        _window("left_window_size"),
        _window("right_window_size"),
        one_of("qk_matmul_output_mode", 0, 1, 2, 3).only_acts_if(lambda qk_matmul_output: qk_matmul_output),
        type_among("softmax_precision", "absent", "f32", "f64", "f16", "bf16"),
        whether("past", lambda seen: seen.has("past_key"), "past_key", "past_value"),
        whether("present", lambda seen: 1 in seen.outputs, "present_key", "present_value"),
        forbid(
            "nonpad_kv_seqlen should not be used with a past or a present",
            lambda nonpad_kv_seqlen, past, present: nonpad_kv_seqlen and (past or present),
        ),
        forbid("the past and the present should be used together", lambda past, present: past and not present),
    ],
    "BlackmanWindow": _WINDOW,
    "DFT": [
        ranks(2),
        axis_place(spare=-1, may_be_absent=True),
        flags("inverse", "onesided"),
        _COMPLEX,
        forbid(
            "a one-sided transform takes a real signal, and its inverse a complex one",
            lambda onesided, inverse, complex: onesided and inverse != complex,
        ),
    ],
    "GRU": [_RECURRENT, flags("linear_before_reset"), _SOME_OUTPUT],
    "HammingWindow": _WINDOW,
    "HannWindow": _WINDOW,
    "LSTM": [
        _RECURRENT,
        flags("input_forget"),
        forbid("a node has an output", lambda Y, Y_h, Y_c: not (Y or Y_h or Y_c)),
    ],
    "LinearAttention": [
        ranks(3, 3),
        _HEADS,
        one_of("update_rule", "gated_delta", "linear", "gated", "delta"),
        forbid("just the gated rules take a decay", lambda update_rule, decay: decay != ("gated" in update_rule)),
        forbid("just the delta rules take a beta", lambda update_rule, beta: beta != ("delta" in update_rule)),
        forbid(
            "v_num_heads requires as many query heads as key heads",
            lambda v_num_heads, heads: v_num_heads and heads != "equal",
        ),
    ],
    "MelWeightMatrix": [ranks(0, 0), _RESULT_TYPE],
    "RNN": [_RECURRENT, _SOME_OUTPUT],
    "RotaryEmbedding": [
        ranks(3, 4),
        flags("interleaved"),
        presence("num_heads"),
        forbid("a 3-D input needs num_heads", lambda rank, num_heads: rank == 3 and not num_heads),
    ],
    "STFT": [
        ranks(3, 3),
        flags("onesided"),
        _COMPLEX,
        forbid("a complex signal has no one-sided transform", lambda onesided, complex: onesided and complex),
    ],
}
