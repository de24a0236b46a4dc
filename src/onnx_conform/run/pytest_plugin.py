"""pytest loads this in every run, so it only adds options. The rest is imported if one of them is given."""

from typing import Any

import pytest

_OPTIONS: dict[str, dict[str, Any]] = {
    "suite": {"metavar": "SUITE", "help": "default: the official cases in tests_generated"},
    "backend": {"metavar": "NAME"},
    "config": {"action": "append", "default": [], "metavar": "FILE"},
    "select": {"action": "append", "default": [], "metavar": "GLOB", "help": "as -k of onnx-conform"},
    "op": {"action": "append", "default": [], "metavar": "NAME"},
    "type": {"action": "append", "default": [], "metavar": "NAME"},
    "like": {"metavar": "MODEL"},
    "exclude": {"action": "append", "default": [], "metavar": "GLOB"},
    "set": {"action": "append", "default": [], "metavar": "KEY=VALUE"},
    "feed": {"metavar": "MODE", "help": "inputs, constant-shapes, constants or symbolic"},
    "transform": {"metavar": "NAME", "help": "an optimiser's name, or MODULE:ATTR"},
    "timeout": {"type": float, "metavar": "SECONDS"},
}


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("onnx-conform").addoption
    add("--onnx-conform", action="store_true", help="one test for each ONNX case; the options below imply it")
    for name, details in _OPTIONS.items():
        # All plugins share one namespace, and the ONNX Backend Scoreboard has an `onnx_backend` of its own.
        add(f"--onnx-{name}", dest=f"onnx_conform_{name}", **details)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.option.onnx_conform or any(config.getoption(f"onnx_conform_{name}") for name in _OPTIONS):
        from onnx_conform.run.pytest_cases import Conformance

        config.pluginmanager.register(Conformance(config))
