"""The sizes that the spec ties together, where onnx's checker does not look and numpy would broadcast or cut.

Without this, the oracle would answer for an invalid node, and a backend could be accused over it.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import onnx

from onnx_conform.bounds.axes import normalised_axes
from onnx_conform.bounds.val import Item, Val
from onnx_conform.operators.node import Node
from onnx_conform.operators.temporal.recurrent import GATES
from onnx_conform.values.tensors import Shape

Shapes = dict[int, Shape]  # by the input's position
Ties = Iterator[tuple[int, Shape]]  # an input's position, and the shape that it must have

# One form for each input. A letter is one size, `_` any size, `*X` the remaining sizes, and `|` a choice by rank.
_BY_CHANNEL = ("_ C *D", "C", "C")
_LOSS = ("N C *D", "N *D", "C")
_FORMS = {
    "Attention": ("B _ _ E | B _ _", "B H L E | B L _", "B H L _ | B L _", "", "B H P _", "B H P _", "B"),
    "BatchNormalization": ("_ C *D", *["C | C *D"] * 4),
    "Conv": ("", "M *K", "M"),
    "DeformConv": ("", "M *K", "", "M"),
    "InstanceNormalization": _BY_CHANNEL,
    "NegativeLogLikelihoodLoss": _LOSS,
    "NonMaxSuppression": ("B N 4", "B _ N"),
    "QLinearConv": ("", "", "", "M *K", "", "", "", "", "M"),
    "RotaryEmbedding": ("B _ S _ | B S _", "P E | B S E", "P E | B S E", "B S"),
    "Scatter": ("", "*I", "*I"),
    "ScatterElements": ("", "*I", "*I"),
    "MaxUnpool": ("*X", "*X"),
    "Slice": ("", "K", "K", "K", "K"),
    "SoftmaxCrossEntropyLoss": _LOSS,
}
_RECURRENT_BY_LAYOUT = (
    ("_ B _", "D G _", "D G H", "D _", "B", "D B H", "D B H"),
    ("B _ _", "D G _", "D G H", "D _", "B", "B D H", "B D H"),
)


def require_fit(node: Node, inputs: list[Item]) -> None:
    forms, ties = _forms(node, len(inputs)), _TIES.get(node.op)
    if not (forms or ties):
        return
    shapes = {at: x.shape for at, x in enumerate(inputs) if isinstance(x, Val)}
    sizes: dict[str, Any] = {}
    for at, shape in shapes.items():
        for name, size in _named_sizes(forms[at] if at < len(forms) else "", shape):
            if sizes.setdefault(name, int(name) if name.isdigit() else size) != size:
                raise ValueError(f"input {at} has the shape {list(shape)}, which does not fit the others")
    for at, wanted in ties(node, shapes) if ties else ():
        if shapes.get(at, wanted) != wanted:
            raise ValueError(f"input {at} has the shape {list(shapes[at])}, but needs {list(wanted)}")


def require_as_declared(graph: onnx.GraphProto, inputs: list[Item]) -> None:
    """Of a subgraph, whose inputs' sizes onnx does not compare with what the node hands it."""
    for info, x in zip(graph.input, inputs):
        dims = info.type.tensor_type.shape.dim
        shape = x.shape if isinstance(x, Val) and x.ndim == len(dims) else ()
        if any(dim.HasField("dim_value") and dim.dim_value != size for dim, size in zip(dims, shape)):
            raise ValueError(f"the subgraph's input {info.name!r} does not have the shape {list(shape)}")


def _forms(node: Node, count: int) -> tuple[str, ...]:
    if node.op in GATES:
        return _RECURRENT_BY_LAYOUT[node.layout or 0]
    if node.op in ("Max", "Mean", "Min", "Sum") and node.version < 8:
        return ("*X",) * count
    if node.op == "Scan" and node.version < 9:
        return ("B *_",) * count
    if node.op == "GroupNormalization" and node.version >= 21:
        return _BY_CHANNEL
    return _FORMS.get(node.op, ())


def _named_sizes(form: str, shape: Shape) -> list[tuple[str, Any]]:
    """By the first choice that has the shape's rank. A wrong rank is left to the checker."""
    for names in map(str.split, form.split("|")):
        takes_the_rest, fixed = "*" in "".join(names), len(names) - 1
        if len(shape) >= fixed if takes_the_rest else len(shape) == len(names):
            sizes = (*shape[:fixed], shape[fixed:]) if takes_the_rest else shape
            return [(name, size) for name, size in zip(names, sizes) if "_" not in name]
    return []


def _convolution(node: Node, shapes: Shapes) -> Ties:
    at = 3 if node.op == "QLinearConv" else 1
    w = shapes[at]
    yield at, (*w[:2], *(node.kernel_shape or w[2:]))
    if node.op == "ConvTranspose":
        yield from ((0, (shapes[0][0], w[0], *shapes[0][2:])), (2, (w[1] * node.group,)))
    else:
        yield 0, (shapes[0][0], w[1] * node.group, *shapes[0][2:])
    yield at, (w[0] - w[0] % node.group, *w[1:])
    if node.op == "DeformConv":
        taps = node.offset_group * math.prod(w[2:])
        yield from ((at, (shapes[0][0], count, *shapes[2][2:])) for at, count in ((2, taps * len(w[2:])), (4, taps)))


def _quantiser(node: Node, shapes: Shapes) -> Ties:
    x, scale = shapes[0], shapes[1]
    if node.get("block_size"):
        (axis,) = normalised_axes(node.axis, len(x))
        yield 1, (*x[:axis], -(-x[axis] // node.block_size), *x[axis + 1 :])
    if max(math.prod(scale), math.prod(shapes.get(2, ()))) > 1:
        yield 2, scale


def _integer_product(node: Node, shapes: Shapes) -> Ties:
    """A scale or zero point of several dimensions has its matrix's shape, with 1 for the inner size."""
    is_linear = node.op == "QLinearMatMul"
    a, b = shapes[0], shapes[3 if is_linear else 1]
    for positions, wanted in (
        ((1, 2) if is_linear else (2,), (*a[:-1], 1)),
        ((4, 5) if is_linear else (3,), (*b[:-2], 1, *b[-1:])),
    ):
        yield from ((at, wanted) for at in positions if len(shapes.get(at, ())) > 1)


def _gemm(node: Node, shapes: Shapes) -> Ties:
    """C must broadcast to the product, and never the other way, even where beta is 0."""
    a = (*shapes[0][:-2], *shapes[0][-2:][::-1]) if node.transA else shapes[0]
    product = (*a[:-1], shapes[1][0 if node.transB else -1])
    sizes = [1 if size == 1 else wanted for size, wanted in zip(shapes.get(2, ())[::-1], product[::-1])]
    yield 2, tuple(sizes[::-1])


def _gather_nd(node: Node, shapes: Shapes) -> Ties:
    batch = node.batch_dims or 0
    yield 1, (*shapes[0][:batch], *shapes[1][batch:])


def _scatter_nd(node: Node, shapes: Shapes) -> Ties:
    yield 2, (*shapes[1][:-1], *shapes[0][shapes[1][-1] :])


def _resize(node: Node, shapes: Shapes) -> Ties:
    if node.coordinate_transformation_mode == "tf_crop_and_resize":
        yield 1, (2 * len(node.axes or shapes[0]),)


def _reverse_sequence(node: Node, shapes: Shapes) -> Ties:
    yield 1, (shapes[0][node.batch_axis],)


def _blocks(node: Node, shapes: Shapes) -> Ties:
    size = node.blocksize
    multiples = (1, 1, size, size) if node.op == "SpaceToDepth" else (1, size * size, 1, 1)
    yield 0, tuple(length - length % multiple for length, multiple in zip(shapes[0], multiples))


def _image(node: Node, shapes: Shapes) -> Ties:
    yield 0, (*shapes[0], 1, 1, 1)[: max(len(shapes[0]), 3)]


def _signal(node: Node, shapes: Shapes) -> Ties:
    yield 0, (*shapes[0][:-1], 2 if shapes[0][-1] == 2 else 1)


def _recurrence(node: Node, shapes: Shapes) -> Ties:
    directions, hidden = 1 + (node.direction == "bidirectional"), node.hidden_size or shapes[2][-1]
    rows = hidden * GATES[node.op]
    yield from enumerate(((directions, rows, shapes[0][-1]), (directions, rows, hidden), (directions, 2 * rows)), 1)


def _rotary_embedding(node: Node, shapes: Shapes) -> Ties:
    head = shapes[0][-1] // (node.num_heads if len(shapes[0]) == 3 else 1)
    yield 1, (*shapes[1][:-1], (node.rotary_embedding_dim or head) // 2)


def _tensor_scatter(node: Node, shapes: Shapes) -> Ties:
    (axis,), cache = normalised_axes(node.axis, len(shapes[0])), shapes[0]
    yield from ((1, (*cache[:axis], min(shapes[1][axis], cache[axis]), *cache[axis + 1 :])), (2, cache[:1]))


_TIES: dict[str, Callable[[Node, Shapes], Ties]] = {
    **dict.fromkeys(("Conv", "ConvInteger", "ConvTranspose", "DeformConv", "QLinearConv"), _convolution),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), _quantiser),
    **dict.fromkeys(("MatMulInteger", "QLinearMatMul"), _integer_product),
    **dict.fromkeys(("DFT", "STFT"), _signal),
    **dict.fromkeys(GATES, _recurrence),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _blocks),
    **dict.fromkeys(("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"), _image),
    "GatherND": _gather_nd,
    "Gemm": _gemm,
    "RotaryEmbedding": _rotary_embedding,
    "TensorScatter": _tensor_scatter,
    "Resize": _resize,
    "ReverseSequence": _reverse_sequence,
    "ScatterND": _scatter_nd,
}
