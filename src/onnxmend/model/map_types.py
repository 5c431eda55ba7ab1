"""Carry ONNX's map types through onnx-ir, which has none.

In memory, a map is an `ir.OpaqueType` in the domain `MAP_DOMAIN`, whose name is the type's protobuf text.
"""

from __future__ import annotations

import onnx
from google.protobuf import text_format

MAP_DOMAIN = "onnxmend.map"


def hide_map(declared: onnx.TypeProto) -> None:
    inner = _innermost(declared)
    if inner.HasField("map_type"):
        inner.opaque_type.name = " ".join(str(inner.map_type).split())
        inner.opaque_type.domain = MAP_DOMAIN


def restore_map(declared: onnx.TypeProto) -> None:
    inner = _innermost(declared)
    if inner.opaque_type.domain == MAP_DOMAIN:
        text_format.Parse(inner.opaque_type.name, inner.map_type)


def _innermost(declared: onnx.TypeProto) -> onnx.TypeProto:
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    return declared
