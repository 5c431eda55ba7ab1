"""The operators that onnxruntime's optimiser writes, taken apart again as its CPU kernels compute them."""

DOMAIN = "com.microsoft"
