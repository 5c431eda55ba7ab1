"""Small detectors of each kind, and their clients, written without any of the product's code."""

import numpy as np
import onnx
import onnxruntime

from tests.harness import parse

HEIGHT, WIDTH = 64, 96
NAMES = ["apple", "banana", "orange"]
ANCHORS = [(0.573, 0.677), (1.87, 2.06), (3.34, 5.47), (7.88, 3.53), (9.77, 9.17)]
AZURE = {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}


def weights(channels, stride, scale):
    """They sum to zero over each patch, so that what comes out follows the picture and not its mean."""
    values = np.random.default_rng(channels).normal(size=(channels, 3, stride, stride))
    return ((values - values.mean((1, 2, 3), keepdims=True)) * scale / stride).astype(np.float32)


def ints(*numbers):
    return np.array(numbers, np.int64)


def floats(*numbers):
    return np.array(numbers, np.float32)


def with_metadata(model, metadata):
    onnx.helper.set_model_props(model, metadata)
    return model


def azure_yolo(metadata=AZURE, output="model_outputs0"):
    text = f"""m (float[N, 3, 64, 96] data) => (float[N, 40, 4, 6] {output}) {{
        {output} = Conv <strides = [16, 16]> (data, w) }}"""
    return with_metadata(parse(text, 7, w=weights(40, 16, 0.01)), metadata)


def _dense(source, scale):
    """24 places, with `corners` in 0..1 and `probabilities` for the background and three classes."""
    text = f"""
        maps = Conv <strides = [16, 16]> ({source}, w)
        flat = Reshape(maps, flat_shape)
        rows = Transpose <perm = [0, 2, 1]> (flat)
        shift, stretch, logits = Split <axis = 2, split = [2, 2, 4]> (rows)
        centres = Sigmoid(shift)
        growth = Exp(stretch)
        half = Mul(growth, tenth)
        low = Sub(centres, half)
        high = Add(centres, half)
        corners = Concat <axis = 2> (low, high)
        probabilities = Softmax <axis = 2> (logits)"""
    return text, {"w": weights(8, 16, scale), "flat_shape": ints(1, 8, 24), "tenth": floats(0.15)}


def _listed(source, scale):
    """After NMS across classes: `kept_boxes`, `kept_scores`, and `kept_ids` from 0."""
    text, constants = _dense(source, scale)
    text += """
        objects = Slice(probabilities, one, four, two)
        best = ReduceMax <axes = [2], keepdims = 0> (objects)
        ids = ArgMax <axis = 2, keepdims = 0> (objects)
        keys = Unsqueeze <axes = [1]> (best)
        ["nms"] chosen = NonMaxSuppression(corners, keys, most, iou, floor)
        places = Gather <axis = 1> (chosen, last)
        kept_boxes = Gather <axis = 1> (corners, places)
        kept_scores = Gather <axis = 1> (best, places)
        kept_ids = Gather <axis = 1> (ids, places)"""
    limits = {"most": ints(16), "iou": floats(0.5), "floor": floats(0.3), "last": np.int64(2)}
    return text, constants | limits | {"one": ints(1), "two": ints(2), "four": ints(4)}


def ssd(name="input", scores="probabilities"):
    text, constants = _dense(name, 1.0)
    header = f"m (float[1, 3, 64, 96] {name}) => (float[1, 24, 4] scores, float[1, 24, 4] boxes)"
    return parse(
        f"{header} {{ {text} scores = Identity({scores}) boxes = Identity(corners) }}", 11, **constants
    )


def azure_s1():
    text, constants = _listed("image_tensor", 0.01)
    text = f"""m (float[N, 3, 64, 96] image_tensor) => (float[1, K, 4] detected_boxes,
        int64[1, K] detected_classes, float[1, K] detected_scores) {{ {text}
        detected_boxes = Identity(kept_boxes)
        detected_classes = Identity(kept_ids)
        detected_scores = Identity(kept_scores) }}"""
    return with_metadata(parse(text, 11, **constants), AZURE | {"Image.BitmapPixelFormat": "Rgb8"})


def tensorflow():
    text, constants = _listed("planes", 0.01)
    text = f"""m (uint8[1, H, W, 3] input_tensor) => (float[1, K, 4] detection_boxes,
        float[1, K] detection_classes, float[1, K] detection_scores, float[1] num_detections) {{
        numbers = Cast <to = 1> (input_tensor)
        planes = Transpose <perm = [0, 3, 1, 2]> (numbers) {text}
        detection_boxes = Gather <axis = 2> (kept_boxes, y_first)
        from_one = Add(kept_ids, one)
        detection_classes = Cast <to = 1> (from_one)
        detection_scores = Identity(kept_scores)
        length = Shape(places)
        all_but_one = Sub(length, one)
        num_detections = Cast <to = 1> (all_but_one) }}"""
    return parse(text, 11, **constants, y_first=ints(1, 0, 3, 2))


def torchvision():
    text, constants = _listed("batch", 0.5)
    text = f"""m (float[3, 64, 96] images) => (float[K, 4] boxes, int64[K] labels, float[K] scores) {{
        centred = Sub(images, mean)
        scaled = Div(centred, std)
        batch = Unsqueeze <axes = [0]> (scaled) {text}
        in_pixels = Mul(kept_boxes, frame)
        boxes = Squeeze <axes = [0]> (in_pixels)
        from_one = Add(kept_ids, one)
        labels = Squeeze <axes = [0]> (from_one)
        scores = Squeeze <axes = [0]> (kept_scores) }}"""
    mean, std = floats(0.4, 0.5, 0.6).reshape(3, 1, 1), floats(0.2, 0.3, 0.25).reshape(3, 1, 1)
    return parse(text, 11, **constants, mean=mean, std=std, frame=floats(WIDTH, HEIGHT, WIDTH, HEIGHT))


def yolo(version, metadata=True):
    """As many places as strides of 8, 16 and 32 would give."""
    anchors, columns = (3, 8) if version == 5 else (1, 7)
    levels = "".join(
        f"m{s} = Conv <strides = [{s}, {s}]> (images, w{s}) f{s} = Reshape(m{s}, flat)\n" for s in (8, 16, 32)
    )
    shape = "1, 378, 8" if version == 5 else "1, 7, 126"
    text = f"""m (float[1, 3, 64, 96] images) => (float[{shape}] output0) {{ {levels}
        joined = Concat <axis = 2> (f8, f16, f32)
        unit = Sigmoid(joined)
        table = Mul(unit, extent)
        output0 = {"Transpose <perm = [0, 2, 1]>" if version == 5 else "Identity"} (table) }}"""
    constants = {f"w{s}": weights(anchors * columns, s, 3.0) for s in (8, 16, 32)}
    extent = floats(WIDTH, HEIGHT, 40, 40, *[1] * (columns - 4)).reshape(-1, 1)
    model = parse(text, 12, **constants, flat=ints(1, columns, -1), extent=extent)
    return with_metadata(model, {"stride": "32", "names": str(dict(enumerate(NAMES)))} if metadata else {})


def frame(seed=0):
    """Twice the models' size, so that the library takes every second pixel."""
    return np.random.default_rng(seed).integers(0, 256, (2 * HEIGHT, 2 * WIDTH, 3), np.uint8)


def planes(picture):
    return picture[::2, ::2].transpose(2, 0, 1)[None].astype(np.float32)


def run(model, array):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {session.get_inputs()[0].name: np.ascontiguousarray(array)})


def suppressed(candidates, iou=0.45):
    """Rows of class from 1, score and corners."""

    def overlap(a, b):
        shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
        return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)

    kept = []
    for row in sorted(candidates, key=lambda row: -row[1]):
        if all(row[0] != other[0] or overlap(row[2:], other[2:]) <= iou for other in kept):
            kept.append(row)
    return kept[:100]


def _centred(scores, x, y, w, h):
    return (scores.argmax() + 1, scores.max(), x - w / 2, y - h / 2, x + w / 2, y + h / 2)


def azure_yolo_client(model, picture):
    (grid,) = run(model, planes(picture)[:, ::-1])
    found = []
    for row, column, anchor in np.ndindex(4, 6, 5):
        values = grid[0, anchor * 8 : anchor * 8 + 8, row, column]
        sigmoid, exp = 1 / (1 + np.exp(-values)), np.exp(values)
        size = exp[2] * ANCHORS[anchor][0] / 6, exp[3] * ANCHORS[anchor][1] / 4
        centre = (sigmoid[0] + column) / 6, (sigmoid[1] + row) / 4
        found.append(_centred(sigmoid[4] * exp[5:] / exp[5:].sum(), *centre, *size))
    return suppressed(found)


def azure_s1_client(model, picture):
    boxes, ids, scores = run(model, planes(picture))
    return np.column_stack([ids[0] + 1, scores[0], boxes[0]])


def ssd_client(model, picture):
    scores, boxes = run(model, planes(picture) / 127.5 - 1)
    return suppressed(
        [(s[1:].argmax() + 1, s[1:].max(), *box) for s, box in zip(scores[0], boxes[0], strict=True)]
    )


def tensorflow_client(model, picture):
    boxes, ids, scores, count = run(model, picture[None, ::2, ::2])
    return np.column_stack([ids[0], scores[0], boxes[0][:, [1, 0, 3, 2]]])[: int(count[0])]


def torchvision_client(model, picture):
    boxes, ids, scores = run(model, planes(picture)[0] / 255)
    return np.column_stack([ids, scores, boxes / [WIDTH, HEIGHT, WIDTH, HEIGHT]])


def yolo_client(model, picture):
    (table,) = run(model, planes(picture) / 255)
    rows = table[0] if table.shape[2] == 8 else np.insert(table[0].T, 4, 1, axis=1)
    return suppressed([_centred(r[4] * r[5:], *(r[:4] / [WIDTH, HEIGHT, WIDTH, HEIGHT])) for r in rows])


def as_detectnet(model, picture, threshold=0.3):
    scores, boxes = run(model, (planes(picture) / 255 - 0.5) / 0.5)
    rows = [(s[1:].argmax() + 1, s[1:].max(), *box) for s, box in zip(scores[0], boxes[0], strict=True)]
    return [row for row in rows if row[1] >= threshold]
