"""What onnxruntime's quantisers write: operators that read bytes with their scales and zero points."""
