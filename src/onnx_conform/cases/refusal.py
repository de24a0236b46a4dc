"""When a backend may refuse a valid model, although the values that it returns still bind."""

import onnx

from onnx_conform.cases.substitute import why_names_clash
from onnx_conform.graph import storage
from onnx_conform.oracle import bodies
from onnx_conform.support.text import one_line
from onnx_conform.values import models


def grounds_for_refusal(model: onnx.ModelProto) -> str | None:
    """A function body is part of an operator's spec, so a backend that inlines a broken one is not at fault."""
    try:
        for opset in bodies.opsets_to_expand_at(model):
            bodies.require_well_typed(bodies.expanded(model, opset))
    except bodies.BrokenBody as broken:
        return one_line(str(broken))
    return grounds_in_the_file(model)


def grounds_in_the_file(model: onnx.ModelProto) -> str | None:
    """The habits of real files that the spec does not oblige a backend to accept."""
    if models.fed_defaults(model.graph):
        return "the spec says only that a runtime may let an input that has an initializer be fed"
    if any(map(storage.sparse_initializers, models.every_graph_of(model))):
        return "a sparse initializer is read as a dense tensor, which onnx's type check does not allow"
    clash = why_names_clash(model)
    return clash and f"{one_line(clash)}, which the spec forbids"
