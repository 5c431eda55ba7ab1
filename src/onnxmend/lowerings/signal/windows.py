"""The cosine windows."""

from __future__ import annotations

import math

import onnx_ir as ir

from onnxmend.lowerings.positions import only_element
from onnxmend.lowerings.registry import lowering
from onnxmend.rewriting import Emitter, Site, Tensor

# The weights of cos(0), cos(angle), cos(2 * angle).
_WEIGHTS = {
    "BlackmanWindow": (0.42, -0.5, 0.08),
    "HammingWindow": (25 / 46, -21 / 46),
    "HannWindow": (0.5, -0.5),
}


def has_usual_weights(site: Site) -> bool:
    return all(
        math.isclose(*pair, rel_tol=1e-6) for pair in zip(_weights(site), _WEIGHTS[site.op_type], strict=True)
    )


def _weights(site: Site) -> list[float]:
    first, second, *others = _WEIGHTS[site.op_type]
    return [site.attr("alpha", first), -site.attr("beta", -second), *others]


@lowering(*_WEIGHTS)
def window(site: Site, g: Emitter) -> Tensor:
    dtype, size = ir.DataType(site.attr("output_datatype")), only_element(g.input())
    working = dtype if dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT
    period = g.as_tensor(size if site.attr("periodic") else size - 1).cast(working)
    angles = g.arange(size, working) * (2 * math.pi) / period
    level, *weights = _weights(site)
    waves = [g.op("Cos", angles * harmonic) * weight for harmonic, weight in enumerate(weights, 1)]
    return (sum(waves[1:], waves[0]) + level).cast(dtype)
