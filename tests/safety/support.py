"""What the tests of this folder have in common."""

import subprocess
import sys
from pathlib import Path

import pytest

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc or sets Linux's limits")

# Every way to hand a model to a command, with {} in its place.
COMMANDS = (
    "check {} --no-builder",
    "fix {} -o out.onnx",
    "verify {} relu.onnx",
    "verify relu.onnx {}",
    "build {} -o out.engine",
    "inspect {}",
    "reduce {} -o out.onnx",
    "preview {} frame.png",
    "explain build.log --model {}",
)

ADAPT = "--for detectnet --pixels 0..1 --channels rgb --no-builder --no-verify"

# A model whose Loop ends for no input, although only its data could show that.
SPINNING = """m (float[4] x) => (float[4] y) <bool on = {1}, float below = {-1}> {
    r = Mish(x)
    y = Loop("", on, r) <body = b (int64 i, bool c, float[4] v) => (bool d, float[4] w) {
        w = Abs(v)  top = ReduceMax<keepdims = 0>(w)  d = Greater(top, below) }> }"""


def start(line, **limits):
    """The command line in a process of its own, under resource limits such as AS=2**31."""
    caps = "".join(f"r.setrlimit(r.RLIMIT_{name}, ({most}, {most})); " for name, most in limits.items())
    code = f"import resource as r; {caps}from onnxmend.cli import main; main()"
    return subprocess.Popen(
        [sys.executable, "-B", "-c", code, *line.split()],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def children(pid="self"):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return {int(child) for each in lists for child in each.read_text().split()}


def assert_refused(outcome, *words):
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1), outcome
    assert all(word in outcome.err for word in words) and "Internal error" not in outcome.err, outcome
