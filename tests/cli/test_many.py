import shutil
from pathlib import Path

import pytest

import onnxmend

FLAGS = "--target 8.2 --no-builder"


@pytest.fixture
def zoo(cli):
    for source, place in {"relu": "a.onnx", "mish": "deep/B.ONNX", "custom": ".cache/c.onnx"}.items():
        Path("zoo", place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(f"{source}.onnx", Path("zoo", place))
    Path("zoo/._a.onnx").write_bytes(b"\0\5\26\7")
    Path("zoo/notes.txt").write_text("no model")


def test_a_folder_stands_for_its_models(cli, zoo):
    outcome = cli(f"check zoo ./zoo/a.onnx {FLAGS} -j 1 --json")
    verdicts = [(Path(each["model"]).name, each["verdict"]) for each in outcome.json["reports"]]
    assert (outcome.status, verdicts) == (1, [("a.onnx", "ready"), ("B.ONNX", "blocked")])
    assert "FAILED 2 models: 1 passed, 1 blocked." in cli(f"check zoo {FLAGS} -j 1").text


def test_the_form_of_the_json_does_not_depend_on_what_a_folder_holds(cli, zoo):
    single = cli(f"check zoo/deep/B.ONNX {FLAGS} --json").json
    assert cli(f"check zoo/deep {FLAGS} --json").json["reports"] == [single]
    assert not {"reports", "ignored"} & set(single)


def test_an_empty_folder_does_not_pass(cli):
    Path("empty").mkdir()
    outcome = cli("check empty")
    assert outcome.status == 2 and "no .onnx file" in outcome.err


def test_processes_give_what_one_does(cli, zoo):
    Path("zoo/broken.onnx").write_text("<html>")
    line = f"check zoo custom.onnx {FLAGS} --ignore custom-operator --json --html"
    parallel, serial = cli(f"{line} parallel.html -j 2"), cli(f"{line} serial.html -j 1")
    assert parallel.out == serial.out
    assert Path("parallel.html").read_bytes() == Path("serial.html").read_bytes()
    verdicts = [each["verdict"] for each in parallel.json["reports"]]
    assert (parallel.status, verdicts) == (2, ["ready", "error", "blocked", "ready"])


def test_an_interruption_leaves_nothing_behind(cli, zoo, monkeypatch, tmp_path):
    def interrupt(step):
        raise KeyboardInterrupt

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    with pytest.raises(KeyboardInterrupt):
        onnxmend.check_many(["zoo", "detector.onnx"], jobs=2, builder=False, progress=interrupt)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("target", ["8.2", "all"])
def test_an_ignored_blocker_passes_but_is_not_said_to_build(cli, target):
    line = f"check custom.onnx --no-builder --target {target} --ignore"
    outcome = cli(line, "custom-operator")
    assert (outcome.status, outcome.out.split()[0]) == (0, "PASSED")
    assert "Ignored: custom-operator (1 place)" in outcome.text and "trtexec" not in outcome.out
    assert cli(line, "uint8-tensor,old-opset").status == 1


def test_ignored_findings_stay_in_the_json(cli):
    document = cli(f"check mish.onnx {FLAGS} --ignore unsupported-operator --json").json
    assert (document["findings"], [each["node"] for each in document["ignored"]]) == ([], ["layer/0"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--ignore uint8_tensr", "Did you mean 'uint8-tensor'?"),
        ("--shapes x:oops", "oops"),
        ("-j 0", "--jobs"),
    ],
)
def test_a_bad_flag_is_reported_once(cli, zoo, flags, words):
    outcome = cli(f"check zoo {flags}")
    assert (outcome.status, outcome.err.count("\n"), outcome.out) == (2, 1, "") and words in outcome.err
