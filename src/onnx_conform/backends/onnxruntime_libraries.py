"""Load a plugin provider and custom-operator libraries into onnxruntime."""

import importlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnxruntime as ort

from onnx_conform.backends.base import Origin
from onnx_conform.backends.onnxruntime_errors import brief
from onnx_conform.support.errors import ConformError, with_causes


@dataclass(frozen=True)
class Plugin:
    path: str
    name: str  # under which it is registered
    device_number: int
    device: Any
    provider_options: dict[str, str]

    @property
    def settings(self) -> dict[str, object]:
        return {"path": self.path, "name": self.name, "device": self.device_number, "options": self.provider_options}

    @property
    def hardware(self) -> str:
        """CPU, GPU or NPU."""
        return str(self.device.device.type.name)

    def add_to(self, session_options: Any) -> None:
        session_options.add_provider_for_devices([self.device], self.provider_options)


def load_plugin(
    library: str, provider: str, device_number: int, provider_options: Mapping[str, object], origin: Origin
) -> Plugin:
    path = _located(library, "provider_library", origin)
    where = f"{origin.config}: options.provider_library: {path}"
    if not hasattr(ort, "register_execution_provider_library"):
        raise ConformError(f"{where}: onnxruntime {ort.__version__} takes no plugin providers; upgrade it")
    built_in = ort.get_ep_devices()
    # Some libraries take their provider's name from this one, which a built-in provider's would clash with.
    name = "plugin" if any(device.ep_name == provider for device in built_in) else provider
    try:
        ort.register_execution_provider_library(name, path)
    except Exception as error:
        raise ConformError(f"{where} does not load as a plugin provider: {brief(error)}") from None
    offered = ort.get_ep_devices()[len(built_in) :]
    if not offered:
        raise ConformError(f"{where} offers no device on this machine; is its hardware there, with a driver?")
    devices = [device for device in offered if device.ep_name == provider]
    if not devices:
        names = " or ".join(sorted({repr(device.ep_name) for device in offered}))
        raise ConformError(f"{where} does not offer {provider}; set options.provider to {names}")
    if device_number >= len(devices):
        listed = ", ".join(f"{at} ({each.device.vendor} {each.device.type.name})" for at, each in enumerate(devices))
        raise ConformError(f"{where} has no device {device_number}; options.provider_device may be {listed}")
    as_text = {key: str(value) for key, value in provider_options.items()}
    return Plugin(path, name, device_number, devices[device_number], as_text)


def loadable_custom_operators(libraries: list[str], origin: Origin) -> list[str]:
    """The libraries' paths. They are tried together, as a session takes them."""
    paths, trial = [_located(library, "custom_op_libraries", origin) for library in libraries], ort.SessionOptions()
    for path in paths:
        try:
            trial.register_custom_ops_library(path)
        except Exception as error:
            raise ConformError(
                f"{origin.config}: options.custom_op_libraries: {path} does not load as custom operators: "
                f"{brief(error)}"
            ) from None
    return paths


def _located(library: str, option: str, origin: Origin) -> str:
    """A path from the config file, or a package that tells its library's path, as those on PyPI do."""
    where, path = f"{origin.config}: options.{option}", os.path.abspath(origin.folder_of(option) / library)
    if library.isidentifier() and not os.path.isfile(path):
        try:
            path = os.path.abspath(importlib.import_module(library).get_library_path())
        except Exception as error:
            raise ConformError(
                f"{where}: {library!r} is neither a file nor a package with get_library_path(): {with_causes(error)}"
            ) from None
    if not os.path.isfile(path):
        raise ConformError(f"{where}: {path}: no such file")
    return path
