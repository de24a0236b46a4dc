"""The ways in which a graph grows from one float value. None looks at the data, so none avoids a pole or a tie."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from graphs.builder import Builder, Edge

UNARY = (
    "Abs Neg Relu Sigmoid Tanh Exp Log Sqrt Reciprocal Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh "
    "Floor Ceil Round Sign Softplus Softsign Elu Selu LeakyRelu HardSigmoid HardSwish Gelu Mish ThresholdedRelu "
    "Shrink Identity"
)
BINARY = "Add Add Add Sub Sub Mul Mul Mul Div Div Max Min Pow Sum Mean"
REDUCTIONS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp"


@dataclass(frozen=True)
class Step:
    grow: Callable[[Builder, Edge], object]
    weight: float
    nodes: int = 1
    ranks: tuple[int, ...] = (0, 1, 2, 3, 4)


def _one_of(b: Builder, names: str) -> str:
    return b.pick(names.split())


def _axis(b: Builder, x: Edge) -> int:
    return int(b.random.randint(-len(x.sizes), len(x.sizes)))


def _binary(b: Builder, x: Edge) -> Edge:
    op, operands = _one_of(b, BINARY), (x, b.partner(x))
    return b.node(op, *(operands if b.random.rand() < 0.7 else reversed(operands)))


def _compared(b: Builder, x: Edge) -> Edge:
    if b.random.rand() < 0.2:
        return b.node("IsNaN", x)
    return b.node(_one_of(b, "Less Greater LessOrEqual GreaterOrEqual Equal"), x, b.partner(x))


def _reduced(b: Builder, x: Edge) -> Edge:
    return b.node(f"Reduce{_one_of(b, REDUCTIONS)}", x, b.integers([_axis(b, x)]), keepdims=b.pick([0, 1]))


def _matmul(b: Builder, x: Edge) -> Edge:
    shape = (x.sizes[-1], b.pick([1, 3, 4]))
    return b.node("MatMul", x, b.weights(*shape) if b.random.rand() < 0.6 else b.input(shape))


def _gemm(b: Builder, x: Edge) -> Edge:
    return b.node("Gemm", x, b.weights(3, x.sizes[1]), b.weights(3), transB=1, alpha=b.pick([1.0, 0.5]))


def _conv(b: Builder, x: Edge) -> Edge:
    spatial, width = len(x.sizes) - 2, b.pick([1, 3])
    weights = b.weights(2, x.sizes[1], *[width] * spatial)
    return b.node("Conv", x, weights, b.pick([None, b.weights(2)]), pads=[width // 2] * 2 * spatial)


def _pool(b: Builder, x: Edge) -> Edge:
    if b.random.rand() < 0.3:
        return b.node(_one_of(b, "GlobalAveragePool GlobalMaxPool"), x)
    return b.node(_one_of(b, "AveragePool MaxPool"), x, kernel_shape=[min(2, size) for size in x.sizes[2:]])


def _channel_norm(b: Builder, x: Edge) -> Edge:
    channels = x.sizes[1]
    scale, bias = b.weights(channels), b.weights(channels)
    if b.random.rand() < 0.4:
        return b.node("InstanceNormalization", x, scale, bias)
    variance = b.constant(b.random.uniform(0.1, 4, channels))
    return b.node("BatchNormalization", x, scale, bias, b.weights(channels), variance)


def _moved(b: Builder, x: Edge) -> Edge:
    rank, axis = len(x.sizes), _axis(b, x)
    size = x.sizes[axis]
    moves = [
        lambda: b.node("Transpose", x, perm=b.random.permutation(rank).tolist()),
        lambda: b.node("Reshape", x, b.integers([size, -1])),
        lambda: b.node("Concat", x, b.pick([x, b.weights(*x.sizes)]), axis=axis),
        lambda: b.node("Slice", x, *(b.integers([number]) for number in (-1, -size - 1, axis, -2))),
        lambda: b.node("Gather", x, b.integers(b.random.randint(-size, size, 3)), axis=axis),
        lambda: b.node("Pad", x, b.integers(b.random.randint(0, 2, 2 * rank)), b.scalar()),
    ]
    return b.pick(moves)()


def _cast_and_back(b: Builder, x: Edge) -> Edge:
    to = b.pick([TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.DOUBLE])
    return b.node("Cast", b.node("Cast", x, to=to), to=b.code)


def _quantised_and_back(b: Builder, x: Edge) -> Edge:
    scale, zero = b.constant(b.pick([0.5, 0.1, 0.023])), b.constant(b.pick([0, 3]), np.int8)
    return b.node("DequantizeLinear", b.node("QuantizeLinear", x, scale, zero), scale, zero)


def _in_integers(b: Builder, x: Edge) -> Edge:
    operand = b.constant(b.pick([2, 3, 7]), np.int32)
    result = b.node(_one_of(b, "Add Mul Div Mod Max Pow"), b.node("Cast", x, to=TensorProto.INT32), operand)
    return b.node("Cast", result, to=b.code)


def _gathered_at_extreme(b: Builder, x: Edge) -> Edge:
    axis = _axis(b, x)
    return b.node("GatherElements", x, b.node(_one_of(b, "ArgMax ArgMin"), x, axis=axis), axis=axis)


_AXES, _IMAGES = (1, 2, 3, 4), (3, 4)
STEPS = [
    Step(lambda b, x: b.node(_one_of(b, UNARY), x), 30),
    Step(_binary, 28),
    Step(lambda b, x: b.node("Clip", x, b.constant(b.pick([0, -1])), b.constant(b.pick([1, 6]))), 2),
    Step(lambda b, x: b.node("PRelu", x, b.partner(x)), 1),
    Step(lambda b, x: b.node("Mod", x, b.partner(x), fmod=1), 0.5),
    Step(_compared, 1),
    Step(lambda b, x: b.node("Where", _compared(b, x), x, b.partner(x)), 3, nodes=2),
    Step(_reduced, 7, ranks=_AXES),
    Step(lambda b, x: b.node(_one_of(b, "Softmax Softmax LogSoftmax Hardmax"), x, axis=_axis(b, x)), 4, ranks=_AXES),
    Step(lambda b, x: b.node("CumSum", x, b.integers(_axis(b, x))), 1, ranks=_AXES),
    Step(_matmul, 5, ranks=_AXES),
    Step(_gemm, 3, ranks=(2,)),
    Step(_conv, 4, ranks=_IMAGES),
    Step(_pool, 3, ranks=_IMAGES),
    Step(_channel_norm, 3, ranks=_IMAGES),
    Step(lambda b, x: b.node("LayerNormalization", x, b.weights(x.sizes[-1]), b.weights(x.sizes[-1])), 2, ranks=_AXES),
    Step(
        lambda b, x: b.node("Resize", x, None, b.constant([1, 1, 2, 2], "f4"), mode=_one_of(b, "nearest linear")),
        1,
        ranks=(4,),
    ),
    Step(_moved, 10, ranks=_AXES),
    Step(_cast_and_back, 2, nodes=2),
    Step(_quantised_and_back, 1, nodes=2),
    Step(_in_integers, 1, nodes=3),
    Step(lambda b, x: b.node(_one_of(b, "ArgMax ArgMin"), x, axis=_axis(b, x)), 1, ranks=_AXES),
    Step(_gathered_at_extreme, 0.5, nodes=2, ranks=_AXES),
    Step(lambda b, x: b.node("TopK", x, b.integers([min(2, x.sizes[-1])]), outputs=2), 1, ranks=_AXES),
    Step(lambda b, x: b.node("NonZero", x), 0.5, ranks=_AXES),
    Step(lambda b, x: b.node("Shape", x), 0.5, ranks=_AXES),
]


def grown(seed: int, float_type: str, nodes: int) -> Builder:
    """Mostly a chain: each step takes the newest float value, or now and then an older one."""
    b = Builder(seed, float_type)
    b.input(tuple(b.pick([1, 2, 3, 4, 4, 5]) for _ in range(b.pick([1, 2, 2, 3, 4]))))
    while (room := nodes - len(b.nodes)) > 0:
        floats = [edge for edge in b.edges if edge.code == b.code]
        x = floats[-1] if b.random.rand() < 0.85 else b.pick(floats)
        fitting = [step for step in STEPS if step.nodes <= room and len(x.sizes) in step.ranks]
        weights = np.array([step.weight for step in fitting])
        fitting[b.random.choice(len(fitting), p=weights / weights.sum())].grow(b, x)
    return b
