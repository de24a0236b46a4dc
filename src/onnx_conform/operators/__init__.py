"""Every operator's declaration. Each module below here that declares some exports them as `DECLARATIONS`."""

import importlib
import pkgutil

from onnx_conform.operators.declare import Family, Operator

_FOUND: list[Operator | Family] = [
    declared
    for module in pkgutil.walk_packages(__path__, f"{__name__}.")
    for declared in getattr(importlib.import_module(module.name), "DECLARATIONS", ())
]
DECLARATIONS = {declared.full_name: declared for declared in _FOUND}  # as ids spell them
assert len(DECLARATIONS) == len(_FOUND), "a name is declared twice"
OPERATORS = {(declared.domain, declared.name): declared for declared in _FOUND if isinstance(declared, Operator)}
