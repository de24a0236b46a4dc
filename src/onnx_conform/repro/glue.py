"""What each backend's template needs to know of the config and the case."""

import os
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from onnx_conform import backends
from onnx_conform.backends import command_backend, iree_backend, module_backend
from onnx_conform.run.session import Session
from onnx_conform.suite.records import CaseRecord, ValueRecord
from onnx_conform.values import dtypes

_OPENVINO_NAMES = {"bool": "boolean", "f8e4m3fn": "f8e4m3"}


def glue_for(session: Session, record: CaseRecord) -> dict[str, Any]:
    """A worker has already accepted the options; they take the same trip through JSON here."""
    options = msgspec.json.decode(msgspec.json.encode(session.config.settings.options))
    folder = session.config.path.absolute().parent if session.config.path else Path.cwd()
    if session.backend == "iree":
        return _iree(msgspec.convert(options, iree_backend.Options), record, folder)
    if session.backend == "command":
        return _command(msgspec.convert(options, command_backend.Options), record, folder)
    if session.backend not in backends.BUILT_IN:
        return _module(msgspec.convert(options, module_backend.Options), session.backend)
    # Importing the other adapters would load their backends into this process.
    types = _openvino_types(record) if session.backend == "openvino" else {}
    return {"template": session.backend, "options": options} | types


def _openvino_types(record: CaseRecord) -> dict[str, Any]:
    first = record.data_sets[0]
    fed, returned = ([dtypes.by_name(value.dtype) for value in side] for side in (first.inputs, first.outputs))
    return {
        "input_types": {d.code: _OPENVINO_NAMES.get(d.name, d.name) for d in fed},
        "raw_types": {_OPENVINO_NAMES.get(d.name, d.name): d.code for d in returned if not d.is_native},
    }


def _located(program: str, folder: Path) -> str:
    found = shutil.which(folder / program) if "/" in program else None
    return os.path.abspath(found) if found else program


def _iree(options: iree_backend.Options, record: CaseRecord, folder: Path) -> dict[str, Any]:
    upgrade = options.upgrade_opset
    upgrading = ["--opset-version", str(upgrade)] if upgrade and upgrade > (record.opset or upgrade) else []
    importer = _located(options.importer or "iree-import-onnx", folder)
    compiler = _located(options.compiler or "iree-compile", folder)
    runtime = _located(options.runtime or "iree-run-module", folder)
    return {
        "template": "iree",
        "importing": [importer, "model.onnx", "-o", "model.mlir", *upgrading],
        "compiling": [compiler, "model.mlir", "-o", "model.vmfb", *options.compile_flags],
        "running": [runtime, "--module=model.vmfb", *options.run_flags],
        "input_types": [value.iree_element for value in record.data_sets[0].inputs],
        "output_types": [_iree_spellings(value) for value in record.data_sets[0].outputs],
    }


def _iree_spellings(value: ValueRecord) -> dict[str, int]:
    dtype = dtypes.by_name(value.dtype)
    signed = f"{'s' if dtype.kind == 'int' else 'u'}i{dtype.bits}" if dtype.is_integer else None
    return {spelling: dtype.code for spelling in (dtype.iree, value.iree_element, signed) if spelling}


def _command(options: command_backend.Options, record: CaseRecord, folder: Path) -> dict[str, Any]:
    def filled(command: list[str]) -> list[str]:
        words = {"{config_dir}": str(folder), "{ops}": ",".join(record.ops), "{id}": record.id}
        for placeholder, word in words.items():
            command = [argument.replace(placeholder, word) for argument in command]
        return [_located(program, folder) for program in command[:1]] + command[1:]

    first = record.data_sets[0]
    returned = [dtypes.by_name(value.dtype) for value in first.outputs]
    return {
        "template": "command",
        "compiling": filled(options.compile),
        "running": filled(options.run),
        "env": options.env,
        "input_types": {dtypes.by_name(value.dtype).numpy_name: value.dtype for value in first.inputs},
        "output_types": {name: d.code for d in returned for name in (d.name, d.onnx_name, d.numpy_name)},
    }


def _module(options: module_backend.Options, name: str) -> dict[str, Any]:
    registered = metadata.entry_points(group=module_backend.ENTRY_POINTS)
    module, _, attribute = (registered[name].value if name in registered.names else name).partition(":")
    return {"template": "module", "module": module, "attribute": attribute, "options": options}
