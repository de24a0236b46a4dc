"""Read, rewire and rename nodes on the protobuf itself, which keeps their bytes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, helper

from onnx_conform.values import models
from onnx_conform.values.tensors import Tensor

Body = GraphProto | FunctionProto
_CONSTANT_TYPES = {"float": np.float32, "int": np.int64, "string": object}


def attributes_of(node: NodeProto) -> dict[str, Any]:
    """The attributes that the node spells out, with strings as text."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value

    return {attribute.name: plain(helper.get_attribute_value(attribute)) for attribute in node.attribute}


def constant_in(node: NodeProto) -> Tensor | None:
    """The value of a Constant node. None for any other node, and for a sparse value or a reference."""
    if models.operator_name(node) != "Constant" or len(node.attribute) != 1 or node.attribute[0].ref_attr_name:
        return None
    name, value = node.attribute[0].name, helper.get_attribute_value(node.attribute[0])
    if name == "value":
        return models.tensor_of(value)
    kind = _CONSTANT_TYPES.get(name.removeprefix("value_").removesuffix("s"))
    return Tensor.from_numpy(np.array(value, kind)) if kind else None


def spell_as_a_tensor(node: NodeProto) -> None:
    """Give a Constant node a `value` in place of `value_float`, `value_ints` or the like."""
    if not any(each.HasField("t") for each in node.attribute) and (x := constant_in(node)):
        node.attribute[0].CopyFrom(helper.make_attribute("value", models.tensor_proto("", x)))


def replace_nodes(graph: GraphProto, nodes: list[NodeProto]) -> None:
    graph.ClearField("node")
    graph.node.extend(nodes)


def messages_in(message: Any) -> Iterator[Any]:
    """The protobuf message and all those inside it. The caller may change each before its fields are read."""
    yield message
    for field, value in message.ListFields():
        for item in ([value] if hasattr(value, "ListFields") else value) if field.message_type else ():
            yield from messages_in(item)


def reads(node: NodeProto) -> list[str]:
    """The node's inputs, and all that the nodes of its subgraphs read."""
    return [name for each in models.walk([node]) for name in each.input[:] if name]


def rewired(node: NodeProto, inputs: Iterable[str] | None = None, outputs: Iterable[str] | None = None) -> NodeProto:
    other = NodeProto()
    other.CopyFrom(node)
    if inputs is not None:
        other.input[:] = list(inputs)
    if outputs is not None:
        other.output[:] = list(outputs)
    return other


def unused_name(wanted: str, taken: set[str]) -> str:
    """Give `wanted`, with a number if it is taken, and add the result to `taken`."""
    name = next(each for number in count() if (each := f"{wanted}_{number}" if number else wanted) not in taken)
    taken.add(name)
    return name


def renamed(node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    _rename_in([node := rewired(node)], lambda name: names.get(name, name))
    return node


def rename(body: Body, new_name: Callable[[str], str]) -> None:
    """Rename every value of a graph or a function, and of its subgraphs, in place."""
    _rename_in(body.node, new_name, [body] if isinstance(body, GraphProto) else [])
    if isinstance(body, FunctionProto):
        body.input[:], body.output[:] = list(map(new_name, body.input)), list(map(new_name, body.output))
        for info in body.value_info:
            info.name = new_name(info.name)


def _rename_in(nodes: Sequence[NodeProto], new_name: Callable[[str], str], graphs: Iterable[GraphProto] = ()) -> None:
    every = list(models.walk(nodes))
    for graph in (*graphs, *(body for node in every for body in models.subgraphs(node))):
        for value in (*graph.input, *graph.initializer, *graph.output, *graph.value_info):
            value.name = new_name(value.name)
    for node in every:
        node.input[:], node.output[:] = map(new_name, node.input[:]), map(new_name, node.output[:])
