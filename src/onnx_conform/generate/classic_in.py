"""Import cases in ONNX's classic layout: NAME/model.onnx and NAME/test_data_set_N/*.pb.

A case without outputs gets them from the oracle, and its inputs may be .npy files.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from onnx_conform.generate.case import Case, LeftOut
from onnx_conform.generate.importing import IMPORTED, imported, printable
from onnx_conform.suite import records
from onnx_conform.suite.selection import Selection
from onnx_conform.support import limits
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import read_text
from onnx_conform.support.toml_config import Tolerance

if TYPE_CHECKING:
    import onnx

    from onnx_conform.values.tensors import Value

_MODELS = (records.MODEL, "model.onnxtxt")
_DATA_SET = re.compile(r"test_data_set_(\d+)")


class _Tolerances(msgspec.Struct):
    rtol: Tolerance | None = None
    atol: Tolerance | None = None


class Folder:
    name = IMPORTED
    is_fixed = False

    def __init__(self, root: Path) -> None:
        self.root = root
        self.origin = f"folder {printable(root.resolve().name)}"

    def parts(self, selection: Selection) -> list[str]:
        found, visited = [], set()
        for folder, subfolders, files in os.walk(self.root, followlinks=True, onerror=_refuse):
            is_case = any(name in files for name in _MODELS) or any(map(_DATA_SET.fullmatch, subfolders))
            found += [os.path.relpath(folder, self.root)] if is_case else []
            if is_case or (real := os.path.realpath(folder)) in visited:
                subfolders.clear()
            else:
                visited.add(real)
                subfolders.sort()
        if not found:
            raise ConformError(
                f"{self.root}: holds no case; each is a folder with {records.MODEL} and test_data_set_0/. "
                "For a model of another name, give its path to --source"
            )
        return found

    def load(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        name = self.root.resolve().name if part == "." else part
        return imported(name, selection, lambda case_id: _read_case(case_id, self.root / part))


def _refuse(error: OSError) -> None:
    raise ConformError(f"{error.filename}: {error.strerror}")


def _read_case(case_id: str, folder: Path) -> tuple[Case, list[LeftOut]]:
    from onnx_conform.generate import protos
    from onnx_conform.generate.upstream import upstream_case
    from onnx_conform.values.expected import UPSTREAM_ATOL, UPSTREAM_RTOL

    path = folder / next((name for name in _MODELS if (folder / name).exists()), records.MODEL)
    model, given = protos.read_model(path), _tolerances(folder / "data.json")
    if not model.graph.output:
        raise ConformError(f"{folder}: has no output")
    data_folders = [data_folder for _, data_folder in sorted(_numbered(folder, _DATA_SET).items())]
    inputs = [_inputs(data_folder, model.graph) for data_folder in data_folders] or [_loose_inputs(folder, model.graph)]
    if not any(any(data_folder.glob("output*")) for data_folder in data_folders):
        with protos.blaming(path):
            return _by_oracle(case_id, model, inputs, given)
    outputs = [_side(data_folder, "output", list(model.graph.output)) for data_folder in data_folders]
    rtol, atol = (
        UPSTREAM_RTOL if given.rtol is None else given.rtol,
        UPSTREAM_ATOL if given.atol is None else given.atol,
    )
    return upstream_case(case_id, model, list(zip(inputs, outputs)), rtol, atol), []


def _by_oracle(
    case_id: str, model: "onnx.ModelProto", inputs: "list[list[Value]]", given: _Tolerances
) -> tuple[Case, list[LeftOut]]:
    from onnx_conform.generate.own_case import own_case
    from onnx_conform.generate.tolerances import set_tolerance

    case, unchecked = own_case(case_id, model, inputs)
    for position in range(len(model.graph.output)):
        set_tolerance(case, position, given.rtol, given.atol)
    return case, unchecked


def _inputs(data_folder: Path, graph: "onnx.GraphProto") -> "list[Value]":
    from onnx_conform.generate import arrays
    from onnx_conform.values import models

    if not any(data_folder.glob("input_*.pb")) and (numpy_files := arrays.find_in(data_folder)):
        return arrays.read_inputs(numpy_files, graph)
    return _side(data_folder, "input", models.fed_inputs(graph))


def _loose_inputs(folder: Path, graph: "onnx.GraphProto") -> "list[Value]":
    """Of a case whose only data set lies beside its model."""
    from onnx_conform.generate import arrays
    from onnx_conform.values import models

    if not arrays.find_in(folder) and models.fed_inputs(graph):
        raise ConformError(f"{folder}: has no test_data_set_N folder, and no .npy or .npz files")
    return _inputs(folder, graph)


def _side(data_folder: Path, side: str, declared: "list[onnx.ValueInfoProto]") -> "list[Value]":
    from onnx_conform.generate import protos

    paths = _numbered(data_folder, re.compile(rf"{side}_(\d+)\.pb"))
    if missing := [position for position in range(len(declared)) if position not in paths]:
        raise ConformError(f"{data_folder}: {side}_{missing[0]}.pb is missing")
    if len(paths) > len(declared):
        raise ConformError(f"{paths[max(paths)]}: the model has only {len(declared)} {side}s")
    # By position: the names inside the files often differ from the graph's.
    return [protos.read_value(paths[position], info.type) for position, info in enumerate(declared)]


def _numbered(folder: Path, pattern: re.Pattern[str]) -> dict[int, Path]:
    paths: dict[int, Path] = {}
    for path in folder.iterdir():
        if (found := pattern.fullmatch(path.name)) and paths.setdefault(int(found[1]), path) is not path:
            raise ConformError(f"{path}: has the same number as {paths[int(found[1])].name}")
    return paths


def _tolerances(path: Path) -> _Tolerances:
    try:
        return msgspec.json.decode(read_text(path, limits.CONFIG_BYTES) if path.exists() else "{}", type=_Tolerances)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConformError(f"{path}: {error}") from None
