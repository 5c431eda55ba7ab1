import numpy as np

import onnxmend
from tests.harness import parse

RANK = """m (float[6] x) => (int64[3] y) {{
    s = Add(x, offset)  v, y = TopK<largest={largest}>(s, k) }}"""
TIED = {"x": np.float32([1, 1, 0.5, 0.2, 0, -1])}


def ranking(offset=0.0, largest=1):
    return parse(RANK.format(largest=largest), offset=np.float32([0, offset, 0, 0, 0, 0]), k=[3])


def verdict(repaired, tmp_path):
    np.savez(tmp_path / "tied.npz", **TIED)
    return onnxmend.verify(ranking(), repaired, samples=[tmp_path / "tied.npz"]).verification


def test_scores_that_differ_by_rounding_may_change_places(tmp_path):
    result = verdict(ranking(offset=1e-6), tmp_path)
    assert result.status == "passed"
    assert any("change places" in note for note in result.notes)


def test_scores_that_really_differ_fail(tmp_path):
    assert verdict(ranking(offset=0.1), tmp_path).status == "failed"


def test_a_wrong_decision_on_the_same_scores_fails(tmp_path):
    assert verdict(ranking(largest=0), tmp_path).status == "failed"
