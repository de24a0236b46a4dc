"""Turn a case's files into the values that a backend is fed and judged by."""

import math
from dataclasses import dataclass

import numpy as np

from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import CASE_JSON, Check, ValueRecord
from onnx_conform.support.errors import ConformError
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array, Tensor, Value

# The flag byte of each element of an interval.
NAN_ACCEPTED, ZERO_ACCEPTED, ZERO_SIGN_CHECKED, UNCHECKED = 1, 2, 4, 8

# The default tolerance of onnx's own runner, and the least that it grants bfloat16.
UPSTREAM_RTOL, UPSTREAM_ATOL, BF16_RTOL = 1e-3, 1e-7, 2**-6


@dataclass(frozen=True)
class Interval:
    low: Tensor
    high: Tensor
    flags: Array

    def to_bytes(self) -> bytes:
        return self.low.to_bytes() + self.high.to_bytes() + self.flags.astype(np.uint8).tobytes()

    @classmethod
    def from_bytes(cls, like: Tensor, raw: bytes) -> "Interval":
        size = like.dtype.byte_size(math.prod(like.shape))
        low, high = (Tensor.from_bytes(like.dtype, like.shape, raw[at : at + size]) for at in (0, size))
        return cls(low, high, np.frombuffer(raw[2 * size :], np.uint8).reshape(like.shape))


@dataclass(frozen=True)
class Expected:
    """An output's value and how it is judged."""

    value: Value
    check: Check
    interval: Interval | None = None


@dataclass(frozen=True)
class DataSet:
    inputs: list[Value]
    outputs: list[Expected]


def data_sets(case: CaseFiles) -> list[DataSet]:
    return [
        DataSet(
            [read_value(value, case.files, case.folder) for value in data_set.inputs],
            [_expected(case, value) for value in data_set.outputs],
        )
        for data_set in case.record.data_sets
    ]


def read_value(record: ValueRecord, files: dict[str, bytes], folder: str) -> Value:
    if record.kind == "none":
        return None
    if record.kind == "sequence":
        return [read_value(item, files, folder) for item in record.items or ()]
    assert record.shape is not None and record.file is not None
    try:
        return Tensor.from_bytes(dtypes.by_name(record.dtype), record.shape, files[record.file])
    except ValueError as error:
        raise ConformError(f"{folder}/{record.file}: {error}") from None


def _expected(case: CaseFiles, record: ValueRecord) -> Expected:
    value, check = read_value(record, case.files, case.folder), record.check
    if check is None:
        raise ConformError(f"{case.folder}/{CASE_JSON}: broken: output {record.name!r} has no `check`")
    if check.rule not in ("interval", "sorted"):
        return Expected(value, check)
    if check.file is None or not isinstance(value, Tensor):
        raise ConformError(f"{case.folder}/{CASE_JSON}: broken: an interval needs a tensor and a `file`")
    return Expected(value, check, Interval.from_bytes(value, case.files[check.file]))
