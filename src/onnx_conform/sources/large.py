"""Our own cases at production sizes, as the declarations' `large` gives them."""

from collections.abc import Iterator

from onnx_conform.cases.case import Case, LeftOut
from onnx_conform.sources.extended import declared_cases
from onnx_conform.suite.selection import Selection


class Large:
    name = origin = "large"
    is_fixed = True

    def parts(self, selection: Selection) -> list[str]:
        """One for each operator and type."""
        from onnx_conform.operators import DECLARATIONS

        return [
            f"{name} {dtype.name}"
            for name, declared in DECLARATIONS.items()
            if declared.large and selection.may_take_under(f"{self.name}/{name}/")
            for dtype in declared.large.types
        ]

    def load(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        from onnx_conform.operators import DECLARATIONS
        from onnx_conform.operators.declare import planned_large
        from onnx_conform.values import dtypes

        name, dtype = part.split()
        return declared_cases(self.name, planned_large(DECLARATIONS[name], dtypes.by_name(dtype)), selection)
