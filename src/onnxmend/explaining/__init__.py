"""From a TensorRT log to its causes. Nothing here imports numpy, the ONNX libraries or a rule."""
