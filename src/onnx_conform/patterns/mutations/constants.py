"""Mutations of one constant: its value, its shape, and whether it is a constant of the pattern's own."""

from collections.abc import Iterator

from onnx_conform.graph.nodes import renamed
from onnx_conform.patterns.mutations.nodes import BROADCASTING
from onnx_conform.patterns.operands import END, Operand
from onnx_conform.patterns.pattern import Mutant
from onnx_conform.patterns.sketch import Sketch
from onnx_conform.values import dtypes

_NEAR = 2.0**-11


def _other_values(sketch: Sketch, x: Operand) -> Iterator[tuple[str, Operand]]:
    if not x.numbers:
        return
    *rest, last = x.numbers
    dtype = x.dtype or sketch.dtype
    if dtype is dtypes.BOOL:
        yield "changed", x.holding(*rest, not last)
    elif not isinstance(last, str) and dtype.is_float:
        yield "changed", x.holding(*rest, 2 * last or 0.75)
        if last:
            yield "negated", x.holding(*rest, -last)
    elif not isinstance(last, str):
        yield "changed", x.holding(*rest, 2 if abs(last) >= END else last - 1 if last > 1 else last + 1)
    if x.numbers != x.numbers[::-1]:
        yield "reversed", x.holding(*x.numbers[::-1])


def changed(sketch: Sketch) -> Iterator[Mutant]:
    for name, x in sketch.operands.items():
        for how, other in _other_values(sketch, x):
            yield f"{name}_{how}", sketch.with_operand(name, other)


def changed_for_one_reader(sketch: Sketch) -> Iterator[Mutant]:
    """Where a rewrite needs two nodes to read the same value, one of them reads another."""
    for name, x in sketch.operands.items():
        others = list(_other_values(sketch, x)) or [("replaced", x)]
        for node in readers if len(readers := sketch.readers(name)) > 1 else ():
            for how, other in others:
                mutant = sketch.changed(renamed(node, {name: f"other_{name}"}), operands={f"other_{name}": other})
                yield f"{name}_{how}_in_{node.output[0]}", mutant


def nearly_right(sketch: Sketch) -> Iterator[Mutant]:
    """Change a constant too little for a careless `isclose`, but enough for the result to leave its bound."""
    for name, x in sketch.constants.items():
        if x.dtype is None and sketch.dtype.is_float and len(x.numbers) == 1 and not isinstance(x.numbers[0], str):
            near = x.numbers[0] * (1 + _NEAR) or _NEAR
            yield f"nearly_{name}", sketch.with_operand(name, x.holding(near))


def _broadcast(sketch: Sketch) -> Iterator[tuple[str, Operand, tuple[int, ...]]]:
    """The constants that only broadcasting operators read, each with the shape of its first reader's result."""
    for name, x in sketch.constants.items():
        readers = sketch.readers(name)
        if sketch.sample and readers and all(node.op_type in BROADCASTING for node in readers):
            yield name, x, sketch.sample[readers[0].output[0]].shape


def _highest_rank(sketch: Sketch) -> int:
    return max(len(x.shape) for x in sketch.sample.values())


def of_higher_rank(sketch: Sketch) -> Iterator[Mutant]:
    for name, x, _ in _broadcast(sketch):
        ones = ["1"] * (_highest_rank(sketch) + 1 - len(x.dims))
        yield f"{name}_adds_rank", sketch.with_operand(name, x.shaped(*ones, *x.dims))


def vector_beside_scalars(sketch: Sketch) -> Iterator[Mutant]:
    """Many rewrites take a vector of one element for a scalar, which shows only where the inputs are 0-D."""
    scalars = {name: x.shaped() for name, x in sketch.fed.items()}
    if all(not x.dims for x in sketch.constants.values()):
        for name, x, _ in _broadcast(sketch):
            yield f"{name}_a_vector_beside_scalars", sketch.changed(operands=scalars | {name: x.shaped("1")})


def broadcasting_wider(sketch: Sketch) -> Iterator[Mutant]:
    for name, x, shape in _broadcast(sketch):
        ones = ["1"] * (len(shape) - len(x.dims))
        yield f"{name}_widens", sketch.with_operand(name, x.shaped("2", *ones, *x.dims))
        if x.dims and ones:
            yield f"{name}_an_axis_earlier", sketch.with_operand(name, x.shaped(*x.dims, "1"))
        if x.dims[1:] and x.dims[-1] == "1":
            yield f"{name}_an_axis_later", sketch.with_operand(name, x.shaped(*x.dims[:-1]))
        if not x.dims and shape:
            # Its first element stays right, for a rewrite that reads no further.
            varied = x.holding(*x.numbers, *next((other.numbers for _, other in _other_values(sketch, x)), ()))
            length = shape[-1] if shape[-1] > 1 else max(shape)
            yield f"{name}_a_vector", sketch.with_operand(name, varied.shaped(str(length)))
            if len(shape) > 1 and shape[-2] > 1:
                yield f"{name}_a_column", sketch.with_operand(name, varied.shaped(str(shape[-2]), "1"))


def fed(sketch: Sketch) -> Iterator[Mutant]:
    for name, x in sketch.constants.items():
        yield f"{name}_fed", sketch.with_operand(name, x.fed())


def shared(sketch: Sketch) -> Iterator[Mutant]:
    """A node outside the pattern reads it too, so it must not be edited in place, or removed."""
    for name in sketch.constants:
        for node in sketch.readers(name)[:1]:
            fed_anew = {each: sketch.operands[each] for each in node.input if each in sketch.fed}
            if fed_anew or any(each not in sketch.operands for each in filter(None, node.input)):
                names = {each: f"other_{each}" for each in (*fed_anew, *filter(None, node.output))}
                operands = {names[each]: x for each, x in fed_anew.items()}
                yield (
                    f"{name}_shared",
                    sketch.changed(renamed(node, names), outputs=[names[node.output[0]]], operands=operands),
                )
