"""Python source that builds a model, in the most readable form that loses nothing."""

import copy
from contextlib import suppress
from typing import Any

import onnx
from onnx import numpy_helper

from onnx_conform.repro.literals import compressed, text_block
from onnx_conform.values import models
from onnx_conform.values.tensors import Tensor

_LONGEST_TEXT = 100_000


def model_source(model: onnx.ModelProto) -> str:
    with suppress(Exception):  # the printer writes some things that the parser cannot read
        text = onnx.printer.to_text(model).strip()
        if len(text) <= _LONGEST_TEXT and _canonical(onnx.parser.parse_model(text)) == _canonical(model):
            head, end, rest = text.partition("\n>\n")
            if head.count("\n") <= 2:  # only the IR version and the opsets
                text = f"<{' '.join(line.strip() for line in head.splitlines()[1:])}>\n{rest}" if end else text
            block = text_block("\n" + text)
            return f"onnx.parser.parse_model({block})"
    return f"onnx.load_from_string({compressed(model.SerializeToString(deterministic=True))})"


def _canonical(model: onnx.ModelProto) -> bytes:
    model = copy.deepcopy(model)
    _normalise(model)
    return model.SerializeToString(deterministic=True)


def _normalise(message: Any) -> None:
    """Remove what differs only in spelling: how a tensor is stored, and empty against absent names."""
    if isinstance(message, onnx.TensorProto):
        message.CopyFrom(models.tensor_proto(message.name, Tensor.from_numpy(numpy_helper.to_array(message))))
        return
    if isinstance(message, onnx.AttributeProto) and message.HasField("t"):
        message.t.name = ""
    for field, value in message.ListFields():
        if isinstance(value, str) and not value:
            message.ClearField(field.name)
        elif field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                _normalise(item)
