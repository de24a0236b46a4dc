"""Find two nodes that make a link, on values for which the spec settles the result and each node shows in it."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import islice
from operator import itemgetter
from random import Random as Rng

import numpy as np

from onnx_conform.bounds.arrays import every, some
from onnx_conform.bounds.val import Val
from onnx_conform.links.drawn import DrawnNode, Operand, drawn_node, drawn_nodes, oracle_at
from onnx_conform.links.exported import Link, Slot, schema_of, targets_for
from onnx_conform.operators.declare import Graph, Target
from onnx_conform.operators.drawing import DoesNotFit
from onnx_conform.oracle.evaluate import Held, to_item
from onnx_conform.oracle.expect import Stepwise
from onnx_conform.support.caching import cached_property
from onnx_conform.values import dtypes
from onnx_conform.values.dtypes import DType
from onnx_conform.values.tensors import Shape, Tensor

_PRODUCERS, _CONSUMERS = 160, 160  # of each operator and type, which all its links share
_DRAWS_ON_A_RESULT, _DRAWS_BACKWARDS = 3, 100
_MOST_TRIED = 48  # pairs for one link
_PATIENCE = 4  # valid pairs in a row that are no better than an earlier one
_CONSTANT_WEIGHTS = 0.3  # of the links into a later slot, since a rewrite of weights needs them constant
_DULL_PRODUCERS = 0.1  # that need not wait, as a bound or a scale is one number
_FULL_MARKS = 5


@dataclass(frozen=True, eq=False)
class _Producer:
    node: DrawnNode
    oracle: Stepwise  # which has taken the node
    name: str

    @property
    def result(self) -> Val:
        y = self.oracle.values[self.name].stored
        assert isinstance(y, Val)
        return y

    @cached_property
    def is_lively(self) -> bool:
        x = self.node.operand_at(0)
        return _varies(self.result) and (x is None or _differ(Val.from_tensor(x.value), self.result))


@lru_cache(maxsize=4 * _PRODUCERS)
def _producer(op: str, output: int, opset: int, dtype: DType, number: int) -> _Producer | None:
    rng = Rng(f"{op} {dtype.name} {number}")
    with suppress(DoesNotFit):
        node = drawn_node(_producing_target(op, output, opset, dtype, rng), rng, ("x", "link"))
        return _as_producer(_with_signs(node, rng), output, opset, dtype, rng)
    return None


def _producing_target(op: str, output: int, opset: int, dtype: DType, rng: Rng) -> Target:
    targets = targets_for(op, opset, schema_of(op, opset).outputs[output].type_str, dtype)
    return rng.choice([targets[0], *targets])


def _as_producer(node: DrawnNode, output: int, opset: int, dtype: DType, rng: Rng) -> _Producer:
    """Evaluate the node, and choose a result of this type. Raises `DoesNotFit`."""
    step = node.settled_results(oracle := oracle_at(opset))
    results = ((name, step.values[name].item) for name in node.proto.output[output:] if name)
    if not (names := [name for name, y in results if isinstance(y, Val) and y.dtype is dtype]):
        raise DoesNotFit
    oracle.accept(step)
    is_variadic = len(node.proto.output) > len(schema_of(node.proto.op_type, opset).outputs)
    return _Producer(node, oracle, rng.choice(names) if is_variadic else names[0])  # any of a Split's parts will do


def _with_signs(node: DrawnNode, rng: Rng) -> DrawnNode:
    """Now and then an operand has one sign, and other magnitudes, so that the result suits a Log or an index."""
    if rng.random() < 0.6:
        return node

    def changed(x: Operand) -> Operand:
        if x.value.dtype is not dtypes.F32:
            return x
        factor = np.float32(rng.choice((1, 1, 1, 4, 0.25, -1)))
        return replace(x, value=Tensor(dtypes.F32, np.asarray(factor * np.abs(x.value.data))))

    return replace(node, operands={name: changed(x) for name, x in node.operands.items()})


@cache
def _consumers(op: str, opset: int, type_parameter: str, dtype: DType) -> list[DrawnNode]:
    target = targets_for(op, opset, type_parameter, dtype)[0]
    return drawn_nodes(target, Rng(f"{op} {dtype.name}"), ("k", "y"), _CONSUMERS)


@cache
def _consumers_by_shape(slot: Slot, opset: int, dtype: DType) -> dict[Shape, list[DrawnNode]]:
    """The drawn consumers, by the shape of their operand in this slot."""
    found = defaultdict(list)
    for node in _consumers(slot.op, opset, slot.type_parameter(opset), dtype):
        if x := node.operand_at(slot.position):
            found[x.value.shape].append(node)
    return dict(found)


def _consumer_of(producer: _Producer, link: Link, rng: Rng) -> DrawnNode | None:
    """One that is drawn for the result, or else one that was drawn with an operand of that shape."""
    slot, y = link.slot, producer.result
    target = targets_for(slot.op, link.opset, slot.type_parameter(link.opset), link.dtype)[0]
    for _ in range(_DRAWS_ON_A_RESULT if target.dtype is link.dtype and slot.position < 2 else 0):
        with suppress(DoesNotFit):
            return drawn_node(target, rng, ("k", "y"), (producer.name, y), slot.position)
    by_shape = _consumers_by_shape(slot, link.opset, link.dtype)
    if fitting := by_shape.get(y.shape):
        return rng.choice(fitting).reading(producer.name, slot.position)
    others = [shape for shape in by_shape if slot.may_replace(shape, y.shape, link.opset)]
    if others and rng.random() < 0.3:
        nearest = min(others, key=lambda shape: (len(shape) != y.ndim, shape[1:2] != y.shape[1:2], rng.random()))
        return rng.choice(by_shape[nearest]).reading(producer.name, slot.position)
    return None


def _pairs(link: Link, rng: Rng) -> Iterator[tuple[_Producer, DrawnNode]]:
    """A producer that does next to nothing has to wait its turn."""
    waiting = deque((number, False) for number in rng.sample(range(_PRODUCERS), _PRODUCERS))
    while waiting:
        number, has_waited = waiting.popleft()
        producer = _producer(link.producer, link.output, link.opset, link.dtype, number)
        if producer and not (has_waited or producer.is_lively or rng.random() < _DULL_PRODUCERS):
            waiting.append((number, True))
        elif producer and (consumer := _consumer_of(producer, link, rng)):
            yield producer, consumer


def _pairs_drawn_backwards(link: Link, rng: Rng) -> Iterator[tuple[_Producer, DrawnNode]]:
    """Draw a producer to suit an operand of a rare shape, such as a grid or an LSTM's weights."""
    slot, by_shape = link.slot, _consumers_by_shape(link.slot, link.opset, link.dtype)
    for shape in rng.choices(list(by_shape), k=_DRAWS_BACKWARDS) if by_shape else ():
        operand = rng.choice(by_shape[shape]).operand_at(slot.position)
        assert operand
        target = _producing_target(link.producer, link.output, link.opset, link.dtype, rng)
        data = _one_step_from(operand.value.data, rng)
        if target.dtype is link.dtype or target.dtype in (dtypes.F32, dtypes.I64):
            x = Operand(Tensor(target.dtype, data.astype(target.dtype.numpy_name)), is_constant=False)
            with suppress(DoesNotFit):
                node = drawn_node(target, rng, ("x", "link"), ("x", Val.from_tensor(x.value)))
                node = replace(node, operands={"x": x, **node.operands}) if "x" in node.proto.input else node
                producer = _as_producer(node, link.output, link.opset, link.dtype, rng)
                if fitting := by_shape.get(producer.result.shape):
                    yield producer, rng.choice(fitting).reading(producer.name, slot.position)


def _one_step_from(x: np.ndarray, rng: Rng) -> np.ndarray:
    """It, or what a node that moves or reduces elements might make it from."""
    axis = rng.randrange(x.ndim) if x.ndim else None
    along = [] if axis is None else [x.swapaxes(axis, -1), x.take([0], axis), x.take(0, axis), x.repeat(2, axis)]
    return np.asarray(rng.choice([x, x, x.ravel(), x[None], np.stack([x, x]), *along]), order="C")


def _marks(producer: _Producer, consumer: DrawnNode) -> int:
    """How many kinds of fault would show. Raises `DoesNotFit`."""

    def result_on(known: dict[str, Held]) -> Val:
        y = consumer.settled_results(producer.oracle, known).values[consumer.proto.output[0] or "y1"].item
        assert isinstance(y, Val)
        return y

    between, y = producer.result, result_on({})
    producer_shows = True
    if (x := producer.node.operand_at(0)) and x.value.dtype is between.dtype:
        with suppress(DoesNotFit):
            producer_shows = _differ(y, result_on({producer.name: Held(to_item(x.value))}))
    return 2 * producer_shows + _differ(between, y) + _varies(between) + _varies(y)


def _differ(a: Val, b: Val) -> bool:
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return True
    is_close = (np.abs(a.floats - b.floats) <= 1e-4 + 0.01 * np.abs(b.floats)) & np.isfinite(b.floats)
    return not every(is_close | (a.floats == b.floats))


def _varies(x: Val) -> bool:
    return x.size > 2 and some(x.data != x.data.flat[0])


def joined(link: Link) -> Iterator[Graph]:
    """Graphs with the link, the best first. There is none if its ends have no rank or domain in common."""
    rng = Rng(f"{link.producer} {link.slot}")
    for pairs in (_pairs, _pairs_drawn_backwards):
        yield from _best_first(link, pairs(link, rng), rng)


def _best_first(link: Link, pairs: Iterator[tuple[_Producer, DrawnNode]], rng: Rng) -> Iterator[Graph]:
    marked = list[tuple[int, _Producer, DrawnNode]]()
    for producer, consumer in islice(pairs, _MOST_TRIED):
        with suppress(DoesNotFit):
            if (marks := _marks(producer, consumer)) == _FULL_MARKS:
                yield _graph(link, producer, consumer, rng)
            else:
                marked.append((marks, producer, consumer))
        if marked and marked.index(max(marked, key=itemgetter(0))) < len(marked) - _PATIENCE:
            break
    for _, producer, consumer in sorted(marked, key=itemgetter(0), reverse=True):
        yield _graph(link, producer, consumer, rng)


def _graph(link: Link, producer: _Producer, consumer: DrawnNode, rng: Rng) -> Graph:
    first = producer.node
    if not all(x.is_constant for x in consumer.operands.values()) and link.slot.position:
        first = first.with_constants() if rng.random() < _CONSTANT_WEIGHTS else first
    operands = {name: x.as_input() for name, x in (*first.operands.items(), *consumer.operands.items())}
    graph = Graph("", [first.proto, consumer.proto], **operands)
    graph.output_names = [y for y in (*consumer.proto.output, *first.proto.output) if y not in ("", producer.name)]
    graph.keeps_opset = True
    return graph
