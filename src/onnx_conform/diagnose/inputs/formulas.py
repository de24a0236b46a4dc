"""Sizes that follow from others, as in an axis named `past_sequence_length + 1` or `s53 + 2*s11`."""

import ast
import math
import operator
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

Size = int | str  # fixed, or the name of an open one
_OPERATORS: dict[type[ast.operator], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: Fraction,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
# As SymPy prints them, for PyTorch's exporter and for onnxruntime's symbolic shape inference.
_FUNCTIONS: dict[str, Callable[..., Any]] = {"floor": math.floor, "ceiling": math.ceil, "min": min, "max": max}
_ARITHMETIC = re.compile(r"[+*(]|//| - ")  # and not a name such as `batch-size` or `conv/height`
_LONGEST_TEXT, _LARGEST = 200, 1 << 40


class Formula(NamedTuple):
    text: str
    names: tuple[str, ...]
    compute: Callable[[Mapping[str, int]], int]

    def solved_for(self, name: str, result: int, sizes: Mapping[str, int], least: int) -> int | None:
        """The size that gives the result, where the formula grows with it."""

        def at(size: int) -> int:
            return self.compute({**sizes, name: size})

        size = bisect_left(range(_LARGEST), result, least, key=at)
        return size if at(size) == result else None


def value_of(size: Size, sizes: Mapping[str, int]) -> int:
    return sizes[size] if isinstance(size, str) else size


def sum_of(*terms: Size) -> Formula:
    names = tuple(term for term in terms if isinstance(term, str))
    return Formula(" + ".join(map(str, terms)), names, lambda sizes: sum(value_of(term, sizes) for term in terms))


def formula_in(name: str) -> Formula | None:
    """The formula that an axis's name spells, or None for a plain name."""
    if len(name) > _LONGEST_TEXT or not _ARITHMETIC.search(name):
        return None
    try:
        tree = ast.parse(name.strip(), mode="eval").body
        _evaluated(tree, lambda _: 1 << 10)
    except (SyntaxError, ValueError, KeyError, TypeError, ZeroDivisionError):
        terms = [term.strip() for term in name.split("+")]
        return sum_of(*(int(x) if x.isdecimal() else x for x in terms)) if len(terms) > 1 and all(terms) else None
    called = [each.func for each in ast.walk(tree) if isinstance(each, ast.Call)]
    names = dict.fromkeys(each.id for each in ast.walk(tree) if isinstance(each, ast.Name) and each not in called)

    def compute(sizes: Mapping[str, int]) -> int:
        try:
            return math.floor(_evaluated(tree, sizes.__getitem__))
        except ZeroDivisionError:
            return 0

    return Formula(name, tuple(names), compute)


def _evaluated(tree: ast.expr, size_of: Callable[[str], int]) -> Any:
    match tree:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            return size_of(name)
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluated(operand, size_of)
        case ast.BinOp(left, sign, right):
            return _OPERATORS[type(sign)](_evaluated(left, size_of), _evaluated(right, size_of))
        case ast.Call(ast.Name(function), arguments):
            return _FUNCTIONS[function.lower()](*(_evaluated(each, size_of) for each in arguments))
    raise ValueError("not arithmetic")
