"""Faults in Softmax, LogSoftmax, Hardmax and the two losses."""

from typing import Any

import numpy as np

from faults.call import Call
from faults.common import both, computed_in, on_first, sixteen_bits, tail_dropped, then, typed
from faults.declare import fault

NLL, SCE = "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"
MODERN_F32 = both(typed("f32"), lambda c: c.version >= 13 and c.x.size)


def shifted(c: Call, shift: Any) -> Any:
    powers = np.exp(c.x - shift)
    total = powers.sum(c["axis"], keepdims=True)
    return powers / total if c.op == "Softmax" else c.x - shift - np.log(total)


def mean_over(c: Call, divisor: Any) -> Any:
    return on_first(c.right(reduction="sum"), lambda total: (total / divisor).astype(total.dtype))


def is_mean(c: Call) -> bool:
    return c["reduction"] == "mean"


def is_weighted(c: Call) -> bool:
    return c.input(2) is not None


def ignores(c: Call) -> bool:
    return c["ignore_index"] is not None


def unstable_cross_entropy(c: Call) -> Any:
    powers = np.exp(c.x)
    log_prob = np.log(powers / powers.sum(1, keepdims=True))
    return c.right(log_prob, *c.inputs[1:], op=NLL), log_prob


for op in ("Softmax", "LogSoftmax", "Hardmax"):
    fault(f"{op}-old-opset-not-flattened", op, lambda c: c.right(version=13), lambda c: c.version < 13)
    fault(f"{op}-still-flattens", op, lambda c: c.right(version=11), lambda c: c.version >= 13)
    fault(f"{op}-float64-in-float32", op, computed_in("float32"), typed("f64"))
for op in ("Softmax", "LogSoftmax"):
    fault(f"{op}-no-max-subtraction", op, lambda c: shifted(c, 0), MODERN_F32)
    fault(f"{op}-global-max", op, lambda c: shifted(c, c.x.max()), MODERN_F32)
    fault(
        f"{op}-max-starts-at-zero", op, lambda c: shifted(c, c.x.max(c["axis"], keepdims=True, initial=0)), MODERN_F32
    )
    fault(f"{op}-float32-to-16-bits", op, then(sixteen_bits), typed("f32"))
fault("Softmax-axis-ignored", "Softmax", lambda c: c.right(axis=-1))
fault("Softmax-vector-tail-dropped", "Softmax", tail_dropped(16))
fault("LogSoftmax-is-log-of-softmax", "LogSoftmax", lambda c: np.log(c.right(op="Softmax")), typed("f32"))
fault(
    "Hardmax-marks-every-tie",
    "Hardmax",
    lambda c: (c.x == c.x.max(c["axis"], keepdims=True)).astype(c.x.dtype),
    MODERN_F32,
)
fault("Hardmax-marks-last-tie", "Hardmax", lambda c: np.flip(c.right(np.flip(c.x))))
for op in (NLL, SCE):
    fault(f"{op}-weights-ignored", op, lambda c: c.right(c.x, c.y), is_weighted)
    fault(
        f"{op}-mean-counts-ignored",
        op,
        lambda c: mean_over(c, c.y.size),
        both(is_mean, ignores, lambda c: not is_weighted(c)),
    )
    fault(
        f"{op}-mean-not-by-weight",
        op,
        lambda c: mean_over(c, (c.y != c["ignore_index"]).sum()),
        both(is_mean, is_weighted),
    )
    fault(
        f"{op}-ignore-index-zero-is-unset", op, lambda c: c.right(ignore_index=None), lambda c: c["ignore_index"] == 0
    )
    fault(
        f"{op}-negative-ignore-index-wraps",
        op,
        lambda c: c.right(c.x, c.y % c.x.shape[1], *c.inputs[2:]),
        lambda c: (c["ignore_index"] or 0) < 0,
    )
    fault(f"{op}-float64-in-float32", op, computed_in("float32"), typed("f64"))
fault(f"{SCE}-no-max-subtraction", SCE, unstable_cross_entropy, typed("f32"))
fault(
    f"{SCE}-second-output-is-probability",
    SCE,
    lambda c: (c.right()[0], np.exp(c.right()[1])),
    lambda c: c.output_count == 2,
)
