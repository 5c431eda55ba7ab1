"""Seeded fuzzing through the command line. ONNXMEND_FUZZ=20 makes it 20 times as long."""

import os
from pathlib import Path
from random import Random

import numpy as np
import onnx
import pytest
from PIL import Image

from onnxmend.explaining import catalog
from tests.harness import parse
from tests.safety.mutation import mutated, seeds
from tests.safety.support import assert_refused

SEEDS = range(int(os.environ.get("ONNXMEND_FUZZ", "1")))
SCRAPS = (*"x,:'\"[]()=-.*?\\{}% \t\n\x1b²٣é", "0", "-1", "9" * 30, "9" * 5000, "1e9", "nan", "\udce9")
SHAPES = ("x:2x3", "'x':[2,3]", "x:2x3,y:1", "*:2x3", "x:scalar")
TARGETS = ("rtx", "8.2.1.9", "jetpack-4.6.1", "jetson-nano", "TensorRT 10.3", "l4t-32.7.1", "8201")
SETTINGS = (
    "&&&& RUNNING TensorRT.trtexec [TensorRT v8201] # trtexec --minShapes=x:1x3 --maxShapes=x:4x3",
    "[I] TensorRT version: 10.3.0",
    "[I] [TRT] Opset version: 11",
    '[E] [TRT] ModelImporter.cpp:773: While parsing node number 0 [Mish -> "y"]:',
)


def garbled(text, random):
    for _ in range(random.randint(0, 3)):
        at = random.randint(0, len(text))
        scrap = random.choice((random.choice(SCRAPS), "", text[random.randint(0, at) : at]))
        text = text[:at] + scrap + text[at + random.choice((0, 0, 1, 4)) :]
    return text


def assert_answered(outcome):
    if outcome.status not in (0, 1):
        assert_refused(outcome)
    return outcome.status


@pytest.mark.parametrize("seed", SEEDS)
def test_shape_flags_and_targets(cli, seed):
    random, statuses = Random(seed), set()
    onnx.save(
        onnx.parser.parse_model(
            '<opset_import: ["": 13]> m (float[N, M] x) => (float[N, M] y) { y = Neg(x) }'
        ),
        "open.onnx",
    )
    flags = {"--shapes": SHAPES, "--max-shapes": SHAPES, "--batch": ("2", "1:2:4"), "--target": TARGETS}
    for flag in random.choices(list(flags), k=120):
        value = garbled(random.choice(flags[flag]), random)
        statuses.add(assert_answered(cli("check open.onnx --no-builder", f"{flag}={value}")))
    assert {0, 2} <= statuses


@pytest.mark.parametrize("seed", SEEDS)
def test_logs(cli, seed):
    random, statuses = Random(seed), set()
    examples = [each.example for each in catalog.signatures()]
    for _ in range(100):
        lines = random.sample(SETTINGS, 2) + random.sample(examples, random.randint(0, 2))
        text = "\n".join(garbled(line, random) for line in lines)
        Path("fuzzed.log").write_text(text, encoding="utf-8", errors="surrogateescape")
        statuses.add(assert_answered(cli("explain fuzzed.log" + random.choice(("", " --model mish.onnx")))))
    assert {0, 1} <= statuses


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_samples(cli, seed):
    random, statuses = Random(seed), set()
    picture = np.arange(192, dtype=np.uint8).reshape(8, 8, 3)
    onnx.save(seeds()[0], "image.onnx")
    np.save("x.npy", picture)
    np.savez_compressed("x.npz", x=picture)
    for name in ("x.png", "x.jpg"):
        Image.fromarray(picture).save(name)
    for name in random.choices(("x.npy", "x.npz", "x.npz", "x.png", "x.jpg"), k=100):
        data = bytearray(Path(name).read_bytes())
        ends = min(len(data), 120)
        data[random.randrange(-ends, ends)] = random.randrange(256)
        Path("damaged").write_bytes(data)
        statuses.add(assert_answered(cli("check image.onnx --no-builder --target 8.2 --sample damaged")))
    assert statuses == {1, 2}


@pytest.mark.parametrize("seed", SEEDS)
def test_mutated_models(cli, side_inputs, seed):
    random, statuses, originals = Random(seed), set(), seeds()
    commands = (
        *["fix {} -o out.onnx --no-builder --no-verify --target"] * 3,
        "check {} --no-builder --target",
        "reduce {} -o out.onnx --no-builder --target",
        "explain build.log --model {} --target",
    )
    for _ in range(120):
        onnx.save(mutated(random.choice(originals), random), "mutant.onnx")
        command = random.choice(commands).format("mutant.onnx")
        statuses.add(assert_answered(cli(command, random.choice(("rtx", "8.2", "7.1")))))
    assert statuses == {0, 1, 2}


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (1, "c = Conv(x, w)  y = Round(c)"),
        (17, "y = Cast<to = 999>(x)"),
        (17, "y = Dropout(x, , pair)"),
        (17, "r = Range(pair, pair, pair)  y = Round(r)"),
        (17, "s = Shape(x)  y = Min(s, pair, w)"),
        (17, f"p = Constant<value_ints = [0, 0, 0, {2**63 - 1}, 0, 0, 0, 2]>()  y = Pad(w, p)"),
        (9, "y = Upsample(x, four)"),
        (
            17,
            'y = Loop(pair, "", x) <body = b (int64 i, bool c, v) => (bool d, u) {'
            " d = Identity(c) u = Round(v) }>",
        ),
    ],
)
def test_what_longer_campaigns_found(cli, opset, body):
    constants = {"w": np.ones((1, 1, 1, 1), np.float32), "pair": [1, 2], "four": [1, 1, 2, 2]}
    onnx.save(parse(f"m (float[N, C, H, W] x) => (y) {{ {body} }}", opset, **constants), "found.onnx")
    assert assert_answered(cli("fix found.onnx --target 7.1 --no-builder --no-verify")) in (0, 1)
