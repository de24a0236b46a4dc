"""Turn what the oracle worked out into the expected values and intervals that a case stores."""

from dataclasses import replace

import numpy as np

from onnx_conform.bounds import formats, rules
from onnx_conform.bounds.val import Item, Val
from onnx_conform.oracle.evaluate import Evaluation, to_value
from onnx_conform.values import dtypes
from onnx_conform.values.checks import Basis, Check
from onnx_conform.values.expected import NAN_ACCEPTED, UNCHECKED, ZERO_ACCEPTED, ZERO_SIGN_CHECKED, Expected, Interval
from onnx_conform.values.tensors import Array, Tensor

_STRICT_ULPS = 64
STRICT_RULE = f"{_STRICT_ULPS} ULP, as a careful backend manages"
_GRAVEST_FIRST: tuple[Basis, ...] = ("disputed", "undefined", "random", "silent")


def basis_of(evaluations: list[Evaluation], outputs: list[Expected]) -> tuple[Basis, str]:
    """The case's basis, and a note that cites the spec or says why it gives no answer."""
    if doubts := [doubt for evaluation in evaluations for doubt in evaluation.doubts]:
        doubt = min(doubts, key=lambda doubt: _GRAVEST_FIRST.index(doubt.basis))
        return doubt.basis, doubt.reason
    cited = f"{', '.join(evaluations[0].rules_used)} at opset {evaluations[0].opset}"
    if any(_has_width(output) for output in outputs):
        return "policy", f"{cited}; the bound is onnx-conform's, as the spec gives none"
    if any(evaluation.rests_on_policy for evaluation in evaluations):
        return "policy", f"{cited}; special values as in IEEE 754"
    return "specified", cited


def _has_width(output: Expected) -> bool:
    if output.interval:
        return output.interval.low.to_bytes() != output.interval.high.to_bytes()
    return output.check.rule == "tolerance"


def expected_outputs(evaluation: Evaluation, strict: bool = False) -> list[Expected]:
    """With `strict`, ask for what a careful backend gives rather than what any sound one does."""
    used = [rule for rule in evaluation.rules_used.values() if rule is not rules.BITS] or [rules.BITS]
    rule = used[0] if len(used) == 1 else rules.CARRIED
    with np.errstate(all="ignore"):
        return [_expected(item, rule, strict) for item in evaluation.outputs]


def _expected(item: Item, rule: rules.Rule, strict: bool) -> Expected:
    value, exact = to_value(item), Check(rule="bits" if rule is rules.BITS else "value")
    if isinstance(item, list):
        return Expected(value, _sequence_check(item) or exact)
    if item is None or not item.size:
        return Expected(value, exact)
    if item.is_sample:
        return Expected(value, Check(rule="sorted", text=rules.DISTRIBUTED.text), _interval(item, strict=False))
    if item.error is None and (strict or item.ends is None):
        if item.signed_zeros is None or not item.signed_zeros.any():
            return Expected(value, exact)
        if np.array_equal(item.signed_zeros, item.floats == 0):
            return Expected(value, Check(rule="bits"))
        item = replace(item, ends=(item.data, item.data))
    text = STRICT_RULE if strict else rule.text
    return Expected(value, Check(rule="interval", text=text), _interval(item, strict))


def _sequence_check(items: list[Item]) -> Check | None:
    """A sequence has one tolerance for all its items."""
    inexact = [item.rounded() for item in items if isinstance(item, Val) and item.error is not None]
    if not inexact:
        return None
    worst = max(float(np.max(item.spread, initial=0)) for item in inexact)
    return Check(rule="tolerance", rtol=2 * formats.unit_roundoff(inexact[0].dtype), atol=min(worst, 1e300))


def _interval(x: Val, strict: bool) -> Interval:
    dtype, flags = x.dtype, np.zeros(x.shape, np.uint8)
    low, high = x.ends or _ends(x, _STRICT_ULPS * formats.step(dtype, x.floats) if strict else x.error)
    if dtype.is_float:
        flags |= np.uint8(NAN_ACCEPTED) * np.isnan(x.floats)
        if dtype.bits >= 16:  # a subnormal may be flushed
            tiny = formats.smallest_normal(dtype)
            flags |= np.uint8(ZERO_ACCEPTED) * ((low < tiny) & (high > -tiny))
        if x.signed_zeros is not None:
            flags |= np.uint8(ZERO_SIGN_CHECKED) * x.signed_zeros
        if x.error is not None and not strict:
            flags |= np.uint8(UNCHECKED) * np.isinf(x.error)
    return Interval(formats.encode(dtype, np.asarray(low)), formats.encode(dtype, np.asarray(high)), flags)


def _ends(x: Val, error: Array | None) -> tuple[Array, Array]:
    """The values of the type within `error`, and always the nearest one and both its neighbours."""
    assert error is not None
    dtype, top = x.dtype, formats.largest(x.dtype)
    offset = np.nan_to_num(np.asarray(x.data - x.floats).astype(np.float64)) if dtype is dtypes.F64 else 0
    nearest = formats.to_grid(dtype, x.floats)
    gap = formats.step(dtype, nearest)
    low = np.minimum(formats.to_grid(dtype, x.floats + (offset - error), np.ceil), nearest - gap)
    high = np.maximum(formats.to_grid(dtype, x.floats + (offset + error), np.floor), nearest + gap)
    low, high = (np.where(np.isfinite(x.floats), end, x.floats) for end in (low, high))
    low, high = (np.where(np.abs(end) > top, np.copysign(np.inf, end), end) for end in (low, high))
    return low, high


def is_toothless(output: Expected) -> bool:
    """Whether its bounds accept all zeros, or leave much unchecked."""
    interval = output.interval
    if interval is None or not isinstance(output.value, Tensor) or not output.value.numbers().any():
        return False
    unchecked = interval.flags & UNCHECKED != 0
    takes_zero = (interval.low.numbers() <= 0) & (interval.high.numbers() >= 0)
    return bool(np.all(takes_zero | unchecked) or unchecked.mean() > 0.25)
