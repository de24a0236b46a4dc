"""The ways in which a file can store a tensor: as raw bytes, in typed fields, in a file of its own, or sparse.

In memory every tensor holds all its elements, so that nothing else need know of the last two. A mark in its
`external_data`, which onnx ignores unless `data_location` points to it, says how it is to be written.
"""

import copy
import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal, get_args

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnx_conform.support import limits
from onnx_conform.values import dtypes, models
from onnx_conform.values.tensors import Tensor

Indices = Literal["flat", "coordinates"]  # of a sparse tensor

_IN_FILE, _SPARSE = "onnx_conform.location", "onnx_conform.sparse"
_GAP = b"\x55"  # between tensors. Not 0, so that reading from the wrong place shows
# The field of each type, and how its bytes are read for that. All other types have their bits in int32_data.
_TYPED_FIELDS = {
    "f32": ("float_data", "<f4"), "c64": ("float_data", "<f4"),
    "f64": ("double_data", "<f8"), "c128": ("double_data", "<f8"),
    "i8": ("int32_data", "i1"), "i16": ("int32_data", "<i2"), "i32": ("int32_data", "<i4"),
    "i64": ("int64_data", "<i8"), "u32": ("uint64_data", "<u4"), "u64": ("uint64_data", "<u8"),
}  # fmt: skip


def named_constants(model: onnx.ModelProto) -> Iterator[tuple[str, TensorProto]]:
    """Initializers and the tensors of Constant nodes, at any depth, by the names that nodes read."""
    for graph in models.every_graph_of(model):
        yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node, attribute in models.every_attribute(model):
        if node and models.operator_name(node) == "Constant" and attribute.HasField("t"):
            yield node.output[0], attribute.t


def byte_size(tensor: TensorProto) -> int:
    """The size of its elements as raw bytes, or of the whole message for strings."""
    dtype = dtypes.by_code(tensor.data_type)
    return tensor.ByteSize() if dtype is dtypes.STRING else dtype.byte_size(math.prod(tensor.dims))


def is_typed(tensor: TensorProto) -> bool:
    fields = (tensor.float_data, tensor.double_data, tensor.int32_data, tensor.int64_data, tensor.uint64_data)
    return any(map(len, fields))


def store_typed(tensor: TensorProto) -> None:
    """Move raw bytes to the typed field. An external, sparse or 6-bit tensor stays as it is."""
    dtype = dtypes.by_code(tensor.data_type)
    if tensor.raw_data and not is_marked(tensor) and dtype.bits != 6:
        field, element = _TYPED_FIELDS.get(dtype.name, ("int32_data", f"<u{max(dtype.bits // 8, 1)}"))
        getattr(tensor, field).extend(np.frombuffer(tensor.raw_data, element).tolist())
        tensor.ClearField("raw_data")


def store_raw(tensor: TensorProto) -> None:
    """Store the elements as raw bytes, and remove the tensor's mark."""
    tensor.CopyFrom(models.tensor_proto(tensor.name, models.tensor_of(tensor)))


def store_like(tensor: TensorProto, original: TensorProto) -> None:
    if is_marked(original):
        _mark(tensor, entries_of(original))
    elif is_typed(original):
        store_typed(tensor)


def mark_external(tensor: TensorProto, location: str, offset: int | None = None, has_checksum: bool = False) -> None:
    """Without an offset, it has the file to itself."""
    place = {} if offset is None else {"offset": str(offset), "length": ""}
    _mark(tensor, {_IN_FILE: location} | place | ({"checksum": ""} if has_checksum else {}))


def mark_sparse(initializer: TensorProto, indices: Indices) -> None:
    _mark(initializer, {_SPARSE: indices})


def _mark(tensor: TensorProto, entries: Mapping[str, str]) -> None:
    store_raw(tensor)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=value)


def entries_of(tensor: TensorProto) -> dict[str, str]:
    """The tensor's `external_data`, by key."""
    return {entry.key: entry.value for entry in tensor.external_data}


def is_marked(tensor: TensorProto) -> bool:
    return any(entry.key in (_IN_FILE, _SPARSE) for entry in tensor.external_data[:])


def can_be_sparse(tensor: TensorProto) -> bool:
    dtype = dtypes.by_code(tensor.data_type)
    return bool(tensor.dims) and 0 not in tensor.dims and dtype.bits >= 8 and dtype is not dtypes.E8M0


def sparse_initializers(graph: onnx.GraphProto) -> list[TensorProto]:
    """The initializers that will be written as sparse tensors."""
    marked = [x for x in graph.initializer[:] if x.external_data and _SPARSE in entries_of(x)]
    inputs = {info.name for info in graph.input} if marked else ()
    return [x for x in marked if can_be_sparse(x) and x.name not in inputs]


def sparse_of(tensor: TensorProto, indices: Indices) -> onnx.SparseTensorProto:
    """It lists every element that has a bit set, and so -0 too."""
    x = models.tensor_of(tensor)
    is_listed = np.frombuffer(x.to_bytes(), np.uint8).reshape(*x.shape, -1).any(axis=-1)
    places = np.flatnonzero(is_listed) if indices == "flat" else np.argwhere(is_listed)
    return helper.make_sparse_tensor(
        models.tensor_proto(tensor.name, Tensor(x.dtype, x.data[is_listed])),
        models.tensor_proto("", Tensor(dtypes.I64, places.astype(np.int64))),
        x.shape,
    )


def as_written(original: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, bytes]]:
    """The model as its file holds it, and its external files by name."""
    if not any(map(is_marked, models.every_tensor(original))):
        return original, {}
    model = copy.deepcopy(original)
    for graph in models.every_graph_of(model):
        for tensor in sparse_initializers(graph):
            (indices,) = (each for each in get_args(Indices) if each == entries_of(tensor)[_SPARSE])
            graph.sparse_initializer.append(sparse_of(tensor, indices))
            graph.initializer.remove(tensor)
    by_file = defaultdict(list)
    for tensor in filter(is_marked, models.every_tensor(model)):
        if (location := entries_of(tensor).get(_IN_FILE)) and tensor.raw_data:
            by_file[location].append(tensor)
        else:
            tensor.ClearField("external_data")
    return model, {location: _moved_out(tensors, location) for location, tensors in by_file.items()}


def _moved_out(tensors: list[TensorProto], location: str) -> bytes:
    """Each keeps its offset, unless the one before it now reaches that far."""
    content, places = bytearray(), []
    tensors = sorted(tensors, key=lambda tensor: int(entries_of(tensor).get("offset", 0)))
    for tensor in tensors:
        content += _GAP * (int(entries_of(tensor).get("offset", 0)) - len(content))
        place = {"offset": str(len(content)), "length": str(len(tensor.raw_data))}
        places.append(place if len(tensors) > 1 or "offset" in entries_of(tensor) else {})
        content += tensor.raw_data
    for tensor, place in zip(tensors, places):
        checksum = {"checksum": hashlib.sha1(content).hexdigest()} if "checksum" in entries_of(tensor) else {}
        models.set_external(tensor, {"location": location} | place | checksum)
    return bytes(content)


def as_in_memory(written: bytes, files: Mapping[str, bytes]) -> onnx.ModelProto:
    """Undo `as_written`: load external and sparse tensors, and mark how each was stored."""
    model = onnx.load_from_string(written)
    for tensor, entries in _loaded(model, files):
        _mark(tensor, {_IN_FILE: entries.pop("location")} | entries)
    for graph in models.every_graph_of(model):
        for sparse in list(graph.sparse_initializer):
            is_small = math.prod(sparse.dims) <= limits.ORACLE_ELEMENTS
            if is_small and can_be_sparse(TensorProto(data_type=sparse.values.data_type, dims=sparse.dims)):
                graph.initializer.append(models.dense_of(sparse))
                mark_sparse(graph.initializer[-1], "coordinates" if len(sparse.indices.dims) == 2 else "flat")
                graph.sparse_initializer.remove(sparse)
    return model


def with_external_data(written: bytes, files: Mapping[str, bytes]) -> onnx.ModelProto:
    """The model with its external data inside it, as `onnx.load` gives it."""
    model = onnx.load_from_string(written)
    _loaded(model, files)
    return model


def _loaded(model: onnx.ModelProto, files: Mapping[str, bytes]) -> list[tuple[TensorProto, dict[str, str]]]:
    """Load the tensors that are in these files, and give each with the entries that it had."""
    external = (x for x in models.every_tensor(model) if x.data_location == TensorProto.EXTERNAL) if files else ()
    found = [(tensor, entries) for tensor in external if (entries := entries_of(tensor)).get("location") in files]
    for tensor, entries in found:
        content = files[entries["location"]][int(entries.get("offset", 0)) :]
        tensor.raw_data = content[: int(entries.get("length", len(content)))]
        tensor.data_location = TensorProto.DEFAULT
        tensor.ClearField("external_data")
    return found
