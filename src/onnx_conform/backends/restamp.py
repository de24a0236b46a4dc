"""Look into a serialised model, and change its versions, without importing onnx, which takes a second."""

from collections.abc import Iterator

_IR_VERSION, _GRAPH, _OPSET_IMPORT = 1, 7, 8  # fields of ModelProto
_NODE = 1  # of GraphProto
_DOMAIN, _VERSION = 1, 2  # fields of OperatorSetIdProto
_VARINT, _FIXED64, _BYTES = 0, 1, 2


def with_ir_version(model: bytes, version: int) -> bytes:
    return model + _number_field(_IR_VERSION, version)  # of a repeated scalar, the last one counts


def with_opset(model: bytes, version: int) -> bytes:
    pieces = []
    for number, whole, content in _fields(model):
        if number == _OPSET_IMPORT and _domain(content) in (b"", b"ai.onnx"):
            entry = content + _number_field(_VERSION, version)
            whole = _varint(number << 3 | _BYTES) + _varint(len(entry)) + entry
        pieces.append(whole)
    return b"".join(pieces)


def has_nodes(model: bytes) -> bool:
    graphs = (content for number, _, content in _fields(model) if number == _GRAPH)
    return any(number == _NODE for graph in graphs for number, _, _ in _fields(graph))


def _domain(opset_import: bytes) -> bytes:
    return next((content for number, _, content in _fields(opset_import) if number == _DOMAIN), b"")


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each field's number, all its bytes, and its content."""
    end = 0
    while (start := end) < len(message):
        key, content = _read_varint(message, start)
        if key & 7 == _VARINT:
            _, end = _read_varint(message, content)
        elif key & 7 == _BYTES:
            length, content = _read_varint(message, content)
            end = content + length
        else:
            end = content + (8 if key & 7 == _FIXED64 else 4)
        yield key >> 3, message[start:end], message[content:end]


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _number_field(number: int, value: int) -> bytes:
    return _varint(number << 3 | _VARINT) + _varint(value)
