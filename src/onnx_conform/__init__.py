"""Generate and run ONNX conformance tests. docs/python.md and docs/own-operators.md describe the public API."""

import importlib
from typing import TYPE_CHECKING

from onnx_conform.support.errors import ConformError, Unsupported

__version__ = "0.2.0"
__all__ = [
    "CheckResult",
    "ConformError",
    "CustomOperator",
    "Example",
    "ExpectedOutput",
    "NumpyReference",
    "Tolerance",
    "Unsupported",
    "__version__",
    "check",
    "expect",
]

# Each is imported when it is first used, since a plain run loads neither onnx nor the oracle.
_MODULES = {
    "api.checking": ("CheckResult", "check"),
    "api.expecting": ("ExpectedOutput", "expect"),
    "operators.plugins.public": ("CustomOperator", "Example", "NumpyReference", "Tolerance"),
}

if TYPE_CHECKING:
    from onnx_conform.api.checking import CheckResult, check
    from onnx_conform.api.expecting import ExpectedOutput, expect
    from onnx_conform.operators.plugins.public import CustomOperator, Example, NumpyReference, Tolerance
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
