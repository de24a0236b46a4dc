"""Copies of a model and of a result with only what is known to be safe to share. stand_ins.py draws the values."""

import copy
from collections import defaultdict
from typing import Any

import onnx

from onnx_conform.bounds import long_sums
from onnx_conform.results.records import Result
from onnx_conform.values import models

_DATA = "raw_data float_data double_data int32_data int64_data uint64_data string_data"
_VALUES = "f i s t g tp sparse_tensor floats ints strings tensors graphs type_protos"
# By message, the fields that say what a model computes. Any other is dropped, as is one that a later onnx adds.
_KEPT = {
    "ModelProto": "ir_version opset_import graph functions",
    "OperatorSetIdProto": "domain version",
    "FunctionProto": "name domain overload input output attribute attribute_proto node opset_import",
    "GraphProto": "name node initializer input output",
    "NodeProto": "name op_type domain overload input output attribute",
    "AttributeProto": f"name ref_attr_name type {_VALUES}",
    "TensorProto": f"name dims data_type {_DATA}",
    "SparseTensorProto": "values indices dims",
    "ValueInfoProto": "name type",
    "TypeProto": "tensor_type sequence_type map_type optional_type",
    "Tensor": "elem_type shape",
    "Sequence": "elem_type",
    "Optional": "elem_type",
    "Map": "key_type value_type",
    "TensorShapeProto": "dim",
    "Dimension": "dim_value dim_param",
}
# The fields that hold a name of the user's, and what the new names start with. An empty start drops the name.
_NAMES = {
    "GraphProto.name": "graph",
    "NodeProto.name": "",
    "Dimension.dim_param": "n",
    **dict.fromkeys(["NodeProto.input", "NodeProto.output", "FunctionProto.input", "FunctionProto.output"], "v"),
    **dict.fromkeys(["TensorProto.name", "ValueInfoProto.name"], "v"),
}
_LOCAL = "local"
# The fields of a result that hold nothing of the values. A backend's message and log may quote them.
_OF_A_RESULT = (
    "id", "status", "ops", "dtype", "op", "opset", "hash", "size", "seconds", "stage", "kind", "basis", "worst",
    "wrong_elements", "output", "lowered", "out_of_scope", "past_opset", "thanks_to", "has_right_values", "changed",
    "fault", "by_oracle", "unoptimised", "attempts", "after", "expected", "expected_kinds", "reason", "unexpected",
)  # fmt: skip


def without_values(result: Result) -> Result:
    safe = Result(**{name: getattr(result, name) for name in _OF_A_RESULT})
    if result.message:
        safe.message = (
            f"{result.cause if result.kind else result.status}; the rest may quote your values, so it is left out"
        )
    return safe


def stripped(original: onnx.ModelProto) -> onnx.ModelProto:
    """Without doc strings, metadata and other annotations, which hold source paths and stack traces."""
    model = copy.deepcopy(original)
    model.DiscardUnknownFields()
    for message in _messages_in(model):
        for field, _ in message.ListFields():
            if field.name not in _KEPT[message.DESCRIPTOR.name].split():
                message.ClearField(field.name)
    onnx.helper.set_model_props(model, dict([long_sums.METADATA]))
    return model


def renamed(original: onnx.ModelProto) -> onnx.ModelProto:
    model, names = copy.deepcopy(original), _NewNames()
    _rename_functions(model, names)
    for message in _messages_in(model):
        for field, value in message.ListFields():
            if (start := _NAMES.get(f"{message.DESCRIPTOR.name}.{field.name}")) is None:
                continue
            if isinstance(value, str | bytes):
                setattr(message, field.name, start and names.of(start, value))
            else:
                value[:] = [names.of(start, name) for name in value]
    return model


def _messages_in(message: Any) -> Any:
    """A message comes before those in it, which are looked for only afterwards."""
    yield message
    for field, value in message.ListFields():
        for item in ([value] if hasattr(value, "ListFields") else value) if field.message_type else ():
            yield from _messages_in(item)


class _NewNames:
    def __init__(self) -> None:
        self._numbers: dict[str, dict[object, int]] = defaultdict(dict)

    def of(self, start: str, old: object) -> str:
        numbers = self._numbers[start]
        return f"{start}{numbers.setdefault(old, len(numbers))}" if old else ""


def _rename_functions(model: onnx.ModelProto, names: _NewNames) -> None:
    functions = models.functions_of(model)
    for node in models.every_node(model):
        is_call = (key := (models.domain_of(node), node.op_type, node.overload)) in functions
        for attribute in node.attribute:
            attribute.name = names.of("a", attribute.name) if is_call else attribute.name
            if attribute.ref_attr_name:
                attribute.ref_attr_name = names.of("a", attribute.ref_attr_name)
        if is_call:
            node.domain, node.op_type = _LOCAL, names.of("Function", key)
        node.ClearField("overload")
    for key, function in functions.items():
        function.domain, function.name = _LOCAL, names.of("Function", key)
        function.ClearField("overload")
        function.attribute[:] = [names.of("a", name) for name in function.attribute]
        for default in function.attribute_proto:
            default.name = names.of("a", default.name)
    for owner in (model, *model.functions):
        imports = {entry.domain: entry.version for entry in owner.opset_import}
        owner.ClearField("opset_import")
        kept = {domain: imports[domain] for domain in imports if domain in (*models.DEFAULT_DOMAINS, models.ML_DOMAIN)}
        for domain, version in (kept | ({_LOCAL: 1} if functions else {})).items():
            owner.opset_import.add(domain=domain, version=version)
