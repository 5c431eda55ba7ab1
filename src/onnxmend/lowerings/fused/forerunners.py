"""Operators that onnxruntime had before ONNX did, and those that ONNX withdrew and onnxruntime kept."""

from __future__ import annotations

from onnxmend.lowerings.fused import DOMAIN
from onnxmend.lowerings.neural.activations import scaled
from onnxmend.lowerings.positions import scalar
from onnxmend.lowerings.registry import lowering
from onnxmend.model.signatures import attribute_value
from onnxmend.rewriting import Emitter, Site, Tensor


@lowering("GatherND", "Trilu", domain=DOMAIN)
def standard_namesake(site: Site, g: Emitter) -> Tensor:
    return g.op(site.op_type, *g.inputs, **{k: attribute_value(v) for k, v in site.node.attributes.items()})


@lowering("GridSample", domain=DOMAIN)
def grid_sample(site: Site, g: Emitter) -> Tensor:
    mode = site.attr("mode", "bilinear")
    options = {name: site.attr(name) for name in ("align_corners", "padding_mode")}
    return g.op(
        "GridSample", *g.inputs, mode=mode.removeprefix("bi") if g.work.opset >= 20 else mode, **options
    )


@lowering("Range", domain=DOMAIN)
def range_(site: Site, g: Emitter) -> Tensor:
    step = g.optional(2)
    return g.op("Range", scalar(g.input(0)), scalar(g.input(1)), 1 if step is None else scalar(step))


@lowering("Affine")
def affine(site: Site, g: Emitter) -> Tensor:
    return scaled(g.input(), site.attr("alpha", 1.0)) + float(site.attr("beta", 0.0))


@lowering("Scale")
def scale(site: Site, g: Emitter) -> Tensor:
    return scaled(g.input(), site.attr("scale", 1.0))


@lowering("Crop")
def crop(site: Site, g: Emitter) -> Tensor:
    x = g.input()
    left, top, right, bottom = site.attr("border")
    height, width = site.attr("scale") or (x.size(2) - top - bottom, x.size(3) - left - right)
    return x.slice(2, top, top + height).slice(3, left, left + width)


@lowering("DynamicSlice")
def dynamic_slice(site: Site, g: Emitter) -> Tensor:
    return g.op("Slice", *g.inputs)
