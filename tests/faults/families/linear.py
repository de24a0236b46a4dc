"""Faults and sound variants in matrix products, quantisation and normalisation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from faults.call import Call
from faults.common import FLOAT, both, on_first, remembers_input, rounded_through, tail_dropped, then, typed
from faults.declare import Condition, Kernel, fault, sound

QUANTIZE, DEQUANTIZE, BATCH = "QuantizeLinear", "DequantizeLinear", "BatchNormalization"
CENTRED = "InstanceNormalization LayerNormalization GroupNormalization"


def given(position: int) -> Condition:
    return lambda c: c.input(position) is not None


def with_changed(position: int, change: Callable[[Any], Any]) -> Kernel:
    return lambda c: c.with_input(position, np.asarray(change(c.inputs[position]))).right()


def gemm_in_type(c: Call, scales_first: bool) -> Any:
    a = c.x.swapaxes(-1, -2) if c["transA"] and c.x.ndim > 1 else c.x
    b, alpha, beta = c.y.T if c["transB"] else c.y, a.dtype.type(c["alpha"]), a.dtype.type(c["beta"])
    y = np.zeros((*a.shape[:-1], b.shape[1]), a.dtype)
    for k in reversed(range(len(b))):
        y += a[..., k, None] * (b[k] * alpha if scales_first else b[k])
    y = y if scales_first else y * alpha
    return y + c.inputs[2] * beta if c.input(2) is not None and beta else y


def pairs_saturate(c: Call) -> Any:
    products = c.x.astype(np.int32)[:, :, None] * c.y.astype(np.int32)
    pairs = np.add.reduceat(products, np.arange(0, len(c.y), 2), axis=1)
    return pairs.clip(-32768, 32767).sum(axis=1, dtype=np.int32)


def per_tensor_to_bytes(c: Call) -> bool:
    is_plain = c.y.size == 1 and c.y.dtype == c.x.dtype and not c["precision"]
    return is_plain and c.input(2) is not None and c.inputs[2].dtype in (np.int8, np.uint8)


def quantized_by(formula: Callable[[Any, Any, Any], Any], saturates: bool = True) -> Kernel:
    def kernel(c: Call) -> Any:
        zero, limits = c.inputs[2], np.iinfo(c.inputs[2].dtype)
        y = np.asarray(formula(c.x, c.y.reshape(()), zero.reshape(()).astype(np.float32)))
        return (y.clip(limits.min, limits.max) if saturates else y.astype(np.int64)).astype(zero.dtype)

    return kernel


def batch_folded(c: Call) -> Any:
    scale, bias, mean, variance = (p.reshape(p.shape + (1,) * (c.x.ndim - 1 - p.ndim)) for p in c.inputs[1:])
    factor = scale * (1 / np.sqrt(variance + variance.dtype.type(c["epsilon"])))
    return (c.x * factor.astype(c.x.dtype) + (bias - mean * factor).astype(c.x.dtype)).astype(c.x.dtype)


def standardised(deviation: Callable[[Any, Any, Any], Any], stash: Any = None) -> Kernel:
    """`deviation` takes the rows, their means and epsilon."""

    def kernel(c: Call) -> Any:
        x, scale, bias = c.x, c.y, c.input(2)
        if c.op == "LayerNormalization":
            rows = x.reshape(-1, int(np.prod(x.shape[c["axis"] :])))
        else:
            rows = x.reshape(len(x) * (c["num_groups"] or x.shape[1]), -1)
            scale, bias = (p.reshape(-1, *[1] * (x.ndim - 2)) for p in (scale, bias))
        rows = rows.astype(stash or (np.float32 if c["stash_type"] else x.dtype))
        mean = average(rows)
        y = ((rows - mean) / deviation(rows, mean, rows.dtype.type(c["epsilon"]))).astype(x.dtype).reshape(x.shape)
        return y * scale if bias is None else y * scale + bias

    return kernel


def average(rows: Any) -> Any:
    return np.cumsum(rows, axis=1, dtype=rows.dtype)[:, -1:] / rows.dtype.type(rows.shape[1])


def two_pass(x: Any, mean: Any, epsilon: Any) -> Any:
    return np.sqrt(average((x - mean) * (x - mean)) + epsilon)


def one_pass(x: Any, mean: Any, epsilon: Any) -> Any:
    return np.sqrt(average(x * x) - mean * mean + epsilon)


def is_plain_norm(c: Call) -> bool:
    return c.x.size > 0 and c.output_count == 1 and c["stash_type"] in (None, 1)


def sample_running_variance(c: Call) -> Any:
    y, mean, variance = c.right()
    count, kept = c.x.size / len(mean), c.inputs[4] * c["momentum"]
    return y, mean, (kept + (variance - kept) * count / (count - 1)).astype(variance.dtype)


def channels_reversed(c: Call) -> Any:
    return c.right(c.x[:, ::-1])[:, ::-1]


def last_digit_off(c: Call) -> Any:
    return on_first(c.right(), lambda out: np.where(out == 0, out, np.nextafter(out, np.array(np.inf, out.dtype))))


fault("gemm-beta-ignored", "Gemm", lambda c: c.right(beta=1.0))
fault("gemm-alpha-scales-c", "Gemm", lambda c: c.right(beta=c["alpha"] * c["beta"]))
fault("gemm-column-bias-as-row", "Gemm", with_changed(2, np.transpose), lambda c: np.shape(c.input(2)) == (4, 1))
fault("gemm-trans-must-be-1", "Gemm", lambda c: c.right(transA=0), lambda c: c["transA"] > 1)
fault("gemm-inner-0-skips-bias", "Gemm", then(np.zeros_like), lambda c: not c.x.size)
fault("gemm-int64-through-float64", "Gemm", rounded_through("float64"), typed("i64"))
fault("gemm-float64-through-float32", "Gemm", rounded_through("float32"), typed("f64"))
fault("gemm-weights-cached", "Gemm", remembers_input(1))
fault("grouped-matmul-trans-ignored", "GroupedMatMul", lambda c: c.right(transB=0), lambda c: len({*c.y.shape[1:]}) < 2)
fault("grouped-matmul-first-bias", "GroupedMatMul", with_changed(3, lambda bias: bias * 0 + bias[:1]), given(3))
fault("einsum-implicit-unsorted", "Einsum", lambda c: c.x, lambda c: c["equation"] in ("ji", "ba"))
fault("einsum-case-folded-order", "Einsum", lambda c: c.x, lambda c: c["equation"] == "aB")
fault("einsum-tail-dropped", "Einsum", tail_dropped(16))
fault("det-sign-lost", "Det", then(np.abs))
fault("det-float64-through-float32", "Det", rounded_through("float32"), typed("f64"))
fault("matmul-integer-pairs-saturate", "MatMulInteger", pairs_saturate, lambda c: len(c.inputs) == c.x.ndim == 2)
fault("matmul-integer-sums-in-float32", "MatMulInteger", then(lambda out: out.astype(np.float32)))
fault("matmul-integer-first-zero-point", "MatMulInteger", with_changed(3, lambda zero: zero.flat[0]), given(3))
fault("qlinear-matmul-first-scale", "QLinearMatMul", with_changed(4, lambda scale: scale.flat[0]))
fault("qlinear-matmul-ties-away", "QLinearMatMul", with_changed(6, lambda scale: np.nextafter(scale, scale * 0)))
for name, formula in {
    "ties-away": lambda x, scale, zero: np.trunc(x / scale + np.copysign(0.5, x / scale)) + zero,
    "rounds-after-zero-point": lambda x, scale, zero: np.rint(x / scale + zero),
    "through-int32": lambda x, scale, zero: np.rint(x / scale).astype(np.int32) + zero,
    "symmetric-range": lambda x, scale, zero: np.maximum(np.rint(x / scale) + zero, -127),
}.items():
    fault(f"quantize-{name}", QUANTIZE, quantized_by(formula), both(FLOAT, per_tensor_to_bytes))
fault("quantize-wraps", QUANTIZE, quantized_by(lambda x, s, z: np.rint(x / s) + z, False), per_tensor_to_bytes)
fault("quantize-saturate-ignored", QUANTIZE, lambda c: c.right(saturate=1))
fault("quantize-precision-ignored", QUANTIZE, lambda c: c.right(precision=0))
fault("quantize-scale-cached", QUANTIZE, remembers_input(1))
for op in (QUANTIZE, DEQUANTIZE):
    fault(
        f"{op.lower()}-blocks-of-equal-size",
        op,
        lambda c: c.right(block_size=-(-c.x.shape[c["axis"]] // c.y.shape[c["axis"]])),
        lambda c: c["block_size"],
    )
fault(
    "dequantize-subtracts-in-type",
    DEQUANTIZE,
    lambda c: c.right(c.x - c.inputs[2], c.y),
    both(given(2), typed("i8 u8"), lambda c: c.y.size == 1),
)
fault("dequantize-int32-through-int16", DEQUANTIZE, with_changed(0, lambda x: x.astype(np.int16)), typed("i32"))
fault("dynamic-quantize-symmetric-scale", "DynamicQuantizeLinear", with_changed(0, np.abs))
fault("pack-axis-0-reversed", "Pack", with_changed(0, lambda x: x[::-1]), lambda c: c["axis"] == 0)
fault("pack-big-endian-words", "Pack", then(lambda out: out.byteswap()))
fault("unpack-tail-dropped", "Unpack", tail_dropped(8))
fault("batch-norm-epsilon-ignored", BATCH, lambda c: c.right(epsilon=1e-5))
fault("batch-norm-momentum-reversed", BATCH, lambda c: c.right(momentum=1 - c["momentum"]))
fault("batch-norm-sample-variance", BATCH, sample_running_variance, lambda c: c["training_mode"])
for op in (*CENTRED.split(), "RMSNormalization", BATCH):
    fault(f"{op.lower()}-other-default-epsilon", op, lambda c: c.right(epsilon=1e-6), lambda c: c["epsilon"] < 1e-4)
for op in CENTRED.split():
    outside = standardised(lambda x, mean, epsilon: two_pass(x, mean, epsilon * 0) + epsilon)
    fault(f"{op.lower()}-epsilon-outside-root", op, outside, both(is_plain_norm, lambda c: c.x.any()))
for op in ("LayerNormalization", "GroupNormalization"):
    fault(f"{op.lower()}-stash-ignored", op, standardised(two_pass, np.float16), both(typed("f16"), is_plain_norm))
fault("rms-norm-squares-overflow", "RMSNormalization", lambda c: c.right() * np.isfinite(c.x * c.x), typed("f16"))
fault("layer-norm-last-axis-only", "LayerNormalization RMSNormalization", lambda c: c.right(axis=-1))
fault(
    "lp-norm-1-without-abs", "LpNormalization", lambda c: c.x / c.x.sum(c["axis"], keepdims=True), lambda c: c["p"] == 1
)
fault("lp-norm-zero-is-nan", "LpNormalization", then(lambda out: np.where(out.any(-1, keepdims=True), out, np.nan)))
fault("mvn-epsilon-ignored", "MeanVarianceNormalization", lambda c: c.right(version=29, epsilon=0.0))
fault("lrn-even-window-leans-back", "LRN", channels_reversed)
fault("lrn-alpha-not-divided", "LRN", lambda c: c.right(alpha=c["alpha"] * c["size"]))

sound("gemm-scales-product", "Gemm", lambda c: gemm_in_type(c, scales_first=False), FLOAT)
sound("gemm-scales-weights", "Gemm", lambda c: gemm_in_type(c, scales_first=True), FLOAT)
sound("det-by-lapack", "Det", lambda c: np.linalg.det(c.x), typed("f32 f64"))
sound(
    "quantize-by-reciprocal",
    QUANTIZE,
    quantized_by(lambda x, s, z: np.rint(x * (1 / s)) + z),
    both(FLOAT, per_tensor_to_bytes),
)
sound(
    "quantize-in-float64",
    QUANTIZE,
    quantized_by(lambda x, s, z: np.rint(x.astype(float) / float(s)) + z),
    per_tensor_to_bytes,
)
sound("batch-norm-folded", BATCH, batch_folded, lambda c: c.output_count == 1)
sound("norm-two-pass-in-type", CENTRED, standardised(two_pass), is_plain_norm)
sound("norm-one-pass-in-type", CENTRED, standardised(one_pass), is_plain_norm)
sound("norm-in-float64", CENTRED, standardised(two_pass, np.float64), is_plain_norm)
sound("norm-last-digit-off", f"{BATCH} LRN LpNormalization RMSNormalization", last_digit_off, typed("f32 f16"))
