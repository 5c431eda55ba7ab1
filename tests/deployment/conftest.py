import os
import shlex
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from tests.cli.conftest import cli, files
from tests.harness import parse

__all__ = ["cli", "files"]


@pytest.fixture
def picker(cli):
    """`picker.onnx` has a name with a colon, an open axis, int64 bindings and data-dependent outputs."""
    graph = """m (float[n] "in:0", int64[1] offset) => (float[k] kept, int64[k] at, float total) {
        positive = Greater("in:0", zero)
        found = NonZero(positive)
        flat = Reshape(found, line)
        kept = Gather("in:0", flat)
        at = Add(flat, offset)
        total = ReduceSum<keepdims = 0>("in:0")
    }"""
    model = parse(graph, 11, line=[-1])
    model.graph.initializer.append(onnx.helper.make_tensor("zero", onnx.TensorProto.FLOAT, [], [0]))
    onnx.save(model, "picker.onnx")
    return "fix picker.onnx -o out.onnx --no-builder --min-shapes in:0:4 --max-shapes in:0:12"


@pytest.fixture
def device(tmp_path_factory):
    """Runs a kit's script from another folder, with the fake trtexec of a release."""
    folder = tmp_path_factory.mktemp("the device")
    program = folder / "trtexec"
    fake = shlex.join([sys.executable, str(Path(__file__).with_name("fake_trtexec.py"))])
    program.write_text(f'#!/bin/sh\nexec {fake} "$@"\n')
    program.chmod(0o755)

    def run(kit, release, status=0, **variables):
        environment = os.environ | {"TRTEXEC": str(program), "FAKE_RELEASE": release} | variables
        command = ["sh", Path(kit, "run.sh").absolute()]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr

    return run
