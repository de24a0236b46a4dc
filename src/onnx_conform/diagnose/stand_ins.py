"""A failing piece with other tensors: drawn ones in place of the user's, or narrower ones."""

import copy
from collections.abc import Callable, Iterator, Set
from dataclasses import replace

import numpy as np
import onnx

from onnx_conform.diagnose.cutting import shape_operands_of, type_of
from onnx_conform.diagnose.regions import QUANTISERS
from onnx_conform.generate.case import Case
from onnx_conform.repro.candidates import recomputed
from onnx_conform.values import dtypes, models
from onnx_conform.values.tensors import Array, Tensor, Value, converted, leaves

PERIOD = 61  # a prime, so that rows differ. Values that repeat take little room in a script
_BITS_OF_A_ROUND_NUMBER = 4
Change = Callable[[str, Tensor], Tensor]


def scalars_and_scales(case: Case) -> dict[str, Tensor]:
    """With zero points."""
    scales = {name for node in models.every_node(case.model) if node.op_type in QUANTISERS for name in node.input[1:]}
    inputs = zip((info.name for info in case.model.graph.input), case.data_sets[0].inputs)
    stored = ((name, models.tensor_of(x)) for name, x in _stored(case.model))
    return {name: x for name, x in (*inputs, *stored) if isinstance(x, Tensor) and (x.data.size == 1 or name in scales)}


def may_be_learnt(scalar: Tensor) -> bool:
    """Unlike an index, an exponent of 2 or a factor of 0.5, which have few significant bits."""
    if not scalar.dtype.is_float:
        return False
    significands, _ = np.frexp(scalar.numbers())
    further_bits, _ = np.modf(significands * 2**_BITS_OF_A_ROUND_NUMBER)
    return bool(further_bits.any())


def with_drawn_values(case: Case, seed: int, period: int | None, kept: Set[str]) -> Case | None:
    """Each tensor keeps its type, shape and rough range. Shapes stay, and the tensors that are `kept`."""
    random, shapes = np.random.default_rng(seed), shape_operands_of(models.every_node(case.model), case.model)

    def drawn(name: str, x: Tensor) -> Tensor:
        if name in shapes or name in kept or not x.data.size:
            return x
        numbers = np.resize(_like(x, min(period or x.data.size, x.data.size), random), x.shape)
        if x.dtype.kind in ("string", "complex"):
            return Tensor(x.dtype, numbers.astype(x.data.dtype))
        return converted(Tensor.from_numpy(numbers), x.dtype) or Tensor(x.dtype, np.zeros_like(x.data))

    return _changed(case, drawn)


def _like(x: Tensor, count: int, random: np.random.Generator) -> Array:
    if x.dtype is dtypes.STRING:
        return random.choice(["a", "the", "model", "Input"], count)
    numbers = x.numbers()
    if x.dtype.kind == "complex":
        return random.standard_normal(count) + 1j * random.standard_normal(count)
    if not x.dtype.is_float:
        low, high = int(numbers.min()), int(numbers.max())
        low, high = (low, high) if low < high else (min(low, 0), max(high, 0))
        return random.integers(low, high, count, np.uint64 if high >= 2**63 else np.int64, endpoint=True)
    finite = numbers[np.isfinite(numbers)]
    scale = 2.0 ** np.floor(np.log2(np.abs(finite).mean())) if finite.any() else 0.0
    if finite.min(initial=0) < 0 < finite.max(initial=0):
        return random.uniform(-2, 2, count) * scale
    return random.uniform(0.25, 2, count) * (-scale if finite.min(initial=0) < 0 else scale)


def sizes_in(case: Case) -> list[int]:
    """The largest first."""
    shapes = [x.shape for x in leaves(case.data_sets[0].inputs)] + [tuple(x.dims) for _, x in _stored(case.model)]
    return sorted({size for shape in shapes for size in shape if size > 1}, reverse=True)


def narrowed(case: Case, size: int, to: int) -> Case | None:
    """Every axis of this size is cut, and the shapes and indices that refer to one follow."""
    shapes = shape_operands_of(models.every_node(case.model), case.model)
    lookups = {node.input[1]: node.input[0] for node in case.model.graph.node if node.op_type == "Gather"}
    tables = {name for name, x in _stored(case.model) if x.dims[:1] == [size]}

    def cut(name: str, x: Tensor) -> Tensor:
        if name in shapes:
            return Tensor(x.dtype, np.where(x.data == size, to, x.data)) if x.dtype.is_integer else x
        data = np.asarray(x.data[tuple(slice(to if each == size else None) for each in x.shape)], x.data.dtype)
        return Tensor(x.dtype, np.asarray(data % to) if lookups.get(name) in tables else data)

    model = copy.deepcopy(case.model)
    for attribute in (each for node in models.every_node(model) for each in node.attribute):
        if attribute.name == "group" and attribute.i == size:  # of a depthwise convolution
            attribute.i = to
    return _changed(replace(case, model=model), cut)


def _changed(case: Case, change: Change) -> Case | None:
    def of_value(name: str, value: Value) -> Value:
        if isinstance(value, list):
            return [of_value(name, item) for item in value]
        return change(name, value) if isinstance(value, Tensor) else value

    model = copy.deepcopy(case.model)
    inputs = [of_value(info.name, value) for info, value in zip(model.graph.input, case.data_sets[0].inputs)]
    for info, value in zip(model.graph.input, inputs):
        info.type.CopyFrom(type_of(info.name, value))
    for name, proto in _stored(model):
        proto.CopyFrom(models.tensor_proto(proto.name, change(name, models.tensor_of(proto))))
    return recomputed(case, model, inputs)


def _stored(model: onnx.ModelProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Each tensor that the model holds, in subgraphs too, with the name that nodes read it by."""
    nodes = list(models.every_node(model))
    for graph in (model.graph, *(body for node in nodes for body in models.subgraphs(node))):
        yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in nodes:
        yield from ((node.output[0], each.t) for each in node.attribute if each.HasField("t"))
