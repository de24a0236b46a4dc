"""Generate and run ONNX conformance tests. The public API is `Unsupported` and `cli.main`."""

from onnx_conform.support.errors import Unsupported

__version__ = "0.2.0"
__all__ = ["Unsupported", "__version__"]
