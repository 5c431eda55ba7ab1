"""Export torchvision's detectors with random weights that are scaled until they detect something.

    python benchmarks/export_detectors.py FOLDER [NAME...]

Each gets a folder with `model.onnx` and `sample_0.npz`. No weights are downloaded.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import torch
from torchvision.models import detection

SIDE = 800
DEFAULT = ("maskrcnn_resnet50_fpn", "fasterrcnn_resnet50_fpn")
# The spread that each head's last layer is scaled to, by a part of its name.
SPREADS = {"cls_logits": 2.0, "cls_score": 2.0, "bbox_pred": 0.3, "bbox_reg": 0.3, "mask_fcn_logits": 2.0}


def picture(side: int) -> torch.Tensor:
    """Blotches of colour, so that the features differ from place to place."""
    layers = (torch.rand(1, 3, cells, cells) for cells in (4, 16, 64))
    return sum(torch.nn.functional.interpolate(each, size=side, mode="bilinear") for each in layers)[0] / 3


def calibrate(model: torch.nn.Module, image: torch.Tensor) -> None:
    """In one run, scale each layer so that its output has a known spread."""
    done: set[str] = set()

    def hook_for(name: str):
        def rescale(layer, inputs, output):
            if name in done or not output.numel():
                return output
            done.add(name)
            wanted = next((spread for part, spread in SPREADS.items() if part in name), 1.0)
            offset = 0 if layer.bias is None else layer.bias.mean()
            layer.weight *= wanted / (output - offset).std().clamp(min=1e-12)
            return layer.forward(*inputs)

        return rescale

    kinds = (torch.nn.Conv2d, torch.nn.ConvTranspose2d, torch.nn.Linear)
    layers = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, kinds)]
    hooks = [layer.register_forward_hook(hook_for(name)) for name, layer in layers]
    with torch.no_grad():
        model([image])
    for hook in hooks:
        hook.remove()


def export(name: str, folder: Path, side: int = SIDE, **options: object) -> None:
    torch.manual_seed(0)
    model = getattr(detection, name)(weights=None, weights_backbone=None, min_size=side).eval()
    image = picture(side)
    calibrate(model, image)
    with torch.no_grad():
        (found,) = model([image])
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        model,
        ([image],),
        folder / "model.onnx",
        input_names=["image"],
        output_names=list(found),
        opset_version=11,
        dynamo=False,
        **options,
    )
    np.savez(folder / "sample_0.npz", image=image.numpy())
    print(f"{name}: {len(found['boxes'])} detections")


if __name__ == "__main__":
    for each in sys.argv[2:] or DEFAULT:
        export(each, Path(sys.argv[1], each))
