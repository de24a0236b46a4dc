"""Protobuf's wire format, for looking into a model without importing onnx, which takes a second."""

from collections.abc import Iterator

VARINT, FIXED64, BYTES = 0, 1, 2


def fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each field's number, all its bytes, and its content."""
    for number, start, content, end in _places(message, range(len(message))):
        yield number, message[start:end], message[content:end]


def spans(data: bytes, number: int, message: range) -> Iterator[range]:
    """Where the fields of this number have their content, for a message that is part of the data."""
    return (range(content, end) for own, _, content, end in _places(data, message) if own == number)


def _places(data: bytes, message: range) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, where it starts, where its content starts, and where it ends."""
    end = message.start
    while (start := end) < message.stop:
        key, content = read_varint(data, start)
        if key & 7 == VARINT:
            _, end = read_varint(data, content)
        elif key & 7 == BYTES:
            length, content = read_varint(data, content)
            end = content + length
        else:
            end = content + (8 if key & 7 == FIXED64 else 4)
        yield key >> 3, start, content, end


def heading(number: int, length: int) -> bytes:
    """What stands before a field's content of this length."""
    return varint(number << 3 | BYTES) + varint(length)


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The value of the varint at this place, and where it ends."""
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at
