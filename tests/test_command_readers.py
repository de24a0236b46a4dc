"""Whatever a program prints or lists, its readers give the right answer or a clear refusal."""

import math
import tempfile
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from onnx_conform.backends.base import Malformed
from onnx_conform.backends.server import LONGEST_MESSAGE, Reply, ReplyReader
from onnx_conform.backends.value_lists import INPUTS, OUTPUTS, input_files, read_outputs
from onnx_conform.support.files import write_tree
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Tensor

# Near misses of a reply. TICKET stands for a real one.
CHATTER = st.binary(max_size=20) | st.sampled_from(
    [b"ok\n", b"@", b"\r", b"run TICKET /a b\n", b"TICKET okay\n", b"TICKET\n", b"@0123456789ab-1 ok\n", b"x" * 9000]
)
MESSAGES = (st.binary(max_size=20) | st.sampled_from([b"TICKET ok", b"y" * 9000])).map(lambda b: b.replace(b"\n", b""))
REPLIES = st.tuples(st.sampled_from(["ok", "unsupported", "error"]), MESSAGES, st.sampled_from([b"\n", b"\r\n"]))


@given(st.lists(CHATTER | REPLIES, max_size=12), st.lists(st.floats(0, 1), max_size=20), st.integers(1, 60))
def test_replies_and_chatter_are_told_apart_however_they_arrive(parts, cuts, stride):
    reader, stream, replies, chatter = ReplyReader(), b"", [], b""
    for part in [*parts, b"\n"]:
        ticket = reader.new_ticket()
        if isinstance(part, bytes):
            part = part.replace(b"TICKET", ticket.encode())
            stream, chatter = stream + part, chatter + part
        else:
            word, message, line_end = part
            message = (b" " + message.replace(b"TICKET", ticket.encode())) if message else b""
            stream += f"{ticket} {word}".encode() + message + line_end
            replies.append(Reply(ticket, word, message[:LONGEST_MESSAGE].decode("utf-8", "replace").strip()))
    edges = sorted({*range(0, min(len(stream), 400), stride), *(int(cut * len(stream)) for cut in cuts), len(stream)})
    fed = [reader.feed(stream[start:end]) for start, end in pairwise(edges)]
    assert [reply for found, _ in fed for reply in found] == replies
    assert b"".join(rest for _, rest in fed) == chatter


@given(st.sampled_from([b"", b"@", b"TICKET ", b"TICKET ok "]), st.binary(min_size=1, max_size=8))
def test_a_line_without_an_end_is_no_reply_and_does_not_fill_memory(start, filler):
    reader = ReplyReader()
    reader.feed(start.replace(b"TICKET", reader.new_ticket().encode()))
    for _ in range(4):
        assert reader.feed(filler.replace(b"\n", b"@") * LONGEST_MESSAGE)[0] == []
        assert len(reader.unfinished) < LONGEST_MESSAGE + 100


@st.composite
def tensors(draw):
    dtype, shape = draw(st.sampled_from(dtypes.ALL)), tuple(draw(st.lists(st.integers(0, 3), max_size=3)))
    count = math.prod(shape)
    if dtype is dtypes.STRING:
        texts = draw(st.lists(st.text("a \0\né€", max_size=3), min_size=count, max_size=count))
        return Tensor(dtype, np.array(texts, object).reshape(shape))
    size = dtype.byte_size(count)
    return Tensor.from_bytes(dtype, shape, draw(st.binary(min_size=size, max_size=size)))


def comparable(value):
    if isinstance(value, list):
        return list(map(comparable, value))
    return value if value is None else (value.dtype.name, value.shape, value.to_bytes())


@contextmanager
def folder_with(files):
    with tempfile.TemporaryDirectory(suffix=" with spaces") as folder:
        write_tree(folder, files)
        yield Path(folder)


VALUES = st.recursive(tensors() | st.none(), lambda inner: st.lists(inner, max_size=3), max_leaves=4)


@settings(max_examples=40)
@given(st.lists(VALUES, max_size=3), st.sampled_from(["\n", "\r\n", " \n\n"]), st.sampled_from(["", "./", "{}/"]))
def test_inputs_listed_as_outputs_come_back_unchanged(values, line_end, prefix):
    files = input_files(values)
    with folder_with(files) as folder:
        listing = files[INPUTS].decode().replace("\n", line_end).replace("input_", f"{prefix.format(folder)}input_")
        (folder / OUTPUTS).write_bytes(listing.encode())
        assert comparable(read_outputs(folder)) == comparable(values)


NAMES = st.sampled_from(["x.bin", "loop", "loop/x", "x.bin/x", ".", "..", "/", "a\0/b", "n" * 5000 + "/x", OUTPUTS])
SIZES = st.sampled_from(["0", "1", "2", "-1", "٢", "²", "9" * 30, "9" * 5000])
TENSOR_LINES = st.builds(
    lambda dtype, sizes, name: " ".join([dtype, str(len(sizes)), *sizes, name]),
    st.sampled_from(["f32", "string", "i4", "bool", "nonsense"]),
    st.lists(SIZES, max_size=3),
    NAMES,
)
LINES = TENSOR_LINES | SIZES.map("sequence {}".format) | st.just("none") | st.text("a1 /\t\x85\u2028", max_size=8)


@given(st.binary(max_size=40) | st.lists(LINES, max_size=3).map(lambda lines: "\n".join(lines).encode()))
@example(b"f32 0 loop/x")
@example(b"sequence 1\n" * 5000)
@example(b"string 1 200000000 x.bin")
def test_any_listing_gives_values_or_is_malformed(listing):
    with folder_with({OUTPUTS: listing, "x.bin": bytes(8)}) as folder:
        (folder / "loop").symlink_to("loop")
        try:
            values = read_outputs(folder)
        except Malformed as error:
            assert str(error) and str(folder) not in str(error)
        else:
            assert input_files(values)[INPUTS].count(b"\n") >= len(values)
