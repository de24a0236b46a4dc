"""Our own cases at production sizes, as declared in `large/`."""

from collections.abc import Iterator

from onnx_conform.cases.case import Case, LeftOut
from onnx_conform.sources.extended import declared_cases
from onnx_conform.suite.selection import Selection


class Large:
    name = origin = "large"
    is_fixed = True

    def parts(self, selection: Selection) -> list[str]:
        """One for each operator and type."""
        from onnx_conform.large import LARGE

        wanted = (each for each in LARGE.values() if selection.may_take_under(f"{self.name}/{each.name}/"))
        return [f"{each.name} {dtype.name}" for each in wanted for dtype in each.types]

    def load(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        from onnx_conform.large import LARGE

        name, dtype = part.split()
        planned = (pair for pair in LARGE[name].planned() if pair[0].dtype.name == dtype)
        return declared_cases(self.name, planned, selection)
