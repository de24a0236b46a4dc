"""The sizes that the spec ties together, where onnx's checker does not look and numpy would broadcast or cut.

Without these rules the oracle would answer for an invalid node, and a backend could be accused over it.

An operator's `input_shapes` has one form for each input, such as "N C *D". A letter is one size, `_` is any size, `*X`
is the remaining sizes, and `|` separates choices by rank. Its `shape_rule` says what forms cannot.
"""

from collections.abc import Callable, Iterator
from typing import Any

from onnx_conform.bounds.val import Item, Val
from onnx_conform.operators.node import Node
from onnx_conform.values.tensors import Shape

Shapes = dict[int, Shape]  # by the input's position
Required = Iterator[tuple[int, Shape]]  # an input's position, and the shape that it must have
ShapeRule = Callable[[Node, Shapes], Required]
# From the attributes and the inputs' declared sizes, where known: an input's position, an axis, and its size.
ImpliedSizes = Callable[[dict[str, Any], dict[int, list[int | None]]], Iterator[tuple[int, int, int]]]
InputShapes = tuple[str, ...] | Callable[[Node, int], tuple[str, ...]]  # a function also gets the number of inputs


def require_fit(node: Node, inputs: list[Item], input_shapes: InputShapes, rule: ShapeRule | None) -> None:
    forms = input_shapes(node, len(inputs)) if callable(input_shapes) else input_shapes
    if not (forms or rule):
        return
    shapes = {at: x.shape for at, x in enumerate(inputs) if isinstance(x, Val)}
    sizes: dict[str, Any] = {}
    for at, shape in shapes.items():
        for name, size in _named_sizes(forms[at] if at < len(forms) else "", shape):
            if sizes.setdefault(name, int(name) if name.isdigit() else size) != size:
                raise ValueError(f"input {at} has the shape {list(shape)}, which does not fit the others")
    for at, wanted in rule(node, shapes) if rule else ():
        if shapes.get(at, wanted) != wanted:
            raise ValueError(f"input {at} has the shape {list(shapes[at])}, but needs {list(wanted)}")


def _named_sizes(form: str, shape: Shape) -> list[tuple[str, Any]]:
    """Name the sizes by the first choice that has the shape's rank. A wrong rank is left to the checker."""
    for names in map(str.split, form.split("|")):
        takes_the_rest, fixed = "*" in "".join(names), len(names) - 1
        if len(shape) >= fixed if takes_the_rest else len(shape) == len(names):
            sizes = (*shape[:fixed], shape[fixed:]) if takes_the_rest else shape
            return [(name, size) for name, size in zip(names, sizes) if "_" not in name]
    return []
