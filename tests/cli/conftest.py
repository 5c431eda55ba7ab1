import json
from dataclasses import dataclass

import onnx
import pytest

from examples.broken_detector import broken_detector
from onnxmend.cli import main
from tests.harness import parse


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        """Standard output without its line breaks."""
        return " ".join(self.out.split())


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command line as a user would, in a folder with a few models."""
    monkeypatch.delenv("ONNXMEND_DEBUG")
    monkeypatch.chdir(tmp_path)
    onnx.save(broken_detector(), "detector.onnx")
    for name, node in {"relu": "Relu", "mish": "Mish", "custom": "acme.Secret"}.items():
        model = parse(f'm (float[2, 3] x) => (float[2, 3] y) {{ ["layer/0"] y = {node}(x) }}', 18)
        model.opset_import.append(onnx.helper.make_opsetid("acme", 1))
        onnx.save(model, f"{name}.onnx")

    def run(line, *more):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *more])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def files(cli, tmp_path):
    """What is in the folder now, hidden files included."""
    return lambda: {each.name: each.is_file() and each.read_bytes() for each in tmp_path.iterdir()}
