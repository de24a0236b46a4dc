"""Look into a serialised model, and change its versions, without importing onnx, which takes a second."""

from onnx_conform.support.wire import VARINT, fields, heading, read_varint, varint

_IR_VERSION, _GRAPH, _OPSET_IMPORT, _FUNCTION = 1, 7, 8, 25  # fields of ModelProto
_FUNCTIONS_OPSET_IMPORT = 9  # of FunctionProto
_NODE = 1  # of GraphProto
_DOMAIN, _VERSION = 1, 2  # fields of OperatorSetIdProto


def ir_version(model: bytes) -> int:
    if model and model[0] == _IR_VERSION << 3 | VARINT:  # where protobuf writes it
        return read_varint(model, 1)[0]
    return next((read_varint(content, 0)[0] for number, _, content in fields(model) if number == _IR_VERSION), 0)


def with_ir_version(model: bytes, version: int) -> bytes:
    return _with_number(model, _IR_VERSION, version)


def with_opset(model: bytes, version: int, imports: int = _OPSET_IMPORT) -> bytes:
    """Set the opset, in local functions too. `imports` is the number of the field that lists the opsets."""
    pieces = []
    for number, whole, content in fields(model):
        if number == imports and _domain(content) in (b"", b"ai.onnx"):
            whole = _bytes_field(number, _with_number(content, _VERSION, version))
        elif number == _FUNCTION and imports == _OPSET_IMPORT:
            whole = _bytes_field(number, with_opset(content, version, _FUNCTIONS_OPSET_IMPORT))
        pieces.append(whole)
    return b"".join(pieces)


def _with_number(message: bytes, field: int, value: int) -> bytes:
    """Replace the field where it stands: not every backend's reader lets the last of two win."""
    return b"".join(_number_field(field, value) if number == field else whole for number, whole, _ in fields(message))


def has_nodes(model: bytes) -> bool:
    graphs = (content for number, _, content in fields(model) if number == _GRAPH)
    return any(number == _NODE for graph in graphs for number, _, _ in fields(graph))


def _domain(opset_import: bytes) -> bytes:
    return next((content for number, _, content in fields(opset_import) if number == _DOMAIN), b"")


def _bytes_field(number: int, content: bytes) -> bytes:
    return heading(number, len(content)) + content


def _number_field(number: int, value: int) -> bytes:
    return varint(number << 3 | VARINT) + varint(value)
