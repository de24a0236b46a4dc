"""Our own oracle as a backend, to check it against cases that it did not make."""

from typing import Any

import onnx

from onnx_conform import __version__
from onnx_conform.backends.base import Inference, Job, Origin
from onnx_conform.oracle.expect import true_values
from onnx_conform.oracle.nodes import require_known
from onnx_conform.support.toml_config import Section


class Options(Section):
    pass


class Adapter:
    optimises = False

    def __init__(self, options: Options, origin: Origin) -> None:
        self.version = __version__
        self.settings: dict[str, Any] = {}
        self.files: list[str] = []

    def prepare(self, job: Job) -> Inference:
        model = onnx.load_from_string(job.model)
        require_known(model)
        return lambda inputs, _: true_values(model, inputs)
