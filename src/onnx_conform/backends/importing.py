"""Import what a user names as MODULE:ATTR."""

import importlib
import os
import sys
from functools import reduce
from typing import Any


def imported(module_name: str, attribute: str) -> Any:
    """The working directory is on the import path."""
    sys.path.insert(0, os.getcwd())
    module = importlib.import_module(module_name)
    return reduce(getattr, attribute.split("."), module) if attribute else module


def version_of(found: object, module_name: str) -> str:
    owners = (found, sys.modules.get(module_name), sys.modules.get(module_name.partition(".")[0]))
    return str(next(filter(None, (getattr(owner, "__version__", None) for owner in owners)), "unknown"))


def files_of(module_name: str) -> list[str]:
    """The files of the module's package that have been imported."""
    package = module_name.partition(".")[0]
    modules = [module for name, module in sorted(sys.modules.items()) if name.partition(".")[0] == package]
    return [path for module in modules if (path := getattr(module, "__file__", None)) and os.path.isfile(path)]
