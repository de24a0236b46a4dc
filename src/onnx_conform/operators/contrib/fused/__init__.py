"""What onnxruntime's optimisers write in place of several standard nodes."""
