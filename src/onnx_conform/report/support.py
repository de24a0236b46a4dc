"""What a backend supports, operator by operator. Only single nodes count: a graph does not say which node failed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple, TypeVar

import onnx.defs

from onnx_conform.report.runs import Run
from onnx_conform.results.records import FAILING, Result
from onnx_conform.results.score import Score
from onnx_conform.support.text import one_line
from onnx_conform.values import dtypes

Key = TypeVar("Key")
Level = Literal["full", "partial", "faulty", "broken", "none", "untested"]
LEVELS: dict[Level, tuple[str, str]] = {  # its label, and what it means
    "full": ("Full", "no case fails, and none is declined"),
    "partial": ("Partial", "no case fails, but some are declined"),
    "faulty": ("With failures", "some cases pass, and some fail"),
    "broken": ("Only failures", "no case passes, and some fail"),
    "none": ("Declined", "no case passes or fails, as the backend declines them"),
    "untested": ("Not judged", "every case is skipped, is out of scope, or differs where the spec is open"),
}
TYPE_COLUMNS: dict[str, tuple[Level, ...]] = {
    "Types in full": ("full",),
    "Types declined in part": ("partial",),
    "Types with failures": ("faulty", "broken"),
    "Types declined": ("none",),
}
_UNUSUAL = "unusual"  # in place of a status: it differs, and the run is strict
_NOT_RUN = ("skipped", _OUT_OF_SCOPE := "out of scope")
_FAILING = (*FAILING, _UNUSUAL)
_WORDS = {"unsupported": "declined", _UNUSUAL: "not the usual answer"}
# A backend with no kernel for a type still passes the few cases that need none, such as a Clip without bounds.
_DECLINED_FOR_EACH_PASS = 3
_TYPE_ORDER = {dtype.name: at for at, dtype in enumerate(dtypes.ALL)}


class Tally(Counter[str]):
    """Of statuses."""

    @property
    def failing(self) -> int:
        return sum(self[status] for status in _FAILING)

    @property
    def level(self) -> Level:
        if self.failing:
            return "faulty" if self["pass"] else "broken"
        if self["unsupported"]:
            return "partial" if self["pass"] else "none"
        return "full" if self["pass"] else "untested"

    def in_words(self, statuses: Iterable[str]) -> str:
        return ", ".join(f"{self[status]} {_WORDS.get(status, status)}" for status in statuses if self[status])

    @property
    def failures(self) -> str:
        return self.in_words(_FAILING)

    @property
    def others(self) -> str:
        return self.in_words(("differs", *_NOT_RUN))


class _Attempt(NamedTuple):
    opset: int | None
    status: str


@dataclass
class TypeSupport:
    name: str
    tally: Tally

    @property
    def level(self) -> Level:
        is_hardly_taken = self.tally["unsupported"] > _DECLINED_FOR_EACH_PASS * self.tally["pass"]
        return "none" if self.tally.level == "partial" and is_hardly_taken else self.tally.level

    @property
    def in_words(self) -> str:
        exceptions = self.tally.in_words((*_FAILING, "unsupported", *_NOT_RUN))
        if self.tally.level == "none" or not exceptions:
            return self.name
        return f"{self.name} ({exceptions} of {self.tally.total()})"

    @property
    def gravest(self) -> str:
        """Of its failures, if it has any."""
        failure = next((status for status in _FAILING if self.tally[status]), "")
        return "differs" if failure == _UNUSUAL else failure


@dataclass
class OperatorSupport:
    name: str
    tally: Tally  # of its results
    by_opset: dict[int, Tally]  # of its attempts
    types: list[TypeSupport]
    set_aside: list[Result]  # declined for their opset, so that they say nothing of their type

    @property
    def level(self) -> Level:
        """A lowered case counts twice: as declined at its own opset, and for its outcome at the earlier one."""
        return Tally(sum(self.by_opset.values(), self.tally)).level

    def opsets_at(self, *levels: Level) -> list[int]:
        return sorted(opset for opset, tally in self.by_opset.items() if tally.level in levels)

    @property
    def opsets(self) -> str:
        lists = {
            "": self.opsets_at("full", "partial", "faulty"),
            "fails at ": self.opsets_at("broken"),
            "declines ": self.opsets_at("none"),
        }
        return "; ".join(words + _numbers_in_words(opsets) for words, opsets in lists.items() if opsets)

    @property
    def type_columns(self) -> list[list[TypeSupport]]:
        return [[each for each in self.types if each.level in levels] for levels in TYPE_COLUMNS.values()]


class Missing(NamedTuple):
    key: Literal["op", "type"]
    name: str
    label: str


@dataclass
class Support:
    run: Run
    operators: list[OperatorSupport]
    score: Score  # of the single nodes

    @property
    def tally(self) -> Tally:
        return Tally(sum((each.tally for each in self.operators), Counter()))

    @property
    def missing(self) -> dict[str, list[Missing]]:
        """Lists of what the table's reader would otherwise have to search for, by their titles."""

        def operators(level: Level) -> list[Missing]:
            return [Missing("op", each.name, _with_sole_opset(each)) for each in self.operators if each.level == level]

        by_type: dict[str, Tally] = defaultdict(Tally)
        for each in (each for operator in self.operators for each in operator.types):
            by_type[each.name].update(each.tally)

        def types(level: Level) -> list[Missing]:
            return [Missing("type", name, name) for name in _in_order(by_type) if by_type[name].level == level]

        lists = {
            "Operators that it declines": operators("none"),
            "Operators with only failures": operators("broken"),
            "Operators that it declines at some opsets": [
                Missing("op", each.name, f"{each.name} (at {_numbers_in_words(declined)})")
                for each in self.operators
                if each.level != "none" and (declined := each.opsets_at("none"))
            ],
            "Operators not judged": operators("untested"),
            "Types that it declines": types("none"),
            "Types with only failures": types("broken"),
            "Types not judged": types("untested"),
        }
        return {title: names for title, names in lists.items() if names}


def support_of(run: Run) -> Support:
    nodes, score = [result for result in run.results.values() if result.op], Score()
    for result in nodes:
        score.add(result)
    by_operator = _grouped(nodes, lambda result: one_line(str(result.op), 80))
    declared_limit = run.start.supports.get("max_opset")
    operators = [_operator(name, by_operator[name], declared_limit) for name in sorted(by_operator)]
    return Support(run, operators, score)


def _operator(name: str, results: list[Result], declared_limit: int | None) -> OperatorSupport:
    attempts = {result.id: _attempts(result, declared_limit) for result in results}
    by_opset: dict[int, Tally] = defaultdict(Tally)
    has_opsets = "." not in name and not onnx.defs.has(name, "ai.onnx.ml")  # a result has only the default domain's
    for opset, status in (attempt for each in attempts.values() for attempt in each):
        if opset and has_opsets:
            by_opset[opset][status] += 1
    declined = {opset for opset, tally in by_opset.items() if tally.level == "none"}

    def status_for_its_type(result: Result) -> str | None:
        if result.is_failing:
            return _status(result)
        return next((status for opset, status in attempts[result.id] if opset not in declined), None)

    types, set_aside = [], []
    by_type = _grouped(results, lambda result: one_line(result.type, 24) or "?")
    for type_name in _in_order(by_type):
        members = by_type[type_name]
        statuses = list(map(status_for_its_type, members))
        tally = Tally(filter(None, statuses))
        if tally.level == "untested":  # then those refusals are all that is known
            tally = Tally(map(_status, members))
        else:
            set_aside += [result for result, status in zip(members, statuses) if status is None]
        types.append(TypeSupport(type_name, tally))
    return OperatorSupport(name, Tally(map(_status, results)), by_opset, types, set_aside)


def _status(result: Result) -> str:
    return _UNUSUAL if result.unusual else _OUT_OF_SCOPE if result.out_of_scope else result.status


def _attempts(result: Result, declared_limit: int | None) -> list[_Attempt]:
    """What became of it at each opset, the highest first."""
    lowered, status = result.lowered, _status(result)
    if not (lowered and lowered.opset):
        return [_Attempt(result.opset, status)]
    if result.is_sound_lowered:
        status = "differs" if lowered.differs else "pass"
    first_given = lowered.declined or lowered.opset
    # Where the config asks for a lower opset, the backend has said nothing of the case's own.
    is_past_its_limit = first_given not in (result.opset, declared_limit)
    refused = [result.opset if is_past_its_limit else None, lowered.declined]
    return [*(_Attempt(opset, "unsupported") for opset in refused if opset), _Attempt(lowered.opset, status)]


def _grouped(results: list[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups


def _in_order(types: Iterable[str]) -> list[str]:
    return sorted(types, key=lambda name: (_TYPE_ORDER.get(name, len(_TYPE_ORDER)), name))


def _with_sole_opset(operator: OperatorSupport) -> str:
    """onnx's own cases have only an operator's latest version, and the backend may well have an earlier one."""
    tried = operator.opsets_at("none", "broken")
    return f"{operator.name} (tried only at opset {tried[0]})" if len(tried) == 1 else operator.name


def _numbers_in_words(numbers: list[int]) -> str:
    """A range has no number in it that was not tried."""

    def parts() -> Iterator[str]:
        for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
            run = [str(number) for _, number in pairs]
            yield from [f"{run[0]}\u2013{run[-1]}"] if len(run) > 2 else run

    return ", ".join(parts())
