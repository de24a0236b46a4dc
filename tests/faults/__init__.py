"""Backends with one known bug each, and backends that differ from the oracle but are sound."""

import importlib
import pkgutil

from faults import families
from faults.declare import DECLARED, Variant


def discover() -> list[Variant]:
    for module in pkgutil.iter_modules(families.__path__):
        importlib.import_module(f"{families.__name__}.{module.name}")
    return list(DECLARED.values())
