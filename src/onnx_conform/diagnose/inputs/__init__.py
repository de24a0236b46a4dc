"""The one set of inputs on which a model is diagnosed: the user's own, or drawn ones that suit it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnx_conform.cases import declared
from onnx_conform.cases.shape_operands import shape_operands_of
from onnx_conform.diagnose.inputs.decoding import decoding_of
from onnx_conform.diagnose.inputs.drawing import Drawing
from onnx_conform.diagnose.inputs.feature_values import is_fitted
from onnx_conform.diagnose.inputs.fitting import Fitting
from onnx_conform.diagnose.inputs.flags import given_sizes, listed
from onnx_conform.diagnose.inputs.lengths import Lengths
from onnx_conform.diagnose.inputs.shape_walk import ShapeWalker
from onnx_conform.diagnose.inputs.signature import Parameter, signature_of
from onnx_conform.diagnose.inputs.sizes import OpenSizes
from onnx_conform.diagnose.subject import Subject
from onnx_conform.sources import arrays
from onnx_conform.support.errors import ConformError, blaming
from onnx_conform.values import models
from onnx_conform.values.tensors import Value, describe_value

_YOUR_OWN = "--data gives your own"


@dataclass(frozen=True)
class Inputs:
    values: list[Value]
    line: str  # which says what they are
    advice: str = "--data gives others"  # how to give others, for a message that says they may not fit
    are_guessed: bool = False  # we chose a size or a value that a backend may rightly refuse
    caveat: str | None = None  # why the model may magnify rounding on them


def inputs_of(subject: Subject, data: Path | None, dims: Sequence[str] = ()) -> Inputs:
    """`dims` are the texts of `--dim`, each NAME=N."""
    if data and dims:
        raise ConformError("--dim sets the sizes of drawn inputs, so it cannot go with --data")
    if not data:
        with blaming(subject.path):
            return drawn_inputs(subject.flat, dims)
    graph = subject.flat.graph
    values = arrays.read_inputs(data, graph)
    with blaming(data):
        declared.require_one_size_a_name(models.fed_inputs(graph), values)
    return Inputs(values, f"Inputs: {_described(graph, values)}.")


def drawn_inputs(model: onnx.ModelProto, dims: Sequence[str] = ()) -> Inputs:
    """Choose sizes and draw inputs that suit the model, or raise a ValueError that names the cause."""
    graph, signature = model.graph, signature_of(model.graph)
    decoding = decoding_of(signature)
    open_sizes = OpenSizes(signature, decoding, is_fitted(graph))
    given = given_sizes(dims, signature, open_sizes)
    if not signature:
        return Inputs([], "Inputs: none.")
    walk = Fitting(signature, decoding, open_sizes, ShapeWalker(model), given).run()
    values = Drawing(graph, Lengths(signature, decoding, walk.sizes), walk.values).values()
    names = open_sizes.names
    chosen = listed([f"{name} = {walk.sizes[name]}" for name in names])
    line = f"Drawn inputs{chosen and f', with {chosen}'}: {_described(graph, values)}."
    if not names:
        return Inputs(values, f"{line} {_YOUR_OWN}.", _YOUR_OWN, _has_guessed_values(model, signature))
    flag = f"--dim NAME=N sets one of {listed(names)}" if names[1:] else f"--dim {listed(names)}=N sets that size"
    caveat = None
    if decoding and decoding.past in names and walk.sizes[str(decoding.past)]:
        empties = f"--dim {listed([str(decoding.past)])}=0"
        caveat = f"A drawn cache is unlike a real one, and a decoder magnifies rounding on it. {empties} has none."
    return Inputs(values, f"{line} --dim NAME=N sets a size; {_YOUR_OWN}.", f"{flag}; {_YOUR_OWN}", True, caveat)


def _described(graph: onnx.GraphProto, values: list[Value]) -> str:
    return listed([f"{info.name} {describe_value(x)}" for info, x in zip(models.fed_inputs(graph), values)]) or "none"


def _has_guessed_values(model: onnx.ModelProto, signature: list[Parameter]) -> bool:
    """Any floats will do, unless they set a shape. An integer may be an index, a length or a divisor."""
    shapes = shape_operands_of(models.walk(model.graph.node), model)
    return any(not each.dtype.is_float or each.name in shapes for each in signature)
