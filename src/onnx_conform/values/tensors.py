"""Values in memory and as bytes.

Types that numpy lacks are held as bit patterns, so a run needs ml_dtypes (over a second to
import) only if its backend does.
"""

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnx_conform.support.text import plural
from onnx_conform.support.unchanging import unchanging
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

# numpy takes longer to name a type, or to look one up by its name, than to copy a small tensor.
_NATIVE = {np.dtype(each.storage): each for each in dtypes.ALL if each.is_native and each.bits}
_AS_STORED = {each: np.dtype(np.dtype(each.storage).newbyteorder("<").str) for each in dtypes.ALL}


@unchanging
class Tensor:
    dtype: DType
    data: Array  # of `dtype.storage`, one item per element

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @classmethod
    def from_numpy(cls, array: Any) -> "Tensor":
        array = np.asarray(array)
        if native := _NATIVE.get(array.dtype):
            return cls(native, array)
        if array.dtype.kind in "OUST":
            texts = np.array([_text(item) for item in array.ravel().tolist()], dtype=object)
            return cls(dtypes.STRING, texts.reshape(array.shape))
        dtype = dtypes.by_name(array.dtype.name)
        if dtype.is_native:
            return cls(dtype, array.astype(dtype.storage, copy=False))
        codes = array.view(dtype.storage)
        return cls(dtype, np.asarray(codes & (2**dtype.bits - 1)))

    def to_numpy(self) -> Array:
        """A fresh, writable array of the numpy or ml_dtypes type."""
        if self.dtype.is_native:
            return self.data.copy()
        import ml_dtypes

        return np.asarray(self.data.copy().view(getattr(ml_dtypes, self.dtype.numpy_name)))

    @classmethod
    def from_bytes(cls, dtype: DType, shape: tuple[int, ...], raw: bytes | memoryview) -> "Tensor":
        count = math.prod(shape)
        if dtype.kind == "string":
            return cls(dtype, _split_strings(bytes(raw), count).reshape(shape))
        if len(raw) != dtype.byte_size(count):
            raise ValueError(f"{len(raw)} bytes where {describe(dtype, shape)} needs {dtype.byte_size(count)}")
        if dtype.bits >= 8:
            stored = np.frombuffer(raw, _AS_STORED[dtype]).reshape(shape)
            return cls(dtype, stored if stored.dtype.isnative else stored.astype(dtype.storage))
        if dtype.bits == 4:  # the usual width of large weights, for which this is ten times as fast
            pairs = np.frombuffer(raw, np.uint8)
            return cls(dtype, np.stack([pairs & 15, pairs >> 4], 1).ravel()[:count].reshape(shape))
        bits = np.unpackbits(np.frombuffer(raw, np.uint8), count=count * dtype.bits, bitorder="little")
        codes = np.packbits(bits.reshape(count, dtype.bits), axis=1, bitorder="little")
        return cls(dtype, codes.reshape(shape))

    def to_bytes(self) -> bytes:
        if self.dtype.kind == "string":
            encoded = [text.encode("utf-8", "surrogateescape") for text in self.data.flat]
            return b"".join(struct.pack("<I", len(item)) + item for item in encoded)
        if self.dtype.bits >= 8:
            return self.data.astype(self.data.dtype.newbyteorder("<"), copy=False).tobytes()
        bits = np.unpackbits(self.data.reshape(-1, 1), axis=1, count=self.dtype.bits, bitorder="little")
        return np.packbits(bits, bitorder="little").tobytes()

    def numbers(self) -> Array:
        """The elements in a numpy type that holds each exactly: float64 for every float."""
        dtype = self.dtype
        if dtype.is_float and dtype.bits <= 8:
            return np.asarray(float_table(dtype)[self.data])
        if dtype.is_float:
            floats = self.data
            if dtype is dtypes.BF16:
                floats = np.asarray(floats.astype(np.uint32) << 16).view(np.float32)
            with np.errstate(invalid="ignore"):  # signalling NaNs
                return floats.astype(np.float64)
        if dtype.kind == "int" and dtype.bits < 8:
            sign = 1 << (dtype.bits - 1)
            return np.asarray((self.data.astype(np.int8) ^ sign) - sign)
        return self.data


@dataclass(frozen=True, eq=False)
class Map:
    """A map from integers or strings to single elements, as all operators take. The order means nothing."""

    keys: Tensor
    values: Tensor

    def __post_init__(self) -> None:
        if len(self.keys.shape) != 1 or self.keys.shape != self.values.shape:
            raise ValueError(f"a map has keys of shape {list(self.keys.shape)} and values of {list(self.values.shape)}")
        if not (self.keys.dtype.is_integer or self.keys.dtype is dtypes.STRING):
            raise ValueError(f"a map's keys are {self.keys.dtype.name}, and neither integers nor strings")

    @classmethod
    def from_dict(cls, items: Mapping[Any, Any]) -> "Map":
        """Python's floats have no ONNX type. They count as float32, the only one that an operator puts in a map."""
        values = [np.float32(value) if type(value) is float else value for value in items.values()]
        keys = np.array(list(items), object if any(isinstance(key, str | bytes) for key in items) else np.int64)
        return cls(Tensor.from_numpy(keys), Tensor.from_numpy(values))

    def in_key_order(self) -> "Map":
        order = np.argsort(self.keys.data, kind="stable")
        return Map(*(Tensor(part.dtype, part.data[order]) for part in (self.keys, self.values)))


# None is an optional that holds nothing; a list is a sequence.
Value: TypeAlias = "Tensor | Map | list[Value] | None"


def from_python(value: Any) -> Value:
    if isinstance(value, np.ndarray):
        return Tensor.from_numpy(value)
    if value is None or isinstance(value, Tensor | Map):
        return value
    if isinstance(value, Mapping):
        return Map.from_dict(value)
    if isinstance(value, list | tuple):
        return [from_python(item) for item in value]
    return Tensor.from_numpy(value)


def to_python(value: Value) -> Any:
    if isinstance(value, list):
        return [to_python(item) for item in value]
    if isinstance(value, Map):
        return dict(zip(value.keys.data.tolist(), value.values.to_numpy()))
    return None if value is None else value.to_numpy()


def converted(tensor: Tensor, dtype: DType) -> Tensor | None:
    """The same numbers in another type, rounded if that is a float. None if it cannot hold them."""
    if "string" in (tensor.dtype.kind, dtype.kind) or (tensor.dtype.kind == "complex") != (dtype.kind == "complex"):
        return None
    numbers, target = tensor.numbers(), Tensor(dtype, np.zeros((), dtype.storage)).to_numpy().dtype
    with np.errstate(all="ignore"):
        result = Tensor.from_numpy(numbers.astype(target))
    return result if dtype.is_inexact or _are_equal(result.numbers().ravel(), numbers.ravel()) else None


def _are_equal(a: Array, b: Array, part: int = 1 << 16) -> bool:
    """Python compares an integer with a float exactly, and numpy does not."""
    return all(a[at : at + part].tolist() == b[at : at + part].tolist() for at in range(0, len(a), part))


def leaves(value: Value) -> list[Tensor]:
    """The tensors that hold its elements. A map's keys are not among them."""
    if isinstance(value, Map):
        return [value.values]
    if isinstance(value, list):
        return [tensor for item in value for tensor in leaves(item)]
    return [] if value is None else [value]


def mapped(value: Value, change: Callable[[Tensor], Tensor]) -> Value:
    """The value with each of its `leaves` changed."""
    if isinstance(value, list):
        return [mapped(item, change) for item in value]
    if isinstance(value, Map):
        return Map(value.keys, change(value.values))
    return None if value is None else change(value)


def describe(dtype: DType, shape: tuple[int, ...]) -> str:
    return f"{dtype.name}{list(shape)}"


def describe_value(value: Value) -> str:
    if isinstance(value, list):
        return f"a sequence of {plural(len(value), 'item')}"
    if isinstance(value, Map):
        return f"a map with {plural(value.keys.data.size, 'key')}"
    return "an empty optional" if value is None else describe(value.dtype, value.shape)


def format_element(dtype: DType, element: Any) -> str:
    """One item of `Tensor.numbers`, with enough digits to tell it from its neighbours."""
    if dtype.kind == "string":
        return repr(element[:80])
    if dtype.is_float and dtype.bits < 64:
        return str(np.float32(element))
    return str(element)


@cache
def float_table(dtype: DType) -> Array:
    """The number that each code of a float of 8 bits or fewer stands for."""
    form = dtype.format
    assert form is not None
    codes = np.arange(2**dtype.bits)
    if form.specials == "e8m0":
        return np.asarray(np.where(codes == 255, np.nan, np.ldexp(1.0, codes - form.bias)))
    sign_bit = 1 << (dtype.bits - 1)
    magnitude = codes & (sign_bit - 1)
    exponent, fraction = np.divmod(magnitude, 2**form.fraction_bits)
    significand = fraction / 2**form.fraction_bits + (exponent > 0)
    table = np.ldexp(significand, np.maximum(exponent, 1) - form.bias)
    if form.specials == "ieee":
        top = exponent == 2**form.exponent_bits - 1
        table[top] = np.where(fraction[top] == 0, np.inf, np.nan)
    elif form.specials == "fn":
        table[magnitude == sign_bit - 1] = np.nan
    elif form.specials == "fnuz":
        table[sign_bit] = np.nan
    return np.asarray(np.where(codes & sign_bit, -table, table))


def _text(item: object) -> str:
    if isinstance(item, bytes):
        return item.decode("utf-8", "surrogateescape")
    if isinstance(item, str):
        return str(item)
    raise TypeError(f"a {type(item).__name__} is not an element of any ONNX type")


def _split_strings(raw: bytes, count: int) -> Array:
    texts: list[str] = []
    end = 0
    while end + 4 <= len(raw) and len(texts) < count:
        start = end + 4
        end = start + int.from_bytes(raw[end:start], "little")
        texts.append(_text(raw[start:end]))
    if end != len(raw) or len(texts) != count:
        raise ValueError(f"{len(raw)} bytes that are not {count} length-prefixed strings")
    return np.array(texts, dtype=object)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
