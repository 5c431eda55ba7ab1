"""Write a small detector with five faults that real exports have.

Usage: python examples/broken_detector.py OUT.onnx

It takes a batch of 128x128 RGB pictures, and gives the best 4,000 of its 4,096 anchors.
"""

import sys
from pathlib import Path

import numpy as np
import onnx

GRAPH = """
<ir_version: 8, opset_import: ["" : 17], producer_name: "broken_detector.py">
detector (uint8[batch, 128, 128, 3] image) => (float[batch, 4000, 4] boxes, float[batch, 4000] scores) {
    # 1. TensorRT takes uint8 only straight into a Cast.
    ["preprocess/to_nchw"] planes = Transpose<perm = [0, 3, 1, 2]>(image)

    # 2. NumPy's means and deviations are float64, and they make the picture so too.
    #    TensorRT refuses that before 8.0, and later computes it as float32.
    ["preprocess/widen"] wide = Cast<to = 11>(planes)
    ["preprocess/centre"] centred = Sub(wide, mean)
    ["preprocess/scale"] scaled = Div(centred, deviation)
    ["preprocess/narrow"] normalised = Cast<to = 1>(scaled)

    ["backbone/conv"] raw = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(normalised, backbone_weights)
    ["backbone/relu"] features = Relu(raw)
    ["head/conv"] grid = Conv<pads = [1, 1, 1, 1]>(features, head_weights)
    ["head/flatten"] columns = Reshape(grid, column_shape)
    ["head/to_rows"] rows = Transpose<perm = [0, 2, 1]>(columns)

    # 3. A scripted `split` gives a sequence of tensors.
    ["head/split"] parts = SplitToSequence<axis = 2>(rows, widths)
    ["head/offsets"] offsets = SequenceAt(parts, zero)
    ["head/logits"] logits = SequenceAt(parts, one)

    # 4. `squeeze(-1)` on an axis that the exporter cannot size gives an If whose branches differ in rank.
    ["head/shape"] shape = Shape(logits)
    ["head/classes"] classes = Gather(shape, last_axis)
    ["head/is_single"] is_single = Equal(classes, one)
    ["head/squeeze"] flat = If(is_single) <
        then_branch = drop () => (float[] squeezed) {
            ["head/squeeze/drop"] squeezed = Squeeze(logits, last_axis)
        },
        else_branch = keep () => (float[] kept) {
            ["head/squeeze/keep"] kept = Identity(logits)
        }
    >
    ["decode/confidence"] confidence = Sigmoid(flat)
    ["decode/corners"] corners = Add(offsets, anchors)

    # 5. TensorRT's TopK ends at 3,840.
    ["select/topk"] scores, best = TopK<axis = 1>(confidence, candidates)
    ["select/as_column"] column = Unsqueeze(best, last_axis)
    ["select/repeat"] indices = Expand(column, box_width)
    ["select/boxes"] boxes = GatherElements<axis = 1>(corners, indices)
}
"""


def broken_detector() -> onnx.ModelProto:
    random = np.random.default_rng(0)
    y, x = np.mgrid[1:128:2, 1:128:2].reshape(2, -1)
    constants = {
        "mean": np.array([123.675, 116.28, 103.53]).reshape(3, 1, 1),
        "deviation": np.array([58.395, 57.12, 57.375]).reshape(3, 1, 1),
        "backbone_weights": random.normal(0, 0.2, (8, 3, 3, 3)).astype(np.float32),
        "head_weights": random.normal(0, 0.1, (5, 8, 3, 3)).astype(np.float32),
        "anchors": np.stack([x - 8, y - 8, x + 8, y + 8], axis=1).astype(np.float32),
        "column_shape": np.int64([0, 5, -1]),
        "widths": np.int64([4, 1]),
        "zero": np.int64(0),
        "one": np.int64(1),
        "last_axis": np.int64([2]),
        "candidates": np.int64([4000]),
        "box_width": np.int64([1, 1, 4]),
    }
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()
    )
    return model


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    path = Path(sys.argv[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(broken_detector(), path)
