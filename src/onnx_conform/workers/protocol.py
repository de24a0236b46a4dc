"""What a run and its workers say to each other: JSON lines, but for tasks, which may hold a large model."""

import json
from collections.abc import Iterator
from typing import IO, Any

import msgspec

from onnx_conform.backends.description import Supports
from onnx_conform.backends.progress import Progress
from onnx_conform.backends.transforms import Call
from onnx_conform.results.records import Feed, Result
from onnx_conform.suite.records import CaseEntry
from onnx_conform.values.checks import Allowance, Arithmetic


class Setup(msgspec.Struct, kw_only=True):
    suite: str
    backend: str
    options: dict[str, Any]
    config: str  # for messages
    option_files: dict[str, str]  # the config file that gave each option
    import_path: list[str]
    narrow: str | None = None
    feed: Feed = "inputs"
    transform: str | None = None
    is_lossy: bool = False
    supports: Supports = msgspec.field(default_factory=Supports)
    arithmetic: tuple[Arithmetic, ...] = ()
    strict: bool = False
    declines: tuple[str, ...] = ()
    repeat: int = 1
    scratch: str = ""


class Task(msgspec.Struct, omit_defaults=True):
    entry: CaseEntry
    allowance: Allowance | None = None
    skip_run: str | None = None  # why the case is only compiled
    original: CaseEntry | None = None  # the stored case to narrow
    files: dict[str, bytes] | None = None  # of a case that no suite holds
    weights: tuple[bytes, ...] = ()  # the files in which its model has them. See `weights_apart`
    run_skipped: bool = False  # even if the case itself says to skip it
    runs_once: bool = False  # one of many attempts: a crash is not repeated, nor a failure run unoptimised
    is_known_to_crash: bool = False  # so a crash is not repeated either: each costs a new worker
    is_isolated: bool = False  # it gets a worker of its own
    is_sent_ahead: bool = False  # before the last one's result came. If that spent the worker, the run takes it back
    outputs_to: str | None = None  # a file for the backend's outputs on the first data set
    is_fed_as_stored: bool = False  # whatever the feed
    # The ways in which a failure is run again, to find whose fault it is.
    is_untransformed: bool = False
    restores_interface: bool = False  # that the transform changed, so that the values can be judged
    is_unoptimised: bool = False
    is_for_oracle: bool = False  # in the backend's place
    disabled_passes: tuple[str, ...] = ()
    arithmetic: tuple[Arithmetic, ...] = ()  # as if the transform implied it

    @property
    def size(self) -> int:
        return sum(map(len, self.files.values())) if self.files else 0

    def result(self, status: Any, **details: Any) -> Result:
        entry = self.entry
        about: dict[str, Any] = {"ops": entry.ops, "dtype": entry.dtype, "op": entry.op, "family": entry.family}
        about["data_type"] = entry.data_type
        return Result(id=entry.id, status=status, hash=entry.hash[:16], opset=entry.opset, **about, **details)


class ReadyTransform(msgspec.Struct):
    version: str
    call: Call
    files: list[str]
    arithmetic: tuple[Arithmetic, ...] = ()  # that is in force only for the models that it changes


class Ready(msgspec.Struct, tag=True):
    version: str
    settings: dict[str, Any]
    files: list[str]
    optimises: bool
    transform: ReadyTransform | None
    arithmetic: tuple[Arithmetic, ...]  # declared by the config, or implied by the options or the transform
    max_opset: int | None = None  # of this release, where the adapter knows it


class Done(msgspec.Struct, tag=True, omit_defaults=True):
    result: Result
    is_spent: bool = False  # the worker is, as the case came with others that harm it


class Loaded(msgspec.Struct, tag=True):
    """Slow imports of this worker, which the next ones may inherit."""

    modules: list[str]


class Fatal(msgspec.Struct, tag=True):
    """The fault is not the backend's, so the run stops without a verdict."""

    message: str
    is_about_the_case: bool = False


_LENGTH_BYTES = 8
END_OF_LOG = b"\0\1end of a case\1\0"  # in a worker's output, since the run may read that of several at once
Message = Ready | Progress | Done | Loaded | Fatal
_DECODER: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)
_TASK_ENCODER, _TASK_DECODER = msgspec.msgpack.Encoder(), msgspec.msgpack.Decoder(Task)


def encode(message: Setup | Message) -> bytes:
    if isinstance(message, (Setup, Ready)):  # these hold paths, which need not be UTF-8 as msgspec demands
        return json.dumps(msgspec.to_builtins(message)).encode() + b"\n"
    return msgspec.json.encode(message) + b"\n"


def encode_task(task: Task) -> bytearray:
    """The task in MessagePack, with its length in front."""
    data = bytearray(_LENGTH_BYTES)
    _TASK_ENCODER.encode_into(task, data, _LENGTH_BYTES)
    data[:_LENGTH_BYTES] = (len(data) - _LENGTH_BYTES).to_bytes(_LENGTH_BYTES)
    return data


def read_tasks(pipe: IO[bytes]) -> Iterator[Task]:
    while length := int.from_bytes(pipe.read(_LENGTH_BYTES)):
        yield _TASK_DECODER.decode(pipe.read(length))


def decode_setup(line: bytes) -> Setup:
    return msgspec.convert(json.loads(line), Setup)


def decode(line: bytes) -> Message:
    return msgspec.convert(json.loads(line), Ready) if line.startswith(b'{"type": "Ready"') else _DECODER.decode(line)
