"""DepthToSpace and SpaceToDepth, as a transposition between two reshapes."""

from __future__ import annotations

from onnxmend.lowerings.registry import lowering
from onnxmend.rewriting import Emitter, Site, Tensor


@lowering("DepthToSpace")
def depth_to_space(site: Site, g: Emitter) -> Tensor:
    x, block = g.input(), site.attr("blocksize")
    batch, depth, height, width = x.sizes
    channels = depth // block**2
    if site.attr("mode") == "CRD":
        spread = x.reshape([batch, channels, block, block, height, width]).transpose([0, 1, 4, 2, 5, 3])
    else:
        spread = x.reshape([batch, block, block, channels, height, width]).transpose([0, 3, 4, 1, 5, 2])
    return spread.reshape([batch, channels, height * block, width * block])


@lowering("SpaceToDepth")
def space_to_depth(site: Site, g: Emitter) -> Tensor:
    x, block = g.input(), site.attr("blocksize")
    batch, channels, height, width = x.sizes
    tiles = x.reshape([batch, channels, height // block, block, width // block, block])
    order = [0, 1, 3, 5, 2, 4] if site.attr("mode") == "CRD" else [0, 3, 5, 1, 2, 4]
    return tiles.transpose(order).reshape([batch, channels * block**2, height // block, width // block])
