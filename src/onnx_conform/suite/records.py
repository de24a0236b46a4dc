"""The records in `manifest.json` and `case.json`. docs/suite-format.md describes them."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal, TypeVar

import msgspec

from onnx_conform.support import ids, limits
from onnx_conform.support.errors import ConformError
from onnx_conform.values import dtypes
from onnx_conform.values.checks import Basis, Check, Doubt, axis_of_free_length

FORMAT = 1
# Only a case that needs a later format has it, so an older release still runs the others.
_WITH_MAPS_AND_FREEDOM = 2  # `or_shape` and `any_order`
NEWEST_CASE_FORMAT = 3  # it adds `external_data` and `has_default`
MANIFEST = "manifest.json"
CASE_JSON = "case.json"
MODEL = "model.onnx"
MLIR = "model.mlir"
FLAG_FILE = "run_module_io_flags.txt"
# The first part of a case id.
SOURCES = frozenset(
    {"official", "extended", "large", "contrib", "imported", "fuzz", "diagnose", "narrow-f16", "narrow-bf16"}
)

Count = Annotated[int, msgspec.Meta(ge=0)]
_UNSAFE_PATH = re.compile(r"(?:^|/)\.{0,2}(?:/|$)|^[A-Za-z]:|[\x00-\x1f\x7f\\\ud800-\udfff]")
_HARMLESS = b"/._-0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


def is_plain_path(path: str) -> bool:
    return not _UNSAFE_PATH.search(path)


def check_relative(path: str) -> None:
    if not is_plain_path(path):
        raise ValueError(f"{path!r} is not a plain path inside the suite")


def _check_all_relative(paths: list[str]) -> None:
    """Most are so plain that one look at them all shows it."""
    joined = f"/{'/'.join(paths)}/".encode(errors="replace")
    if joined.translate(None, _HARMLESS) or b"//" in joined or b"/." in joined:
        for path in paths:
            check_relative(path)


def check_shape(dtype: dtypes.DType, shape: tuple[int, ...]) -> None:
    if len(shape) > limits.TENSOR_RANK:
        raise ValueError(f"rank {len(shape)} is past the limit of {limits.TENSOR_RANK}")
    elements = math.prod(shape)
    if elements > limits.TENSOR_ELEMENTS or math.prod(filter(None, shape)) > 2**56:
        raise ValueError(f"shape {list(shape)} is past the limit of {limits.TENSOR_ELEMENTS} elements")
    if dtype.byte_size(elements) > limits.TENSOR_BYTES:
        raise ValueError(f"{dtype.name}{list(shape)} is past the limit of {limits.TENSOR_BYTES} bytes")


class Record(msgspec.Struct, omit_defaults=True, kw_only=True):
    pass


def _can_stand_for(other: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return math.prod(other) == math.prod(shape) or axis_of_free_length(shape, other) is not None


class ValueRecord(Record, kw_only=True):
    name: str | None = None
    kind: Literal["tensor", "sequence", "map", "none"]
    optional: bool = False
    has_default: bool = False  # an input that has an initializer, and is fed all the same
    dtype: str
    declared: str | None = None  # what an override has the flag file say
    shape: tuple[Count, ...] | None = None
    file: str | None = None
    items: "list[ValueRecord] | None" = None
    check: Check | None = None

    def __post_init__(self) -> None:
        try:
            dtype = dtypes.by_name(self.dtype)
        except ConformError as error:
            raise ValueError(str(error)) from None
        if self.kind == "tensor":
            if self.shape is None or self.file is None:
                raise ValueError("a tensor needs `shape` and `file`")
            check_shape(dtype, self.shape)
        elif self.kind == "sequence" and self.items is None:
            raise ValueError("a sequence needs `items`")
        elif self.kind == "map" and [item.kind for item in self.items or ()] != ["tensor", "tensor"]:
            raise ValueError("a map needs two `items`: its keys and its values")
        or_shape = self.check.or_shape if self.check else None
        if or_shape is not None and (self.shape is None or not _can_stand_for(or_shape, self.shape)):
            raise ValueError("`or_shape` needs a tensor of as many elements, or one that is longer on one axis")

    @property
    def iree_element(self) -> str | None:
        dtype = dtypes.by_name(self.declared or self.dtype)
        return self.declared if self.declared in (f"ui{dtype.bits}", f"si{dtype.bits}") else dtype.iree

    @property
    def iree_type(self) -> str:
        return "".join(f"{size}x" for size in self.shape or ()) + str(self.iree_element)

    @property
    def why_not_in_iree(self) -> str | None:
        """What it is, if iree-run-module has no spelling for that."""
        if self.optional or self.kind != "tensor":
            return "an optional" if self.optional else f"a {self.kind}"
        return None if self.iree_element else f"of type {self.declared or self.dtype}"

    @property
    def has_maps(self) -> bool:
        return self.kind == "map" or any(item.has_maps for item in self.items or ())

    @property
    def format(self) -> int:
        """The first that can hold it."""
        if self.has_default:
            return NEWEST_CASE_FORMAT
        has_freedom = self.check and (self.check.or_shape is not None or self.check.any_order)
        return _WITH_MAPS_AND_FREEDOM if self.has_maps or has_freedom else FORMAT

    def tensors(self) -> "Iterator[ValueRecord]":
        if self.kind == "tensor":
            yield self
        for item in self.items or ():
            yield from item.tensors()


class DataSetRecord(Record, kw_only=True):
    inputs: list[ValueRecord]
    outputs: Annotated[list[ValueRecord], msgspec.Meta(min_length=1)]

    def __post_init__(self) -> None:
        for output in self.outputs:
            if free := output.check and output.check.any_order:
                key = self.outputs[free.by] if free.by < len(self.outputs) else None
                if key is None or key.shape != output.shape or free.axis >= len(output.shape or ()):
                    raise ValueError("`any_order` needs an axis of the tensor, and an output of its shape")


class AppliedOverride(Record, kw_only=True):
    pattern: str
    changes: list[str]
    reason: str


class CaseRecord(Record, kw_only=True):
    format: int
    id: str
    ops: list[str]
    opset: int | None = None
    lowest_opset: int | None = None
    basis: Basis
    note: str | None = None
    doubt: Doubt | None = None  # why part of it does not bind
    may_refuse: str | None = None  # why raising an error is no failure, although a wrong value is
    skip: str | None = None
    no_flag_file: str | None = None
    overrides: list[AppliedOverride] = []
    data_sets: Annotated[list[DataSetRecord], msgspec.Meta(min_length=1)]
    external_data: list[str] = []  # the files that hold some of the model's tensors
    files: dict[str, str]  # SHA-256 by name

    def __post_init__(self) -> None:
        _check_all_relative([*self.files, *self.external_data])

    @property
    def fed_defaults(self) -> list[str]:
        """The names of the inputs that have an initializer."""
        return [str(value.name) for value in self.data_sets[0].inputs if value.has_default]


class CaseEntry(Record, kw_only=True, gc=False):
    """What selecting and counting need, so that they never open a case."""

    id: str
    hash: str  # of case.json, which holds the hashes of the other files
    ops: tuple[str, ...]
    dtype: str  # of the first input, or "sequence", "map" or "optional"; of the first output where there is no input
    data_type: str | None = None  # of a single node whose first input only steers it, as Where's does
    other_types: tuple[str, ...] = ()  # among its inputs, weights and outputs
    opset: int | None = None
    lowest_opset: int | None = None  # at which the model means the same, if that is below the record's
    has_f32: bool = False  # among its inputs and outputs
    origin: str | None = None  # where it came from, if its id does not say
    script: str | None = None  # the start of the hash of a finding's repro.py, as we wrote it
    op: str | None = None  # of a single-node case
    family: str | None = None  # of an extended case: the operator or group of graphs that declares it

    @property
    def source(self) -> str:
        return ids.source_of(self.id)


class SourceRecord(Record, kw_only=True):
    # More than one where a selection was regenerated with other versions than the rest.
    versions: list[dict[str, str]]
    complete: bool
    whole_folders: list[str] = []  # where it is not complete: those of which it still holds every case
    fingerprint: str | None = None  # of all that the source's bytes depend on


class Manifest(Record, kw_only=True):
    format: int
    layout: Literal["bin", "onnx"] = "bin"
    sources: dict[str, SourceRecord]
    cases: list[CaseEntry]

    def __post_init__(self) -> None:
        case_ids = [entry.id for entry in self.cases]
        _check_all_relative(case_ids)
        if len(set(case_ids)) < len(case_ids):
            raise ValueError("{} is listed {} times".format(*Counter(case_ids).most_common(1)[0]))
        for entry in self.cases:
            if entry.family is None:
                entry.family = ids.family_in_first_release(entry.id)

    @property
    def whole_folders(self) -> tuple[str, ...]:
        """Each ends in `/`. Users' own cases are never all there: another suite may import others."""
        ours = {name: self.sources[name] for name in ("official", *ids.DECLARED_SOURCES) if name in self.sources}
        return tuple(
            folder
            for name, source in ours.items()
            for folder in ([f"{name}/"] if source.complete else source.whole_folders)
        )


class _Versioned(msgspec.Struct):
    format: int


R = TypeVar("R", CaseRecord, Manifest)


class NewerFormat(ConformError):
    pass


def decode(raw: bytes, record: type[R], where: str) -> R:
    try:
        try:
            decoded = msgspec.json.decode(raw, type=record)
        except msgspec.ValidationError:
            _require_known(msgspec.json.decode(raw, type=_Versioned).format, record, where)
            raise
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ConformError(f"{where}: broken: {error}") from None
    _require_known(decoded.format, record, where)
    return decoded


def _require_known(version: int, record: type[R], where: str) -> None:
    if version > (newest := NEWEST_CASE_FORMAT if record is CaseRecord else FORMAT):
        raise NewerFormat(
            f"{where}: format version {version} is newer than this release reads ({newest}); upgrade onnx-conform"
        )


_NUMBER_LIST = re.compile(rb"\[\n[\s\d,]+\]")


def encode_case(record: CaseRecord) -> bytes:
    text = msgspec.json.format(msgspec.json.encode(record), indent=2)
    return _NUMBER_LIST.sub(lambda found: b"[%s]" % b" ".join(found[0][1:-1].split()), text) + b"\n"


def encode_manifest(manifest: Manifest) -> bytes:
    """One case a line, so that a diff shows which changed."""
    sources = msgspec.json.encode(dict(sorted(manifest.sources.items())))
    cases = b",\n".join(map(msgspec.json.encode, sorted(manifest.cases, key=lambda entry: entry.id)))
    head = b'{"format":%d,"layout":"%s",\n' % (manifest.format, manifest.layout.encode())
    return head + b'"sources":%s,\n"cases":[\n%s\n]}\n' % (sources, cases)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
