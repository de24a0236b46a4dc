"""Values as the protobuf files of ONNX's classic layout."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from onnx_conform.cases.declared import require_shape, require_type
from onnx_conform.suite.records import check_shape
from onnx_conform.support import limits
from onnx_conform.support.errors import blaming
from onnx_conform.support.files import read_bytes
from onnx_conform.values import dtypes, models
from onnx_conform.values.tensors import Map, Tensor, Value

_MESSAGES: dict[str | None, Any] = {
    "tensor_type": onnx.TensorProto,
    "sequence_type": onnx.SequenceProto,
    "map_type": onnx.MapProto,
    "optional_type": onnx.OptionalProto,
}


def name_in(path: Path, declared: list[onnx.TypeProto]) -> str:
    """The name of the value in the file, which is of one of these types."""
    with blaming(path):
        data = read_bytes(path, limits.MODEL_BYTES)
    kinds = {each.WhichOneof("value") for each in declared}
    for message in (message for kind, message in _MESSAGES.items() if kind in kinds):
        with suppress(Exception):  # it is another message, or broken, which reading it will say
            if name := message.FromString(data).name:
                return str(name)
    return ""


def read_value(path: Path, declared: onnx.TypeProto) -> Value:
    """Only the model says which message a file holds."""
    with blaming(path):
        if (kind := declared.WhichOneof("value")) not in _MESSAGES:
            raise ValueError(f"the model declares a {kind}; only tensors, sequences, maps and optionals can be stored")
        return _value(_MESSAGES[kind].FromString(read_bytes(path, limits.MODEL_BYTES)), declared, path.parent)


def _value(proto: Any, declared: onnx.TypeProto, folder: Path, check_sizes: bool = True) -> Value:
    if not isinstance(proto, _MESSAGES.get(declared.WhichOneof("value"), ())):
        raise ValueError(f"holds a {type(proto).__name__} where the model declares a {declared.WhichOneof('value')}")
    if isinstance(proto, onnx.SequenceProto):
        if proto.elem_type not in (proto.TENSOR, proto.SEQUENCE, proto.MAP, proto.UNDEFINED):
            raise ValueError("does not hold the sequence that the model declares")
        # onnx's own cases declare the items of a ragged sequence loosely.
        items = [*proto.tensor_values, *proto.sequence_values, *proto.map_values]
        return [_value(item, declared.sequence_type.elem_type, folder, check_sizes=False) for item in items]
    if isinstance(proto, onnx.OptionalProto):
        held = [getattr(proto, field) for field in ("tensor_value", "sequence_value") if proto.HasField(field)]
        return _value(held[0], declared.optional_type.elem_type, folder, check_sizes) if held else None
    if isinstance(proto, onnx.MapProto):
        return _map(proto, declared.map_type, folder)
    return _tensor(proto, declared.tensor_type, folder, check_sizes)


def _map(proto: onnx.MapProto, declared: onnx.TypeProto.Map, folder: Path) -> Map:
    key_type, value_type = dtypes.by_code(declared.key_type), declared.value_type.tensor_type
    if proto.key_type != key_type.code:
        raise ValueError(f"does not hold the map with {key_type.name} keys that the model declares")
    keys = np.array(list(proto.string_keys or proto.keys), key_type.storage)
    items = [_tensor(item, value_type, folder, check_sizes=False).data for item in proto.values.tensor_values]
    if not declared.value_type.HasField("tensor_type") or any(item.size != 1 for item in items):
        raise ValueError("only a map whose values are single elements can be stored")
    dtype = dtypes.by_code(value_type.elem_type)
    return Map(Tensor.from_numpy(keys), Tensor(dtype, np.array([item.item() for item in items], dtype.storage)))


def _tensor(proto: onnx.TensorProto, declared: onnx.TypeProto.Tensor, folder: Path, check_sizes: bool) -> Tensor:
    dtype, shape = dtypes.by_code(declared.elem_type), tuple(proto.dims)
    if not proto.data_type:
        raise ValueError("holds no tensor")
    tagged = dtypes.by_code(proto.data_type)
    if (tagged, dtype) != (dtypes.U16, dtypes.BF16):  # how onnx 1.17 wrote bf16
        require_type(tagged, declared)
    if min(shape, default=0) < 0:
        raise ValueError(f"has the shape {list(shape)}")
    check_shape(dtype, shape)
    if check_sizes:
        require_shape(dtype, shape, declared)
    if proto.HasField("raw_data"):
        return Tensor.from_bytes(dtype, shape, proto.raw_data)
    if dtype is dtypes.STRING:
        return Tensor.from_numpy(np.array(list(proto.string_data), object).reshape(shape))
    return Tensor(dtype, Tensor.from_numpy(numpy_helper.to_array(proto, str(folder))).data)


def value_proto(name: str, value: Value, declared: onnx.TypeProto) -> Any:
    if declared.HasField("optional_type"):
        inner = declared.optional_type.elem_type
        field, code = ("sequence_value", "SEQUENCE") if inner.HasField("sequence_type") else ("tensor_value", "TENSOR")
        held = {} if value is None else {field: value_proto("", value, inner)}
        return onnx.OptionalProto(name=name, elem_type=getattr(onnx.OptionalProto, code), **held)
    if isinstance(value, list):
        inner = declared.sequence_type.elem_type
        kind = str(inner.WhichOneof("value")).removesuffix("_type")
        items = {f"{kind}_values": [value_proto("", item, inner) for item in value]}
        return onnx.SequenceProto(name=name, elem_type=getattr(onnx.SequenceProto, kind.upper()), **items)
    if isinstance(value, Map):
        return _map_proto(name, value)
    assert value is not None
    return models.tensor_proto(name, value)


def _map_proto(name: str, value: Map) -> onnx.MapProto:
    dtype, elements, keys = value.values.dtype, value.values.data, models.tensor_proto("", value.keys)
    items = [models.tensor_proto("", Tensor(dtype, elements[at, ...])) for at in range(len(elements))]
    return onnx.MapProto(
        name=name,
        key_type=keys.data_type,
        keys=[] if value.keys.dtype is dtypes.STRING else value.keys.data.tolist(),
        string_keys=keys.string_data,
        values=onnx.SequenceProto(elem_type=onnx.SequenceProto.TENSOR, tensor_values=items),
    )
