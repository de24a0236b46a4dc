"""What an operator's oracle is told about its node, and how it says that the spec gives no answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_conform.bounds.val import Item, Val
from onnx_conform.values.checks import Basis
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Array


@dataclass(frozen=True)
class Doubt:
    basis: Basis
    reason: str


@dataclass
class Node:
    """Attributes read as fields: `node.axis`. One that is absent and has no default is None."""

    op: str
    version: int
    attributes: dict[str, Any]
    outputs: int
    doubts: list[Doubt]
    run_graph: Callable[[Any, list[Item]], list[Item]]

    def __getattr__(self, name: str) -> Any:
        return self.attributes.get(name)

    def silent(self, about: str, when: Any = True) -> None:
        self._doubt("silent", f"{self.op}-{self.version} does not say {about}", when)

    def silent_on_shape(self, about: str, when: Any = True) -> None:
        """Under `silent` the output's shape would still bind."""
        self._doubt("disputed", f"{self.op}-{self.version} does not say {about}", when)

    def undefined(self, what: str, when: Any = True) -> None:
        self._doubt("undefined", f"{self.op}-{self.version} leaves {what} undefined", when)

    def disputed(self, why: str, when: Any = True) -> None:
        self._doubt("disputed", f"{self.op}-{self.version}: {why}", when)

    def random(self, when: Any = True) -> None:
        self._doubt("random", f"the values at {self.op} are random, and cannot be judged as one distribution", when)

    def near_threshold(self, when: Any) -> None:
        self._doubt("silent", f"rounding decides on which side of a threshold an input of {self.op} falls", when)

    def exact(self, x: Val) -> Val:
        """For an operator that turns a small error in its input into a large one."""
        self.near_threshold(not x.is_exact)
        return x

    def negative_axes(self, axes: Any, allowed_from: int = 11) -> None:
        if self.version < allowed_from and axes is not None and np.any(np.asarray(axes) < 0):
            self.disputed("negative axes are not allowed yet")

    def _doubt(self, basis: Basis, reason: str, when: Any) -> None:
        if np.any(when):
            self.doubts.append(Doubt(basis, reason))


def _half_away(numbers: Array) -> Array:
    whole = np.trunc(numbers)
    return whole + np.sign(numbers) * (np.abs(numbers - whole) >= 0.5)


def either_integer(dtype: DType, x: Val) -> Val:
    """An integer from a real number. The spec names no rounding, so towards zero and to nearest both pass."""
    low, high = x.floats - x.spread, x.floats + x.spread
    candidates = np.nan_to_num(
        [rounding(end) for rounding in (np.trunc, _half_away) for end in (low, high)], posinf=0, neginf=0
    )
    ends = Val.of(dtype, candidates.min(axis=0)).data, Val.of(dtype, candidates.max(axis=0)).data
    nearest = Val.of(dtype, np.nan_to_num(np.trunc(x.floats), posinf=0, neginf=0))
    return Val(dtype, nearest.data, ends=ends if np.any(ends[0] != ends[1]) else None)
