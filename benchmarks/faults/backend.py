"""A backend that runs one variant's operators through it and all others through the oracle."""

from collections import ChainMap, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from faults.call import Call
from faults.declare import Variant
from onnx_conform.oracle.nodes import opsets_of, require_known, version_and_attributes
from onnx_conform.values import models

Scope = ChainMap[str, Any]


@dataclass(frozen=True)
class Backend:
    variant: Variant | None = None

    def prepare(self, model: onnx.ModelProto, device: str = "CPU") -> "Prepared":
        require_known(model)
        return Prepared(self.variant.rewrite(model) if self.variant and self.variant.rewrite else model, self.variant)


@dataclass
class Prepared:
    model: onnx.ModelProto
    variant: Variant | None
    states: defaultdict[tuple[str, ...], dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))

    def run(self, inputs: list[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            return self._run_graph(self.model.graph, inputs, ChainMap())

    def only_call(self, inputs: list[Any]) -> Call | None:
        """The call that a model of one plain node makes, without running it."""
        graph = self.model.graph
        if len(list(models.walk(graph.node))) != 1:
            return None
        return self._call(graph.node[0], _scope(graph, inputs, ChainMap()))

    def _run_graph(self, graph: onnx.GraphProto, inputs: list[Any], outer: Scope) -> list[Any]:
        scope = _scope(graph, inputs, outer)
        for node in graph.node:
            call = self._call(node, scope)
            results = self.variant.kernel(call) if self.variant and self.variant.handles(call) else call.right()
            for name, result in zip(node.output, results if isinstance(results, tuple) else (results,)):
                scope[name] = np.asarray(result) if isinstance(result, np.generic) else result
        return [scope[output.name] for output in graph.output]

    def _call(self, node: onnx.NodeProto, scope: Scope) -> Call:
        version, attributes = version_and_attributes(node, opsets_of(self.model))
        return Call(
            node.op_type,
            version,
            attributes,
            [scope[name] if name else None for name in node.input],
            len(node.output),
            self.states[tuple(node.output)],
            lambda graph, inputs: self._run_graph(graph, inputs, scope),
        )


def _scope(graph: onnx.GraphProto, inputs: list[Any], outer: Scope) -> Scope:
    scope = outer.new_child({tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer})
    scope.update(zip((value.name for value in models.fed_inputs(graph)), inputs, strict=True))
    return scope
