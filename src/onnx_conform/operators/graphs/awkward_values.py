"""Graphs that optimisers fuse, on values that a fused kernel tends to mishandle: NaN, and rows without variance."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from onnx_conform.operators.declare import Family, Graph
from onnx_conform.operators.inputs import Input, ints, signed, uniform, values
from onnx_conform.operators.norms.cases import CANCELS, flat_rows, gains, nearly_flat_rows, offsets
from onnx_conform.values.dtypes import F32, DType

_ACTIVATIONS = {
    "relu": "y = Relu(r)",
    "clip": "y = Clip(r, low, high)",
    "leaky_relu": "y = LeakyRelu<alpha=0.25>(r)",
    "hard_sigmoid": "y = HardSigmoid(r)",
    "sigmoid": "y = Sigmoid(r)",
    "tanh": "y = Tanh(r)",
}


def _weights(*shape: int) -> Input:
    return signed(0.5, 2, *shape).constant()


def _with_nan(*shape: int) -> Input:
    """NaN is the first and the last element, so that it reaches a kernel's body and its tail."""
    is_at_an_end = np.zeros(shape, bool)
    is_at_an_end.flat[[0, -1]] = True
    return signed(0.5, 2, *shape).changed(lambda array: np.where(is_at_an_end, np.nan, array))


def nan_through_fusions(dtype: DType) -> Iterator[Graph]:
    norm = {"scale": _weights(16), "b": _weights(16), "mean": _weights(16), "variance": uniform(1, 2, 16).constant()}
    producers = {
        "conv": ("r = Conv(x, w, b)", {"x": _with_nan(1, 3, 5, 7), "w": _weights(5, 3, 3, 3), "b": _weights(5)}),
        "pointwise_conv": ("r = Conv(x, w)", {"x": _with_nan(1, 16, 3, 5), "w": _weights(16, 16, 1, 1)}),
        "gemm": ("r = Gemm(x, w, b)", {"x": _with_nan(3, 4), "w": _weights(4, 19), "b": _weights(19)}),
        "matmul_add": (
            "p = MatMul(x, w); r = Add(p, b)",
            {"x": _with_nan(3, 4), "w": _weights(4, 19), "b": _weights(19)},
        ),
        "batchnorm": ("r = BatchNormalization(x, scale, b, mean, variance)", {"x": _with_nan(1, 16, 3, 3), **norm}),
    }
    for producer, (nodes, given) in producers.items():
        for activation, last in _ACTIVATIONS.items():
            limits = {"low": values(0).constant(), "high": values(6).constant()} if activation == "clip" else {}
            graph = Graph(f"{producer}_{activation}", f"{nodes}; {last}", **given, **limits)
            graph.special = True
            yield graph


def flat_layer_norms(takes_axes: bool, dtype: DType) -> Iterator[Graph]:
    """The levels are such that the mean's own error, squared, stays below epsilon. So no sound root is NaN."""
    mean = "ReduceMean({}, axes)" if takes_axes else "ReduceMean<axes=[-1]>({})"
    norm = f"""mean = {mean.format("x")}; d = Sub(x, mean); square = Pow(d, two); variance = {mean.format("square")}
        padded = Add(variance, epsilon); root = Sqrt(padded); n = Div(d, root); scaled = Mul(n, scale)
        y = Add(scaled, bias)"""
    constants = {"two": values(2).constant(), "epsilon": values(1e-5).constant()}
    constants |= {"axes": ints([-1])} if takes_axes else {}
    for length, level in ((8, 500), (256, 24)):
        given = constants | {"scale": gains(length).constant(), "bias": offsets(length).constant()}
        flat, skip = flat_rows(2, 8, length, level=level), flat_rows(2, 8, length, level=1)
        nearly = nearly_flat_rows(2, 8, length, level=level, step=2.0**-7)
        for graph in (
            Graph(f"flat_rows_of_{length}", norm, x=flat, **given),
            Graph(f"nearly_flat_rows_of_{length}", norm, x=nearly, **given),
            Graph(f"flat_sums_of_{length}", f"x = Add(hidden, skip); {norm}", hidden=flat, skip=skip, **given),
        ):
            graph.careful, graph.silent = True, CANCELS  # fused, it is LayerNormalization
            yield graph


DECLARATIONS = [
    Family("nan_through_fusions", 15, (F32,), nan_through_fusions),
    Family("flat_layer_norm", 18, (F32,), partial(flat_layer_norms, True)),
    Family("flat_layer_norm_by_attributes", 13, (F32,), partial(flat_layer_norms, False)),
]
