"""The flags that turn FP16 on in trtexec."""

from __future__ import annotations

from collections.abc import Iterable

from onnxmend.precision.result import HalfPrecision, Kept
from onnxmend.targets import Target

PINS_FLAG = "--layerPrecisions="
PINS_SUFFIX = ".fp32-layers.txt"


def pin_list(layers: Iterable[Kept]) -> str:
    """The value of `--layerPrecisions`. trtexec splits each entry at its last colon."""
    return ",".join(f"{each.layer}:fp32" for each in layers)


def trtexec_flags(half: HalfPrecision | None, target: Target) -> list[str]:
    """None at all unless FP16 was asked for, nor where it would reach layers that cannot be pinned."""
    if half is None or not target.has("trtexec-precision-flags"):
        return []
    if not half.kept:
        return ["--fp16"]
    if not target.has("trtexec-layer-precisions"):
        return []
    return ["--fp16", "--precisionConstraints=obey", f"{PINS_FLAG}{pin_list(half.kept)}"]
