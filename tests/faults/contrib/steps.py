"""A kernel as named steps, so that a fault or a sound variant changes one and keeps the others."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np

from faults.call import Call
from faults.declare import Condition, Kernel, fault
from faults.families.sound_steps import at_least_float32, running_matmul, running_total
from onnx_conform.values.models import CONTRIB_DOMAIN, CONTRIB_IN_DEFAULT_DOMAIN
from onnx_conform.values.tensors import Array

step = cached_property
Change: TypeAlias = Callable[[Any, Any], Any]  # from the kernel and a step's right value to another value
MOST_ROUNDED_PRODUCTS = 2**19  # rounding each of more takes too long


class Steps:
    """One run of one node. It works in float32 or better, and rounds once."""

    ops: ClassVar[str]

    def __init__(self, c: Call) -> None:
        self.c = c

    def work(self, x: Array) -> Array:
        return at_least_float32(x)

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def total(self, x: Array) -> Array:
        """Over the last axis, which is kept."""
        return x.sum(-1, keepdims=True)

    def given(self, position: int) -> Any:
        """An input in the working type, or None."""
        x = self.c.input(position)
        return None if x is None else self.work(x)

    def stored(self, x: Array) -> Array:
        return np.asarray(x).astype(self.c.x.dtype)

    @step
    def y(self) -> Array:
        raise NotImplementedError

    @step
    def outputs(self) -> Any:
        return self.stored(self.y)


class InOwnType(Steps):
    """Every step is rounded to the tensor's type, and so is each term of a sum."""

    def work(self, x: Array) -> Array:
        return x

    def matmul(self, a: Array, b: Array) -> Array:
        if max(a.size * b.shape[-1], b.size * a.shape[-2]) <= MOST_ROUNDED_PRODUCTS:
            return running_matmul(a, b)
        return (at_least_float32(a) @ at_least_float32(b)).astype(a.dtype)

    def total(self, x: Array) -> Array:
        return running_total(x)[..., None]


def plus(x: Array, addend: Array | None) -> Array:
    return x if addend is None else x + addend


def names_of(steps: type[Steps]) -> str:
    """As a variant names its operators."""
    return " ".join(op if op in CONTRIB_IN_DEFAULT_DOMAIN else f"{CONTRIB_DOMAIN}.{op}" for op in steps.ops.split())


def kernel_of(*bases: type[Steps], **changes: Change) -> Kernel:
    """The last base is the operator's kernel. The others replace some of its steps."""
    right = type("Right", bases, {})

    def changed(name: str) -> Any:
        compute = getattr(right, name).func
        return step(lambda k: changes[name](k, compute(k)))

    varied = type("Varied", (right,), {name: changed(name) for name in changes})
    return lambda c: varied(c).outputs


def plant(name: str, steps: type[Steps], when: Condition = lambda _: True, **changes: Change) -> None:
    """A fault in which those steps give other values."""
    fault(name, names_of(steps), kernel_of(steps, **changes), when)


def plant_misreading(name: str, steps: type[Steps], when: Condition, misread: Callable[[Call], Call]) -> None:
    """A fault in which the right kernel is given another node."""
    fault(name, names_of(steps), lambda c: steps(misread(c)).outputs, when)


def with_attributes(**attributes: Any) -> Callable[[Call], Call]:
    return lambda c: replace(c, attributes=c.attributes | attributes)


def without(position: int) -> Callable[[Call], Call]:
    return lambda c: c.with_input(position, None)


def has(*positions: int) -> Condition:
    return lambda c: all(c.input(position) is not None for position in positions)


def from_first_run(k: Steps, value: Array) -> Array:
    """A change: the step is computed once, and kept for as long as its shape fits."""
    first = k.c.state.setdefault("first", value)
    return first if first.shape == value.shape else value


def spliced(right: Array, wrong: Array, start: int, axis: int = -1) -> Array:
    """Right up to that position, and wrong from there."""
    is_late = np.arange(right.shape[axis]).reshape(-1, *[1] * (right.ndim - 1 - axis % right.ndim)) >= start
    return np.where(is_late, wrong, right)


def with_tail(right: Array, wrong: Any, tile: int, axis: int = -1) -> Array:
    """Wrong after the last whole tile. Less than one tile takes another path."""
    length = right.shape[axis]
    return spliced(right, wrong, length - length % tile, axis) if length > tile else right
