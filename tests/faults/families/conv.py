"""Faults and sound variants in convolutions, pools and their inverses."""

from typing import Any

import numpy as np

from faults.call import Call
from faults.common import computed_in, remembers_input, rounded_through, then, typed
from faults.declare import fault, sound
from onnx_conform.operators.windows.convolutions import transposed_windows
from onnx_conform.operators.windows.pools import pooling_windows
from onnx_conform.operators.windows.sliding_windows import sliding, trial_node

SLIDING = "Conv ConvTranspose ConvInteger QLinearConv MaxPool AveragePool LpPool"
OTHER_SAME = {"SAME_UPPER": "SAME_LOWER", "SAME_LOWER": "SAME_UPPER"}


def changed(c: Call, position: int, change: Any) -> Any:
    return c.with_input(position, np.asarray(change(c.inputs[position]))).right()


def has(position: int) -> Any:
    return lambda c: c.input(position) is not None


def swapped_pads(c: Call) -> Any:
    return c.right(pads=np.roll(c["pads"], len(c["pads"]) // 2).tolist())


def last_channels_dropped(c: Call) -> Any:
    x = c.x.copy()
    x[:, x.shape[1] // 8 * 8 :] = 0
    return c.with_input(0, x).right()


def padded_with_zeros(c: Call) -> Any:
    widths = [(0, 0), (0, 0), *np.reshape(c["pads"], (2, -1)).T]
    return c.with_input(0, np.pad(c.x, widths)).right(pads=None)


def plane_indices(c: Call) -> Any:
    y, indices = c.right()
    return y, indices % c.x[0, 0].size


def axes_swapped(offset: Any) -> Any:
    return offset.reshape(len(offset), -1, 2, *offset.shape[2:])[:, :, ::-1].reshape(offset.shape)


for op in SLIDING.split():
    fault(
        f"{op}-same-sides-swapped",
        op,
        lambda c: c.right(auto_pad=OTHER_SAME[c["auto_pad"]]),
        lambda c: c["auto_pad"] in OTHER_SAME,
    )
for op in (*SLIDING.split(), "DeformConv", "Col2Im"):
    fault(f"{op}-pads-swapped", op, swapped_pads, lambda c: c["pads"])
for op in ("Conv", "ConvTranspose", "DeformConv"):
    fault(f"{op}-kernel-flipped", op, lambda c: changed(c, 1, lambda w: w[..., ::-1]))
    fault(f"{op}-channel-tail-dropped", op, last_channels_dropped, lambda c: c.x.shape[1] > 8)
for op in (
    "Conv",
    "ConvTranspose",
    "DeformConv",
    "AveragePool",
    "LpPool",
    "GlobalAveragePool",
    "GlobalLpPool",
    "Col2Im",
):
    fault(f"{op}-float64-in-float32", op, computed_in("float32"), typed("f64"))
    fault(f"{op}-float32-through-float16", op, rounded_through("float16"), typed("f32"))
for op in ("MaxPool", "AveragePool", "LpPool"):
    fault(f"{op}-ceil-mode-ignored", op, lambda c: c.right(ceil_mode=0), lambda c: c["ceil_mode"])
    fault(
        f"{op}-stride-defaults-to-kernel", op, lambda c: c.right(strides=c["kernel_shape"]), lambda c: not c["strides"]
    )
for op in ("LpPool", "GlobalLpPool"):
    fault(f"{op}-p-ignored", op, lambda c: c.right(p=2), lambda c: c["p"] > 2)
for op in ("Conv", "ConvTranspose", "ConvInteger", "CausalConvWithState"):
    fault(f"{op}-weights-cached", op, remembers_input(1))
fault("Conv-depthwise-bias-dropped", "Conv", lambda c: c.right(c.x, c.y), lambda c: c["group"] == c.x.shape[1] > 1)
fault("Conv-same-ignores-dilation", "Conv", lambda c: c.right(dilations=None), lambda c: c["auto_pad"] in OTHER_SAME)
fault(
    "ConvTranspose-output-padding-ignored-with-shape",
    "ConvTranspose",
    lambda c: c.right(output_padding=None),
    lambda c: c["output_shape"],
)
fault("ConvInteger-pads-with-raw-zero", "ConvInteger", padded_with_zeros, lambda c: c["pads"])
fault("ConvInteger-first-zero-point-for-all", "ConvInteger", lambda c: changed(c, 3, lambda z: z.flat[0]), has(3))
fault("ConvInteger-float32-accumulator", "ConvInteger", then(lambda y: y.astype(np.float32).astype(np.int32)))
fault("QLinearConv-pads-with-raw-zero", "QLinearConv", padded_with_zeros, lambda c: c["pads"])
fault("QLinearConv-first-scale-for-all", "QLinearConv", lambda c: changed(c, 4, lambda scale: scale.flat[0]))
fault(
    "QLinearConv-scale-in-bfloat16",
    "QLinearConv",
    lambda c: changed(c, 6, lambda s: (s.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)),
)
fault(
    "QLinearConv-bias-in-16-bits",
    "QLinearConv",
    lambda c: changed(c, 8, lambda b: b.astype(np.int16).astype(np.int32)),
    has(8),
)
fault("QLinearConv-saturates-at-minus-127", "QLinearConv", then(lambda y: np.maximum(y, -127)), typed("i8", 7))
fault(
    "DeformConv-offsets-x-first",
    "DeformConv",
    lambda c: changed(c, 2, axes_swapped),
    lambda c: c.x.ndim == 4 and c.x.size,
)
fault("DeformConv-nearest-sample", "DeformConv", lambda c: changed(c, 2, np.rint))
fault("DeformConv-mask-needs-bias", "DeformConv", lambda c: c.right(*c.inputs[:3]), lambda c: c.input(3) is None)
fault("CausalConv-state-ignored", "CausalConvWithState", lambda c: c.right(*c.inputs[:3]))
fault(
    "CausalConv-swish-unknown",
    "CausalConvWithState",
    lambda c: c.right(activation="none"),
    lambda c: c["activation"] == "swish",
)
fault("CausalConv-short-input-loses-state", "CausalConvWithState", lambda c: (c.right()[0], c.right(*c.inputs[:3])[1]))
fault("MaxPool-pads-with-zero", "MaxPool", padded_with_zeros, lambda c: c["pads"] and c.output_count == 1)
fault("MaxPool-indices-within-plane", "MaxPool", plane_indices, lambda c: c.output_count == 2)
fault("MaxPool-storage-order-ignored", "MaxPool", lambda c: c.right(storage_order=0), lambda c: c["storage_order"])
fault(
    "MaxPool-keeps-window-in-padding",
    "MaxPool",
    padded_with_zeros,
    lambda c: c["ceil_mode"] and c["pads"] and c["kernel_shape"] == [2],
)
fault("GlobalMaxPool-starts-at-zero", "GlobalMaxPool", then(lambda y: np.maximum(y, y.dtype.type(0))))
fault("AveragePool-always-counts-padding", "AveragePool", lambda c: c.right(count_include_pad=1))
fault(
    "AveragePool-same-never-counts-padding",
    "AveragePool",
    lambda c: c.right(count_include_pad=0),
    lambda c: c["auto_pad"] in OTHER_SAME,
)
fault("GlobalAveragePool-tail-dropped", "GlobalAveragePool", lambda c: c.right(c.x[..., :64]))
fault("MaxUnpool-output-shape-ignored", "MaxUnpool", lambda c: c.right(c.x, c.y), has(2))
fault("MaxUnpool-negatives-lost", "MaxUnpool", then(lambda y: np.maximum(y, y.dtype.type(0))))
fault("Col2Im-blocks-reversed", "Col2Im", lambda c: changed(c, 0, lambda x: x[..., ::-1]))


def node_of(c: Call) -> Any:
    return trial_node(c.op, c.version, c.attributes)


def running_sum(terms: Any) -> Any:
    """Along axis 2, backwards, rounding at each step."""
    return sum((terms[:, :, at] for at in reversed(range(terms.shape[2]))), terms.dtype.type(0))


def native_conv(c: Call, x: Any, w: Any) -> Any:
    windows = sliding(node_of(c), x.shape[2:], w.shape[2:])
    columns = windows.gather(x).reshape(len(x), c["group"], w[0].size, *windows.shape)
    products = np.repeat(columns, len(w) // c["group"], 1) * w.reshape(len(w), -1, *[1] * (x.ndim - 2))
    return running_sum(products) if products.size else products.sum(2)


def with_bias(y: Any, bias: Any) -> Any:
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


def native_transpose(c: Call) -> Any:
    windows = transposed_windows(node_of(c), c.x.shape[2:], c.y.shape[2:])
    filters = c.y.reshape(*c.y.shape[:2], windows.taps, *[1] * (c.x.ndim - 2))
    images = [windows.scatter(c.x[:, at, None, None] * filters[at]) for at in range(len(filters))]
    return with_bias(running_sum(np.stack(images, 2)), c.input(2))


def dequantised_conv(c: Call) -> Any:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = c.inputs[:8]
    per_filter = (-1, *[1] * (w.ndim - 1))
    weights = (w.astype(np.float32) - w_zero.reshape(per_filter)) * w_scale.reshape(per_filter)
    bias = None if c.input(8) is None else c.input(8).astype(np.float32) * (x_scale * w_scale)
    y = with_bias(native_conv(c, (x.astype(np.float32) - x_zero) * x_scale, weights), bias)
    limits = np.iinfo(y_zero.dtype)
    return np.clip(np.floor(y / y_scale + y_zero + 0.5), limits.min, limits.max).astype(y_zero.dtype)


def native_average(c: Call) -> Any:
    windows = pooling_windows(node_of(c), c.x.shape[2:])
    count = windows.taps if c["count_include_pad"] else (windows.sources >= 0).sum(0)
    return running_sum(windows.gather(c.x)) * np.asarray(1 / count).astype(c.x.dtype)


def native_norm(c: Call) -> Any:
    taps, native = pooling_windows(node_of(c), c.x.shape[2:]).gather(c.x), c.x.dtype.type
    return running_sum(np.abs(taps) ** native(c["p"])) ** native(1 / c["p"])


def native_causal(c: Call) -> Any:
    z, state = c.right(activation="none")
    return z / (z.dtype.type(1) + np.exp(-z)), state


sound("Conv-native-backwards", "Conv", lambda c: with_bias(native_conv(c, c.x, c.y), c.input(2)))
sound("ConvTranspose-native-by-channel", "ConvTranspose", native_transpose, lambda c: c["group"] == 1)
sound("QLinearConv-dequantised-half-up", "QLinearConv", dequantised_conv)
sound("AveragePool-native-reciprocal", "AveragePool", native_average)
sound("LpPool-native-powers", "LpPool", native_norm)
sound("CausalConv-native-silu", "CausalConvWithState", native_causal, lambda c: c["activation"] != "none")
sound("DeformConv-in-float32", "DeformConv", computed_in("float32"), typed("f16 bf16"))
