"""The public Python functions. `onnx_conform` exports them."""
