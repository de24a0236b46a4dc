"""The true value of each of a model's tensors. Large ones go to disk, so that depth costs no memory."""

import math
from collections import ChainMap
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import onnx

from onnx_conform.diagnose.store import Store
from onnx_conform.graph.storage import byte_size
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Map, Shape, Tensor, Value, leaves

_IN_MEMORY_BYTES = 4096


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


@dataclass
class TrueValues:
    store: Store
    is_kept: bool = True  # otherwise they are those of a loop's later turn, and stay in memory
    origins: ChainMap[str, Dependence] = field(default_factory=ChainMap)
    certainties: ChainMap[str, Certainty] = field(default_factory=ChainMap)
    peaks: ChainMap[str, float] = field(default_factory=ChainMap)  # the largest magnitude, of what inputs change
    _held: "ChainMap[str, Value | onnx.TensorProto]" = field(default_factory=ChainMap)

    def inner(self, is_kept: bool) -> "TrueValues":
        """A scope for one run of a subgraph."""
        own = self.origins.new_child(), self.certainties.new_child(), self.peaks.new_child(), self._held.new_child()
        return TrueValues(self.store, is_kept and self.is_kept, *own)

    def __contains__(self, name: str) -> bool:
        return name in self._held

    def __getitem__(self, name: str) -> Value:
        held = self._held[name]
        return self.store.read(held) if isinstance(held, onnx.TensorProto) else held

    def put(self, name: str, value: "Value | onnx.TensorProto", origin: Dependence, certainty: Certainty) -> None:
        self.origins[name], self.certainties[name], self._held[name] = origin, certainty, value
        if self.is_kept and isinstance(value, Tensor) and value.dtype is not dtypes.STRING:
            if origin is Dependence.INPUTS:
                self.peaks[name] = _peak(value)
            if value.data.nbytes > _IN_MEMORY_BYTES:
                self._held[name] = self.store.kept(name, value)

    def is_true(self, name: str) -> bool:
        return name in self and self.certainties[name].is_true

    def is_tensor(self, name: str) -> bool:
        return not isinstance(self._held[name], list | Map | None)

    def as_constant(self, name: str) -> "Tensor | onnx.TensorProto":
        """A weight stays as the model stores it, and what is large stays in its file."""
        held = self._held[name]
        return held if isinstance(held, onnx.TensorProto) else leaves(held)[0]

    def dtype(self, name: str) -> DType | None:
        held = self._held[name]
        if isinstance(held, onnx.TensorProto):
            return dtypes.by_code(held.data_type)
        return held.dtype if isinstance(held, Tensor) else None

    def shape(self, name: str) -> Shape | None:
        held = self._held[name]
        if isinstance(held, onnx.TensorProto):
            return tuple(held.dims)
        return held.shape if isinstance(held, Tensor) else None

    def elements(self, name: str) -> int:
        held = self._held[name]
        if isinstance(held, onnx.TensorProto):
            return math.prod(held.dims)
        return sum(tensor.data.size for tensor in leaves(held))

    def bytes(self, name: str) -> int:
        held = self._held[name]
        return byte_size(held) if isinstance(held, onnx.TensorProto) else sum(x.data.nbytes for x in leaves(held))


def _peak(x: Tensor) -> float:
    """Infinite if it holds a NaN."""
    numbers = x.data if x.dtype is dtypes.F32 else x.numbers()
    if x.dtype.kind == "complex":
        numbers = np.abs(numbers)
    ends = float(numbers.min(initial=0)), float(numbers.max(initial=0))
    return math.inf if any(map(math.isnan, ends)) else max(map(abs, ends))
