"""Whether a transformed model can stand in for the original: it is as valid, and has the same interface."""

import copy
from collections.abc import Iterator, Sequence

import onnx
from onnx import helper

from onnx_conform.cases.declared import DeclaredShape, conflict, shape_of
from onnx_conform.suite.records import CaseRecord, DataSetRecord
from onnx_conform.support.text import one_line
from onnx_conform.values import models

# The schema allows every float, but onnx infers types through a function body that has float32 constants.
_CHECKED_BY_A_FLOAT32_BODY = ("MeanVarianceNormalization",)


def objection(
    original: onnx.ModelProto, changed: onnx.ModelProto, record: CaseRecord, is_for_onnxruntime: bool = False
) -> str | None:
    """Nothing is held against the changed model that is true of the original too."""
    changed = models.with_onnxruntimes_apart(changed) if is_for_onnxruntime else changed
    if (cause := why_invalid(changed)) and not why_invalid(original):
        changed = models.with_operators_apart(changed, _CHECKED_BY_A_FLOAT32_BODY.__contains__)
        if why_invalid(changed):
            return f"the result is an invalid model: {cause}"
    if (cause := why_names_clash(changed)) and not why_names_clash(original):
        return f"the result is an invalid model: {cause}"
    for name in _lost_functions(original, changed):
        return f"the result is an invalid model: it calls the local function {name!r}, but no longer defines it"
    sides = {
        "input": (models.fed_inputs(original.graph), models.fed_inputs(changed.graph)),
        "output": (list(original.graph.output), list(changed.graph.output)),
    }
    for side, (before, after) in sides.items():
        for difference in _differences(side, before, after):
            return f"the interface changed: {difference}"
    for data_set in record.data_sets:
        if (cause := why_unfit(changed, data_set)) and not why_unfit(original, data_set):
            return f"the result declares shapes that the case contradicts: {cause}"
    return None


def with_interface_of(original: onnx.ModelProto, changed: onnx.ModelProto) -> onnx.ModelProto:
    """The changed model, taking and giving what the original does. It may be invalid, as when an output is gone."""
    restored = copy.deepcopy(changed)
    graph, fed = restored.graph, models.fed_inputs(original.graph)
    reading = [helper.make_node("Identity", [old], [new]) for old, new in _renamed(fed, models.fed_inputs(graph))]
    giving = [helper.make_node("Identity", [new], [old]) for old, new in _renamed(original.graph.output, graph.output)]
    constants = {tensor.name for tensor in graph.initializer}
    for field in ("node", "input", "output"):
        graph.ClearField(field)
    graph.node.extend([*reading, *changed.graph.node, *giving])
    graph.input.extend([*fed, *(info for info in changed.graph.input if info.name in constants)])
    graph.output.extend(original.graph.output)
    return restored


def _renamed(before: Sequence[onnx.ValueInfoProto], after: Sequence[onnx.ValueInfoProto]) -> list[tuple[str, str]]:
    """The names that are gone, each with the new one in its place."""
    old, new = ([info.name for info in infos] for infos in (before, after))
    gone, come = [name for name in old if name not in new], [name for name in new if name not in old]
    return list(zip(gone, come)) if len(gone) == len(come) else []


def why_invalid(model: onnx.ModelProto) -> str | None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except Exception as error:  # its own, and whatever its C++ throws
        return one_line(str(error).replace("[ShapeInferenceError] ", ""), 600) or type(error).__name__
    return None


def why_names_clash(model: onnx.ModelProto) -> str | None:
    try:
        models.require_distinct_node_names(model)
    except onnx.checker.ValidationError as error:
        return one_line(str(error), 600)
    return None


def _lost_functions(original: onnx.ModelProto, changed: onnx.ModelProto) -> Iterator[str]:
    """onnx's checker takes the call of a missing function for a vendor's operator."""
    kept = models.functions_of(changed)
    lost = {key: function for key, function in models.functions_of(original).items() if key not in kept}
    return (node.op_type for node in models.every_node(changed) if models.called_function(node, lost))


def _differences(
    side: str, before: Sequence[onnx.ValueInfoProto], after: Sequence[onnx.ValueInfoProto]
) -> Iterator[str]:
    old_names, new_names = ([info.name for info in infos] for infos in (before, after))
    if old_names != new_names:
        yield f"the {side}s were {old_names}, and are {new_names}"
    for old, new in zip(before, after):
        if _kind(old.type) != _kind(new.type):
            yield f"{side} {old.name!r} was {_kind(old.type)}, and is {_kind(new.type)}"
        old_shape, new_shape = _shape(old), _shape(new)
        if conflict(old_shape, new_shape) or (side == "input" and _is_narrower(new_shape, old_shape)):
            yield f"{side} {old.name!r} had the shape {old_shape}, and has {new_shape}"


def _kind(declared: onnx.TypeProto) -> str:
    if declared.HasField("optional_type"):
        return f"optional({_kind(declared.optional_type.elem_type)})"
    if declared.HasField("sequence_type"):
        return f"seq({_kind(declared.sequence_type.elem_type)})"
    if declared.HasField("map_type"):
        return f"map({_element(declared.map_type.key_type)}, {_kind(declared.map_type.value_type)})"
    return _element(declared.tensor_type.elem_type)


def _element(code: int) -> str:
    return onnx.TensorProto.DataType.Name(code).lower() if code in onnx.TensorProto.DataType.values() else str(code)


def _shape(info: onnx.ValueInfoProto) -> DeclaredShape:
    return shape_of(models.tensor_type(info.type))


def _is_narrower(new: DeclaredShape, old: DeclaredShape) -> bool:
    """An input that now has a size no longer takes all that it did."""
    return any(isinstance(a, int) and isinstance(b, str) for a, b in zip(new or (), old or ()))


def why_unfit(model: onnx.ModelProto, data_set: DataSetRecord) -> str | None:
    """A backend may trust a declared size, or that two dimensions of one name are equal."""
    sizes: dict[str, int] = {}
    infos = (*models.fed_inputs(model.graph), *model.graph.output)
    for info, value in zip(infos, (*data_set.inputs, *data_set.outputs)):
        declared = _shape(info)
        if declared is None or value.shape is None or (value.check and value.check.basis == "disputed"):
            continue
        bound = [
            sizes.setdefault(size, real) if isinstance(size, str) and size != "?" else size
            for size, real in zip(declared, value.shape)
        ]
        if len(declared) != len(value.shape) or conflict(bound, value.shape):
            return f"{info.name!r} is declared as {declared}, and is {list(value.shape)}"
    cause = why_invalid(_with_input_sizes(model, data_set)) if sizes and model.graph.value_info else None
    return cause if cause and not why_invalid(model) else None  # or else the sizes are not to blame


def _with_input_sizes(model: onnx.ModelProto, data_set: DataSetRecord) -> onnx.ModelProto:
    sized = copy.deepcopy(model)
    for info, value in zip(models.fed_inputs(sized.graph), data_set.inputs):
        for dimension, size in zip(info.type.tensor_type.shape.dim, value.shape or ()):
            dimension.dim_value = size
    return sized
