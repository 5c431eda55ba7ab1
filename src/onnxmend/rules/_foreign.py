"""Telling whose operator a node is, which decides the rule that speaks for it."""

from __future__ import annotations

from onnxmend.rewriting import Site

# onnxruntime keeps these in the standard domain, at opsets where ONNX does not define them.
_LODGERS = frozenset(
    {"Affine", "Crop", "DynamicSlice", "LayerNormalization", "Scale", "SimplifiedLayerNormalization"}
)


def belongs_to_onnxruntime(site: Site) -> bool:
    if site.node.domain == "":
        return site.signature is None and site.op_type in _LODGERS
    return site.node.domain.startswith(("com.microsoft", "com.ms."))


def is_declared_plugin(site: Site) -> bool:
    """The parser goes by the operator's name alone, and prefers an importer of its own to any plugin."""
    target = site.target
    return site.op_type in target.declared_plugins and not target.supports(site.op_type)
