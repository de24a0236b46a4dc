"""The kernels under test: custom operators for onnxruntime. onnxruntime-extensions lets them be written in Python."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnxruntime_extensions import PyCustomOpDef, get_library_path, onnx_op

__all__ = ["get_library_path"]  # which is what `custom_op_libraries` asks a module for
FLOAT = [PyCustomOpDef.dt_float]


def soft_cap(x: NDArray[np.float32], cap: float) -> NDArray[Any]:
    limit = np.float32(cap)
    return np.asarray(np.tanh(x / limit) * limit)


def moving_median(x: NDArray[np.float32], window: int) -> NDArray[Any]:
    y = np.empty((*x.shape[:-1], x.shape[-1] - window + 1), np.float32)
    for start in range(y.shape[-1]):
        ordered = np.sort(x[..., start : start + window])
        y[..., start] = (ordered[..., (window - 1) // 2] + ordered[..., window // 2]) / 2
    return y


onnx_op(op_type="com.acme::SoftCap", inputs=FLOAT, outputs=FLOAT, attrs={"cap": PyCustomOpDef.dt_float})(soft_cap)
onnx_op(op_type="com.acme::MovingMedian", inputs=FLOAT, outputs=FLOAT, attrs={"window": PyCustomOpDef.dt_int64})(
    moving_median
)
