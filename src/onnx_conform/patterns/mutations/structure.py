"""Mutations of what lies around a pattern's nodes: further readers, twins and neighbours."""

from collections.abc import Iterator
from dataclasses import replace

from onnx_conform.graph.nodes import renamed
from onnx_conform.operators.building import parse
from onnx_conform.patterns.operands import Operand, number, truth
from onnx_conform.patterns.pattern import Mutant
from onnx_conform.patterns.sketch import Sketch
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType

# The names in braces are filled in. The first two fit every type.
_IDLE_NODES: dict[str, tuple[str, dict[str, Operand]]] = {
    "identity": ("Identity({x})", {}),
    "cast": ("Cast<to={code}>({x})", {}),
    "dropout": ("Dropout({x})", {}),
    "times_1": ("Mul({x}, idle_one)", {"idle_one": number(1)}),
    "plus_0": ("Add(idle_zero, {x})", {"idle_zero": number(0)}),
}


def opposite(dtype: DType) -> str | None:
    """An operator that keeps a value's type and shape, and loses nothing of it."""
    return "Not" if dtype is dtypes.BOOL else "Neg" if dtype in (*dtypes.FLOATS, dtypes.I32, dtypes.I64) else None


def _reading(name: str, dtype: DType) -> str:
    return f"{opposite(dtype) or f'Cast<to={dtypes.F32.code}>'}({name})"


def also_an_output(sketch: Sketch) -> Iterator[Mutant]:
    for name, _ in sketch.inner():
        yield f"{name}_an_output", sketch.changed(outputs=[name])


def read_twice(sketch: Sketch) -> Iterator[Mutant]:
    for name, x in sketch.inner():
        yield f"{name}_read_twice", sketch.changed(*parse(f"again = {_reading(name, x.dtype)}"), outputs=["again"])


def read_in_a_subgraph(sketch: Sketch) -> Iterator[Mutant]:
    for name, x in sketch.inner():
        branch = f"() => (taken) {{ taken = {_reading(name, x.dtype)} }}"
        nodes = parse(f"branched = If<then_branch = yes {branch}, else_branch = no {branch}>(which)")
        yield (
            f"{name}_read_in_a_subgraph",
            sketch.changed(*nodes, outputs=["branched"], operands={"which": truth(True).fed()}),
        )


def twin_node(sketch: Sketch) -> Iterator[Mutant]:
    """The same node again, whose result is an output. Sharing the two gives the first another reader."""
    for node in sketch.nodes:
        if (name := node.output[0]) in sketch.sample:
            twin = renamed(node, {each: f"twin_{each}" for each in filter(None, node.output)})
            yield f"{name}_twinned", sketch.changed(twin, outputs=[f"twin_{name}"])


def twin_pattern(sketch: Sketch) -> Iterator[Mutant]:
    """The whole pattern again on the same constants, and on another first input."""
    for first, x in list(sketch.fed.items())[:1]:
        made = [name for node in sketch.nodes for name in node.output if name]
        names = {name: f"second_{name}" for name in (first, *made)}
        nodes, outputs = [renamed(node, names) for node in sketch.nodes], [names.get(y, y) for y in sketch.outputs]
        yield "twice", sketch.changed(*nodes, outputs=outputs, operands={names[first]: x})


def idle_node_inserted(sketch: Sketch) -> Iterator[Mutant]:
    """One rewrite takes it away, in the same pass in which another looks for the pattern."""
    inputs = ((name, sketch.sample[name]) for name in sketch.fed if name in sketch.sample)
    for name, x in (*inputs, *sketch.inner()):
        readers = [renamed(node, {name: f"idle_{name}"}) for node in sketch.readers(name)]
        for kind, (text, operands) in list(_IDLE_NODES.items())[: None if x.dtype is sketch.dtype else 2]:
            idle = parse(f"idle_{name} = {text.format(x=name, code='$T' if x.dtype is sketch.dtype else x.dtype.code)}")
            yield f"{kind}_after_{name}", sketch.changed(*idle, *readers, operands=operands)


def between_neighbours(sketch: Sketch) -> Iterator[Mutant]:
    """Many rewrites leave alone what touches the graph's own inputs and outputs."""
    if not all(name in sketch.sample for name in sketch.outputs):
        return
    names = {name: f"before_{name}" for name, x in sketch.fed.items() if x.dtype is None and x.recipe}
    before = parse("; ".join(f"{new} = Max({name}, {name})" for name, new in names.items()))
    after = parse("; ".join(f"after_{y} = {_reading(y, sketch.sample[y].dtype)}" for y in sketch.outputs))
    nodes = [renamed(node, names) for node in sketch.nodes]
    outputs = [f"after_{name}" for name in sketch.outputs]
    yield "between_neighbours", replace(sketch, outputs=()).changed(*nodes, *before, *after, outputs=outputs)
