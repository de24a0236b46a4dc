"""Outline a serialised model. The numbers of the fields are those of onnx.proto.

Importing onnx for this would keep every worker waiting, in a run that takes two seconds in all.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from onnx_conform.results.records import NodeOutline, Outline, ValueOutline
from onnx_conform.support import wire
from onnx_conform.support.errors import ConformError
from onnx_conform.support.limits import MIB
from onnx_conform.support.text import one_line, plural
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Tensor, describe, format_element

_NODES, _BODIES, _VALUES, _ATTRIBUTES, _ELEMENTS, _CHARACTERS = 40, 6, 64, 24, 32, 100
_NAME_CHARACTERS = 32
_MODEL_BYTES = 64 * MIB  # reading one makes a few copies of it

_GRAPH, _OPSET_IMPORT, _FUNCTION = 7, 8, 25  # of ModelProto
_FUNCTION_INPUT, _FUNCTION_OUTPUT, _FUNCTION_NODE = 4, 5, 7
_OPSET_DOMAIN, _OPSET_VERSION = 1, 2
_NODE, _INITIALIZER, _GRAPH_INPUT, _GRAPH_OUTPUT = 1, 5, 11, 12
_NODE_INPUT, _NODE_OUTPUT, _OP_TYPE, _ATTRIBUTE, _NODE_DOMAIN = 1, 2, 4, 5, 7
_NAME = 1  # of AttributeProto, FunctionProto and ValueInfoProto
_REFERENCE = 21  # of AttributeProto, in a function
_FLOAT, _INT, _STRING, _TENSOR, _SUBGRAPH, _FLOATS, _INTS, _STRINGS = range(2, 10)  # of AttributeProto
_DIMS, _DATA_TYPE, _FLOAT_DATA, _INT32_DATA, _STRING_DATA, _INT64_DATA = 1, 2, 4, 5, 6, 7  # of TensorProto
_TENSOR_NAME, _RAW_DATA, _DOUBLE_DATA, _UINT64_DATA = 8, 9, 10, 11
_TYPE = 2  # of ValueInfoProto
_TENSOR_TYPE, _SEQUENCE_TYPE, _MAP_TYPE, _OPTIONAL_TYPE = 1, 4, 5, 9
_ELEMENT_TYPE, _SHAPE, _DIM, _DIM_VALUE, _DIM_PARAM = 1, 2, 1, 1, 2


class _Message:
    def __init__(self, data: bytes) -> None:
        self.contents: dict[int, list[bytes]] = defaultdict(list)
        for number, _, content in wire.fields(data):
            self.contents[number].append(content)

    def has(self, number: int) -> bool:
        return bool(self.contents[number])

    def joined(self, number: int) -> bytes:
        """Repeated numbers read alike this way, packed or not."""
        return b"".join(self.contents[number])

    def child(self, number: int) -> "_Message":
        return _Message(self.joined(number))

    def children(self, number: int, limit: int | None = None) -> "list[_Message]":
        return list(map(_Message, self.contents[number][:limit]))

    def text(self, number: int) -> str:
        return _text(self.joined(number))

    def integers(self, number: int) -> Iterator[int]:
        data, at = self.joined(number), 0
        while at < len(data):
            value, at = wire.read_varint(data, at)
            yield value - 2**64 if value >= 2**63 else value

    def integer(self, number: int) -> int:
        return next(self.integers(number), 0)


class _Names:
    """Short, and still distinct. An expanded function begins every name with the same long prefix."""

    def __init__(self, nodes: list[_Message]) -> None:
        long = [name for node in nodes for name in node.contents[_NODE_OUTPUT] if len(name) > _NAME_CHARACTERS]
        shared = os.path.commonprefix(long) or b""  # noqa: RUF071  # these are no paths
        self._prefix = shared[: shared.rfind(b"_") + 1]
        self._shortened: dict[bytes, str] = {}

    def of(self, name: bytes) -> str:
        if len(name) <= _NAME_CHARACTERS:
            return _text(name)
        if name not in self._shortened:
            short = f"…{_text(name.removeprefix(self._prefix)[-_NAME_CHARACTERS:])}"
            self._shortened[name] = f"{short}#{len(self._shortened)}" if short in self._shortened.values() else short
        return self._shortened[name]

    def of_each(self, names: list[bytes]) -> tuple[str, ...]:
        return tuple(map(self.of, names[:_VALUES]))


def _text(content: bytes) -> str:
    return one_line(content.decode(errors="replace"), _CHARACTERS)


def outline_of(model: bytes) -> Outline | None:
    """A huge model has no outline. Nor have bytes that are no model, which may be just why the backend failed."""
    try:
        return _outline(_Message(model)) if len(model) <= _MODEL_BYTES else None
    except (IndexError, ValueError, OverflowError, RecursionError, ConformError):
        return None


def _outline(model: _Message) -> Outline:
    graph, functions = model.child(_GRAPH), model.children(_FUNCTION, _BODIES)
    nodes = graph.children(_NODE, _NODES)
    names = _Names(nodes)
    outline = _graph(graph, nodes, names)
    outline.opsets = {
        each.text(_OPSET_DOMAIN) or "ai.onnx": each.integer(_OPSET_VERSION)
        for each in model.children(_OPSET_IMPORT, _VALUES)
    }
    bodies = chain(_subgraphs(nodes, names), *(_function(each, names) for each in functions))
    outline.bodies = dict(islice(bodies, _BODIES))
    return outline


def _graph(graph: _Message, nodes: list[_Message], names: _Names) -> Outline:
    return Outline(
        inputs=tuple(_declared(each, names) for each in graph.children(_GRAPH_INPUT, _VALUES)),
        constants=tuple(
            ValueOutline(name=names.of(each.joined(_TENSOR_NAME)), type=_tensor(each))
            for each in graph.children(_INITIALIZER, _VALUES)
        ),
        nodes=tuple(_node(each, names) for each in nodes),
        outputs=tuple(_declared(each, names) for each in graph.children(_GRAPH_OUTPUT, _VALUES)),
        nodes_left_out=len(graph.contents[_NODE][_NODES:]),
    )


def _subgraphs(nodes: list[_Message], names: _Names) -> Iterator[tuple[str, Outline]]:
    for node in nodes:
        for attribute in (each for each in node.children(_ATTRIBUTE, _ATTRIBUTES) if each.has(_SUBGRAPH)):
            graph, made = attribute.child(_SUBGRAPH), ", ".join(names.of_each(node.contents[_NODE_OUTPUT][:1]))
            inner = graph.children(_NODE, _NODES)
            yield f"{attribute.text(_NAME)} of the {node.text(_OP_TYPE)} that makes {made}", _graph(graph, inner, names)
            yield from _subgraphs(inner, names)


def _function(function: _Message, names: _Names) -> Iterator[tuple[str, Outline]]:
    def untyped(number: int) -> tuple[ValueOutline, ...]:
        return tuple(ValueOutline(name=name, type="?") for name in names.of_each(function.contents[number]))

    nodes = function.children(_FUNCTION_NODE, _NODES)
    outline = Outline(
        inputs=untyped(_FUNCTION_INPUT),
        nodes=tuple(_node(each, names) for each in nodes),
        outputs=untyped(_FUNCTION_OUTPUT),
        nodes_left_out=len(function.contents[_FUNCTION_NODE][_NODES:]),
    )
    yield f"function {function.text(_NAME)}", outline
    yield from _subgraphs(nodes, names)


def _declared(value: _Message, names: _Names) -> ValueOutline:
    return ValueOutline(name=names.of(value.joined(_NAME)), type=one_line(_type(value.child(_TYPE)), _CHARACTERS))


def _type(declared: _Message) -> str:
    for number, word in ((_SEQUENCE_TYPE, "sequence"), (_OPTIONAL_TYPE, "optional")):
        if declared.has(number):
            return f"{word} of {_type(declared.child(number).child(_ELEMENT_TYPE))}"
    if not declared.has(_TENSOR_TYPE):
        return "map" if declared.has(_MAP_TYPE) else "?"
    tensor = declared.child(_TENSOR_TYPE)
    sizes = [
        str(dim.integer(_DIM_VALUE)) if dim.has(_DIM_VALUE) else dim.text(_DIM_PARAM) or "?"
        for dim in tensor.child(_SHAPE).children(_DIM)
    ]
    return dtypes.by_code(tensor.integer(_ELEMENT_TYPE)).name + (f"[{', '.join(sizes)}]" if tensor.has(_SHAPE) else "")


def _node(node: _Message, names: _Names) -> NodeOutline:
    attributes = node.children(_ATTRIBUTE, _ATTRIBUTES)
    return NodeOutline(
        op=".".join(filter(None, [node.text(_NODE_DOMAIN), node.text(_OP_TYPE)])),
        inputs=names.of_each(node.contents[_NODE_INPUT]),
        outputs=names.of_each(node.contents[_NODE_OUTPUT]),
        attributes={each.text(_NAME): _attribute(each) for each in attributes},
        captures=names.of_each(sorted(_captures(node))),
    )


def _captures(node: _Message) -> set[bytes]:
    """The outer values that its subgraphs read."""
    read, own = set[bytes](), {b""}
    for graph in (attribute.child(_SUBGRAPH) for attribute in node.children(_ATTRIBUTE)):
        own |= {each.joined(_NAME) for each in graph.children(_GRAPH_INPUT)}
        own |= {each.joined(_TENSOR_NAME) for each in graph.children(_INITIALIZER)}
        for inner in graph.children(_NODE):
            own.update(inner.contents[_NODE_OUTPUT])
            read.update(inner.contents[_NODE_INPUT], _captures(inner))
    return read - own


def _attribute(attribute: _Message) -> str:
    if attribute.has(_TENSOR):
        return _tensor(attribute.child(_TENSOR))
    return one_line(_plain_attribute(attribute), _CHARACTERS)


def _plain_attribute(attribute: _Message) -> str:
    if attribute.has(_REFERENCE):
        return f"the call's {attribute.text(_REFERENCE)}"
    if attribute.has(_SUBGRAPH):
        operators = [node.text(_OP_TYPE) for node in attribute.child(_SUBGRAPH).children(_NODE)]
        return f"a graph of {plural(len(operators), 'node')}: {', '.join(operators)}".removesuffix(": ")
    for single, repeated, words in (
        (_FLOAT, _FLOATS, _floats),
        (_INT, _INTS, _integers),
        (_STRING, _STRINGS, _strings),
    ):
        if attribute.has(single):
            return words(attribute, single)
        if attribute.has(repeated):
            return f"[{words(attribute, repeated)}]"
    return "..."


# A list is cut at _CHARACTERS, so no more items than that can show.
def _floats(message: _Message, number: int) -> str:
    return ", ".join(map(str, np.frombuffer(message.joined(number), "<f4")[:_CHARACTERS]))


def _integers(message: _Message, number: int) -> str:
    return ", ".join(map(str, islice(message.integers(number), _CHARACTERS)))


def _strings(message: _Message, number: int) -> str:
    return ", ".join(f'"{_text(item)}"' for item in message.contents[number][:_CHARACTERS])


def _tensor(tensor: _Message) -> str:
    """The tensor's type and, if they are few, its elements."""
    dtype, shape = dtypes.by_code(tensor.integer(_DATA_TYPE)), tuple(tensor.integers(_DIMS))
    elements = _elements(tensor, dtype, shape) if 0 < np.prod(shape, dtype=float) <= _ELEMENTS else ""
    return describe(dtype, shape) + (f" {{{elements}}}" if elements else "")


def _elements(tensor: _Message, dtype: dtypes.DType, shape: tuple[int, ...]) -> str:
    if dtype is dtypes.STRING:
        return _strings(tensor, _STRING_DATA)
    raw = tensor.joined(_RAW_DATA) or tensor.joined(_FLOAT_DATA) or tensor.joined(_DOUBLE_DATA)
    if not raw:  # each integer then holds one element's bits, or one byte of narrower ones
        width = max(dtype.bits // 8, 1)
        codes = (code for number in (_INT32_DATA, _INT64_DATA, _UINT64_DATA) for code in tensor.integers(number))
        raw = b"".join((code % 256**width).to_bytes(width, "little") for code in codes)
    try:
        numbers = Tensor.from_bytes(dtype, shape, raw).numbers()
    except ValueError:  # stored in another way, such as in a file of its own
        return ""
    return ", ".join(format_element(dtype, number) for number in numbers.flat)
