"""Wrong readings of attention, recurrences, signals, norms, quantisers and casts, which some data would not show."""

from collections.abc import Callable
from typing import Any

import numpy as np

from faults.call import Call
from faults.common import both, then, to, typed
from faults.declare import Condition, Kernel, fault
from faults.families.casts import CASTS, of
from faults.families.seq import RECURRENT, changing, has, sets

LINEAR = "QuantizeLinear DequantizeLinear"


def misread(name: str, ops: str, kernel: Kernel, *conditions: Condition) -> None:
    fault(f"misread-layer-{name}", ops, kernel, both(*conditions))


def other_default(attribute: str, default: float, wrong: float) -> tuple[Kernel, Condition]:
    return lambda c: c.right(**{attribute: wrong}), lambda c: np.isclose(c[attribute], default, atol=0)


def is_bidirectional(c: Call) -> bool:
    return c["direction"] == "bidirectional"


def forward_for_both(x: Any) -> Any:
    return x[[0] * len(x)]


def backward_without(attribute: str, default: Any) -> Kernel:
    def kernel(c: Call) -> Any:
        right, wrong = (y if isinstance(y, tuple) else (y,) for y in (c.right(), c.right(**{attribute: default})))
        return tuple(np.stack([a[..., 0, :, :], b[..., 1, :, :]], -3) for a, b in zip(right, wrong))

    return kernel


def cell_and_output_activations_swapped(c: Call) -> Any:
    names = c["activations"]
    return c.right(activations=[names[at + offset] for at in range(0, len(names), 3) for offset in (0, 2, 1)])


def groups_interleaved(c: Call) -> Any:
    order = np.arange(c.x.shape[1]).reshape(-1, c["num_groups"]).T.ravel()
    return c.right(c.x[:, order], c.y[order], c.inputs[2][order])[:, np.argsort(order)]


def output_from(position: int, **attributes: Any) -> Kernel:
    """One output is computed with other attributes."""
    return lambda c: (*c.right()[:position], c.right(**attributes)[position], *c.right()[position + 1 :])


def texts_changed(change: Callable[[str], str]) -> Kernel:
    return lambda c: of(c, np.array([change(text) for text in c.x.flat], object).reshape(c.x.shape))


def octal(text: str) -> str:
    return str(int(text, 8)) if text.startswith("0") and set(text) <= set("01234567") else text


def subnormals_with_a_hidden_bit(c: Call) -> Any:
    x = c.x.astype(np.float32)
    return np.where((x != 0) & (np.abs(x) < 2.0**-14), x / 2 + np.copysign(np.float32(2.0**-15), x), x)


misread(
    "attention-scale-from-value-size",
    "Attention",
    lambda c: c.right(scale=c.inputs[2].shape[3] ** -0.5),
    lambda c: c["scale"] is None and c.x.ndim == 4,
)
misread(
    "attention-windows-swapped",
    "Attention",
    lambda c: c.right(left_window_size=c["right_window_size"], right_window_size=c["left_window_size"]),
)
misread(
    "attention-softcap-lost-beside-precision", "Attention", lambda c: c.right(softcap=0.0), sets("softmax_precision")
)
misread(
    "attention-scores-ignore-window", "Attention", output_from(3, left_window_size=-1), lambda c: c.output_count == 4
)
misread("attention-bfloat16-scale-ignored", "Attention", lambda c: c.right(scale=None), typed("bf16"))
misread("backward-shares-bias", RECURRENT, *changing(3, forward_for_both))
misread("backward-shares-peepholes", "LSTM", *changing(7, forward_for_both))
misread("backward-ignores-clip", RECURRENT, backward_without("clip", None), is_bidirectional, lambda c: not c["layout"])
misread(
    "batchwise-state-not-transposed",
    RECURRENT,
    *changing(5, lambda h: h.reshape(h.shape[1], h.shape[0], h.shape[2]).swapaxes(0, 1)),
    sets("layout"),
)
misread("lstm-activations-swapped", "LSTM", cell_and_output_activations_swapped, sets("activations"))
misread(
    "clip-only-for-usual-activations",
    RECURRENT,
    lambda c: c.right(clip=None),
    lambda c: set(c["activations"] or ()) - {"Sigmoid", "Tanh"},
)
for op in ("GRU", "LSTM"):
    misread(f"{op}-bfloat16-5-percent-low", op, then(lambda y: y.astype(np.float32) * 0.95), typed("bf16"))
misread(
    "rotary-partial-and-packed-never-interleaves",
    "RotaryEmbedding",
    lambda c: c.right(interleaved=0),
    lambda c: c.x.ndim == 3 and c["rotary_embedding_dim"],
)
misread(
    "dft-keeps-the-old-default-axis",
    "DFT",
    lambda c: c.with_input(2, np.array(1)).right(),
    lambda c: c.version >= 20 and not has(2)(c) and not c["onesided"] and not has(1)(c),
)
misread("stft-window-reversed", "STFT", *changing(2, np.flip))
misread(
    "layer-norm-deviation-without-epsilon",
    "LayerNormalization",
    output_from(2, epsilon=0.0),
    lambda c: c.output_count == 3,
)
misread("batch-norm-default-momentum", "BatchNormalization", *other_default("momentum", 0.9, 0.99))
misread("group-norm-groups-interleaved", "GroupNormalization", groups_interleaved)
misread("lp-norm-default-axis", "LpNormalization", *other_default("axis", -1, 1), lambda c: c.x.ndim > 1)
misread("lrn-default-alpha", "LRN", *other_default("alpha", 1e-4, 2e-4))
misread(
    "mvn-unsorted-axes-cut",
    "MeanVarianceNormalization",
    lambda c: c.right(axes=c["axes"][:1]),
    lambda c: c["axes"] != sorted(c["axes"]),
)
misread(
    "blocks-share-a-zero-point", LINEAR, *changing(2, lambda zero: np.full_like(zero, zero.flat[0])), sets("block_size")
)
misread("per-axis-always-saturates", "QuantizeLinear", lambda c: c.right(saturate=1), lambda c: c.y.size > 1)
misread(
    "quantize-infinity-is-zero",
    "QuantizeLinear",
    *changing(0, lambda x: np.where(np.isinf(x), 0, x)),
    typed("f32"),
    lambda c: has(2)(c) and c.inputs[2].dtype.kind in "iu",
)
misread(
    "row-zero-points-along-columns",
    "MatMulInteger",
    lambda c: c.right(c.x.astype(np.int32) - c.inputs[2], c.y, None, c.input(3)),
    lambda c: has(2)(c) and c.inputs[2].shape == c.x.shape[-1:],
)
misread(
    "rows-and-columns-share-a-scale",
    "QLinearMatMul",
    *changing(1, lambda scale: np.full_like(scale, scale.flat[0])),
    lambda c: c.inputs[4].size > 1,
)
misread(
    "float4-overflow-is-zero", CASTS, lambda c: of(c, np.where(np.abs(c.x) > 7, 0, c.x)), typed("f32"), to("f4e2m1")
)
misread("float4-ties-away", CASTS, lambda c: of(c, c.x * np.float32(1 + 2**-22)), typed("f32"), to("f4e2m1"))
misread("float16-subnormals-have-a-hidden-bit", CASTS, subnormals_with_a_hidden_bit, typed("f16"), to("f32"))
misread("leading-zero-is-octal", CASTS, texts_changed(octal), typed("string"), to("i32 i64"))
misread(
    "exponent-has-two-digits",
    CASTS,
    texts_changed(lambda text: text[:-1] if text[-5:-3] in ("e-", "e+") else text),
    typed("string"),
    to("f64"),
)
misread(
    "nan-in-capitals-is-zero", CASTS, texts_changed(lambda text: text.replace("NAN", "0")), typed("string"), to("f32")
)
