"""Declare a rule as one sound variant and a fault for each of its flaws, and run it over a model."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import onnx

from faults.declare import Kernel, Needs, optimiser_rule
from faults.optimiser.graph import Graph, Source, Step
from faults.optimiser.match import Match, Nodes, NoMatch
from onnx_conform.values import models

Rule: TypeAlias = Callable[[Match, Step], Nodes]  # gives the nodes that replace the step
_FIRST_OPSET = 7  # before it, broadcasting was an attribute
_MOST_EDITS = 32  # each costs a pass over the graph
_latest: list[Source] = []  # every variant is tried on one model before the next, so they share its analysis


def rule(
    at: str = "", after: str = "", flaws: str = "", needs: Needs | None = None, **kernels: Kernel
) -> Callable[[Rule], Rule]:
    """The rule is tried at each of the operators in `at`, or at all.

    `after` lists the other operators that a case must hold, with `|` between alternatives. `kernels` compute the
    operators that it fuses into.
    """
    roots = frozenset(at.split())
    groups = [group for group in (roots, *(frozenset(each.split("|")) for each in after.split())) if group]

    def holds_all(ops: frozenset[str]) -> bool:
        return all(group & ops for group in groups)

    def declare(function: Rule) -> Rule:
        name = function.__name__.replace("_", "-")
        for flaw in (None, *flaws.split()):
            full_name = f"optimiser-{name}-{flaw}" if flaw else f"rewrite-{name}"
            optimiser_rule(full_name, needs or holds_all, Pass(function, roots, flaw), kernels, is_sound=not flaw)
        return function

    return declare


@dataclass(frozen=True)
class Pass:
    rule: Rule
    roots: frozenset[str]
    flaw: str | None

    def __call__(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """The same object unless the rule applies and, for a fault, its flaw makes a difference."""
        if (models.default_opset(model) or _FIRST_OPSET) < _FIRST_OPSET:
            return model
        if not _latest or _latest[0].model is not model:
            _latest[:] = [Source(model)]
        result = self._rewritten(_latest[0], self.flaw)
        is_merely_sound = self.flaw and result is not model and result == self._rewritten(_latest[0], None)
        return model if is_merely_sound else result

    def _rewritten(self, source: Source, flaw: str | None) -> onnx.ModelProto:
        graph = Graph(source, source.steps)
        # Counted from the end, as an edit adds and removes nodes only up to its root.
        for position in range(-len(graph.steps), 0):
            step = graph.steps[position]
            if (not self.roots or step.op in self.roots) and graph.edits < _MOST_EDITS:
                with suppress(NoMatch), np.errstate(all="ignore"):
                    match = Match(graph, step, flaw)
                    graph = match.applied(self.rule(match, step))
        return graph.model() if graph.edits else source.model
