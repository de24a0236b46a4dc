"""Import cases in ONNX's classic layout: NAME/model.onnx and NAME/test_data_set_N/*.pb.

A case without outputs gets them from the oracle, and its inputs may be .npy files.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from onnx_conform.cases.case import Case, LeftOut
from onnx_conform.sources import classic_tolerances
from onnx_conform.sources.importing import IMPORTED, imported
from onnx_conform.suite import records
from onnx_conform.suite.selection import Selection
from onnx_conform.support.errors import ConformError, blaming
from onnx_conform.support.ids import origin_of
from onnx_conform.support.system import files

if TYPE_CHECKING:
    import onnx

    from onnx_conform.values.tensors import Value

_MODELS = (records.MODEL, "model.onnxtxt")
_DATA_SET = re.compile(r"test_data_set_(\d+)")


class Folder:
    name = IMPORTED
    is_fixed = False

    def __init__(self, root: Path, suite: Path) -> None:
        self.root = Path(files.of_any_length(root))
        self.origin = origin_of("folder", root, suite)

    def parts(self, selection: Selection) -> list[str]:
        found, visited = [], set()
        for folder, subfolders, names in os.walk(self.root, followlinks=True, onerror=_refuse):
            is_case = any(name in names for name in _MODELS) or any(map(_DATA_SET.fullmatch, subfolders))
            found += [files.way_to(folder, start=self.root)] if is_case else []
            if is_case or (real := os.path.realpath(folder)) in visited:
                subfolders.clear()
            else:
                visited.add(real)
                subfolders.sort()
        if not found:
            raise ConformError(
                f"{self.root}: holds no case; each is a folder with a .onnx model and test_data_set_0/. "
                "For a model alone, give its path to --source"
            )
        return found

    def load(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        name = self.root.resolve().name if part == "." else part
        return imported(name, selection, lambda case_id: _read_case(case_id, self.root / part))


def _refuse(error: OSError) -> None:
    raise ConformError(f"{error.filename}: {error.strerror}")


def _read_case(case_id: str, folder: Path) -> tuple[Case, list[LeftOut]]:
    from onnx_conform.sources.model_reading import read_model
    from onnx_conform.sources.upstream import upstream_case
    from onnx_conform.values.expected import UPSTREAM_ATOL, UPSTREAM_RTOL

    path = _model_path(folder)
    model, given = read_model(path), classic_tolerances.read(folder)
    if not model.graph.output:
        raise ConformError(f"{folder}: has no output")
    data_folders = [data_folder for _, data_folder in sorted(_numbered(folder, _DATA_SET).items())]
    inputs = [_inputs(data_folder, model.graph) for data_folder in data_folders] or [_loose_inputs(folder, model.graph)]
    if not any(any(data_folder.glob("output*")) for data_folder in data_folders):
        with blaming(path):
            return _by_oracle(case_id, model, inputs, given)
    outputs = [_side(data_folder, "output", list(model.graph.output)) for data_folder in data_folders]
    rtol = UPSTREAM_RTOL if given.rtol is None else given.rtol
    atol = UPSTREAM_ATOL if given.atol is None else given.atol
    return upstream_case(case_id, model, list(zip(inputs, outputs)), rtol, atol), []


def _model_path(folder: Path) -> Path:
    """Find the folder's model. As for onnx_test_runner, it may have any name."""
    usual = [folder / name for name in _MODELS if (folder / name).exists()]
    found = usual[:1] or sorted(folder.glob("[!.]*.onnx")) or [folder / records.MODEL]
    if len(found) > 1:
        raise ConformError(
            f"{folder}: holds both {found[0].name} and {found[1].name}; name the one to test {records.MODEL}"
        )
    return found[0]


def _by_oracle(
    case_id: str, model: "onnx.ModelProto", inputs: "list[list[Value]]", given: classic_tolerances.Given
) -> tuple[Case, list[LeftOut]]:
    from onnx_conform.sources.own_case import own_case
    from onnx_conform.sources.tolerances import set_tolerance

    case, unchecked = own_case(case_id, model, inputs)
    for position in range(len(model.graph.output)):
        set_tolerance(case, position, given.rtol, given.atol)
    return case, unchecked


def _inputs(data_folder: Path, graph: "onnx.GraphProto") -> "list[Value]":
    from onnx_conform.sources import arrays
    from onnx_conform.values import models

    if not any(data_folder.glob("input_*.pb")) and (numpy_files := arrays.find_in(data_folder)):
        return arrays.read_inputs(numpy_files, graph)
    return _side(data_folder, "input", models.fed_inputs(graph))


def _loose_inputs(folder: Path, graph: "onnx.GraphProto") -> "list[Value]":
    """Read the inputs of a case whose only data set lies beside its model."""
    from onnx_conform.sources import arrays
    from onnx_conform.values import models

    if not arrays.find_in(folder) and models.fed_inputs(graph):
        raise ConformError(f"{folder}: has no test_data_set_N folder, and no .npy or .npz files")
    return _inputs(folder, graph)


def _side(data_folder: Path, side: str, declared: "list[onnx.ValueInfoProto]") -> "list[Value]":
    from onnx_conform.sources import protos

    paths = _numbered(data_folder, re.compile(rf"{side}_(\d+)\.pb"))
    if missing := [position for position in range(len(declared)) if position not in paths]:
        raise ConformError(f"{data_folder}: {side}_{missing[0]}.pb is missing")
    if len(paths) > len(declared):
        raise ConformError(f"{paths[max(paths)]}: the model has only {len(declared)} {side}s")
    in_order = _by_name([paths[position] for position in range(len(declared))], declared)
    return [protos.read_value(path, info.type) for path, info in zip(in_order, declared)]


def _by_name(paths: list[Path], declared: "list[onnx.ValueInfoProto]") -> list[Path]:
    """onnx_test_runner goes by the name inside a file. onnx's runner goes by its number, and its names may be any."""
    from onnx_conform.sources import protos

    names = [info.name for info in declared]
    held = [protos.name_in(path, [info.type for info in declared]) for path in paths]
    meant = [name if name in names else by_number for name, by_number in zip(held, names)]
    if meant == names:
        return paths
    if sorted(meant) != sorted(names):
        path, name, by_number = next(each for each in zip(paths, meant, names) if each[1] != each[2])
        raise ConformError(
            f"{path}: is named {name!r} inside, but numbered as {by_number!r}, and no file takes its place"
        )
    return [paths[meant.index(name)] for name in names]


def _numbered(folder: Path, pattern: re.Pattern[str]) -> dict[int, Path]:
    paths: dict[int, Path] = {}
    for path in folder.iterdir():
        if (found := pattern.fullmatch(path.name)) and paths.setdefault(int(found[1]), path) is not path:
            raise ConformError(f"{path}: has the same number as {paths[int(found[1])].name}")
    return paths
