"""The adapters between our values and a backend's. Only a worker process imports them."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from onnx_conform.support import toml_config
from onnx_conform.support.errors import ConformError

if TYPE_CHECKING:
    from onnx_conform.backends.base import Backend

DEFAULT = "onnxruntime"
# The module, beside this one, of each backend that we ship.
BUILT_IN = {
    "onnxruntime": "onnxruntime_backend",
    "reference": "reference_backend",
    "iree": "iree_backend",
    "openvino": "openvino_backend",
    "command": "command_backend",
    "oracle": "oracle_backend",
}


def load(name: str, options: dict[str, Any], config_path: str, option_files: dict[str, str]) -> "Backend":
    from onnx_conform.backends.base import Origin

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # importing it now fails
    try:
        module = importlib.import_module(f"{__name__}.{BUILT_IN.get(name, 'module_backend')}")
    except ImportError as error:
        raise ConformError(f"backend {name} cannot be imported: {error}") from None
    checked = toml_config.convert(options, module.Options, f"{config_path or name}: [options]")
    backend: Backend = module.Adapter(checked, Origin(name, config_path or name, option_files))
    return backend
