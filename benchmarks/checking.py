"""Time `onnx_conform.check` on a small model, beside a bare onnxruntime session in this process."""

import os
import statistics
import time
from collections.abc import Callable

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

import onnx_conform

CALLS = 200
MODEL = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18]>
    layer (float[4, 16] x, float[16, 8] w, float[8] b) => (float[4, 8] y) {
        p = MatMul(x, w)
        s = Add(p, b)
        y = Relu(s)
    }""")
RANDOM = np.random.default_rng(0)
INPUTS = {
    name: RANDOM.standard_normal(shape, np.float32) for name, shape in [("x", (4, 16)), ("w", (16, 8)), ("b", (8,))]
}


def checked() -> None:
    assert onnx_conform.check(MODEL, INPUTS, backend="onnxruntime")


def bare() -> None:
    """Like `check`, it prepares the model anew. It judges nothing."""
    onnxruntime.InferenceSession(MODEL.SerializeToString()).run(None, INPUTS)


def milliseconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - started)


def main() -> None:
    print(f"{'milliseconds':28}{'first':>8}{'second':>8}{'median':>8}")
    calls: dict[str, Callable[[], object]] = {
        "check": checked,
        "expect": lambda: onnx_conform.expect(MODEL, INPUTS),
        "a bare onnxruntime session": bare,
    }
    for name, call in calls.items():
        first, *later = (milliseconds(call) for _ in range(CALLS + 1))
        print(f"{name:28}{first:8.1f}{later[0]:8.1f}{statistics.median(later):8.1f}")
    print(f"load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
