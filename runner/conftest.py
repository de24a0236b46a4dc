"""Makes `pytest runner` run the ONNX cases. `pytest --help` lists the options under "onnx-conform"."""

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.option.onnx_conform = True
