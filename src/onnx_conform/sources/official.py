"""The node tests of the installed onnx, which exist only as Python modules that build them on import."""

import importlib
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnx_conform.cases.case import Case
from onnx_conform.suite.selection import Selection

_PACKAGE = "onnx.backend.test.case.node"


class Official:
    name = origin = "official"
    is_fixed = True

    def parts(self, selection: Selection) -> list[str]:
        root = Path(importlib.import_module(_PACKAGE).__path__[0])
        paths = sorted(path for path in root.rglob("*.py") if path.stem != "__init__")
        modules = [".".join(path.relative_to(root).with_suffix("").parts) for path in paths]
        # The pooling modules loop in Python and take half of the time.
        return sorted(modules, key=lambda module: not module.endswith("pool"))

    def load(self, part: str, selection: Selection) -> Iterator[Case]:
        from onnx_conform.sources.upstream import upstream_case

        for test in _import_tests(f"{_PACKAGE}.{part}"):
            case_id = f"{self.name}/{test.name}"
            if selection.takes_id(case_id):
                yield upstream_case(case_id, test.model, test.data_sets, test.rtol, test.atol)


def _import_tests(module: str) -> list[Any]:
    import numpy as np

    registry: Any = importlib.import_module(_PACKAGE)
    base = importlib.import_module("onnx.backend.test.case.base")
    tests: list[Any] = []
    sys.modules.pop(module, None)
    with (
        _patched(registry, _NodeTestCases=tests, _existing_names={}, _TargetOpType=None),
        _patched(np, empty=np.zeros),  # some tests feed the uninitialised memory of np.empty
        _patched(base, process_snippet=lambda *_: ("", "")),  # reads source code, for onnx's docs only
        warnings.catch_warnings(action="ignore"),
    ):
        importlib.import_module(module)
    return tests


@contextmanager
def _patched(module: object, **attributes: object) -> Iterator[None]:
    saved = {name: getattr(module, name, None) for name in attributes}
    vars(module).update(attributes)
    try:
        yield
    finally:
        vars(module).update(saved)
