"""How many cases pass, of those that count."""

from collections import Counter
from dataclasses import dataclass, field

from onnx_conform.results.records import LENIENCY_IN_WORDS, Leniency, Result


@dataclass
class Score:
    passing: int = 0
    in_scope: int = 0
    out_of_scope: int = 0
    thanks_to: Counter[Leniency] = field(default_factory=Counter)

    def add(self, result: Result) -> None:
        self.passing += result.status == "pass"
        self.in_scope += not result.out_of_scope
        self.out_of_scope += result.out_of_scope
        if result.thanks_to:
            self.thanks_to[result.thanks_to] += 1

    @property
    def leniency_in_words(self) -> str:
        granted = ((self.thanks_to[key], words) for key, words in LENIENCY_IN_WORDS.items())
        return ", ".join(f"{count} only thanks to {words}" for count, words in granted if count)

    def in_words(self, has_scope: bool) -> str:
        passes = f"pass ({self.leniency_in_words})" if self.thanks_to else "pass"
        if not has_scope:
            return f"{self.passing} of {self.in_scope} {passes}"
        return f"{self.passing} of {self.in_scope} in scope {passes}, {self.out_of_scope} outside it"
