"""Where cases come from: onnx's tests, our declarations, and users' files."""
