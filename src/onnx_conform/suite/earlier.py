"""A failure may need other cases to have run in the same process. Its case then holds them, each in a folder."""

from collections.abc import Iterable
from itertools import count, takewhile

from onnx_conform.suite.reader import CaseFiles
from onnx_conform.suite.records import CASE_JSON

_PREFIX = "earlier_"


def as_files(earlier: Iterable[CaseFiles]) -> dict[str, bytes]:
    return {f"{_PREFIX}{at}/{name}": data for at, case in enumerate(earlier) for name, data in case.files.items()}


def files_in(case: CaseFiles) -> dict[str, bytes]:
    return {name: data for name, data in case.files.items() if name.startswith(_PREFIX)}


def cases_in(case: CaseFiles) -> list[CaseFiles]:
    folders = takewhile(lambda folder: folder + CASE_JSON in case.files, (f"{_PREFIX}{at}/" for at in count()))
    return [
        CaseFiles.of(
            {name.removeprefix(folder): data for name, data in case.files.items() if name.startswith(folder)},
            f"{case.folder}/{folder}",
        )
        for folder in folders
    ]
