"""Shape tensors: those whose values decide the shape of another, and which TensorRT works out on the host."""
