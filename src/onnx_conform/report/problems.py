"""Group failures by cause: the config's reason where it gives one, and otherwise what they have in common."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from onnx_conform.results.records import GRAVEST_FIRST, Result
from onnx_conform.results.signature import Level, signature
from onnx_conform.support.text import one_line, plural

_NAMED_OPERATORS, _NAMED_TYPES = 3, 4


@dataclass
class Problem:
    cause: tuple[str, ...]  # what its results share; the same from night to night
    results: list[Result]  # the gravest first, and of those the smallest

    @property
    def smallest(self) -> Result:
        return self.results[0]

    @property
    def reason(self) -> str:
        """The config's, if it expects these failures."""
        return _reason_for(self.smallest)

    @property
    def key(self) -> str:
        """For links. It does not say whether the problem is a regression, which it is for one night only."""
        return _digest(self.reason) if self.reason else symptom_key(self.smallest)

    @property
    def statuses(self) -> list[str]:
        return list(dict.fromkeys(result.status for result in self.results))

    @property
    def subject(self) -> str:
        operators = [name for name, _ in Counter(sorted(map(operator_of, self.results))).most_common()]
        types = sorted({result.type for result in self.results} - {""})
        named = ", ".join(operators[:_NAMED_OPERATORS])
        named += f" and {len(others)} more" if (others := operators[_NAMED_OPERATORS:]) else ""
        in_types = ", ".join(types) if len(types) <= _NAMED_TYPES else f"{len(types)} types"
        return one_line(f"{named} ({in_types})" if types else named, 160)


def operator_of(result: Result) -> str:
    """What a case is about: its one operator, its extended family, or all that its graph uses."""
    return result.op or result.family or "+".join(result.ops[:4]) + ("+..." if len(result.ops) > 4 else "") or "?"


def symptom_key(result: Result) -> str:
    """It stays when a config comes to expect the failure. Blame is left out, as that needs further attempts."""
    return _digest(operator_of(result), result.status, result.at_stage, result.cause)


@lru_cache(maxsize=4096)
def _digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:10]


def amount_of(found: list[Problem]) -> str:
    results = [result for problem in found for result in problem.results]
    failing = sum(result.is_failing for result in results)
    split = f" ({failing} failing, {len(results) - failing} declined)" if 0 < failing < len(results) else ""
    declined = " declined" if results and not failing else ""
    return f"{plural(len(found), 'problem')}, {plural(len(results), 'case')}{split}{declined}"


def problems(results: Iterable[Result]) -> list[Problem]:
    """The gravest first, and of those the most frequent."""
    alike: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in results:
        if result.is_failure:
            alike[_cause(result)].append(result)
    found = [
        Problem(cause, sorted(members, key=lambda result: (_gravity(result), result.size, result.id)))
        for cause, members in alike.items()
    ]
    return sorted(found, key=lambda problem: (_gravity(problem.smallest), -len(problem.results), problem.cause))


def _cause(result: Result) -> tuple[str, ...]:
    if reason := _reason_for(result):
        return (reason,)
    return operator_of(result), repr(signature(result, Level.DETAILS))


def _reason_for(result: Result) -> str:
    """That of an entry which does not accept the outcome explains another failure."""
    is_explained = not result.unexpected and (not result.expected or result.status in result.expected)
    return result.reason if is_explained else ""


def _gravity(result: Result) -> int:
    return GRAVEST_FIRST.index(result.status)
