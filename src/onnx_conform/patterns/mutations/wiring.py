"""Wire a node into another input of its reader, for a rewrite that finds its neighbour without asking what it feeds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from onnx_conform.graph.nodes import attributes_of, renamed, rewired
from onnx_conform.operators.building import parse
from onnx_conform.patterns.mutations.nodes import BROADCASTING, swapped_inputs
from onnx_conform.patterns.operands import END, Operand, data, ints, number, whole
from onnx_conform.patterns.pattern import Mutant
from onnx_conform.patterns.sketch import Operands, Sketch
from onnx_conform.values import dtypes, models
from onnx_conform.values.tensors import Tensor

_KEEP_ANY_SHAPE = BROADCASTING | {
    "Abs", "Clip", "Dropout", "Erf", "Exp", "Identity", "Neg", "Not", "Relu", "Sigmoid", "Sqrt", "Tanh",
}  # fmt: skip


@dataclass(frozen=True)
class Wire:
    """A producer, and an input of its reader at which that has an operand of the pattern instead."""

    producer: NodeProto
    consumer: NodeProto
    slot: int

    @property
    def link(self) -> tuple[str, str, int]:
        return self.producer.op_type, self.consumer.op_type, self.slot


def other_slots(sketch: Sketch) -> Iterator[Wire]:
    """The other inputs that a producer could feed, except those that `operands_swapped` reaches."""
    nodes = [node for node in sketch.nodes if not any(models.subgraphs(node)) and node.output[0] in sketch.sample]
    for producer, consumer in ((one, other) for one in nodes for other in nodes if one.output[0] in other.input):
        swapped = swapped_inputs(consumer) or consumer.input
        for slot, name in enumerate(consumer.input):
            if name in sketch.operands and swapped[slot] != producer.output[0]:
                yield Wire(producer, consumer, slot)


def wired(sketch: Sketch, wire: Wire) -> Iterator[Mutant]:
    """The producer as it is, if its result may fit there; and a node of its operator that makes the operand."""
    made, reader = wire.producer.output[0], wire.consumer.output[0]
    name = wire.consumer.input[wire.slot]
    result, wanted = sketch.sample[made], sketch.sample[name]
    formals = sketch.schema(wire.consumer).inputs
    formal = formals[wire.slot].name.lower() if len(wire.consumer.input) <= len(formals) else f"input_{wire.slot}"
    inputs = [f"in_place_of_{made}" if each == made else each for each in wire.consumer.input]
    inputs[wire.slot] = made
    reading, stand_in = rewired(wire.consumer, inputs), {f"in_place_of_{made}": _input_like(sketch, result)}
    is_matrix = len(result.shape) == len(wanted.shape) > 1
    if result.dtype is wanted.dtype and (result.shape == wanted.shape or is_matrix):
        yield f"{made}_as_{formal}_of_{reader}", sketch.changed(reading, operands=stand_in)
    has_one_use = sketch.readers(made) == [wire.consumer] and made not in sketch.outputs
    if has_one_use and (making := _making(sketch, wire.producer, sketch.operands[name].fed(), wanted)):
        node, operands = making
        mutant = sketch.changed(rewired(node, outputs=[made]), reading, operands={**stand_in, **operands})
        yield f"{made}_makes_{formal}_of_{reader}", mutant


def into_both_slots(sketch: Sketch) -> Iterator[Mutant]:
    """A value with two uses and yet one reader. Each pair of operators gives one."""
    made_by = {node.output[0]: node.op_type for node in sketch.nodes}
    seen = set()
    for node in sketch.nodes:
        pair = [name for name, other in zip(node.input, swapped_inputs(node) or ()) if name != other]
        for made, operand in (pair, pair[::-1]) if pair else ():
            if made in made_by and operand in sketch.operands and (link := (made_by[made], node.op_type)) not in seen:
                seen.add(link)
                yield f"{made}_twice_in_{node.output[0]}", sketch.changed(renamed(node, {operand: made}))


def _input_like(sketch: Sketch, x: Tensor) -> Operand:
    dims, dtype = " ".join(map(str, x.shape)), None if x.dtype is sketch.dtype else x.dtype
    if x.dtype.is_float:
        return data(dims).of(dtype)
    if x.dtype in (dtypes.I64, dtypes.BOOL):  # which may be a shape
        return Operand(tuple(dims.split()), numbers=tuple(np.ravel(x.numbers()).tolist()), dtype=dtype).fed()
    return whole(1, 7, dims, dtype)


def _making(sketch: Sketch, producer: NodeProto, x: Operand, wanted: Tensor) -> tuple[NodeProto, Operands] | None:
    """A node that reads the input `source`, and gives the type and shape of `x`, and its values if they matter."""
    if producer.op_type in _KEEP_ANY_SHAPE:
        others = [name for name in producer.input[1:] if name]
        if others and (x.dtype or not all(name in sketch.operands for name in others)):
            return None
        names = ["source", *(name and f"scalar_{name}" for name in producer.input[1:])]
        scalars = {f"scalar_{name}": sketch.operands[name].shaped() for name in others}
        return rewired(producer, names), {"source": x, **scalars}
    if not (step := _idle_step(sketch, producer, x, wanted)):
        return None
    text, source, settings = step
    (node,) = parse(f"made = {producer.op_type}{text}")
    return node, {"source": source, **{f"setting{at or ''}": each for at, each in enumerate(settings)}}


def _idle_step(
    sketch: Sketch, producer: NodeProto, x: Operand, wanted: Tensor
) -> tuple[str, Operand, list[Operand]] | None:
    """The text after the operator's name, the source, and the settings."""
    shape, rank, both = wanted.shape, len(wanted.shape), "(source, setting)"
    is_one_float = wanted.dtype is sketch.dtype and len(x.numbers) == 1
    match producer.op_type:
        case "Reshape":
            return both, x.shaped(*x.dims, "1"), [ints(*shape)]
        case "Squeeze" if sketch.opset >= 13:
            return both, x.shaped("1", *x.dims), [ints(0)]
        case "Unsqueeze" if sketch.opset >= 13 and 1 in shape:
            at = shape.index(1)
            return both, x.shaped(*x.dims[:at], *x.dims[at + 1 :]), [ints(at)]
        case "Expand":
            return both, x, [ints(*shape)]
        case "Transpose" if rank == 1 or (rank and x.recipe):
            order = attributes_of(producer).get("perm", ())
            order = order if len(order) == rank else list(range(rank))[::-1]
            return f"<perm={order}>(source)", x.shaped(*(x.dims[order.index(axis)] for axis in range(rank))), []
        case "Concat" if rank:
            return "<axis=0>(source)", x, []
        case "Slice" if rank:
            return "(source, setting, setting1, setting2, setting3)", x, [ints(0), ints(END), ints(0), ints(1)]
        case "Gather" if rank:
            return both, x, [ints(*range(shape[0]))]
        case "Pad" if rank and x.recipe and shape[-1] > 1:
            return both, x.shaped(*x.dims[:-1], str(shape[-1] - 1)), [ints(*[0] * (2 * rank - 1), 1)]
        case "Pad" if rank:
            return both, x, [ints(*[0] * 2 * rank)]
        case "Cast":
            other = dtypes.F64 if wanted.dtype.is_float else dtypes.I32
            return f"<to={wanted.dtype.code}>(source)", x.of(other), []
        case "ReduceSum" | "ReduceMax" | "ReduceMean" if sketch.opset >= 18:
            return "<keepdims=0>(source, setting)", x.shaped(*x.dims, "1"), [ints(-1)]
        case "DequantizeLinear" if is_one_float and x.numbers[0]:
            one_step = number(8).shaped(*x.dims).of(dtypes.U8).fed()
            return "(source, setting, setting1)", one_step, [x.shaped().constant(), number(7).of(dtypes.U8)]
        case "QuantizeLinear" if wanted.dtype in (dtypes.U8, dtypes.I8):
            return "(source, setting, setting1)", x.of(None), [number(1), number(0).of(wanted.dtype)]
    return None
