"""Moving a model to another opset without changing what it computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from onnxmend.model.signatures import attribute_value, signature_of
from onnxmend.rewriting.emitter import Emitter, Replacement, edit
from onnxmend.rewriting.signals import Decline
from onnxmend.rewriting.workspace import Site, Workspace

_OLDEST_OPSET = 7
_FIRST_IR_VERSION_FOR_OPSET = {9: 4, 10: 5, 11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11}


def convert_opset(work: Workspace, version: int) -> None:
    """Raise the opset. On `Decline`, the model is as it was."""
    old = work.opset
    sites = [work.site(node) for node in work.nodes() if node.domain == ""]
    if old < _OLDEST_OPSET and any(s.signature != signature_of(s.op_type, _OLDEST_OPSET) for s in sites):
        raise Decline(f"the repair needs opset {version}, and opset {old} is too old to convert")
    work.model.opset_imports[""] = version
    needed = (ir_version for opset, ir_version in _FIRST_IR_VERSION_FOR_OPSET.items() if opset <= version)
    work.model.ir_version = max(work.model.ir_version, *needed, 0)
    for site in sites:
        changed = _MEANING_CHANGES.get(site.op_type)
        adapt = changed[1] if changed and old < changed[0] <= version else _same_parameters
        if adapt is not _same_parameters or _form_differs(site, version):
            with edit(work, site, None) as g:
                g.replace(site.node, adapt(site, g))


def _form_differs(site: Site, version: int) -> bool:
    new = signature_of(site.op_type, version)
    if new is None or site.signature is None:
        return False
    spellings = {formal.spelling for formal in new.attributes.values()}
    return any(name not in spellings for name in site.node.attributes)


def _parameters(site: Site) -> dict[str, Any]:
    assert site.signature is not None
    given = {
        name: site.node.attributes.get(formal.spelling) for name, formal in site.signature.attributes.items()
    }
    return {name: attribute_value(attribute) for name, attribute in given.items() if attribute is not None}


def _same_parameters(site: Site, g: Emitter) -> Replacement:
    parameters = _parameters(site)
    if site.op_type == "TopK":
        parameters["k"] = [parameters["k"]]
    if parameters.pop("spatial", 1) != 1:
        raise Decline("BatchNormalization with spatial=0 has no later form")
    return g.multi(site.op_type, len(site.node.outputs), *g.inputs, **parameters)


def _softmax(site: Site, g: Emitter) -> Replacement:
    """Before opset 13, these work on all the axes from `axis` on, taken together."""
    x, axis = g.input(), site.attr("axis")
    if axis == -1 or (x.fact.rank is not None and axis == x.rank - 1):
        return g.op(site.op_type, x, axis=axis)
    return g.op(site.op_type, g.op("Flatten", x, axis=axis), axis=1).reshape(g.op("Shape", x))


def _resize(site: Site, g: Emitter) -> Replacement:
    scales = g.input("scales")
    if g.work.opset < 11:
        return g.op("Resize", g.input(), scales=scales, mode=site.attr("mode"))
    x, modes = g.input(), {"mode": site.attr("mode"), "coordinate_transformation_mode": "asymmetric"}
    may_shrink = site.op_type == "Resize" and (scales.constant is None or (scales.constant < 1).any())
    if site.attr("mode") == "nearest" and may_shrink:  # opset 10 rounds up where it shrinks
        x = g.op("Resize", x, scales=g.minimum(scales, 1.0), nearest_mode="ceil", **modes)
        scales = g.maximum(scales, 1.0)
        if scales.constant is not None and (scales.constant == 1).all():
            return x
    return g.op("Resize", x, scales=scales, nearest_mode="floor", **modes)


def _image_scaler(site: Site, g: Emitter) -> Replacement:
    """Every parser has this, but onnxruntime withdrew it at opset 10."""
    x = g.input()
    return x * site.attr("scale", 1.0) + g.const(site.attr("bias", [0.0]), x.dtype).unsqueeze(1, 2)


def _grid_sample(site: Site, g: Emitter) -> Replacement:
    return g.again(g.inputs, mode=site.attr("mode").removeprefix("bi"))


# The opset at which an operator's meaning or defaults changed, and how to keep the earlier one.
_MEANING_CHANGES: dict[str, tuple[int, Callable[[Site, Emitter], Replacement]]] = {
    "GridSample": (20, _grid_sample),
    "Hardmax": (13, _softmax),
    "ImageScaler": (10, _image_scaler),
    "LogSoftmax": (13, _softmax),
    "Resize": (11, _resize),
    "RoiAlign": (16, lambda site, g: g.again(g.inputs, coordinate_transformation_mode="output_half_pixel")),
    "Scatter": (11, lambda site, g: g.op("ScatterElements", *g.inputs, axis=site.attr("axis"))),
    "Softmax": (13, _softmax),
    "Upsample": (10, _resize),
}
