"""How many cases pass, of those that count."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from onnx_conform.results.records import LENIENCY_IN_WORDS, Leniency, Result


@dataclass
class Score:
    passing: int = 0
    in_scope: int = 0
    out_of_scope: int = 0
    thanks_to: Counter[Leniency] = field(default_factory=Counter)

    @classmethod
    def of(cls, results: Iterable[Result]) -> "Score":
        score = cls()
        for result in results:
            score.add(result)
        return score

    def add(self, result: Result) -> None:
        self.passing += result.status == "pass"
        self.in_scope += not result.out_of_scope
        self.out_of_scope += result.out_of_scope
        if result.thanks_to:
            self.thanks_to[result.thanks_to] += 1

    def in_words(self, has_scope: bool) -> str:
        apart = [
            f"{self.thanks_to[key]} only thanks to {words}"
            for key, words in LENIENCY_IN_WORDS.items()
            if key in self.thanks_to
        ]
        passes = f"pass ({', '.join(apart)})" if apart else "pass"
        if not has_scope:
            return f"{self.passing} of {self.in_scope} {passes}"
        return f"{self.passing} of {self.in_scope} in scope {passes}, {self.out_of_scope} outside it"
