"""Replace operators by the function bodies that onnx gives them, as a backend without kernels for them does."""

from collections import ChainMap
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import count
from typing import Any

import onnx

from onnx_conform.graph.nodes import rename, replace_nodes
from onnx_conform.operators import schemas
from onnx_conform.oracle import nodes
from onnx_conform.values import models
from onnx_conform.values.node_types import declared_types

Types = ChainMap[str, onnx.TypeProto]


class BrokenBody(Exception):
    """onnx builds no body for a node, or one that its own type and shape inference rejects."""


@cache
def body_opsets(op: str, opset: int) -> tuple[int, ...]:
    """The opsets for which the version of the operator that is in force at `opset` has a body written."""
    if not onnx.defs.has(op, opset):
        return ()
    return tuple(schemas.of(op, opset).all_function_opset_versions)  # type: ignore[attr-defined]


def opsets_to_expand_at(model: onnx.ModelProto) -> list[int]:
    """One for each set of bodies that a backend may take: Relu-14's only body, for one, is written in opset 18."""
    own = models.default_opset(model) or 1
    ops = {node.op_type for node in models.walk(model.graph.node[:]) if not models.domain_of(node)}
    return [
        opset
        for opset in sorted({max(written, own) for op in ops for written in body_opsets(op, own)})
        if all(models.since_version(op, opset) == models.since_version(op, own) for op in ops)
    ]


def expanded(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """A copy at that opset, with bodies in place of operators at every depth. Raises `BrokenBody`."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    for entry in result.opset_import:
        if not models.domain_of(entry):
            entry.version = opset
    numbers, is_pending = count(), True
    while is_pending:
        result = _inferred(result, is_strict=False)
        is_pending = _expand_once(result.graph, opset, ChainMap(), numbers)
    return result


def require_well_typed(expansion: onnx.ModelProto) -> onnx.ModelProto:
    """The model with the types that inference finds. Raises `BrokenBody`."""
    return _inferred(expansion, is_strict=True)


def _inferred(model: onnx.ModelProto, is_strict: bool) -> onnx.ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(model, check_type=is_strict, strict_mode=is_strict)
    except onnx.shape_inference.InferenceError as error:
        raise BrokenBody(f"onnx's own function body fails its type check: {str(error).splitlines()[0]}") from None


@cache
def _written_for(domain: str, op: str, opset: int) -> int | None:
    """The opset of the body that a model of this opset takes."""
    written = body_opsets(op, opset) if domain in models.DEFAULT_DOMAINS else ()
    return max((each for each in written if each <= opset), default=None)


def _expand_once(graph: onnx.GraphProto, opset: int, outer: Types, numbers: Iterator[int]) -> bool:
    """Whether the new nodes have bodies in turn. Those depend on types that only the next inference finds."""
    types = outer.new_child(declared_types(graph))
    replaced, is_pending = [], False
    for node in graph.node[:]:
        for subgraph in models.subgraphs(node):
            is_pending |= _expand_once(subgraph, opset, types, numbers)
        if written := _written_for(node.domain, node.op_type, opset):
            body = _body(node, opset, written, types)
            inlined, has_bodies = _inlined(node.SerializeToString(), body, opset, next(numbers))
            replaced += inlined
            is_pending |= has_bodies
        else:
            replaced.append(node)
    replace_nodes(graph, replaced)
    return is_pending


def _body(call: onnx.NodeProto, opset: int, written: int, types: Types) -> bytes:
    if fixed := _fixed_body(call.op_type, opset, written):
        return fixed
    schema: Any = schemas.of(call.op_type, opset)
    given = [types.get(name, onnx.TypeProto()).SerializeToString() for name in call.input]
    return schema.get_context_dependent_function_with_opset_version(written, call.SerializeToString(), given)


@cache
def _fixed_body(op: str, opset: int, written: int) -> bytes | None:
    schema: Any = schemas.of(op, opset)
    return schema.get_function_with_opset_version(written) if written in schema.function_opset_versions else None


@lru_cache(maxsize=512)  # an operator's cases differ mostly in shapes, on which few bodies depend
def _inlined(raw_call: bytes, raw_body: bytes, opset: int, number: int) -> tuple[list[onnx.NodeProto], bool]:
    """The nodes, with `number` in the names of their own values, and whether any has a body."""
    call, body = onnx.NodeProto.FromString(raw_call), onnx.FunctionProto.FromString(raw_body)
    if not body.node:
        raise BrokenBody(f"onnx builds no function body for this {call.op_type} node")
    declared = schemas.of(call.op_type, opset).attributes.values()
    body.attribute_proto.extend(about.default_value for about in declared if about.default_value.name)
    body = nodes.with_arguments(body, call)
    names = dict.fromkeys(("", *body.input), "") | dict(zip(body.input, call.input))
    names |= {formal: actual for formal, actual in zip(body.output, call.output) if actual}
    every = list(models.walk(body.node))
    names = {name: f"{name}/{number}" for name in _defined(every)} | names
    rename(body, lambda name: names.get(name, name))
    return list(body.node), any(_written_for(node.domain, node.op_type, opset) for node in every)


def _defined(protos: Iterable[onnx.NodeProto]) -> Iterator[str]:
    for node in protos:
        yield from node.output
        for graph in models.subgraphs(node):
            yield from (value.name for value in (*graph.input, *graph.initializer))
