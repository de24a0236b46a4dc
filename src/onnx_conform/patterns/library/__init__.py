"""Every pattern. Each module here exports its own as `PATTERNS`."""

import importlib
import pkgutil

from onnx_conform.patterns.pattern import Pattern

_FOUND: list[Pattern] = [
    pattern
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for pattern in importlib.import_module(module.name).PATTERNS
]
PATTERNS = {pattern.name: pattern for pattern in _FOUND}
assert len(PATTERNS) == len(_FOUND), "a name is declared twice"
