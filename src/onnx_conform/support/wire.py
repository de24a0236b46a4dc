"""Protobuf's wire format, for looking into a model without importing onnx, which takes a second."""

from collections.abc import Iterator

VARINT, FIXED64, BYTES = 0, 1, 2


def fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each field's number, all its bytes, and its content."""
    end = 0
    while (start := end) < len(message):
        key, content = read_varint(message, start)
        if key & 7 == VARINT:
            _, end = read_varint(message, content)
        elif key & 7 == BYTES:
            length, content = read_varint(message, content)
            end = content + length
        else:
            end = content + (8 if key & 7 == FIXED64 else 4)
        yield key >> 3, message[start:end], message[content:end]


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at
