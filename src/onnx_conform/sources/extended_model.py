"""The name under which the reducer of forests knows how to write an attribute."""

from onnx_conform.operators.building import attribute_of

__all__ = ["attribute_of"]
