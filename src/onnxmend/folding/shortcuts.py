"""Nodes that are proven to do nothing."""

from __future__ import annotations

import onnx_ir as ir

from onnxmend.analysis import Mismatch, NotKnown, dims
from onnxmend.analysis.shapes.indexing import slice_windows
from onnxmend.rewriting import Site

# With the shape and the type unchanged, each of these returns its first operand.
_SHAPE_ONLY = frozenset({"Cast", "CastLike", "Expand", "Flatten", "Reshape", "Tile"})


def passed_through(site: Site) -> ir.Value | None:
    """The operand that a node returns unchanged, if it is proven to."""
    try:
        index = _unchanged_operand(site)
    except (NotKnown, Mismatch, ValueError):
        return None
    return None if index is None else site.operand(index)


def _unchanged_operand(site: Site) -> int | None:
    if site.op_type == "Identity":
        return 0
    if site.op_type == "Where" and (choice := site.fact().value) is not None and choice.size:
        picked = 1 if choice.all() else 2
        return picked if (choice.all() or not choice.any()) and _is_alike(site, picked) else None
    if site.op_type == "Concat":
        filled = [i for i, fact in enumerate(site.facts) if fact.dims[site.axis(rank=len(fact.dims))] != 0]
        return filled[0] if len(filled) == 1 and _is_alike(site, filled[0]) else None
    if site.op_type == "Slice":
        forwards = all(dims.low(step) > 0 for _, _, step in slice_windows(site).values())
        return 0 if forwards and _is_alike(site, 0) else None
    if site.op_type == "Pad":
        return 0 if set(site.ints("pads") or ()) == {0} else None
    return 0 if site.op_type in _SHAPE_ONLY and _is_alike(site, 0) else None


def _is_alike(site: Site, index: int) -> bool:
    operand, result = site.fact(index), site.result()
    return operand.dtype is not None and operand.dtype == result.dtype and operand.dims == result.dims
