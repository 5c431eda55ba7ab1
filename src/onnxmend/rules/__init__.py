"""The rules. Each module of this package is one: it defines `RULE`, and its docstring is its page."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxmend.rewriting import Rule


@cache
def all_rules() -> tuple[Rule, ...]:
    names = sorted(
        module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")
    )
    return tuple(importlib.import_module(f"{__name__}.{name}").RULE for name in names)
