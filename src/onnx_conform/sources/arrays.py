"""A model's inputs from one .npz, or from .npy or .pb files in a folder. Pickles are never loaded."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import onnx

from onnx_conform.cases import declared
from onnx_conform.sources import protos
from onnx_conform.suite.records import check_shape
from onnx_conform.support import limits
from onnx_conform.support.errors import ConformError, blaming, suggest
from onnx_conform.support.files import check_size, read_bytes
from onnx_conform.values import dtypes, models
from onnx_conform.values.tensors import Tensor, Value

NPY, NPZ, PB = ".npy", ".npz", ".pb"


def find_in(folder: Path) -> Path | None:
    """What to give `read_inputs`, if the folder has numpy's files."""
    archives, has_arrays = sorted(folder.glob(f"[!.]*{NPZ}")), any(folder.glob(f"[!.]*{NPY}"))
    if len(archives) + has_arrays > 1:
        raise ConformError(f"{folder}: a data set is one .npz file, or .npy files; give each a test_data_set_N folder")
    return folder if has_arrays else next(iter(archives), None)


def read_inputs(path: Path, graph: onnx.GraphProto) -> list[Value]:
    """An array has its input's name, or `input_N` for the position. A lone .npy or .pb feeds a model's only input."""
    inputs = models.fed_inputs(graph)
    names = [info.name for info in inputs]
    keys = {f"input_{position}": name for position, name in enumerate(names)} | {name: name for name in names}
    if len(names) == 1 and path.suffix in (NPY, PB):
        keys[path.stem] = names[0]
    found: dict[str, Value] = {}
    given: Iterable[tuple[str, str, Path | bytes]] = chain(_protos(path, inputs), _arrays(path))
    for key, where, raw in given:
        if key not in keys:
            raise ConformError(f"{where}: {no_such_input(key, names, graph)}")
        if keys[key] in found:
            raise ConformError(f"{where}: the input {keys[key]!r} is given twice")
        wanted = inputs[names.index(keys[key])].type
        with blaming(where):
            found[keys[key]] = protos.read_value(raw, wanted) if isinstance(raw, Path) else _tensor(raw, wanted)
    for info in inputs:
        if info.name not in found and not info.type.HasField("optional_type"):
            raise ConformError(f"{path}: has no array for the input {info.name!r}; the model's inputs are {names}")
    return [found.get(name) for name in names]


def no_such_input(key: str, names: list[str], graph: onnx.GraphProto) -> str:
    if any(constant.name == key for constant in graph.initializer):
        return f"{key!r} is an initializer, whose value the model holds; its inputs are {names}"
    if any(output.name == key for output in graph.output):
        return f"{key!r} is an output; leave it out, and the oracle supplies it"
    hint = " (name them, as in numpy.savez(file, x=x))" if key.startswith("arr_") else suggest(key, names)
    return f"the model has no input {key!r}{hint}; its inputs are {names}"


def _protos(path: Path, inputs: list[onnx.ValueInfoProto]) -> Iterator[tuple[str, str, Path]]:
    """Find inputs as in a test_data_set_N folder, and skip its outputs. The name inside a file comes first."""
    for file in sorted(path.glob(f"[!.]*{PB}")) if path.is_dir() else [path] if path.suffix == PB else []:
        if not re.fullmatch(r"output_\d+", file.stem):
            inside = protos.name_in(file, [info.type for info in inputs])
            yield inside if any(info.name == inside for info in inputs) else file.stem, str(file), file


def _arrays(path: Path) -> Iterator[tuple[str, str, bytes]]:
    """Each array's name, its place for a message, and its bytes."""
    if path.suffix == PB and not path.is_dir():
        return
    if path.is_dir() or path.suffix == NPY:
        for file in sorted(path.glob(f"[!.]*{NPY}")) if path.is_dir() else [path]:
            yield file.stem, str(file), read_bytes(file, limits.TENSOR_BYTES)
        return
    with blaming(path):
        try:
            archive = zipfile.ZipFile(io.BytesIO(read_bytes(path, limits.TENSOR_BYTES)))
        except zipfile.BadZipFile:
            raise ValueError("not a whole .npz file, as numpy.savez writes") from None
        check_size("unpacked", sum(member.file_size for member in archive.infolist()), limits.TENSOR_BYTES, exact=False)
        for member in archive.infolist():
            key = member.filename.removesuffix(NPY)
            yield key, f"{path}: {key}", archive.read(member)


def _tensor(raw: bytes, declared_type: onnx.TypeProto) -> Tensor:
    if declared_type.HasField("optional_type"):
        declared_type = declared_type.optional_type.elem_type
    if not declared_type.HasField("tensor_type"):
        raise ValueError("this input is no tensor, so it needs a .pb file in a case folder")
    dtype, file, npy = dtypes.by_code(declared_type.tensor_type.elem_type), io.BytesIO(raw), np.lib.format
    if not raw.startswith(npy.MAGIC_PREFIX):
        raise ValueError("not an array as numpy.save writes it; pickles are refused")
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, stored = read_header(file)
    if stored.hasobject:
        raise ValueError("holds pickled objects, which are refused; save numbers, or strings with .astype(str)")
    check_shape(dtype, shape)
    array = npy.read_array(io.BytesIO(raw), allow_pickle=False)
    # numpy saves bfloat16 and the like as nameless bytes.
    if stored.kind == "V" and not dtype.is_native and stored.itemsize == np.dtype(dtype.storage).itemsize:
        tensor = Tensor(dtype, np.asarray(array.view(dtype.storage) & (2**dtype.bits - 1)))
    else:
        tensor = Tensor.from_numpy(array)
    declared.require_type(tensor.dtype, declared_type.tensor_type)
    declared.require_shape(dtype, tensor.shape, declared_type.tensor_type)
    return tensor
