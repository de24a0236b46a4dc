"""The results file of a run in progress, fresh or resumed."""

import os
from pathlib import Path

import msgspec

from onnx_conform.report.runs import difference, read_file
from onnx_conform.results.reading import read_lines
from onnx_conform.results.records import Line, Result, Start
from onnx_conform.support.errors import ConformError

_START = b'{"run":"start"'


def check_replaceable(path: Path) -> None:
    if path.is_dir():
        raise ConformError(f"{path}: a folder, where a results file should go")
    try:
        if path.is_file():
            with path.open("rb") as file:
                if not _START.startswith(file.read(len(_START))):
                    raise ConformError(f"{path}: refusing to overwrite a file that does not hold results")
    except OSError as error:
        raise ConformError(f"{path}: {error.strerror}") from None


class Recording:
    """Appends whole lines as they come, so that whatever stops the run keeps the results so far."""

    def __init__(self, path: Path | None, start: Start, resume: bool) -> None:
        self._path, self._file = path, None
        self.earlier: dict[str, Result] = {}
        if path is None:
            return
        try:
            kept = _whole_lines(path) if resume and path.is_file() else 0
            if kept:
                _require_resumable(path, start)
                os.truncate(path, kept)
                self.earlier = read_file(path).results
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("ab" if kept else "wb", buffering=0)
        except OSError as error:
            raise ConformError(f"{path}: cannot write: {error.strerror}") from None
        if not kept:
            self.write(start)

    def write(self, line: Line) -> None:
        data = msgspec.json.encode(line) + b"\n"
        try:
            while self._file and data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise ConformError(f"{self._path}: cannot write: {error.strerror}") from None

    def close(self) -> None:
        if self._file:
            self._file.close()


def _whole_lines(path: Path) -> int:
    """The size of the file without a torn last line."""
    with path.open("rb") as file:
        return sum(len(line) for line in file if line.endswith(b"\n"))


def _require_resumable(path: Path, start: Start) -> None:
    first = next(read_lines(path))
    assert isinstance(first, Start)  # check_replaceable has seen to it
    same_form = msgspec.json.decode(msgspec.json.encode(start), type=Start)
    if cause := difference(first, same_form) or (first.shard != start.shard and "of another shard"):
        raise ConformError(f"{path}: cannot resume: its results are {cause}")
