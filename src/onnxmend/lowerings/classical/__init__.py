"""The operators of `ai.onnx.ml`, as onnxruntime computes them: the specification leaves much open."""

DOMAIN = "ai.onnx.ml"
