"""ONNX Runtime, with every element type moved as raw bytes where numpy has no such type."""

import ctypes
import math
import re
from typing import Any, Literal

import msgspec
import onnxruntime as ort

from onnx_conform.backends import restamp
from onnx_conform.backends.base import Failed, Inference, Job, Origin
from onnx_conform.support.errors import ConformError, Unsupported
from onnx_conform.support.toml_config import Section
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Tensor, Value, from_python, leaves, to_python

_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_CPU = "CPUExecutionProvider"
_OPSET_CEILING = re.compile(r"support for domain ai\.onnx is till opset (\d+)")
_IR_CEILING = re.compile(r"max supported IR version: (\d+)")
_NO_KERNEL = re.compile(r"(?:Could not find an implementation|Failed to find kernel) for (\w+\(\d+\))")
_UNKNOWN_OPERATOR = re.compile(r"(\S+)\(-?\d+\) is not a registered function/op|No Op registered for (\w+)")
_DECLINED = re.compile(
    r"NOT_IMPLEMENTED|is till opset"
    r"|not currently registered or supported|INVALID_GRAPH.*Type Error"  # a function body without that type
    r"|Unsupported model IR version|fallback to CPU EP has been explicitly disabled"
    r"|(?i:not (?:yet |currently )?(?:supported|implemented)|unsupported|only supports?)"
)
# Error codes, source locations and C++ signatures, which hide the one sentence that matters.
_NOISE = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : (?:FAIL : )?|Exception during initialization: "
    r"|Non-zero status code returned while running |Name:'' Status Message: "
    r"|\S+\.(?:cc|h|cpp):\d+ .*?[)>](?: const)?(?: \[with [^\]]*\])? (?!\[with)"
)


class Options(Section, kw_only=True):
    provider: str = _CPU
    provider_options: dict[str, str | int | bool] = msgspec.field(default_factory=dict)
    optimization: Literal["none", "basic", "extended", "all"] = "all"
    threads: int = 1
    lower_opset: bool = True
    session_config: dict[str, str] = msgspec.field(default_factory=dict)


class Adapter:
    def __init__(self, options: Options, origin: Origin) -> None:
        if options.provider not in (available := ort.get_available_providers()):
            raise ConformError(f"onnxruntime has no provider {options.provider!r}; it has {available}")
        self.version: str = ort.__version__
        self._options = options
        self._opset_ceiling: int | None = None
        ort.set_default_logger_severity(4)
        # Otherwise the CPU would quietly pass the cases that the chosen provider lacks.
        no_fallback = {} if options.provider == _CPU else {"session.disable_cpu_ep_fallback": "1"}
        self.settings: dict[str, Any] = {
            "provider": options.provider,
            "provider_options": options.provider_options,
            "level": _LEVELS[options.optimization],
            "threads": options.threads,
            "session_config": no_fallback | options.session_config,
        }
        self._session_options = session = ort.SessionOptions()
        session.graph_optimization_level = getattr(ort.GraphOptimizationLevel, self.settings["level"])
        session.intra_op_num_threads = options.threads
        session.log_severity_level = 4
        for key, value in self.settings["session_config"].items():
            session.add_session_config_entry(key, value)

    def prepare(self, job: Job) -> Inference:
        try:
            session = self._load(job)
        except Exception as error:
            raise _classified(error) from None
        record = job.case.record.data_sets[0]
        names = [str(value.name) for value in record.inputs]
        raw_outputs = any(not dtypes.by_name(value.dtype).is_native for value in record.outputs)

        def run(inputs: list[Value], _: int) -> list[Value]:
            try:
                return _run(session, dict(zip(names, inputs)), raw_outputs)
            except Exception as error:
                raise _classified(error) from None

        return run

    def _load(self, job: Job) -> Any:
        model, record = job.model, job.case.record
        opset, lowered_ir = record.opset or 0, False
        while True:
            ceiling = self._opset_ceiling
            if ceiling and opset > ceiling:
                if not self._options.lower_opset or (record.lowest_opset or opset) > ceiling:
                    raise Unsupported(f"needs opset {opset}; this onnxruntime stops at {ceiling}")
                job.notes.append(f"opset lowered from {opset} to {ceiling}; every node's schema is the same")
                job.lower(opset=ceiling)
                model, opset = restamp.with_opset(model, ceiling), ceiling
            try:
                return self._session(model)
            except Exception as error:
                if (found := _OPSET_CEILING.search(str(error))) and opset > int(found[1]):
                    self._opset_ceiling = int(found[1])
                elif (found := _IR_CEILING.search(str(error))) and self._options.lower_opset and not lowered_ir:
                    job.notes.append(f"IR version lowered to {found[1]}")
                    job.lower(ir_version=int(found[1]))
                    model, lowered_ir = restamp.with_ir_version(model, int(found[1])), True
                else:
                    raise

    def _session(self, model: bytes) -> Any:
        provider = self._options.provider
        session = ort.InferenceSession(
            model, self._session_options, [(provider, self._options.provider_options)], enable_fallback=False
        )
        if provider not in session.get_providers():
            raise ConformError(f"onnxruntime could not start {provider}")
        session.disable_fallback()
        return session


def _classified(error: Exception) -> Exception:
    if isinstance(error, Unsupported | ConformError):
        return error
    message = _NOISE.sub("", str(error)[:4000])
    if found := _NO_KERNEL.search(message):
        return Unsupported(f"no kernel for this version or type: '{found[1]}'")
    if found := _UNKNOWN_OPERATOR.search(message):
        return Unsupported(f"unknown operator: '{found[1] or found[2]}'")
    return Unsupported(message) if _DECLINED.search(message) else Failed(message)


def _run(session: Any, inputs: dict[str, Value], raw_outputs: bool) -> list[Value]:
    if not raw_outputs:
        feeds = {name: _feed(value) for name, value in inputs.items()}
        return [from_python(output) for output in session.run(None, feeds)]
    feeds = {name: _to_ort(value) for name, value in inputs.items()}
    return [_from_ort(output) for output in session.run_with_ort_values(None, feeds)]


def _feed(value: Value) -> Any:
    return to_python(value) if all(tensor.dtype.is_native for tensor in leaves(value)) else _to_ort(value)


def _to_ort(value: Value) -> Any:
    if not isinstance(value, Tensor) or value.dtype is dtypes.STRING:
        raise Unsupported("onnxruntime's Python API cannot mix types that numpy lacks with strings or sequences")
    allocated = ort.OrtValue.ortvalue_from_shape_and_type(list(value.shape), value.dtype.code)
    if raw := value.to_bytes():
        ctypes.memmove(allocated.data_ptr(), raw, len(raw))
    return allocated


def _from_ort(value: Any) -> Value:
    if not value.has_value():
        return None
    if not value.is_tensor():
        raise Unsupported("onnxruntime's Python API cannot return a sequence of a type that numpy lacks")
    dtype, shape = dtypes.by_code(value.element_type()), tuple(value.shape())
    if dtype.is_native:
        return Tensor.from_numpy(value.numpy().copy())
    size = dtype.byte_size(math.prod(shape))
    return Tensor.from_bytes(dtype, shape, ctypes.string_at(value.data_ptr(), size) if size else b"")
