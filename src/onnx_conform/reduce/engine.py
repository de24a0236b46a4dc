"""The one shrinking loop. It counts its work and never reads a clock, so its outcome is the same on every machine."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Failure = TypeVar("Failure")
Candidate = TypeVar("Candidate")
Form = TypeVar("Form", covariant=True)

PASS_BUDGET, BUDGET = 400, 1600  # an ordinary attempt costs 1


@dataclass(frozen=True)
class AnyTwo(Generic[Form]):
    """Candidates that stand for a whole class. The first that fails is taken, but only if another fails too."""

    forms: Iterable[Form]


# It gives versions of a failure that are smaller or simpler, the boldest first.
Pass = Callable[[Failure], Iterable[Candidate | AnyTwo[Candidate]]]


@dataclass
class Reducer(Generic[Failure, Candidate]):
    best: Failure
    attempt: Callable[[Failure, Candidate], tuple[Failure | None, int]]  # its failure, if any, and what that cost
    key: Callable[[Candidate], Hashable]  # candidates with one key are attempted once
    spent: Counter[str] = field(default_factory=Counter)  # by pass
    helped: list[str] = field(default_factory=list)  # the passes, once for each step
    _outcomes: dict[Hashable, Failure | None] = field(default_factory=dict)

    @property
    def attempts(self) -> int:
        return len(self._outcomes)

    def run(self, passes: Mapping[str, Pass[Failure, Candidate]], still_fails: Callable[[Failure], bool]) -> None:
        """Each pass goes on while it helps, and all go round until none does or the budget is spent."""
        stuck_at: dict[str, int] = {}
        while any(stuck_at.get(name) != len(self.helped) for name in passes):
            for name, candidates in passes.items():
                while stuck_at.get(name) != len(self.helped):
                    if not (self._has_budget(name) and self.step(name, candidates(self.best), still_fails)):
                        stuck_at[name] = len(self.helped)

    def step(
        self,
        name: str,
        candidates: Iterable[Candidate | AnyTwo[Candidate]],
        still_fails: Callable[[Failure], bool],
        is_budgeted: bool = True,
    ) -> bool:
        """Take the first candidate that still fails, and say whether there was one."""
        for each in candidates:
            forms, wanted = (each.forms, 2) if isinstance(each, AnyTwo) else ([each], 1)
            failing: dict[Hashable, Failure] = {}
            for candidate in forms:
                if is_budgeted and not self._has_budget(name):
                    return False
                if (key := self.key(candidate)) not in self._outcomes:
                    self._outcomes[key], cost = self.attempt(self.best, candidate)
                    self.spent[name] += cost * is_budgeted
                if (found := self._outcomes[key]) is not None and still_fails(found):
                    failing[key] = found
                if len(failing) == wanted:
                    key, self.best = next(iter(failing.items()))
                    self._outcomes[key] = None  # so that no pass can come back to it
                    self.helped.append(name)
                    return True
        return False

    def _has_budget(self, name: str) -> bool:
        return self.spent[name] < PASS_BUDGET and self.spent.total() < BUDGET
