"""Exact rewrites of one operator into plainer ones. Each module of this package adds a family."""

import importlib
import pkgutil

from onnxmend.lowerings.registry import has_lowering, lower, lowering

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_family.name)

__all__ = ["has_lowering", "lower", "lowering"]
