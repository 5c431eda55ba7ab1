"""The same input gives the same bytes, and a repaired model needs no repair."""

import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from examples.broken_detector import broken_detector
from tests.safety.mutation import seeds

TARGETS = ("rtx", "8.2", "7.1")
REPAIR_ALL = """
import sys
from pathlib import Path
from onnxmend import fix

for model in sorted(Path("models").iterdir()):
    for target in sys.argv[2:]:
        output = Path(sys.argv[1], f"{model.stem}.{target}.onnx")
        print(fix(model, output, target=target, builder=False, verify=False).findings)
"""


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    """Each run's findings and files."""
    folder = tmp_path_factory.mktemp("runs")
    (folder / "models").mkdir()
    for number, model in enumerate([broken_detector(), *seeds()]):
        onnx.save(model, folder / f"models/{number}.onnx")
    runs = []
    for seed in ("1", "2"):
        (folder / seed).mkdir()
        command = [sys.executable, "-c", REPAIR_ALL, seed, *TARGETS]
        said = subprocess.check_output(command, cwd=folder, env=os.environ | {"PYTHONHASHSEED": seed})
        runs.append((said, {file.name: file.read_bytes() for file in (folder / seed).iterdir()}))
    return runs


def test_the_same_input_gives_the_same_bytes(two_runs):
    first, second = two_runs
    assert first == second and len(first[1]) >= 12


def test_repairing_a_repaired_model_changes_nothing(cli, two_runs):
    for name, contents in two_runs[0][1].items():
        Path("once.onnx").write_bytes(contents)
        target = name.removesuffix(".onnx").partition(".")[2]
        outcome = cli(f"fix once.onnx -o twice.onnx --target {target} --no-builder --no-verify --json")
        assert (outcome.json["verdict"], Path("twice.onnx").read_bytes()) == ("ready", contents), name
