"""Make an ONNX model build in TensorRT, and show that it is still the same model."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from onnxmend.errors import InputError, OnnxmendError
from onnxmend.findings import Finding

if TYPE_CHECKING:
    from onnxmend.explaining.results import Explanation
    from onnxmend.jetson.request import JetsonInference
    from onnxmend.pipeline.bug_report import ReduceReport
    from onnxmend.pipeline.building import build
    from onnxmend.pipeline.checking import check, check_releases
    from onnxmend.pipeline.explaining import explain
    from onnxmend.pipeline.fixing import fix
    from onnxmend.pipeline.inspecting import inspect
    from onnxmend.pipeline.many import check_many
    from onnxmend.pipeline.previewing import PreviewReport, preview
    from onnxmend.pipeline.reducing import reduce
    from onnxmend.pipeline.results import (
        BuildReport,
        Checked,
        CheckReport,
        FixReport,
        InspectReport,
        VerifyReport,
    )
    from onnxmend.pipeline.verifying import verify
    from onnxmend.reports.html import html_page

__all__ = [
    "BuildReport",
    "CheckReport",
    "Checked",
    "Explanation",
    "Finding",
    "FixReport",
    "InputError",
    "InspectReport",
    "JetsonInference",
    "OnnxmendError",
    "PreviewReport",
    "ReduceReport",
    "VerifyReport",
    "build",
    "check",
    "check_many",
    "check_releases",
    "explain",
    "fix",
    "html_page",
    "inspect",
    "preview",
    "reduce",
    "verify",
]

# Loaded on first use: the ONNX libraries are slow to import, and `--help` needs none of them.
_HOMES = {
    "build": "pipeline.building",
    "check": "pipeline.checking",
    "check_many": "pipeline.many",
    "Checked": "pipeline.results",
    "html_page": "reports.html",
    "check_releases": "pipeline.checking",
    "explain": "pipeline.explaining",
    "Explanation": "explaining.results",
    "fix": "pipeline.fixing",
    "inspect": "pipeline.inspecting",
    "verify": "pipeline.verifying",
    **{name: "pipeline.results" for name in __all__ if name.endswith("Report")},
    "JetsonInference": "jetson.request",
    "PreviewReport": "pipeline.previewing",
    "preview": "pipeline.previewing",
    "ReduceReport": "pipeline.bug_report",
    "reduce": "pipeline.reducing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
