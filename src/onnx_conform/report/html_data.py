"""What the HTML page embeds: columns of results over one table of strings. data.js reads it."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from onnx_conform.report import support_table
from onnx_conform.report.content import BackendSection, Report
from onnx_conform.report.html_evidence import StringTable, bounded_line, evidence, explanation, has_evidence
from onnx_conform.report.html_overview import overview, support_view
from onnx_conform.report.problems import Problem, operator_of, symptom_key
from onnx_conform.report.runs import told_apart
from onnx_conform.report.support import LEVELS, TYPE_COLUMNS
from onnx_conform.results.records import FAILING, GRAVEST_FIRST, MARKS, Result
from onnx_conform.support.text import one_line
from onnx_conform.values import dtypes

# Logs, commands, models and values of all backends together. Past it, a case keeps only a short explanation.
EVIDENCE_CHARACTERS = 8_000_000
_SEVERAL_OPERATORS = "(several operators)"
_OPERATORS_HELD = 250  # by one graph
_CHANGES = ("regressions", "fixes", "other", "changed", "added", "removed")
_STATUS_NUMBERS: dict[str, int] = {status: number for number, status in enumerate(GRAVEST_FIRST)}


class _Cases:
    """The cases of all backends, so that their results line up."""

    def __init__(self, strings: StringTable) -> None:
        self._strings = strings
        self._operators = cache(lambda ops: strings.lines(ops, _OPERATORS_HELD, 80))
        self._numbers: dict[str, int] = {}
        self.columns: dict[str, list[Any]] = {
            key: [] for key in ("id", "operator", "type", "opset", "holds", "isGraph")
        }

    def number(self, result: Result) -> int:
        number = self._numbers.get(result.id)
        if number is None:
            number = self._numbers[result.id] = len(self._numbers)
            is_unnamed_graph = not (result.family or result.op)
            operator = _SEVERAL_OPERATORS if is_unnamed_graph else operator_of(result)
            self.columns["id"].append(bounded_line(result.id, 300))
            self.columns["operator"].append(self._strings.line(operator, 80))
            self.columns["type"].append(self._strings.line(result.type, 24))
            self.columns["opset"].append(result.opset or 0)
            self.columns["holds"].append(self._operators(result.ops))
            self.columns["isGraph"].append(int(not result.op))
        return number


def page_data(report: Report) -> dict[str, Any]:
    strings = StringTable()
    cases = _Cases(strings)
    budget = EVIDENCE_CHARACTERS // max(len(report.sections), 1)
    runs = [
        {"name": name} | overview(section, report.history) | _results(section, cases, strings, budget)
        for name, section in zip(_names_in_links(report), report.sections)
    ]
    return {
        "statuses": GRAVEST_FIRST,
        "failing": FAILING,
        "marks": MARKS,
        "typeSpellings": {name: each.name for each in dtypes.ALL for name in (each.numpy_name, each.onnx_name)},
        "support": {
            "levels": LEVELS,
            "columns": support_table.FIRST_COLUMNS,
            "typeGroups": list(TYPE_COLUMNS),
            "legend": support_table.LEGEND,
        },
        "cases": cases.columns,
        "runs": runs,
        "strings": list(strings.numbers),
    }


def _names_in_links(report: Report) -> list[str]:
    """Without versions, so that a link still holds on another night's page."""
    runs = [section.run for section in report.sections]
    names = [one_line(".".join(filter(None, [run.start.backend, run.start.variant])), 80) for run in runs]
    return told_apart(names, runs, "{}.{}")


def _results(section: BackendSection, cases: _Cases, strings: StringTable, budget: int) -> dict[str, Any]:
    changes = section.changes
    results = [*section.run.results.values(), *(changes.removed if changes else ())]
    rows = {result.id: row for row, result in enumerate(results)}

    def rows_of(members: Iterable[Result]) -> list[int]:
        return [rows[result.id] for result in members]

    def grouped(found: list[Problem]) -> list[Any]:
        return [
            (problem.key, strings.line(problem.subject), strings.line(problem.reason, 600), rows_of(problem.results))
            for problem in found
        ]

    explanations: list[Any] = [0] * len(results)
    evidences: list[Any] = [0] * len(results)
    limit = strings.characters + budget
    for row in dict.fromkeys(rows_of(_most_wanted_first(section, results))):
        result, has_room = results[row], strings.characters < limit
        explanations[row] = explanation(result, strings, 2000 if has_room else 160)
        if has_evidence(result):
            evidences[row] = evidence(result, strings) if has_room else None
    return {
        "case": [cases.number(result) for result in results],
        "status": [_STATUS_NUMBERS[result.status] for result in results],
        "before": [_STATUS_NUMBERS.get(changes.before(result), -1) for result in results] if changes else [],
        "explanation": explanations,
        "evidence": evidences,
        "unexpected": rows_of(result for result in section.run.results.values() if result.unexpected),
        "outOfScope": rows_of(result for result in results if result.out_of_scope),
        "unusual": rows_of(result for result in results if result.unusual),
        "lowered": [
            (row, each.lowered.opset, int(each.is_sound_lowered))
            for row, each in enumerate(results)
            if each.lowered and each.lowered.opset
        ],
        "setAside": rows_of(result for operator in section.support.operators for result in operator.set_aside),
        "support": support_view(section),
        "symptom": [strings.line(symptom_key(result)) if result.is_failure else 0 for result in results],
        "flaky": rows_of(section.flaky),
        "changes": {kind: rows_of(getattr(changes, kind)) if changes else [] for kind in _CHANGES},
        "problems": {
            "regressions": grouped(section.regressions),
            "unexpected": grouped(section.unexpected),
            "refusals": grouped(section.refusals),
            "known": grouped(section.known),
        },
    }


def _most_wanted_first(section: BackendSection, results: list[Result]) -> Iterator[Result]:
    """With repeats. What the summary links to comes before the rest."""
    found = [*section.regressions, *section.unexpected, *section.refusals, *section.known]
    yield from (problem.smallest for problem in found)
    yield from (result for problem in found for result in problem.results)
    yield from results
