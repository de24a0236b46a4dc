"""The files in which a model's large tensors stay: its weights, and its true values. Each is read only when needed."""

import mmap
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import onnx
from onnx import external_data_helper

from onnx_conform.graph.storage import entries_of
from onnx_conform.graph.weights_apart import Extent, with_weights
from onnx_conform.support.errors import ConformError, blaming
from onnx_conform.support.files import no_temporary_room
from onnx_conform.support.limits import MIB
from onnx_conform.values import dtypes, models
from onnx_conform.values.tensors import Tensor

_MAPPED_BYTES = 16 * MIB


@dataclass
class Store:
    files: list[Path]  # the user's. The one for true values comes after them
    _stamps: list[tuple[int, int]] = field(init=False)

    def __post_init__(self) -> None:
        self._stamps = list(map(_stamp, self.files))

    @property
    def paths(self) -> tuple[bytes, ...]:
        return tuple(os.fsencode(file.absolute()) for file in self.files)

    def keep_values_in(self, folder: Path) -> None:
        self.files[len(self._stamps) :] = [folder / f"values-{id(self)}"]

    def kept(self, name: str, x: Tensor) -> onnx.TensorProto:
        """Write a value to disk, and give it as an initializer that is apart."""
        try:
            with self.files[len(self._stamps)].open("ab") as file:
                offset = file.tell()
                length = file.write(x.to_bytes())
        except OSError as error:
            raise no_temporary_room(tempfile.gettempdir(), error.strerror) from None
        proto = onnx.TensorProto(name=name, data_type=x.dtype.code, dims=x.shape)
        models.set_external(proto, Extent(len(self._stamps), offset, length).entries)
        return proto

    def read(self, proto: onnx.TensorProto) -> Tensor:
        """Read any tensor, whether or not it is apart."""
        if not external_data_helper.uses_external_data(proto):
            return models.tensor_of(proto)
        extent = Extent.of(entries_of(proto))
        self.require_unchanged(extent.file)
        with blaming(path := self.files[extent.file]), path.open("rb") as file:
            # The true values' file is ours to delete, and Windows would not let us while it is mapped.
            data = _bytes_at(extent, file, may_map=extent.file < len(self._stamps))
            return Tensor.from_bytes(dtypes.by_code(proto.data_type), tuple(proto.dims), data)

    def with_weights(self, model: onnx.ModelProto) -> onnx.ModelProto:
        self.require_unchanged()
        return onnx.load_from_string(with_weights(model.SerializeToString(), self.paths))

    def require_unchanged(self, *numbers: int) -> None:
        """These files, or all. Otherwise the backend would be held to the true values of other weights."""
        for at in numbers or range(len(self._stamps)):
            if at < len(self._stamps) and _stamp(self.files[at]) != self._stamps[at]:
                raise ConformError(f"{self.files[at]}: has changed during the diagnosis")


def _bytes_at(extent: Extent, file: BinaryIO, may_map: bool) -> bytes | memoryview:
    """Read or map the bytes. A mapped tensor takes memory only where it is read, but keeps a file open."""
    if extent.length < _MAPPED_BYTES or not may_map:
        file.seek(extent.offset)
        return file.read(extent.length)
    before = extent.offset % mmap.ALLOCATIONGRANULARITY
    mapped = mmap.mmap(file.fileno(), before + extent.length, access=mmap.ACCESS_READ, offset=extent.offset - before)
    return memoryview(mapped)[before:]


def _stamp(path: Path) -> tuple[int, int]:
    with blaming(path):
        info = path.stat()
    return info.st_size, info.st_mtime_ns


def size_with_weights(model: onnx.ModelProto) -> int:
    """The model's size in bytes, with the weights that are apart."""
    apart = filter(external_data_helper.uses_external_data, model.graph.initializer)
    return model.ByteSize() + sum(Extent.of(entries_of(proto)).length for proto in apart)
