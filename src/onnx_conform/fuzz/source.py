"""One drawn case from a seed and a number: a single node, a mutant of a pattern, or a graph of both."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from random import Random as Rng

import numpy as np
import onnx

from onnx_conform.bounds.val import Val
from onnx_conform.cases.case import Case
from onnx_conform.fuzz import embedding
from onnx_conform.fuzz.feedback import Edge, Feedback, Kernel, Pair
from onnx_conform.fuzz.growing import GrowingGraph, NewOperand
from onnx_conform.fuzz.nodes import NodeDrawer
from onnx_conform.fuzz.search_space import Reader, SearchSpace, version_at
from onnx_conform.graph.nodes import renamed
from onnx_conform.links import casts
from onnx_conform.links.computed_operands import symbolic_dim
from onnx_conform.links.exported import MAKE_PARAMETERS
from onnx_conform.operators.drawing import DoesNotFit
from onnx_conform.operators.inputs import Random
from onnx_conform.oracle.nodes import operator_of
from onnx_conform.patterns.habits import HABITS
from onnx_conform.patterns.sketch import INVALID, Sketch
from onnx_conform.sources import pattern_cases
from onnx_conform.sources.extended_case import Flawed
from onnx_conform.sources.habit_cases import with_habits
from onnx_conform.support.caching import cached_property
from onnx_conform.values import dtypes, models
from onnx_conform.values.dtypes import DType
from onnx_conform.workers.fitting import is_in_scope

_SINGLE_NODES, _WHOLE_MUTANTS = 0.25, 0.03  # of the draws. The rest are grown
_GRAPH_SIZES = (3, 6, 10, 14, 18, 22, 26, 30, 30)
_STARTS_WITH_A_PATTERN, _PATTERN_STEPS = 0.15, 0.012
_CAST_CHAIN_STEPS = 0.012
_INNER_OUTPUTS = 0.03
_WITH_HABITS = 0.2  # of the grown graphs
_SYMBOLIC, _SYMBOLIC_WITH_SHAPES = 0.05, 0.4  # of the graphs, without and with a Shape node
_CANDIDATES = 20  # inputs of operators, of which the one that has followed a producer least gets the place
_SHARE_OF_ANOTHER_TYPE, _SHARE_OF_A_UNIFORM_VALUE = 0.9, 0.9  # a uniform one hides a wrong index
_SHARE_OF_AN_ODD_PARAMETER = 0.1  # a bias or a bound that no exporter would make so
_USUAL_TYPES = (dtypes.I64, dtypes.BOOL, dtypes.U8)  # beside a graph's own
_ATTEMPTS, _ATTEMPTS_FOR_A_NODE = 12, 3


@dataclass
class Drawn:
    case: Case
    kernels: list[Kernel]  # of its nodes, in order; of a whole mutant, only roughly
    effort: Counter[Pair] = field(default_factory=Counter)
    made: list[Pair] = field(default_factory=list)  # the pairs that did fit
    edges: list[Edge] = field(default_factory=list)
    habits: list[str] = field(default_factory=list)
    bare: Case | None = None  # without the habits


_Candidate = tuple[float, Reader, str | None]  # its share of the effort, and the value that it reads


def drawn(case_id: str, space: SearchSpace, feedback: Feedback) -> Drawn | None:
    """The id is the seed. None if nothing came of it."""
    if space.asked and not space.wanted:
        return None
    rng = Rng(case_id)
    drawer = _Drawer(case_id, space, feedback, rng, Random(rng.getrandbits(32)))
    kind = rng.random()
    if kind < _SINGLE_NODES:
        way = drawer.single_node
    elif kind < _SINGLE_NODES + _WHOLE_MUTANTS:
        way = drawer.whole_mutant
    else:
        way = drawer.grown
    with np.errstate(all="ignore"):
        for attempt in range(_ATTEMPTS * 3):
            with suppress(DoesNotFit):
                found = (way if attempt < _ATTEMPTS else drawer.single_node)()
                if not space.wanted or any(kernel.op in space.wanted for kernel in found.kernels):
                    return found
    return None


def _kernel_of(node: onnx.NodeProto, sketch: Sketch) -> Kernel:
    operator = operator_of(node)
    return Kernel(operator.full_name, version_at(operator, sketch.opset) or 0, (sketch.dtype.name,))


def _unstate_sizes(model: onnx.ModelProto) -> None:
    """Outside the standard, a size that is not stated may change what a node means."""
    if all(map(models.is_standard, model.graph.node)):
        for dim in (dim for info in model.graph.input for dim in info.type.tensor_type.shape.dim):
            if isinstance(name := symbolic_dim(dim.dim_value), str):
                dim.dim_param = name
        for dim in (dim for info in model.graph.output for dim in info.type.tensor_type.shape.dim):
            dim.Clear()


@dataclass
class _Drawer:
    case_id: str
    space: SearchSpace
    feedback: Feedback
    rng: Rng
    random: Random
    effort: Counter[Pair] = field(default_factory=Counter)
    made: list[Pair] = field(default_factory=list)

    @cached_property
    def nodes(self) -> NodeDrawer:
        return NodeDrawer(self.space, self.feedback, self.rng, self.random, self.effort)

    def single_node(self) -> Drawn:
        alone = replace(self.nodes, is_alone=True)
        op = self.rng.choice(sorted(self.space.wanted or self.space.operators))
        graph = alone.empty_graph(self.space.opset(self.rng, op))
        if not (types := self.space.types_for(self.space.operators[op], graph.opset)):
            raise DoesNotFit
        dtype = types[0] if self.rng.random() < 0.3 else self.rng.choice(types)
        alone.add(graph, Reader(op, None, dtype), None)
        return Drawn(graph.case(self.case_id, list(graph.made)), graph.kernels)

    def whole_mutant(self) -> Drawn:
        """Subgraphs, local functions and symbolic sizes apply to a whole model, so it gets no neighbours."""
        sketch = self._mutant(self.rng.randint(2, 4))
        kernels = [_kernel_of(node, sketch) for node in sketch.nodes]
        if sketch.opset not in self.space.opsets or not self.nodes.risks(min(map(self.feedback.success_rate, kernels))):
            raise DoesNotFit
        try:
            case = pattern_cases.build_case(self.case_id, sketch, 1)
        except (*INVALID, Flawed):
            raise DoesNotFit from None
        if not self._is_in_scope(case):
            raise DoesNotFit
        return Drawn(case, kernels)

    def _mutant(self, mutations: int) -> Sketch:
        if not (patterns := embedding.patterns_on(self.space)):
            raise DoesNotFit
        return embedding.mutant(self.rng.choice(patterns), self.rng, mutations)

    def grown(self) -> Drawn:
        rng, space = self.rng, self.space
        size, dtype = rng.choice(_GRAPH_SIZES[:3] if space.wanted else _GRAPH_SIZES), space.graph_type(rng)
        if rng.random() < _STARTS_WITH_A_PATTERN:
            sketch = self._mutant(rng.randint(0, 2))
            graph = self.nodes.empty_graph(sketch.opset if sketch.opset in space.opsets else space.opsets[-1])
            dtype = sketch.dtype
            self._lead_up_to(sketch, graph)
            self._embed(sketch, graph)
        else:
            graph = self.nodes.empty_graph(space.opset(rng, rng.choice(sorted(space.wanted)) if space.wanted else None))
        for _ in range(_ATTEMPTS_FOR_A_NODE * size):
            if len(graph.nodes) < size:
                with suppress(DoesNotFit):
                    self._extend(graph, dtype)
        if not graph.nodes:
            raise DoesNotFit
        case = graph.case(self.case_id, self._outputs(graph))
        if rng.random() < (_SYMBOLIC_WITH_SHAPES if any(each.op == "Shape" for each in graph.kernels) else _SYMBOLIC):
            _unstate_sizes(case.model)
        return self._with_habits(Drawn(case, graph.kernels, self.effort, self.made, graph.edges), graph)

    def _with_habits(self, bare: Drawn, graph: GrowingGraph) -> Drawn:
        count = self.rng.choice((1, 1, 2)) * (self.rng.random() < _WITH_HABITS)
        habits = [each for each in self.rng.sample(HABITS, count) if graph.is_promising(each.__name__)]
        with suppress(*INVALID):
            if habits and self._is_in_scope(case := with_habits(bare.case, sorted(habits, key=HABITS.index))):
                return replace(bare, case=case, habits=[each.__name__ for each in habits], bare=bare.case)
        return bare

    def _is_in_scope(self, case: Case) -> bool:
        return not self.space.supports.given or is_in_scope(self.space.supports, case.model.SerializeToString())

    def _outputs(self, graph: GrowingGraph) -> list[str]:
        """A result such as a shape hides what went wrong before it, so the value two steps earlier is shown too."""
        hiding = [node for name, node in graph.made.items() if name not in graph.nonuniform]
        before = (graph.made[name] for node in hiding for name in node.input[:1] if name in graph.made)
        shown = {name for node in before for name in node.input[:1] if name in graph.nonuniform}
        return [
            name
            for name in graph.made
            if not graph.readers[name] or self.rng.random() < (0.6 if name in shown else _INNER_OUTPUTS)
        ]

    def _lead_up_to(self, sketch: Sketch, graph: GrowingGraph) -> None:
        """A node on a tensor like the pattern's first input, in the hope that its result fits too."""
        for first in list(sketch.fed.values())[:1]:
            dtype, shape = first.dtype or sketch.dtype, first.shape(sketch.sizes)
            for reader in self.space.readers_of(self.rng, dtype, graph.opset, 1):
                with suppress(DoesNotFit):
                    self.nodes.add(graph, reader, None, shape)

    def _embed(self, sketch: Sketch, graph: GrowingGraph) -> None:
        made = [(name, x) for name, x in reversed(graph.tensors) if name in graph.made]
        with suppress(DoesNotFit, *INVALID):
            embedding.embed(sketch, graph, self.random, made)

    def _extend(self, graph: GrowingGraph, main_type: DType) -> None:
        if self.rng.random() < _PATTERN_STEPS and len(graph.nodes) < _GRAPH_SIZES[-1] // 2:
            return self._embed(self._mutant(self.rng.randint(0, 1)), graph)
        if self.rng.random() < _CAST_CHAIN_STEPS:
            return self._add_two_casts(graph)
        candidates = dict(self._links(graph, main_type))
        if not candidates:
            raise DoesNotFit
        spent = self.feedback.effort.get
        pair = min(candidates, key=lambda pair: (spent(pair, 0) + 1) / candidates[pair][0])
        self.effort[pair] += 1
        self.nodes.add(graph, *candidates[pair][1:])
        self.made.append(pair)
        return None

    def _add_two_casts(self, graph: GrowingGraph) -> None:
        """Add two Casts on an input of their own, whose values show each step."""
        chains = (self.rng.choices(casts.TYPES, k=3) for _ in range(_CANDIDATES))
        pairs = {(f"Cast of {a.name}", f"Cast to {c.name}", 0, b.name): (a, b, c) for a, b, c in chains if a != b != c}
        if not pairs:
            raise DoesNotFit
        pair = min(pairs, key=self.feedback.effort.__getitem__)
        self.effort[pair] += 1
        names = {name: f"c{len(graph.nodes)}_{name}" for name in "xmy"}
        (first, second), x = casts.chain(*pairs[pair])
        graph.add(renamed(first, names), {names["x"]: NewOperand(x, x.dtype)}, may_be_huge=True)
        graph.add(renamed(second, names), {}, may_be_huge=True)
        self.made.append(pair)

    def _links(self, graph: GrowingGraph, main_type: DType) -> Iterator[tuple[Pair, _Candidate]]:
        for name in self._values_to_read(graph, main_type):
            dtype = graph.dtypes[name] if name else main_type
            readers = self.space.readers_of(self.rng, dtype, graph.opset, _CANDIDATES)
            if self.space.wanted and self.rng.random() < 0.4:
                readers = [Reader(self.rng.choice(sorted(self.space.wanted)), None, dtype)]
            producer = operator_of(graph.made[name]).full_name if name else ""
            shows = name is None or name in graph.nonuniform
            share = (1 if dtype is main_type else _SHARE_OF_ANOTHER_TYPE) * (1 if shows else _SHARE_OF_A_UNIFORM_VALUE)
            rank = x.ndim if isinstance(x := graph.items.get(name or ""), Val) else None
            as_parameter = 1 if producer in MAKE_PARAMETERS else _SHARE_OF_AN_ODD_PARAMETER
            for reader in readers:
                op, position, _, is_parameter, ranks = reader
                if ranks is None or rank is None or rank in ranks:
                    own_share = self.space.shares[op] * (as_parameter if is_parameter else 1)
                    yield (producer, op, (position or 0) if name else 0, dtype.name), (share * own_share, reader, name)

    def _values_to_read(self, graph: GrowingGraph, main_type: DType) -> list[str | None]:
        """Choose values for the next node, mostly unread ones, since a fusion needs that. None means a new input."""
        roll = self.rng.random()
        names = [name for name in graph.made if name not in graph.readers] if roll < 0.94 else list(graph.made)
        showing = [name for name in names if graph.dtypes[name] is main_type and name in graph.nonuniform]
        others = [name for name in names if name not in showing and graph.dtypes[name] in (main_type, *_USUAL_TYPES)]
        if roll < 0.04 or not names:
            return [None]
        if self.rng.random() < 0.05:
            return [self.rng.choice(names)]
        first = self.rng.choice(showing) if showing else None
        return [first, self.rng.choice(others)] if others and self.rng.random() < 0.5 else [first]
