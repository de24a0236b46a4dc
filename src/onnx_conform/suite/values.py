"""Turn a case's files into the values that a backend is fed and judged by."""

from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import CASE_JSON, ValueRecord
from onnx_conform.support.errors import ConformError
from onnx_conform.values import dtypes
from onnx_conform.values.expected import DataSet, Expected, Interval
from onnx_conform.values.tensors import Map, Tensor, Value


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
    if record.kind == "map":
        try:
            return Map(*(_read_tensor(item, files, folder) for item in record.items or ()))
        except ValueError as error:
            raise ConformError(f"{folder}/{CASE_JSON}: broken: {error}") from None
    return _read_tensor(record, files, folder)


def _read_tensor(record: ValueRecord, files: dict[str, bytes], folder: str) -> Tensor:
    assert record.shape is not None and record.file is not None
    try:
        return Tensor.from_bytes(dtypes.by_name(record.dtype), record.shape, files[record.file])
    except ValueError as error:
        raise ConformError(f"{folder}/{record.file}: {error}") from None


def _expected(case: CaseFiles, record: ValueRecord) -> Expected:
    value, check = read_value(record, case.files, case.folder), record.check
    if check is None:
        raise ConformError(f"{case.folder}/{CASE_JSON}: broken: output {record.name!r} has no `check`")
    bound = Interval.from_bytes(value, case.files[check.bound]) if check.bound and isinstance(value, Tensor) else None
    if check.rule not in ("interval", "sorted"):
        return Expected(value, check, bound=bound)
    if check.file is None or not isinstance(value, Tensor):
        raise ConformError(f"{case.folder}/{CASE_JSON}: broken: an interval needs a tensor and a `file`")
    return Expected(value, check, Interval.from_bytes(value, case.files[check.file]), bound)
