"""The classes of an Einsum equation."""

from dataclasses import dataclass

ELLIPSIS = "..."


@dataclass(frozen=True)
class Equation:
    text: str

    @property
    def terms(self) -> list[str]:
        return self.text.replace(" ", "").partition("->")[0].split(",")

    @property
    def is_implicit(self) -> bool:
        return "->" not in self.text

    @property
    def letters(self) -> list[str]:
        """Of all the operands, in order."""
        return [symbol for term in self.terms for symbol in term if symbol.isalpha()]

    @property
    def output(self) -> str:
        if not self.is_implicit:
            return self.text.replace(" ", "").partition("->")[2]
        return ELLIPSIS + "".join(sorted(letter for letter in self.letters if self.letters.count(letter) == 1))

    @property
    def sums_within_an_operand(self) -> bool:
        return any(self._operands_with(letter) == 1 for letter in self.letters if letter not in self.output)

    @property
    def contracts(self) -> bool:
        return any(self._operands_with(letter) > 1 for letter in self.letters if letter not in self.output)

    @property
    def has_batch_letter(self) -> bool:
        return any(self._operands_with(letter) > 1 for letter in self.output if letter.isalpha())

    @property
    def transposes(self) -> bool:
        kept = [letter for letter in self.output if letter.isalpha()]
        return kept != sorted(kept, key=self.letters.index)

    @property
    def has_diagonal(self) -> bool:
        return any(term.count(letter) > 1 for term in self.terms for letter in term if letter.isalpha())

    @property
    def ellipsis(self) -> str:
        """Its place in the first operand that has one."""
        term = next((term for term in self.terms if ELLIPSIS in term), None)
        if term is None:
            return "absent"
        return "first" if term.startswith(ELLIPSIS) else "last" if term.endswith(ELLIPSIS) else "inner"

    def hidden_shapes(self, shapes: list[tuple[int, ...]]) -> set[tuple[int, ...]]:
        """What the operands' ellipses stand for."""
        parts = [(term.split(ELLIPSIS), shape) for term, shape in zip(self.terms, shapes) if ELLIPSIS in term]
        return {shape[len(before) : len(shape) - len(after)] for (before, after), shape in parts}

    def _operands_with(self, letter: str) -> int:
        return sum(letter in term for term in self.terms)
