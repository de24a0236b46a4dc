"""A backend's outputs, on their way from a worker to whoever asked for the values and not just for a verdict."""

from pathlib import Path
from typing import Any

import msgspec

from onnx_conform.support.files import write_atomically
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Map, Tensor, Value


def write_outputs(path: Path, outputs: list[Value]) -> None:
    write_atomically(path, msgspec.msgpack.encode(as_plain(outputs)))


def take_outputs(path: Path) -> list[Value] | None:
    """Read the outputs and delete their file. It gives None if the backend gave none."""
    if not path.exists():
        return None
    outputs = [_value(item) for item in msgspec.msgpack.decode(path.read_bytes())]
    path.unlink()
    return outputs


def as_plain(value: Value) -> Any:
    """A copy, in built-in types."""
    if isinstance(value, list):
        return [as_plain(item) for item in value]
    if isinstance(value, Map):
        return {"keys": as_plain(value.keys), "values": as_plain(value.values)}
    return value and {"dtype": value.dtype.name, "shape": value.shape, "bytes": value.to_bytes()}


def _value(plain: Any) -> Value:
    if isinstance(plain, list):
        return [_value(item) for item in plain]
    if plain and "keys" in plain:
        return Map(_tensor(plain["keys"]), _tensor(plain["values"]))
    return plain and _tensor(plain)


def _tensor(plain: dict[str, Any]) -> Tensor:
    return Tensor.from_bytes(dtypes.by_name(plain["dtype"]), tuple(plain["shape"]), plain["bytes"])
