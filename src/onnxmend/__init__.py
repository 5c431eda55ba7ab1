"""Make an ONNX model build in TensorRT, and show that it is still the same model."""
