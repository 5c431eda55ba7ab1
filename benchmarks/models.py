"""The models of the benchmark. Each is exported, downloaded or generated when it is first needed."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

HERE = Path(__file__).parent

FULL_SIZE_DETECTORS = ("maskrcnn_resnet50_fpn", "fasterrcnn_resnet50_fpn")
DETECTORS = (*FULL_SIZE_DETECTORS, "fcos_resnet50_fpn")
TRANSFORMERS = ("swin_t",)
DOWNLOADS = {"all-MiniLM-L6-v2": "Xenova/all-MiniLM-L6-v2"}
REAL = (*DETECTORS, *TRANSFORMERS, *DOWNLOADS)

_DOWNLOAD = (
    "import huggingface_hub, shutil, sys;"
    "shutil.copyfile(huggingface_hub.hf_hub_download(sys.argv[1], 'onnx/model.onnx'), sys.argv[2])"
)
_SEPARATE = (
    "import onnx, sys;"
    "onnx.save(onnx.load(sys.argv[1]), sys.argv[2], save_as_external_data=True, location='model.weights')"
)
EXTERNAL = "-external"


def model(name: str, store: Path) -> Path:
    """`name` is one of `REAL`, maybe with `EXTERNAL` after it, or a generated one such as `chain-3000`."""
    if not (store / name).exists():
        store.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=store) as scratch:
            (folder := Path(scratch, name)).mkdir()
            subprocess.run([sys.executable, *_recipe(name, folder, store)], check=True, stdout=sys.stderr)
            folder.rename(store / name)
    return store / name / "model.onnx"


def given(paths: Sequence[Path]) -> Iterator[Path]:
    """A folder stands for the .onnx files under it."""
    for path in paths:
        yield from sorted(path.rglob("*.onnx")) if path.is_dir() else [path]


def _recipe(name: str, folder: Path, store: Path) -> list[str | Path]:
    if name in DETECTORS:
        return [HERE / "export_detectors.py", folder.parent, name]
    if name in TRANSFORMERS:
        return [HERE / "export_transformer.py", folder.parent, name]
    if name in DOWNLOADS:
        return ["-c", _DOWNLOAD, DOWNLOADS[name], folder / "model.onnx"]
    if name.endswith(EXTERNAL):
        return ["-c", _SEPARATE, model(name.removesuffix(EXTERNAL), store), folder / "model.onnx"]
    kind, size = name.split("-")
    return [HERE / "generated.py", kind, folder / "model.onnx", size]
