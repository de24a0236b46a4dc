"""Nodes that compute a given shape, axis, count or index, in the ways that exporters do.

A way takes the wanted numbers, adds its nodes, and gives the name of their result. It raises `DoesNotFit` for
numbers that it cannot give. The fixed suite and the fuzzer share the ways.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from random import Random as Rng
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_conform.links.drawn import Operand
from onnx_conform.operators import schemas
from onnx_conform.operators.drawing import DoesNotFit
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array, Shape, Tensor

# Where the numbers come from: the sizes of tensors, an input of the model, or initializers alone.
Origin = Literal["sizes", "input", "constants"]
_LARGEST_SIZE, _MOST_ELEMENTS, _MOST_RANK = 32, 600, 6  # of a tensor that is there only for its sizes
_LARGEST_NUMBER = 2**24  # that arithmetic may meet. The ends of a Slice are often larger


@dataclass
class Computation:
    origin: Origin
    opset: int
    rng: Rng
    tensors: Mapping[str, Shape]  # that the graph has already, and whose sizes it may read
    prefix: str = ""
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    operands: dict[str, Operand] = field(default_factory=dict)

    def node(self, op: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
        """The name of its first result."""
        _require(onnx.defs.has(op, self.opset))
        name = f"{self.prefix}{op.lower()}{len(self.nodes)}"
        names = [name, *(f"{name}_{at}" for at in range(1, outputs))]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return name

    def _operand(self, word: str, numbers: Array, is_constant: bool) -> str:
        name = f"{self.prefix}{word}{len(self.operands)}"
        self.operands[name] = Operand(Tensor.from_numpy(np.asarray(numbers)), is_constant)
        return name

    def constant(self, numbers: Any, like: Array | None = None) -> str:
        return self._operand("c", np.asarray(numbers, np.int64 if like is None else like.dtype), is_constant=True)

    def with_axes(self, op: str, x: str, axes: list[int], **attributes: Any) -> str:
        """Add a node that takes axes: as an input, or in older opsets as an attribute."""
        if "axes" in schemas.of(op, self.opset).attributes:
            return self.node(op, x, axes=axes, **attributes)
        return self.node(op, x, self.constant(axes), **attributes)

    def sized(self, sizes: Array) -> tuple[str, int]:
        """A tensor that has these sizes in a row, and the first of those axes."""
        _require(_are_sizes(sizes))
        wanted = tuple(sizes.tolist())
        for name, shape in self.tensors.items():
            for axis in range(len(shape)):
                if shape[axis : axis + len(wanted)] == wanted:
                    return name, axis
        before = (2,) * (len(wanted) < _MOST_RANK and self.rng.random() < 0.5)
        return self.shaped((*before, *wanted)), len(before)

    def shaped(self, shape: Shape) -> str:
        for name in (name for name, own in self.tensors.items() if own == shape):
            return name
        return self._operand("like", np.ones(shape, np.float32), is_constant=False)

    def source(self, numbers: Any) -> str:
        """A value with these numbers, by the plainest way from the origin."""
        numbers = np.asarray(numbers)
        if self.origin != "sizes":
            return self._operand("n", numbers, is_constant=self.origin == "constants")
        if numbers.dtype == np.int64 and numbers.ndim == 1 and _are_sizes(numbers):
            return self.node("Shape", self.shaped(tuple(numbers.tolist())))
        if numbers.dtype == np.int64 and not numbers.ndim and _are_sizes(numbers.reshape(1)):
            name, axis = self.sized(numbers.reshape(1))
            from_the_back = len(self.tensors.get(name) or self.operands[name].value.shape) * (self.opset >= 11)
            return self.node("Gather", self.node("Shape", name), self.constant(axis - self.pick(0, from_the_back)))
        _require(np.all(numbers > np.iinfo(np.int64).min + _LARGEST_SIZE))
        size = self.any_size()
        offset = self.source(size)
        if numbers.dtype != np.int64:
            offset = self.node("Cast", offset, to=helper.np_dtype_to_tensor_dtype(numbers.dtype))
        return self.node("Add", offset, self.constant(numbers - size, numbers))

    def any_size(self) -> int:
        return self.pick(*([size for shape in self.tensors.values() for size in shape if 0 < size < 9] or [3]))

    def pick(self, *options: Any) -> Any:
        return self.rng.choice(options)


Way = Callable[[Computation, Array], str]


def _require(condition: Any) -> None:
    if not condition:
        raise DoesNotFit


def _are_sizes(numbers: Array) -> bool:
    if numbers.dtype != np.int64 or numbers.ndim != 1 or not 0 < numbers.size <= _MOST_RANK:
        return False
    sizes = numbers.tolist()
    return min(sizes) > 0 and max(sizes) <= _LARGEST_SIZE and math.prod(sizes) <= _MOST_ELEMENTS


def _small(wanted: Array) -> Array:
    _require(np.all((wanted > -_LARGEST_NUMBER) & (wanted < _LARGEST_NUMBER)))
    return wanted


def _whole(wanted: Array) -> Array:
    _require(wanted.dtype.kind == "i")
    return _small(wanted)


def _vector(wanted: Array, least: int = 1) -> Array:
    _require(wanted.ndim == 1 and wanted.size >= least)
    return wanted


def _joined(*parts: Any, like: Array) -> Array:
    return np.concatenate([np.asarray(part, like.dtype).ravel() for part in parts])


def _only_number(wanted: Array) -> Any:
    _require(wanted.size and np.all(wanted == wanted.flat[0]))
    return wanted.flat[0]


def shape(c: Computation, wanted: Array) -> str:
    _require(c.origin == "sizes" and _are_sizes(wanted))
    return c.source(wanted)


def part_of_a_shape(c: Computation, wanted: Array) -> str:
    _require(c.origin == "sizes" and c.opset >= 15)
    name, axis = c.sized(wanted)
    return c.node("Shape", name, start=axis, end=axis + wanted.size)


def size(c: Computation, wanted: Array) -> str:
    _require(c.origin == "sizes" and not wanted.ndim and _are_sizes(wanted.reshape(1)))
    return c.node("Size", c.shaped((2, int(wanted) // 2) if wanted % 2 == 0 else (1, int(wanted))))


def gather(c: Computation, wanted: Array) -> str:
    """Gather the numbers out of order, and from a longer list."""
    listed = _joined(2, np.unique(wanted)[::-1], like=wanted)
    places = np.vectorize(listed.tolist().index, otypes=[np.int64])(wanted)
    return c.node("Gather", c.source(listed), c.constant(places - c.pick(0, listed.size * (c.opset >= 11))))


def slice_(c: Computation, wanted: Array) -> str:
    _require(c.opset >= 10)
    count = _vector(wanted).size
    listed, limits = c.pick(
        (_joined(2, wanted, 1, like=wanted), (1, count + 1, 0, 1)),
        (_joined(wanted, 2, like=wanted), (0, -1)),
        (_joined(2, wanted, like=wanted), (-count, 2**63 - 1, 0)),
        (wanted[::-1], (-1, -(2**63) + 1, 0, -1)),
    )
    return c.node("Slice", c.source(listed), *(c.constant([each]) for each in limits))


def split(c: Computation, wanted: Array) -> str:
    _require(c.opset >= 13)
    return c.node("Split", c.source(_joined(_vector(wanted), 2, like=wanted)), c.constant([wanted.size, 1]), outputs=2)


def _entry(c: Computation, number: Array) -> str:
    """A vector of one element, as either of PyTorch's exporters makes it."""
    ways: list[Way] = [unsqueeze, unsqueeze, reshape, slice_ if c.opset >= 10 else unsqueeze, gather]
    is_a_size = c.origin == "sizes" and c.opset >= 15 and _are_sizes(number)
    way: Way = c.pick(*ways, *[part_of_a_shape] * 2 * is_a_size)
    return way(c, number)


def concat(c: Computation, wanted: Array) -> str:
    return c.node("Concat", *(_entry(c, each) for each in _vector(wanted).reshape(-1, 1)), axis=0)


def concat_with_constants(c: Computation, wanted: Array) -> str:
    """One entry is computed, a size if there is one."""
    entries = _vector(wanted, 2).reshape(-1, 1)
    chosen = c.pick(*([at for at, each in enumerate(entries) if _are_sizes(each)] or range(len(entries))))
    fixed: Way = c.pick(constant, lambda c, each: c.constant(each, each))
    return c.node("Concat", *((_entry if at == chosen else fixed)(c, each) for at, each in enumerate(entries)), axis=0)


def unsqueeze(c: Computation, wanted: Array) -> str:
    _require(wanted.shape[-1:] == (1,))
    return c.with_axes("Unsqueeze", c.source(wanted[..., 0]), [wanted.ndim - 1])


def squeeze(c: Computation, wanted: Array) -> str:
    x = c.source(wanted[None])
    return c.with_axes("Squeeze", x, [0]) if 1 in wanted.shape or c.pick(True, False) else c.node("Squeeze", x)


def reshape(c: Computation, wanted: Array) -> str:
    before = wanted.reshape(() if wanted.shape == (1,) else (-1, 1) if wanted.ndim == 1 else -1)
    after = c.pick([-1], wanted.shape) if wanted.ndim == 1 else wanted.shape
    return c.node("Reshape", c.source(before), c.constant(after))


def reshaped_pairs(c: Computation, wanted: Array) -> str:
    """Reorder pairs, as PyTorch's first exporter does with pads."""
    _require(_vector(wanted, 2).size % 2 == 0)
    pairs = c.node("Reshape", c.source(wanted.reshape(2, -1).T.ravel()), c.constant([-1, 2]))
    return c.node("Reshape", c.node("Transpose", pairs, perm=[1, 0]), c.constant([-1]))


def transpose(c: Computation, wanted: Array) -> str:
    _require(wanted.ndim)
    return c.node("Transpose", c.source(wanted.T))


def identity(c: Computation, wanted: Array) -> str:
    return c.node("Identity", c.source(wanted))


def expand(c: Computation, wanted: Array) -> str:
    _require(wanted.ndim)
    return c.node("Expand", c.source(_only_number(wanted)), c.constant(wanted.shape))


def tile(c: Computation, wanted: Array) -> str:
    return c.node("Tile", c.source([_only_number(_vector(wanted))]), c.constant(wanted.shape))


def constant(c: Computation, wanted: Array) -> str:
    return c.node("Constant", value=numpy_helper.from_array(wanted))


def constant_of_shape(c: Computation, wanted: Array) -> str:
    _require(wanted.ndim)
    value = numpy_helper.from_array(np.array([_only_number(wanted)]))
    return c.node("ConstantOfShape", c.source(np.array(wanted.shape)), value=value)


def range_(c: Computation, wanted: Array) -> str:
    step = _only_number(np.diff(wanted)) if _vector(_whole(wanted)).size > 1 else wanted.dtype.type(1)
    _require(step)
    return c.node("Range", c.constant(wanted[0], wanted), c.source(wanted[-1] + step), c.constant(step, wanted))


def add(c: Computation, wanted: Array) -> str:
    return c.node("Add", *[c.source(_small(wanted) - 1), c.constant(1, wanted)][:: c.pick(1, -1)])


def sub(c: Computation, wanted: Array) -> str:
    """Subtract a size, as when a length is padded to a multiple, or the past is taken from the whole."""
    taken = wanted.dtype.type(c.any_size())
    whole = _small(wanted) + taken
    return c.node("Sub", c.pick(c.source, partial(c.constant, like=wanted))(whole), c.source(taken))


def mul(c: Computation, wanted: Array) -> str:
    factors = np.where(_small(wanted) % 2 == 0, 2, np.where(wanted % 3 == 0, 3, 1)) * np.where(wanted < 0, -1, 1)
    rest = (wanted / factors).astype(wanted.dtype)
    return c.node("Mul", *[c.source(rest), c.constant(factors, wanted)][:: c.pick(1, -1)])


def div(c: Computation, wanted: Array) -> str:
    """Divide with a remainder, which the quotient of integers drops."""
    remainder = (wanted.dtype.kind == "i") * (wanted >= 0)
    return c.node("Div", c.source((2 * _small(wanted) + remainder).astype(wanted.dtype)), c.constant(2, wanted))


def mod(c: Computation, wanted: Array) -> str:
    _require(np.all(_whole(wanted) >= 0))
    divisor = wanted.max() + 2
    return c.node("Mod", c.source(wanted + c.pick(divisor, -divisor)), c.constant(divisor, wanted))


def neg(c: Computation, wanted: Array) -> str:
    return c.node("Neg", c.source(-_small(wanted)))


def abs_(c: Computation, wanted: Array) -> str:
    _require(np.all(wanted >= 0))
    return c.node("Abs", c.source(-wanted))


def _bounded(op: str, sign: int, c: Computation, wanted: Array) -> str:
    """The limit cuts off the most extreme entry, or else leaves them all."""
    limit = sign * (sign * _small(wanted)).max()
    cuts = c.pick(True, False)
    before = np.where(wanted == limit, limit + 2 * sign * cuts, wanted).astype(wanted.dtype)
    limits = [*[""] * (op == "Clip" and sign > 0), c.constant(limit + 2 * sign * (not cuts), wanted)]
    return c.node(op, c.source(before), *limits)


def clip(c: Computation, wanted: Array) -> str:
    return _bounded("Clip", c.pick(1, -1), c, wanted)


def where(c: Computation, wanted: Array) -> str:
    """Replace a marker, as PyTorch's `expand` puts 1 in place of -1."""
    kept = 1 if np.any(wanted == 1) else wanted.flat[0]
    marker = -1 if np.all(wanted != -1) else -99
    x = c.source(np.where(wanted == kept, marker, wanted).astype(wanted.dtype))
    filling = np.full_like(wanted, kept)
    filler = constant_of_shape(c, filling) if wanted.ndim else c.constant(filling, wanted)
    return c.node("Where", c.node("Equal", x, c.constant(marker, wanted)), filler, x)


def _reduced(op: str, pair: Callable[[Array], tuple[Any, Any]], c: Computation, wanted: Array) -> str:
    rows = np.stack(np.broadcast_arrays(*pair(_whole(wanted)))).astype(wanted.dtype)
    if wanted.size == 1 and wanted.ndim < 2:
        return c.node(op, c.source(rows.ravel()), keepdims=wanted.ndim)
    return c.with_axes(op, c.source(rows), [0], keepdims=0)


def cumulative_sum(c: Computation, wanted: Array) -> str:
    _require(wanted.ndim)
    return c.node("CumSum", c.source(np.diff(_whole(wanted), prepend=wanted.dtype.type(0))), c.constant(-1))


def scatter(c: Computation, wanted: Array) -> str:
    """Assign to one entry of a list, as exporters spell that."""
    at = c.rng.randrange(_vector(wanted).size)
    before = np.where(np.arange(wanted.size) == at, 1 + (wanted[at] == 1), wanted).astype(wanted.dtype)
    return c.node("ScatterND", c.source(before), c.constant([[at]]), c.source(wanted[at : at + 1]))


def cast(c: Computation, wanted: Array) -> str:
    """Exporters cast to the type that a value has already, too."""
    to = helper.np_dtype_to_tensor_dtype(wanted.dtype)
    narrow = wanted.astype(np.int32)
    return c.node("Cast", c.source(narrow if np.all(narrow == wanted) and c.pick(True, True, False) else wanted), to=to)


def cast_of_a_float(c: Computation, wanted: Array) -> str:
    """Round a float, as when a size is multiplied by a scale."""
    op, sign = c.pick(("Floor", 1), ("Ceil", -1))
    doubled = c.node("Cast", c.source((2 * _whole(wanted) + sign).astype(np.int64)), to=dtypes.F32.code)
    rounded = c.node(op, c.node("Mul", doubled, c.constant(0.5, np.zeros((), np.float32))))
    return c.node("Cast", rounded, to=helper.np_dtype_to_tensor_dtype(wanted.dtype))


# A way's name starts with the operator of its last node.
USUAL_WAYS: dict[str, Way] = {
    "Shape": shape,
    "Shape_in_part": part_of_a_shape,
    "Gather": gather,
    "Slice": slice_,
    "Concat": concat,
    "Concat_with_constants": concat_with_constants,
    "Unsqueeze": unsqueeze,
    "Squeeze": squeeze,
    "Reshape": reshape,
    "Add": add,
    "Sub": sub,
    "Mul": mul,
    "Div": div,
    "Cast": cast,
    "Where": where,
}
WAYS: dict[str, Way] = USUAL_WAYS | {
    "Size": size,
    "Split": split,
    "Reshape_of_pairs": reshaped_pairs,
    "Transpose": transpose,
    "Identity": identity,
    "Expand": expand,
    "Tile": tile,
    "ConstantOfShape": constant_of_shape,
    "Range": range_,
    "Mod": mod,
    "Neg": neg,
    "Abs": abs_,
    "Min": partial(_bounded, "Min", 1),
    "Max": partial(_bounded, "Max", -1),
    "Clip": clip,
    "ReduceProd": partial(_reduced, "ReduceProd", lambda x: (np.where(x % 2, x, x // 2), np.where(x % 2, 1, 2))),
    "ReduceSum": partial(_reduced, "ReduceSum", lambda x: (x - 1, 1)),
    "ReduceMax": partial(_reduced, "ReduceMax", lambda x: (x - 1, x)),
    "ReduceMin": partial(_reduced, "ReduceMin", lambda x: (x + 1, x)),
    "CumSum": cumulative_sum,
    "ScatterND": scatter,
    "Cast_of_a_float": cast_of_a_float,
}
# Those of all their nodes.
OPERATORS = frozenset({"Constant", "Equal", "Floor", "Ceil", *(name.partition("_")[0] for name in WAYS)})
