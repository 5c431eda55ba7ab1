"""The shapes of each operator's outputs, by family."""

from onnxmend.analysis.shapes import (
    classical,
    elementwise,
    indexing,
    layout,
    neural,
    nms_plugins,
    onnxruntime_ops,
    quantised,
    spatial,
)
from onnxmend.analysis.shapes.table import SHAPE_FUNCTIONS

__all__ = [
    "SHAPE_FUNCTIONS",
    "classical",
    "elementwise",
    "indexing",
    "layout",
    "neural",
    "nms_plugins",
    "onnxruntime_ops",
    "quantised",
    "spatial",
]
