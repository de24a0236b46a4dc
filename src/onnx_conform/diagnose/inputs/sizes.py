"""The sizes that a model's inputs leave open: their names, their usual values, and those that follow from others."""

from collections.abc import Mapping

from onnx_conform.diagnose.inputs.decoding import ROOM, Decoding
from onnx_conform.diagnose.inputs.formulas import Formula, Size, formula_in, value_of
from onnx_conform.diagnose.inputs.signature import Parameter

_LENGTH, _PAST, _ROOM, _IMAGE, _COLOURS, _SAMPLES = 16, 4, 12, 224, 3, 16_000
_EXAMPLES = 64  # for a model of ai.onnx.ml, where each takes one path through a tree
_SOUND = ("audio", "wav", "input_values")


class OpenSizes:
    def __init__(self, signature: list[Parameter], decoding: Decoding | None, is_fitted: bool) -> None:
        self._decoding, self._is_fitted = decoding, is_fitted
        self._equations = _equations(signature, decoding)
        self.usual: dict[str, int] = {}
        self.understood: set[str] = set()  # those whose meaning we know, unlike a `s53` or a `head_dim`
        formulas = dict(self._equations)
        for parameter in signature:
            shape: list[int] = []
            for size in parameter.axes:
                if isinstance(size, str):
                    self._add(size, self._by_place(parameter, shape))
                    for term in formulas[size].names if size in formulas and formula_in(size) else ():
                        self._add(term, _LENGTH)
                shape.append(value_of(size, self.usual))
        for term in (term for _, formula in self._equations for term in formula.names):
            self._add(term, _LENGTH)

    @property
    def names(self) -> list[str]:
        """The names of the sizes that a user is told of."""
        return [name for name in self.usual if name != ROOM and not formula_in(name)]

    def roots(self, name: str) -> list[str]:
        """The size itself, or those from which it follows."""
        return next((list(formula.names) for size, formula in self._equations if size == name), [name])

    def least(self, name: str) -> int:
        return 0 if name == ROOM or (self._decoding and name == self._decoding.past) else 1

    def settled(self, chosen: Mapping[str, int]) -> dict[str, int]:
        """Every size, given some. Raises a ValueError if they cannot all hold."""
        sizes, known, pending = self.usual | dict(chosen), set(chosen), list(self._equations)
        while pending:
            binding = [each for each in pending if isinstance(each[0], int) or each[0] in known]
            size, formula = equation = min(binding, key=lambda each: len(each[1].names), default=pending[0])
            pending.remove(equation)
            if not binding:
                sizes[str(size)] = formula.compute(sizes)
            elif not self._solve(formula, value_of(size, sizes), sizes, known) and chosen.keys() & {
                size,
                *formula.names,
            }:
                raise ValueError(_why_not(size, formula, sizes))
            known.update(formula.names)
        if negative := [name for name, size in sizes.items() if size < 0]:
            raise ValueError(f"{negative[0]} would be {sizes[negative[0]]}")
        return sizes

    def _solve(self, formula: Formula, result: int, sizes: dict[str, int], known: set[str]) -> bool:
        """Change the sizes that are not known yet, first those that may be 0."""
        for name in sorted((name for name in formula.names if name not in known), key=self.least):
            if formula.compute(sizes) != result:
                solved = formula.solved_for(name, result, sizes, self.least(name))
                sizes[name] = self.least(name) if solved is None else solved
        return formula.compute(sizes) == result

    def _add(self, name: str, by_place: int) -> None:
        if name not in self.usual:
            meant = self._by_meaning(name)
            self.usual[name] = by_place if meant is None else meant
            self.understood.update([] if meant is None else [name])

    def _by_meaning(self, name: str) -> int | None:
        if step := self._decoding:
            spanned = any(mask.axes[-1] in step.caches for mask in step.masks)
            new = 1 if step.is_one_token_by_name else _LENGTH
            meant = {step.batch: 1, step.new: new, step.past: _PAST, ROOM: 0 if spanned else _ROOM}
            if name in meant:
                return meant[name]
        if "[" in name:  # we made it up, for an axis that has none
            return None
        by_word = {"batch": _EXAMPLES if self._is_fitted else 1, "past": _PAST, "sample": _SAMPLES}
        return next((size for word, size in by_word.items() if word in name.lower()), None)

    def _by_place(self, parameter: Parameter, before: list[int]) -> int:
        rank, size = len(parameter.axes), str(parameter.axes[len(before)]).lower()
        if rank == len(before) + 1 <= 2 and parameter.dtype.is_float and parameter.is_named("|".join(_SOUND)):
            return _SAMPLES
        if "seq" in size and "[" not in size:
            return _LENGTH
        if not before:
            return _EXAMPLES if self._is_fitted else 1 if rank > 1 or parameter.dtype.is_integer else _LENGTH
        if rank == 4 and len(before) == 1:
            return _COLOURS
        return _IMAGE if rank == 4 and before[1] <= _COLOURS + 1 and parameter.role is None else _LENGTH


def _equations(signature: list[Parameter], decoding: Decoding | None) -> list[tuple[Size, Formula]]:
    """A size and what it equals. A formula in an axis's name goes before what we take the axis for."""
    named = {size: formula for each in signature for size in each.open_axes if (formula := formula_in(size))}
    if decoding and decoding.is_one_token_by_name:
        del named[f"{decoding.past} + 1"]
    meant = {size: formula for size, formula in (decoding.equations() if decoding else ()) if size not in named}
    return [*meant.items(), *named.items()]


def _why_not(size: Size, formula: Formula, sizes: Mapping[str, int]) -> str:
    wanted, result = value_of(size, sizes), formula.compute(sizes)
    if ROOM in formula.names:
        return f"the cache has {wanted} rows, too few for {formula.text.removeprefix(f'{ROOM} + ')} = {result}"
    subject = f"{size} is {wanted}" if isinstance(size, str) else f"an input has an axis of {wanted}"
    terms = ", ".join(f"{name} = {sizes[name]}" for name in formula.names)
    if size == formula.text:
        return f"{size} cannot be {wanted}" + (f" with {terms}" if terms else "")
    return f"{subject}, but must be {formula.text}, which is {result}" + (f" with {terms}" if terms else "")
