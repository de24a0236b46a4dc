"""What each backend's template needs: the adapter's settings, and how that backend spells the case."""

from typing import Any

from onnx_conform import backends
from onnx_conform.results.hiding import with_secrets_replaced
from onnx_conform.suite.records import CaseRecord, ValueRecord
from onnx_conform.values import dtypes

Glue = dict[str, Any]


class _FromEnvironment(str):
    """In a script, it stands for the variable of this name."""

    def __repr__(self) -> str:
        return f"os.environ[{str(self)!a}]"


def glue_for(backend: str, settings: Glue, record: CaseRecord) -> Glue:
    spelling = {"iree": _iree, "command": _command, "openvino": _openvino}.get(backend)
    template = backend if backend in backends.BUILT_IN else "module"
    variables: list[str] = []

    def from_environment(name: str, _: Any) -> str:
        variables.append(name)
        return _FromEnvironment(name)

    settings = with_secrets_replaced(settings, from_environment)
    return {"template": template, "variables": variables} | settings | (spelling(settings, record) if spelling else {})


def reads_external_data(backend: str, settings: Glue) -> bool:
    """Whether the backend reads external data from its files. Any other is handed a model with the data inside."""
    return backend in ("onnxruntime", "openvino") or (backend == "command" and settings["external_data"])


def _openvino(settings: Glue, record: CaseRecord) -> Glue:
    first, names = record.data_sets[0], settings["type_names"]
    fed, returned = ([dtypes.by_name(value.dtype) for value in side] for side in (first.inputs, first.outputs))
    return {
        "input_types": {d.code: names.get(d.name, d.name) for d in fed},
        "raw_types": {names.get(d.name, d.name): d.code for d in returned if not d.is_native},
    }


def _iree(settings: Glue, record: CaseRecord) -> Glue:
    upgrade = settings["upgrade_opset"]
    upgrading = ["--opset-version", str(upgrade)] if upgrade and upgrade > (record.opset or upgrade) else []
    return {
        "importing": [settings["importer"], "model.onnx", "-o", "model.mlir", *upgrading],
        "compiling": [settings["compiler"], "model.mlir", "-o", "model.vmfb", *settings["compile_flags"]],
        "running": [settings["runtime"], "--module=model.vmfb", *settings["run_flags"]],
        "input_types": [value.iree_element for value in record.data_sets[0].inputs],
        "output_types": [_iree_spellings(value) for value in record.data_sets[0].outputs],
    }


def _iree_spellings(value: ValueRecord) -> dict[str, int]:
    dtype = dtypes.by_name(value.dtype)
    signed = f"{'s' if dtype.kind == 'int' else 'u'}i{dtype.bits}" if dtype.is_integer else None
    return {spelling: dtype.code for spelling in (dtype.iree, value.iree_element, signed) if spelling}


def _command(settings: Glue, record: CaseRecord) -> Glue:
    def filled(command: list[str]) -> list[str]:
        words = {"{ops}": ",".join(record.ops), "{id}": record.id}
        for placeholder, word in words.items():
            command = [argument.replace(placeholder, word) for argument in command]
        return command

    first = record.data_sets[0]
    returned = [dtypes.by_name(value.dtype) for value in first.outputs]
    return {
        "compiling": filled(settings["compile"]),
        "running": filled(settings["run"]),
        "input_types": {dtypes.by_name(value.dtype).numpy_name: value.dtype for value in first.inputs},
        "output_types": {name: d.code for d in returned for name in (d.name, d.onnx_name, d.numpy_name)},
    }
