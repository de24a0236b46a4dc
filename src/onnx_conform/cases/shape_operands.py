"""Find the inputs whose values serve as axes, shapes, pads and the like, which a static compiler must know."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

import onnx

from onnx_conform.oracle.nodes import opsets_of
from onnx_conform.support import limits
from onnx_conform.values import models

if TYPE_CHECKING:
    from onnx_conform.operators.declare import Operator

# The names that the schemas give such a parameter, in whichever operator. A declaration's `shape_inputs` adds others.
SHAPE_PARAMETERS = frozenset({
    "axes", "axis", "block_shape", "count", "depth", "dft_length", "ends", "frame_length", "frame_step", "image_shape",
    "k", "max_output_boxes_per_class", "num_mel_bins", "output_shape", "pads", "position", "repeats", "roi",
    "scales", "shape", "size", "sizes", "split", "starts", "steps", "tiles",
})  # fmt: skip
_LOOP_CONTROLS = 2  # the trip count and the condition


@dataclass(eq=False)
class _Flow:
    """A value, and those that it is computed from."""

    sources: "list[_Flow]" = field(default_factory=list)


_Scope = ChainMap[str, _Flow]


def shape_operands(model: onnx.ModelProto) -> set[str]:
    """The names of the graph's inputs that reach such a parameter, however indirectly."""
    tracer = _Tracer(model)
    inputs, _ = tracer.graph(model.graph, ChainMap(), opsets_of(model))
    reached, waiting = set[_Flow](), tracer.operands
    while waiting:
        if (flow := waiting.pop()) not in reached:
            reached.add(flow)
            waiting += flow.sources
    return {info.name for info, flow in zip(model.graph.input, inputs) if flow in reached}


def growing_inputs(graph: onnx.GraphProto) -> Iterator[tuple[str, int]]:
    """The values, each with its axis, that would mean something else if that had a fixed size."""
    for node in (node for node in graph.node if models.domain_of(node)):  # the standard has none
        operator = _declared(models.domain_of(node), node.op_type)
        for at, axis in operator.growing_axes if operator else ():
            yield from ((name, axis) for name in node.input[at : at + 1])


def _declared(domain: str, op: str) -> "Operator | None":
    from onnx_conform.operators import OPERATORS  # a run that makes every input a constant needs none

    return OPERATORS.get((domain, op))


@cache
def shape_positions(domain: str, op: str, opset: int) -> tuple[int, ...]:
    operator = _declared(domain, op)
    if operator:
        # Outside the standard, `scales` are those of quantised values and `k` may be keys.
        usual = SHAPE_PARAMETERS if operator.is_standard else SHAPE_PARAMETERS.difference(("scales", "k"))
        schema, names = operator.schema_at(opset), usual.union(operator.shape_inputs)
    else:
        schema = onnx.defs.get_schema(op, opset, domain) if onnx.defs.has(op, opset, domain) else None
        names = SHAPE_PARAMETERS
    return tuple(at for at, formal in enumerate(schema.inputs if schema else ()) if formal.name in names)


class _Tracer:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.operands: list[_Flow] = []
        self._functions = models.functions_of(model)
        self._depth = 0

    def graph(
        self, graph: onnx.GraphProto, outer: _Scope, opsets: Mapping[str, int]
    ) -> tuple[list[_Flow], list[_Flow]]:
        """Trace a graph, and give the flows of its inputs and outputs."""
        scope = outer.new_child({value.name: _Flow() for value in (*graph.initializer, *graph.input)})
        self._nodes(graph.node, scope, opsets)
        return _found((info.name for info in graph.input), scope), _found((info.name for info in graph.output), scope)

    def _nodes(self, nodes: Iterable[onnx.NodeProto], scope: _Scope, opsets: Mapping[str, int]) -> None:
        for node in nodes:
            inputs, domain = _found(node.input, scope), models.domain_of(node)
            function = models.called_function(node, self._functions)
            if function and self._depth < limits.FUNCTION_DEPTH:
                outputs = self._call(function, inputs)
            else:
                positions = shape_positions(domain, node.op_type, opsets.get(domain, 1))
                self.operands += [inputs[at] for at in positions if at < len(inputs)]
                outputs = self._outputs(node, inputs, scope, opsets)
            scope.update((name, flow) for name, flow in zip(node.output, outputs) if name)

    def _call(self, function: onnx.FunctionProto, inputs: list[_Flow]) -> list[_Flow]:
        scope = ChainMap(dict(zip(function.input, inputs)))
        self._depth += 1
        self._nodes(function.node, scope, opsets_of(function))
        self._depth -= 1
        return _found(function.output, scope)

    def _outputs(
        self, node: onnx.NodeProto, inputs: list[_Flow], scope: _Scope, opsets: Mapping[str, int]
    ) -> list[_Flow]:
        bodies = [self.graph(body, scope, opsets) for body in models.subgraphs(node)]
        if bodies:
            read: int | None = {"If": 1, "Loop": _LOOP_CONTROLS}.get(node.op_type, 0)
        else:
            read = operator.read_inputs if (operator := _declared(models.domain_of(node), node.op_type)) else None
        outputs = [_Flow(inputs[:read]) for _ in node.output]
        for taken, given in bodies:
            if node.op_type == "Loop":
                _connect(taken[1:], inputs[1:])
                _connect(taken[1:], given)
                _connect(outputs, given[1:])
                _connect(outputs, inputs[_LOOP_CONTROLS:])  # if it never runs
            else:
                scanned = next((each.i for each in node.attribute if each.name == "num_scan_inputs"), len(taken))
                _connect(taken[::-1], inputs[::-1])  # Scan-8 has one more input, in front
                _connect(taken[: len(taken) - scanned], given)
                _connect(outputs, given)
        return outputs


def _found(names: Iterable[str], scope: _Scope) -> list[_Flow]:
    return [scope.get(name) or _Flow() for name in names]


def _connect(flows: Sequence[_Flow], sources: Sequence[_Flow]) -> None:
    for flow, source in zip(flows, sources):
        flow.sources.append(source)


def shape_operands_of(nodes: Iterable[onnx.NodeProto], model: onnx.ModelProto) -> set[str]:
    opsets = opsets_of(model)
    return {
        node.input[at]
        for node in nodes
        for at in shape_positions(models.domain_of(node), node.op_type, opsets.get(models.domain_of(node), 1))
        if at < len(node.input)
    }
