"""Read a user's .onnx or .onnxtxt file, within the limits."""

from collections.abc import Callable
from pathlib import Path

import onnx
from onnx import external_data_helper

from onnx_conform.support import limits
from onnx_conform.support.errors import blaming
from onnx_conform.support.files import check_size, read_bytes, read_text


def read_model(path: Path, check: Callable[[onnx.ModelProto], None] = onnx.checker.check_model) -> onnx.ModelProto:
    """With its external weights inside it. onnx refuses any that lie outside the model's folder."""
    model = read_graph_only(path)
    with blaming(path):
        named = {
            entry.value
            for tensor in model.graph.initializer
            for entry in tensor.external_data
            if entry.key == "location"
        }
        weights = [path.parent / name for name in named]
        for weight in weights:
            if not weight.resolve().is_relative_to(path.parent.resolve()):
                raise ValueError(f"external weights {weight} lie outside the model's folder")
        total = sum(file.stat().st_size for file in (path, *weights))
        check_size("with its external weights", total, limits.MODEL_BYTES, exact=False)
        external_data_helper.load_external_data_for_model(model, str(path.parent))
        check(model)
        return model


def read_graph_only(path: Path) -> onnx.ModelProto:
    """Unchecked, and without its external weights."""
    with blaming(path):
        if path.suffix.lower() == ".onnxtxt":
            return _parsed(path)
        return onnx.load_from_string(read_bytes(path, limits.MODEL_BYTES))


def _parsed(path: Path) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(read_text(path, limits.MODEL_BYTES))
    except onnx.parser.ParseError as error:
        (message,) = error.args
        raise ValueError(message.decode(errors="replace") if isinstance(message, bytes) else message) from None
