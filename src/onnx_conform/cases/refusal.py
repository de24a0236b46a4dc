"""When a backend may refuse a valid model, although the values that it returns still bind."""

import onnx

from onnx_conform.oracle import bodies
from onnx_conform.support.text import one_line


def grounds_for_refusal(model: onnx.ModelProto) -> str | None:
    """A function body is part of an operator's spec, so a backend that inlines a broken one is not at fault."""
    try:
        for opset in bodies.opsets_to_expand_at(model):
            bodies.require_well_typed(bodies.expanded(model, opset))
    except bodies.BrokenBody as broken:
        return one_line(str(broken))
    return None
