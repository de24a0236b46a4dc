"""Read a user's .onnx or .onnxtxt file, within the limits."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import zip_longest
from pathlib import Path

import onnx
from onnx import external_data_helper

from onnx_conform.graph.storage import byte_size, entries_of
from onnx_conform.graph.weights_apart import Extent, raw_data_in
from onnx_conform.suite.likeness import Likeness, Use
from onnx_conform.support import limits
from onnx_conform.support.errors import blaming
from onnx_conform.support.files import check_size, read_bytes, read_text
from onnx_conform.values import dtypes, models
from onnx_conform.values.dataflow import sort_nodes
from onnx_conform.values.node_types import TypedModel, TypedNode
from onnx_conform.values.tensors import describe

_SMALL_FILE_BYTES = 1024
_SMALL_WEIGHTS_BYTES = 4096  # shapes and the like, which onnx reads as it checks a model
_ORT_FORMAT = b"ORTM"  # after the first four bytes
_CONTAINERS = {"sequence_type": "sequence", "map_type": "map", "optional_type": "optional"}


def require_valid(model: onnx.ModelProto) -> None:
    models.check(model, is_full=False)
    models.require_distinct_node_names(model)


def read_model(path: Path, check: Callable[[onnx.ModelProto], None] = require_valid) -> onnx.ModelProto:
    """Read and check a model, and put its external weights inside it."""
    model = read_graph_only(path)
    with blaming(path):
        external = _external(model)
        files = _files_of(path, external)
        total = sum(file.stat().st_size for file in (path, *files.values()))
        check_size("with its external weights", total, limits.MODEL_BYTES, exact=False)
        _load(external, files)
        check(model)
        return model


def read_with_weights_apart(path: Path) -> tuple[onnx.ModelProto, list[Path]]:
    """Read a model unchecked, and list the files that its large initializers stay in. See `weights_apart`."""
    model, spans_inside = _read(path)
    with blaming(path):
        files = _files_of(path, _external(model))
        numbers = {file: number for number, file in enumerate(dict.fromkeys([path, *files.values()]))}
        apart = []
        for tensor, span in zip_longest(model.graph.initializer, spans_inside):
            file = path
            if external_data_helper.uses_external_data(tensor):
                span = _span_of(tensor, file := files[_location_of(tensor).value])
            if span and len(span) > _SMALL_WEIGHTS_BYTES:
                _require_size(tensor, len(span))
                apart.append((tensor, Extent(numbers[file], span.start, len(span))))
                tensor.data_location = onnx.TensorProto.DEFAULT  # until the others are loaded
        check_size("its weights", sum(extent.length for _, extent in apart), limits.DIAGNOSED_BYTES, exact=False)
        others = _external(model)
        size = sum(len(_span_of(tensor, files[_location_of(tensor).value])) for tensor in others)
        check_size("the weights inside its subgraphs and nodes", size, limits.MODEL_BYTES, exact=False)
        _load(others, files)
        for tensor, extent in apart:
            models.set_external(tensor, extent.entries)
        return onnx.load_from_string(model.SerializeToString()), list(numbers)  # a message never frees any memory


def _external(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return list(filter(external_data_helper.uses_external_data, models.every_tensor(model)))


def _files_of(model: Path, external: list[onnx.TensorProto]) -> dict[str, Path]:
    """The files of the external weights, by the names that the model has for them."""
    return {name: _weights_file(model, name) for name in dict.fromkeys(_location_of(x).value for x in external)}


def _load(external: list[onnx.TensorProto], files: dict[str, Path]) -> None:
    for tensor in external:
        location = _location_of(tensor)
        file = files[location.value]
        location.value = file.name
        external_data_helper.load_external_data_for_tensor(tensor, str(file.parent))
        tensor.data_location = onnx.TensorProto.DEFAULT
        tensor.ClearField("external_data")


def _span_of(tensor: onnx.TensorProto, file: Path) -> range:
    entries, size = entries_of(tensor), file.stat().st_size
    start = int(entries.get("offset") or 0)
    end = start + int(entries["length"]) if entries.get("length") else size
    if not 0 <= start <= end <= size:
        raise ValueError(f"the weights {tensor.name!r} lie at bytes {start} to {end} of {file}, which has only {size}")
    return range(start, end)


def _require_size(tensor: onnx.TensorProto, size: int) -> None:
    dtype, name = dtypes.by_code(tensor.data_type), f"the weights {tensor.name!r}"
    if dtype is dtypes.STRING or min(tensor.dims, default=0) < 0:
        raise ValueError(f"{name} cannot be {describe(dtype, tuple(tensor.dims))} in raw bytes")
    check_size(name, size, byte_size(tensor), exact=True)
    check_size(name, size, limits.DIAGNOSED_TENSOR_BYTES, exact=False)


def _location_of(tensor: onnx.TensorProto) -> onnx.StringStringEntryProto:
    for entry in reversed(tensor.external_data):
        if entry.key == "location":
            return entry
    raise ValueError(f"the external weights {tensor.name!r} name no file")


def _weights_file(model: Path, name: str) -> Path:
    """In Hugging Face's cache, the model and its weights are both links into the repository's folder of blobs."""
    named, home = model.parent / name, model.resolve().parent
    file = named.resolve()
    is_blob = home.name == "blobs" and file.parent == home and ".." not in Path(name).parts and not os.path.isabs(name)
    if not (is_blob or file.is_relative_to(model.parent.resolve())):
        raise ValueError(f"external weights {named} lie outside the model's folder")
    if file.stat().st_size < _SMALL_FILE_BYTES:
        read_bytes(named, _SMALL_FILE_BYTES)  # which knows a pointer in its place
    return file


def read_graph_only(path: Path) -> onnx.ModelProto:
    """Read a model unchecked, and without its external weights."""
    return _read(path)[0]


def _read(path: Path) -> tuple[onnx.ModelProto, Iterator[range]]:
    """Read a model. Unless the file is text, also give where it has each initializer's bytes."""
    with blaming(path):
        data = None if path.suffix.lower() == ".onnxtxt" else read_bytes(path, limits.MODEL_BYTES)
        put_right(model := _parsed(path) if data is None else _decoded(data))
        return model, raw_data_in(data or b"")


def put_right(model: onnx.ModelProto) -> None:
    """Mend what runtimes forgive: unsorted nodes, and -1 as a size."""
    sort_nodes(model.graph)
    for graph in models.every_graph(model.graph):
        for info in (*graph.input, *graph.output, *graph.value_info):
            for size in models.tensor_type(info.type).shape.dim:
                if size.dim_value < 0:
                    size.ClearField("dim_value")


def _decoded(data: bytes) -> onnx.ModelProto:
    if data[4:8] == _ORT_FORMAT:
        raise ValueError("is in onnxruntime's own .ort format; give the .onnx file that it was converted from")
    return onnx.load_from_string(data)


def _parsed(path: Path) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(read_text(path, limits.MODEL_BYTES))
    except onnx.parser.ParseError as error:
        (message,) = error.args
        raise ValueError(message.decode(errors="replace") if isinstance(message, bytes) else message) from None


def likeness_of(path: Path) -> Likeness:
    """The model's operators, versions and types, for `--like`."""
    model = TypedModel(read_graph_only(path))
    with blaming(path):
        if not (nodes := [node for node in model.nodes if node.proto.op_type != "Constant"]):
            raise ValueError("it has no nodes, so no case is like it")
        first_types: dict[str, set[str]] = defaultdict(set)
        for node in nodes:
            first_types[models.operator_name(node.proto)].update(_first_type(node))
        opset = models.default_opset(model.original)
        uses = {op: Use(_opsets_with_its_version(op, opset), types) for op, types in first_types.items()}
        types = {dtypes.by_code(code).name for code in map(models.element_code, model.types) if code}
    return Likeness(str(path), uses, types.union(*first_types.values()))


def _first_type(node: TypedNode) -> list[str]:
    """The type of the node's first value, as `CaseEntry.dtype` spells it."""
    declared = node.type_of(next(filter(None, (*node.proto.input, *node.proto.output)), ""))
    if declared and (container := _CONTAINERS.get(declared.WhichOneof("value") or "")):
        return [container]
    return [dtypes.by_code(code).name] if declared and (code := models.element_code(declared)) else []


def _opsets_with_its_version(op: str, opset: int | None) -> range | None:
    newest = onnx.defs.onnx_opset_version()
    if opset is None or not onnx.defs.has(op, min(opset, newest)):
        return None
    first = models.since_version(op, min(opset, newest))
    later = (each for each in range(first, newest + 1) if models.since_version(op, each) != first)
    return range(first, next(later, newest + 1))
