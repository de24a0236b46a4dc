"""Short graphs that optimisers rewrite, each also with the attributes under which the rewrite is not valid."""

from collections.abc import Callable, Iterator

import numpy as np

from onnx_conform.operators.declare import Family, Graph
from onnx_conform.operators.inputs import Input, distinct, integers, ints, signed, small, uniform, values
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType

_OPSET = 21


def data(*shape: int) -> Input:
    """Inexact data. A fused form rounds its folded constants, which only the bound of inexact sums covers."""
    return signed(0.5, 2, *shape)


def weights(*shape: int) -> Input:
    return data(*shape).constant()


def after_conv(dtype: DType) -> Iterator[Graph]:
    conv = {"x": data(1, 2, 3, 4), "w": weights(4, 2, 2, 2), "b": weights(4)}
    norm = {"scale": weights(4), "shift": weights(4), "mean": weights(4), "variance": uniform(0.5, 2, 4).constant()}
    bn = "y = BatchNormalization{}(c, scale, shift, mean, variance)"
    with_bias, plain = "c = Conv(x, w, b)\n", bn.format("")
    yield Graph("batchnorm", with_bias + plain, **conv, **norm)
    yield Graph("batchnorm_no_bias", f"c = Conv(x, w)\n{plain}", x=conv["x"], w=conv["w"], **norm)
    yield Graph("batchnorm_large_epsilon", with_bias + bn.format("<epsilon=2.0>"), **conv, **norm)
    yield Graph("batchnorm_groups", f"c = Conv<group=2>(x, w, b)\n{plain}", **conv | {"w": weights(4, 1, 2, 2)}, **norm)
    yield Graph("batchnorm_fed_mean", with_bias + plain, **conv, **norm | {"mean": data(4)})
    yield Graph("batchnorm_conv_used_twice", f"{with_bias}{plain}\nz = Add(y, c)", **conv, **norm)
    yield Graph("batchnorm_after_relu", f"r = Conv(x, w, b)\nc = Relu(r)\n{plain}", **conv, **norm)
    yield Graph(
        "batchnorm_transposed", f"c = ConvTranspose(x, w, b)\n{plain}", **conv | {"w": weights(2, 4, 2, 2)}, **norm
    )
    square = conv | {"x": data(1, 2, 5, 5)}  # the output's width equals its channels, so a wrong axis fits
    for op in ("Add", "Mul"):
        for name, shape in {"channels": (4, 1, 1), "width": (4,), "scalar": (), "higher_rank": (1, 1, 4, 1, 1)}.items():
            yield Graph(f"{op.lower()}_{name}", f"{with_bias}y = {op}(c, k)", **square, k=weights(*shape))
    yield Graph("clip", f"{with_bias}y = Clip(c, low, high)", **conv, low=values(-1).constant(), high=values(2))
    yield Graph("add_relu", f"{with_bias}s = Add(c, k)\ny = Relu(s)", **conv, k=data(1, 4, 2, 3))


def after_matmul(dtype: DType) -> Iterator[Graph]:
    shapes = {"row": (4,), "column": (4, 1), "scalar": (), "matrix": (4, 4), "higher_rank": (2, 1, 4)}
    for name, shape in shapes.items():
        yield Graph(f"add_{name}", "p = MatMul(x, w)\ny = Add(p, b)", x=data(4, 3), w=weights(3, 4), b=weights(*shape))
    for name, x, b in (("batch", (2, 4, 3), (4,)), ("vector", (3,), (4,)), ("bias_widens", (1, 3), (5, 4))):
        yield Graph(f"add_{name}", "p = MatMul(x, w)\ny = Add(b, p)", x=data(*x), w=weights(3, 4), b=weights(*b))
    operands = {"x": uniform(0.5, 2, 3, 3), "w": uniform(0.5, 2, 3, 3).constant()}
    for name, step in {
        "scaled": "Mul(p, k)",
        "divided": "Div(p, k)",
        "divides": "Div(k, p)",
        "subtracted": "Sub(k, p)",
    }.items():
        yield Graph(name, f"p = MatMul(x, w)\ny = {step}", **operands, k=weights())
    yield Graph("scale_raises_the_rank", "p = MatMul(x, w)\ny = Mul(p, k)", **operands, k=weights(1, 1, 1))
    yield Graph("gemm_then_add", "p = Gemm<alpha=2.0, beta=0.5>(x, w)\ny = Add(p, b)", **operands, b=weights(3))
    yield Graph("gemm_then_sum", "p = Gemm<alpha=2.0, beta=0.5>(x, w)\ny = Sum(p, b)", **operands, b=weights(3))
    for name, perm in {
        "last_axes": "0, 2, 1",
        "batch_axes": "1, 0, 2",
        "rotated": "1, 2, 0",
        "unmoved": "0, 1, 2",
    }.items():
        text = f"t = Transpose<perm=[{perm}]>(x)\ny = MatMul(t, w)"
        yield Graph(f"transposed_{name}", text, x=data(3, 3, 3), w=data(3, 3, 3))
    yield Graph("transposed_by_vector", "t = Transpose(x)\ny = MatMul(t, w)", x=data(3, 3), w=data(3))
    for name, perm in (("transposed", "1, 0"), ("unmoved", "0, 1")):
        yield Graph(f"gemm_of_{name}", f"t = Transpose<perm=[{perm}]>(x)\ny = Gemm<transA=1>(t, w)", **operands)


def cast_pairs(dtype: DType) -> Iterator[Graph]:
    if dtype.is_float:
        through = {"i32": [2.25, -7.25, 100], "bool": [2.5, 0, -3], "f8e4m3fn": [1.3, 17, -300], "f64": [1.3, 17, -300]}
        through |= {"f16": [1e6, 2, -1e6]} if dtype is dtypes.F32 else {}
    else:
        through = {"i8": [200, -200, 5], "u8": [-1, 300, 5], "bool": [7, 0, -3], "u32": [-1, 5, 7], "f32": [3, -5, 7]}
    for name, numbers in through.items():
        for back in (dtype, dtypes.F64 if dtype.is_float else dtypes.I64):
            text = f"m = Cast<to={dtypes.by_name(name).code}>(x)\ny = Cast<to={back.code}>(m)"
            yield Graph(f"through_{name}_to_{back.name}", text, x=values(numbers))


def transpose_pairs(dtype: DType) -> Iterator[Graph]:
    x, there, back = distinct(3, 3, 3), "t = Transpose<perm=[1, 2, 0]>(x)\n", "\ny = Transpose<perm=[2, 0, 1]>(u)"
    for name, second in {
        "inverse": "<perm=[2, 0, 1]>",
        "same": "<perm=[1, 2, 0]>",
        "swap": "<perm=[0, 2, 1]>",
        "default": "",
    }.items():
        yield Graph(name, f"{there}y = Transpose{second}(t)", x=x)
    between: dict[str, tuple[str, dict[str, Input]]] = {
        "add_vector": ("Add(t, k)", {"k": distinct(3).constant()}),
        "add_matrix": ("Add(t, k)", {"k": distinct(3, 1)}),
        "concat": ("Concat<axis=-1>(t, k)", {"k": distinct(3, 3, 1).constant()}),
        "reduce": ("ReduceMax(t, axes)", {"axes": ints([-1])}),
        "pad": ("Pad(t, pads)", {"pads": ints([1, 0, 0, 0, 2, 0])}),
        "slice": ("Slice(t, starts, ends, axes)", {"starts": ints([1]), "ends": ints([3]), "axes": ints([0])}),
        "tile": ("Tile(t, repeats)", {"repeats": ints([2, 1, 1])}),
        "argmax": ("ArgMax(t)", {}),
    }
    for name, (step, more) in between.items():
        yield Graph(f"around_{name}", f"{there}u = {step}{back}", x=x, **more)
    yield Graph("around_softmax", f"{there}u = Softmax(t){back}", x=data(3, 3, 3))
    yield Graph("used_twice", f"{there}u = Identity(t){back}\nz = Sub(y, t)", x=x)
    yield Graph("then_reshape", f"{there}y = Reshape(t, shape)", x=distinct(2, 1, 3), shape=ints([2, 3]))


def after_pad(dtype: DType) -> Iterator[Graph]:
    x, pads, kernel = integers(-9, -1, 1, 2, 4, 4), ints([0, 0, 1, 1, 0, 0, 1, 0]), "kernel_shape=[2, 2]"
    steps = {
        "max": f"MaxPool<{kernel}>(p)",  # the zeros beat every element, which MaxPool's own padding never does
        "average": f"AveragePool<{kernel}>(p)",
        "average_counting_pads": f"AveragePool<{kernel}, count_include_pad=1>(p)",
        "average_with_own_pads": f"AveragePool<{kernel}, pads=[1, 0, 0, 1]>(p)",
        "average_strided": f"AveragePool<{kernel}, strides=[2, 2]>(p)",
        "conv": "Conv(p, w)",
        "conv_same": 'Conv<auto_pad="SAME_UPPER">(p, w)',
    }
    for name, step in steps.items():
        more = {"w": small(2, 2, 2, 2).constant()} if "Conv" in step else {}
        yield Graph(f"zeros_{name}", f"p = Pad(x, pads)\ny = {step}", x=x, pads=pads, **more)
        if name in ("max", "average", "conv"):
            fill = values(-5).constant()
            yield Graph(f"value_{name}", f"p = Pad(x, pads, fill)\ny = {step}", x=x, pads=pads, fill=fill, **more)
            yield Graph(f"reflect_{name}", f'p = Pad<mode="reflect">(x, pads)\ny = {step}', x=x, pads=pads, **more)
            yield Graph(f"batch_{name}", f"p = Pad(x, pads)\ny = {step}", x=x, pads=ints([1, *[0] * 7]), **more)
            yield Graph(
                f"cropping_{name}", f"p = Pad(x, pads)\ny = {step}", x=x, pads=ints([0, 0, -1, *[0] * 5]), **more
            )


def quantise_pairs(dtype: DType) -> Iterator[Graph]:
    def grid(suffix: str, scale: float, zero: int, to: DType = dtypes.U8) -> dict[str, Input]:
        return {f"scale{suffix}": values(scale).constant(), f"zero{suffix}": values(zero).of(to).constant()}

    def pair(source: str, suffix: str) -> str:
        settings = f"scale{suffix}, zero{suffix}"
        return f"q{suffix} = QuantizeLinear({source}, {settings})\nd{suffix} = DequantizeLinear(q{suffix}, {settings})"

    # Clear of every tie of these scales, and wide enough to saturate.
    x = values((np.arange(-24, 24) * 6 + 0.3).reshape(1, 1, 6, 8))
    first = grid("1", 1, 101)
    yield Graph("rounds_and_saturates", pair("x", "1"), x=x, **first)
    seconds = {
        "same": grid("2", 1, 101),
        "finer": grid("2", 0.25, 3),
        "signed": grid("2", 1, -7, dtypes.I8),
        "coarser": grid("2", 3, 50),
    }
    for name, second in seconds.items():
        yield Graph(f"twice_{name}", f"{pair('x', '1')}\n{pair('d1', '2')}", x=x, **first, **second)
    for name, step in {
        "relu": "Relu(d1)",
        "max_pool": "MaxPool<kernel_shape=[2, 2]>(d1)",
        "transpose": "Transpose(d1)",
    }.items():
        for other in ("same", "finer"):
            text = f"{pair('x', '1')}\nm = {step}\n{pair('m', '2')}"
            yield Graph(f"around_{name}_{other}", text, x=x, **first, **seconds[other])
    for zero in (0, 101):
        yield Graph(f"relu_zero_{zero}", f"r = Relu(x)\n{pair('r', '1')}", x=x, **grid("1", 1, zero))
    ends = {"low": values(-20).constant(), "high": values(40).constant()}
    yield Graph("clip", f"r = Clip(x, low, high)\n{pair('r', '1')}", x=x, **ends, **first)


def neutral_steps(dtype: DType) -> Iterator[Graph]:
    """Steps that look as if they did nothing."""
    x = data(3)
    for op, neutral in (("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1)):
        for name, shape in (("raises_the_rank", (1, 1)), ("broadcasts", (2, 1))):
            k = values(np.full(shape, neutral)).constant()
            yield Graph(f"{op.lower()}_{name}", f"m = {op}(x, k)\ny = Neg(m)", x=x, k=k)
        yield Graph(f"{op.lower()}_from_the_left", f"m = {op}(k, x)\ny = Neg(m)", x=x, k=values(neutral).constant())
    ends = {"low": values(-3).constant(), "high": values(-1).constant()}
    yield Graph("relu_then_clip_below_zero", "r = Relu(x)\ny = Clip(r, low, high)", x=data(9), **ends)
    yield Graph("reciprocal_times", "r = Div(one, x)\ny = Mul(r, k)", x=x, one=values([[1]]).constant(), k=data(3))
    yield Graph(
        "reshape_twice",
        "r = Reshape(x, first)\ny = Reshape(r, second)",
        x=distinct(2, 6),
        first=ints([4, 3]),
        second=ints([0, -1]),
    )
    yield Graph(
        "slice_all_backwards",
        "s = Slice(x, start, end, axis, step)\ny = Neg(s)",
        x=x,
        start=ints([-1]),
        end=ints([-(2**63)]),
        axis=ints([0]),
        step=ints([-1]),
    )


def _family(name: str, cases: Callable[[DType], Iterator[Graph]], *types: DType) -> Family:
    return Family(name, _OPSET, types or (dtypes.F32, dtypes.F16), cases)


DECLARATIONS = [
    _family("after_conv", after_conv),
    _family("after_matmul", after_matmul),
    _family("after_pad", after_pad),
    _family("cast_pairs", cast_pairs, dtypes.F32, dtypes.F16, dtypes.I32),
    _family("transpose_pairs", transpose_pairs),
    _family("quantise_pairs", quantise_pairs, dtypes.F32),
    _family("neutral_steps", neutral_steps),
]
