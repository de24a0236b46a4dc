"""The user's model, read and found whole."""

import copy
import re
from collections.abc import Set
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

import onnx
from onnx import external_data_helper

from onnx_conform.cases.substitute import why_invalid, why_names_clash
from onnx_conform.diagnose.store import Store
from onnx_conform.oracle.nodes import name_of
from onnx_conform.sources.model_reading import read_with_weights_apart
from onnx_conform.support import limits
from onnx_conform.support.errors import blaming
from onnx_conform.values import models
from onnx_conform.values.node_types import inlined_with_calls

SOURCE = "diagnose"


@dataclass(frozen=True)
class Subject:
    path: Path
    original: onnx.ModelProto  # with its weights apart
    flat: onnx.ModelProto  # with the bodies of local functions in place of their calls
    calls: list[onnx.NodeProto]  # those, at every depth, with the names that their values have in `flat`
    store: Store

    def case_id(self, *parts: str) -> str:
        names = (re.sub(r"[^A-Za-z0-9-]+", "_", part).strip("_")[-80:] or "_" for part in (self.path.stem, *parts))
        return "/".join([SOURCE, *names])

    def why_invalid(self, ignores_value_info: bool = False) -> str | None:
        """Ask this only if the backend fails: many models that onnx's checker rejects run well, and are diagnosed."""
        model, opset = self.original, models.default_opset(self.original) or 1
        if ignores_value_info:
            model = copy.deepcopy(model)
            model.graph.ClearField("value_info")
        cause = why_invalid(models.with_operators_apart(model, lambda op: not onnx.defs.has(op, opset)))
        cause = cause or why_names_clash(model)
        return cause and f"the model is invalid: {cause}"


def read_subject(path: Path) -> Subject:
    model, files = read_with_weights_apart(path)
    with blaming(path):
        _require_whole(model)
        flat, calls = inlined_with_calls(model)
        if (count := len(working_nodes(flat.graph))) > limits.DIAGNOSED_NODES:
            raise ValueError(f"{count} nodes are past the limit of {limits.DIAGNOSED_NODES}")
    return Subject(path, model, flat, calls, Store(files))


def working_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes of the graph and its subgraphs. A Constant is left out, as it counts as a weight."""
    return [node for node in models.walk(graph.node) if not is_constant(node)]


def is_constant(node: onnx.NodeProto) -> bool:
    return (models.domain_of(node), node.op_type) == ("", "Constant")


def _require_whole(model: onnx.ModelProto) -> None:
    if not (model.graph.output and model.opset_import):
        raise ValueError("not a whole ONNX model: it has no outputs, or imports no opset")
    if model.graph.sparse_initializer:
        raise ValueError("sparse initializers cannot be diagnosed")
    _require_defined(model.graph, set())


def _require_defined(graph: onnx.GraphProto, outer: Set[str]) -> None:
    defined = {"", *outer, *(value.name for value in (*graph.input, *graph.initializer))}
    for tensor in filterfalse(external_data_helper.uses_external_data, graph.initializer):
        onnx.checker.check_tensor(tensor)
    for node in graph.node:
        about = f"the {node.op_type} node {name_of(node)!r}"
        if missing := [name for name in node.input if name not in defined]:
            raise ValueError(f"{about} reads {missing[0]!r}, which no input, initializer or earlier node gives")
        if twice := [name for name in node.output if name and name in defined and name not in outer]:
            raise ValueError(f"{about} gives {twice[0]!r}, which is defined already")
        for body in models.subgraphs(node):
            _require_defined(body, defined)
        defined.update(node.output)
    if missing := [info.name for info in graph.output if info.name not in defined]:
        raise ValueError(f"nothing gives the output {missing[0]!r}")
