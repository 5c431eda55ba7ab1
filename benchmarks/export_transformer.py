"""Export one of torchvision's transformers, with random weights.

python benchmarks/export_transformer.py FOLDER NAME
"""

from __future__ import annotations

import sys
from pathlib import Path

import torch
from torchvision import models

SIDE = 224


def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        models.get_model(name, weights=None).eval(),
        (torch.rand(1, 3, SIDE, SIDE),),
        folder / "model.onnx",
        input_names=["image"],
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    export(sys.argv[2], Path(sys.argv[1], sys.argv[2]))
