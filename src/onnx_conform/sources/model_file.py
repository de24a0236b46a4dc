"""Import a bare .onnx or .onnxtxt, with its inputs in numpy's files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from onnx_conform.cases.case import Case, LeftOut
from onnx_conform.sources.importing import IMPORTED, imported
from onnx_conform.suite.selection import Selection
from onnx_conform.support.errors import ConformError, blaming
from onnx_conform.support.ids import origin_of

SUFFIXES = (".onnx", ".onnxtxt", ".ort")  # the last, to say why it cannot be read


class ModelFile:
    name = IMPORTED
    is_fixed = False

    def __init__(self, path: Path, data: Sequence[Path], suite: Path) -> None:
        """`data` has a path for each data set."""
        self.path, self.data = path, data
        self.origin = origin_of("model", path, suite)

    def parts(self, selection: Selection) -> list[str]:
        return [self.path.stem]

    def load(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        return imported(part, selection, self._read)

    def _read(self, case_id: str) -> tuple[Case, list[LeftOut]]:
        from onnx_conform.sources import arrays
        from onnx_conform.sources.model_reading import read_model
        from onnx_conform.sources.own_case import own_case
        from onnx_conform.values import models

        model = read_model(self.path)
        if not self.data and (names := [info.name for info in models.fed_inputs(model.graph)]):
            raise ConformError(f"{self.path}: give its inputs {names} with --data FILE.npz")
        inputs = [arrays.read_inputs(path, model.graph) for path in self.data] or [[]]
        with blaming(self.path):
            return own_case(case_id, model, inputs)
