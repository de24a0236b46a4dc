"""What a model asks of a backend."""

from dataclasses import dataclass

import onnx

from onnx_conform.values import dtypes, models, versions
from onnx_conform.values.node_types import TypedModel

_NAMES = {dtype.code: dtype.name for dtype in dtypes.ALL}


@dataclass(frozen=True)
class Needs:
    types: frozenset[str]
    operators: frozenset[str]  # their full names. A call of a local function counts as its body
    opset: int  # the lowest that serves
    ir_version: int
    symbolic_shapes: bool
    sequences: bool
    optionals: bool
    maps: bool


def needs_of(model: onnx.ModelProto) -> Needs:
    typed, functions = TypedModel(model), models.functions_of(model)
    types = list(typed.types)
    kinds = {kind for declared in types for kind in kinds_in(declared)}
    return Needs(
        types=frozenset(_NAMES[code] for code in map(models.element_code, types) if code in _NAMES),
        operators=frozenset(models.operator_name(node.proto, functions) for node in typed.nodes),
        opset=versions.lowest_opset(typed) or 0,
        ir_version=versions.lowest_ir_version(typed),
        symbolic_shapes=any(map(_is_symbolic, (*model.graph.input, *model.graph.output))),
        sequences="sequence_type" in kinds,
        optionals="optional_type" in kinds,
        maps="map_type" in kinds,
    )


def kinds_in(declared: onnx.TypeProto) -> list[str]:
    kind = declared.WhichOneof("value") or ""
    return (
        [kind, *kinds_in(getattr(declared, kind).elem_type)] if kind in ("sequence_type", "optional_type") else [kind]
    )


def _is_symbolic(info: onnx.ValueInfoProto) -> bool:
    tensor = models.tensor_type(info.type)
    return not (tensor.HasField("shape") and all(size.HasField("dim_value") for size in tensor.shape.dim))
