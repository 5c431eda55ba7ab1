"""Resize and Upsample, one axis after another, by gathers and weights."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction

import numpy as np

from onnxmend.analysis import dims
from onnxmend.analysis.dims import Dim
from onnxmend.lowerings.image.resize_axis import Interpolation, Stretch
from onnxmend.lowerings.image.sampling import FLOAT, INDEX, Tap, along, floor, real, total, within
from onnxmend.lowerings.registry import lowering
from onnxmend.rewriting import Decline, Emitter, Site, Size, Tensor

_LARGEST_DENOMINATOR = 1024
_MOST_LENGTHS_TRIED = 1 << 20


def has_sizes(site: Site) -> bool:
    sizes = site.optional("sizes")
    return sizes is not None and sizes.size != 0


def listed_axes(site: Site) -> list[int]:
    """The axes that `scales`, `sizes` and `roi` speak of."""
    return site.axes() or list(range(len(site.fact().dims)))


def respell(site: Site, g: Emitter) -> Tensor:
    """The same Resize with every axis listed, no operand left blank, and known scales as weights."""
    x, axes = g.input(), listed_axes(site)
    if has_sizes(site):
        sizes = x.sizes
        for entry, axis in enumerate(axes):
            sizes[axis] = g.input("sizes").gather(entry)
        return g.again([*g.inputs[:3], g.vector(sizes)], axes=None)[0]
    given = g.input("scales")
    scales = g.vector([given.gather(axes.index(a)) if a in axes else 1.0 for a in range(x.rank)], FLOAT)
    leading = g.inputs[:2] if site.opset >= 11 else [x]
    return g.again([*leading, scales if scales.constant is None else g.literal(scales)], axes=None)[0]


@lowering("Resize", "Upsample")
def resize(site: Site, g: Emitter) -> Tensor:
    x, how = g.input(), Interpolation.of(site)
    if how.mode != "nearest" and not x.dtype.is_floating_point():
        raise Decline("runtimes round interpolated integers differently, so no rewrite is exact")
    stretches = _stretches(site, g)
    resized = _is_resized(g, stretches.values())
    outside = []
    for axis, stretch in stretches.items():
        outputs = g.arange(stretch.new_length, FLOAT)
        # onnxruntime copies an axis whose scale is 1, and a tensor whose shape stays, in every mode.
        moved = (_is_resized(g, [stretch]) if how.antialias else resized) & ~stretch.scale(g).equals(1.0)
        if moved.constant is not None and not moved.constant:
            continue
        position = g.where(moved, how.positions(stretch, outputs), outputs)
        x = _resample(x, axis, how, stretch, position)
        if stretch.crop is not None:
            outside.append(along(~within(position, 0.0, real(g, stretch.length) - 1.0), axis, x.rank))
    for beyond in outside:
        x = g.where(beyond, g.const(np.float32(site.attr("extrapolation_value"))).cast(x.dtype), x)
    return x


def _resample(x: Tensor, axis: int, how: Interpolation, stretch: Stretch, position: Tensor) -> Tensor:
    def weighted(tap: Tap) -> Tensor:
        return x.gather(tap.index, axis) * along(tap.weight.cast(x.dtype), axis, x.rank)

    if how.mode == "nearest":
        return x.gather(how.nearest(stretch, position), axis)
    if how.antialias:
        return weighted(how.antialiased_taps(stretch, position)).sum(axis + 1)
    return total(map(weighted, how.taps(stretch, position)))


def _is_resized(g: Emitter, stretches: Collection[Stretch]) -> Tensor:
    changes = [~g.as_tensor(each.length).equals(each.new_length) for each in stretches]
    certain = [change for change in changes if change.constant]
    return certain[0] if certain else functools.reduce(operator.or_, changes, g.const(False))


def _stretches(site: Site, g: Emitter) -> dict[int, Stretch]:
    """The axes that may change."""
    x, axes, result = g.input(), listed_axes(site), site.result().shape
    stretches = _from_sizes(site, g) if has_sizes(site) else _from_scales(site, g)
    for axis, stretch in list(stretches.items()):
        proven = None if result is None else result[axis]
        if stretch.given_scale is None and proven == x.shape[axis]:
            del stretches[axis]
        elif isinstance(proven, int):
            stretches[axis] = replace(stretch, new_length=proven)
    roi = g.optional("roi")
    if site.attr("coordinate_transformation_mode") == "tf_crop_and_resize" and roi is not None:
        roi, listed = roi.cast(FLOAT), axes if roi.shape == (2 * len(axes),) else list(range(x.rank))
        for axis, stretch in stretches.items():
            entry = listed.index(axis)
            stretches[axis] = replace(stretch, crop=(roi.gather(entry), roi.gather(entry + len(listed))))
    return stretches


def _from_sizes(site: Site, g: Emitter) -> dict[int, Stretch]:
    x, sizes = g.input(), g.input("sizes")
    asked = {a: Stretch(x.size(a), _size(sizes.gather(entry))) for entry, a in enumerate(listed_axes(site))}
    policy = site.attr("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return asked
    choose = g.minimum if policy == "not_larger" else g.maximum
    scale = functools.reduce(choose, (each.scale(g) for each in asked.values()))
    return {
        axis: Stretch(each.length, _size(floor(scale * real(g, each.length) + 0.5)), scale)
        for axis, each in asked.items()
    }


def _from_scales(site: Site, g: Emitter) -> dict[int, Stretch]:
    x, scales = g.input(), g.input("scales")
    stretches = {}
    for entry, axis in enumerate(listed_axes(site)):
        scale, length = scales.gather(entry), x.size(axis)
        if scale.constant == 1:
            continue
        ratio = None if scale.constant is None else _as_ratio(float(scale.constant), x.shape[axis])
        if ratio is None:
            stretches[axis] = Stretch(length, _size(floor(real(g, length) * scale)), scale)
        else:
            stretches[axis] = Stretch(length, length * ratio.numerator // ratio.denominator, scale)
    return stretches


def _as_ratio(scale: float, length: Dim) -> Fraction | None:
    """A fraction that gives the same new lengths as a scale does: old targets have no floats in shapes."""
    ratio = Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR)
    if ratio == scale:
        return ratio
    if dims.high(length) > _MOST_LENGTHS_TRIED:
        return None
    lengths = np.arange(int(dims.low(length)), int(dims.high(length)) + 1)
    scaled = np.floor(lengths.astype(np.float32) * np.float32(scale))
    return ratio if np.array_equal(scaled, lengths * ratio.numerator // ratio.denominator) else None


def _size(whole: Tensor) -> Size:
    return whole.cast(INDEX) if whole.constant is None else int(whole.constant)
