"""Put the oracle's bound beside values that someone else gave, where it accepts more than their tolerance does.

A result between the two misses the case, but a sound backend may give it: it is `imprecise`, and not `wrong`.
"""

from dataclasses import replace

import numpy as np
import onnx

from onnx_conform.bounds import formats
from onnx_conform.cases.case import Case
from onnx_conform.oracle.expect import Answer, expect
from onnx_conform.sources.own_case import checked_answer
from onnx_conform.support import limits
from onnx_conform.values import dtypes, models
from onnx_conform.values.elements import inside, within
from onnx_conform.values.expected import NAN_ACCEPTED, UNCHECKED, ZERO_ACCEPTED, DataSet, Expected, Interval
from onnx_conform.values.tensors import Array, Tensor, Value, leaves

_NOISE_STEPS, _NOISE_SHARE = 1024, 1 / 4  # enough for a sum of small losses; the second is for 16 bits
_AT_ODDS = "its given values are not what the oracle works out"


def add_own_bound(case: Case, is_trusted: bool) -> None:
    """is_trusted: the model is known to be valid and small."""
    for data_set in case.data_sets:
        if not _is_quick(case.model, data_set.inputs):
            continue
        try:
            answer = (expect if is_trusted else checked_answer)(case.model, data_set.inputs)
        except Exception:  # the case stands without the oracle, whatever stops that
            return
        _add_to(case, data_set, answer)


def _is_quick(model: onnx.ModelProto, inputs: list[Value]) -> bool:
    """Past these sizes the oracle takes seconds, and its bounds seldom have teeth."""
    nodes = list(models.walk(model.graph.node))
    tensors = [x for value in inputs for x in leaves(value)]
    if (
        len(nodes) > limits.BOUNDED_NODES
        or model.ByteSize() + sum(x.data.nbytes for x in tensors) > limits.BOUNDED_BYTES
    ):
        return False
    casts = (attribute.i for node in nodes for attribute in node.attribute if attribute.name == "to")
    has_f64 = dtypes.F64.code in (*casts, *(x.dtype.code for x in tensors))  # worked out with mpmath
    return not has_f64 or len(nodes) * sum(x.data.size for x in tensors) <= limits.BOUNDED_F64_WORK


def _add_to(case: Case, data_set: DataSet, answer: Answer) -> None:
    for position, (given, ours) in enumerate(zip(data_set.outputs, answer.outputs)):
        value, interval = given.value, ours.bound or (ours.interval if ours.check.rule == "interval" else None)
        if ours.check.basis or interval is None or not isinstance(value, Tensor):
            continue
        if (value.dtype, value.shape) != (interval.low.dtype, interval.low.shape):
            continue
        if position in answer.too_wide and not _is_rounding_noise(interval, data_set.inputs):
            continue
        bound = _where_checked(interval, value)
        with np.errstate(all="ignore"):
            if not _agree(given, ours, bound):
                case.note = case.note or _AT_ODDS
            elif _accepts_more(given, bound):
                data_set.outputs[position] = replace(given, bound=bound)


def _is_rounding_noise(interval: Interval, inputs: list[Value]) -> bool:
    """A bound that accepts zeros still has teeth if the result is that near zero, as a loss of 3e-8 is."""
    floats = [x.numbers() for value in inputs for x in leaves(value) if x.dtype.is_float]
    scale = min(1.0, max((float(np.abs(x[np.isfinite(x)]).max(initial=0)) for x in floats), default=0.0))
    if not interval.low.dtype.is_float or np.any(interval.flags & UNCHECKED):
        return False
    noise = min(_NOISE_STEPS * float(formats.step(interval.low.dtype, np.asarray(scale))), _NOISE_SHARE * scale)
    return bool(np.all(interval.high.numbers() - interval.low.numbers() <= noise))


def _where_checked(interval: Interval, value: Tensor) -> Interval:
    """An element that the oracle cannot bound is excused nothing."""
    is_open = interval.flags & UNCHECKED != 0
    low, high = (Tensor(value.dtype, np.where(is_open, value.data, end.data)) for end in (interval.low, interval.high))
    return Interval(low, high, np.asarray(np.where(is_open, np.uint8(0), interval.flags)))


def _tolerated(given: Expected, numbers: Array) -> Array:
    assert isinstance(given.value, Tensor)
    wanted = given.value.numbers().ravel()
    if not given.value.dtype.is_float:
        return np.asarray(wanted == numbers)
    return within(wanted, numbers, given.check.rtol or 0.0, given.check.atol or 0.0)


def _agree(given: Expected, ours: Expected, bound: Interval) -> bool:
    """Whether the given values agree with ours. If not, one is mistaken, and nearness to ours says nothing."""
    assert isinstance(given.value, Tensor) and isinstance(ours.value, Tensor)
    wanted, true = given.value.numbers().ravel(), ours.value.numbers().ravel()
    is_open = ours.interval.flags.ravel() & UNCHECKED != 0 if ours.interval else False
    return bool(np.all(is_open | inside(bound, wanted, wanted) | _tolerated(given, true)))


def _accepts_more(given: Expected, bound: Interval) -> bool:
    low, high, flags = bound.low.numbers().ravel(), bound.high.numbers().ravel(), bound.flags.ravel()
    extremes = [low, high]
    if bound.low.dtype.is_float:
        extremes += [np.where(flags & ZERO_ACCEPTED, 0, low), np.where(flags & NAN_ACCEPTED, np.nan, low)]
    return not all(_tolerated(given, extreme).all() for extreme in extremes)
