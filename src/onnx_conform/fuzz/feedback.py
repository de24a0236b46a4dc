"""What the backend has answered and what it has not, so that draws are not spent on what keeps failing.

One refusal, or one known fault, costs a whole graph. So graphs soon leave out such a node, link or habit, while
single nodes still try theirs now and then. Links that have had little effort are preferred.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import onnx

from onnx_conform.links.exported import takes_numbers
from onnx_conform.support import op_names

Key = Hashable
Pair = tuple[str, str, int, str]  # a producer, a consumer, its input's position, and the type between them


class Kernel(NamedTuple):
    """An operator at one version and in some types, which a backend may have or lack."""

    op: str  # its full name
    version: int
    types: tuple[str, ...]  # of the inputs and then the outputs, each once


class Edge(NamedTuple):
    """A link, whatever its type."""

    producer: str  # empty for a computed operand, since one way to compute it mostly fails as the others do
    consumer: str
    position: int


Feature = Kernel | Edge | str  # of a graph, which a failure may need. A string names a habit


def edges_into(node: onnx.NodeProto, makers: Mapping[str, onnx.NodeProto], opset: int) -> Iterator[Edge]:
    for position, name in enumerate(node.input[:]):
        if maker := makers.get(name):
            is_computed = not node.domain and takes_numbers(node.op_type, position, opset)
            yield Edge("" if is_computed else maker.op_type, node.op_type, position)


@lru_cache(maxsize=8192, typed=True)
def _keys(feature: Feature) -> list[tuple[Key, float]]:
    """The keys that count the feature, narrowest first. Each has how many failures count as one against it."""
    if not isinstance(feature, Kernel):
        return [(feature, 1)]
    of_types = (((None, name), 12) for name in feature.types)
    return [(feature, 1), ((feature.op, feature.types[0]), 2), ((feature.op,), 6), *of_types]


@dataclass
class Observations:
    answered: Counter[Feature] = field(default_factory=Counter)
    failed: defaultdict[Feature, float] = field(default_factory=lambda: defaultdict(float))
    effort: Counter[Pair] = field(default_factory=Counter)  # that went into each pair of neighbours


class Feedback:
    def __init__(self) -> None:
        self._answered: Counter[Key] = Counter()
        self._failed: dict[Key, float] = {}
        self.effort: Counter[Pair] = Counter()

    def add(self, observed: Observations) -> None:
        self.effort.update(observed.effort)
        for feature, count in observed.answered.items():
            for key, _ in _keys(feature):
                self._answered[key] += count
        for feature, blame in observed.failed.items():
            for key, divisor in _keys(feature):
                self._failed[key] = self._failed.get(key, 0) + blame / divisor

    def success_rate(self, feature: Feature) -> float:
        """Roughly the chance that a graph with it is answered, and rightly."""
        return min([self._rate(key) for key, _ in _keys(feature) if key in self._failed], default=1.0)

    def prior_rate(self, op: str, dtype: str) -> float:
        """Estimate `success_rate` before the node is drawn."""
        return min(self._rate((op, dtype)), self._rate((op,)))

    def _rate(self, key: Key) -> float:
        if not (failed := self._failed.get(key)):
            return 1.0
        return (self._answered[key] + 1) / (self._answered[key] + 1 + failed)

    def suspects(self, kernels: Iterable[Kernel], message: str) -> list[Kernel]:
        """The kernels to blame for a graph's failure: those that the message names, and of those the ones never run."""
        every, words = list(dict.fromkeys(kernels)), set(re.findall(r"[A-Za-z\d]+", message))
        named = [kernel for kernel in every if op_names.bare(kernel.op) in words] or every
        return [kernel for kernel in named if not self._answered[kernel]] or named
