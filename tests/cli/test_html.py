import itertools
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxmend
from onnxmend.reports.html import excerpts
from onnxmend.reports.html.layout import lay_out
from onnxmend.rules import all_rules
from tests.harness import parse

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
ODD_NAME = '<b id="odd">&amp;</b></svg></title>\x1b[31m\u202e'
DETECTOR = "detector.onnx --target 8.2 --no-builder --batch 1:2:2"


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def count(self, kind):
        return sum(kind in attributes.get("class", "").split() for _, attributes in self.tags)


def read(path="page.html"):
    return Parsed(Path(path).read_text(encoding="utf-8"))


def long_selection(length):
    steps = " ".join(f"t{n + 1} = Abs(t{n})" for n in range(length))
    return parse(f"m (float[8] x) => (int64[1, N] t{length}) {{ t0 = NonZero(x) {steps} }}", 13)


def test_a_repair_is_drawn_before_and_after(cli):
    outcome = cli("fix mish.onnx --target 8.2 --no-builder --html page.html --json")
    page = read()
    assert outcome.json == cli("fix mish.onnx --target 8.2 --no-builder --json").json
    for phrase in (
        "REPAIRED",
        "Before",
        "Mish",
        "After",
        "Tanh",
        "float[2,3]",
        "largest error",
        "By release",
    ):
        assert phrase in page.text
    assert (page.count("cause"), page.count("chosen")) == (1, 1) and page.count("made") > 1


def test_asking_for_the_page_does_not_change_the_model(cli):
    assert cli(f"fix {DETECTOR} --no-verify -o a.onnx --html page.html").status == 0
    assert cli(f"fix {DETECTOR} --no-verify -o b.onnx").status == 0
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()


def test_a_refusal_has_a_page_and_no_model(cli, files):
    before = set(files())
    assert cli("fix custom.onnx --target 8.2 --no-builder --html page.html").status == 1
    assert set(files()) - before == {"page.html"}
    assert "REFUSED" in read().text and read().count("cause") == 1 and "After" not in read().text


def test_the_page_of_several_models_and_releases(cli):
    assert cli("check mish.onnx absent.onnx relu.onnx -j 1 --target all --html page.html").status == 2
    page = read()
    assert "3 models: 1 passed, 1 blocked, 1 not checked" in page.text and page.count("matrix") == 2
    anchors = [attributes["id"] for _, attributes in page.tags if "id" in attributes]
    links = {attributes["href"] for _, attributes in page.tags if "href" in attributes}
    assert len(anchors) == len(set(anchors)) and links and links <= {f"#{each}" for each in anchors}


@pytest.mark.parametrize("command", ["check", "fix"])
def test_names_stay_text(cli, command):
    model = onnx.load("mish.onnx")
    model.graph.node[0].name = ODD_NAME
    model.graph.node[0].input[0] = model.graph.input[0].name = ODD_NAME + "in"
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "<i>"
    onnx.save(model, "<u>.onnx")
    outcome = cli(f"{command} <u>.onnx --target 8.2 --no-builder --html page.html")
    page = read()
    assert not any(name in ("i", "u", "script") or each.get("id") == "odd" for name, each in page.tags)
    assert '<b id="odd">&amp;</b></svg></title>\\x1b[31m\\u202e' in page.text
    assert not {"\x1b", "\u202e"} & set(page.text + outcome.out)


@pytest.mark.parametrize(
    "line",
    [
        "check --html mish.onnx relu.onnx",
        "check relu.onnx --html absent/page.html",
        "check absent.onnx --html page.html",
        "fix relu.onnx -o page.html --html ./page.html",
        "fix relu.onnx --html absent/page.html",
    ],
)
def test_bad_input_leaves_no_file(cli, files, line):
    before = files()
    outcome = cli(line)
    assert (outcome.status, outcome.err.count("\n"), files()) == (2, 1, before)


def test_a_long_path_is_shortened_to_its_ends():
    report = onnxmend.check(long_selection(300), target="8.2", builder=False, illustrate=True)
    finding = next(each for each in report.findings if each.rule in excerpts.SPREADING_RULES)
    boxes = [(box.role, box.title) for box in excerpts.before(report.outline, finding).boxes]
    assert boxes == [
        ("cause", "NonZero"),
        ("path", "Abs"),
        ("path", "298 more nodes"),
        ("path", "Abs"),
        ("symptom", "output"),
        ("context", "input"),
    ]
    assert {rule.name for rule in all_rules()} >= excerpts.SPREADING_RULES


def test_a_baked_batch_is_followed_to_where_it_fails():
    model = parse(
        "m (float[N, 6] x) => (float[N, 6] y) { r = Reshape(x, flat) s = Relu(r) y = Mul(s, w) }",
        13,
        flat=np.array([1, -1]),
        w=np.ones((1, 6), np.float32),
    )
    report = onnxmend.check(model, target="8.2", batch="1:2:4", builder=False, illustrate=True)
    finding = next(each for each in report.findings if each.rule == "baked-batch")
    roles = {box.role: box for box in excerpts.before(report.outline, finding).boxes}
    assert [roles[each].title for each in ("cause", "path", "symptom")] == ["Reshape", "Relu", "Mul"]
    assert roles["cause"].lines == ("with [1, -1]",)


def test_a_node_in_a_subgraph_is_drawn_with_its_owner():
    branches = "then_branch = a () => (float[2] p) { p = Mish(x) },"
    branches += "else_branch = b () => (float[2] q) { q = Neg(x) }"
    model = parse(f"m (bool c, float[2] x) => (float[2] y) {{ y = If <{branches}> (c) }}", 18)
    report = onnxmend.check(model, target="8.2", builder=False, illustrate=True)
    finding = next(each for each in report.findings if each.op_type == "Mish")
    assert [box.title for box in excerpts.before(report.outline, finding).boxes] == [
        "Mish in If",
        "input",
        "If",
    ]


@pytest.mark.parametrize("seed", range(40))
def test_boxes_never_overlap_and_edges_run_down(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(30, 200, (random.integers(1, 12), 2)).tolist()
    has_cycles = seed % 2
    pairs = (itertools.permutations if has_cycles else itertools.combinations)(range(len(sizes)), 2)
    edges = [pair for pair in pairs if random.random() < 0.25]
    layout = lay_out(sizes, edges)
    boxes = [(x, y, x + w, y + h) for (x, y), (w, h) in zip(layout.corners, sizes, strict=True)]
    assert all(a[0] >= 0 and a[1] >= 0 and a[2] <= layout.width and a[3] <= layout.height for a in boxes)
    for a, b in itertools.combinations(boxes, 2):
        assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]
    assert has_cycles or set(layout.routes) == set(edges)
    for (a, b), points in layout.routes.items():
        heights = [y for _, y in points]
        assert heights == sorted(heights) and (heights[0], heights[-1]) == (boxes[a][3], boxes[b][1])


# The page allows no script of its own, so it is measured from a page that frames it.
FRAME = """<iframe src="page.html" width="1280"></iframe><iframe src="page.html" width="400"></iframe><script>
const framed = [...document.querySelectorAll("iframe")];
onload = () => document.body.textContent = JSON.stringify(framed.map(frame => {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  all("details").forEach(each => each.open = true);
  const right = element => element.getBoundingClientRect().right;
  return {
    drawings: all("svg").filter(each => each.getBoundingClientRect().height > 40).length,
    spilt: all(".box text").filter(each => right(each) > right(each.parentNode.querySelector("rect"))).length,
    scrollsSideways: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
    styled: frame.contentWindow.getComputedStyle(all(".verdict")[0]).borderLeftStyle == "solid",
  };
}));
</script>"""


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_the_page_in_a_browser(cli, tmp_path):
    model = onnx.load("detector.onnx")
    for index, node in enumerate(model.graph.node):
        node.name = f"{'a/very/long/scope/' * 12}{index}"
    onnx.save(model, "detector.onnx")
    assert cli(f"fix {DETECTOR} --html page.html").status == 0
    Path("frame.html").write_text(FRAME)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *(f"--{each}" for each in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run(
        [*command, (tmp_path / "frame.html").as_uri()], capture_output=True, text=True, timeout=55, check=True
    )
    drawings = sum(name == "svg" for name, _ in read().tags)
    expected = {"drawings": drawings, "spilt": 0, "scrollsSideways": False, "fetched": 0, "styled": True}
    assert drawings > 4
    assert json.loads(re.search(r"<body>(.*)</body>", shown.stdout, re.DOTALL)[1]) == [expected] * 2
