"""Files as people name and save them."""

import gzip
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from onnxmend.builder import installed_builders
from tests.harness import parse
from tests.jetson import models
from tests.safety.support import ADAPT, on_linux

LATIN_1 = pytest.param(os.fsdecode(b"mod\xe8les"), marks=on_linux, id="latin-1")


@pytest.mark.parametrize("name", ["Mes modèles 模型 (v2) [100%] 'it' $HOME", LATIN_1])
def test_every_command_takes_any_name(cli, side_inputs, name):
    Path(name).mkdir()
    model, output, sample, log, engine, reduced = (
        f"{name}/{name}{ending}" for ending in (".onnx", " 2.onnx", ".npz", ".log", ".engine", " 3.onnx")
    )
    weights = np.linspace(-1, 1, 512, dtype=np.float32)
    proto = parse("m (float[512] x) => (float[512] y) { a = Mul(x, w)  y = Mish(a) }", 18, w=weights)
    onnx.save(proto, "plain.onnx", save_as_external_data=True, location="poids é.bin")
    Path("plain.onnx").rename(model)
    Path("poids é.bin").rename(f"{name}/poids é.bin")
    Path("build.log").rename(log)
    np.savez(sample, x=weights)

    assert cli("check --target 8.2 --no-builder", model).status == 1
    assert cli("verify", model, model).status == 0
    assert cli("inspect", model).status == 0
    assert cli("explain --json", log, "--model", model).json["causes"]
    fixed = cli("fix --target 8.2 --no-builder --json", model, "-o", output, "--sample", sample).json
    assert (fixed["output"], fixed["verification"]["status"]) == (output, "passed")
    assert cli("verify", model, output).status == 0
    assert cli("reduce --target 8.2 --no-builder", model, "-o", reduced).status == 0
    if installed_builders():
        assert cli("build", output, "-o", engine).status == 0 and Path(engine).stat().st_size


def test_labels_and_pictures_as_people_save_them(cli):
    onnx.save(models.ssd(), "ssd.onnx")
    Path("mes étiquettes.txt").write_bytes("pomme\r\npêche mûre\r\npoire\r\n\r\n".encode("utf-16"))
    Image.fromarray(models.frame()).convert("CMYK").save("l'été.JPG")
    adapt = f"fix ssd.onnx {ADAPT} --labels"
    assert cli(adapt, "mes étiquettes.txt", "-o", "déjà vu.onnx").status == 0
    assert Path("déjà vu.labels.txt").read_bytes() == "BACKGROUND\npomme\npêche mûre\npoire\n".encode()
    assert cli("preview", "déjà vu.onnx", "l'été.JPG").status == 0 and Path("l'été.preview.png").exists()


def test_samples_as_people_save_them(cli):
    x = np.arange(6).reshape(2, 3) - 2
    np.savez_compressed("unnamed.npz", x[None].astype(">f8"))
    np.save("columns.npy", np.asfortranarray(x))
    outcome = cli("verify mish.onnx mish.onnx --sample unnamed.npz --sample columns.npy -v")
    assert outcome.status == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_logs_as_people_save_them(cli, side_inputs, encoding):
    saved = f"Répertoire de C:\\\r\n\x1b[31m{Path('build.log').read_text()}\x1b[0m\r\n".encode(encoding)
    causes = cli("explain build.log --json").json["causes"]
    for contents in (saved, gzip.compress(saved)):
        Path("saved.txt").write_bytes(contents)
        assert cli("explain saved.txt --json").json["causes"] == causes != []
