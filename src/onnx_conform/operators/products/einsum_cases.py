"""Einsum equations that combine its classes."""

from collections.abc import Iterator
from itertools import product
from types import SimpleNamespace
from typing import Any

from onnx_conform.operators.covering import covering
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.inputs import small
from onnx_conform.operators.products.equations import ELLIPSIS

_BATCH, _SUMMED, _CONTRACTED = "n", "s", "k"
_HIDDEN = (2, 3)  # what an ellipsis stands for


def _kept_letters(s: Any) -> list[str]:
    """Two for the first operand and one for each other. A reader that folds case sorts the capital last."""
    letters = ["Z" if s.upper_case else "a", *"bcd"][: s.inputs + 1]
    return [*letters[1:], letters[0]] if s.implicit and s.transposed else letters


def _terms(s: Any, kept: list[str]) -> list[list[str]]:
    batch, contracted = [_BATCH] * s.batched, [_CONTRACTED] * s.contracted
    terms = [[*batch, kept[0], *[_SUMMED] * s.summed, kept[1], *contracted]]
    terms += [[*contracted, *batch, letter] for letter in kept[2:]]
    if s.diagonal:  # an implicit output would lose a kept letter that is repeated
        terms[0].append(kept[0] if not s.implicit else _SUMMED if s.summed else _CONTRACTED)
    for term in terms if s.ellipsis != "absent" else ():
        term.insert({"first": 0, "inner": 1, "last": len(term)}[s.ellipsis], ELLIPSIS)
    return terms


def _draft(s: Any) -> Draft:
    kept = _kept_letters(s)
    terms = _terms(s, kept)
    output = [*[_BATCH] * s.batched, *kept, *[ELLIPSIS] * (s.ellipsis != "absent")]
    if s.transposed or s.ellipsis == "first":
        output = output[::-1] if s.transposed else [output[-1], *output[:-1]]
    gap = " " * s.spaces
    sides = [f"{gap},".join(gap.join(term) for term in terms), *[gap.join(output)] * (not s.implicit)]
    lengths = {_BATCH: 2, _SUMMED: 3, _CONTRACTED: 2} | dict(zip(kept, (2, 3, 2, 2)))
    hidden = [(2, 1), *[(1, 1)] * (s.inputs - 2), (1, 3)] if s.broadcast else [_HIDDEN] * s.inputs
    shapes = [
        [length for symbol in term for length in (under if symbol == ELLIPSIS else [lengths[symbol]])]
        for term, under in zip(terms, hidden)
    ]
    return Draft(s.name, *(small(*shape) for shape in shapes), equation=f"{gap}->{gap}".join(sides))


def _one_operand_settings() -> Iterator[Any]:
    """Backends take a path of their own for one operand, so here every combination occurs, and not only each pair."""
    plain = dict.fromkeys(("contracted", "batched", "broadcast", "upper_case", "spaces"), False)
    names = ("summed", "transposed", "diagonal", "implicit")
    for ellipsis, *levels in product(("absent", "first", "inner", "last"), *[(False, True)] * len(names)):
        s = SimpleNamespace(inputs=1, ellipsis=ellipsis, **plain, **dict(zip(names, levels)))
        chosen = [name for name in names if getattr(s, name)]
        s.name = "_".join(["one_operand", *chosen, *[f"ellipsis_{ellipsis}"] * (ellipsis != "absent")])
        if len(chosen) + (ellipsis != "absent") > 1 and (not s.implicit or s.summed == s.diagonal):
            yield s


def combined_cases(t: Target) -> Iterator[Draft]:
    if settings := covering(t, version=12):
        yield from map(_draft, [*settings, *_one_operand_settings()])
