"""Turn a case into the bytes of its files, and back."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import msgspec
import onnx

from onnx_conform.cases.case import Case
from onnx_conform.cases.subject import only_operator, types_of
from onnx_conform.graph import storage
from onnx_conform.suite import earlier, records
from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import MLIR, MODEL, CaseEntry, CaseRecord, DataSetRecord, ValueRecord
from onnx_conform.suite.values import data_sets
from onnx_conform.support.errors import BadCase, ConformError
from onnx_conform.support.ids import source_of
from onnx_conform.support.resources import template
from onnx_conform.values import dtypes, models, versions
from onnx_conform.values.expected import DataSet
from onnx_conform.values.node_types import TypedModel
from onnx_conform.values.tensors import Map, Tensor, Value, describe


def render(case: Case) -> CaseFiles:
    written, external_data = storage.as_written(case.model)
    files = {records.MODEL: written.SerializeToString(deterministic=True)} | external_data | case.more_files
    data_sets = []
    no_flag_file = None
    for number, data_set in enumerate(case.data_sets):
        folder = f"data_set_{number}/" if number else ""
        try:
            data_sets.append(_render_data_set(case, data_set, folder, files))
        except (ValueError, ConformError) as error:
            raise BadCase(f"{case.id}: {error}") from None
        no_flag_file = case.no_flag_file or why_no_flag_file(data_sets[-1])
        if no_flag_file is None:
            files[folder + records.FLAG_FILE] = flag_file(data_sets[-1])
            if MLIR in files:  # IREE's suite takes each flag file for a test, and wants the module beside it
                files[folder + MLIR] = files[MLIR]
    formats = (value.format for each in data_sets for value in (*each.inputs, *each.outputs))
    record = CaseRecord(
        format=records.NEWEST_CASE_FORMAT if external_data else max(formats),
        id=case.id,
        ops=models.operators(case.model),
        opset=models.default_opset(case.model),
        lowest_opset=models.lowest_opset(case.model),
        basis=case.basis,
        note=case.note,
        doubt=case.doubt,
        may_refuse=case.may_refuse,
        skip=case.skip,
        no_flag_file=no_flag_file,
        overrides=case.overrides,
        data_sets=data_sets,
        external_data=sorted(external_data),
        files={},
    )
    return case_files(record, files)


def case_files(record: CaseRecord, files: dict[str, bytes]) -> CaseFiles:
    record.files = {name: records.digest(data) for name, data in files.items()}
    return CaseFiles(record, files | {records.CASE_JSON: records.encode_case(record)})


def manifest_entry(case: Case, rendered: CaseFiles, origin: str) -> CaseEntry:
    case_hash = records.digest(rendered.files[records.CASE_JSON])
    return msgspec.structs.replace(
        unwritten_entry(case), hash=case_hash, origin=None if source_of(case.id) == origin else origin
    )


def unwritten_entry(case: Case) -> CaseEntry:
    model, graph = case.model, case.model.graph
    lowest_opset, (dtype, data_type) = versions.lowest_opset(TypedModel(model)), types_of(case)
    codes = {models.element_code(info.type) for info in graph.input[:] + graph.output[:]}
    codes.update([weight.data_type for weight in graph.initializer[:]])
    return CaseEntry(
        id=case.id,
        hash="",
        ops=tuple(models.operators(model)),
        dtype=dtype,
        data_type=None if data_type == dtype else data_type,
        other_types=tuple(sorted({dtypes.by_code(code).name for code in codes if code} - {dtype})),
        opset=models.default_opset(model),
        lowest_opset=None if lowest_opset == models.lowest_opset(model) else lowest_opset,
        has_f32=models.has_float32(graph),
        op=only_operator(case),
        family=case.family,
    )


def _render_data_set(case: Case, data_set: DataSet, folder: str, files: dict[str, bytes]) -> DataSetRecord:
    def side(name: str, infos: list[onnx.ValueInfoProto], values: list[Value]) -> list[ValueRecord]:
        if len(infos) != len(values):
            raise ValueError(f"the model has {len(infos)} {name}s, the data has {len(values)}")
        rendered = []
        for position, (info, value) in enumerate(zip(infos, values)):
            record = render_value(value, info.type, f"{folder}{name}_{position}", files)
            record.name, record.declared = info.name, case.declared.get((name, position))
            rendered.append(record)
        return rendered

    graph = case.model.graph
    inputs = side("input", models.fed_inputs(graph), data_set.inputs)
    defaults = models.fed_defaults(graph)
    for record in inputs:
        record.has_default = record.name in defaults
    outputs = side("output", graph.output[:], [expected.value for expected in data_set.outputs])
    for position, (record, expected) in enumerate(zip(outputs, data_set.outputs)):
        record.check = expected.check
        if expected.interval is not None:
            name = f"{folder}output_{position}.accept.bin"
            files[name] = expected.interval.to_bytes()
            record.check = msgspec.structs.replace(expected.check, file=name)
        if expected.bound is not None:
            name = f"{folder}output_{position}.bound.bin"
            files[name] = expected.bound.to_bytes()
            record.check = msgspec.structs.replace(record.check, bound=name)
    return DataSetRecord(inputs=inputs, outputs=outputs)


def render_value(value: Value, declared: onnx.TypeProto, stem: str, files: dict[str, bytes]) -> ValueRecord:
    """Add the value's files to `files`, provided that it is what the model declares."""
    kind = declared.WhichOneof("value")
    if kind not in ("tensor_type", "sequence_type", "map_type", "optional_type"):
        raise ValueError(f"{stem} is of kind {kind}; only tensors, sequences, maps and optionals can be stored")
    dtype = dtypes.by_code(models.element_code(declared))
    if kind == "optional_type":
        if value is None:
            return ValueRecord(kind="none", optional=True, dtype=dtype.name)
        record = render_value(value, declared.optional_type.elem_type, stem, files)
        record.optional = True
        return record
    if kind == "sequence_type" and isinstance(value, list):
        item_type = declared.sequence_type.elem_type
        items = [render_value(item, item_type, f"{stem}.{at}", files) for at, item in enumerate(value)]
        return ValueRecord(kind="sequence", dtype=dtype.name, items=items)
    if kind == "map_type" and isinstance(value, Map):
        key_type = onnx.helper.make_tensor_type_proto(declared.map_type.key_type, None)
        keys = render_value(value.keys, key_type, f"{stem}.keys", files)
        values = render_value(value.values, declared.map_type.value_type, f"{stem}.values", files)
        return ValueRecord(kind="map", dtype=dtype.name, items=[keys, values])
    if kind != "tensor_type" or not isinstance(value, Tensor):
        raise ValueError(f"{stem} is not the {kind.removesuffix('_type')} that the model declares")
    if value.dtype is not dtype:
        raise ValueError(f"{stem} is {describe(value.dtype, value.shape)}, the model declares {dtype.name}")
    record = ValueRecord(kind="tensor", dtype=dtype.name, shape=value.shape, file=f"{stem}.bin")
    files[f"{stem}.bin"] = value.to_bytes()
    return record


def why_no_flag_file(data_set: DataSetRecord) -> str | None:
    for side, values in (("input", data_set.inputs), ("output", data_set.outputs)):
        for position, value in enumerate(values):
            if what := value.why_not_in_iree:
                return f"{side} {position} is {what}, which has no spelling in an IREE flag file"
    if any(value.has_default for value in data_set.inputs):
        return "it feeds an input that has an initializer, which IREE takes for a constant"
    if any(output.check and output.check.any_order for output in data_set.outputs):
        return "its results may come in any order, which an IREE flag file cannot say"
    return None


def flag_file(data_set: DataSetRecord) -> bytes:
    """For `iree-run-module --flagfile`."""

    def described(values: list[ValueRecord]) -> tuple[_Flag, ...]:
        return tuple([_Flag(x.shape, x.iree_element, str(x.file).rpartition("/")[2]) for x in values])

    return _flags(described(data_set.inputs), described(data_set.outputs))


class _Flag(NamedTuple):
    shape: tuple[int, ...] | None
    type: str | None
    file: str


@lru_cache(maxsize=256)  # an operator's cases have few shapes
def _flags(inputs: tuple[_Flag, ...], outputs: tuple[_Flag, ...]) -> bytes:
    return template("run_module_io_flags.txt.j2").render(inputs=inputs, outputs=outputs).encode()


def self_contained(case: CaseFiles) -> CaseFiles:
    """With its external data inside its model, for whatever takes a ModelProto and no path."""
    if not case.record.external_data:
        return case
    model = storage.with_external_data(case.files[MODEL], case.external_data)
    files = {name: data for name, data in case.files.items() if name not in case.record.external_data}
    files[MODEL] = model.SerializeToString(deterministic=True)
    return replace(case, record=msgspec.structs.replace(case.record, external_data=[]), files=files)


def whole_case(stored: CaseFiles) -> Case:
    """As it was rendered, but without model.mlir, which no change to the model would follow."""
    record, first = stored.record, stored.record.data_sets[0]
    declared = {
        (side, position): value.declared
        for side, values in (("input", first.inputs), ("output", first.outputs))
        for position, value in enumerate(values)
        if value.declared
    }
    return Case(
        record.id,
        storage.as_in_memory(stored.files[MODEL], stored.external_data),
        data_sets(stored),
        record.basis,
        record.note,
        record.skip,
        record.doubt,
        record.may_refuse,
        declared=declared,
        more_files=earlier.files_in(stored),
    )
