"""The functions from model to model that can go in front of a backend: the optimisers that we know, or any other."""

import importlib
import os
import re
from typing import Any

import msgspec

from onnx_conform.backends import importing
from onnx_conform.support.errors import ConformError, Unsupported, message_of, suggest, with_causes

CONVERTER = "version-converter"
_INSTALL = "install the `optimisers` extra: pip install 'onnx-conform[optimisers]'"
_CONVERTER_DECLINES = re.compile(
    r"(?i)No Adapter|No Previous Version|unallowed type|not supported|unsupported|must be constant"
    r"|cannot be (?:performed|converted|represented)|must have value|in opset \d+ requires"
)
_ASSERTION = re.compile(r"^\S+:\d+: \w+(?:\(\))?: Assertion `.*?` failed: ", re.DOTALL)


class Call(msgspec.Struct, frozen=True):
    """How a transform is called, by us and by a reproducer."""

    module: str
    attribute: str
    arguments: tuple[int, ...] = ()  # after the model
    has_verdict: bool = False  # it returns the model, and whether that passed its own check
    environment: dict[str, str] = {}


KNOWN = {
    "onnxslim": Call("onnxslim", "slim"),
    "onnxscript": Call("onnxscript.optimizer", "optimize"),
    # Where z3 is installed, it would spend seconds on a proof that changes no model.
    "onnxsim": Call("onnxsim", "simplify", has_verdict=True, environment={"ONNXSIM_CERTIFY": "0"}),
    "onnxoptimizer": Call("onnxoptimizer", "optimize"),
    CONVERTER: Call("onnx.version_converter", "convert_version"),
}
NAMES = f"{', '.join(KNOWN)}[=OPSET], or MODULE:ATTR"


def require_well_named(name: str) -> None:
    """Raises ValueError, so that the caller can say where the name came from."""
    if not (name in KNOWN or re.fullmatch(rf"{CONVERTER}=[1-9][0-9]{{0,3}}|[^\s:]+:[^\s:]+", name)):
        raise ValueError(f"{name!r} is no transform{suggest(name, KNOWN)}; give {NAMES}")


class Transform:
    def __init__(self, name: str) -> None:
        known, _, opset = name.partition("=")
        self._is_converter = known == CONVERTER
        call = KNOWN.get(known) or Call(*name.split(":"))  # type: ignore[arg-type]
        os.environ.update(call.environment)
        try:
            if known in KNOWN:  # before the working directory can shadow it
                importlib.import_module(call.module)
            self._function = importing.imported(call.module, call.attribute)
        except Exception as error:
            hint = f"; {_INSTALL}" if known in KNOWN else ""
            raise ConformError(f"cannot load transform {name}: {with_causes(error)}{hint}") from None
        if not callable(self._function):
            raise ConformError(f"transform {name} is no function from a ModelProto to a ModelProto")
        self.call = msgspec.structs.replace(call, arguments=(_target(opset),)) if self._is_converter else call
        self.version = re.sub(r"^v(?=\d)", "", importing.version_of(self._function, call.module))
        self.files = [] if known in KNOWN else importing.files_of(call.module)

    def __call__(self, model: Any) -> Any:
        try:
            returned = self._function(model, *self.call.arguments)
        except Exception as error:
            if self._is_converter and _CONVERTER_DECLINES.search(message := _ASSERTION.sub("", message_of(error))):
                raise Unsupported(message) from None
            raise
        if not self.call.has_verdict:
            return returned
        if not returned[1]:
            raise ValueError("its own check of the result failed")
        return returned[0]


def _target(opset: str) -> int:
    import onnx

    newest = onnx.defs.onnx_opset_version()
    if opset and int(opset) > newest:
        raise ConformError(f"transform {CONVERTER}={opset}: onnx {onnx.__version__} stops at opset {newest}")
    return int(opset or newest)
