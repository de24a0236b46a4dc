"""Our own cases, as declared in `operators/` and `patterns/`."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from onnx_conform.cases.case import Case, LeftOut
from onnx_conform.suite.selection import Selection

if TYPE_CHECKING:
    from onnx_conform.operators.declare import Draft, Target


class Extended:
    name = origin = "extended"
    is_fixed = True

    def parts(self, selection: Selection) -> list[str]:
        from onnx_conform.operators import DECLARATIONS
        from onnx_conform.patterns.library import PATTERNS

        wanted = [name for name in (*DECLARATIONS, *PATTERNS) if selection.may_take_under(f"{self.name}/{name}/")]
        # The casts are the slowest.
        return sorted(wanted, key=lambda name: (not name.startswith("Cast"), name))

    def load(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        from onnx_conform.patterns.library import PATTERNS
        from onnx_conform.sources.pattern_cases import pattern_cases

        return pattern_cases(PATTERNS[part], selection) if part in PATTERNS else self._declared(part, selection)

    def _declared(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        from onnx_conform.operators import DECLARATIONS
        from onnx_conform.operators.declare import Operator
        from onnx_conform.sources.empty_cases import empty_cases

        declared = DECLARATIONS[part]
        if not isinstance(declared, Operator):
            yield from _declared_cases(self.name, declared.planned(), selection)
        elif declared.may_hold_subgraphs or selection.takes_ops([declared.name]):
            yield from _declared_cases(self.name, declared.planned(), selection)
            yield from empty_cases(declared, selection)


class Large:
    """The cases at production sizes."""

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
        return _declared_cases(self.name, planned_large(DECLARATIONS[name], dtypes.by_name(dtype)), selection)


def _declared_cases(
    source: str, planned: "Iterable[tuple[Target, Draft]]", selection: Selection
) -> Iterator[Case | LeftOut]:
    import onnx

    from onnx_conform.operators import schemas
    from onnx_conform.sources.extended_case import build_case, case_id, operators_of
    from onnx_conform.values import models

    for target, draft in planned:
        name = case_id(target, draft, source)
        if selection.takes_id(name) and (not selection.goes_by_ops or selection.takes_ops(operators_of(target, draft))):
            try:
                yield build_case(target, draft, source)
            except models.CHECKER_ERRORS as error:
                if onnx.defs.onnx_opset_version() == schemas.LAST_OPSET:  # then the fault is ours
                    raise
                yield LeftOut(name, f"left out: the checker of onnx {onnx.__version__} rejects it: {error}")
