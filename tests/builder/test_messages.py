import pytest

from onnxmend.builder.messages import build_errors, clean, origin_of


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('creator && "Plugin not found"', "Plugin not found"),
        ('Assertion failed: inputs.at(1).is_weights() && "k must be constant."', "k must be constant."),
        ("Assertion failed: mode == Mode::kA: Only A is supported.", "Only A is supported."),
        ("../builder/tactics.cpp (42) - Out of memory", "Out of memory"),
        ("I::f: Error Code 4: API Usage Error (n: n: bad (3). In f at /_src/a/b.cpp:1)", "n: bad (3)."),
        ("two\nlines \x1b[31m", r"two lines \x1b[31m"),
    ],
)
def test_messages_become_one_plain_line(text, line):
    assert clean(text) == line


def test_fused_layers_give_every_name_and_no_look_alike():
    origins = {
        "/a/Conv": "/a/Conv",
        "/a/Conv_1": "/a/Conv_1",
        "Add_2_0": "Add_2",
        "node": None,
        "Add_2": None,
    }
    (error,) = build_errors(["No implementation for node {ForeignNode[/a/Conv_1...Add_2_0]}."], origins)
    assert (error.node, error.names) == ("/a/Conv_1", ("/a/Conv_1", "Add_2", "Add_2_0"))


def test_a_failure_always_has_an_error():
    (error,) = build_errors(["cudaError 35: CUDA driver version is insufficient"], {})
    assert "no reason" in error.message


@pytest.mark.parametrize(
    ("metadata", "node"),
    [
        ("[ONNX Layer: a[0]]", "a[0]"),
        ("[ONNX Layer: If | t (then_branch)]", "If"),
        ("", None),
        (None, "layer"),
    ],
)
def test_a_layers_origin(metadata, node):
    assert origin_of("layer", metadata) == node
