"""Numpy kernels for onnxruntime's own operators, written from their schemas' text and not from the oracle."""
