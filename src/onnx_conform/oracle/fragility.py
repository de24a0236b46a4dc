"""Whether a small change of a model's values could change a shape, or make a result NaN or infinite."""

from dataclasses import dataclass, replace

import numpy as np
import onnx

from onnx_conform.bounds.arrays import every, some
from onnx_conform.bounds.val import Item, Val, widened
from onnx_conform.oracle import nodes
from onnx_conform.oracle.evaluate import CannotEvaluate, Held, to_item
from onnx_conform.oracle.expect import Stepwise
from onnx_conform.oracle.intervals import vals_in
from onnx_conform.support import limits
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import models
from onnx_conform.values.node_types import inlined
from onnx_conform.values.tensors import Value

# Of a tensor's largest element. It is two steps of a grid of 4 bits, the coarsest that is in common use.
_SHARE = 1 / 8


@dataclass
class Fragility:
    """Why a small change could alter the model's values or shapes. A field is None where it could not."""

    of_values: str | None = None  # they may become NaN or infinite, or stop being so
    of_shapes: str | None = None


def fragility(serialised: bytes, inputs: list[Value]) -> Fragility:
    """Each node gets its true inputs, loosened. So no bound grows with the depth of the graph.

    A node that the oracle cannot work out ends the search: nothing is excused without a reason.
    """
    model, found = inlined(onnx.load_from_string(serialised)), Fragility()
    walk = Stepwise(opsets := nodes.opsets_of(model), limits.ORACLE_STEPS)
    with np.errstate(all="ignore"):
        walk.values |= {x.name: Held(nodes.constant(x), is_constant=True) for x in model.graph.initializer}
        for info, value in zip(models.fed_inputs(model.graph), inputs):
            walk.values[info.name] = Held(_loosened(to_item(value)))
        for node in model.graph.node:
            try:
                nodes.require_operator(node, opsets)
                walk.accept(walk.attempt(node, {}))
            except (CannotEvaluate, Unsupported, KeyError):
                break
            place = f"the {node.op_type} node {nodes.name_of(node)!r}"
            for name in filter(None, node.output):
                held = walk.values[name]
                if held.is_open:
                    found.of_shapes = f"a small change of values may decide the shape or the branch at {place}"
                    return replace(found, of_values=found.of_values or found.of_shapes)
                if node.op_type != "Constant":
                    walk.values[name] = Held(loosened := _loosened(held.item))
                    if not found.of_values and any(map(_may_be_special, vals_in([held.item, loosened]))):
                        found.of_values = f"{place} is at or near NaN or infinity, where a small change may decide"
    return found


def _may_be_special(x: Val) -> bool:
    if not x.dtype.is_float:
        return False
    may_be_nan = x.may_be_nan is not None and some(x.may_be_nan)
    return bool(may_be_nan or not all(every(np.isfinite(each)) for each in (x.floats, x.spread)))


def _loosened(item: Item) -> Item:
    """The spread counts, since a sum that cancels is off by a share of its terms. Other types keep their doubt."""
    if isinstance(item, list):
        return [_loosened(inner) for inner in item]
    if not (isinstance(item, Val) and item.dtype.is_float):
        return item
    size = np.abs(item.floats) + item.spread
    return widened(item.nominal(), _SHARE * np.max(size, initial=0, where=np.isfinite(size)))
