"""Reading, writing and walking ONNX models."""
