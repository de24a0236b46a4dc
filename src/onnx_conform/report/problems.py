"""Group failures by likely cause."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from onnx_conform.results.records import FAILURES, GRAVEST_FIRST, Result, Status
from onnx_conform.support.text import one_line


@dataclass
class Problem:
    status: Status
    operator: str
    types: list[str]
    cause: str
    results: list[Result]  # the smallest case first

    @property
    def smallest(self) -> Result:
        return self.results[0]

    @property
    def title(self) -> str:
        types = ", ".join(self.types) if len(self.types) <= 4 else f"{len(self.types)} types"
        return one_line(f"{self.operator} ({types})" if types else self.operator, 120)


def operator_of(result: Result) -> str:
    """What a case is about: its one operator, its extended family, or all that its graph uses."""
    graph = "+".join(result.ops[:4]) + ("+..." if len(result.ops) > 4 else "")
    return result.family or result.op or graph or "?"


def problems(results: Iterable[Result]) -> list[Problem]:
    """The gravest first. Wrong values are told apart by type; an error's message says enough."""
    alike: dict[tuple[Status, str, str, str, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.status in FAILURES:
            dtype = result.dtype if result.kind else ""
            alike[result.status, operator_of(result), dtype, result.cause, result.blame].append(result)
    found = [
        Problem(
            status,
            operator,
            sorted({result.dtype for result in members} - {""}),
            cause,
            sorted(members, key=lambda result: (result.size, result.id)),
        )
        for (status, operator, _, cause, _), members in alike.items()
    ]
    return sorted(found, key=lambda p: (GRAVEST_FIRST.index(p.status), -len(p.results), p.operator, p.types, p.cause))
