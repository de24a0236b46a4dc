"""Graphs in which one shape, axis, count or index operand is computed, or one operand is a Constant node."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from random import Random as Rng

import numpy as np

from onnx_conform.links import computing, exported
from onnx_conform.links.computing import USUAL_WAYS, WAYS, Computation, Origin
from onnx_conform.links.drawn import DrawnNode, Operand, drawn_node, oracle_at
from onnx_conform.links.exported import COMMON, EXPORTED, Slot
from onnx_conform.operators import OPERATORS
from onnx_conform.operators.building import hash_of
from onnx_conform.operators.declare import Graph
from onnx_conform.operators.drawing import DoesNotFit
from onnx_conform.operators.inputs import Input
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Tensor

_CONSUMERS = 60  # of each operator, which all its cases share
_MOST_TRIED = 6
_ONE_IN_IF_NOT_EXPORTED = 2  # of the usual ways
_SELDOM_COMPUTED = ("axes", "steps", "roi")
_ALSO_OF_AN_INPUT = ("Gather", "Concat", "Reshape", "Squeeze", "Cast")
_FIXED, _SYMBOLIC, _FED = "fixed_sizes", "symbolic_sizes", "an_input"
_ORIGINS: dict[str, Origin] = {_FIXED: "sizes", _SYMBOLIC: "sizes", _FED: "input", "constants": "constants"}


@dataclass(frozen=True)
class ComputedOperand:
    slot: Slot
    opset: int
    way: str
    origin: str  # empty for a Constant node

    @property
    def name(self) -> str:
        producer, _, variant = self.way.partition("_")
        return "_".join(filter(None, [f"{producer}_into_{self.slot}", variant, self.origin and f"of_{self.origin}"]))


def consumers() -> list[str]:
    """Every operator of the default domain that has such an operand or that exporters emit."""
    ops = (op for (domain, op), operator in OPERATORS.items() if operator.is_standard and not domain)
    return [op for op in ops if next(computed_operands(op), None)]


def computed_operands(op: str) -> Iterator[ComputedOperand]:
    """A common operator gets every way, and the usual ones from several origins. Any other gets those from one."""
    if (opset := exported.first_opset(op)) is None or exported.schema_of(op, opset).deprecated:
        return
    for slot in exported.slots_of(op, opset):
        if op in EXPORTED:
            yield ComputedOperand(slot, opset, "Constant", "")
        for way in (WAYS if op in COMMON else USUAL_WAYS) if slot.takes_numbers(opset) else ():
            if op not in EXPORTED and hash_of(way, slot) % _ONE_IN_IF_NOT_EXPORTED:
                continue
            origins = [_FIXED, _SYMBOLIC] if way.startswith(("Shape", "Size")) else list(_ORIGINS)
            if way in USUAL_WAYS and op in COMMON and slot.formal(opset).name not in _SELDOM_COMPUTED:
                origins = [_FIXED, _SYMBOLIC, *[_FED] * (way in _ALSO_OF_AN_INPUT)]
            else:
                origins = [origins[hash_of(slot, way) % len(origins)]]
            yield from (ComputedOperand(slot, opset, way, origin) for origin in origins)


@cache
def _consumers(op: str, opset: int) -> list[DrawnNode]:
    """Valid nodes. Exporters count in int64, and give a Range that type too."""
    operator, rng, found = exported.operator_named(op), Rng(op), []
    version = exported.schema_of(op, opset).since_version
    counts = Slot(op, 0).takes_numbers(opset) and dtypes.I64 in operator.types(version) and not operator.typed_by
    for _ in range(_CONSUMERS):
        with suppress(DoesNotFit):
            node = drawn_node(operator.target(version, dtypes.I64 if counts else None), rng, ("x", "y"))
            node.settled_results(oracle_at(opset))
            found.append(node)
    return found


def graphs_of(computed: ComputedOperand) -> Iterator[Graph]:
    """Give graphs, the best first. There is none if the way cannot give an operand that the operator takes."""
    rng, position, tried = Rng(computed.name), computed.slot.position, 0
    nodes = _consumers(computed.slot.op, computed.opset)
    nodes = [node for node in rng.sample(nodes, len(nodes)) if node.operand_at(position)]
    for node in sorted(nodes, key=lambda node: _is_dull(node, position)):
        with suppress(DoesNotFit):
            yield from _graphs_with(node, computed, rng)
            if (tried := tried + 1) == _MOST_TRIED:
                return


def _is_dull(node: DrawnNode, position: int) -> bool:
    """Whether a wrong operand might well give the same result, since the data are few or its entries are all equal."""
    x, operand = node.operand_at(0), node.operand_at(position)
    assert x and operand
    is_neutral = operand.value.data.size > 1 and len(np.unique(operand.value.numbers())) == 1
    return bool(is_neutral or (position and x.value.data.size < 8))


def _graphs_with(node: DrawnNode, computed: ComputedOperand, rng: Rng) -> Iterator[Graph]:
    position, operand = computed.slot.position, node.operand_at(computed.slot.position)
    assert operand
    others = node.reading("", position).operands
    data = {name: x.value.shape for name, x in others.items() if not x.is_constant}
    c = Computation(_ORIGINS.get(computed.origin, "constants"), computed.opset, rng, data)
    result = WAYS.get(computed.way, computing.constant)(c, operand.value.data)
    operands, nodes = {**others, **c.operands}, [*c.nodes, node.reading(result, position).proto]

    def graph(inputs: dict[str, Input]) -> Graph:
        made = Graph("", nodes, **inputs)
        made.keeps_opset = True
        return made

    if computed.origin != _SYMBOLIC:
        yield graph({name: x.as_input() for name, x in operands.items()})
        return
    parameters = {name for at, name in enumerate(node.proto.input) if not Slot(computed.slot.op, at).takes_data}
    varying = {name: x for name, x in operands.items() if not (x.is_constant or name in parameters)}
    stated = {name: x.as_input() for name, x in operands.items()}
    symbolic = stated | {name: _symbolic(x) for name, x in varying.items()}
    sizes = sorted({size for x in varying.values() for size in x.value.shape} - {1})
    for size in rng.sample(sizes, len(sizes))[:2]:  # a second run shows a size that was taken for fixed
        grown = stated | {name: _grown(x, size) for name, x in varying.items()}
        yield graph(symbolic).then(*(None if x.is_constant else x for x in grown.values()))
    yield graph(symbolic)


def symbolic_dim(size: int) -> int | str:
    """Equal sizes have one name. Those of 0 and 1 stay stated, since broadcasting and Squeeze depend on them."""
    return size if size <= 1 else f"n{size}"


def _symbolic(x: Operand) -> Input:
    return replace(x.as_input(), dims=tuple(map(symbolic_dim, x.value.shape)))


def _grown(x: Operand, size: int) -> Input:
    shape = tuple(each + (each == size) for each in x.value.shape)
    return replace(x, value=Tensor(x.value.dtype, np.resize(x.value.data.ravel()[::-1], shape))).as_input()
