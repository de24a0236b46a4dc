"""Where the true value of each of a model's tensors is kept. Large ones go to disk, so that depth costs no memory."""

import math
import os
import tempfile
from collections import ChainMap
from dataclasses import dataclass, field
from enum import IntEnum
from typing import IO, NamedTuple

import onnx

from onnx_conform.support.files import no_temporary_room
from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Map, Shape, Tensor, Value, leaves

_IN_MEMORY_BYTES = 1024


class Dependence(IntEnum):
    """The most changeable thing that a value depends on."""

    WEIGHTS = 0
    SHAPES = 1
    INPUTS = 2


class Certainty(NamedTuple):
    """How far a value can be held against a backend's."""

    is_true: bool = True  # it depends on no value of the backend's, nor on one that the spec leaves undefined
    is_exact: bool = True  # no rounding has a say in it
    has_settled_shape: bool = True  # nor in its shape


@dataclass(frozen=True)
class _OnDisk:
    file: IO[bytes]
    offset: int
    dtype: DType
    shape: Shape

    def read(self) -> Tensor:
        size = self.dtype.byte_size(math.prod(self.shape))
        return Tensor.from_bytes(self.dtype, self.shape, os.pread(self.file.fileno(), size, self.offset))


@dataclass
class TrueValues:
    disk: IO[bytes] | None  # forked processes share it, so it is read by offset
    origins: ChainMap[str, Dependence] = field(default_factory=ChainMap)
    certainties: ChainMap[str, Certainty] = field(default_factory=ChainMap)
    _held: "ChainMap[str, Value | onnx.TensorProto | _OnDisk]" = field(default_factory=ChainMap)

    def inner(self, is_kept: bool) -> "TrueValues":
        """For one run of a subgraph."""
        disk = self.disk if is_kept else None
        return TrueValues(disk, self.origins.new_child(), self.certainties.new_child(), self._held.new_child())

    def __contains__(self, name: str) -> bool:
        return name in self._held

    def __getitem__(self, name: str) -> Value:
        held = self._held[name]
        if isinstance(held, onnx.TensorProto):
            return models.tensor_of(held)
        return held.read() if isinstance(held, _OnDisk) else held

    def put(self, name: str, value: "Value | onnx.TensorProto", origin: Dependence, certainty: Certainty) -> None:
        self.origins[name], self.certainties[name], self._held[name] = origin, certainty, value
        is_large = isinstance(value, Tensor) and value.data.nbytes > _IN_MEMORY_BYTES
        if self.disk and isinstance(value, Tensor) and is_large and value.dtype is not dtypes.STRING:
            try:
                self._held[name] = _OnDisk(self.disk, self.disk.tell(), value.dtype, value.shape)
                self.disk.write(value.to_bytes())
                self.disk.flush()
            except OSError as error:
                raise no_temporary_room(tempfile.gettempdir(), error.strerror) from None

    def is_true(self, name: str) -> bool:
        return name in self and self.certainties[name].is_true

    def is_tensor(self, name: str) -> bool:
        return not isinstance(self._held[name], list | Map | None)

    def as_constant(self, name: str) -> "Tensor | onnx.TensorProto":
        """A weight stays as the model stores it."""
        held = self._held[name]
        return held if isinstance(held, onnx.TensorProto) else leaves(self[name])[0]

    def dtype(self, name: str) -> DType | None:
        held = self._held[name]
        if isinstance(held, onnx.TensorProto):
            return dtypes.by_code(held.data_type)
        return held.dtype if isinstance(held, Tensor | _OnDisk) else None

    def elements(self, name: str) -> int:
        held = self._held[name]
        if isinstance(held, onnx.TensorProto | _OnDisk):
            return math.prod(held.shape if isinstance(held, _OnDisk) else held.dims)
        return sum(tensor.data.size for tensor in leaves(held))
