"""Mutations of the inputs' ranks and dimensions."""

from collections.abc import Iterator
from dataclasses import replace

from onnx_conform.patterns.mutations.nodes import BROADCASTING
from onnx_conform.patterns.operands import Operand, size_of
from onnx_conform.patterns.pattern import Mutant
from onnx_conform.patterns.sketch import Sketch

_TAKE_DATA_ALONE = BROADCASTING | {"MatMul", "Gemm", "Einsum", "Concat"}


def _of_any_shape(sketch: Sketch) -> dict[str, Operand]:
    """The inputs that are data. The checker would let through a bias or a scale of the wrong shape."""

    def is_data(name: str) -> bool:
        return all(node.op_type in _TAKE_DATA_ALONE or name not in node.input[1:] for node in sketch.readers(name))

    return {name: x for name, x in sketch.fed.items() if x.dims and x.recipe and is_data(name)}


def another_rank(sketch: Sketch) -> Iterator[Mutant]:
    shaped = _of_any_shape(sketch)
    if shaped:
        yield "higher_rank", sketch.changed(operands={name: x.shaped(x.dims[0], *x.dims) for name, x in shaped.items()})
        yield "lower_rank", sketch.changed(operands={name: x.shaped(*x.dims[1:]) for name, x in shaped.items()})
    for name, x in shaped.items() if len(shaped) > 1 else ():
        yield f"{name}_of_lower_rank", sketch.with_operand(name, x.shaped(*x.dims[1:]))


def _free_letters(sketch: Sketch) -> list[str]:
    """The letters whose size no constant depends on, such as a batch's."""
    return [letter for letter in sketch.letters if all(letter not in x.letters for x in sketch.constants.values())]


def dimension_of_0(sketch: Sketch) -> Iterator[Mutant]:
    """An image keeps its pixels and channels: the spec does not say what a window over none gives."""
    has_windows = any(node.op_type.startswith("Conv") or node.op_type.endswith("Pool") for node in sketch.nodes)
    batches = {dim for x in sketch.fed.values() for dim in x.dims[:1]}
    for letter in _free_letters(sketch) or sketch.letters:
        if has_windows and letter not in batches:
            continue
        yield f"size_{letter}_0", replace(sketch, sizes={**sketch.sizes, letter: 0})


def dimension_of_1(sketch: Sketch) -> Iterator[Mutant]:
    for letter in sketch.letters:
        if size_of(letter, sketch.sizes) != 1:
            yield f"size_{letter}_1", replace(sketch, sizes={**sketch.sizes, letter: 1})


def input_broadcast(sketch: Sketch) -> Iterator[Mutant]:
    """One input alone has a dimension of 1, so that what it meets may widen it."""
    for name, x in _of_any_shape(sketch).items():
        others = {dim for other, y in sketch.operands.items() if other != name for dim in y.dims}
        for axis, dim in enumerate(x.dims):
            if dim in others and dim != "1":
                narrow = x.shaped(*x.dims[:axis], "1", *x.dims[axis + 1 :])
                yield f"{name}_broadcast_on_axis_{axis}", sketch.with_operand(name, narrow)


def unequal_dimensions(sketch: Sketch) -> Iterator[Mutant]:
    """A wrong axis now makes a rewritten model invalid."""
    letters = sketch.unsized_letters
    if len(letters) > 1:
        yield "unequal_sizes", replace(sketch, sizes=dict(zip(letters, (2, 5, 4, 3, 6, 7))) | dict(sketch.sizes))


def symbolic(sketch: Sketch) -> Iterator[Mutant]:
    """Leave unstated the sizes that no constant fixes, or else all. If one can vary, a second run has 1 for it."""
    unstated = replace(sketch, symbolic=frozenset(_free_letters(sketch) or sketch.letters))
    for letter in _free_letters(sketch):
        larger = {**sketch.sizes, letter: size_of(letter, sketch.sizes) + 2}
        if replace(sketch, sizes=larger).sample and replace(sketch, sizes={**larger, letter: 1}).sample:
            yield f"symbolic_{letter}_varies", replace(unstated, sizes=larger, reruns=({letter: 1},))
            return
    if any(x.letters for x in sketch.fed.values()):
        yield "symbolic", unstated
