import numpy as np
import pytest

from tests.bounding.support import assert_same, model_of, random_boxes
from tests.harness import build, op_types, repaired

LEVEL = """
    is{n} = Equal(level, c{n})  at{n} = NonZero(is{n})  col{n} = Transpose(at{n})
    boxes{n} = GatherND(kept, col{n})  images{n} = GatherND(image, col{n})
    pooled{n} = RoiAlign<output_height=2, output_width=3, sampling_ratio={ratio}, spatial_scale={scale}>
        (f{n}, boxes{n}, images{n})
"""
BY_ELEMENTS = """more{n} = Unsqueeze(col{n}, last_two)  size{n} = Shape(pooled{n})
    all{n} = Expand(more{n}, size{n})
    y{m} = ScatterElements(y{n}, all{n}, pooled{n})"""
BY_ROWS = "y{m} = ScatterND(y{n}, col{n}, pooled{n})"


def pyramid(write, ratios):
    levels = "".join(
        (LEVEL + write).format(n=n, m=n + 1, ratio=ratio, scale=0.5**n) for n, ratio in enumerate(ratios)
    )
    return model_of(
        f"""m (float[2,4,16,12] f0, float[2,4,8,6] f1, float[9,4] b, int64[9] l, int64[9] i, bool[9] keep)
            => (float[?,4,2,3] y2) {{
        kept = Compress<axis=0>(b, keep)  level = Compress(l, keep)  image = Compress(i, keep)
        n = Shape(level)  size = Concat<axis=0>(n, v4, v2, v3)  y0 = ConstantOfShape(size)  {levels} }}""",
        last_two=np.array([2, 3]),
    )


def feeds():
    rng = np.random.default_rng(0)
    for count in (0, 4, 9):
        yield {
            "f0": rng.normal(size=(2, 4, 16, 12)),
            "f1": rng.normal(size=(2, 4, 8, 6)),
            "b": random_boxes(rng, 9) * 14 - 2,
            "l": rng.integers(0, 3, 9),  # level 2 is never written
            "i": rng.integers(0, 2, 9),
            "keep": rng.permutation(np.arange(9) < count),
        }


@pytest.mark.parametrize("write", [BY_ELEMENTS, BY_ROWS], ids=["elements", "rows"])
def test_all_levels_are_pooled_at_once(write):
    model = pyramid(write, [2, 2])
    result = repaired(model)
    assert op_types(result).count("MatMul") == 4  # sixteen taps, four to a product
    assert_same(model, result, feeds())


@pytest.mark.parametrize(("ratios", "target"), [([2, 1], "rtx"), ([0, 0], "rtx"), ([2, 2], "7.1")])
def test_other_pyramids_are_right_too(ratios, target):
    model = pyramid(BY_ELEMENTS, ratios)
    result = repaired(model, target)
    assert_same(model, result, feeds())
    assert build(result).status == "built"
