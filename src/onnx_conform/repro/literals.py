"""Python source for text and values. Whatever they hold, it is only ever a literal."""

import base64
import math
import re
import textwrap
import zlib
from typing import Any

import numpy as np

from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array, Map, Tensor, Value

_WIDTH = 100
_MOST_SPELT_OUT = 1024  # elements
_NEEDS_ESCAPE = re.compile(r'[^\n -~]|\\|"(?="")')


def text_block(text: str) -> str:
    escaped = _NEEDS_ESCAPE.sub(lambda found: '\\"' if found[0] == '"' else ascii(found[0])[1:-1], f"{text}\n")
    return f'"""{escaped}"""'


def compressed(data: bytes) -> str:
    encoded = base64.b64encode(zlib.compress(data, 9)).decode()
    lines = "".join(f"\n{encoded[at : at + _WIDTH]}" for at in range(0, len(encoded), _WIDTH))
    return f"zlib.decompress(base64.b64decode({text_block(lines)}))"


def numpy_type(dtype: DType) -> str:
    if dtype.kind in ("string", "bool"):
        return dtype.numpy_name
    return f"{'np' if dtype.is_native else 'ml_dtypes'}.{dtype.numpy_name}"


def literal(value: Value) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, Map):
        return f"dict(zip({literal(value.keys)}.tolist(), {literal(value.values)}))"
    if value is None:
        return "None"
    dtype, kind = value.dtype, numpy_type(value.dtype)
    if not value.data.size:
        return f"np.empty({value.shape}, {kind})"
    if dtype is dtypes.STRING:
        return _array([ascii(text) for text in value.data.flat], value.shape, kind)
    if value.data.size <= _MOST_SPELT_OUT:
        if words := _exact_words(value):
            return _array(words, value.shape, kind)
        if dtype.is_float:  # a NaN with a payload
            bits = f"uint{max(dtype.bits, 8)}"
            words = [hex(code) for code in value.data.ravel().view(bits)]
            return f"{_array(words, value.shape, f'np.{bits}')}.view({kind})"
    return f"np.frombuffer({compressed(value.data.tobytes())}, {kind}).reshape({value.shape}).copy()"


def _exact_words(tensor: Tensor) -> list[str] | None:
    """The shortest decimal spelling that numpy reads back to the same bits."""
    dtype, numbers = tensor.dtype, tensor.numbers().ravel()
    if not dtype.is_inexact:
        return [str(number) for number in numbers.tolist()]
    wanted = tensor.to_numpy().ravel()
    parts = numbers.view(numbers.real.dtype)
    precisions = [np.float64] if dtype.name in ("f64", "c128") else [np.float32, np.float64]
    with np.errstate(all="ignore"):
        for precision in precisions:
            words = [_float_word(precision(part)) for part in parts]
            read: Array = np.array([float(word) for word in words])
            if dtype.kind == "complex":
                read, words = read.view(complex), [f"complex({a}, {b})" for a, b in zip(words[::2], words[1::2])]
            if np.array(read.tolist(), wanted.dtype).tobytes() == wanted.tobytes():
                return words
    return None


def _float_word(number: Any) -> str:
    return "-nan" if math.isnan(number) and np.signbit(number) else str(number)


def _array(words: list[str], shape: tuple[int, ...], kind: str) -> str:
    if len(nested := _nested(words, shape)) <= _WIDTH - 20:
        return f"np.array({nested}, {kind})"
    # Spaces inside a word are hidden while wrapping; `ascii` leaves no NUL in a word.
    flat = ", ".join(word.replace(" ", "\0") for word in words)
    rows = textwrap.wrap(flat, _WIDTH, break_long_words=False, break_on_hyphens=False)
    body = "".join(f"    {row}\n" for row in rows).replace("\0", " ")
    return f"np.array([\n{body}], {kind})" + ("" if len(shape) == 1 else f".reshape({shape})")


def _nested(words: list[str], shape: tuple[int, ...]) -> str:
    if not shape:
        return words[0]
    step = len(words) // shape[0]
    return f"[{', '.join(_nested(words[at : at + step], shape[1:]) for at in range(0, len(words), step))}]"
