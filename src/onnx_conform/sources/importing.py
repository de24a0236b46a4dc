"""What the sources of users' own cases share."""

from collections.abc import Callable, Iterator

from onnx_conform.cases.case import Case, LeftOut
from onnx_conform.suite import records
from onnx_conform.suite.selection import Selection
from onnx_conform.support.errors import ConformError

IMPORTED = "imported"


def imported(
    name: str, selection: Selection, read: Callable[[str], tuple[Case, list[LeftOut]]]
) -> Iterator[Case | LeftOut]:
    """`read` takes the id. One broken case does not stop the others."""
    case_id = f"{IMPORTED}/{name}"
    if not selection.takes_id(case_id):
        return
    try:
        if not records.is_plain_path(case_id):
            raise ConformError("its name has a control character, a backslash or invalid UTF-8")
        case, unchecked = read(case_id)
        yield case
        yield from unchecked
    except (ConformError, OSError) as error:
        yield LeftOut(case_id, f"not imported: {error}", is_error=True)
