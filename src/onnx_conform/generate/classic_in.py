"""Import cases in ONNX's classic layout: NAME/model.onnx and NAME/test_data_set_N/*.pb."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from onnx_conform.generate.case import Case, LeftOut
from onnx_conform.suite import records
from onnx_conform.suite.selection import Selection
from onnx_conform.support import limits
from onnx_conform.support.errors import ConformError
from onnx_conform.support.files import read_text
from onnx_conform.support.toml_config import Tolerance

_DATA_SET = re.compile(r"test_data_set_(\d+)")


class _Tolerances(msgspec.Struct):
    rtol: Tolerance | None = None
    atol: Tolerance | None = None


class Folder:
    name = "imported"
    is_fixed = False

    def __init__(self, root: Path) -> None:
        self.root = root
        self.origin = f"folder {os.fsencode(root.resolve().name).decode(errors='replace')}"

    def parts(self, selection: Selection) -> list[str]:
        found, visited = [], set()
        for folder, subfolders, files in os.walk(self.root, followlinks=True, onerror=_refuse):
            is_case = records.MODEL in files or any(map(_DATA_SET.fullmatch, subfolders))
            found += [os.path.relpath(folder, self.root)] if is_case else []
            if is_case or (real := os.path.realpath(folder)) in visited:
                subfolders.clear()
            else:
                visited.add(real)
                subfolders.sort()
        if not found:
            raise ConformError(
                f"{self.root}: holds no case; each is a folder with {records.MODEL} and test_data_set_0/"
            )
        return found

    def load(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        case_id = f"{self.name}/{self.root.resolve().name if part == '.' else part}"
        if selection.takes_id(case_id):
            try:
                if not records.is_plain_path(case_id):
                    raise ConformError("its name has a control character, a backslash or invalid UTF-8")
                yield _read_case(case_id, self.root / part)
            except (ConformError, OSError) as error:
                yield LeftOut(case_id, f"not imported: {error}", is_error=True)


def _refuse(error: OSError) -> None:
    raise ConformError(f"{error.filename}: {error.strerror}")


def _read_case(case_id: str, folder: Path) -> Case:
    from onnx_conform.generate import protos
    from onnx_conform.generate.upstream import upstream_case
    from onnx_conform.values import models
    from onnx_conform.values.expected import UPSTREAM_ATOL, UPSTREAM_RTOL

    model = protos.read_model(folder / records.MODEL)
    data_sets = []
    for _, data_folder in sorted(_numbered(folder, _DATA_SET).items()):
        sides = []
        for side, declared in (("input", models.fed_inputs(model.graph)), ("output", list(model.graph.output))):
            paths = _numbered(data_folder, re.compile(rf"{side}_(\d+)\.pb"))
            if missing := [position for position in range(len(declared)) if position not in paths]:
                raise ConformError(f"{data_folder}: {side}_{missing[0]}.pb is missing")
            if len(paths) > len(declared):
                raise ConformError(f"{paths[max(paths)]}: the model has only {len(declared)} {side}s")
            # By position: the names inside the files often differ from the graph's.
            sides.append([protos.read_value(paths[position], info.type) for position, info in enumerate(declared)])
        data_sets.append((sides[0], sides[1]))
    if not data_sets or not model.graph.output:
        raise ConformError(f"{folder}: has no {'test_data_set_N folder' if model.graph.output else 'output'}")
    given = _tolerances(folder / "data.json")
    rtol, atol = (
        UPSTREAM_RTOL if given.rtol is None else given.rtol,
        UPSTREAM_ATOL if given.atol is None else given.atol,
    )
    return upstream_case(case_id, model, data_sets, rtol, atol)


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
