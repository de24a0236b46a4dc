"""Python source that builds a model, in the most readable form that loses nothing."""

import copy
from contextlib import suppress

import onnx
from onnx import numpy_helper

from onnx_conform.graph.nodes import messages_in
from onnx_conform.repro.literals import compressed, text_block
from onnx_conform.values import dtypes, models

_LONGEST_TEXT = 20_000
# The parser stores numbers in typed fields. Backends read those of these types, but may lack those of the others.
_READ_IN_ANY_FORM = {dtypes.by_name(name).code for name in ["f32", "f64", "i8", "u8", "i32", "i64", "bool", "string"]}
_STORE_AS_BYTES = """
for tensor in model.graph.initializer:  # as raw data, like the case
    tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))"""


def model_source(model: onnx.ModelProto) -> str:
    """What follows `model = ` in a script."""
    with suppress(Exception):  # the printer writes some things that the parser cannot read
        text = onnx.printer.to_text(model).strip()
        if len(text) <= _LONGEST_TEXT and (finish := _finishing(onnx.parser.parse_model(text), model)) is not None:
            head, end, rest = text.partition("\n>\n")
            if head.count("\n") <= 2:  # only the IR version and the opsets
                text = f"<{' '.join(line.strip() for line in head.splitlines()[1:])}>\n{rest}" if end else text
            block = text_block("\n" + text)
            return f"onnx.parser.parse_model({block}){finish}"
    return f"onnx.load_from_string({compressed(model.SerializeToString(deterministic=True))})"


def _finishing(parsed: onnx.ModelProto, model: onnx.ModelProto) -> str | None:
    """The statements that make the parsed model equal to the case's, or None if there are none."""
    wanted = _canonical(model)
    if _canonical(parsed) == wanted:
        return ""
    if any(tensor.external_data for tensor in parsed.graph.initializer):
        return None
    for tensor in parsed.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    return _STORE_AS_BYTES if _canonical(parsed) == wanted else None


def _canonical(original: onnx.ModelProto) -> bytes:
    """Remove what differs only in spelling: how a common tensor is stored, and empty against absent names."""
    model = copy.deepcopy(original)
    for each in messages_in(model):
        if isinstance(each, onnx.TensorProto) and each.data_type in _READ_IN_ANY_FORM and not each.external_data:
            each.CopyFrom(models.tensor_proto(each.name, models.tensor_of(each)))
        elif isinstance(each, onnx.AttributeProto) and each.HasField("t"):
            each.t.name = ""
        for field, value in each.ListFields():
            if value == "":
                each.ClearField(field.name)
    return model.SerializeToString(deterministic=True)
