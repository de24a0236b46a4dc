"""Now and then, compute one of a drawn node's shapes, axes, counts or indices, as exporters do."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from random import Random as Rng

import onnx

from onnx_conform.bounds.val import Val
from onnx_conform.fuzz.feedback import Edge, Pair
from onnx_conform.fuzz.growing import GrowingGraph, NewOperand
from onnx_conform.graph.nodes import rewired
from onnx_conform.links.computing import USUAL_WAYS, WAYS, Computation, Origin
from onnx_conform.links.exported import takes_numbers
from onnx_conform.operators.drawing import DoesNotFit
from onnx_conform.values.tensors import Tensor

_COMPUTED = 0.2  # of the nodes that have such an operand
_ORIGINS: tuple[Origin, ...] = ("sizes", "sizes", "sizes", "sizes", "input", "constants")
_CANDIDATES = 4  # ways, of which the one that has fed this input least is tried first

Operands = Mapping[str, NewOperand]


def with_computed_operand(
    graph: GrowingGraph, node: onnx.NodeProto, operands: Operands, rng: Rng, spent: Counter[Pair], effort: Counter[Pair]
) -> tuple[onnx.NodeProto, Operands]:
    """The graph gets the nodes that compute it. `spent` is the campaign's effort so far, and `effort` this draw's."""
    new = (at for at, name in enumerate(node.input[:]) if name in operands)
    positions = [at for at in new if takes_numbers(node.op_type, at, graph.opset)]
    if not positions or rng.random() >= _COMPUTED:
        return node, operands
    position = rng.choice(positions)
    if not graph.is_promising(Edge("", node.op_type, position)):
        return node, operands
    wanted = operands[name := node.input[position]].value
    if not (isinstance(wanted, Tensor) and wanted.data.size and wanted.data.dtype.kind in "if"):
        return node, operands
    read = {each: x.shape for each in node.input if isinstance(x := graph.items.get(each), Val)}
    pairs = [(way, node.op_type, position, "computed") for way in rng.choices([*USUAL_WAYS, *WAYS], k=_CANDIDATES)]
    for pair in sorted(pairs, key=spent.__getitem__):
        effort[pair] += 1
        computation = Computation(rng.choice(_ORIGINS), graph.opset, rng, read, f"s{len(graph.nodes)}_")
        with suppress(DoesNotFit):
            result = WAYS[pair[0]](computation, wanted.data)
            _add(computation, graph)
            names = [result if each == name else each for each in node.input]
            return rewired(node, names), {each: x for each, x in operands.items() if each != name}
    return node, operands


def _add(computation: Computation, graph: GrowingGraph) -> None:
    """Add the computation's nodes to the graph. Raises `DoesNotFit`, maybe after adding some."""
    for node in computation.nodes:
        new = {name: x for name in node.input if name not in graph.items and (x := computation.operands.get(name))}
        graph.add(node, {name: NewOperand(x.value, x.value.dtype, x.is_constant) for name, x in new.items()})
