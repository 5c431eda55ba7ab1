"""Nothing that the analysis claims is contradicted by onnxruntime."""

from collections import Counter

import numpy as np
import pytest

from benchmarks.soundness import audit
from onnxmend.analysis import dims
from onnxmend.analysis.shapes import SHAPE_FUNCTIONS
from tests.analysis.graphs import random_case, with_stale_declarations
from tests.harness import parse


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_random_graphs(first):
    counts = Counter()
    for seed in range(first, first + 10):
        case = random_case(seed)
        tally = audit(with_stale_declarations(case.model), case.feeds, case.profile if seed % 3 else {})
        assert not tally.wrong, seed
        counts += tally.counts
    assert counts["runs"] >= 32
    assert counts["proven"] > 3 * counts["unknown"]
    assert counts["from data"] and counts["elements"]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda op: (*op.fact().dims, 1),
        lambda op: (op.fact().dims[0] + 1, 3),
        lambda op: (dims.symbol("?", 0, 1), 3),
        lambda op: (size := op.unknown(), size),
    ],
)
def test_the_audit_notices_a_wrong_claim(monkeypatch, mistake):
    model = parse("m (float[n, 3] x) => (float[n, 3] y) { y = Relu(x) }")
    feeds = [{"x": np.zeros((2, 3), np.float32)}]
    assert not audit(model, feeds).wrong
    monkeypatch.setitem(SHAPE_FUNCTIONS, ("", "Relu"), mistake)
    assert audit(model, feeds).wrong


@pytest.mark.parametrize(
    ("graph", "constants"),
    [
        pytest.param(
            "y = Concat<axis = 0>(rows, other)",
            {"other": np.ones((0, 5), np.float32)},
            id="an empty operand of Concat has other sizes",
        ),
        pytest.param(
            "wanted = Concat<axis = 0>(k, rest) y = Reshape(rows, wanted)",
            {"rest": [-1]},
            id="a size beside -1 exceeds the elements of an empty tensor",
        ),
        pytest.param(
            "loose = Squeeze(rows) sizes = Shape(loose) y = Cast<to = 1>(sizes)",
            {},
            id="a shape of unknown rank depends on the data",
        ),
        pytest.param(
            """more = Concat<axis = 0>(rows, x) parts = SplitToSequence(more)
            joined = ConcatFromSequence<axis = 0>(parts) count = Size(joined) y = Cast<to = 1>(count)""",
            {},
            id="the length of a sequence depends on the data",
        ),
    ],
)
def test_corners(graph, constants):
    graph = f"rows = Compress<axis = 0>(x, mask) {graph}"
    model = parse(f"m (float[3, 2] x, bool[3] mask, int64[1] k) => (float[] y) {{ {graph} }}", **constants)
    x = np.ones((3, 2), np.float32)
    feeds = [{"x": x, "mask": np.arange(3) < n, "k": np.int64([k])} for n, k in ((0, 50), (2, 4), (3, 2))]
    tally = audit(model, feeds)
    assert (tally.wrong, tally.not_run) == ([], [])
