"""Our own cases, as declared in `operators/`, `patterns/` and `links/`."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

from onnx_conform.cases.case import Case, LeftOut
from onnx_conform.suite.selection import Selection

if TYPE_CHECKING:
    from onnx_conform.operators.declare import Draft, Family, Operator, Target

_BURST = 32


class Extended:
    name = origin = "extended"
    is_fixed = True

    def parts(self, selection: Selection) -> list[str]:
        from onnx_conform.patterns.library import PATTERNS
        from onnx_conform.sources import link_cases

        names = (*_declared_in(self.name), *PATTERNS)
        wanted = [name for name in names if selection.may_take_under(f"{self.name}/{name}/")]
        # The casts are the slowest.
        wanted.sort(key=lambda name: (not name.startswith("Cast"), name))
        has_links = any(selection.may_take_under(f"{self.name}/{folder}/") for folder in link_cases.FOLDERS)
        return wanted + (link_cases.parts() if has_links else [])

    def load(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        from onnx_conform.patterns.library import PATTERNS
        from onnx_conform.sources.habit_cases import habit_cases
        from onnx_conform.sources.link_cases import link_cases
        from onnx_conform.sources.pattern_cases import pattern_cases

        if part in PATTERNS:
            return _in_bursts(chain(pattern_cases(PATTERNS[part], selection), habit_cases(PATTERNS[part], selection)))
        return _in_bursts(link_cases(part, selection) if " " in part else _cases_of(part, selection))


def _in_bursts(cases: Iterator[Case | LeftOut]) -> Iterator[Case | LeftOut]:
    """Making and writing them in turn is slower, as the code of both does not fit the processor's caches."""
    while burst := list(islice(cases, _BURST)):
        yield from burst


class Large:
    """The cases at production sizes."""

    name = origin = "large"
    is_fixed = True

    def parts(self, selection: Selection) -> list[str]:
        return [
            part
            for name, declared in _declared_in(Extended.name).items()
            if selection.may_take_under(f"{self.name}/{name}/")
            for part in _large_parts(declared)
        ]

    def load(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        return _large_cases_of(part, selection)


class Contrib:
    """The operators outside the standard, at all sizes."""

    name = origin = "contrib"
    is_fixed = True

    def parts(self, selection: Selection) -> list[str]:
        wanted = [
            declared
            for declared in _declared_in(self.name).values()
            if selection.may_take_under(f"{self.name}/{declared.folder}/")
        ]
        return [*(each.full_name for each in wanted), *(part for each in wanted for part in _large_parts(each))]

    def load(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        return _large_cases_of(part, selection) if " " in part else _cases_of(part, selection)


def _declared_in(source: str) -> "dict[str, Operator | Family]":
    from onnx_conform.operators import DECLARATIONS

    return {name: declared for name, declared in DECLARATIONS.items() if declared.source == source}


def _cases_of(name: str, selection: Selection) -> Iterator[Case | LeftOut]:
    from onnx_conform.operators import DECLARATIONS
    from onnx_conform.operators.declare import Operator
    from onnx_conform.sources.empty_cases import empty_cases

    declared = DECLARATIONS[name]
    if not isinstance(declared, Operator):
        yield from _built(declared.planned(), selection)
    elif declared.may_hold_subgraphs or selection.takes_ops([declared.full_name]):
        yield from _built(declared.planned(), selection)
        yield from empty_cases(declared, selection)


def _large_parts(declared: "Operator | Family") -> list[str]:
    """The parts of a declaration's large cases, one for each type."""
    return [f"{declared.full_name} {dtype.name}" for dtype in declared.large.types] if declared.large else []


def _large_cases_of(part: str, selection: Selection) -> Iterator[Case | LeftOut]:
    from onnx_conform.operators import DECLARATIONS
    from onnx_conform.operators.declare import planned_large
    from onnx_conform.values import dtypes

    name, dtype = part.split()
    return _built(planned_large(DECLARATIONS[name], dtypes.by_name(dtype)), selection, is_large=True)


def _built(
    planned: "Iterable[tuple[Target, Draft]]", selection: Selection, is_large: bool = False
) -> Iterator[Case | LeftOut]:
    import onnx

    from onnx_conform.operators import schemas
    from onnx_conform.sources.extended_case import build_case, case_id, operators_of
    from onnx_conform.values import models

    for target, draft in planned:
        name = case_id(target, draft, is_large)
        if selection.takes_id(name) and (not selection.goes_by_ops or selection.takes_ops(operators_of(target, draft))):
            try:
                yield build_case(target, draft, is_large)
            except models.CHECKER_ERRORS as error:
                if onnx.defs.onnx_opset_version() == schemas.LAST_OPSET:  # then the fault is ours
                    raise
                yield LeftOut(name, f"left out: the checker of onnx {onnx.__version__} rejects it: {error}")
