"""Draw a node of an operator that has no drawing of its own, by varying one of its declared cases."""

import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from random import Random as Rng

import numpy as np

from onnx_conform.bounds.val import Item, Val
from onnx_conform.operators.building import draw
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import MOST_ELEMENTS, DoesNotFit, reading
from onnx_conform.operators.inputs import Input, Random, uniform
from onnx_conform.operators.plugins.declaring import PluginOperator
from onnx_conform.support.caching import cached_property
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Shape, Tensor, Value, leaves

_TRIED = 6  # cases, for one that can read the neighbour
_SIZES = (1, 2, 2, 3, 3, 4, 5, 7, 8)


@dataclass
class _Template:
    draft: Draft
    dtype: DType

    @cached_property
    def forms(self) -> list[tuple[DType, Shape] | None] | None:
        """The type and shape of each operand that is a plain tensor. None if the case is too large."""
        given, random = self.draft.data_sets[0], Random(0)
        values: list[Value] = [draw(each, random, self.dtype) for each in given]
        if any(x.data.size > MOST_ELEMENTS for x in leaves(values)):
            return None
        is_plain = [each and not each.is_optional for each in given]
        return [(x.dtype, x.shape) if plain and isinstance(x, Tensor) else None for x, plain in zip(values, is_plain)]

    @cached_property
    def is_empty(self) -> bool:
        return any(form and 0 in form[1] for form in self.forms or ())

    def places_for(self, x: Item, dtype: DType) -> list[int]:
        if self.is_empty or (isinstance(x, Val) and not x.size):
            return []
        operands = list(enumerate(zip(self.draft.data_sets[0], self.forms or ())))
        if not isinstance(x, Val):
            return [at for at, (given, _) in operands if given and given.items is not None and not given.is_optional]
        return [
            at
            for at, (given, form) in operands
            if given and form and (form[0], len(form[1])) == (dtype, x.ndim) and not (at and given.dtype)
        ]


@lru_cache(maxsize=1024)
def _templates(target: Target) -> list[_Template]:
    assert target.operator
    drafts = target.operator.cases(target)
    return [_Template(draft, target.dtype) for draft in drafts if not (draft.special or draft.silent)]


@lru_cache(maxsize=64)
def _ordinary_templates(target: Target) -> list[_Template]:
    templates = _templates(target)
    return [each for each in templates if each.draft.attributes.keys() == templates[0].draft.attributes.keys()]


def varied(target: Target, rng: Rng, neighbour: tuple[str, Item] | None, is_ordinary: bool = False) -> Draft:
    """One of the operator's cases with other sizes, an attribute of another case, and other operands constant.

    An ordinary one sets the same attributes as the operator's first case.

    An empty tensor hides from the oracle that sizes do not fit, so a case that has one is left as it is.
    """
    templates = _ordinary_templates(target) if is_ordinary else _templates(target)
    for template in rng.sample(templates, min(_TRIED, len(templates))):
        places = template.places_for(neighbour[1], target.dtype) if neighbour else [0]
        if template.forms is None or not places:
            continue
        draft, place = copy.copy(template.draft), rng.choice([places[0], *places])
        if template.is_empty:
            return draft
        old = form[1] if template.forms and (form := template.forms[place]) else ()
        new = neighbour[1].shape if neighbour and isinstance(neighbour[1], Val) else _with_another_size(old, rng)
        operands = _operands(template, rng, old, new)
        if isinstance(target.operator, PluginOperator) and rng.random() < 0.7:
            operands = [given and _with_other_floats(given) for given in operands]
        if neighbour:
            operands[place] = reading(neighbour[0])
        draft.data_sets = [tuple(operands)]
        if all(new) and rng.random() < 0.35:
            draft.attributes = _crossed(draft.attributes, rng.choice(templates).draft.attributes, rng)
        return draft
    raise DoesNotFit


def _with_another_size(shape: Shape, rng: Rng) -> Shape:
    if not shape or rng.random() < 0.4:
        return shape
    changed = rng.choice(shape)
    may_be_empty = changed == shape[0] and shape.count(changed) == 1
    size = 0 if may_be_empty and rng.random() < 0.15 else rng.choice(_SIZES)
    return tuple(size if each == changed else each for each in shape)


def _crossed(own: dict[str, object], other: dict[str, object], rng: Rng) -> dict[str, object]:
    names = sorted(name for name in own.keys() | other.keys() if repr(own.get(name)) != repr(other.get(name)))
    crossed = own | {name: other.get(name) for name in rng.sample(names, min(len(names), 1))}
    return {name: value for name, value in crossed.items() if value is not None}


def _operands(template: _Template, rng: Rng, old: Shape, new: Shape) -> list[Input | None]:
    operands: list[Input | None] = []
    for given, form in zip(template.draft.data_sets[0], template.forms or ()):
        is_list_of_sizes = form and form[0] is dtypes.I64 and len(form[1]) < 2 and given and given.dtype
        if given and form and not is_list_of_sizes:
            given = _resized(given, new if form[1] == old else _carried_over(form[1], old, new))
            given = given.constant(not given.is_constant) if rng.random() < 0.2 else given
        operands.append(given)
    return operands


def _carried_over(shape: Shape, old: Shape, new: Shape) -> Shape:
    """Sizes that were equal stay so, which keeps most nodes valid."""
    by_size = dict(zip(old, new))
    from_the_back = zip(reversed(range(len(shape))), old[::-1], new[::-1])
    aligned = {at: after for at, before, after in from_the_back if shape[at] == before}
    return tuple(size if size == 1 else aligned.get(at, by_size.get(size, size)) for at, size in enumerate(shape))


def _with_other_floats(given: Input) -> Input:
    """Draw other floats in the same range. A plugin's examples have fixed values, where our cases draw theirs."""

    def drawn(random: Random, dtype: DType) -> Tensor | None:
        x = given.tensor(random, dtype)
        if x is None or x.dtype not in dtypes.FLOATS or not (x.data.size and np.isfinite(x.numbers()).all()):
            return x
        return uniform(x.numbers().min(), x.numbers().max(), *x.shape).tensor(random, x.dtype)

    return replace(given, draw=drawn)


def _resized(given: Input, shape: Shape) -> Input:
    def drawn(random: Random, dtype: DType) -> Tensor | None:
        x = given.tensor(random, dtype)
        if x is None or x.shape == shape:
            return x
        grows = any(new > old for new, old in zip(shape, x.shape))
        if x.dtype.is_float and grows:  # repeated rows would hide a wrong index
            return Tensor(x.dtype, random.choice(x.data.ravel(), shape))
        return Tensor(x.dtype, x.data[np.ix_(*(np.arange(size) % had for size, had in zip(shape, x.shape)))])

    return replace(given, draw=drawn)
