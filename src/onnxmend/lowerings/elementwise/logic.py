"""Comparisons, logic and selection."""

from __future__ import annotations

from onnxmend.lowerings.registry import lowering
from onnxmend.rewriting import Emitter, Site, Tensor


@lowering("CastLike")
def cast_like(site: Site, g: Emitter) -> Tensor:
    dtype, saturate = g.input(1).dtype, site.attr("saturate", 1)
    return g.input().cast(dtype) if saturate else g.op("Cast", g.input(), to=dtype, saturate=saturate)
