"""Which pairs of operator and first-input type have a single-node case, and how they fared."""

import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx_conform.coverage.scope import operators_beside, vendor_of
from onnx_conform.operators import schemas
from onnx_conform.results.reading import read_lines
from onnx_conform.results.records import GRAVEST_FIRST, MARKS, Result
from onnx_conform.suite.reader import Suite
from onnx_conform.suite.records import CaseEntry
from onnx_conform.suite.selection import Selection
from onnx_conform.support.errors import ConformError
from onnx_conform.values import dtypes

Pair = tuple[str, str]  # an operator and a type
_NOT_RUN = ""  # in place of a status, for the cases of a suite


@dataclass
class Coverage:
    allowed: dict[tuple[str, str], list[str]]  # by domain and full name
    seen: dict[Pair, Counter[str]]  # by status

    @classmethod
    def of(cls, path: Path, selection: Selection) -> "Coverage":
        seen: dict[Pair, Counter[str]] = defaultdict(Counter)
        cases = _selected(path, selection)
        for case in cases:
            if case.op:
                seen[case.op, case.dtype][case.status if isinstance(case, Result) else _NOT_RUN] += 1
        operators = operators_beside({name for case in cases for name in case.ops})
        newest = {("", op): history[max(history)] for op, history in schemas.history().items()}
        newest = newest if any(each.is_standard for each in operators) else {}
        newest |= {
            (each.domain or vendor_of(each), each.full_name): each.history[max(each.history)]
            for each in operators
            if each.history and (each.domain or not each.is_standard)
        }
        allowed = {
            (domain, op): [
                dtype.name for dtype in schemas.first_input_types(schema) if _is_asked_about(selection, op, dtype.name)
            ]
            for (domain, op), schema in sorted(newest.items())
            if selection.takes_ops([op])
        }
        return cls({key: types for key, types in allowed.items() if types}, seen)

    def table(self) -> Iterator[str]:
        columns = [dtype.name for dtype in dtypes.ALL if any(dtype.name in types for types in self.allowed.values())]
        first = max((len(op) for _, op in self.allowed), default=0)

        def row(title: str, cells: list[str]) -> str:
            return (title.ljust(first) + "".join(c.rjust(max(len(t), 3) + 1) for t, c in zip(columns, cells))).rstrip()

        yield row("", columns)
        for (_, op), types in self.allowed.items():
            yield row(op, [self._cell(op, dtype, types) for dtype in columns])
        yield ""
        if any(_NOT_RUN in counts for counts in self.seen.values()):
            yield "A number counts cases. '.' is an allowed type with none."
        else:
            legend = ", ".join(f"{MARKS[status]} {status}" for status in GRAVEST_FIRST)
            yield f"The gravest outcome: {legend}. '.' is an allowed type with no case."

    def _cell(self, op: str, dtype: str, allowed: list[str]) -> str:
        if not (counts := self.seen.get((op, dtype))):
            return "." if dtype in allowed else ""
        return (
            str(counts[_NOT_RUN])
            if _NOT_RUN in counts
            else next(MARKS[status] for status in GRAVEST_FIRST if counts[status])
        )

    def missing(self) -> Iterator[str]:
        for (_, op), types in self.allowed.items():
            if lacking := [dtype for dtype in types if (op, dtype) not in self.seen]:
                yield f"{op}: {' '.join(lacking)}"

    def totals(self) -> Iterator[str]:
        by_domain: dict[str, list[Pair]] = defaultdict(list)
        for (domain, op), types in self.allowed.items():
            by_domain[domain] += [(op, dtype) for dtype in types]
        pairs = by_domain.pop("", [])
        for title, among in (
            ("pairs of operator and type", pairs),
            ("with bf16", [p for p in pairs if p[1] == "bf16"]),
            *((f"in {domain}", own) for domain, own in by_domain.items()),
        ):
            covered = sum(pair in self.seen for pair in among)
            if among:
                yield f"{title}: {covered} of {len(among)} have a single-node case ({covered / len(among):.1%})"


def _selected(path: Path, selection: Selection) -> Sequence[Result | CaseEntry]:
    cases: Sequence[Result | CaseEntry]
    if path.is_file() and not zipfile.is_zipfile(path):
        cases = _selected_results(path, selection)
    else:
        cases = [entry for entry in Suite(path).manifest.cases if selection.takes(entry)]
    if not cases:
        raise ConformError(f"{path}: no case selected")
    return cases


def _selected_results(path: Path, selection: Selection) -> list[Result]:
    if selection.max_opset or selection.like:
        flag = "--like" if selection.like else "--max-opset"
        raise ConformError(f"{path}: results do not say their opset; give {flag} to `run`")
    results = (line for line in read_lines(path) if isinstance(line, Result))
    return [
        r
        for r in results
        if selection.takes_id(r.id) and selection.takes_ops(r.ops) and selection.takes_type(r.dtype, r.data_type)
    ]


def _is_asked_about(selection: Selection, op: str, dtype: str) -> bool:
    like = selection.like
    return selection.takes_type(dtype) and (not like or dtype in (like.uses[op].first_types or like.types))
