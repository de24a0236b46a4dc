"""What the HTML page embeds: columns of results over one table of clean, bounded strings. data.js reads it."""

from collections.abc import Iterable, Iterator
from typing import Any

from onnx_conform.report.content import BackendSection, Report
from onnx_conform.report.history import Night
from onnx_conform.report.problems import Problem, operator_of
from onnx_conform.results.records import GRAVEST_FIRST, MARKS, Excerpt, Result
from onnx_conform.support.text import clean, one_line

# Logs, commands and values of all backends together. Past it, a case keeps only a short explanation.
EVIDENCE_CHARACTERS = 8_000_000
_NIGHTS, _EXCERPTS, _ELEMENTS, _LINES = 90, 16, 32, 12
_STATUS_NUMBERS: dict[str, int] = {status: number for number, status in enumerate(GRAVEST_FIRST)}


class _Strings:
    """Numbers each distinct string. The empty one is 0."""

    def __init__(self) -> None:
        self.numbers = {"": 0}
        self.characters = 0

    def line(self, text: str, limit: int = 300) -> int:
        return self._number(_line(text, limit))

    def text(self, text: str, limit: int) -> int:
        return self._number(text if len(text) <= limit and text.isprintable() else clean(text, limit))

    def lines(self, texts: tuple[str, ...], count: int, limit: int) -> int:
        texts = texts[:count]
        if max(map(len, texts), default=0) <= limit and "".join(texts).isprintable():
            return self._number("\n".join(texts))
        return self._number("\n".join(one_line(text, limit) for text in texts))

    def _number(self, text: str) -> int:
        number = self.numbers.get(text)
        if number is None:
            number = self.numbers[text] = len(self.numbers)
            self.characters += len(text)
        return number


def _line(text: str, limit: int) -> str:
    return text if len(text) <= limit and text.isprintable() else one_line(text, limit)


class _Cases:
    """The cases of all backends, so that their results line up."""

    def __init__(self, strings: _Strings) -> None:
        self._strings = strings
        self._numbers: dict[str, int] = {}
        self.columns: dict[str, list[Any]] = {"id": [], "operator": [], "type": []}

    def number(self, result: Result) -> int:
        number = self._numbers.get(result.id)
        if number is None:
            number = self._numbers[result.id] = len(self._numbers)
            self.columns["id"].append(_line(result.id, 300))
            self.columns["operator"].append(self._strings.line(operator_of(result), 80))
            self.columns["type"].append(self._strings.line(result.dtype, 24))
        return number


def page_data(report: Report) -> dict[str, Any]:
    strings = _Strings()
    cases = _Cases(strings)
    budget = EVIDENCE_CHARACTERS // max(len(report.sections), 1)
    runs = [
        _summary(section, report.history) | _results(section, cases, strings, budget) for section in report.sections
    ]
    return {
        "statuses": GRAVEST_FIRST,
        "marks": MARKS,
        "cases": cases.columns,
        "runs": runs,
        "strings": list(strings.numbers),
    }


def _summary(section: BackendSection, history: list[Night]) -> dict[str, Any]:
    run, start = section.run, section.run.start
    baseline = section.changes.baseline if section.changes else None
    return {
        "title": one_line(run.title),
        "backend": one_line(start.backend),
        "feed": start.feed,
        "transform": one_line(start.transform),
        "headline": one_line(section.headline, 400),
        "isComplete": run.is_complete,
        "started": one_line(start.started, 40),
        "options": _pairs(start.options),
        "versions": _pairs(start.versions),
        "baseline": baseline and {"title": one_line(baseline.title), "started": one_line(baseline.start.started, 40)},
        "nights": [
            {
                "started": one_line(night.started, 40),
                "version": one_line(night.version, 40),
                "counts": {status: night.counts.get(status, 0) for status in GRAVEST_FIRST},
                "unexpected": night.unexpected,
            }
            for night in _nights(section, history)
        ],
    }


def _nights(section: BackendSection, history: list[Night]) -> list[Night]:
    """Those that lead up to this run. A baseline is one even if it ran later, as an old release may have."""
    start = section.run.start
    baseline = section.changes.baseline.start if section.changes else start
    nights = [
        night
        for night in history
        if (night.backend, night.variant) == (start.backend, start.variant)
        and (night.started <= start.started or night.started == baseline.started)
    ]
    nights.sort(key=lambda night: (night.started, night.version) == (start.started, start.version))
    return nights[-_NIGHTS:]


def _pairs(values: dict[str, Any]) -> str:
    return one_line(", ".join(f"{key}={value}" for key, value in values.items()), 300)


def _results(section: BackendSection, cases: _Cases, strings: _Strings, budget: int) -> dict[str, Any]:
    changes = section.changes
    results = [*section.run.results.values(), *(changes.removed if changes else ())]
    rows = {result.id: row for row, result in enumerate(results)}

    def rows_of(members: Iterable[Result]) -> list[int]:
        return [rows[result.id] for result in members]

    def grouped(found: list[Problem]) -> list[Any]:
        return [(strings.line(problem.title), rows_of(problem.results)) for problem in found]

    explanations: list[Any] = [0] * len(results)
    evidence: list[Any] = [0] * len(results)
    limit = strings.characters + budget
    for row in dict.fromkeys(rows_of(_most_wanted_first(section, results))):
        result, has_room = results[row], strings.characters < limit
        explanations[row] = _explanation(result, strings, 2000 if has_room else 160)
        if result.excerpts or result.log or result.commands or result.notes:
            evidence[row] = _evidence(result, strings) if has_room else None
    kinds = ("regressions", "fixes", "other", "changed", "added", "removed")
    return {
        "case": [cases.number(result) for result in results],
        "status": [_STATUS_NUMBERS[result.status] for result in results],
        "before": [_STATUS_NUMBERS.get(changes.before(result), -1) for result in results] if changes else [],
        "explanation": explanations,
        "evidence": evidence,
        "unexpected": rows_of(result for result in section.run.results.values() if result.unexpected),
        "unexpectedPasses": rows_of(section.unexpected_passes),
        "flaky": rows_of(section.flaky),
        "changes": {kind: rows_of(getattr(changes, kind)) if changes else [] for kind in kinds},
        "problems": {
            "regressions": grouped(section.regressions),
            "unexpected": grouped(section.unexpected),
            "known": grouped(section.known),
        },
    }


def _most_wanted_first(section: BackendSection, results: list[Result]) -> Iterator[Result]:
    """With repeats. What the summary links to comes before the rest."""
    found = [*section.regressions, *section.unexpected, *section.known]
    yield from (problem.smallest for problem in found)
    yield from (result for problem in found for result in problem.results)
    yield from results


def _explanation(result: Result, strings: _Strings, limit: int) -> tuple[int, ...] | int:
    texts = (result.message, result.rule or "", result.reason, result.despite)
    if not (any(texts) or result.stage or result.expected or result.attempts or result.worst):
        return 0
    numbers = [strings.text(text, limit) if text else 0 for text in texts]
    worst = f"{result.worst:.3g}" if result.worst else ""
    lines = (result.stage, result.expected_outcome, ", then ".join(result.attempts[:20]), worst, result.blame)
    numbers += [strings.line(line) if line else 0 for line in lines]
    while numbers and not numbers[-1]:
        numbers.pop()
    return tuple(numbers)


def _evidence(result: Result, strings: _Strings) -> tuple[Any, ...]:
    excerpts = result.excerpts
    if len(excerpts) > _EXCERPTS:  # the outputs come last
        excerpts = excerpts[: _EXCERPTS // 2] + excerpts[-_EXCERPTS // 2 :]
    strings.characters += 30 * len(excerpts)  # their numbers take room even where their strings are shared
    return (
        [_excerpt(excerpt, strings) for excerpt in excerpts],
        strings.lines(result.notes, _LINES, 500),
        strings.lines(result.commands, _LINES, 2000),
        strings.text(result.log, 8000),
    )


def _excerpt(excerpt: Excerpt, strings: _Strings) -> tuple[Any, ...]:
    return (
        strings.line(excerpt.role),
        strings.line(excerpt.name, 120),
        strings.line(excerpt.type, 120),
        excerpt.start,
        excerpt.size,
        strings.lines(excerpt.elements, _ELEMENTS, 80),
        excerpt.marked[:_ELEMENTS],
    )
