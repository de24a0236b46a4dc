"""Faults and sound variants in attention, the recurrent operators and the decoders."""

from collections.abc import Callable
from typing import Any

import numpy as np

from faults.call import Call
from faults.common import both, remembers_input, sixteen_bits, tail_dropped, then, typed
from faults.declare import Condition, Kernel, fault, sound

RECURRENT = "RNN GRU LSTM"


def has(position: int) -> Condition:
    return lambda c: c.input(position) is not None


def sets(attribute: str) -> Condition:
    return lambda c: c[attribute]


def attributes(**changed: Any) -> Kernel:
    return lambda c: c.right(**changed)


def changing(position: int, change: Callable[[Any], Any]) -> tuple[Kernel, Condition]:
    def kernel(c: Call) -> Any:
        return c.with_input(position, np.asarray(change(c.inputs[position])).astype(c.inputs[position].dtype)).right()

    return kernel, has(position)


def without(position: int) -> tuple[Kernel, Condition]:
    return lambda c: c.with_input(position, None).right(), has(position)


def blocks(*order: int) -> Callable[[Any], Any]:
    return lambda x: np.concatenate([np.split(x, len(order), 1)[at] for at in order], 1)


def in_float32(c: Call) -> Any:
    results = c.right(*(x.astype(np.float32) if x is not None and x.dtype == c.x.dtype else x for x in c.inputs))
    return tuple(y.astype(c.x.dtype) for y in (results if isinstance(results, tuple) else [results]))


def last_row_as_state(c: Call) -> Any:
    y, _, *rest = c.right()
    return y, y[-1], *rest


def heads_tiled(c: Call) -> Any:
    k, v = (np.tile(x, (1, c.x.shape[1] // x.shape[1], 1, 1)) for x in c.inputs[1:3])
    return c.with_input(1, k).with_input(2, v).right()


def short_mask_keeps_the_rest(c: Call) -> Any:
    mask = c.inputs[3]
    rest = np.full((*mask.shape[:-1], c.y.shape[-2] - mask.shape[-1]), mask.dtype == bool, mask.dtype)
    return c.with_input(3, np.concatenate([mask, rest], -1)).right()


def causal_mask(diagonal: Callable[[int, int], int]) -> Kernel:
    def kernel(c: Call) -> Any:
        queries, keys = c.x.shape[-2], c.y.shape[-2] + (c.inputs[4].shape[2] if has(4)(c) else 0)
        return c.with_input(3, np.tri(queries, keys, diagonal(queries, keys)) > 0).right(is_causal=0)

    return kernel


def linear_in_own_type(c: Call) -> Any:
    states = np.add.accumulate(c.y * c.inputs[2], 1, c.x.dtype)
    return c.x * states, states[:, -1, None, None], states[..., None, None]


def is_plain(c: Call) -> bool:
    windows = c["left_window_size"], c["right_window_size"]
    return c.x.ndim == 4 and c.output_count == 1 and len(c.inputs) <= 4 and set(windows) <= {None, -1}


for op in RECURRENT.split():
    fault(f"seq-{op}-clip-ignored", op, attributes(clip=None), sets("clip"))
    fault(f"seq-{op}-lengths-ignored", op, *without(4))
    fault(f"seq-{op}-initial-h-ignored", op, *without(5))
    fault(f"seq-{op}-bfloat16-bias-ignored", op, without(3)[0], both(has(3), typed("bf16")))
    fault(f"seq-{op}-reverse-ignored", op, attributes(direction="forward"), lambda c: c["direction"] == "reverse")
    fault(f"seq-{op}-float64-in-float32", op, in_float32, typed("f64"))
    fault(f"seq-{op}-16-good-bits", op, then(sixteen_bits), typed("f32"))
fault("seq-backward-shares-weights", RECURRENT, *changing(2, lambda r: r[[0] * len(r)]))
fault("seq-longest-length-for-all", RECURRENT, *changing(4, lambda lengths: np.full_like(lengths, lengths.max())))
fault(
    "seq-state-is-last-row", RECURRENT, last_row_as_state, lambda c: c.output_count > 1 and c.x.size and not c["layout"]
)
fault("seq-alpha-ignored", RECURRENT, attributes(activation_alpha=None), sets("activation_alpha"))
fault(
    "seq-first-beta-for-all",
    RECURRENT,
    lambda c: c.right(activation_beta=c["activation_beta"][:1] * 6),
    sets("activation_beta"),
)
fault("seq-initial-h-remembered", RECURRENT, remembers_input(5), has(5))
fault("seq-gru-linear-before-reset-ignored", "GRU", attributes(linear_before_reset=0))
fault(
    "seq-gru-linear-before-reset-only-1",
    "GRU",
    attributes(linear_before_reset=0),
    lambda c: c["linear_before_reset"] > 1,
)
fault("seq-gru-biases-swapped", "GRU", *changing(3, blocks(1, 0)))
fault("seq-lstm-gates-in-ifoc-order", "LSTM", *changing(2, blocks(0, 2, 1, 3)))
fault("seq-lstm-peepholes-in-ifo-order", "LSTM", *changing(7, blocks(0, 2, 1)))
fault("seq-lstm-initial-c-ignored", "LSTM", *without(6))
fault("seq-attention-heads-tiled", "Attention", heads_tiled, is_plain)
fault("seq-attention-softcap-ignored", "Attention", attributes(softcap=0.0), sets("softcap"))
fault("seq-attention-scale-0-is-default", "Attention", attributes(scale=None), lambda c: c["scale"] == 0)
fault("seq-attention-nonpad-ignored", "Attention", *without(6))
fault("seq-attention-nonpad-of-first-sample", "Attention", *changing(6, lambda n: np.full_like(n, n[0])))
fault("seq-attention-right-window-ignored", "Attention", attributes(right_window_size=-1))
fault(
    "seq-attention-window-0-is-unbounded",
    "Attention",
    attributes(left_window_size=-1),
    lambda c: c["left_window_size"] == 0,
)
fault(
    "seq-attention-causal-ignores-past",
    "Attention",
    causal_mask(lambda q, k: 0),
    lambda c: c["is_causal"] and has(4)(c) and not has(3)(c),
)
fault(
    "seq-attention-causal-from-the-end",
    "Attention",
    causal_mask(lambda q, k: k - q),
    lambda c: c["is_causal"] and len(c.inputs) == 3,
)
fault("seq-attention-rank-3-mask-by-batch", "Attention", *changing(3, lambda m: m[:, None] if m.ndim == 3 else m))
fault("seq-attention-short-mask-keeps-the-rest", "Attention", short_mask_keeps_the_rest, both(is_plain, has(3)))
fault("seq-attention-hidden-row-is-nan", "Attention", then(lambda y: np.where(y == 0, np.nan, y)))
fault(
    "seq-attention-mode-0-is-capped",
    "Attention",
    attributes(qk_matmul_output_mode=1),
    lambda c: not c["qk_matmul_output_mode"],
)
fault("seq-attention-float64-in-float32", "Attention", in_float32, typed("f64"))
fault("seq-attention-16-good-bits", "Attention", then(sixteen_bits), typed("f32"))
fault("seq-linear-attention-past-ignored", "LinearAttention", *changing(3, np.zeros_like))
fault("seq-linear-attention-first-beta-for-all", "LinearAttention", *changing(5, lambda beta: beta[..., :1]))
fault("seq-linear-attention-decay-of-first-token", "LinearAttention", *changing(4, lambda g: g[:, [0] * g.shape[1]]))
fault(
    "seq-linear-attention-16-bit-state",
    "LinearAttention",
    linear_in_own_type,
    lambda c: c.version >= 29 and c.output_count == 3 and c["update_rule"] == "linear" and c.x.shape[2] == 1,
)
fault("seq-rotary-interleaved-ignored", "RotaryEmbedding", attributes(interleaved=0))
fault("seq-rotary-turns-backwards", "RotaryEmbedding", *changing(2, np.negative))
fault("seq-rotary-positions-of-first-sample", "RotaryEmbedding", *changing(3, lambda ids: ids[[0] * len(ids)]))
fault("seq-rotary-tail-dropped", "RotaryEmbedding", tail_dropped(16))
fault(
    "seq-packed-nibbles-interleaved",
    "DequantizePacked",
    then(lambda y: y.reshape(-1, 2, 16).swapaxes(1, 2).reshape(y.shape)),
)
fault("seq-packed-subnormal-scale-flushed", "DequantizePacked", then(lambda y: np.where(abs(y) < 2.0**-15, 0, y)))
fault("seq-packed-product-in-float16", "DequantizePacked", then(lambda y: y.astype(np.float16)))
fault("seq-image-bgr-ignored", "ImageDecoder", attributes(pixel_format="RGB"), lambda c: c["pixel_format"] == "BGR")
fault(
    "seq-image-bmp-always-bottom-up",
    "ImageDecoder",
    then(np.flipud),
    lambda c: c.x.size > 25 and c.x[0] == ord("B") and c.x[25] == 255,
)


def product(a: Any, b: Any) -> Any:
    """A matrix product that rounds each term and each partial sum to the operands' type."""
    return sum((a[..., at, None] * b[..., at, None, :] for at in range(1, a.shape[-1])), a[..., :1] * b[..., :1, :])


def native_attention(c: Call) -> Any:
    """It divides last, as flash attention does."""
    q, number = c.x, c.x.dtype.type
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in c.inputs[1:3])
    root = number(np.sqrt(np.float32(q.shape[3] ** -0.5 if c["scale"] is None else c["scale"])))
    scores = product(q * root, (k * root).swapaxes(2, 3))
    if c["softcap"]:
        scores = np.tanh(scores / number(c["softcap"])) * number(c["softcap"])
    if c["is_causal"]:
        scores = np.where(np.tri(scores.shape[2], scores.shape[3]) > 0, scores, number(-np.inf))
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (product(weights, v) / weights.sum(-1, keepdims=True)).astype(q.dtype)


def native_recurrence(c: Call) -> Any:
    (x, w, r), one = c.inputs[:3], c.x.dtype.type(1)
    zeros = np.zeros((1, x.shape[1], r.shape[2]), x.dtype)
    h, cell = (c.inputs[at][0] if has(at)(c) else zeros[0] for at in (5, 6))
    biases = np.split(c.inputs[3][0], 2) if has(3)(c) else (zeros[0, :1, :1],) * 2
    history = []
    for token in x:
        fed, carried = product(token, w[0].T) + biases[0], product(h, r[0].T) + biases[1]
        gates = np.split(one / (one + np.exp(-(fed + carried))), r.shape[1] // r.shape[2], 1)
        last = slice(-r.shape[2], None)
        if c.op == "GRU":
            candidate = np.tanh(fed[:, last] + gates[1] * carried[:, last])
            h = candidate + gates[0] * (h - candidate)
        elif c.op == "LSTM":
            cell = gates[2] * cell + gates[0] * np.tanh((fed + carried)[:, last])
            h = gates[1] * np.tanh(cell)
        else:
            h = np.tanh(fed + carried)
        history.append(h)
    return (np.stack(history)[:, None], h[None], cell[None])[: c.output_count]


def is_plain_recurrence(c: Call) -> bool:
    has_extras = has(4)(c) or has(7)(c) or c["clip"] or c["layout"] or c["input_forget"] or c["direction"] != "forward"
    is_usual = c["activations"] in (None, ["Tanh", "Tanh"]) if c.op == "RNN" else c["activations"] is None
    return c.x.size > 0 and is_usual and not has_extras and (c.op != "GRU" or c["linear_before_reset"] != 0)


sound(
    "seq-attention-in-own-type",
    "Attention",
    native_attention,
    lambda c: is_plain(c) and len(c.inputs) == 3 and c.x.size,
)
sound("seq-recurrence-in-own-type", RECURRENT, native_recurrence, is_plain_recurrence)
sound("seq-float16-in-float32", f"{RECURRENT} RotaryEmbedding", in_float32, typed("f16"))
