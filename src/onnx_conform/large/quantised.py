"""Products and convolutions of bytes, and quantising."""

from collections.abc import Iterator
from typing import Any

from onnx_conform.large.convolutions import layers
from onnx_conform.large.data import held, scaled, spiky
from onnx_conform.large.declare import BYTES, AtSize
from onnx_conform.large.products import LAYERS, TOGETHER
from onnx_conform.large.sizes import FEW, PAST_16_BITS, each_in_turn, named
from onnx_conform.operators.declare import Draft, Graph, Target
from onnx_conform.operators.inputs import Input, choice, integers, small, uniform, values
from onnx_conform.values.dtypes import F32, I8, I32, U8, DType
from onnx_conform.values.tensors import Array

_MOST_TERMS = 1024  # of ±1, so that hardly any sum leaves a byte's range
_ZERO = {U8: 120, I8: -3}
_LAYERS = ("projection", "decoding_step", "decoding_step_ragged", "few_tokens")
_PRODUCTS: dict[str, tuple[int, ...]] = {name: LAYERS[name] for name in _LAYERS}
_PRODUCTS |= {named(shape): shape for shape in (*TOGETHER[1:6], *each_in_turn((20, 24, 40), FEW))}
_CONVOLUTIONS = dict(list(layers().items())[::3])


def _any_byte(dtype: DType, *shape: int) -> Input:
    return integers(*((0, 255) if dtype is U8 else (-128, 127)), *shape).of(dtype)


def _weights(dtype: DType, *shape: int) -> Input:
    """Of 7 bits. A backend whose pairs of products saturate at 16 bits has the extended cases for that."""
    return integers(*((0, 63) if dtype is U8 else (-63, 63)), *shape).of(dtype)


def _other(t: Target, number: int) -> DType:
    """The weights' type: signed, as is usual, but not always."""
    return U8 if t.dtype is U8 and number % 3 == 2 else I8


def _around_zero(dtype: DType, steps: Input) -> Input:
    """`steps` from the zero point."""
    return Input(lambda random, _: steps.draw(random, F32) + _ZERO[dtype], dtype)


def _grid(dtype: DType, scale: float) -> tuple[Input, Input]:
    return values(scale).of(F32).constant(), values(_ZERO[dtype]).of(dtype).constant()


def _units(dtype: DType, shape: tuple[int, ...], axes: range) -> Input:
    """Each term is one step of the result."""
    return _around_zero(dtype, spiky(small(*shape, limit=1), 0, axes, _MOST_TERMS))


def matmul_integer(t: Target) -> Iterator[Draft]:
    for number, (name, (m, k, n)) in enumerate(_PRODUCTS.items()):
        other = _other(t, number)
        for is_constant in (True, False):
            how, b = held(_weights(other, k, n), is_constant)
            zeros = _any_byte(t.dtype), _weights(other, *[n] * ((number + is_constant) % 2)).constant(is_constant)
            yield Draft(f"{name}_{other.name}_{how}", _any_byte(t.dtype, m, k), b, *zeros)


def qlinear_matmul(t: Target) -> Iterator[Draft]:
    for number, (name, (m, k, n)) in enumerate(_PRODUCTS.items()):
        other, a = _other(t, number), _around_zero(t.dtype, small(m, k, limit=1))
        how, b = held(_units(other, (k, n), range(1)), number % 4 > 0)
        yield Draft(
            f"{name}_{other.name}_{how}", a, *_grid(t.dtype, 0.5), b, *_grid(other, 0.25), *_grid(t.dtype, 0.125)
        )


def conv_integer(t: Target) -> Iterator[Draft]:
    for number, (name, layer) in enumerate(_CONVOLUTIONS.items()):
        other = _other(t, number)
        how, w = held(_weights(other, *layer.w), number % 4 > 0)
        zeros = _any_byte(t.dtype), _weights(other).constant()
        yield Draft(f"{name}_{other.name}_{how}", _any_byte(t.dtype, *layer.x), w, *zeros, **layer.attributes)


def qlinear_conv(t: Target) -> Iterator[Draft]:
    for number, (name, layer) in enumerate(_CONVOLUTIONS.items()):
        other, x = _other(t, number), _around_zero(t.dtype, small(*layer.x, limit=1))
        w, (scale, zero) = _units(other, layer.w, range(1, len(layer.w))), _grid(other, 0.25)
        if other is I8 and number % 2:  # symmetric weights have kernels of their own
            name, w = f"{name}_symmetric", w.changed(lambda numbers: numbers - _ZERO[I8])
            zero = values(0).of(I8).constant()
        if other is I8 and number % 4 == 1:
            name = f"{name}_per_filter"
            scale = choice([0.25, 0.5], layer.filters).of(F32).constant()
            zero = values([0] * layer.filters).of(I8).constant()
        (how, w), bias = held(w, number % 5 > 0), integers(-9, 9, layer.filters).of(I32).constant()
        inputs = x, *_grid(t.dtype, 0.5), w, scale, zero, *_grid(t.dtype, 0.125), bias
        yield Draft(f"{name}_{other.name}_{how}", *inputs, **layer.attributes)


def quantised_layer(t: Target) -> Iterator[Draft]:
    """Pairs of QuantizeLinear and DequantizeLinear, which backends fuse into an integer kernel."""

    def graph(name: str, node: str, x: tuple[int, ...], w: tuple[int, ...], axes: range) -> Graph:
        steps = "a = DequantizeLinear(x, xs, xz)", "b = DequantizeLinear(w, ws, wz)", f"p = {node}(a, b)"
        # A fused kernel may be one step off, so each term is three.
        weights = spiky(small(*w, limit=1), 0, axes, _MOST_TERMS // 8).changed(lambda numbers: 3 * numbers)
        given = {"x": _around_zero(t.dtype, small(*x, limit=1)), "w": weights.of(I8).constant()}
        given |= dict(zip(("xs", "xz", "ys", "yz"), (*_grid(t.dtype, 0.5), *_grid(t.dtype, 0.125))))
        given |= {"ws": values(0.25).of(F32).constant(), "wz": values(0).of(I8).constant()}
        return Graph(name, "\n".join([*steps, "y = QuantizeLinear(p, ys, yz)"]), **given)

    for m, k, n in ((128, 384, 384), (1, 1025, 521), (131, 521, 257)):
        yield graph(f"matmul_{m}x{k}x{n}", "MatMul", (m, k), (k, n), range(1))
    for channels, filters, side in ((64, 64, 28), (131, 67, 17)):
        x, w = (1, channels, side, side + 2), (filters, channels, 3, 3)
        yield graph(f"conv_{named(x, w)}", "Conv<pads = [1, 1, 1, 1]>", x, w, range(1, 4))


def _granularities(t: Target) -> Iterator[tuple[str, tuple[int, ...], tuple[int, ...], dict[str, Any]]]:
    """A name, the shapes of the data and of its scales, and attributes."""
    yield "per_tensor", (3, 131, 257), (), {}
    yield "per_tensor_past_65535", (2, PAST_16_BITS), (), {}
    yield "per_channel", (2, 131, 17, 19), (131,), {"axis": 1}
    yield "per_row", (1025, 67), (1025,), {"axis": 0}
    yield "per_column", (17, 4097), (4097,), {"axis": 1}
    if t.has("block_size"):
        yield "blocks_of_rows", (544, 131), (17, 131), {"axis": 0, "block_size": 32}
        yield "blocks_of_columns", (37, 2053), (37, 17), {"axis": 1, "block_size": 128}


def quantize(t: Target) -> Iterator[Draft]:
    """No ties, on which a backend that has them wrong would fail at any size."""
    for name, shape, scales, attributes in _granularities(t):
        for to in BYTES:
            x, scale = scaled(integers(-50, 50, *shape), 0.5), choice([0.125, 0.25, 0.5], *scales)
            yield Draft(f"{name}_to_{to.name}", x, scale.constant(), _any_byte(to, *scales).constant(), **attributes)


def dequantize(t: Target) -> Iterator[Draft]:
    for name, shape, scales, attributes in _granularities(t):
        scale, zero = uniform(0.01, 1, *scales).of(F32).constant(), _any_byte(t.dtype, *scales).constant()
        yield Draft(name, _any_byte(t.dtype, *shape), scale, zero, **attributes)


def dynamic_quantize(t: Target) -> Iterator[Draft]:
    """The range is set by two elements, which a thread's share may miss."""
    for length in (4097, PAST_16_BITS):
        for name, low, high in (("ends", 0, -1), ("middle", length // 2, length // 2 - 1), ("late", -1, -3)):

            def with_extremes(x: Array, low: int = low, high: int = high) -> Array:
                x[low], x[high] = -100, 155
                return x

            yield Draft(f"{length}_{name}", integers(-50, 50, length).changed(with_extremes), outputs=3)


LARGE = [
    AtSize("QLinearConv", qlinear_conv, BYTES),
    AtSize("ConvInteger", conv_integer, BYTES),
    AtSize("MatMulInteger", matmul_integer, BYTES),
    AtSize("QLinearMatMul", qlinear_matmul, BYTES),
    AtSize("quantised_layer", quantised_layer, BYTES),
    AtSize("QuantizeLinear", quantize, first_opset=21),
    AtSize("DequantizeLinear", dequantize, BYTES, first_opset=21),
    AtSize("DynamicQuantizeLinear", dynamic_quantize),
]
