"""Every operator's declaration. Each module here that declares some exports them as `DECLARATIONS`."""

import importlib
import pkgutil

from onnx_conform.operators.declare import Family, Operator

DECLARATIONS: dict[str, Operator | Family] = {
    declared.name: declared
    for module in pkgutil.iter_modules(__path__)
    for declared in getattr(importlib.import_module(f"{__name__}.{module.name}"), "DECLARATIONS", ())
}
OPERATORS = {name: declared for name, declared in DECLARATIONS.items() if isinstance(declared, Operator)}
