"""Sound backends that compute in a declared arithmetic. Each runs any variant's kernels, or else the oracle's."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from faults import wgsl
from faults.call import Call, operator_named
from faults.declare import Kernel, Variant
from faults.families.sound_convolutions import filtered, windows_of
from faults.families.sound_steps import by_channel
from onnx_conform.bounds import formats
from onnx_conform.operators import OPERATORS
from onnx_conform.values import dtypes
from onnx_conform.values.checks import Arithmetic
from onnx_conform.values.tensors import Array, from_python, leaves

Change = Callable[[Array], Array]
_EVERY_OPERATOR = frozenset(name for _, name in OPERATORS)
_HOLD_GRAPHS = ("If", "Loop", "Scan", "SequenceMap")
_NAME_A_TYPE = ("to", "dtype", "output_dtype", "output_datatype", "precision")
_FACTORS = {"Conv": 2, "ConvTranspose": 2, "DeformConv": 2, "MatMul": 2, "Gemm": 2, "GroupedMatMul": 2, "Einsum": 9}
_FACTORS |= dict.fromkeys(("Attention", "LinearAttention", "GRU", "LSTM", "RNN"), 3)


@dataclass(frozen=True)
class Machine:
    name: str
    arithmetic: Arithmetic
    run: Callable[[Call, Kernel], Any]

    def hosting(self, variant: Variant | None) -> Variant:
        def kernel(c: Call) -> Any:
            return variant.kernel(c) if variant and variant.handles(c) else c.right()

        return Variant(
            f"{self.name}+{variant.name}" if variant else self.name,
            _EVERY_OPERATOR,
            lambda c: self.run(c, kernel),
            lambda c: c.op not in _HOLD_GRAPHS,
            is_sound=True,
            rewrite=variant.rewrite if variant else None,
            needs=variant.needs if variant else None,
        )


def _each(value: Any, dtype: Any, change: Change) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_each(item, dtype, change) for item in value)
    if isinstance(value, dict):
        return {key: item if isinstance(item, str) else _each(item, dtype, change)[()] for key, item in value.items()}
    return np.asarray(change(np.asarray(value))) if value is not None and value.dtype == dtype else value


def _truncated(x: Array, dropped_bits: int) -> Array:
    return np.where(np.isnan(x), x, (x.view(np.uint32) >> dropped_bits << dropped_bits).view(np.float32))


def _stored(change: Change, c: Call, kernel: Kernel, dtype: Any = np.float32) -> Any:
    """Every tensor is changed on its way into a node and out of it."""
    return _each(kernel(replace(c, inputs=_each(c.inputs, dtype, change))), dtype, change)


def _through(half: Any) -> Change:
    return lambda x: x.astype(half).astype(x.dtype)


def _saturated(x: Array) -> Array:
    """To float16, as OpenVINO compresses weights."""
    return _through(np.float16)(np.where(np.isfinite(x), np.clip(x, -65504, 65504), x))


def _native(half: Any, c: Call, kernel: Kernel) -> Any:
    """The kernel itself works in the 16-bit type, wherever the node's other types leave no doubt about its result's."""
    tensors = [x.to_numpy() for x in leaves(from_python(c.inputs))]
    if (
        c.op in ("CastLike", "BitCast", "Constant", "ConstantOfShape")
        or any(map(c.__getitem__, _NAME_A_TYPE))
        or any(x.dtype == half for x in tensors)
    ):
        return _stored(_through(half), c, kernel)
    parameters = list(operator_named(c.op).newest_schema.inputs)
    inputs = [
        _each(x, np.float32, (lambda y: y.astype(half)) if "tensor(float16)" in parameter.types else _through(half))
        for x, parameter in zip(c.inputs, [*parameters, *parameters[-1:] * len(c.inputs)])
    ]
    results = _each(kernel(replace(c, inputs=inputs)), np.float32, _through(half))
    return _each(results, half, lambda y: y.astype(np.float32))


def _mixed(half: Any, c: Call, kernel: Kernel) -> Any:
    """Half of the operators stay in float32."""
    return _native(half, c, kernel) if zlib.crc32(c.op.encode()) % 2 else kernel(c)


def _to_tf32(x: Array) -> Array:
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(fraction * 2**11) / 2**11, exponent)


def _tensor_cores(cut: Change, c: Call, kernel: Kernel) -> Any:
    count = _FACTORS.get(c.op, 0) if len(c.inputs) > 1 else 0
    results = kernel(replace(c, inputs=[*_each(c.inputs[:count], np.float32, cut), *c.inputs[count:]]))
    if c.op == "Attention" and isinstance(results, tuple):  # the keys and values that it hands on are only copied
        return (results[0], *kernel(c)[1:3], *results[3:])
    return results


def _winograd_in_tf32(c: Call, kernel: Kernel) -> Any:
    """F(2x2, 3x3), with the transformed tiles and weights rounded. Only each tile's first output is kept."""
    if c.op != "Conv" or c.x.dtype != np.float32 or c.y.shape[2:] != (3, 3) or not c.x.size:
        return _tensor_cores(_to_tf32, c, kernel)
    data = np.array([[1, 0, -1], [0, 1, 1], [0, -1, 1]], np.float32)
    weights = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1]], np.float32) / 2
    columns = windows_of(c, c.x.shape[2:], (3, 3)).gather(c.x)
    tiles = np.einsum("ij,ncj...->nci...", np.kron(data, data), columns)
    transformed = c.y.reshape(*c.y.shape[:2], 9) @ np.kron(weights, weights).T
    y = filtered(_to_tf32(tiles), _to_tf32(transformed), c["group"])
    return y if c.input(2) is None else y + by_channel(c.input(2), y.ndim)


def _flushing(c: Call, kernel: Kernel) -> Any:
    def flushed(x: Array) -> Array:
        return np.where(np.abs(x) < formats.smallest_normal(dtypes.by_name(x.dtype.name)), x * x.dtype.type(0), x)

    for dtype in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64):
        kernel = partial(_stored, flushed, kernel=kernel, dtype=dtype)
    return kernel(c)


def _shader(side: int, c: Call, kernel: Kernel) -> Any:
    return _flushing(c, lambda inner: wgsl.result(inner, side) if wgsl.has(inner) else kernel(inner))


MACHINES = [
    Machine("f16-native", "f16", partial(_native, np.float16)),
    Machine("f16-mixed", "f16", partial(_mixed, np.float16)),
    Machine("f16-saturating", "f16", partial(_stored, _saturated)),
    Machine("bf16-native", "bf16", partial(_native, ml_dtypes.bfloat16)),
    Machine("bf16-truncating", "bf16", partial(_stored, partial(_truncated, dropped_bits=16))),
    Machine("f16-through-bf16", "f16-as-bf16", partial(_stored, _through(ml_dtypes.bfloat16), dtype=np.float16)),
    Machine("tf32-winograd", "tf32", _winograd_in_tf32),
    Machine("tf32-truncating", "tf32", partial(_tensor_cores, partial(_truncated, dropped_bits=13))),
    Machine("flushing", "flush-to-zero", _flushing),
    Machine("shader-high", "fast-math", partial(_shader, 1)),
    Machine("shader-low", "fast-math", partial(_shader, -1)),
]
