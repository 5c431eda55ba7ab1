import json
import subprocess
import sys
from pathlib import Path

import pytest

LOG = "[TensorRT v8201] --onnx=mish.onnx\n[E] [TRT] getPluginCreator could not find plugin: Mish version: 1\n"


def test_a_log_ends_with_a_command_that_works(cli):
    Path("build.log").write_text(LOG)
    outcome = cli("explain build.log --model mish.onnx")
    assert outcome.status == 0
    assert outcome.out.startswith("CAUSE unsupported-operator")
    assert "layer/0" in outcome.out
    assert cli(outcome.out.splitlines()[-1].removeprefix("  onnxmend"), "--no-builder").status == 0


def test_a_log_that_is_not_understood_gets_its_first_error_as_plain_text(cli):
    Path("build.log").write_text("[E] Something \x1b]0;title\x07new\n[E] Engine set up failed\n")
    outcome = cli("explain build.log")
    assert (outcome.status, "\x1b" in outcome.out) == (1, False)
    assert outcome.out.startswith("NOT RECOGNISED")
    assert "Something" in outcome.out
    assert cli("explain build.log --json").json["causes"] == []


@pytest.mark.parametrize("name", ["topk-over-limit", "Engine_Version"])
def test_a_page_is_shown(cli, name):
    outcome = cli(f"explain {name}")
    assert outcome.status == 0
    assert "Why it fails" in outcome.out
    assert "In the log" in outcome.out


@pytest.mark.parametrize("name", ["fp16", "verification", "contract-pixels"])
def test_a_finding_that_belongs_to_no_rule_has_a_page(cli, name):
    outcome = cli(f"explain {name}")
    assert outcome.status == 0
    assert name in outcome.out
    assert "What to do" in outcome.out


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("topk-over-limt", "Did you mean 'topk-over-limit'"),
        ("gone.log", "No such file"),
        ("mish.onnx", "binary"),
    ],
)
def test_bad_input(cli, argument, cause):
    outcome = cli(f"explain {argument}")
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err


def test_standard_input_is_answered_without_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "onnxmend", "explain", "--json"]
    done = subprocess.run(command, input=LOG, capture_output=True, text=True, check=True)
    (cause,) = json.loads(done.stdout)["causes"]
    assert (cause["rule"], bool(cause["message"]), bool(cause["advice"])) == (
        "unsupported-operator",
        True,
        True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "onnxmend.explaining.diagnosis" in imported
    assert not imported & {"numpy", "onnx", "onnx_ir", "onnxruntime"}
