"""Walk a graph, its subgraphs and its local functions, running each node through its operator's oracle."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import onnx

from onnx_conform.bounds import arithmetic, rules
from onnx_conform.bounds.choices import unknown_where
from onnx_conform.bounds.storing import as_held, as_returned, may_be_flushed
from onnx_conform.bounds.val import Item, Val, ValMap, widened
from onnx_conform.graph.declaring import contradicts
from onnx_conform.operators import OPERATORS
from onnx_conform.operators.declare import Operator, Trait
from onnx_conform.operators.node import Node
from onnx_conform.operators.shape_rules import require_fit
from onnx_conform.oracle import integer_kernels, nodes, regrouping, twin_draws
from onnx_conform.oracle.step import Cause, Kind, OpenShape, Step, gravest
from onnx_conform.support import limits
from onnx_conform.support.caching import cached_property
from onnx_conform.support.errors import BrokenPlugin, PastLimit, Unsupported
from onnx_conform.values import models
from onnx_conform.values.checks import Doubt
from onnx_conform.values.tensors import Map, Tensor, Value

_MOST_ELEMENTS_KEPT = 1 << 16


class CannotEvaluate(Exception):
    """The inputs do not fit a node, or the work is past a limit. The message names the node."""

    def __init__(self, cause: str, node: onnx.NodeProto | None = None) -> None:
        super().__init__(f"{node.op_type} node {nodes.name_of(node)!r}: {cause}" if node else cause)
        self.cause, self.node = cause, node

    @property
    def is_past_limit(self) -> bool:
        return isinstance(self.__cause__, PastLimit)


@dataclass(frozen=True, eq=False)
class FreeOrder:
    """One node's outputs, which are settled but for their common order along an axis."""

    axis: int


@dataclass
class Held:
    """A value in a graph, and what is known of it besides."""

    item: Item
    cause: Cause | None = None  # why it is not settled
    is_open: bool = False  # not even its shape is, so there is no item
    is_constant: bool = False
    is_symbolic: bool = False  # it is a graph input that leaves some size unstated
    chain: regrouping.Chain | None = None
    kernel_steps: float | None = None  # see `integer_kernels`
    grid: float = 0.0  # the widest step, if it comes straight from DequantizeLinear
    bits: int = 0  # of the integers that it stands for. See `integer_kernels`
    draw: twin_draws.RandomRun | None = None
    may_lack_batch: bool = False  # its first axis, of length 1, may be left out
    least_shape: tuple[int, ...] | None = None  # see `Node.least_shapes`
    free_order: FreeOrder | None = None
    is_key: bool = False  # it holds the indices of that order

    @property
    def final(self) -> Item:
        """The value as anything sees it but the next step of its chain."""
        return self.chain.regrouped if self.chain else self.item

    @cached_property
    def returned(self) -> Item:
        """The value as a graph's output."""
        return as_returned(self.final)

    @cached_property
    def stored(self) -> Item:
        return _stored(self.final)


@dataclass(frozen=True)
class Prefix:
    """A model's first nodes, and all the values that it has after them."""

    nodes: int
    values: dict[str, Held]


def _if_small(prefix: Prefix) -> Prefix | None:
    """Large values are not kept once the walk is over."""
    sizes = [held.item.size if isinstance(held.item, Val) else math.inf for held in prefix.values.values()]
    return prefix if sum(sizes) <= _MOST_ELEMENTS_KEPT else None


Scope = ChainMap[str, Held]
Reader = Callable[[onnx.TensorProto], Tensor]


@dataclass
class Evaluation:
    functions: models.Functions
    is_reading: bool
    allows_trades: bool = False  # those of `integer_kernels`
    most_steps: int = limits.ORACLE_STEPS
    read: Reader = models.tensor_of
    wants_usual: bool = False  # the usual answer binds too, where the spec gives none
    usual_answers: frozenset[str] = frozenset()  # that the walk has taken, in words
    trades: frozenset[str] = frozenset()  # that a backend may make
    before_trades: Prefix | None = None  # which the walk that allows them need not repeat
    outputs: list[Held] = field(default_factory=list)
    rules_used: dict[tuple[str, str], rules.Rule] = field(default_factory=dict)  # by domain and operator
    rests_on_policy: bool = False
    has_stand_ins: bool = False
    may_flush: bool = False  # under the declared arithmetic, some value on the way
    may_refuse: str | None = None
    off_spec: str | None = None  # see `Node.off_spec`
    convention: str | None = None
    steps: int = 0  # nodes run, each turn of a loop counted
    _depth: int = 0

    def run_model(self, model: onnx.ModelProto, inputs: list[Held], known: Prefix | None) -> None:
        protos, opsets = model.graph.node[:], nodes.opsets_of(model)
        scope = ChainMap(dict(known.values)) if known else self._scope_of(model.graph, inputs, ChainMap())
        values = scope.maps[0]
        nodes_before = values_before = 0
        for at in range(known.nodes if known else 0, len(protos)):
            if not self.trades:
                nodes_before, values_before = at, len(values)
            self.run_nodes(protos[at : at + 1], scope, opsets)
        self.outputs = [scope[output.name] for output in model.graph.output[:]]
        if self.trades and not self.allows_trades:
            self.before_trades = _if_small(Prefix(nodes_before, dict(islice(values.items(), values_before))))

    def run_graph(self, graph: onnx.GraphProto, inputs: list[Held], outer: Scope, opsets: nodes.Opsets) -> list[Held]:
        scope = self._scope_of(graph, inputs, outer)
        self.run_nodes(graph.node[:], scope, opsets)
        return [scope[output.name] for output in graph.output[:]]

    def _scope_of(self, graph: onnx.GraphProto, inputs: list[Held], outer: Scope) -> Scope:
        constants = {x.name: Val.from_tensor(self.read(x)) for x in models.initializers(graph)}
        scope = outer.new_child({name: Held(as_held(x), is_constant=True) for name, x in constants.items()})
        scope.maps[0].update(zip([value.name for value in models.fed_inputs(graph)], inputs, strict=True))
        return scope

    def run_nodes(self, protos: Iterable[onnx.NodeProto], scope: Scope, opsets: nodes.Opsets) -> None:
        for proto in protos:
            inputs = [scope[name] if name else Held(None, is_constant=True) for name in proto.input[:]]
            outputs = proto.output[:]
            try:
                if function := models.called_function(proto, self.functions):
                    results = self._call(nodes.with_arguments(function, proto), inputs)
                else:
                    results = self._run_node(proto, inputs, scope, opsets)
                if any(outputs[len(results) :]):
                    raise ValueError(f"it has {len(outputs)} outputs, but gives {len(results)}")
            except OpenShape as unsettled:
                results = [Held(None, unsettled.cause, is_open=True)] * len(outputs)
            except (Unsupported, CannotEvaluate, BrokenPlugin):
                raise
            except Exception as error:  # an oracle assumes valid input, and may raise anything on another
                raise CannotEvaluate(str(error) or type(error).__name__, proto) from error
            scope.maps[0].update([(name, result) for name, result in zip(outputs, results) if name])

    def _call(self, function: onnx.FunctionProto, inputs: list[Held]) -> list[Held]:
        if self._depth >= limits.FUNCTION_DEPTH:
            raise ValueError(f"functions call each other past the limit of {limits.FUNCTION_DEPTH} levels")
        left_out = dict.fromkeys(function.input, Held(None, is_constant=True))
        scope = ChainMap(left_out | dict(zip(function.input, inputs)))
        self._depth += 1
        self.run_nodes(function.node, scope, nodes.opsets_of(function))
        self._depth -= 1
        return [scope[name] for name in function.output]

    def _count_step(self) -> None:
        self.steps += 1
        if self.steps > self.most_steps:
            raise PastLimit(f"the model runs past the oracle's limit of {self.most_steps} steps")

    def _run_node(self, proto: onnx.NodeProto, inputs: list[Held], scope: Scope, opsets: nodes.Opsets) -> list[Held]:
        self._count_step()
        operator, causes = nodes.operator_of(proto), [held.cause for held in inputs if held.cause]
        self.rules_used[operator.domain, operator.name] = operator.rule
        if any(held.is_open or held.may_lack_batch or held.least_shape for held in inputs):
            _require_shapes(inputs, self.is_reading or _ignores_batch_axis(operator, inputs))
        version, attributes = nodes.version_and_attributes(proto, opsets)
        node = Node(
            proto.op_type, version, attributes, len(proto.output), domain=operator.domain, schemas=operator.schemas
        )
        if models.subgraphs(proto):  # it refers to the scope, and such a cycle would keep every tensor alive
            node.run_graph = partial(self._run_subgraph, causes, scope, opsets)
        if not operator.is_standard:
            nodes.require_signature(operator.history[version], proto, [held.item for held in inputs])
            node.standard = _Composition(self, causes, nodes.name_of(proto)).run
            node.call = partial(self._run_function, causes, proto)
        return self._run_operator(Step(operator, node, self.is_reading, causes, nodes.name_of(proto)), inputs)

    def _run_operator(self, step: Step, inputs: list[Held]) -> list[Held]:
        operator, node = step.operator, step.node
        require_fit(node, [held.item for held in inputs], operator.input_shapes, operator.shape_rule)
        if inputs and inputs[0].draw and (coin := twin_draws.compared(operator, node, [x.draw for x in inputs])):
            return [Held(coin, Cause(Kind.SPEC, node.random_doubt))]
        node.symbolic_inputs = frozenset([at for at, held in enumerate(inputs) if held.is_symbolic])
        node.reads_dequantised = bool(inputs and inputs[0].grid)
        if inputs and (steps := integer_kernels.allowed_in(operator, inputs[0].kernel_steps)):
            self.trades |= {integer_kernels.ONE_STEP}
            node.kernel_steps = steps * self.allows_trades
        node.allows_trades, node.wants_usual = self.allows_trades, self.wants_usual
        if Trait.WEIGHS in operator.traits and inputs[1].is_constant:
            node.reads_quantised_weights = integer_kernels.may_round_activations(inputs[0].bits, inputs[1].bits)
        made = self._run_step(step, inputs)
        if node.may_round_activations:
            self.trades |= {integer_kernels.IN_BYTES}
        made[0].draw = twin_draws.draw_of(operator, node, made[0].item)
        return self._on_integer_grids(operator, inputs, _with_open_layout(operator, node, inputs, made))

    def _run_subgraph(
        self, causes: list[Cause], scope: Scope, opsets: nodes.Opsets, graph: onnx.GraphProto, items: list[Item]
    ) -> list[Item]:
        """`causes` are those of the node that holds it. They become the gravest of those and of its outputs'."""
        self._count_step()
        _require_as_declared(graph, items)
        outputs = self.run_graph(graph, [Held(item, gravest(causes)) for item in items], scope, opsets)
        return self._handed_back(causes, outputs)

    def _run_function(
        self, causes: list[Cause], call: onnx.NodeProto, function: onnx.FunctionProto, items: list[Item]
    ) -> list[Item]:
        """The case cites the operator that the function defines, and not those in it."""
        used = dict(self.rules_used)
        outputs = self._call(nodes.with_arguments(function, call), [Held(item, gravest(causes)) for item in items])
        self.rules_used = used
        return self._handed_back(causes, outputs)

    def _handed_back(self, causes: list[Cause], outputs: list[Held]) -> list[Item]:
        _require_shapes(outputs, self.is_reading)
        causes[:] = filter(None, [gravest([*causes, *(held.cause for held in outputs)])])
        return [_nominal(held.item) if self.is_reading and _is_discrete(held.item) else held.stored for held in outputs]

    def _run_step(self, step: Step, inputs: list[Held]) -> list[Held]:
        """The node's outputs, each with the chain of sums that it goes on or starts."""
        operator, node = step.operator, step.node
        constants = [held.is_constant for held in inputs]
        behind = regrouping.continued(operator, [held.chain for held in inputs], constants)
        items = [_stored(held.item) if at in behind else held.stored for at, held in enumerate(inputs)]
        if inputs and inputs[0].chain and Trait.CLAMPS in operator.traits:
            items[0] = _stored(inputs[0].chain.before_a_clamp)
        results = step.run(items)
        if not arithmetic.is_plain():
            results = [(as_held(y), cause) for y, cause in results]
            self.may_flush |= any(map(may_be_flushed, (*items, *(y for y, _ in results))))
        self.rests_on_policy |= step.rests_on_policy
        self.has_stand_ins |= step.has_stand_ins
        self.may_refuse = self.may_refuse or node.refusal
        self.off_spec = self.off_spec or node.off_spec
        self.convention = self.convention or node.convention
        self.usual_answers |= node.usual_answers
        is_constant = all(constants)
        kernel_steps = integer_kernels.steps_after(operator, [held.kernel_steps for held in inputs])
        made = []
        for y, cause in results:
            chain = regrouping.chain_of(operator, node, items, behind, y)
            made.append(Held(y, cause, is_constant=is_constant, chain=chain, kernel_steps=kernel_steps))
        for position, cause in step.open_outputs.items():
            made[position] = Held(None, cause, is_open=True)
        if inputs and inputs[0].chain and regrouping.is_idle(operator, items[0], made[0].item):
            made[0] = replace(made[0], item=inputs[0].item, chain=inputs[0].chain)
        if Trait.COPIES in operator.traits and isinstance(x := inputs[0].item, Val) and x.is_sample:
            made[0] = replace(made[0], item=x, cause=inputs[0].cause)
        return made

    def _on_integer_grids(self, operator: Operator, inputs: list[Held], made: list[Held]) -> list[Held]:
        if inputs:
            made[0].bits = integer_kernels.bits_after(operator, inputs[0].item, inputs[0].bits)
        if Trait.DEQUANTISES in operator.traits:
            made[0].grid = integer_kernels.grid_of(inputs[1].item)
        elif Trait.JOINS_THE_SCALE in operator.traits:
            made[0].grid = inputs[0].grid
        elif Trait.KEEPS_THE_GRID in operator.traits and inputs[0].grid:
            self.trades |= {integer_kernels.ONE_STEP}
            if self.allows_trades and isinstance(y := made[0].final, Val):
                made[0] = replace(made[0], item=widened(y, inputs[0].grid), chain=None)
        return made


@dataclass
class _Composition:
    """The standard operators in whose terms one node is said. A backend may run and regroup them as such nodes."""

    evaluation: Evaluation
    causes: list[Cause]  # of that node
    name: str
    _made: dict[int, Held] = field(default_factory=dict)  # by the id of the value that was handed out

    def run(self, op: str, *items: Item, version: int | None = None, outputs: int = 1, **given: Any) -> Any:
        operator = OPERATORS["", op]
        version = version or operator.versions[-1]
        attributes = nodes.defaults_of(operator, version) | {key: x for key, x in given.items() if x is not None}
        inputs = [self._made.get(id(x)) or Held(x, gravest(self.causes), is_constant=True) for x in items]
        causes = [held.cause for held in inputs if held.cause]
        step = Step(operator, Node(op, version, attributes, outputs), self.evaluation.is_reading, causes, self.name)
        made = self.evaluation._run_operator(step, inputs)
        _require_shapes(made, is_batch_free=True)
        self.causes.extend(held.cause for held in made if held.cause)
        self._made |= {id(held.final): held for held in made}
        return made[0].final if outputs == 1 else tuple(held.final for held in made)


def _with_open_layout(operator: Operator, node: Node, inputs: list[Held], made: list[Held]) -> list[Held]:
    """Mark the outputs whose length is free, whose batch axis may be left out, or whose order is free."""
    if node.least_shapes:
        made = [replace(held, least_shape=node.least_shapes.get(at)) for at, held in enumerate(made)]
    if node.may_lack_batch or (inputs and inputs[0].may_lack_batch and Trait.RESHAPES not in operator.traits):
        made = [replace(held, may_lack_batch=_is_batch_of_one(held.item)) for held in made]
    if node.free_axis is not None:
        free_order = FreeOrder(node.free_axis)
        made = [replace(held, free_order=free_order, is_key=held is made[-1]) for held in made]
    return made


def _is_batch_of_one(item: Item) -> bool:
    return isinstance(item, Val) and item.ndim > 1 and item.shape[0] == 1


def _ignores_batch_axis(operator: Operator, inputs: list[Held]) -> bool:
    """Some operators of ai.onnx.ml may give one example as [1, C] or as [C]. This node gives the same on either."""
    if Trait.RESHAPES in operator.traits:  # unless it copies a size
        return isinstance(sizes := inputs[-1].item, Val) and sizes.ndim == 1 and bool(np.all(sizes.data != 0))
    return Trait.IGNORES_BATCH_AXIS in operator.traits


def _require_shapes(values: list[Held], is_batch_free: bool) -> None:
    if cause := gravest(held.cause for held in values if held.is_open):
        raise OpenShape(cause)
    if not is_batch_free and any(held.may_lack_batch or held.least_shape for held in values):
        raise OpenShape(Cause(Kind.SPEC, Doubt("disputed", "it reads a tensor for which the spec permits two shapes")))


def _require_as_declared(graph: onnx.GraphProto, inputs: list[Item]) -> None:
    """onnx compares the ranks of a subgraph's inputs with what the node hands it, but not their sizes."""
    for info, x in zip(graph.input, inputs):
        if isinstance(x, Val) and x.ndim == len(info.type.tensor_type.shape.dim) and contradicts(info.type, x.shape):
            raise ValueError(f"the subgraph's input {info.name!r} does not have the shape {list(x.shape)}")


def _stored(item: Item) -> Item:
    if isinstance(item, Val) and item.is_sample:  # its bounds say nothing of any one draw
        return unknown_where(True, Val(item.dtype, item.data))
    return item.rounded() if isinstance(item, Val) else item


def _is_discrete(item: Item) -> bool:
    return isinstance(item, Val) and not item.dtype.is_float


def _nominal(item: Item) -> Item:
    return item.nominal() if isinstance(item, Val) else item


def evaluate(
    model: onnx.ModelProto,
    inputs: list[Value],
    is_reading: bool = False,
    allows_trades: bool = False,
    most_steps: int = limits.ORACLE_STEPS,
    read: Reader = models.tensor_of,
    wants_usual: bool = False,
    known: Prefix | None = None,
) -> Evaluation:
    """What binds; or with `is_reading`, what one reading of the spec gives wherever it leaves something open."""
    nodes.require_known(model)
    evaluation = Evaluation(models.functions_of(model), is_reading, allows_trades, most_steps, read, wants_usual)
    with np.errstate(all="ignore"):
        fed = [Held(as_held(to_item(value))) for value in inputs]
        for held, info in zip(fed, models.fed_inputs(model.graph)):
            held.is_symbolic = not all(dim.HasField("dim_value") for dim in info.type.tensor_type.shape.dim[:])
        evaluation.run_model(model, fed, known)
    return evaluation


def results_of(
    node: onnx.NodeProto, operands: Mapping[str, Value], opsets: nodes.Opsets, functions: models.Functions
) -> dict[str, Item]:
    """What one node gives on these values, by name, in one reading of the spec."""
    scope = ChainMap({name: Held(to_item(x)) for name, x in operands.items()})
    Evaluation(functions, is_reading=True).run_nodes([node], scope, opsets)
    return {name: scope[name].item for name in node.output if name}


def to_item(value: Value) -> Item:
    if isinstance(value, list):
        return [to_item(item) for item in value]
    if isinstance(value, Map):
        return ValMap(value.keys, Val.from_tensor(value.values))
    return None if value is None else Val.from_tensor(value)


@np.errstate(all="ignore")
def to_value(item: Item) -> Value:
    if isinstance(item, list):
        return [to_value(inner) for inner in item]
    if isinstance(item, ValMap):
        return Map(item.keys, item.values.to_tensor())
    return None if item is None else item.to_tensor()
