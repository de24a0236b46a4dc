"""Present a case in another way, with the same expected values: inputs as constants, or shapes without sizes."""

import copy
from dataclasses import replace

import onnx

from onnx_conform.cases.case import CannotWrite, Case
from onnx_conform.cases.shape_operands import growing_inputs, shape_operands
from onnx_conform.graph.declaring import forget_sizes, new_dimension_names
from onnx_conform.results.records import Feed
from onnx_conform.support import limits
from onnx_conform.values import models
from onnx_conform.values.expected import DataSet
from onnx_conform.values.tensors import Tensor


def fed(case: Case, feed: Feed) -> list[Case]:
    """One case; or one for each data set, where these differ in what becomes a constant."""
    if feed == "symbolic":
        return [replace(case, model=_without_sizes(case.model))]
    inputs = models.fed_inputs(case.model.graph)
    wanted = shape_operands(case.model) if feed == "constant-shapes" else {info.name for info in inputs}
    sizes = {info.name: _dimensions(info) for info in inputs}
    wanted -= {
        name
        for name, axis in growing_inputs(case.model.graph)
        if any(size.dim_param for size in sizes.get(name, [])[axis : axis + 1])
    }
    # Sequences and optionals cannot be initializers.
    chosen = [at for at, info in enumerate(inputs) if info.name in wanted and info.type.HasField("tensor_type")]
    if feed == "inputs" or not chosen:
        return [case]
    constants = [[_constant(inputs[at].name, data_set, at) for at in chosen] for data_set in case.data_sets]
    if all(each == constants[0] for each in constants[1:]):
        return [_with_constants(case, chosen, constants[0])]
    return [
        _with_constants(replace(case, data_sets=[data_set]), chosen, own)
        for data_set, own in zip(case.data_sets, constants)
    ]


def _constant(name: str, data_set: DataSet, position: int) -> onnx.TensorProto:
    value = data_set.inputs[position]
    assert isinstance(value, Tensor)
    return models.tensor_proto(name, value)


def _with_constants(case: Case, chosen: list[int], constants: list[onnx.TensorProto]) -> Case:
    if case.model.ByteSize() + sum(each.ByteSize() for each in constants) > limits.MODEL_BYTES:
        raise CannotWrite(f"with its constants, the model is past the limit of {limits.MODEL_BYTES} bytes")
    model, names = copy.deepcopy(case.model), {constant.name for constant in constants}
    graph = model.graph
    still_fed = [at for at in range(len(models.fed_inputs(graph))) if at not in chosen]
    for default in [tensor for tensor in graph.initializer if tensor.name in names]:
        graph.initializer.remove(default)
    for info in filter(models.has_fed_default, graph.input):
        info.doc_string = "" if info.name in names else info.doc_string
    graph.initializer.extend(constants)
    if model.ir_version >= models.FIRST_IR_WITH_PURE_CONSTANTS:
        for info in [info for info in graph.input if info.name in names]:
            graph.input.remove(info)
    declared = {
        (side, still_fed.index(at) if side == "input" else at): name
        for (side, at), name in case.declared.items()
        if side == "output" or at in still_fed
    }
    data_sets = [replace(each, inputs=[each.inputs[at] for at in still_fed]) for each in case.data_sets]
    return replace(case, model=model, data_sets=data_sets, declared=declared)


def _without_sizes(original: onnx.ModelProto) -> onnx.ModelProto:
    """Each dimension of a tensor input gets a name of its own, and the others none: a shared name claims equality."""
    model, operands = copy.deepcopy(original), shape_operands(original)
    # The length of a list of axes or sizes is a rank, and onnx's checker refuses some models that leave it open.
    kept = {info.name for info in model.graph.input if info.name in operands and len(_dimensions(info)) == 1}
    kept |= {tensor.name for tensor in model.graph.initializer}
    declarations = [info for info in models.every_declaration(model) if info.name not in kept]
    fresh = new_dimension_names(model, "d")
    for info in models.fed_inputs(model.graph):
        for dimension in info.type.tensor_type.shape.dim:
            if dimension.HasField("dim_value") and info.name not in kept:
                dimension.dim_param = next(fresh)
    for info in declarations:
        forget_sizes(info)
    return model


def _dimensions(info: onnx.ValueInfoProto) -> list[onnx.TensorShapeProto.Dimension]:
    return list(models.tensor_type(info.type).shape.dim)
