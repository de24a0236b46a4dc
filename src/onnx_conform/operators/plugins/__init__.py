"""Operators that other packages add through the entry point `onnx_conform.operators`. See docs/own-operators.md."""
