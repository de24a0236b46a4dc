"""Faults in the operators that move, pick and write elements."""

from collections.abc import Callable
from typing import Any

import numpy as np

from faults.call import Call
from faults.common import typed
from faults.declare import fault


def with_input(position: int, change: Callable[[Any], Any]) -> Callable[[Call], Any]:
    return lambda c: c.with_input(position, np.asarray(change(c.input(position)))).right()


def having(position: int) -> Callable[[Call], bool]:
    return lambda c: c.input(position) is not None


def ignoring(name: str, instead: Any) -> Callable[[Call], Any]:
    return lambda c: c.right(**{name: instead})


def lossy(c: Call) -> Any:
    return c.with_input(0, np.clip(c.x, -(2**62), 2**62).astype(float).astype(np.int64)).right()


def flushed(c: Call) -> Any:
    return c.with_input(0, np.asarray(np.where(np.abs(c.x) < 2.0**-126, np.float32(0), c.x))).right()


def last_of_equals(c: Call) -> Any:
    found, places = c.with_input(0, np.flip(c.x, c["axis"])).right()
    return found, c.x.shape[c["axis"]] - 1 - places


for op in ("Gather", "Slice", "Concat", "Pad", "ScatterND", "Tile", "TopK"):
    fault(f"{op}-int64-through-float64", op, lossy, typed("i64"))
for op in ("Reshape", "Expand", "GatherND", "Trilu"):
    fault(f"{op}-flushes-subnormals", op, flushed, typed("f32"))
for op, attribute, instead in [
    ("DepthToSpace", "mode", "DCR"), ("Shape", "end", None), ("EyeLike", "k", 0),
    ("Unique", "sorted", 1), ("Trilu", "upper", 1), ("TopK", "largest", 1),
]:  # fmt: skip
    fault(f"{op}-ignores-{attribute}", op, ignoring(attribute, instead))
fault("Gather-clamps-negative-indices", "Gather GatherElements", with_input(1, lambda i: np.maximum(i, 0)))
fault("Slice-ends-in-int32", "Slice", with_input(2, lambda ends: ends.astype(np.int32)), having(2))
fault("Pad-reflect-is-edge", "Pad", ignoring("mode", "edge"), lambda c: c["mode"] == "reflect")
fault("Pad-ignores-its-value", "Pad", lambda c: c.with_input(2, None).right(), having(2))
fault("Unsqueeze-in-the-given-order", "Unsqueeze", lambda c: np.reshape(c.x, (*[1] * c.y.size, *c.x.shape)), having(1))
fault("Squeeze-to-0d-keeps-a-dimension", "Squeeze", lambda c: np.atleast_1d(c.right()))
fault("Concat-in-reverse-past-eight", "Concat", lambda c: c.right(*c.inputs[::-1]), lambda c: len(c.inputs) > 8)
fault(
    "Compress-repeats-a-short-condition",
    "Compress",
    lambda c: c.right(c.x, np.resize(c.y, c.x.size if c["axis"] is None else c.x.shape[c["axis"]])),
)
fault(
    "ScatterElements-add-forgets-the-data",
    "ScatterElements",
    with_input(0, np.zeros_like),
    lambda c: c["reduction"] == "add",
)
fault("ScatterND-max-is-last", "ScatterND", ignoring("reduction", "none"), lambda c: c["reduction"] == "max")
fault("TopK-later-index-first", "TopK", last_of_equals)
fault("NonZero-of-0d-has-one-row", "NonZero", with_input(0, np.atleast_1d))
fault("NonZero-only-positive", "NonZero", with_input(0, lambda x: x > 0), typed("f32 i64"))
fault("OneHot-wraps-any-index", "OneHot", lambda c: c.with_input(0, np.asarray(c.x % int(c.y.item()))).right())
fault("Trilu-k-in-int32", "Trilu", with_input(1, lambda k: k.astype(np.int32)), having(1))
fault("ReverseSequence-ignores-lengths", "ReverseSequence", lambda c: np.flip(c.x, c["time_axis"]))
