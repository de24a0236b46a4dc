"""The sizes that the spec ties together, where onnx's checker does not look and numpy would broadcast or cut.

Without these rules the oracle would answer for an invalid node, and a backend could be accused over it.

An operator's `input_shapes` has one form for each input, such as "N C *D". A letter is one size, `_` is any size, `*X`
is the remaining sizes, and `|` separates choices by rank. Its `shape_rule` says what forms cannot. An oracle makes
any further check with `require` and the functions after it.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from onnx_conform.bounds.val import Item, Val
from onnx_conform.operators.node import Node
from onnx_conform.values.tensors import Shape

Shapes = dict[int, Shape]  # by the input's position
Required = Iterator[tuple[int, Shape]]  # an input's position, and the shape that it must have
ShapeRule = Callable[[Node, Shapes], Required]
InputShapes = tuple[str, ...] | Callable[[Node, int], tuple[str, ...]]  # a function also gets the number of inputs


class WrongShape(ValueError):
    """An input lacks the shape that a rule requires. At another rank, the sizes that a rule gives mean nothing."""

    def __init__(self, position: int, shape: Shape, needed: Shape) -> None:
        needs = str(list(needed)) if len(needed) == len(shape) else f"rank {len(needed)}"
        super().__init__(f"input {position} has the shape {list(shape)}, but needs {needs}")
        self.position, self.needed = position, needed if len(needed) == len(shape) else ()


def require_fit(node: Node, inputs: list[Item], input_shapes: InputShapes, rule: ShapeRule | None) -> None:
    if input_shapes or rule:
        shapes = {at: x.shape for at, x in enumerate(inputs) if isinstance(x, Val)}
        require_shapes(node, shapes, input_shapes(node, len(inputs)) if callable(input_shapes) else input_shapes, rule)


def require_shapes(node: Node, shapes: Shapes, forms: tuple[str, ...], rule: ShapeRule | None) -> None:
    seen: dict[str, tuple[Any, int]] = {}  # by name, a size and the input that first has it
    for at, shape in shapes.items():
        for name, size in _named_sizes(forms[at] if at < len(forms) else "", shape):
            wanted, other = seen.setdefault(name, (size, at))
            if name.isdigit() and size != int(name):
                raise ValueError(f"input {at} has the shape {list(shape)}, but needs {name} in place of the {size}")
            if size != wanted:
                theirs = f"input {other}'s {list(shapes[other])}"
                raise ValueError(f"input {at} has the shape {list(shape)}, which does not fit {theirs}")
    try:
        for at, wanted in rule(node, shapes) if rule else ():
            if shapes.get(at, wanted) != wanted:
                raise WrongShape(at, shapes[at], wanted)
    except IndexError:
        listed = ", ".join(str(list(shape)) for shape in shapes.values())
        raise ValueError(f"an input has too few axes: their shapes are {listed}") from None


@lru_cache(maxsize=1024)
def _named_sizes(form: str, shape: Shape) -> list[tuple[str, Any]]:
    """Name the sizes by the first choice that has the shape's rank. A wrong rank is left to the checker."""
    for names in map(str.split, form.split("|")):
        takes_the_rest, fixed = "*" in "".join(names), len(names) - 1
        if len(shape) >= fixed if takes_the_rest else len(shape) == len(names):
            sizes = (*shape[:fixed], shape[fixed:]) if takes_the_rest else shape
            return [(name, size) for name, size in zip(names, sizes) if "_" not in name]
    return []


def require(holds: Any, problem: str) -> None:
    if not np.all(holds):
        raise ValueError(problem)


def require_rank(name: str, x: Val | None, *ranks: int) -> None:
    if x is not None and x.ndim not in ranks:
        raise ValueError(f"its {name} has rank {x.ndim}, but needs {' or '.join(map(str, ranks))}")


def require_shape(name: str, x: Val | None, *shapes: Shape) -> None:
    if x is not None and x.shape not in shapes:
        wanted = " or ".join(str(list(shape)) for shape in dict.fromkeys(shapes))
        raise ValueError(f"its {name} has the shape {list(x.shape)}, but needs {wanted}")


def require_together(names: str, first: Val | None, second: Val | None) -> None:
    require((first is None) == (second is None), f"it needs both {names}, or neither")
