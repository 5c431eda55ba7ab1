"""Evidence that two models compute the same: `compare.compare_models` is the way in.

This file imports nothing, because the child process that runs onnxruntime imports it too.
"""
