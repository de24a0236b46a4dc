"""pytest loads this in every run, so it only adds options. The rest is imported if one of them is given."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("onnx-conform").addoption
    add("--onnx-conform", action="store_true", help="one test for each ONNX case; the options below imply it")
    add("--onnx-suite", metavar="SUITE", help="default: the official cases in tests_generated")
    add("--onnx-backend", metavar="NAME")
    add("--onnx-config", action="append", default=[], metavar="FILE")
    add("--onnx-select", action="append", default=[], metavar="GLOB", help="as -k of onnx-conform")
    add("--onnx-op", action="append", default=[], metavar="NAME")
    add("--onnx-timeout", type=float, metavar="SECONDS")


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    names = ("conform", "suite", "backend", "config", "select", "op", "timeout")
    if any(config.getoption(f"onnx_{name}") for name in names):
        from onnx_conform.run.pytest_cases import Conformance

        config.pluginmanager.register(Conformance(config))
