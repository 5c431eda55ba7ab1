from onnxmend import explain
from tests.harness import parse

CONFLICT = "[E] Error Code 2: Internal Error (mul: dimensions not compatible for elementwise )\n"


def test_a_symptom_is_walked_back_to_its_cause_and_the_next_blocker_is_listed():
    model = parse(
        """m (float[N, 8] x) => (float[N, 4, 2] y)
        <int64[3] shape = {1, -1, 2}, float[1, 4, 2] priors = {1, 2, 3, 4, 5, 6, 7, 8}> {
            ["reshape"] a = Reshape(x, shape)
            ["relu"] b = Relu(a)
            ["mul"] c = Mul(b, priors)
            ["mish"] y = Mish(c)
        }""",
        18,
    )
    report = explain(f"trtexec [TensorRT v8001] --minShapes=x:1x8 --maxShapes=x:4x8\n{CONFLICT}", model)
    (cause,) = report.causes
    assert (cause.rule, cause.node, cause.culprit) == ("baked-batch", "mul", "reshape")
    assert cause.path == ("reshape", "relu", "mul")
    assert ("unsupported-operator", "mish") in [(each.rule, each.node) for each in report.upcoming]
    assert "baked-batch" not in [each.rule for each in report.upcoming]


def test_a_float_input_that_sets_a_size_is_the_culprit():
    model = parse(
        """m (float[1, 1, 4, 4] x, float[2] ratio) => (float[1, 1, H, W] y) <float[2] ones = {1, 1}> {
            ["join"] scales = Concat<axis = 0>(ones, ratio)
            ["resize"] y = Resize(x, , scales)
        }""",
        18,
    )
    log = "[6] Invalid Node - resize\nInternal Error (Assertion !isInFlight(p.second.symbolicRep) failed.)"
    assert explain(log, model, target="rtx").causes[0].path == ("ratio", "join", "resize")


def test_the_model_names_an_operator_that_the_log_only_numbers():
    model = parse('m (float[2] x) => (float[2] y) { a = Relu(x) ["mish"] y = Mish(a) }', 18)
    log = 'In node 1 (importFallbackPluginImporter): "Plugin not found, are the plugin name, version\n'
    (cause,) = explain(log, model, target="8.2").causes
    assert (cause.rule, cause.culprit) == ("unsupported-operator", "mish")


def test_without_a_release_the_newest_that_fails_alike_is_checked():
    model = parse('m (float[2] x) => (float[2] y) { ["mish"] y = Mish(x) }', 18)
    report = explain("getPluginCreator could not find plugin: Mish version: 1\n", model)
    assert report.causes[0].culprit == "mish"
    assert "TensorRT 9.3" in report.notes[0]


def test_a_log_of_another_model_is_noticed():
    model = parse("m (float[2] x) => (float[2] y) { y = Relu(x) }", 18)
    report = explain(f"trtexec --shapes=other:1x8\n{CONFLICT}", model, target="8.2")
    assert not report.causes[0].culprit
    assert "do not fit this model" in report.notes[0]
    assert "nothing called 'mul'" in report.notes[1]


def test_a_wrong_binding_is_answered_with_the_right_names():
    model = parse("m (float[2] image) => (float[2] scores) { scores = Relu(image) }", 18)
    (cause,) = explain("Cannot find binding of given name: data\n", model, target="8.2").causes
    assert cause.detail == "The model's inputs: 'image'. Its outputs: 'scores'."
