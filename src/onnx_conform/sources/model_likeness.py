"""Read a model's operators, versions and types, for `--like`."""

from collections import defaultdict
from pathlib import Path

import onnx

from onnx_conform.sources.model_reading import read_graph_only
from onnx_conform.suite.likeness import Likeness, Use
from onnx_conform.support.errors import blaming
from onnx_conform.values import dtypes, models
from onnx_conform.values.node_types import TypedModel, TypedNode

_CONTAINERS = {"sequence_type": "sequence", "map_type": "map", "optional_type": "optional"}


def likeness_of(path: Path) -> Likeness:
    model = TypedModel(read_graph_only(path))
    with blaming(path):
        if not (nodes := [node for node in model.nodes if node.proto.op_type != "Constant"]):
            raise ValueError("it has no nodes, so no case is like it")
        first_types: dict[str, set[str]] = defaultdict(set)
        for node in nodes:
            first_types[_name(node)].update(_first_type(node))
        opset = models.default_opset(model.original)
        uses = {op: Use(_opsets_with_its_version(op, opset), types) for op, types in first_types.items()}
        types = {dtypes.by_code(code).name for code in map(models.element_code, model.types) if code}
    return Likeness(str(path), uses, types.union(*first_types.values()))


def _name(node: TypedNode) -> str:
    """A vendor's Attention is not the standard's."""
    op, domain = node.proto.op_type, models.domain_of(node.proto)
    return op if onnx.defs.has(op, domain) else f"{domain}.{op}".lstrip(".")


def _first_type(node: TypedNode) -> list[str]:
    """As `CaseEntry.dtype` spells it."""
    declared = node.type_of(next(filter(None, (*node.proto.input, *node.proto.output)), ""))
    if declared and (container := _CONTAINERS.get(declared.WhichOneof("value") or "")):
        return [container]
    return [dtypes.by_code(code).name] if declared and (code := models.element_code(declared)) else []


def _opsets_with_its_version(op: str, opset: int | None) -> range | None:
    newest = onnx.defs.onnx_opset_version()
    if opset is None or not onnx.defs.has(op, min(opset, newest)):
        return None
    first = models.since_version(op, min(opset, newest))
    later = (each for each in range(first, newest + 1) if models.since_version(op, each) != first)
    return range(first, next(later, newest + 1))
