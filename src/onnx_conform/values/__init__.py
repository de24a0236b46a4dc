"""Element types, tensors, what is expected of an output, and comparing it with what came."""
