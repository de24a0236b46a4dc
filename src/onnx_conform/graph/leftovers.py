"""Find, remove and put back what no output needs: dead nodes, and unused initializers, inputs, functions and opsets."""

import copy
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import onnx

from onnx_conform.values import models
from onnx_conform.values.dataflow import names_read, operands_of


class Leftover(NamedTuple):
    owner: onnx.GraphProto | onnx.ModelProto
    field: str
    position: int

    def remove(self) -> Any:
        item = copy.deepcopy(getattr(self.owner, self.field)[self.position])
        del getattr(self.owner, self.field)[self.position]
        if self.field == "initializer" and isinstance(self.owner, onnx.GraphProto):
            for info in [info for info in self.owner.input if info.name == item.name]:
                self.owner.input.remove(info)
        return item


def leftovers(model: onnx.ModelProto) -> Iterator[Leftover]:
    """Find the leftovers that no other one needs. Inner and later ones come first, so all can be removed in turn."""
    for graph in reversed(models.every_graph(model.graph)):
        read = {name for node in graph.node for name in names_read(node)} | {info.name for info in graph.output}
        constants = {tensor.name for tensor in graph.initializer}
        unused = {
            "node": [read.isdisjoint(node.output) for node in graph.node],
            "input": [graph is model.graph and x.name not in read and x.name not in constants for x in graph.input],
            "initializer": [tensor.name not in read for tensor in graph.initializer],
        }
        for field, flags in unused.items():
            yield from (Leftover(graph, field, at) for at in reversed(range(len(flags))) if flags[at])
    nodes = list(models.every_node(model))
    called = {(models.domain_of(node), node.op_type, node.overload) for node in nodes}
    for at, key in reversed(list(enumerate(models.functions_of(model)))):
        yield from [Leftover(model, "functions", at)] if key not in called else ()
    domains = {"", *map(models.domain_of, (*nodes, *model.functions))}
    for at, entry in reversed(list(enumerate(model.opset_import))):
        yield from [Leftover(model, "opset_import", at)] if models.domain_of(entry) not in domains else ()


def remove_leftovers(model: onnx.ModelProto) -> list[tuple[Leftover, Any]]:
    """Gives each with what was removed, readers before what they read."""
    removed = []
    while found := list(leftovers(model)):
        removed += [(each, each.remove()) for each in found]
    return removed


def restore_leftovers(model: onnx.ModelProto, original: onnx.ModelProto, fed: Container[str]) -> None:
    """An edited model gets back those of the original that still fit. `fed` has the inputs that have a value."""
    if not any(leftovers(original)):
        return
    tidy = copy.deepcopy(original)
    for (owner, field, at), item in reversed(remove_leftovers(tidy)):
        if isinstance(owner, onnx.ModelProto):
            if item not in (present := getattr(model, field)):
                present.insert(min(at, len(present)), item)
        elif field != "input" or item.name in fed:
            for graph, visible in _scopes(model.graph, set()):
                if graph is model.graph if owner is tidy.graph else graph.name == owner.name:
                    _insert(graph, visible, field, at, item)
    needed = set(map(models.domain_of, (*models.every_node(model), *model.functions)))
    needed -= set(map(models.domain_of, model.opset_import))
    model.opset_import.extend(entry for entry in original.opset_import if models.domain_of(entry) in needed)


def _scopes(graph: onnx.GraphProto, outer: set[str]) -> list[tuple[onnx.GraphProto, set[str]]]:
    """Each graph, with the names that its first node sees."""
    visible = outer | {x.name for x in (*graph.input, *graph.initializer)}
    found = [(graph, set(visible))]
    for node in graph.node:
        found += [each for body in models.subgraphs(node) for each in _scopes(body, visible)]
        visible.update(node.output)
    return found


def _insert(graph: onnx.GraphProto, visible: set[str], field: str, at: int, item: Any) -> None:
    """Put a leftover back near its old place, unless its name is in use or one of its operands is gone."""
    made = {name: position for position, node in enumerate(graph.node) for name in node.output}
    names, operands = (item.output, operands_of(item)) if field == "node" else ([item.name], [])
    if any(name in visible or name in made for name in names if name):
        return
    if all(name in visible or name in made for name in operands):
        earliest = max((made[name] + 1 for name in operands if name in made), default=0)
        getattr(graph, field).insert(max(earliest, min(at, len(getattr(graph, field)))), item)
