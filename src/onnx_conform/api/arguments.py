"""A caller's model and inputs, or an error that says what is wrong with them."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import external_data_helper

from onnx_conform.cases import declared
from onnx_conform.sources.arrays import no_such_input
from onnx_conform.sources.model_reading import put_right, read_model, require_valid
from onnx_conform.support import limits
from onnx_conform.support.errors import ConformError, blaming
from onnx_conform.support.files import check_size
from onnx_conform.values import dtypes, models
from onnx_conform.values.tensors import Map, Tensor, Value

FilePath: TypeAlias = str | os.PathLike[str]
Model: TypeAlias = onnx.ModelProto | FilePath
Inputs: TypeAlias = Mapping[str, Any]


def model_of(given: Model) -> onnx.ModelProto:
    """A checked copy."""
    if isinstance(given, str | os.PathLike):
        return read_model(Path(given), _require_valid)
    if not isinstance(given, onnx.ModelProto):
        raise ConformError(f"model: it must be an onnx.ModelProto or a path, and is of type {type(given).__name__}")
    with blaming("model"):
        check_size("model", given.ByteSize(), limits.MODEL_BYTES, exact=False)
        for tensor in filter(external_data_helper.uses_external_data, models.every_tensor(given)):
            raise ValueError(f"its weights {tensor.name!r} are in another file; load them, or give the model's path")
        model = copy.deepcopy(given)
        put_right(model)
        _require_valid(model)
    return model


def _require_valid(model: onnx.ModelProto) -> None:
    """Runtimes take inputs and outputs that declare no shape, although onnx's checker does not."""
    if not model.graph.output:
        raise ValueError("it has no outputs")
    probe = copy.deepcopy(model)
    for info in (*probe.graph.input, *probe.graph.output):
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.shape.SetInParent()
    require_valid(probe)


def values_of(given: Inputs | None, graph: onnx.GraphProto) -> list[Value]:
    """Check the caller's inputs, and give them in the order of the graph's."""
    given, infos = {} if given is None else given, models.fed_inputs(graph)
    names = [info.name for info in infos]
    if not isinstance(given, Mapping):
        raise ConformError(f"inputs: it must be a dict with the keys {names}, and is of type {type(given).__name__}")
    for name in (name for name in given if name not in names):
        raise ConformError(f"inputs: {no_such_input(str(name), names, graph)}")
    values = []
    for info in infos:
        if info.name not in given and not info.type.HasField("optional_type"):
            raise ConformError(f"inputs: {info.name!r} is missing; the model's inputs are {names}")
        with blaming(f"input {info.name!r}"):
            values.append(_value(given.get(info.name), info.type))
    return values


def _value(given: Any, wanted: onnx.TypeProto) -> Value:
    if wanted.HasField("optional_type"):
        return None if given is None else _value(given, wanted.optional_type.elem_type)
    if wanted.HasField("sequence_type"):
        _require_kind(given, list, "a sequence")
        return [_value(item, wanted.sequence_type.elem_type) for item in given]
    if wanted.HasField("map_type"):
        _require_kind(given, dict, "a map")
        return _map(given, wanted)
    if given is None or isinstance(given, Mapping):
        raise ValueError(f"is of type {type(given).__name__}, but the model declares a tensor")
    tensor = Tensor.from_numpy(np.array(given, order="C"))
    declared.require_type(tensor.dtype, wanted.tensor_type)
    declared.require_shape(tensor.dtype, tensor.shape, wanted.tensor_type)
    return tensor


def _require_kind(given: Any, kind: type, declared_as: str) -> None:
    if not isinstance(given, kind):
        raise ValueError(f"is of type {type(given).__name__}, but the model declares {declared_as}: a {kind.__name__}")


def _map(given: dict[Any, Any], wanted: onnx.TypeProto) -> Map:
    types = [dtypes.by_code(code) for code in (wanted.map_type.key_type, models.element_code(wanted))]
    if not given:
        return Map(*(Tensor(dtype, np.zeros(0, dtype.storage)) for dtype in types))
    found = Map.from_dict(given)
    for part, dtype in zip((found.keys, found.values), types):
        declared.require_type(part.dtype, onnx.TypeProto.Tensor(elem_type=dtype.code))
    return found
