"""Draw one node of a given operator and type, and add it to a graph."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from random import Random as Rng
from typing import Any

import numpy as np

from onnx_conform.bounds.val import Val
from onnx_conform.fuzz.computing import with_computed_operand
from onnx_conform.fuzz.feedback import Feedback, Pair
from onnx_conform.fuzz.growing import GrowingGraph, NewOperand
from onnx_conform.fuzz.search_space import Reader, SearchSpace
from onnx_conform.graph.nodes import renamed
from onnx_conform.links.exported import Slot
from onnx_conform.operators import building, inputs
from onnx_conform.operators.declare import Draft, Target
from onnx_conform.operators.drawing import MOST_ELEMENTS, DoesNotFit, Draw, drawing_of, reading
from onnx_conform.operators.inputs import Input, Random
from onnx_conform.operators.varying import varied
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Shape, Tensor

# The powers to which a kernel's success rate is raised, and the least chance that a single node keeps.
_POWER_IN_GRAPHS, _POWER_ALONE, _LEAST_CHANCE = 8, 2, 0.01
_RANKS = (0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 4, 5, 6)
_SIZES, _LONG_SIZES = (1, 2, 2, 3, 3, 3, 4, 4, 5, 6), (7, 8, 9, 16, 17, 33)
_FIRST_ELEMENTS = 150
_DRAFTS_FOR_A_POSITION = 10


@dataclass
class NodeDrawer:
    space: SearchSpace
    feedback: Feedback
    rng: Rng
    random: Random
    effort: Counter[Pair]  # that this draw has spent
    is_alone: bool = False  # the node is the whole case, so its failure wastes nothing else

    def risks(self, success_rate: float) -> bool:
        if success_rate == 1:
            return True
        chance = max(success_rate**_POWER_ALONE, _LEAST_CHANCE) if self.is_alone else success_rate**_POWER_IN_GRAPHS
        return self.rng.random() < chance

    def empty_graph(self, opset: int) -> GrowingGraph:
        return GrowingGraph(self.space, opset, lambda each: self.risks(self.feedback.success_rate(each)))

    def add(self, graph: GrowingGraph, reader: Reader, reads: str | None, shape: Shape | None = None) -> None:
        """Add a node that reads the value of that name, or else a new input. Raises `DoesNotFit`."""
        operator, dtype = self.space.operators[reader.op], reader.dtype
        version = self.space.version_of(operator, graph.opset)
        rate = self.feedback.prior_rate(reader.op, dtype.name)
        if not (version and dtype in operator.types(version) and self.risks(rate)):
            raise DoesNotFit
        target = operator.target(version, dtype)
        if reads and reader.position is not None:
            draft = self._draft_reading(graph, target, reads, reader.position)
        else:
            draft = self._draft(graph, target, reads, shape)
        given = inputs.trimmed(draft.data_sets[0])
        draft.data_sets, number = [tuple(given)], len(graph.nodes)
        try:
            node, *others = building.nodes(target, draft)
        except KeyError:  # an attribute that this version lacks
            raise DoesNotFit from None
        formals = building.input_names(target, draft)
        if others or len(formals) != len(given):
            raise DoesNotFit
        names = {name: f"v{number}_{at}".removesuffix("_0") for at, name in enumerate(node.output[:]) if name}
        operands: dict[str, NewOperand] = {}
        for at, (formal, each) in enumerate(zip(formals, given)):
            if each and each.name:  # a value that the graph has already
                names[formal] = each.name
            elif each:
                names[formal] = name = f"{'k' if each.is_constant else 'x'}{number}_{at}"
                operands[name] = self._new_operand(each, dtype)
        node = renamed(node, names)
        if self.is_alone or operator.domain or not operator.is_standard:
            graph.add(node, operands)
        else:
            graph.add(*with_computed_operand(graph, node, operands, self.rng, self.feedback.effort, self.effort))

    def _new_operand(self, given: Input, dtype: DType) -> NewOperand:
        value = building.draw(given, self.random, dtype)
        own_type = value.dtype if isinstance(value, Tensor) else given.dtype or dtype
        return NewOperand(value, own_type, given.is_constant, given.is_optional)

    def _draft_reading(self, graph: GrowingGraph, target: Target, reads: str, position: int) -> Draft:
        """One that is drawn for the value, or else one in which it replaces an operand, of its shape if possible."""
        x, drawing = graph.items[reads], drawing_of(self.space.operators[target.full_name])
        if not (drawing and isinstance(x, Val)):
            return self._draft(graph, target, reads, None)
        last: Draft | None = None
        for attempt in range(_DRAFTS_FOR_A_POSITION):
            is_for_it = attempt < 2 and position < 2 and x.dtype is target.dtype
            shape = None if is_for_it else self._shape_around(x.shape, drawing.ranks)
            with suppress(DoesNotFit):
                draft = self._draft(graph, target, reads if is_for_it else None, shape)
                given = draft.data_sets[0]
                if (old := given[position] if position < len(given) else None) and old.name == reads:
                    return draft
                if old and not is_for_it:
                    draft.data_sets = [(*given[:position], reading(reads), *given[position + 1 :])]
                    old_shape = self._shape_of(old, graph, target.dtype)
                    if old_shape == x.shape:
                        return draft
                    last = draft if Slot(target.op, position).may_replace(old_shape, x.shape, graph.opset) else last
        if last is None:
            raise DoesNotFit
        return last

    def _shape_around(self, shape: Shape, ranks: range) -> Shape:
        """Draw a shape for the data of a node whose other operand has this shape. It mostly has the same sizes."""
        if len(shape) in ranks and self.rng.random() < 0.4:
            return shape
        rank = self.rng.choice([rank for rank in ranks if 0 < rank <= max(len(shape) + 1, 4)] or [ranks[0]])
        sizes = self.rng.choices([*shape, *shape, self.rng.choice(_SIZES[1:])], k=rank)
        return tuple(sizes) if math.prod(sizes) <= MOST_ELEMENTS else (2,) * rank

    def _shape_of(self, given: Input, graph: GrowingGraph, dtype: DType) -> Shape:
        x: Any = graph.items[given.name] if given.name else given.draw(self.random, given.dtype or dtype)
        return x.shape if isinstance(x, Val | Tensor) else np.shape(x)

    def _draft(self, graph: GrowingGraph, target: Target, reads: str | None, shape: Shape | None) -> Draft:
        drawing, x = drawing_of(self.space.operators[target.full_name]), graph.items[reads] if reads else None
        if drawing is None or (self.is_alone and self.rng.random() < 0.1):
            is_apart = reads is None or (isinstance(x, Val) and self.rng.random() < 0.15)
            return varied(target, self.rng, None if is_apart else (str(reads), x))
        given = (reads, x) if reads and isinstance(x, Val) else None
        if given:
            shape = given[1].shape
        elif shape is None:
            shape = self._shape(drawing.ranks, target.dtype)
        if (reads and not given) or len(shape) not in drawing.ranks:
            raise DoesNotFit
        fed_share = 0.25 if self.is_alone else 0.015
        may_share = self.rng.random() < 0.4
        readers, neighbours = graph.readers, graph.tensors
        if not may_share:
            neighbours = [each for each in neighbours if each[0] not in readers and each[0] != reads]
        return drawing.draft(Draw(target, self.rng, shape, given, neighbours, fed_share))

    def _shape(self, ranks: range, dtype: DType) -> Shape:
        rng = self.rng
        rank = rng.choice([rank for rank in _RANKS if rank in ranks and (rank or self.is_alone)] or [ranks[0]])
        # Where sizes are equal, a wrong axis gives a wrong value and not an error.
        sizes = [rng.choice(_SIZES)] * rank if rng.random() < 0.2 else rng.choices(_SIZES, k=rank)
        most = _FIRST_ELEMENTS // (5 if dtype is dtypes.F64 else 1)
        if rank and rng.random() < 0.15:
            sizes[rng.choice((-1, -1, min(1, rank - 1), 0))] = rng.choice(_LONG_SIZES)
        while math.prod(sizes) > most:
            at = rng.randrange(rank)
            if sizes[at] > 1 and (sizes[at] <= _SIZES[-1] or rng.random() < 0.05):  # a long axis mostly stays long
                sizes[at] -= 1
        if rank and rng.random() < (0.07 if self.is_alone else 0.01):
            sizes[rng.randrange(rank)] = 0
        return tuple(sizes)
