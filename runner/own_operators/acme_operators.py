"""What two made-up operators mean. The first is said as an ONNX function, and the second in numpy."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.defs import OpSchema

from onnx_conform import CustomOperator, Example, NumpyReference, Tolerance

DOMAIN = "com.acme"
FLOATS = [("T", ["tensor(float)", "tensor(float16)"], "")]
random = np.random.RandomState(0)  # so that the cases are the same each time


def floats(*shape: int) -> NDArray[np.float32]:
    return random.uniform(-4, 4, shape).astype(np.float32)


SOFT_CAP = CustomOperator(
    OpSchema(
        "SoftCap",
        DOMAIN,
        1,
        doc="Y = cap * tanh(X / cap)",
        inputs=[OpSchema.FormalParameter("X", "T")],
        outputs=[OpSchema.FormalParameter("Y", "T")],
        type_constraints=FLOATS,
        attributes=[OpSchema.Attribute("cap", OpSchema.AttrType.FLOAT, "The limit of the result")],
    ),
    onnx.parser.parse_function("""
        <domain: "com.acme", opset_import: ["" : 18]>
        SoftCap <cap> (X) => (Y) {
            wide = Constant <value_float: float = @cap> ()
            limit = CastLike(wide, X)
            scaled = Div(X, limit)
            squashed = Tanh(scaled)
            Y = Mul(squashed, limit)
        }"""),
    [
        Example("matrix", [floats(3, 5)], [(3, 5)], attributes={"cap": 2.0}),
        Example("far_past_the_cap", [floats(2, 3, 17) * 50], [(2, 3, 17)], attributes={"cap": 30.0}),
    ],
)


def moving_median(x: NDArray[Any], *, window: int) -> NDArray[Any]:
    if x.ndim < 1 or not 1 <= window <= x.shape[-1]:
        raise ValueError(f"a window of {window} does not fit the shape {x.shape}")
    return np.median(np.lib.stride_tricks.sliding_window_view(x, window, axis=-1), axis=-1)


MOVING_MEDIAN = CustomOperator(
    OpSchema(
        "MovingMedian",
        DOMAIN,
        1,
        doc="The median of each window along the last axis. In an even window it is the mean of the middle two.",
        inputs=[OpSchema.FormalParameter("X", "T")],
        outputs=[OpSchema.FormalParameter("Y", "T")],
        type_constraints=FLOATS,
        attributes=[OpSchema.Attribute("window", OpSchema.AttrType.INT, "Its length")],
    ),
    # The mean of two values takes at most two roundings.
    NumpyReference(moving_median, {np.float32: Tolerance(rtol=2**-22), np.float16: Tolerance(rtol=2**-9)}),
    [
        Example("odd_window", [floats(2, 9)], [(2, 7)], attributes={"window": 3}),
        Example("even_window", [floats(2, 3, 8)], [(2, 3, 5)], attributes={"window": 4}),
    ],
)

OPERATORS = [SOFT_CAP, MOVING_MEDIAN]
