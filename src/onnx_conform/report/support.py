"""What a backend supports, operator by operator. Only single nodes count: a graph does not say which node failed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from typing import Literal, NamedTuple

from onnx_conform.report.runs import Run
from onnx_conform.results.records import FAILING, Result
from onnx_conform.results.score import Score
from onnx_conform.support.caching import cached_property
from onnx_conform.support.text import one_line, plural
from onnx_conform.values import dtypes

Level = Literal["full", "scoped", "partial", "faulty", "broken", "none", "outside", "untested"]
LEVELS: dict[Level, tuple[str, str]] = {  # its label, and what it means
    "full": ("Full", "no case fails, is declined or is skipped"),
    "scoped": ("Full in scope", "the same, but some cases are outside the declared scope"),
    "partial": ("Partial", "no case fails, but some are declined or skipped"),
    "faulty": ("With failures", "some cases pass, and some fail"),
    "broken": ("Only failures", "no case passes, and some fail"),
    "none": ("Declined", "the backend declines the cases"),
    "outside": ("Out of scope", "every case is outside the declared scope"),
    "untested": ("Not judged", "no case passes or fails, as they are skipped or differ where the spec is open"),
}
TYPE_COLUMNS: dict[str, tuple[Level, ...]] = {
    "Types in full": ("full", "scoped"),
    "Types in part": ("partial",),
    "Types with failures": ("faulty", "broken"),
    "Types declined": ("none",),
    "Types not judged": ("outside", "untested"),
}
# These are counted like statuses.
_UNUSUAL = "not the usual answer"  # it differs, and the run is strict
_OUT_OF_SCOPE = "out of scope"
_LOWERED = "lowered"  # it is declined at its own opset, and passes at an earlier one
_FAILING = (*FAILING, _UNUSUAL)
# A backend with no kernel for a type still passes the few cases that need none, such as a Clip without bounds.
_DECLINED_FOR_EACH_TAKEN = 3
_FEW_OPERATORS = 2
# Importing onnx to ask it would take longer than many a report.
ML_OPERATORS = frozenset({
    "ArrayFeatureExtractor", "Binarizer", "CastMap", "CategoryMapper", "DictVectorizer", "FeatureVectorizer", "Imputer",
    "LabelEncoder", "LinearClassifier", "LinearRegressor", "Normalizer", "OneHotEncoder", "SVMClassifier",
    "SVMRegressor", "Scaler", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", "ZipMap",
})  # fmt: skip
_TYPE_ORDER = {dtype.name: at for at, dtype in enumerate(dtypes.ALL)}


class Tally(Counter[str]):
    """Of statuses."""

    @property
    def failing(self) -> int:
        return sum(self[status] for status in _FAILING)

    @property
    def passing(self) -> int:
        return self["pass"] + self[_LOWERED]

    @property
    def level(self) -> Level:
        if self.failing:
            return "faulty" if self.passing else "broken"
        if self.passing:
            return "partial" if self["unsupported"] or self["skipped"] else "scoped" if self[_OUT_OF_SCOPE] else "full"
        if self["unsupported"] and not self["skipped"]:
            return "none"
        return "outside" if self and self[_OUT_OF_SCOPE] == self.total() else "untested"

    @property
    def is_mostly_declined(self) -> bool:
        return self["unsupported"] > _DECLINED_FOR_EACH_TAKEN * (self.passing + self.failing + self["skipped"])

    def in_words(self, statuses: Iterable[str]) -> str:
        counts = (f"{self[status]} {status}" for status in statuses if self[status])
        return ", ".join(counts).replace("unsupported", "declined")

    @property
    def failures(self) -> str:
        return self.in_words(_FAILING)

    @property
    def others(self) -> str:
        return self.in_words(("differs", "skipped", _OUT_OF_SCOPE))


class _Attempt(NamedTuple):
    opset: int | None
    status: str


@dataclass
class TypeSupport:
    name: str
    tally: Tally

    @cached_property
    def level(self) -> Level:
        return "none" if self.tally.level == "partial" and self.tally.is_mostly_declined else self.tally.level

    @property
    def in_words(self) -> str:
        exceptions = self.tally.in_words((*_FAILING, "unsupported", _LOWERED, "skipped", _OUT_OF_SCOPE))
        if self.tally.level in ("none", "outside") or not exceptions:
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

    @cached_property
    def level(self) -> Level:
        """A lowered case counts twice: as declined at its own opset, and for its outcome at the earlier one."""
        return Tally(sum(self.by_opset.values(), self.tally)).level

    @property
    def declined_opsets(self) -> list[int]:
        return _declined(self.by_opset)

    @property
    def opsets(self) -> str:
        declined, in_order = self.declined_opsets, sorted(self.by_opset.items())
        lists = {
            "": [opset for opset, tally in in_order if tally.passing],
            "fails at ": [opset for opset, tally in in_order if tally.level == "broken" and opset not in declined],
            "declines ": declined,
        }
        return "; ".join(words + _numbers_in_words(opsets) for words, opsets in lists.items() if opsets)

    @cached_property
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

    @cached_property
    def tally(self) -> Tally:
        return Tally(sum((each.tally for each in self.operators), Counter()))

    @cached_property
    def missing(self) -> dict[str, list[Missing]]:
        """Lists of what the table's reader would otherwise have to search for, by their titles."""

        def operators(level: Level) -> list[Missing]:
            return [Missing("op", each.name, _with_sole_opset(each)) for each in self.operators if each.level == level]

        lists = {
            "Operators that it declines": operators("none"),
            "Operators with only failures": operators("broken"),
            "Operators that it declines at some opsets": [
                Missing("op", each.name, f"{each.name} (at {_numbers_in_words(each.declined_opsets)})")
                for each in self.operators
                if each.level != "none" and each.declined_opsets
            ],
            "Operators out of scope": operators("outside"),
            "Operators not judged": operators("untested"),
            "Types that it declines": self._types_at("none"),
            "Types with only failures": self._types_at("broken"),
            "Types out of scope": self._types_at("outside"),
            "Types not judged": self._types_at("untested"),
        }
        return {title: names for title, names in lists.items() if names}

    def _types_at(self, level: Level) -> list[Missing]:
        """An operator that works in no type says nothing of any. A type that passes anywhere is not missing."""
        tallies, tried_in = defaultdict[str, Tally](Tally), defaultdict[str, list[str]](list)
        for operator in self.operators:
            for each in operator.types if operator.level not in ("none", "broken") else ():
                tallies[each.name].update(each.tally)
                tried_in[each.name].append(operator.name)

        def label(name: str) -> str:
            is_thin = level in ("none", "broken") and len(tried_in[name]) <= _FEW_OPERATORS
            return f"{name} (tried only in {' and '.join(tried_in[name])})" if is_thin else name

        names = (name for name in _in_order(tallies) if tallies[name].level == level)
        return [Missing("type", name, label(name)) for name in names if name not in self._sound_types]

    @cached_property
    def _sound_types(self) -> set[str]:
        return {name for each in self.run.results.values() if each.is_sound for name in (each.dtype, each.type)}

    @cached_property
    def skips(self) -> list[str]:
        """Why single nodes in scope were not run, the commonest reason first."""
        results = self.run.results.values()
        reasons = Counter(one_line(each.message) for each in results if each.op and _status(each) == "skipped")
        return [f"{plural(count, 'case')}: {reason}".removesuffix(": ") for reason, count in reasons.most_common()]


def support_of(run: Run) -> Support:
    nodes = [result for result in run.results.values() if result.op]
    by_operator = _grouped(nodes, lambda result: str(result.op), 80)
    declared_limit = run.start.supports.get("max_opset")
    operators = [_operator(name, by_operator[name], declared_limit) for name in sorted(by_operator)]
    return Support(run, operators, Score.of(nodes))


def _operator(name: str, results: list[Result], declared_limit: int | None) -> OperatorSupport:
    attempts = {result.id: _attempts(result, declared_limit) for result in results}
    by_opset: dict[int, Tally] = defaultdict(Tally)
    has_opsets = "." not in name and name not in ML_OPERATORS  # a result has only the default domain's
    for opset, status in (attempt for each in attempts.values() for attempt in each):
        if opset and has_opsets:
            by_opset[opset][status] += 1
    declined = _declined(by_opset)

    def status_for_its_type(result: Result) -> str | None:
        if result.is_failing:
            return _status(result)
        status = next((status for opset, status in attempts[result.id] if opset not in declined), None)
        if result.is_sound_lowered and status != "unsupported":
            return _LOWERED if status == "pass" else None
        return status

    types, set_aside = [], []
    by_type = _grouped(results, lambda result: result.type or "?", 24)
    for type_name in _in_order(by_type):
        members = by_type[type_name]
        statuses = list(map(status_for_its_type, members))
        tally = Tally(filter(None, statuses))
        if tally.level in ("outside", "untested"):  # then those refusals are all that is known
            tally = Tally(map(_status, members))
        else:
            set_aside += [result for result, status in zip(members, statuses) if status is None]
        types.append(TypeSupport(type_name, tally))
    return OperatorSupport(name, Tally(map(_status, results)), by_opset, types, set_aside)


def _declined(by_opset: dict[int, Tally]) -> list[int]:
    return sorted(opset for opset, tally in by_opset.items() if tally.is_mostly_declined and not tally.passing)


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


def _grouped(results: list[Result], name_of: Callable[[Result], str], limit: int) -> dict[str, list[Result]]:
    groups, shortened = defaultdict(list), cache(partial(one_line, limit=limit))
    for result in results:
        groups[shortened(name_of(result))].append(result)
    return groups


def _in_order(types: Iterable[str]) -> list[str]:
    return sorted(types, key=lambda name: (_TYPE_ORDER.get(name, len(_TYPE_ORDER)), name))


def _with_sole_opset(operator: OperatorSupport) -> str:
    """onnx's own cases have only an operator's latest version, and the backend may well have an earlier one."""
    was_judged = operator.level in ("none", "broken")
    tried = [opset for opset, tally in operator.by_opset.items() if tally.level in ("none", "broken")]
    return f"{operator.name} (tried only at opset {tried[0]})" if len(tried) == 1 and was_judged else operator.name


def _numbers_in_words(numbers: list[int]) -> str:
    """A range has no number in it that was not tried."""

    def parts() -> Iterator[str]:
        for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
            run = [str(number) for _, number in pairs]
            yield from [f"{run[0]}\u2013{run[-1]}"] if len(run) > 2 else run

    return ", ".join(parts())
