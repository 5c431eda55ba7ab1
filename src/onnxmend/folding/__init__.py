"""Doing ahead of time whatever does not depend on the inputs' contents."""

from onnxmend.folding.fold import fold
from onnxmend.folding.functions import inline_functions

__all__ = ["fold", "inline_functions"]
