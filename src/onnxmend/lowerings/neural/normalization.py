"""Normalisations, from means over axes. Statistics of half-precision tensors are taken in float32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from onnxmend.lowerings.neural.activations import plus
from onnxmend.lowerings.registry import lowering
from onnxmend.model.graphs import is_used
from onnxmend.rewriting import Emitter, Replacement, Site, Tensor

_LAYER_NORM_OPSET = 17
_OLDEST_OPSET_WORTH_RAISING = 11
_HALF_PRECISION_NOTE = (
    "A normalisation is now made of plain operators. Built with --fp16, its squares overflow where values "
    "stray more than 255 from their mean, so compare that engine's outputs with `onnxmend verify`."
)


class Standardised(NamedTuple):
    """The statistics keep their axes, and are at least float32."""

    result: Tensor
    mean: Tensor | None
    variance: Tensor
    deviation: Tensor


def widened(x: Tensor) -> Tensor:
    return x.cast(ir.DataType.FLOAT) if x.dtype.itemsize < 4 else x


def standardise(
    g: Emitter, x: Tensor, axes: Sequence[int], epsilon: float, *, centre: bool = True
) -> Standardised:
    """In the order in which exporters write it, which is the one that TensorRT recognises and fuses."""
    if g.target.has("trtexec-precision-flags"):
        g.work.note(_HALF_PRECISION_NOTE)
    wide = widened(x)
    mean = wide.mean(*axes, keep=True) if centre else None
    centred = wide if mean is None else wide - mean
    variance = g.op("Pow", centred, g.const(2, wide.dtype)).mean(*axes, keep=True)
    deviation = g.op("Sqrt", variance + epsilon)
    return Standardised((centred / deviation).cast(x.dtype), mean, variance, deviation)


def per_channel(vector: Tensor, rank: int) -> Tensor:
    """A vector that lines up with axis 1 of a tensor of this rank."""
    return vector.unsqueeze(0, *range(2, rank))


def wants(site: Site, *outputs: int) -> bool:
    """Whether anything reads one of these optional outputs."""
    return any(is_used(value) for index, value in enumerate(site.node.outputs) if index in outputs)


def layer_norm(g: Emitter, x: Tensor, scale: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
    """Over the last axis. The target's own operator is preferred, as it is safe in half precision."""
    if not g.target.supports("LayerNormalization") or g.work.opset < _OLDEST_OPSET_WORTH_RAISING:
        return plus(standardise(g, x, [-1], epsilon).result * scale, bias)
    g.work.require_opset(_LAYER_NORM_OPSET)
    bias = g.full(scale.sizes, 0, scale.dtype) if bias is None else bias
    return g.op("LayerNormalization", x, scale, bias, axis=-1, epsilon=epsilon)


def trailing_axes(site: Site) -> range:
    return range(site.axis(-1), len(site.fact().dims))


@lowering("LayerNormalization")
def layer_normalization(site: Site, g: Emitter) -> Replacement:
    scale = g.input(1)
    parts = standardise(g, g.input(), trailing_axes(site), site.attr("epsilon", 1e-5))
    assert parts.mean is not None
    stash = ir.DataType(site.attr("stash_type", ir.DataType.FLOAT))
    result = plus(parts.result.cast(scale.dtype) * scale, g.optional(2))
    return result, parts.mean.cast(stash), (1 / parts.deviation).cast(stash)


@lowering("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(site: Site, g: Emitter) -> Replacement:
    scale = g.input(1)
    parts = standardise(g, g.input(), trailing_axes(site), site.attr("epsilon", 1e-5), centre=False)
    return parts.result.cast(scale.dtype) * scale, (1 / parts.deviation).cast(ir.DataType.FLOAT)


def standardise_groups(g: Emitter, x: Tensor, groups: int, epsilon: float) -> Tensor:
    """[N, C, ...] as [N, groups, rest], standardised along the last axis."""
    return standardise(g, g.op("Reshape", x, [0, groups, -1]), [2], epsilon).result


def group_norm(g: Emitter, x: Tensor, scale: Tensor, bias: Tensor, groups: int, epsilon: float) -> Tensor:
    result = standardise_groups(g, x, groups, epsilon).reshape(x.sizes)
    return result * per_channel(scale, x.rank) + per_channel(bias, x.rank)
