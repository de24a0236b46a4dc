"""The words in which an operator's `factors` say what can vary in a node, and what the spec forbids.

Whatever they leave out is derived from the schema, in `pairwise.py`.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from onnx_conform.operators.sample import Sample
from onnx_conform.support.caching import cached_property
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType

HIGHEST_RANK = 5  # that of a batch of volumes
SIGNS = ("absent", "not_negative", "negative")
Level: TypeAlias = str | int
Read: TypeAlias = Callable[[Sample], Any]


@dataclass(frozen=True)
class Condition:
    """A test of the factors that its parameters name."""

    test: Callable[..., Any]
    named: tuple[str, ...] = ()  # the factors, where the test is written for any

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.named or tuple(inspect.signature(self.test).parameters)

    def holds(self, setting: Mapping[str, Any]) -> bool:
        return bool(self.test(*[setting[name] for name in self.names]))


@dataclass(frozen=True)
class Factor:
    """A node that `read` puts at none of the levels, as one above the highest rank, has no pair with this factor.

    levels: the simplest comes first.
    covers: the attributes, inputs and outputs that it stands for, besides the one of its own name.
    """

    name: str
    levels: tuple[Level, ...]
    read: Read
    covers: tuple[str, ...] = ()
    acts: Condition | None = None

    def only_acts_if(self, test: Callable[..., Any]) -> "Factor":
        """Elsewhere the spec ignores it, so a case there shows only its pairs with the factors that the test names."""
        return replace(self, acts=Condition(test))


@dataclass(frozen=True)
class Prohibition:
    reason: str
    forbids: Condition


@dataclass(frozen=True)
class Unpaired:
    """Attributes that are the node's data, like weights, and have no classes of values."""

    reason: str
    covers: tuple[str, ...]


Part: TypeAlias = "Factor | Prohibition | Unpaired | Sequence[Part]"


def forbid(reason: str, test: Callable[..., Any], *names: str) -> Prohibition:
    return Prohibition(reason, Condition(test, names))


def unpaired(reason: str, *names: str) -> Unpaired:
    return Unpaired(reason, names)


def whether(name: str, read: Read, *covers: str) -> Factor:
    return Factor(name, (False, True), lambda sample: bool(read(sample)), covers)


def flag(name: str) -> Factor:
    return classes(name, (0, 1), lambda value: int(bool(value)))


def flags(*names: str) -> list[Factor]:
    return list(map(flag, names))


def one_of(name: str, *values: Level) -> Factor:
    return Factor(name, values, lambda sample: sample.value(name))


def classes(name: str, levels: Iterable[Level], classify: Callable[[Any], Any]) -> Factor:
    """The classes of an attribute's or an input's values. `classify` gets None for one that is left out."""
    return Factor(name, tuple(levels), lambda sample: classify(sample.value(name)))


def sign_of(number: int | list[int] | None) -> str:
    """One of `SIGNS`, for an index that may count from the end. Some models give it as a vector of one."""
    return "absent" if number is None else "negative" if np.any(np.less(number, 0)) else "not_negative"


def presence(name: str) -> Factor:
    return whether(name, lambda sample: sample.has(name))


def together(reason: str, first: str, second: str) -> Prohibition:
    return forbid(reason, lambda a, b: a != b, first, second)


def ranks(low: int = 0, high: int = HIGHEST_RANK, of: str | int = 0, name: str = "rank") -> Factor:
    return Factor(name, tuple(range(low, high + 1)), lambda sample: sample.rank(of))


def result_ranks(low: int = 0) -> Factor:
    """The result's rank. It replaces the first input's where a kernel loops over the result."""
    return Factor("rank", tuple(range(low, HIGHEST_RANK + 1)), lambda sample: sample.result_rank)


def count_of(name: str, count: Callable[[Sample], int], *covers: str, low: int = 1) -> Factor:
    """The last level, 3, stands for any more too."""
    return Factor(name, tuple(range(low, 4)), lambda sample: min(count(sample), 3), covers)


def axis_place(name: str = "axis", spare: int = 0, may_be_absent: bool = False, lowest: int = 0) -> list[Part]:
    """An axis's place, and in `<name>_negative` whether it counts from the end. `axis_at` gives a value back.

    spare: how many more places there are than the rank, as for a new axis.
    lowest: the first place that is allowed.
    """

    def place(sample: Sample) -> str | None:
        numbers, rank = sample.numbers(name), sample.rank()
        if not numbers or rank is None:
            return None if numbers else "absent"
        at = numbers[0] % max(rank + max(spare, 0), 1)
        return "first" if at == lowest else "last" if at == rank + spare - 1 else "inner"

    needed, negative = {"absent": -HIGHEST_RANK, "first": 1, "last": 2, "inner": 3}, f"{name}_negative"
    return [
        Factor(name, ("absent", "first", "inner", "last")[not may_be_absent :], place),
        whether(negative, lambda sample: any(number < 0 for number in sample.numbers(name))),
        forbid("the rank has no such axis", lambda at, rank: rank + spare - lowest < needed[at], name, "rank"),
        forbid("an absent axis has no sign", lambda at, is_negative: at == "absent" and is_negative, name, negative),
    ]


ALONG_AN_AXIS: list[Part] = [ranks(1), axis_place()]


def axis_list(name: str = "axes", without: Sequence[str] = ("absent",), of_result: bool = False) -> list[Part]:
    """How many axes a list names, and `<name>_negative` and `<name>_unsorted`. `axes_at` gives a value back.

    without: the ways to name none, of "absent" and "empty".
    """

    def amount(sample: Sample) -> str:
        count = len(sample.numbers(name))
        return ("empty" if sample.has(name) else "absent") if not count else "one" if count == 1 else "several"

    def is_unsorted(sample: Sample) -> bool:
        places = [
            number % ((sample.result_rank if of_result else sample.rank()) or 1) for number in sample.numbers(name)
        ]
        return places != sorted(places)

    least, negative, unsorted = {"one": 1, "several": 2}, f"{name}_negative", f"{name}_unsorted"
    return [
        Factor(name, (*without, "one", "several"), amount),
        whether(negative, lambda sample: any(number < 0 for number in sample.numbers(name))),
        whether(unsorted, is_unsorted),
        forbid("the rank has fewer axes", lambda count, rank: rank < least.get(count, 0), name, "rank"),
        forbid("it takes an axis to have a sign", lambda count, sign: sign and count not in least, name, negative),
        forbid("it takes two axes to have an order", lambda count, order: order and count != "several", name, unsorted),
    ]


def broadcasting(*names: str) -> list[Part]:
    """Whether each input, in order, has another shape than the result. The last name stands for later ones too."""

    def is_stretched(at: int) -> Read:
        def read(sample: Sample) -> bool:
            positions = [other for other in sample.inputs if min(other, len(names) - 1) == at]
            return sample.result is not None and any(sample.shape(other) != sample.result.shape for other in positions)

        return read

    return [
        result_ranks(),
        [whether(name, is_stretched(at)) for at, name in enumerate(names)],
        forbid("a scalar result has only scalar inputs", lambda rank, *each: rank == 0 and any(each), "rank", *names),
        forbid("some input has a vector's length", lambda rank, *each: rank == 1 and all(each), "rank", *names),
    ]


def kind_of(dtype: DType | None) -> str | None:
    if dtype is None:
        return None
    if dtype.is_integer:
        return "integer" if dtype.bits >= 8 else "packed_integer"
    if dtype.is_float and dtype.bits <= 8:
        return "e8m0" if dtype is dtypes.E8M0 else "float8" if dtype.bits == 8 else "packed_float"
    return dtype.kind


def type_kind(name: str, *kinds: str) -> Factor:
    """The kind of type that an attribute names. The kinds are those of `kind_of`, and "absent"."""
    return classes(name, kinds, lambda code: kind_of(dtypes.by_code(code)) if code else "absent")


def type_among(name: str, *types: str) -> Factor:
    """The type that an attribute names, where only a few are allowed."""
    return classes(name, types, lambda code: dtypes.by_code(code).name if code else "absent")
