"""Draw a declared pattern, mutate it, and put it among a graph's other nodes."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import islice
from random import Random as Rng

from onnx_conform.bounds.val import Val
from onnx_conform.fuzz.growing import GrowingGraph, NewOperand
from onnx_conform.fuzz.search_space import SearchSpace
from onnx_conform.graph.nodes import reads, renamed
from onnx_conform.operators.building import with_case_type
from onnx_conform.operators.inputs import Random
from onnx_conform.patterns.library import PATTERNS
from onnx_conform.patterns.mutations import MUTATIONS
from onnx_conform.patterns.operands import Operand
from onnx_conform.patterns.pattern import Pattern
from onnx_conform.patterns.sketch import INVALID, Sketch
from onnx_conform.values import models

_MOST_MUTANTS = 24  # that one mutation is asked for


@cache
def patterns_on(space: SearchSpace) -> list[Pattern]:
    return [
        pattern
        for _, pattern in sorted(PATTERNS.items())
        if (ops := {node.op_type for node in models.walk(pattern.plain.nodes)}) <= space.operators.keys()
        and (ops & space.wanted or not space.wanted)
    ]


@cache
def _forms(name: str) -> tuple[list[Sketch], list[Sketch]]:
    """A pattern's near misses, and the forms that it generates."""
    pattern = PATTERNS[name]
    return [sketch for _, sketch in pattern.near_misses()], [sketch for _, sketch in pattern.generated()]


def mutant(pattern: Pattern, rng: Rng, mutations: int) -> Sketch:
    plain, (near_misses, generated) = [pattern.plain], _forms(pattern.name)
    sketch = rng.choice(rng.choice([plain, near_misses or plain, generated or plain]))
    for mutation in sorted(rng.sample(MUTATIONS, mutations), key=MUTATIONS.index):
        try:
            sketch = rng.choice([each for _, each in islice(mutation.mutants(sketch), _MOST_MUTANTS)] or [sketch])
        except INVALID:
            break
    free = sketch.unsized_letters
    if free and rng.random() < 0.4:
        sketch = replace(sketch, sizes={**sketch.sizes, rng.choice(free): rng.choice((1, 2, 4, 5, 8))})
    return sketch


def embed(sketch: Sketch, graph: GrowingGraph, random: Random, neighbours: Iterable[tuple[str, Val]]) -> None:
    """Add the sketch's nodes, reading the first neighbour that fits. Raises `DoesNotFit`, maybe after adding some."""
    prefix = f"p{len(graph.nodes)}_"
    names = {
        name: prefix + name for name in (*sketch.operands, *(y for node in sketch.nodes for y in node.output if y))
    }
    for first in islice(sketch.fed, 1):
        for name, x in neighbours:
            if sized := _sized_for(sketch, first, x):
                sketch, names[first] = sized, name
                break
    for node in sketch.nodes:
        operands = {
            names[name]: _drawn(sketch.operands[name], sketch, random)
            for name in reads(node)
            if name in sketch.operands and names[name] not in graph.items
        }
        node = renamed(node, names)
        with_case_type([node], sketch.dtype)
        graph.add(node, operands, may_be_huge=True)


def _drawn(operand: Operand, sketch: Sketch, random: Random) -> NewOperand:
    x = operand.as_input(sketch.sizes).tensor(random, sketch.dtype)
    assert x is not None
    return NewOperand(x, x.dtype, operand.is_constant)


def _sized_for(sketch: Sketch, name: str, x: Val) -> Sketch | None:
    operand, free = sketch.operands[name], sketch.unsized_letters
    if (operand.dtype or sketch.dtype) is not x.dtype or len(operand.dims) != x.ndim:
        return None
    sizes = {**sketch.sizes, **{dim: size for dim, size in zip(operand.dims, x.shape) if dim in free}}
    return replace(sketch, sizes=sizes) if operand.shape(sizes) == x.shape else None
