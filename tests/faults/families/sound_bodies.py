"""Backends with no kernel for an operator that has a function body: they run the body, in the tensors' own types."""

from typing import Any

import numpy as np
import onnx

from faults.call import Call
from faults.common import FLOAT
from faults.declare import Rewrite, sound_rewrite
from faults.families.sound_elementwise import FUNCTIONS, flushed_to_zero, is_plain, native
from faults.families.sound_reductions import forward, reduction
from onnx_conform.operators import OPERATORS
from onnx_conform.oracle import bodies

_FIRST, _LAST_OF_THE_REST = slice(1), slice(1, None)  # of the opsets for which onnx has written a body
_folded = reduction(forward)


def expanding(among: slice, checks_types: bool) -> Rewrite:
    def rewrite(model: onnx.ModelProto) -> onnx.ModelProto:
        if not (opsets := bodies.opsets_to_expand_at(model)[among]):
            return model
        model = bodies.expanded(model, opsets[-1])
        return bodies.require_well_typed(model) if checks_types else onnx.shape_inference.infer_shapes(model)

    return rewrite


def in_own_type(c: Call) -> Any:
    if c.op in FUNCTIONS and is_plain(c):
        return native(c)
    return _folded(c) if c.op in ("ReduceSum", "ReduceMean") and FLOAT(c) else c.right()


def flushing(c: Call) -> Any:
    """As a processor that flushes subnormals and has no divider."""
    if c.op not in FUNCTIONS or not is_plain(c):
        return in_own_type(c)
    return flushed_to_zero(np.asarray(c.x * flushed_to_zero(np.reciprocal(c.y))) if c.op == "Div" else native(c))


_EVERY = " ".join(name for _, name in OPERATORS)
sound_rewrite("bodies-type-checked", _EVERY, expanding(_FIRST, checks_types=True), in_own_type, expands=True)
sound_rewrite("bodies-newest", _EVERY, expanding(_LAST_OF_THE_REST, checks_types=True), in_own_type, expands=True)
# It gives values for an ill-typed body too, as far as that can be run. A Softsign of 0 for a huge input is a fault.
_BUT_SOFTSIGN = " ".join(name for _, name in OPERATORS if name != "Softsign")
sound_rewrite(
    "bodies-unchecked-and-flushing", _BUT_SOFTSIGN, expanding(_FIRST, checks_types=False), flushing, expands=True
)
