"""onnxruntime's own operators, of which deployed models are mostly made. See docs/contrib.md."""
