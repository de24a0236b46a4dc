"""Slice the inputs and constants of a case with one data set."""

import copy

from onnx_conform.cases.case import Case
from onnx_conform.reduce.candidates import recomputed, resize
from onnx_conform.reduce.tensors import Cut, Shapes
from onnx_conform.values import models
from onnx_conform.values.tensors import Tensor


def sliceable_shapes(case: Case) -> Shapes:
    graph = case.model.graph
    fed = zip(models.fed_inputs(graph), case.data_sets[0].inputs)
    shapes = {info.name: value.shape for info, value in fed if isinstance(value, Tensor)}
    return shapes | {constant.name: tuple(constant.dims) for constant in graph.initializer}


def cut_case(case: Case, cut: Cut) -> Case | None:
    """None as for `recomputed`."""
    model, (data_set,) = copy.deepcopy(case.model), case.data_sets
    graph = model.graph
    names = [info.name for info in models.fed_inputs(graph)]
    values = {name: _sliced(name, x, cut) if isinstance(x, Tensor) else x for name, x in zip(names, data_set.inputs)}
    inputs = list(values.values())
    for constant in graph.initializer:
        values[constant.name] = tensor = _sliced(constant.name, models.tensor_of(constant), cut)
        constant.CopyFrom(models.tensor_proto(constant.name, tensor))
    for info in graph.input:
        resize(info.type, values[info.name])
    return recomputed(case, model, inputs)


def _sliced(name: str, tensor: Tensor, cut: Cut) -> Tensor:
    data = tensor.data
    for (owner, axis), kept in cut.items():
        if owner == name:
            data = data.take(list(kept), axis)
    return Tensor(tensor.dtype, data)
